"""The report as one HTML file that works offline. The summary is plain HTML, and scripts show the cases."""

import base64
import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from golden.model.records import Verdict
from golden.report.formats import sections
from golden.report.formats.packing import MOST_GROUPS, PackedCases
from golden.report.model import Report
from golden.report.support import Cell, columns
from golden.support import slow
from golden.support.wording import counted, one_line

_SCRIPTS = ("elements", "cases", "address", "axes", "errors", "values", "drift", "detail", "list", "tree", "page")
_OWN_COMMAND = re.compile(r"`((?:golden |--)[^`]*)`")
# The sections, by title, that the page shows in a way or a place of its own.
_PLOTTED = ("Error by module, in the order of running", "Largest error by step")
_ON_COVERAGE = ("Skipped", "Left out on purpose", "How small a fault could show")
_LOOKS = {
    "fails": "failures",
    "lacks": "failures with no kernel",
    "unjudged": "unjudged failures",
    "differs": "known differences",
    "missing": "no kernel",
    "passes": "✓ passes",
    "skipped": "– not judged",
}


def _asset(name: str) -> str:
    return (Path(__file__).parent / "templates" / name).read_text(encoding="utf-8")


def _digest(text: str) -> str:
    return base64.b64encode(slow.hashlib.sha256(text.encode()).digest()).decode()


def _coverage(report: Report) -> str:
    judged = [result for result in report.results if result.verdict is not Verdict.SKIPPED]
    ops = sum(any(cell.passed or cell.differs for cell in row.values()) for row in report.support.rows.values())
    scope = [counted(ops, "op"), counted(len({result.dtype for result in judged} - {""}), "dtype")]
    counts = f"{len(judged):,} of {counted(len(report.results), 'case')}"
    if report.is_light:
        calls = sum(part.drift.calls for part in report.parts if part.drift)
        return f"Judged {counted(calls, 'call')} by their sketches, in {counts}: {', '.join(scope)}."
    if report.is_program:
        scope.append(counted(len({result.step for result in judged}), "step"))
    backward = sum(result.has_backward for result in judged)
    return f"Judged {counts}: {', '.join(scope)}. {f'{backward:,}' if backward else 'None'} with a backward pass."


def _look(cell: Cell) -> str:
    """A key of `_LOOKS`. Other bits can fail in a cell whose status is that it passes."""
    if not cell.failed:
        return cell.status
    if cell.differs or cell.failed > cell.missing + cell.skipped:
        return "fails"
    return "lacks" if cell.missing else "unjudged"


def _support(report: Report) -> dict[str, object]:
    """The rows with the most failures come first, and then those that lack something."""
    rows, lacking = report.support.rows, report.support.lacking()
    failed = {op: sum(cell.failed for cell in row.values()) for op, row in rows.items()}
    looks = {_look(cell) for row in rows.values() for cell in row.values()}
    return {
        "rows": {op: rows[op] for op in sorted(rows, key=lambda op: (-failed[op], op not in lacking))},
        "dtypes": columns(rows.values()),
        "failing": sum(map(bool, failed.values())),
        "legend": {look: words for look, words in _LOOKS.items() if look in looks},
    }


@cache
def _template() -> "slow.jinja2.Template":
    environment = slow.jinja2.Environment(
        loader=slow.jinja2.FunctionLoader(_asset),
        autoescape=True,
        undefined=slow.jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "line": one_line,
        "counted": counted,
        "number": "{:,}".format,
        "look": _look,
        "round_commands": _OWN_COMMAND.split,
    }
    return environment.get_template("report.html.jinja")


def render(report: Report) -> Iterator[str]:
    style, script = _asset("report.css"), "\n".join(_asset(f"{name}.js") for name in _SCRIPTS)
    leads, remarks = list(sections.leads(report)), [*sections.next_steps(report), *sections.remarks(report)]
    changes, before, after = report.environment_changes, report.recorded.facts, report.replayed.facts
    return _template().generate(
        report=report,
        headline=sections.headline(report),
        groups=report.groups[:MOST_GROUPS],
        symptom=sections.symptom_text,
        leads=[section for section in leads if section.title not in (*_PLOTTED, *_ON_COVERAGE)],
        coverage=_coverage(report),
        limits=[line for section in (*remarks, *leads) if section.title in _ON_COVERAGE for line in section.lines],
        remarks=[section for section in remarks if section.title not in _ON_COVERAGE],
        support=_support(report),
        changes=changes,
        unchanged={name: value for name, value in before.items() if name in after and name not in changes},
        cases=PackedCases(report),
        style=style,
        script=script,
        digests={"style": _digest(style), "script": _digest(script)},
    )
