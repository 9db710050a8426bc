"""The report as text. It reads from top to bottom and needs no colour."""

from collections.abc import Iterator

from golden.judge.result import Result
from golden.report.formats import sections
from golden.report.formats.commands import CAPTIONS, commands
from golden.report.model import FailureGroup, Report
from golden.support.wording import clipped, counted, one_line, printable

_IN_FULL = 10  # groups
_IN_BRIEF = 20
_NAMED = 5  # further cases of a group


def render(report: Report) -> str:
    return printable("\n\n".join("\n".join(lines) for lines in _paragraphs(report)))


def case_lines(result: Result, report: Report | None = None) -> list[str]:
    """One case in full. With its report, the commands to run next follow."""
    where = [result.call, f"{result.source}  {result.code}".strip(), result.module and f"in module {result.module}"]
    lines = [*(one_line(line) for line in where if line), "", result.reason, *result.finding.details]
    if result.drifted:
        lines.append("Its inputs already differed.")
    if result.excuse:
        lines.append(f"A known difference: {result.excuse}")
    lines = printable("\n".join(lines)).rstrip().split("\n")
    if report and (found := commands(report, result)):
        lines += ["", *(f"{CAPTIONS[name] + ':':<22}{command}" for name, command in found.items())]
    return [f"{result.verdict.value}  {result.title}", *(f"  {line}".rstrip() for line in lines)]


def group_text(group: FailureGroup) -> str:
    return one_line("; ".join([f"{group.subject}: {sections.symptom_text(group)}", *group.apart]))


def _group_lines(report: Report, group: FailureGroup) -> list[str]:
    """A group's worst case in full, and a few of the others by name."""
    worst, others = group.results[0], group.results[1:]
    lines = case_lines(worst, report)
    if others:
        lines += ["", f"  {len(others):,} more like it ({group_text(group)}):"]
        lines += [f"    {other.title}  {clipped(one_line(other.reason), 100)}" for other in others[:_NAMED]]
        if len(others) > _NAMED:
            lines.append(f"    and {len(others) - _NAMED:,} more")
    elif group.apart:
        lines += ["", f"  What sets it apart from the op's passing cases: {one_line('; '.join(group.apart))}."]
    return lines


def _paragraphs(report: Report) -> Iterator[list[str]]:
    yield from (_group_lines(report, group) for group in report.groups[:_IN_FULL])
    if rest := report.groups[_IN_FULL:]:
        count = sum(len(group.results) for group in rest)
        lines = [
            f"{counted(count, 'more failure')}; see some with -k, or all with --html or --json:",
            *(
                f"  {len(each.results):>6,} {each.key.verdict.value:<10} {group_text(each)}"
                for each in rest[:_IN_BRIEF]
            ),
        ]
        if len(rest) > _IN_BRIEF:
            lines.append(f"  and {counted(len(rest) - _IN_BRIEF, 'more group')}")
        yield lines
    for section in sections.sections(report):
        yield [f"{section.title}:", *(f"  {line}" for line in section.lines)]
    yield [*map(one_line, report.problems), f"Policy: {report.policy_text}", sections.ending(report)]
