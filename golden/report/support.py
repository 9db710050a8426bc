"""The table of support: for each op and dtype, what passes, differs or is missing."""

from collections import defaultdict
from collections.abc import Iterable

from msgspec import Struct

from golden.judge.result import Result
from golden.judge.symptom import Symptom
from golden.model.dtypes import DTYPES
from golden.model.records import Call, ErrorKind, Verdict

_ORDER = {name: (not dtype.eps, dtype.is_complex, -dtype.itemsize, name) for name, dtype in DTYPES.items()}


class Cell(Struct):
    passed: int = 0
    differs: int = 0  # or raises or crashes, whether or not a rule excuses it
    missing: int = 0  # the device has no kernel
    skipped: int = 0
    failed: int = 0  # those of all four that fail the run
    steps: float = 0  # the largest error, in steps of the dtype

    def add(self, result: Result) -> None:
        finding = result.finding
        self.failed += result.failed
        if finding.symptom is Symptom.UNIMPLEMENTED or finding.reason.startswith(ErrorKind.MISSING_KERNEL.value):
            self.missing += 1
        elif finding.verdict in (Verdict.SKIPPED, Verdict.MISSING, Verdict.NEW):
            self.skipped += 1
        elif finding.verdict in (Verdict.ERROR, Verdict.DIFFERENT):
            self.differs += 1
        else:
            self.passed += 1
        for bias in finding.biases:
            self.steps = max(self.steps, bias.steps)

    @property
    def status(self) -> str:
        if self.differs:
            return "differs"
        if self.missing:
            return "missing"
        return "passes" if self.passed else "skipped"

    @property
    def text(self) -> str:
        """Such as "passes (0.5)" or "2 of 8 differ (1.3e+03)"."""
        count, total = self.differs or self.missing, self.passed + self.differs + self.missing + self.skipped
        words = self.status
        if 0 < count < total:
            words = f"{count:,} of {total:,} {'differ' if self.differs and count > 1 else self.status}"
        return f"{words} ({self.steps:.2g})" if self.steps else words


class SupportTable:
    def __init__(self, results: Iterable[Result]) -> None:
        by_op: defaultdict[str, list[Result]] = defaultdict(list)
        for result in results:
            by_op[result.op].append(result)
        rows: defaultdict[str, defaultdict[str, Cell]] = defaultdict(lambda: defaultdict(Cell))
        for op, alike in by_op.items():
            row = rows[Call(op).name]  # a function and its method share one
            for result in alike:
                row[result.dtype or "any"].add(result)
        self.rows = {op: dict(rows[op]) for op in sorted(rows)}

    def lacking(self) -> dict[str, dict[str, Cell]]:
        """The rows in which something differs or is missing."""
        return {op: row for op, row in self.rows.items() if any(cell.differs or cell.missing for cell in row.values())}


def columns(rows: Iterable[dict[str, Cell]]) -> list[str]:
    """The dtypes that these rows have, with floating ones first, from the widest."""
    return sorted({dtype for row in rows for dtype in row}, key=lambda name: _ORDER.get(name, (True, True, 0, name)))
