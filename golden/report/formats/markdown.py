"""A summary for a pull request.

All text from a recording goes into code spans and blocks, where it cannot become a link, a mention or markup.
"""

import re
from collections.abc import Iterable, Iterator

from golden.report.formats import sections
from golden.report.formats.terminal import case_lines
from golden.report.model import FailureGroup, Report
from golden.support.wording import clipped, counted, one_line, tally

_ROWS = 20
_IN_FULL = 5
_ROOM = 60_000  # a GitHub comment holds 65,536 characters


def _fence(text: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])


def _code(text: str) -> str:
    text = clipped(one_line(text), 200)
    fence = _fence(text, 1)
    pad = " " if "`" in text or not text.strip() else ""
    return f"{fence}{pad}{text}{pad}{fence}"


def _cell(text: str) -> str:
    """Text for a table. Some readers end a cell at a bar after two backslashes, so a space keeps those apart."""
    return _code(text).replace("\\|", "\\ |").replace("|", "\\|")


def _block(lines: Iterable[str]) -> str:
    text = "\n".join(lines)
    return f"{_fence(text, 3)}text\n{text}\n{_fence(text, 3)}"


def _row(group: FailureGroup) -> str:
    cells = [
        f"{len(group.results):,}",
        group.key.verdict.value,
        _cell(group.subject),
        sections.symptom_text(group),
        ", ".join(map(_cell, group.apart)),
        _cell(group.results[0].title),
    ]
    return f"| {' | '.join(cells)} |"


def _paragraphs(report: Report) -> Iterator[str]:
    """The paragraphs of the summary, the most important first, since the last may not fit."""
    outcome = "passed" if report.ok else "failed"
    if report.failures:
        outcome = f"{len(report.failures):,} of {counted(len(report.results), 'case')} failed"
    yield "### golden: " + ", ".join(
        filter(None, [outcome, sections.own_kernel_only(report), sections.not_judged(report)])
    )
    yield f"{_code(report.recorded.name)} against {_code(report.replayed_name)}. {tally(report.counts)}."
    yield f"Policy: {report.policy_text}."
    if report.problems:
        yield _block(map(one_line, report.problems))
    if groups := report.groups:
        head = ["| Cases | Verdict | Op | Symptom | What sets them apart | Worst case |", "|--:|---|---|---|---|---|"]
        yield "\n".join([*head, *map(_row, groups[:_ROWS])])
    if rest := groups[_ROWS:]:
        yield f"And {counted(sum(len(g.results) for g in rest), 'more failure')} in {counted(len(rest), 'group')}."
    shown = [*([] if report.is_check else sections.support(report)), *sections.sections(report)]
    yield from (f"**{section.title}**\n\n{_block(section.lines)}" for section in shown)
    for number, group in enumerate(groups[:_IN_FULL], 1):
        title = f"<summary>The worst case of row {number}</summary>"
        body = _block(case_lines(group.results[0], report))
        yield f"<details{' open' if number == 1 else ''}>{title}\n\n{body}\n\n</details>"


def render(report: Report) -> Iterator[str]:
    room, dropped = _ROOM, 0
    for paragraph in _paragraphs(report):
        if len(paragraph) < room:
            room -= len(paragraph)
            yield paragraph + "\n\n"
        else:
            dropped += 1
    if dropped:
        yield f"{counted(dropped, 'part')} of this summary did not fit. The HTML and JSON reports hold everything.\n"
