"""Cases that are made up while a pool runs."""

import numpy as np
import pytest
from msgspec.structs import replace

import golden
from golden.model.labels import Label
from golden.model.records import Call, Case, Ref, Tensor
from golden.options import Setup
from golden.store.memory import MemoryStore
from golden_replay.pool.job import Action, Job
from golden_replay.pool.pool import Pool

OUTPUT = Label("out.0")

KERNELS = """
import os
import golden

@golden.op
def fragile(x):
    if len(x) > 3:
        os._exit(7)
    return x * 2
"""


def made_up(op, values, store):
    array = np.array(values, np.float32)
    return Case(op, Call(op, (Ref(0),), tensors=(Tensor("float32", array.shape, store.put(array.tobytes())),)))


def output_of(pool, number):
    with pool.results() as results:
        return results.array(results.numbered(number).outcome.tensors[OUTPUT]).tolist()


def test_each_submitted_case_can_follow_from_the_last_outcome_even_after_a_crash(write, tmp_path):
    store, job = MemoryStore(), Job(Action.RECORD, Setup("cpu", imports=(write("kernels.py", KERNELS),)))
    with Pool(job, tmp_path) as pool:
        first = pool.submit(made_up("kernels.fragile", [1, 2, 3], store), store)
        pool.finish()
        doubled = output_of(pool, first)
        crashing = pool.submit(made_up("kernels.fragile", [*doubled, 8], store), store)
        last = pool.submit(made_up("torch.neg", doubled, store), store)
        pool.finish()

        assert (output_of(pool, first), output_of(pool, last)) == ([2, 4, 6], [-2, -4, -6])
        with pool.results() as results:
            assert results.numbered(crashing).outcome.error == "the worker exited with status 7"
            assert results.array(results.numbered(crashing).call.tensors[0]).tolist() == [2, 4, 6, 8]


def test_an_edited_case_runs_beside_its_recording_and_borrows_its_tensors(project):
    job = Job(Action.REPLAY, Setup("cpu", imports=("faults.py",)))
    with golden.open("good.h5") as recording, Pool(job, project, recording) as pool:
        original = recording.case(0)
        x = recording.array(original.call.tensors[0])
        edited = pool.submit(replace(original, call=replace(original.call, op="torch.neg")), MemoryStore())
        pool.run([0])

        assert edited == len(recording)
        assert output_of(pool, edited) == (-x).tolist()
        assert output_of(pool, 0) == pytest.approx(np.exp(x) * 1.01, rel=1e-5)
