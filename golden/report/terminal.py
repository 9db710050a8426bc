"""The report as text. It reads from top to bottom and needs no colour."""

from collections import Counter
from collections.abc import Iterator

from golden.model import Verdict
from golden.report.model import Report, Result
from golden.report.text import counted, printable, tally

_IN_FULL = 10
_IN_BRIEF = 20


def render(report: Report) -> str:
    return printable("\n\n".join("\n".join(lines) for lines in _sections(report) if lines))


def case_lines(result: Result) -> list[str]:
    lines = [result.call, f"{result.source}  {result.code}".strip(), "", result.reason, *result.finding.details]
    if result.drifted:
        lines.append("Its inputs already differed.")
    return [
        f"{result.verdict.value}  {result.id}",
        *"\n".join(f"  {line}".rstrip() for line in lines).rstrip().split("\n"),
    ]


def _sections(report: Report) -> Iterator[list[str]]:
    yield from map(case_lines, report.failures[:_IN_FULL])
    if rest := Counter((result.verdict.value, result.op) for result in report.failures[_IN_FULL:]):
        lines = [f"  {count:>6,} {verdict:<10} {op}" for (verdict, op), count in rest.most_common(_IN_BRIEF)]
        yield [f"{counted(rest.total(), 'more failure')}; see some with -k, or all with --json:", *lines]
    if skipped := Counter(result.reason for result in report.results if result.verdict is Verdict.SKIPPED):
        yield ["Skipped:", *(f"  {count:>6,} {reason}" for reason, count in skipped.most_common(_IN_BRIEF))]
    if first := report.first_divergence:
        yield [
            f"The first call beyond tolerance is {first.id}, at {first.source}.",
            "Two recordings of a program drift apart from there. `golden replay` gives each call its recorded inputs.",
        ]
    if changes := report.environment_changes:
        width = max(map(len, changes))
        yield [
            "Environment:",
            *(f"  {name:<{width}}  {before} -> {after}" for name, (before, after) in changes.items()),
        ]
    yield [f"Note: {note}" for note in report.notes[:_IN_BRIEF]]
    ending = "passed" if report.ok else f"failed ({len(report.failures):,})" if report.failures else "failed"
    yield [*report.problems, f"Policy: {report.policy_text}", f"{tally(report.counts)}; {ending}"]
