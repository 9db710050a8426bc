"""Adds to a report what needs its recordings open. Each part has a fixed budget, however many cases fail."""

from golden.errors import GoldenError
from golden.report.model import Report
from golden.store.reader import Recording
from golden.store.source import IndexedSource


def gather(report: Report, recorded: Recording, replayed: IndexedSource, pictures: bool) -> None:
    """Call it once the results are final."""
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
