"""Making recordings from other recordings, or from what a run left. None of this needs torch."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

from golden.api import StrPath
from golden.api.judging import golden_for, judging_from
from golden.api.outputs import check_output
from golden.errors import GoldenError
from golden.judge.recordings import FALSE_ALARM_BUDGET, Judging, judge_recordings
from golden.judge.result import Result
from golden.model.records import Verdict
from golden.store.acceptance import check_acceptable, shows_what_is_gone
from golden.store.edit import write_accepted, write_merged
from golden.store.reader import Recording
from golden.store.recording_set import RecordingSet
from golden.store.sets import member_path
from golden.store.staging import Staging
from golden_recorder.program import recovery


@dataclass
class Accepted:
    taken: list[str] = field(default_factory=list)
    dropped: list[str] = field(default_factory=list)
    refused: list[str] = field(default_factory=list)  # they have no result to take: `error` or `skipped`


def accept(
    path: StrPath,
    new: StrPath,
    cases: Sequence[str] = (),
    *,
    select: str | None = None,
    policy: str = "default",
    rules: StrPath | None = None,
    budget: float = FALSE_ALARM_BUDGET,
    jobs: int = 1,
) -> Accepted:
    """Take the changed and new cases of `new`, or those named, into the golden at `path`.

    The options are those of `diff`. A case that a rule passes is taken only when named.
    """
    path = golden_for(path, new)
    named = {cases} if isinstance(cases, str) else set(cases)
    judging = judging_from(select=select, policy=policy, rules=rules, budget=budget, jobs=jobs)
    Recording(path).close()  # a wrong path should not leave folders behind
    # The lock comes before the reading, so that no other accept is lost.
    with Staging(path) as main, RecordingSet(path) as goldens, RecordingSet(new) as results, ExitStack() as stack:
        if goldens.keys() != results.keys():
            raise GoldenError(f"{new} and {path} hold other processes. Record the golden again with --force.")
        stagings = {
            member: stack.enter_context(Staging(golden.path)) if member else main for member, golden in goldens.items()
        }
        if unknown := named.difference(goldens.ids, results.ids):
            raise GoldenError(f"Neither {path} nor {new} has a case {min(unknown)!r}. List them with `golden show`.")
        changes = {member: _changes(goldens[member], results[member], named, judging) for member in goldens}
        done = Accepted()
        for member, change in changes.items():
            if change.taken or change.dropped:
                write_accepted(
                    stagings[member], goldens[member], results[member], set(change.taken), set(change.dropped)
                )
            done.taken += change.taken
            done.dropped += change.dropped
            done.refused += change.refused
    return done


def _changes(golden: Recording, new: Recording, named: set[str], judging: Judging) -> Accepted:
    """What accepting would do to one file."""
    check_acceptable(golden, new)
    changes = Accepted()
    for result in judge_recordings(golden, new, judging).results:
        is_wanted = result.id in named if named else not result.excuse
        if result.verdict is Verdict.IDENTICAL or not is_wanted:
            continue
        if result.verdict is Verdict.MISSING:
            if shows_what_is_gone(golden.header, new.header):
                changes.dropped.append(result.id)
            elif named:
                raise GoldenError(f"{new.name} did not run {result.id}. Accept it from results that hold it.")
        elif _has_result_to_take(result, golden, new):
            changes.taken.append(result.id)
        elif named:
            raise GoldenError(
                f"{result.id} is {result.verdict.value}: {result.reason}. Fix that, or allow it with a rule."
            )
        elif result.failed:
            changes.refused.append(result.id)
    return changes


def _has_result_to_take(result: Result, golden: Recording, new: Recording) -> bool:
    outcome = new[result.id].outcome
    if outcome.error or outcome.skipped:
        return False
    ran_for_the_first_time = result.id in golden and bool(golden[result.id].outcome.skipped)
    return ran_for_the_first_time or result.verdict not in (Verdict.ERROR, Verdict.SKIPPED)


def merge(output: StrPath, parts: Sequence[StrPath], *, force: bool = False) -> None:
    """Join the shards of one replay, or recordings that have no case in common."""
    if not parts:
        raise GoldenError("There is nothing to merge. Name the parts.")
    with ExitStack() as stack:
        sets = [stack.enter_context(RecordingSet(part)) for part in parts]
        if any(found.keys() != sets[0].keys() for found in sets):
            raise GoldenError("The parts hold other processes. Merge results of one golden.")
        inputs = [path for found in sets for path in found.paths]
        targets = {member: member_path(Path(output), member) for member in reversed(list(sets[0]))}
        for target in targets.values():
            check_output(target, inputs, force=force)
        for member, target in targets.items():
            with Staging(target) as staging:
                write_merged(staging, [found[member] for found in sets])


def recover(path: StrPath) -> Path:
    """Turn what an interrupted run left beside `path` into a recording that is marked incomplete."""
    return recovery.recover(Path(path))
