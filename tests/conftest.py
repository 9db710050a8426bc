import os
import shutil
import subprocess
import sys
import textwrap
from importlib.metadata import version

import pytest
from packaging.version import Version

os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.pop("PYTEST_ADDOPTS", None)  # it is meant for this run, and not for those that the tests start


def pytest_runtest_setup(item):
    if item.get_closest_marker("emulator") and Version(version("torch")).release < (2, 10):
        pytest.skip("the emulated NPU needs torch 2.10")


def run_golden(*args, cwd=None, env=None, status=None):
    command = [sys.executable, "-m", "golden", *map(str, args)]
    done = subprocess.run(command, cwd=cwd, env=os.environ | (env or {}), capture_output=True, text=True, timeout=300)
    assert "Traceback" not in done.stderr or status not in (0, 2), done.stderr
    assert status is None or done.returncode == status, done.stdout + done.stderr
    return done


@pytest.fixture(scope="session")
def golden_cli():
    """The real command, in a process of its own. `status` is the exit status that it must give."""
    return run_golden


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Writes a file into an empty current folder."""
    monkeypatch.chdir(tmp_path)

    def write(name, text):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(textwrap.dedent(text), encoding="utf-8")
        return name

    return write


SMALL_SUITE = """
import torch
from golden.suite import call, uniform

def cases():
    for dtype in (torch.float32, torch.float16):
        yield call(torch.exp, uniform((4, 9), dtype))
        yield call(torch.tanh, uniform((4, 9), dtype))
    yield call(torch.cos, uniform(5))
    yield call(torch.sin, uniform(5))
    yield call(torch.argmax, uniform(5))
    yield call(torch.logsumexp, uniform((4, 9)), dim=5).raises()
"""

# exp is 1% off, tanh has a NaN, cos rounds another way and sin raises. float64 stays right.
FAULTS = """
import torch

library = torch.library.Library("aten", "IMPL")

def plant(name, change):
    def kernel(x):
        right = getattr(torch, name)(x, out=torch.empty_like(x))
        return right if x.dtype == torch.float64 else change(right)
    library.impl(name, kernel, "CPU")

def broken(y):
    raise RuntimeError("the kernel is broken")

plant("exp", lambda y: y * 1.01)
plant("tanh", lambda y: y.index_fill_(0, torch.tensor([1]), float("nan")))
plant("cos", lambda y: torch.nextafter(y, y * 2))
plant("sin", broken)
"""


@pytest.fixture(scope="session")
def faulty_run(tmp_path_factory):
    """A folder with suite.py, its recording good.h5, faults.py, and bad.h5: a replay under those faults."""
    folder = tmp_path_factory.mktemp("faulty")
    (folder / "suite.py").write_text(SMALL_SUITE)
    (folder / "faults.py").write_text(FAULTS)
    run_golden("record", "-o", "good.h5", "--suite", "suite.py", cwd=folder, status=0)
    replay = run_golden(
        "replay", "good.h5", "-o", "bad.h5", "--import", "faults.py", "--json", "r.json", cwd=folder, status=1
    )
    (folder / "replay.txt").write_text(replay.stdout)
    return folder


@pytest.fixture
def project(faulty_run, tmp_path, monkeypatch):
    """A copy of `faulty_run` as the current folder."""
    shutil.copytree(faulty_run, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    return tmp_path
