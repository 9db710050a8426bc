"""What passes and is still worth knowing: steady small changes, and a golden that is itself far from float64."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from golden.judge.answers.check import ambiguity_of
from golden.judge.finding import Bias
from golden.judge.numerics.blocks import TensorPair, distance_from
from golden.judge.recordings import side_of
from golden.judge.tensor import pair_of
from golden.model.records import Case, Verdict
from golden.model.text import label_text
from golden.report.model import Report
from golden.store.source import IndexedSource

_SHOWN = 5
_STEADY = 5  # deviations; changes with random signs stay under it, even across thousands of ops
_FAR = 4  # tolerances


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
                part = " (gradient)" if drift.label.startswith("grad.") else ""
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


def far_from_float64(recording: IndexedSource, case: Case) -> str | None:
    """Where a recorded result is far beyond its tolerance from float64, so that nobody enshrines a bug unawares."""
    run, freedom = side_of(recording, case), ambiguity_of(case.call)
    found = []
    for label in case.outcome.references.keys() & case.outcome.tensors.keys():
        if freedom and (label.startswith("grad.") or int(label.split(".")[1]) in freedom.outputs):
            continue  # float64 may have given another valid answer
        pair = pair_of(run, run, label, False)
        if pair.reference and (ratio := max(_ratios(pair), default=0)) > _FAR:
            found.append((ratio, label))
    if not found:
        return None
    ratio, label = max(found)
    what = label_text(label, list(case.outcome.tensors))
    if math.isinf(ratio):
        return f"{what} does not match float64 in NaN or inf"
    return f"{what} is {ratio:.3g} times its tolerance away from float64"


def _ratios(pair: TensorPair) -> Iterator[float]:
    for block in pair.blocks():
        assert block.exact is not None
        with np.errstate(all="ignore"):
            distance = distance_from(block.recorded, block.exact, pair.tolerance.dtype.largest)
            yield float(np.where(distance > 0, distance / block.allowed, 0).max())
