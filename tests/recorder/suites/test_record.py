"""Suites, which run while they are still being planned."""

import pytest

import golden
from golden.errors import GoldenError

# Planning goes on only once a case has run, which needs a second worker.
WAITING = """
import time
from pathlib import Path
import torch
import golden
from golden.suite import call, uniform

@golden.op
def kernel(x):
    Path("ran").touch()
    return x + 1

def cases():
    for size in range(1, 1000):
        yield call(kernel, uniform(size))
        if Path("ran").exists():
            break
        time.sleep(0.06)
    assert Path("ran").exists()
    yield {last}
"""

MANY = """
import time
import torch
from golden.suite import call, uniform

def cases():
    for name in {"exp", "sin", "cos", "tanh", "erf", "atan"}:
        time.sleep(0.06)
        for size in range(1, 30):
            yield call(getattr(torch, name), uniform(size, torch.bfloat16, grad=True))
            yield call(torch.add, torch.randn(size), 1)
"""


def test_cases_run_before_the_plan_is_whole(write):
    suite = write("waiting.py", WAITING.format(last="call(torch.exp, uniform(3))"))

    with golden.open(golden.record_suite("w.h5", suite, jobs=2)) as recording:
        assert recording.ids[-1] == "exp/float32-3" and all(case.outcome.tensors for case in recording)


def test_a_late_mistake_in_a_suite_leaves_nothing_in_the_way(write, tmp_path):
    with pytest.raises(GoldenError, match="NameError"):
        golden.record_suite("w.h5", write("waiting.py", WAITING.format(last="undefined")), jobs=2)

    assert {path.name for path in tmp_path.iterdir()} - {"__pycache__"} == {"waiting.py", "ran"}


def test_neither_jobs_nor_the_order_of_a_set_changes_a_recording(golden_cli, write):
    said = [
        golden_cli("record", "-o", f"{jobs}.h5", "--suite", write("many.py", MANY), "-k", "not erf", "-j", jobs).stdout
        for jobs in (1, 3)
    ]

    assert said[0].replace("1.h5", "3.h5") == said[1]
    with golden.open("1.h5") as one, golden.open("3.h5") as three:
        assert len(one) == 11 * 29 and one.ids == three.ids
        assert all(a.outcome.references == b.outcome.references != {} for a, b in zip(one, three, strict=True))
    assert golden.diff("1.h5", "3.h5", policy="exact", jobs=2).ok


def test_a_suite_that_names_another_device_is_told_to_record_there(write):
    text = "import torch\nfrom golden.suite import call\ncases = lambda: [call(torch.rand, 3, device='cuda')]"

    with golden.open(golden.record_suite("s.h5", write("elsewhere.py", text))) as recording:
        assert recording.case(0).outcome.error == "it names the device cuda; record it with --device cuda"


LAZY = """
import os, time
from golden.suite import call, uniform

if not os.path.exists("cache"):
    time.sleep(0.5)
    os.mkdir("cache")

def cases():
    from kernels import double
    for size in range(1, 30):
        yield call(double, uniform(size), "cuda")
        time.sleep(0.03)
"""


def test_every_worker_gets_what_a_suite_makes_on_first_import_or_imports_late(write):
    write("kernels.py", "import golden\n@golden.op\ndef double(x, word): return x * 2")

    with golden.open(golden.record_suite("lazy.h5", write("lazy.py", LAZY), jobs=2)) as recording:
        assert len(recording) == 29 and all(case.outcome.tensors for case in recording)
