"""Makes a report: the verdicts, and the analyses that need the recordings open."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from msgspec.structs import replace

from golden.errors import GoldenError
from golden.judge.drift.whole import allow_for_drift, bits_should_hold
from golden.judge.recordings import Judging, is_replay_of, judge_recordings
from golden.judge.result import FailureKey
from golden.model.records import Way
from golden.report.analysis.divergence import first_divergence
from golden.report.analysis.nonfinite import first_nonfinite
from golden.report.analysis.pictures import pictures_of
from golden.report.analysis.traits import what_sets_apart
from golden.report.formats import terminal
from golden.report.model import ComparedFile, Report
from golden.store.acceptance import check_acceptable
from golden.store.reader import Recording
from golden.store.source import IndexedSource

if TYPE_CHECKING:
    from golden.judge.checked import CheckedCases, ExpectedCases

_MOST_NAMED_MEMBERS = 4


class PrintableReport(Report):
    """A report whose `str` is the text that the command line prints."""

    def __str__(self) -> str:
        return terminal.render(self)


def compare(
    recorded: Recording, replayed: IndexedSource, judging: Judging, among: Sequence[int] | None = None
) -> Report:
    """The report on two files. `among` are the positions that a replay ran, where it left others out."""
    files = ComparedFile(recorded.name, recorded.header), ComparedFile(replayed.name, replayed.header)
    is_replay, environments = is_replay_of(recorded, replayed), (files[0].environment, files[1].environment)
    are_whole = all(file.header.way is Way.WHOLE for file in files)
    may_drift = recorded.header.kind == "program" and are_whole and not is_replay
    leaves_drift = may_drift and not judging.accuracy and not bits_should_hold(environments, judging.policy)
    judgement = judge_recordings(recorded, replayed, replace(judging, leaves_drift=leaves_drift), among)
    report = PrintableReport(
        *files,
        judgement.results,
        judging.policy,
        judging.selection,
        is_replay,
        judgement.remarks,
        judgement.stale_rules,
        judgement.unmatched_rules,
        accuracy=judging.accuracy,
    )
    if may_drift:
        report.results, report.drift = allow_for_drift(report.results, (recorded, replayed), environments, judging)
    # Each analysis has a fixed budget, however many cases fail.
    if recorded.header.kind == "program":
        report.first_nonfinite = first_nonfinite(report, recorded, replayed)
        if report.failures and not report.is_replay:
            report.first_divergence = first_divergence(report.results, recorded, replayed, judging)
    if report.failures:
        report.apart.update(what_sets_apart(report, recorded, replayed))
        report.accept_refusal = _accept_refusal(recorded, replayed)
    if judging.pictures:
        report.pictures = pictures_of(report, recorded, replayed)
    return report


def report_on_check(
    expected: ExpectedCases, found: CheckedCases, judging: Judging, program: Recording | None, *, is_whole: bool
) -> Report:
    """The report on cases that workers have judged. `program` is what was captured, where that is under test."""
    judgement = found.judgement(judging, is_whole=is_whole)
    report = PrintableReport(
        ComparedFile(found.name, found.header),
        ComparedFile("the oracles", found.header),
        judgement.results,
        judging.policy,
        judging.selection,
        remarks=judgement.remarks,
        stale_rules=judgement.stale_rules,
        unmatched_rules=judgement.unmatched_rules,
        accuracy=judging.accuracy,
        is_check=True,
    )
    if program:
        report.first_nonfinite = [
            replace(each, where="the program") for each in first_nonfinite(report, program, program)
        ]
    if report.failures:
        report.apart.update(what_sets_apart(report, expected, found))
    if report.failures and judging.pictures:
        report.pictures = pictures_of(report, expected, found)
    return report


def _accept_refusal(recorded: Recording, replayed: IndexedSource) -> str:
    """Why `golden accept` would refuse these results, if it would."""
    try:
        check_acceptable(recorded, replayed)
    except GoldenError as error:
        return str(error)
    return ""


def combine(reports: Mapping[str, Report]) -> Report:
    """One report on a whole set, from those on its members. A file that only lists the others is left out."""
    if list(reports) == [""]:
        return reports[""]
    members = {name: report for name, report in reports.items() if report.results or not report.ok}
    parts = list(members.values())
    first = parts[0]
    divergences = (
        replace(part.first_divergence, member=name) for name, part in members.items() if part.first_divergence
    )
    return PrintableReport(
        ComparedFile(_names([part.recorded.name for part in parts]), first.recorded.header),
        ComparedFile(_names([part.replayed_name for part in parts]), first.replayed.header),
        [replace(result, member=name) for name, part in members.items() for result in part.results],
        first.policy,
        first.selection,
        all(part.is_replay for part in parts),
        stale_rules=_stale_in_all(parts),
        unmatched_rules=[rule for rule in first.unmatched_rules if all(rule in part.unmatched_rules for part in parts)],
        members=members,
        accuracy=first.accuracy,
        is_check=first.is_check,
        first_divergence=next(divergences, None),
        apart=_shared_traits(members),
        first_nonfinite=[
            replace(found, member=name) for name, part in members.items() for found in part.first_nonfinite
        ],
    )


def _stale_in_all(parts: Sequence[Report]) -> list[str]:
    """The known differences that now pass in every member where they cover a case."""
    stale = dict.fromkeys(rule for part in parts for rule in part.stale_rules)
    return [rule for rule in stale if all(rule in (*part.stale_rules, *part.unmatched_rules) for part in parts)]


def _names(names: list[str]) -> str:
    others = len(set(names)) - 1
    return f"{names[0]} and {others:,} more" if others else names[0]


def _shared_traits(reports: Mapping[str, Report]) -> dict[FailureKey, tuple[str, ...]]:
    """For each group of failures: what holds in every member that has it, and which members those are."""
    found: dict[FailureKey, dict[str, tuple[str, ...]]] = {}
    for name, report in reports.items():
        for group in report.groups:
            found.setdefault(group.key, {})[name] = group.apart
    shared = {}
    for key, members in found.items():
        traits = [trait for trait in next(iter(members.values())) if all(trait in each for each in members.values())]
        if len(members) < len(reports) and len(members) <= _MOST_NAMED_MEMBERS:
            traits.append(f"only {', '.join(name or 'the main process' for name in members)}")
        shared[key] = tuple(traits)
    return shared
