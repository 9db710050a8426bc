"""What passes and is still worth knowing: steady small changes, and a golden that is itself far from float64."""

import math
from collections import defaultdict
from dataclasses import dataclass

from golden.judge.finding import Bias
from golden.model.records import Verdict
from golden.report.model import Report

_SHOWN = 5
_STEADY = 5  # deviations; changes with random signs stay under it, even across thousands of ops


@dataclass
class _Total:
    """Over the calls of one op or module, weighted by their numbers of elements."""

    calls: int = 0
    size: int = 0
    bias: float = 0
    growth: float = 0
    variance: float = 0
    referenced: int = 0
    errors: tuple[float, float] = (0, 0)

    def add(self, drift: Bias) -> None:
        self.calls += 1
        self.size += drift.size
        self.bias += drift.bias * drift.size
        self.growth += drift.growth * drift.size
        self.variance += (drift.noise * drift.size) ** 2
        if drift.errors:
            self.referenced += drift.size
            self.errors = self.errors[0] + drift.errors[0] * drift.size, self.errors[1] + drift.errors[1] * drift.size

    def steady(self) -> tuple[float, str] | None:
        total, words = max(
            (self.bias, ("down", "up")), (self.growth, ("toward zero", "away from zero")), key=lambda way: abs(way[0])
        )
        if abs(total) <= _STEADY * math.sqrt(self.variance):
            return None
        return abs(total) / self.size, f"{total / self.size:+.1e} {words[total > 0]}"

    def error(self) -> tuple[float, str] | None:
        if not self.referenced:
            return None
        before, after = (error / self.referenced for error in self.errors)
        return after - before, f"{before:.1e} -> {after:.1e}"


def bias_lines(report: Report) -> list[str]:
    """Ranks a program's equivalent ops and modules. A small steady bias is what makes training diverge."""
    if report.recorded.header.kind != "program":
        return []
    ops: defaultdict[str, _Total] = defaultdict(_Total)
    modules: defaultdict[str, _Total] = defaultdict(_Total)
    for result in report.results:
        if result.verdict is Verdict.EQUIVALENT and not result.drifted:
            for drift in result.finding.biases:
                part = " (gradient)" if drift.label.is_gradient else ""
                ops[result.op + part].add(drift)
                if result.module:
                    modules[f"module {result.module}{part}"].add(drift)
    rankings = {
        "Steady bias among equivalent cases, as a share of the mean magnitude:": _Total.steady,
        "Mean error against float64 among equivalent cases, by how much it grew:": _Total.error,
    }
    lines = []
    for title, measure in rankings.items():
        rows = []
        for totals in (ops, modules):
            measured = [(*found, name) for name, total in totals.items() if (found := measure(total))]
            rows += [(text, name) for _, text, name in sorted(measured, reverse=True)[:_SHOWN]]
        if rows:
            width = max(len(text) for text, _ in rows)
            lines += [title, *(f"  {text:<{width}}  {name}" for text, name in rows)]
    return lines
