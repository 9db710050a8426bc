"""accept and merge."""

import shlex

import pytest
import torch
from msgspec.structs import replace

import golden
from golden import GoldenError
from golden.store.writer import write

EXP = "exp/float32-4x9"


def failing(recorded, replayed):
    return {result.id for result in golden.diff(recorded, replayed).failures}


def rewrite(source, target, **changes):
    with golden.open(source) as recording:
        write(target, replace(recording.header, **changes), recording, [recording])


def test_accept_takes_every_change_and_never_an_error(project):
    done = golden.accept("good.h5", "bad.h5")

    assert len(done.taken) == 5 and done.refused == ["sin/float32-5"]
    assert failing("good.h5", "bad.h5") == {"sin/float32-5"}


def test_cases_can_be_accepted_one_after_another(project):
    before = failing("good.h5", "bad.h5")
    for case_id in (EXP, "cos/float32-5"):
        assert golden.accept("good.h5", "bad.h5", [case_id]).taken == [case_id]

    assert before - failing("good.h5", "bad.h5") == {EXP, "cos/float32-5"}


def test_an_accepted_case_keeps_its_own_environment(project):
    with golden.open("bad.h5") as bad:
        (found,) = bad.header.environments.values()
        cases = [replace(case, outcome=replace(case.outcome, environment="next")) for case in bad]
        write(
            project / "next.h5",
            replace(bad.header, environments={"next": replace(found, facts={"torch": "9"})}),
            cases,
            [bad],
        )
    golden.accept("good.h5", "next.h5", [EXP])

    with golden.open("good.h5") as good:
        assert [
            case.id for case in good if good.header.environments[case.outcome.environment].facts["torch"] == "9"
        ] == [EXP]


@pytest.mark.parametrize(("case_id", "cause"), [("sin/float32-5", "is error"), ("nope", "has a case 'nope'")])
def test_a_named_case_that_cannot_be_taken_stops_everything(project, case_id, cause):
    before = (project / "good.h5").read_bytes()
    with pytest.raises(GoldenError, match=cause):
        golden.accept("good.h5", "bad.h5", [EXP, case_id])

    assert (project / "good.h5").read_bytes() == before


def test_nothing_to_take_leaves_the_file_untouched(project):
    before = (project / "good.h5").stat()

    assert not golden.accept("good.h5", "bad.h5", ["argmax/float32-5"]).taken
    assert (project / "good.h5").stat().st_ino == before.st_ino


def test_results_of_another_golden_chip_or_an_unfinished_run_are_refused(project):
    with golden.open("bad.h5") as bad:
        origin, environments = bad.header.origin, bad.header.environments
    wrong = {
        "another golden": {"origin": replace(origin, digest="0" * 32)},
        "one golden for each chip": {
            "environments": {key: replace(found, hardware="Other") for key, found in environments.items()}
        },
        "incomplete": {"incomplete": "it was interrupted"},
    }
    for cause, changes in wrong.items():
        rewrite("bad.h5", project / "wrong.h5", **changes)
        with pytest.raises(GoldenError, match=cause):
            golden.accept("good.h5", "wrong.h5")


def test_only_a_whole_new_recording_drops_cases(tmp_path):
    def record(name, ops, **filters):
        with golden.record(tmp_path / name, **filters):
            for op in ops:
                op(2)
        return tmp_path / name

    old = record("old.h5", [torch.ones, torch.zeros])

    assert not golden.accept(old, record("filtered.h5", [torch.ones, torch.zeros], skip_ops="zeros")).dropped
    done = golden.accept(old, record("new.h5", [torch.ones, torch.eye]))
    assert (done.taken, done.dropped) == (["eye/test_files.record/0"], ["zeros/test_files.record/0"])
    assert golden.diff(old, tmp_path / "new.h5").ok


def test_a_failing_replay_keeps_its_results_and_prints_commands_that_work(project, golden_cli):
    arguments = "replay", "good.h5", "--import", "faults.py", "-k", "exp"
    lines = golden_cli(*arguments, status=1).stdout.splitlines()
    for line in lines:
        if "golden accept" in line:
            golden_cli(*shlex.split(line[line.index("golden accept") :])[1:], status=0)

    assert (project / "good.new.h5").exists()
    golden_cli(*arguments, status=0)


@pytest.fixture(scope="module")
def shards(faulty_run, tmp_path_factory):
    paths = [tmp_path_factory.mktemp("shard") / "part.h5" for _ in range(2)]
    for index, path in enumerate(paths, 1):
        golden.replay(
            faulty_run / "good.h5", output=path, shard=(index, 2), imports=[faulty_run / "faults.py"], jobs=index
        )
    return paths


def test_shards_merge_into_the_result_of_one_replay(project, shards):
    golden.merge("merged.h5", shards[::-1])

    assert golden.diff("good.h5", "merged.h5").results == golden.diff("good.h5", "bad.h5").results
    assert golden.diff("good.h5", shards[0]).counts["missing"] > 0


@pytest.mark.parametrize(("chosen", "cause"), [([0], "2/2 is missing"), ([0, 1, 1], "2/2 is given more than once")])
def test_a_missing_or_doubled_shard_is_an_error(project, shards, chosen, cause):
    with pytest.raises(GoldenError, match=cause):
        golden.merge("merged.h5", [shards[index] for index in chosen])

    assert not (project / "merged.h5").exists()


def test_merge_refuses_strangers_and_never_writes_over_a_part_or_a_golden(project, shards):
    for output, parts, cause in [
        ("m.h5", [shards[0], "bad.h5"], "not parts of one run"),
        (shards[0], shards, "also an input"),
        ("good.h5", shards, "--force"),
    ]:
        with pytest.raises(GoldenError, match=cause):
            golden.merge(output, parts)


def test_jobs_do_not_change_a_diff(project):
    assert golden.diff("good.h5", "bad.h5", jobs=2).results == golden.diff("good.h5", "bad.h5").results
