"""What a report says beyond its cases, worded once for every rendering."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from golden.judge.result import Result
from golden.judge.rules.suggest import PASTE_TITLE, rules_for_skips
from golden.judge.symptom import Symptom
from golden.model.records import Verdict, Way
from golden.report.analysis.bias import bias_rankings
from golden.report.formats import drift
from golden.report.formats.commands import accept_all, replay_failures
from golden.report.model import FailureGroup, Report
from golden.report.support import columns
from golden.support.wording import at_most, counted, one_line, repeats_text, tally

_MOST_LINES = 20
_WHOSE_FAULT = "The module at fault is {}."
_FROM_THERE = "Two recordings of a program drift apart from there. `golden replay` gives each call its recorded inputs."
SUPPORT_TITLE = "Support, with the largest error in steps of the dtype"


class Section(NamedTuple):
    title: str
    lines: list[str]
    case: str = ""  # the title of the case that it points to
    is_commands: bool = False


def symptom_text(group: FailureGroup) -> str:
    key = group.key
    same_distribution = key.symptom is Symptom.DISTRIBUTION and key.verdict is Verdict.EQUIVALENT
    words = "other draws" if same_distribution else key.symptom.words or key.verdict.value
    return f"{words}, on inputs that already differed" if key.drifted else words


def ending(report: Report) -> str:
    outcome = "passed" if report.ok else f"failed ({len(report.failures):,})" if report.failures else "failed"
    return "; ".join(filter(None, [tally(report.counts), own_kernel_only(report), not_judged(report), outcome]))


def headline(report: Report) -> str:
    """The outcome in a few words. Only cases that were judged count as passed."""
    if report.failures:
        outcome = f"{len(report.failures):,} of {counted(len(report.results), 'case')} failed"
    elif report.problems:
        outcome = "The run failed"
    else:
        outcome = f"{counted(len(report.results) - report.counts[Verdict.SKIPPED.value], 'case')} passed"
    return ", ".join(filter(None, [outcome, own_kernel_only(report), not_judged(report)]))


def own_kernel_only(report: Report) -> str:
    count = report.own_kernel_only if report.is_check else 0
    return f"{count:,} held only to their own kernel" if count else ""


def not_judged(report: Report) -> str:
    return f"{counted(report.not_judged, 'call')} not judged" if report.not_judged else ""


def leads(report: Report) -> Iterator[Section]:
    """Where to look first."""
    if report.drift:
        yield from _titled(drift.setups(report.drift))
    for found in report.first_nonfinite[:_MOST_LINES]:
        title = one_line(f"{found.member}: {found.id}" if found.member else found.id)
        lines = [title, one_line(f"{found.source}  {found.code}".strip()), f"{found.what}, in {found.where}"]
        yield Section("The first call that made a NaN or inf", list(filter(None, lines)), title)
    if first := report.first_divergence:
        lines = [
            first.title,
            one_line(f"{first.source}  {first.code}".strip()),
            _WHOSE_FAULT.format(one_line(first.module)) if first.module and report.drift else _FROM_THERE,
        ]
        yield Section("The first call beyond tolerance", list(filter(None, lines)), first.title)
    if report.drift:
        yield from _titled([*drift.choices(report.drift), *drift.figures(report.drift)])


def _titled(parts: Iterable[drift.Titled]) -> Iterator[Section]:
    return (Section(title, list(map(one_line, lines))) for title, lines in parts)


def remarks(report: Report) -> Iterator[Section]:
    """What could not run or be judged, and what passed with a reservation."""
    excuses = Counter(result.excuse for result in report.results if result.excuse)
    skips = Counter(result.reason for result in report.results if result.finding.verdict is Verdict.SKIPPED)
    lacking = Counter(result.op for result in report.failures if result.finding.symptom is Symptom.UNIMPLEMENTED)
    imprecise = Counter(
        f"{result.op} in {result.dtype}"
        for result in report.results
        if result.finding.symptom is Symptom.ACCURACY and result.verdict is Verdict.EQUIVALENT
    )
    sections = {
        "Imprecise, but no more than the roundings inside torch's op explain": _tallied(imprecise),
        "Not implemented here": _tallied(lacking),
        "Known differences": _tallied(excuses),
        "Known differences that now pass; remove their rules": report.stale_rules,
        "Rules that match no case": report.unmatched_rules,
        "Skipped": _tallied(skips),
        "Left out on purpose": [repeats_text(report.repeats)] if report.repeats else [],
        "Notes": report.notes,
    }
    yield from (Section(title, _few(lines)) for title, lines in sections.items() if lines)
    if report.counts[Verdict.EQUIVALENT.value] and not report.is_check:
        yield from (Section(title, _few(lines)) for title, lines in bias_rankings(report).items())


def support(report: Report) -> Iterator[Section]:
    """The rows of the table of support in which something differs or is missing."""
    if not (rows := report.support.lacking()):
        return
    dtypes = columns(list(rows.values())[:_MOST_LINES])
    table = [
        ["", *dtypes],
        *([op, *(row[dtype].text if dtype in row else "" for dtype in dtypes)] for op, row in rows.items()),
    ]
    widths = [max(len(cells[column]) for cells in table[: _MOST_LINES + 1]) for column in range(len(dtypes) + 1)]
    head, *lines = ("  ".join(map(str.ljust, cells, widths)).rstrip() for cells in table)
    yield Section(SUPPORT_TITLE, [head, *_few(lines)])


def environment(report: Report) -> Iterator[Section]:
    if changes := report.environment_changes:
        width = max(map(len, changes))
        yield Section("Environment", [one_line(f"{name:<{width}}  {a} -> {b}") for name, (a, b) in changes.items()])


def next_steps(report: Report) -> Iterator[Section]:
    if report.first_divergence and report.recorded.header.way is Way.LIGHT:
        title = "To check or record just that place in full, add the program's arguments to"
        yield Section(title, drift.closer_look(report, report.first_divergence), is_commands=True)
    if lines := accept_all(report):
        yield Section("If all changes are intended", lines, is_commands=True)
    if lines := replay_failures(report):
        yield Section("The failures are kept with their expected results. To run only those", lines, is_commands=True)
    if lines := rules_to_paste(report.failures):
        yield Section(PASTE_TITLE, [one_line(line) for line in lines], is_commands=True)
    refusals = dict.fromkeys(part.accept_refusal for part in report.parts if part.accept_refusal and part.failures)
    if refusals:
        yield Section("These results cannot be accepted", _few(list(refusals)))


def rules_to_paste(failures: Iterable[Result]) -> list[str]:
    return rules_for_skips((result.op, result.reason) for result in failures if result.verdict is Verdict.SKIPPED)


def sections(report: Report) -> list[Section]:
    table = support(report) if report.is_check else ()
    return [*leads(report), *table, *remarks(report), *environment(report), *next_steps(report)]


def _tallied(counts: Counter[str]) -> list[str]:
    return [f"{counted(count, 'case')}: {text}" for text, count in counts.most_common()]


def _few(lines: list[str]) -> list[str]:
    return [one_line(line) for line in at_most(lines, _MOST_LINES)]
