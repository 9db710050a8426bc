"""Judging one recording against another."""

from golden.api import StrPath
from golden.api.judging import check_compared, golden_for, judging_from
from golden.errors import GoldenError
from golden.judge.recordings import FALSE_ALARM_BUDGET
from golden.report.build import combine, compare
from golden.report.formats.files import ReportFiles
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
    with RecordingSet(recorded) as ours, RecordingSet(replayed) as theirs:
        if unpaired := ours.keys() ^ theirs.keys():
            raise GoldenError(
                f"{recorded} and {replayed} hold other processes: {' '.join(sorted(unpaired))} "
                "is in only one. Record both with the same number of processes."
            )
        reports = {member: compare(ours[member], theirs[member], judging) for member in ours}
        check_compared(reports, ours, select)
        for member, part in reports.items():
            part.results_path = theirs[member].name
    report = combine(reports)
    files.write(report)
    return report
