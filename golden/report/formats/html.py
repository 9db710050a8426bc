"""The report as one HTML file that works offline.

The summary is plain HTML. The cases are compressed JSON, and the page unpacks a failure's details only when it shows
them, so that it opens at once however many fail.
"""

import base64
import json
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path

from golden.judge.result import Result
from golden.model.records import Verdict
from golden.report.analysis.pictures import is_drawn
from golden.report.analysis.support import SupportTable, columns
from golden.report.formats import sections
from golden.report.formats.commands import CAPTIONS, commands
from golden.report.model import Report
from golden.support import slow
from golden.support.wording import clipped, counted, one_line, printable

MOST_ROWS = 200_000
MOST_GROUPS = 200
CHUNK = 250  # cases whose details are packed together
DETAIL_BYTES = 7_000_000
_SCRIPTS = ("elements.js", "charts.js", "detail.js", "table.js")


def _packed(data: object) -> str:
    """Compressed JSON in Base64, which cannot end an element or start another, whatever text it holds."""
    text = json.dumps(data, ensure_ascii=False, allow_nan=False, separators=(",", ":"))
    return base64.b64encode(zlib.compress(text.encode())).decode()


def _rows(report: Report) -> list[Result]:
    """Failures, worst first; then the rest, with the most remarkable first."""
    ranks = {verdict: rank for rank, verdict in enumerate(Verdict)}
    passed = sorted((r for r in report.results if not r.failed), key=lambda r: (not r.excuse, ranks[r.finding.verdict]))
    return [*report.failures, *passed][:MOST_ROWS]


def _table(report: Report, rows: Sequence[Result]) -> dict[str, object]:
    """The table of cases by column, which compresses far better than by row."""
    groups = {group.key: number for number, group in enumerate(report.groups)}
    return {
        "title": [row.title for row in rows],
        "op": [one_line(row.op) for row in rows],
        "verdict": [row.verdict.value for row in rows],
        "reason": [clipped(one_line(row.reason), 300) for row in rows],
        "group": [groups[row.failure_key] if row.failed else -1 for row in rows],
        "chunk": CHUNK,
        "captions": CAPTIONS,
    }


def _detail(report: Report, result: Result) -> dict[str, object]:
    texts = {name: one_line(getattr(result, name)) for name in ("call", "source", "code", "module", "excuse")}
    return {
        **texts,
        "reason": printable(result.reason),
        "details": printable("\n".join(result.finding.details)).strip("\n"),
        "drifted": result.drifted,
        "commands": commands(report, result),
        "pictures": report.part(result).pictures.get(result.id, False if is_drawn(result) else None),
    }


def _chunks(report: Report, rows: Sequence[Result]) -> tuple[list[str], dict[int, dict[str, object]]]:
    """Details in the order of the rows while there is room, and then those of each group's worst case."""
    notable = [row for row in rows if row.failed or row.excuse]
    chunks: list[str] = []
    room = DETAIL_BYTES
    for start in range(0, len(notable), CHUNK):
        chunk = _packed([_detail(report, row) for row in notable[start : start + CHUNK]])
        if chunks and (room := room - len(chunk)) < 0:
            break
        chunks.append(chunk)
    worst = {id(group.results[0]) for group in report.groups[:MOST_GROUPS]}
    beyond = enumerate(notable[len(chunks) * CHUNK :], len(chunks) * CHUNK)
    return chunks, {number: _detail(report, row) for number, row in beyond if id(row) in worst}


def _asset(name: str) -> str:
    return (Path(__file__).parent / "templates" / name).read_text(encoding="utf-8")


def _digest(text: str) -> str:
    return base64.b64encode(slow.hashlib.sha256(text.encode()).digest()).decode()


def render(report: Report) -> Iterator[str]:
    environment = slow.jinja2.Environment(
        autoescape=True, undefined=slow.jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {"line": one_line, "counted": counted, "number": "{:,}".format}
    rows, style, script = _rows(report), _asset("report.css"), "\n".join(map(_asset, _SCRIPTS))
    support = SupportTable(report.results)
    chunks, further = _chunks(report, rows)
    changes, before, after = report.environment_changes, report.recorded.facts, report.replayed.facts
    return environment.from_string(_asset("report.html.jinja")).generate(
        report=report,
        headline=sections.headline(report),
        groups=report.groups[:MOST_GROUPS],
        symptom=sections.symptom_text,
        leads=list(sections.leads(report)),
        remarks=list(sections.remarks(report)),
        next_steps=list(sections.next_steps(report)),
        support=support.rows,
        support_title=sections.SUPPORT_TITLE,
        dtypes=columns(support.rows.values()),
        changes=changes,
        unchanged={name: value for name, value in before.items() if name in after and name not in changes},
        unlisted=len(report.results) - len(rows),
        table=_packed(_table(report, rows) | {"further": further}),
        chunks=chunks,
        style=style,
        script=script,
        digests={"style": _digest(style), "script": _digest(script)},
    )
