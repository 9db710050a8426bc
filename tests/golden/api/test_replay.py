"""What a replay leaves on disk."""

import json
import shutil
from pathlib import Path

import pytest

import golden
from golden import GoldenError


def test_a_passing_replay_removes_only_the_leftovers_that_it_contradicts(project):
    golden.merge("good.1of2.new.h5", ["bad.h5"])
    shutil.copy("bad.h5", "good.new.h5")
    shutil.copy("good.h5", "good.2.new.h5")  # someone's golden, by such a name

    assert golden.replay("good.h5", select="argmax").ok
    assert len(list(project.glob("*.new.h5"))) == 3

    report = golden.replay("good.h5", select="exp")
    assert report.ok and "Removed good.new.h5" in str(report)
    assert [path.name for path in project.glob("*.new.h5")] == ["good.2.new.h5"] and Path("bad.h5").exists()
    assert not list(project.glob(".*"))


def test_results_with_accepted_cases_are_a_golden_that_nothing_replaces_unasked(project):
    golden.accept("bad.h5", "good.h5")
    accepted = Path("bad.h5").read_bytes()

    with pytest.raises(GoldenError, match="--force"):
        golden.replay("good.h5", output="bad.h5")
    with pytest.raises(GoldenError, match="--force"):
        golden.merge("bad.h5", ["good.h5"])

    assert Path("bad.h5").read_bytes() == accepted


@pytest.mark.parametrize(
    "mistake", ["absent.h5", "good.h5 --jobs 0", "good.h5 --polcy", "good.h5 --exact --tolerant", ""]
)
def test_a_command_that_cannot_do_its_job_leaves_no_earlier_report(project, golden_cli, mistake):
    golden.diff("good.h5", "good.h5", json="r.json", junit="r.xml")
    assert json.loads(Path("r.json").read_text())["ok"]

    golden_cli("diff", "good.h5", *mistake.split(), "--json", "r.json", "--junit=r.xml", status=2)

    assert not Path("r.json").exists() and not Path("r.xml").exists()


def test_a_mistyped_option_is_named():
    with pytest.raises(TypeError, match="polcy"):
        golden.replay("good.h5", polcy="exact")
