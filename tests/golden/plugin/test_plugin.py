import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import golden
from golden.model.records import Outcome

pytestmark = pytest.mark.slow


def run_pytest(*args, cwd=None):
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", *args], cwd=cwd, capture_output=True, text=True, timeout=300
    )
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
        "    assert loaded == {'golden', 'golden.plugin', 'golden.plugin.hooks', 'golden.plugin.session'}\n"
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


SEEDED = """
import os, pytest, torch

@pytest.mark.golden(seeded=True)
@pytest.mark.parametrize("name", ["exp", "sqrt", "erf"])
def test_op(name):
    changed = "CHANGED" in os.environ
    x = torch.from_numpy(torch.rand(300, 300).numpy() * (3 if changed and name == "sqrt" else 1))
    getattr(torch, name)(x[:200] if changed and name == "erf" else x)
"""


def test_a_seeded_marked_test_fails_for_a_fault_or_another_call_and_not_for_other_ranges(project, monkeypatch):
    (project / "test_ops.py").write_text(SEEDED)
    assert "3 passed" in run_pytest("--golden-record")
    assert all(path.stat().st_size < 100_000 for path in project.glob("goldens/test_ops/*.h5"))

    monkeypatch.setenv("CHANGED", "1")
    changed = run_pytest("-p", "faults")

    assert "2 failed, 1 passed" in changed and "test_op[exp]" in changed and "test_op[erf]" in changed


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
    assert "golden: 1 case: skipped" in (output := run_pytest("--golden-record")) and 'symptom = "skipped"' in output
    before = {path: path.read_bytes() for path in project.glob("goldens/*/*.h5")}
    monkeypatch.setenv("BROKEN", "1")

    assert "1 failed, 1 passed" in run_pytest("--golden-record")
    assert len(before) == 2 and before == {path: path.read_bytes() for path in before}


def test_a_recording_passes_only_if_some_case_is_compared(forge):
    x = np.ones(2, np.float32)
    forge("skips.h5", {name: ("torch.exp", x, Outcome(skipped="no such dtype")) for name in "ab"})
    forge("some.h5", {"a": ("torch.exp", x, Outcome(skipped="no such dtype")), "b": ("torch.neg", x, -x)})

    output = run_pytest("skips.h5", "some.h5")

    assert "2 failed, 1 passed, 1 skipped" in output and "No case was compared" in output


FIXTURES = """
import random, numpy, pytest, torch

@pytest.fixture(scope="module")
def shared():
    return torch.randn(4) + random.random()

@pytest.fixture
def own():
    return torch.randn(4) + numpy.random.rand()

@pytest.fixture
def by_hand():
    torch.manual_seed(5)

def test_unmarked(shared):
    torch.rand(100)

@pytest.mark.golden
def test_exp(shared, own):
    torch.exp(shared + own)

@pytest.mark.golden(ops="mm")
def test_mm(shared, own):
    assert not own.equal(shared)
    a = torch.linspace(-1, 1, 4096, dtype=torch.float64).view(64, 64).bfloat16()
    torch.mm(a, a)

@pytest.mark.golden(ops="sin")
def test_a_fixture_seeds_for_the_next(by_hand, own):
    spread = own - torch.randn(4, generator=torch.Generator().manual_seed(5))
    assert spread.std() < 1e-6
    own.sin()

@pytest.mark.golden
def test_beside():
    torch.ones(4, 8)[:, :5].tanh_()

@pytest.mark.golden
def test_other_rows():
    torch.ones(1024, 256).index_copy_(0, torch.tensor([3]), torch.zeros(1, 256))
"""

# It has no bias and spoils only two columns, so two captures alone cannot tell it from rounding.
COARSE_MM = """
import torch

def mm(a, b):
    y = torch.mm(a, b, out=a.new_empty(0))
    return y * y.new_tensor([1.03, 0.97] + [1] * 62) if a.dtype == torch.bfloat16 else y

library = torch.library.Library("aten", "IMPL")
library.impl("mm", mm, "CPU")
"""


@pytest.fixture(scope="module")
def with_fixtures(tmp_path_factory):
    folder = tmp_path_factory.mktemp("marked")
    (folder / "test_fixtures.py").write_text(FIXTURES)
    (folder / "coarse.py").write_text(COARSE_MM)
    assert "6 passed" in run_pytest("--golden-record", cwd=folder)
    return folder


def test_a_marked_tests_fixtures_draw_the_same_whichever_tests_run(with_fixtures):
    assert "2 passed" in run_pytest("-k", "exp or seeds", cwd=with_fixtures)


def test_a_marked_test_runs_on_the_imported_kernels_and_is_judged_as_a_replay(with_fixtures):
    output = run_pytest("--golden-policy", "tolerant", "--golden-import", "coarse", cwd=with_fixtures)

    assert "1 failed, 5 passed" in output and "golden accept goldens/test_fixtures/test_mm.h5" in output
    captures = with_fixtures.glob("goldens/test_fixtures/test_mm.*")
    assert golden.diff(*sorted(captures), policy="tolerant").ok, "a diff sees this fault, so it tests no replay"


def test_a_marked_test_fails_on_a_stray_write_that_leaves_its_results_the_same(with_fixtures):
    faults = Path(__file__).parents[1] / "samples" / "effect_faults.py"

    output = run_pytest("-k", "beside or other_rows", "--golden-import", faults, cwd=with_fixtures)

    assert "2 failed" in output and "beside the elements" in output and "its index does not name" in output


def test_a_module_that_cannot_be_imported_fails_every_marked_test(with_fixtures):
    output = run_pytest("--golden-import", "absent", cwd=with_fixtures)

    assert "1 passed, 5 errors" in output and "No module named 'absent'" in output


def test_an_old_pytest_runs_other_tests_and_refuses_goldens(write):
    write("old.py", "import pytest\ndel pytest.StashKey")
    write("test_plain.py", "def test_plain(): pass")
    write("test_marked.py", "import pytest\n@pytest.mark.golden\ndef test_marked(): pass")
    old = "-p", "old", "-p", "no:xdist"

    assert "1 passed" in run_pytest(*old, "test_plain.py")
    assert "golden needs pytest 7" in run_pytest(*old, "test_marked.py")
    assert "golden needs pytest 7" in run_pytest(*old, write("a.h5", ""))
