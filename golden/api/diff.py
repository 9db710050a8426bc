"""Judging one recording against another."""

from golden.api import StrPath
from golden.api.judging import check_compared, golden_for, judging_from
from golden.errors import GoldenError
from golden.judge.recordings import FALSE_ALARM_BUDGET, Judging
from golden.model.records import Way
from golden.report.build import combine, compare
from golden.report.formats.files import ReportFiles
from golden.report.light import compare_light
from golden.report.model import Report
from golden.store.recording_set import RecordingSet


def diff(
    recorded: StrPath,
    replayed: StrPath,
    *,
    select: str | None = None,
    policy: str = "default",
    accuracy: str | None = None,
    rules: StrPath | None = None,
    budget: float = FALSE_ALARM_BUDGET,
    jobs: int = 1,
    json: StrPath | None = None,
    junit: StrPath | None = None,
    markdown: StrPath | None = None,
    html: StrPath | None = None,
) -> Report:
    """Judge one recording against another. It needs no torch.

    `select` is a `-k` expression, `policy` is "default", "exact" or "tolerant", and `rules` names a file of rules.
    `accuracy` is "L0", "L1" or "L2", and `budget` is the chance of any false alarm from random cases.
    The last four are paths to write the report to.
    """
    files = ReportFiles(json=json, junit=junit, markdown=markdown, html=html)
    judging = judging_from(
        select=select, policy=policy, accuracy=accuracy, rules=rules, budget=budget, jobs=jobs, pictures=bool(html)
    )
    recorded = golden_for(recorded, replayed)
    with RecordingSet(recorded, may_be_light=True) as ours, RecordingSet(replayed, may_be_light=True) as theirs:
        if unpaired := ours.keys() ^ theirs.keys():
            raise GoldenError(
                f"{recorded} and {replayed} hold other processes: {' '.join(sorted(unpaired))} "
                "is in only one. Record both with the same number of processes."
            )
        light = [recordings.main.name for recordings in (ours, theirs) if recordings.main.header.way is Way.LIGHT]
        if len(light) == 1:
            raise GoldenError(f"Only {light[0]} is a light recording. Record both runs with --light, or neither.")
        report = (compare_light if light else _compare_whole)(ours, theirs, judging)
    files.write(report)
    return report


def _compare_whole(ours: RecordingSet, theirs: RecordingSet, judging: Judging) -> Report:
    reports = {member: compare(ours[member], theirs[member], judging) for member in ours}
    check_compared(reports, ours, judging.selection)
    for member, part in reports.items():
        part.results_path = theirs[member].name
    return combine(reports)
