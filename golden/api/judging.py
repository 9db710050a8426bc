"""The steps before and after judging, which every command that gives a report shares."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from golden.api import StrPath
from golden.api.paths import PLACEHOLDER, for_chip
from golden.errors import GoldenError
from golden.judge.levels import Level
from golden.judge.policy import Policy
from golden.judge.recordings import FALSE_ALARM_BUDGET, Judging
from golden.judge.result import Result
from golden.judge.rules.load import find_rules
from golden.model.records import Verdict
from golden.report.model import Report
from golden.store.acceptance import chips
from golden.store.recording_set import RecordingSet
from golden.support.selection import matcher, nothing_matches


def judging_from(
    *,
    select: str | None = None,
    policy: str = "default",
    accuracy: str | None = None,
    rules: StrPath | None = None,
    budget: float = FALSE_ALARM_BUDGET,
    jobs: int = 1,
    pictures: bool = False,
) -> Judging:
    """Check a user's options for judging, and load the rules."""
    if not 0 < budget < 1 or jobs < 1:
        raise GoldenError("The budget is a probability between 0 and 1, and jobs a count from 1. Correct that option.")
    matcher(select)  # refuse a bad expression before the work
    found, level = find_rules(Path(rules) if rules else None), Level.named(accuracy) if accuracy else None
    return Judging(select, Policy.named(policy), found, budget, jobs, pictures, level)


def golden_for(path: StrPath, results: StrPath) -> Path:
    """The golden at `path`, with `{device}` filled in by the chip that `results` came from."""
    if PLACEHOLDER not in str(path):
        return Path(path)
    with RecordingSet(results, may_be_light=True) as recordings:
        for recording in recordings.values():
            for hardware in chips(recording.header):
                return for_chip(path, hardware)
    raise GoldenError(f"{results} names no chip. Write the path without {PLACEHOLDER}.")


def check_compared(reports: Mapping[str, Report], goldens: RecordingSet, select: str | None) -> None:
    """Refuse a run that compared no case, since its lack of failures would read as a pass."""
    results = [result for report in reports.values() for result in report.results]
    if not results:
        raise nothing_matches(select, goldens.ids, goldens.main.name)
    refuse_if_all_skipped(results)


def refuse_if_all_skipped(results: Sequence[Result]) -> None:
    if all(result.verdict is Verdict.SKIPPED for result in results):
        raise GoldenError(
            f"No case was compared: every one was skipped ({results[0].reason}). Record or select others."
        )
