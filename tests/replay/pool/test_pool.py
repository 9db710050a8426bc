import os
import resource
import signal
import subprocess
import sys
import time
import zlib

import h5py
import pytest

import golden
from golden.errors import GoldenError
from golden.support import free_memory
from golden_replay.pool import handle

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")]

SUITE = """
import ctypes, os, resource, sys, time
from pathlib import Path
import torch
import golden
from golden.suite import call, uniform

resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
hoard = []

@golden.op
def kernel(x, fault):
    if fault not in os.environ.get("FAULTS", "").split():
        return x + 1
    if fault == "segfault":
        print("bad tile in", __file__, file=sys.stderr)
        if not os.fork():  # a helper that keeps the worker's pipe open
            time.sleep(600)
        ctypes.string_at(0)
    if fault == "greedy":
        for _ in range(16):
            hoard.append(torch.ones(1 << 24))
    Path(os.environ["PID_FILE"]).write_text(str(os.getpid()))
    time.sleep(600)

def cases():
    for fault in ("none", "segfault", "greedy", "hang"):
        yield call(kernel, uniform(4), fault)
        yield call(torch.exp, uniform(4)).named(f"after-{fault}")
"""


@pytest.fixture(scope="module")
def suite(tmp_path_factory):
    path = tmp_path_factory.mktemp("a folder é") / "faults.py"
    path.write_text(SUITE)
    return path


@pytest.fixture(scope="module")
def good(suite):
    return golden.record_suite(suite.with_name("good é.h5"), suite)


@pytest.fixture(autouse=True)
def pid_file(tmp_path, monkeypatch):
    monkeypatch.setenv("PID_FILE", str(tmp_path / "pid"))
    return tmp_path / "pid"


def until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_a_suite_reports_exactly_its_crashing_hanging_and_memory_eating_ops(suite, tmp_path, monkeypatch):
    monkeypatch.setenv("FAULTS", "segfault greedy hang")
    sizes, resident = [], free_memory.resident
    monkeypatch.setattr(free_memory, "resident", lambda pid: sizes.append(resident(pid)) or sizes[-1])
    monkeypatch.setattr(free_memory, "available", lambda: 0 if sizes[-1] > 0.9e9 else 1e12)  # a machine of 0.9 GB

    with golden.open(golden.record_suite(tmp_path / "f.h5", suite, timeout=4)) as recording:
        errors = {case.call.args[1]: case.outcome.error for case in recording if case.outcome.error}
        assert sum(bool(case.outcome.tensors) for case in recording) == 5

    assert errors.keys() == {"segfault", "greedy", "hang"}
    assert errors["segfault"].startswith("the worker was killed by SIGSEGV:\nbad tile in <path>")
    assert errors["greedy"].startswith("out of memory")
    assert errors["hang"].startswith("it hung")
    with h5py.File(tmp_path / "f.h5") as file:
        text = (tmp_path / "f.h5").read_bytes() + zlib.decompress(file["records"][...].tobytes())
    assert b"bad tile" in text
    assert os.fsencode(suite.parent.name) not in text and os.fsencode(tmp_path) not in text


def test_a_replay_carries_on_after_a_crash(suite, good, monkeypatch):
    monkeypatch.setenv("FAULTS", "segfault")

    report = golden.replay(good, imports=[suite], keep=False)

    assert [("segfault" in result.id, "SIGSEGV" in result.reason) for result in report.failures] == [(True, True)]
    assert report.counts["identical"] == 7


def test_a_killed_replay_takes_its_worker_along_and_can_be_recovered(suite, good, tmp_path, pid_file, monkeypatch):
    monkeypatch.setenv("FAULTS", "hang")
    results = tmp_path / "new.h5"
    replay = subprocess.Popen([sys.executable, "-m", "golden", "replay", good, "--import", suite, "-o", results])
    until(lambda: pid_file.exists() and pid_file.read_text())

    replay.send_signal(signal.SIGKILL)
    replay.wait()

    until(lambda: not free_memory.resident(int(pid_file.read_text())))
    report = golden.diff(good, golden.recover(results))
    assert (report.counts["identical"], report.counts["missing"], report.ok) == (6, 2, False)
    assert "during faults.kernel/float32-4/hang" in report.problems[0]


def test_a_worker_that_never_starts_ends_the_run(good, tmp_path, monkeypatch):
    monkeypatch.setattr(handle, "_STARTUP_SECONDS", 0)

    with pytest.raises(GoldenError, match="before its first case: it hung"):
        golden.replay(good, timeout=0.01)


def test_a_damaged_input_stops_a_replay_and_gives_no_verdict(suite, good, tmp_path):
    damaged = tmp_path / "damaged.h5"
    damaged.write_bytes(good.read_bytes())
    with h5py.File(damaged, "r+") as file:
        file["pool"][0] ^= 1

    with pytest.raises(GoldenError, match="does not match its digest"):
        golden.replay(damaged, imports=[suite])


def test_a_full_disk_stops_a_suite_with_a_clear_error_and_keeps_its_finished_cases(tmp_path):
    big = tmp_path / "big.py"
    big.write_text(
        "import torch\nfrom golden.suite import *\n"
        "def cases(): return (call(torch.exp, uniform(size)) for size in (4, 100_000))"
    )

    run = subprocess.run(
        [sys.executable, "-m", "golden", "record", "-o", tmp_path / "f.h5", "--suite", big],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000)),
        capture_output=True,
        text=True,
    )

    assert (run.returncode, "Free some disk space" in run.stderr, "Traceback" in run.stderr) == (2, True, False)
    with golden.open(golden.recover(tmp_path / "f.h5")) as recording:
        assert recording.ids == ["exp/float32-4"]
        assert recording.header.incomplete == "it was interrupted, during exp/float32-100000"
