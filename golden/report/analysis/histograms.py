"""The recorded and the replayed values in common bins, to be drawn over each other."""

import math

import numpy as np

from golden.fingerprint.histogram import Histogram

Picture = dict[str, object]

BARS = 60
_MOST_WHOLE = 130  # whole numbers that each get a bar


class Spread:
    """One side's values. Their range is not known until the last block, so they go into bins that need none."""

    def __init__(self, repeats: int) -> None:
        self.repeats = repeats  # how many elements each value stands for
        self.histogram: Histogram | None = None
        self.low, self.high, self.nonfinite = math.inf, -math.inf, 0

    def add(self, values: np.ndarray) -> None:
        values = np.abs(values) if np.iscomplexobj(values) else values
        finite = values[np.isfinite(values)].astype(np.float64)
        self.nonfinite += (len(values) - len(finite)) * self.repeats
        if len(finite):
            self.low, self.high = min(self.low, float(finite.min())), max(self.high, float(finite.max()))
            part = Histogram.of(finite, 8192)
            self.histogram = self.histogram.merged(part, 8192) if self.histogram else part

    def bins(self) -> tuple[np.ndarray, np.ndarray]:
        """Each bin's middle, and its count."""
        if self.histogram is None:
            return np.empty(0), np.empty(0)
        lowest, highest = self.histogram.ends()
        return (lowest / 2 + highest / 2).clip(self.low, self.high), self.histogram.counts * self.repeats


def overlay(recorded: Spread, replayed: Spread, what: str, unit: str) -> Picture | None:
    sides = recorded.bins(), replayed.bins()
    values, weights = (np.concatenate(parts) for parts in zip(*sides, strict=True))
    if not len(values):
        return None
    axis = Axis(values, weights)
    counts = [np.histogram(axis.place(middles), axis.edges, weights=counts)[0] for middles, counts in sides]
    picture = axis.picture(counts, [recorded.nonfinite, replayed.nonfinite])
    return picture | {"title": f"Values of {what}", "unit": unit}


class Axis:
    """Even bins; or, where a few values lie far out, bins that are even near the bulk and logarithmic beyond."""

    def __init__(self, values: np.ndarray, weights: np.ndarray, margin: float = 0) -> None:
        """Without a bend, the axis reaches at least `margin` past the values."""
        order = np.argsort(np.abs(values))
        sizes, running = np.abs(values)[order], np.cumsum(weights[order] * (values[order] != 0))
        typical = float(sizes[np.searchsorted(running, running[-1] / 2)])
        self.bend = max(typical, float(sizes[-1]) * 1e-300) if sizes[-1] > 50 * typical > 0 or sizes[-1] > 1e300 else 0
        low, high = self.place(np.array([values.min(), values.max()])).tolist()
        is_short = high - low < _MOST_WHOLE and max(high, -low) < 1e15
        self.whole = not self.bend and is_short and bool((values == np.round(values)).all())
        if self.whole:
            self.edges = np.arange(low - 0.5, high + 1)
        else:
            least = max(abs(low) * 1e-12, 1e-300) if high > low else abs(low) / 8
            margin = least if self.bend else max(margin, least)
            self.edges = np.linspace(low - margin, high + margin, BARS + 1)

    def place(self, values: np.ndarray) -> np.ndarray:
        return np.arcsinh(values / self.bend) if self.bend else values

    def picture(self, counts: list[np.ndarray], nonfinite: list[int]) -> Picture:
        recorded, replayed = (list(map(int, side)) for side in counts)
        ends = {"low": float(self.edges[0]), "high": float(self.edges[-1]), "bend": self.bend, "whole": self.whole}
        return {**ends, "recorded": recorded, "replayed": replayed, "nonfinite": list(map(int, nonfinite))}
