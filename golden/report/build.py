"""Makes a report: the verdicts, and the analyses that need the recordings open."""

from collections.abc import Sequence

from golden.errors import GoldenError
from golden.judge.recordings import Judging, is_replay_of, judge_recordings
from golden.report.model import ComparedFile, Report
from golden.store.reader import Recording
from golden.store.source import IndexedSource


def compare(
    recorded: Recording, replayed: IndexedSource, judging: Judging, among: Sequence[int] | None = None
) -> Report:
    """`among` are the positions that a replay ran, where its shard or its caller left others out."""
    judgement = judge_recordings(recorded, replayed, judging, among)
    report = Report(
        ComparedFile(recorded.name, recorded.header),
        ComparedFile(replayed.name, replayed.header),
        judgement.results,
        judging.policy,
        judging.selection,
        is_replay_of(recorded, replayed),
        judgement.remarks,
        judgement.stale_rules,
    )
    _analyse(report, recorded, replayed, judging.pictures)
    return report


def _analyse(report: Report, recorded: Recording, replayed: IndexedSource, pictures: bool) -> None:
    """Each part has a fixed budget, however many cases fail."""
    if recorded.header.kind == "program":
        from golden.report.analysis.nonfinite import first_nonfinite

        report.first_nonfinite = first_nonfinite(report, recorded, replayed)
    if report.failures:
        from golden.report.analysis.traits import what_sets_apart

        report.apart.update(what_sets_apart(report, recorded, replayed))
        report.accept_refusal = _refusal(recorded, replayed)
    if report.failures and pictures:
        from golden.report.analysis.pictures import pictures_of

        report.pictures = pictures_of(report, recorded, replayed)


def _refusal(recorded: Recording, replayed: IndexedSource) -> str:
    """So that the report offers no command that would fail."""
    from golden.store.edit import check_acceptable

    try:
        check_acceptable(recorded, replayed)
    except GoldenError as error:
        return str(error)
    return ""
