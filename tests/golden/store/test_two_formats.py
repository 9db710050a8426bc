"""Files of format 1 beside those of the present format."""

import shutil
from pathlib import Path

import h5py

import golden
from golden.model.records import FORMAT_VERSION

OLD = Path(__file__).with_name("format1")


def version(path):
    with h5py.File(path) as file:
        return file.attrs["version"]


def test_an_old_golden_takes_cases_from_a_new_replay(write):
    shutil.copy(OLD / "program.h5", "old.h5")
    write("fault.py", "import torch\nkept = torch.library.Library('aten', 'IMPL')\nkept.impl('cosh', torch.neg, 'CPU')")
    (failure,) = golden.replay("old.h5", output="new.h5", select="cosh", imports=["fault.py"]).failures

    golden.accept("old.h5", "new.h5")

    assert (version(OLD / "program.h5"), version("old.h5")) == (1, FORMAT_VERSION) and golden.verify("old.h5") == []
    with golden.open("old.h5") as mixed:
        assert [case.id for case in mixed if case.outcome.shares is not None] == [failure.id]
    failing = [failure.id, "to_sparse/program.module/0"]  # the second was skipped, which fails in a program
    assert [result.id for result in golden.diff(OLD / "program.h5", "old.h5").failures] == failing
    assert [result.id for result in golden.diff("old.h5", OLD / "program.h5").failures] == failing


def test_an_old_recording_merges_with_a_new_one(write):
    write("more.py", "import torch\ntorch.eye(2).t()")
    golden.record_program("new.h5", ["more.py"])

    golden.merge("both.h5", [OLD / "program.h5", "new.h5"])

    with golden.open(OLD / "program.h5") as old, golden.open("new.h5") as new, golden.open("both.h5") as both:
        assert list(both) == [*old, *new]
