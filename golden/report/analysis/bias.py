"""What passes and is still worth knowing: small changes that all go one way, and errors that grew."""

import math
from collections import defaultdict

from msgspec import Struct

from golden.judge.finding import Bias
from golden.model.records import Verdict
from golden.report.model import Report

_SHOWN = 5
_STEADY = 5  # deviations; changes with random signs stay under it, even across thousands of ops


class _Total(Struct):
    """Over the calls of one op or module, weighted by their numbers of elements."""

    calls: int = 0
    size: int = 0
    bias: float = 0
    growth: float = 0
    variance: float = 0
    referenced: int = 0
    errors: tuple[float, float] = (0, 0)

    def add(self, bias: Bias) -> None:
        self.calls += 1
        self.size += bias.size
        self.bias += bias.bias * bias.size
        self.growth += bias.growth * bias.size
        self.variance += (bias.noise * bias.size) ** 2
        if bias.errors:
            self.referenced += bias.size
            self.errors = self.errors[0] + bias.errors[0] * bias.size, self.errors[1] + bias.errors[1] * bias.size

    def steady(self) -> tuple[float, str] | None:
        """The size of the change and its words, where it is more than changes of random signs would add up to."""
        if abs(self.bias) >= abs(self.growth):
            total, direction = self.bias, "up" if self.bias > 0 else "down"
        else:
            total, direction = self.growth, "away from zero" if self.growth > 0 else "toward zero"
        if abs(total) <= _STEADY * math.sqrt(self.variance):
            return None
        return abs(total) / self.size, f"{total / self.size:+.1e} {direction}"

    def error(self) -> tuple[float, str] | None:
        """How much the mean error against float64 grew, and its words."""
        if not self.referenced:
            return None
        before, after = (error / self.referenced for error in self.errors)
        return after - before, f"{before:.1e} -> {after:.1e}"


def bias_rankings(report: Report) -> dict[str, list[str]]:
    """Rank a program's equivalent ops and modules, as lines by title. A small steady bias makes training diverge."""
    if report.recorded.header.kind != "program":
        return {}
    ops: defaultdict[str, _Total] = defaultdict(_Total)
    modules: defaultdict[str, _Total] = defaultdict(_Total)
    for result in report.results:
        if result.verdict is Verdict.EQUIVALENT and not result.drifted:
            for bias in result.finding.biases:
                part = " (gradient)" if bias.label.is_gradient else ""
                ops[result.op + part].add(bias)
                if result.module:
                    modules[f"module {result.module}{part}"].add(bias)
    measures = {
        "Steady bias among equivalent cases, as a share of the mean magnitude": _Total.steady,
        "Mean error against float64 among equivalent cases, by how much it grew": _Total.error,
    }
    rankings = {}
    for title, measure in measures.items():
        rows = []
        for totals in (ops, modules):
            measured = [(*found, name) for name, total in totals.items() if (found := measure(total))]
            rows += [(text, name) for _, text, name in sorted(measured, reverse=True)[:_SHOWN]]
        if rows:
            width = max(len(text) for text, _ in rows)
            rankings[title] = [f"{text:<{width}}  {name}" for text, name in rows]
    return rankings
