"""These tests drive the installed golden over the real torch_npu. `standin/build.py` must have been run first."""

import json
import os
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).parent
BUILD = runpy.run_path(str(HERE / "standin" / "build.py"))


class Machine:
    """Runs commands in one folder, with torch_npu or without it."""

    def __init__(self, folder, golden_cli, environment):
        self.folder, self._golden, self._environment = folder, golden_cli, environment

    def golden(self, *args, status=0, **variables):
        return self._golden(*args, cwd=self.folder, env=self._environment | variables, status=status)

    def record(self, output, program, *args, **variables):
        """Record one of the programs beside these tests."""
        return self.golden("record", "-o", output, HERE / "programs" / program, *args, **variables)

    def replay(self, *args, status=0, **variables):
        """The JSON report."""
        self.golden("replay", *args, "--jobs", "1", "--json", "report.json", status=status, **variables)
        return json.loads((self.folder / "report.json").read_text())

    def python(self, script, *args, status=0, **variables):
        environment = os.environ | self._environment | variables
        command = [sys.executable, HERE / "programs" / script, *args]
        done = subprocess.run(command, cwd=self.folder, env=environment, capture_output=True, text=True, timeout=300)
        assert done.returncode == status, done.stdout + done.stderr
        return done


@pytest.fixture(scope="module")
def npu(golden_cli, tmp_path_factory):
    if not BUILD["BUILT"].exists():
        pytest.skip("needs torch_npu and the stand-in for CANN: run tests/ascend/standin/build.py")
    return Machine(tmp_path_factory.mktemp("ascend"), golden_cli, BUILD["ENVIRONMENT"])


@pytest.fixture(scope="module")
def cpu(npu, golden_cli):
    """The same folder, on a machine with no torch_npu."""
    return Machine(npu.folder, golden_cli, {})
