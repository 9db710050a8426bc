"""A seeded slice of each script in benchmarks/robustness."""

import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

SCRIPTS = Path(__file__).parents[3] / "benchmarks/robustness"


@pytest.mark.parametrize("command", ["damage.py --files 40 --replays 0", "fuzz.py --runs 1000", "kills.py --kills 4"])
def test_a_slice_of_the_script_finds_no_fault(command):
    script, *options = command.split()

    run = subprocess.run([sys.executable, SCRIPTS / script, *options], capture_output=True, text=True)

    assert run.returncode == 0, run.stdout + run.stderr
