import subprocess
import sys

import pytest

pytestmark = pytest.mark.slow


def run_pytest(*args):
    done = subprocess.run([sys.executable, "-m", "pytest", "-q", *args], capture_output=True, text=True, timeout=300)
    return done.stdout + done.stderr


def test_a_recording_is_a_file_of_tests(project):
    faulty = "good.h5", "--golden-import", "faults.py"

    assert "6 failed, 2 passed" in run_pytest(*faulty, "-n", "2")
    assert "1 failed" in (first := run_pytest(*faulty, "-x", "-k", "float16")) and "closer to float64" in first
    assert "6 passed" in run_pytest("good.h5", "--lf")


def test_the_plugin_is_idle_until_it_is_used(project):
    (project / "test_idle.py").write_text(
        "import sys\n"
        "def test_idle():\n"
        "    loaded = {name for name in sys.modules if name.startswith('golden')}\n"
        "    assert loaded == {'golden', 'golden.plugin', 'golden.plugin.hooks'}\n"
    )

    assert "1 passed in" in run_pytest()


MARKED = """
import pytest, torch

@pytest.mark.golden
@pytest.mark.parametrize("name", ["exp", "sqrt"])
def test_op(name):
    getattr(torch, name)(torch.arange(6.0))

@pytest.mark.golden
def test_gone():
    torch.ones(1)
"""


def test_a_marked_test_is_recorded_beside_it_and_checked_from_then_on(project):
    test = project / "test_ops.py"
    test.write_text(MARKED)
    assert "3 failed" in (missing := run_pytest()) and "--golden-record" in missing
    assert "3 passed" in run_pytest("--golden-record")
    assert len(list(project.glob("goldens/test_ops/*.h5"))) == 3

    faulty = run_pytest("-p", "faults")
    assert "1 failed, 2 passed" in faulty and "golden accept goldens/test_ops/test_op-exp" in faulty

    test.write_text(MARKED.replace("6.0", "7.0").partition("@pytest.mark.golden\ndef test_gone")[0])
    changed = run_pytest("-k", "sqrt")
    assert "1 failed" in changed and "had shape [6]" in changed
    assert (
        changed.partition("goldens whose test is gone")[2]
        .split("=\n")[1]
        .startswith("goldens/test_ops/test_gone.h5\n=")
    )


AWKWARD = """
import os, unittest, pytest, torch

@pytest.mark.golden
def test_elsewhere(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    torch.ones(2).to_sparse()

@pytest.mark.golden
class TestOld(unittest.TestCase):
    def test_style(self):
        torch.ones(1)
        self.assertNotIn("BROKEN", os.environ)
        torch.zeros(1)
"""


def test_recording_again_keeps_goldens_that_are_unchanged_or_whose_test_fails(project, monkeypatch):
    (project / "test_awkward.py").write_text(AWKWARD)
    assert "golden: 1 case: skipped" in run_pytest("--golden-record")
    before = {path: path.read_bytes() for path in project.glob("goldens/*/*.h5")}
    monkeypatch.setenv("BROKEN", "1")

    assert "1 failed, 1 passed" in run_pytest("--golden-record")
    assert len(before) == 2 and before == {path: path.read_bytes() for path in before}
