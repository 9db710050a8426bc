"""The data of the HTML page, as compressed JSON.

The page unpacks a failure's details only when it shows them, so that it opens at once however many fail.
"""

import base64
import json
import zlib
from collections.abc import Callable, Iterable, Sequence

import msgspec
from msgspec.structs import asdict

from golden.judge.result import Result
from golden.model.dtypes import DTYPES
from golden.model.records import Call, Verdict
from golden.report.analysis.modules import module_tree
from golden.report.analysis.pictures import is_drawn
from golden.report.formats.commands import CAPTIONS, commands
from golden.report.model import Report
from golden.support.wording import clipped, one_line, printable

MOST_ROWS = 200_000
MOST_GROUPS = 200
CHUNK = 250  # cases whose details are packed together
DETAIL_BYTES = 7_000_000


class PackedCases:
    def __init__(self, report: Report) -> None:
        self._report, self.rows = report, _rows(report)
        self.chunks = self._chunks()

    def _chunks(self) -> list[str]:
        """The details of failing and excused cases, in the order of the rows while there is room."""
        notable = [row for row in self.rows if row.failed or row.excuse]
        chunks: list[str] = []
        room = DETAIL_BYTES
        for start in range(0, len(notable), CHUNK):
            chunk = _packed([_detail(self._report, row) for row in notable[start : start + CHUNK]])
            if chunks and (room := room - len(chunk)) < 0:
                break
            chunks.append(chunk)
        return chunks

    @property
    def table(self) -> str:
        report, rows = self._report, self.rows
        groups = {group.key: number for number, group in enumerate(report.groups)}
        positions = {id(result): position for position, result in enumerate(report.results)}
        numbers = {id(row): number for number, row in enumerate(rows)}
        linked = [report.first_at_fault, *(group.results[0] for group in report.groups[:MOST_GROUPS]), *report.closest]
        linked_rows = [numbers[id(result)] for result in linked if id(result) in numbers]
        return _packed(
            {
                "title": [row.title for row in rows],
                "group": [groups[row.failure_key] if row.failed else -1 for row in rows],
                "position": [positions[id(row)] for row in rows],
                "step": [row.step for row in rows],
                "texts": _texts(rows),
                "first": linked_rows[0] if linked_rows else 0,
                "linked": {number: _detail(report, rows[number]) for number in linked_rows},
                "program": report.is_program,
                "sides": ["expected", "found"] if report.is_check else ["recorded", "replayed"],
                "modules": _modules(report) if report.is_program else [],
                "drift": _drift(report),
                "chunk": CHUNK,
                "captions": CAPTIONS,
                "dtypes": list(DTYPES),
            }
        )


def _packed(data: object) -> str:
    """Compressed JSON in Base64, which cannot end an element or start another, whatever text it holds."""
    text = json.dumps(data, ensure_ascii=False, allow_nan=False, separators=(",", ":"))
    return base64.b64encode(zlib.compress(text.encode())).decode()


def _rows(report: Report) -> list[Result]:
    """Failures, worst first; then the rest, with the most remarkable first."""
    ranks = {verdict: rank for rank, verdict in enumerate(Verdict)}
    passed = [result for result in report.results if not result.failed]
    passed.sort(key=lambda result: (not result.excuse, ranks[result.verdict], -result.finding.severity))
    return [*report.failures, *passed][:MOST_ROWS]


def _texts(rows: Sequence[Result]) -> dict[str, object]:
    """The columns whose texts repeat."""
    names = ("op", "dtype", "module", "call", "source", "code", "excuse")
    return {
        **{name: _column((getattr(row, name) for row in rows), one_line) for name in names},
        "name": _column((row.op for row in rows), lambda op: one_line(Call(op).name)),
        "verdict": _column((row.verdict.value for row in rows), str),
        "reason": _column((row.reason for row in rows), lambda reason: clipped(one_line(reason), 300)),
    }


def _column(texts: Iterable[str], shown: Callable[[str], str]) -> tuple[list[str], list[int]]:
    """Each text once, and for each row which one it has."""
    numbers: dict[str, int] = {}
    chosen = [numbers.setdefault(text, len(numbers)) for text in texts]
    return list(map(shown, numbers)), chosen


def _detail(report: Report, result: Result) -> dict[str, object]:
    part = report.part(result)
    return {
        "reason": printable(result.reason),
        "details": printable("\n".join(result.finding.details)).strip("\n"),
        "drifted": result.drifted,
        "commands": commands(report, result),
        "pictures": part.pictures.get(result.id, False if part.pictures and is_drawn(result) else None),
    }


def _modules(report: Report) -> list[dict[str, object]]:
    return [
        {
            "path": module.path,
            "name": module.name,
            "depth": module.depth,
            "inner": bool(module.inner),
            "forward": asdict(module.forward),
            "backward": asdict(module.backward),
            "steps": module.steps_text,
        }
        for module in module_tree(report.results)
    ]


def _drift(report: Report) -> dict[str, object] | None:
    if not report.drift:
        return None
    member = next((name for name, part in report.members.items() if part.drift is report.drift), "")
    prefix = f"{member}: " if member else ""
    modules = [
        msgspec.to_builtins(row) | {"module": one_line(row.module), "title": row.id and one_line(prefix + row.id)}
        for row in report.drift.modules
    ]
    return {"modules": modules, "steps": msgspec.to_builtins(report.drift.steps)}
