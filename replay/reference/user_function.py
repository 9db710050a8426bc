"""For a user's function that names a reference: what that reference gives for the same inputs."""

import numpy as np
from msgspec.structs import replace

from golden.model.dtypes import DTYPES
from golden.model.records import Case, Outcome, Tensor
from golden.ops.retarget import retarget
from golden.store.memory import MemoryStore
from golden.store.source import Sink
from golden_replay.bridge.functions import REFERENCE, REGISTERED
from golden_replay.devices import device_named
from golden_replay.execute.runner import Runner
from golden_replay.execute.target import Target
from golden_replay.reference.float64 import references


def against_reference(runner: Runner, case: Case) -> Case:
    outcome = case.outcome
    if case.call.op + REFERENCE not in REGISTERED or not outcome.tensors or case.call.random:
        return case
    call = replace(case.call, op=case.call.op + REFERENCE)
    scratch = MemoryStore()
    wide = references(call, outcome, runner.source, scratch, runner.device.kind)
    scratch.copy_to(runner.sink)
    expected = {}
    if wide.keys() != outcome.tensors.keys():  # integers, or a result of another shape, which this run shows
        cpu = Target(device_named("cpu"))
        plain = Runner(runner.source, runner.sink, cpu).run(retarget(call, runner.device.kind, "cpu")).outcome
        if problem := plain.error or plain.skipped or (plain.raised and f"{plain.raised.type}: {plain.raised.message}"):
            failed = Outcome(error=f"its reference function failed: {problem}", environment=outcome.environment)
            return replace(case, outcome=failed)
        expected = plain.tensors
    expected |= {
        label: _rounded(reference.value, outcome.tensors[label], scratch, runner.sink)
        for label, reference in wide.items()
    }
    return replace(case, outcome=replace(outcome, references=wide, expected=expected))


def _rounded(wide: Tensor, like: Tensor, scratch: MemoryStore, sink: Sink) -> Tensor:
    """A float64 result in the dtype of `like`."""
    with np.errstate(over="ignore"):
        raw = DTYPES[like.dtype].rounded(scratch.stored(wide).view(wide.dtype)).tobytes()
    if wide.fill:
        return Tensor(like.dtype, like.shape, fill=raw.hex())
    return Tensor(like.dtype, like.shape, sink.put(raw))
