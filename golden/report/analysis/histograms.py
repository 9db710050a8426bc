"""The recorded and the replayed values in common bins, to be drawn over each other."""

import math

import numpy as np

from golden.fingerprint.format import decode
from golden.fingerprint.histogram import Histogram
from golden.fingerprint.keys import CALL_SCALE
from golden.judge.random import value_histograms
from golden.judge.tensor import Side

Picture = dict[str, object]

BARS = 60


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


def overlay(recorded: Spread, replayed: Spread, unit: str) -> Picture | None:
    sides = recorded.bins(), replayed.bins()
    values, weights = (np.concatenate(parts) for parts in zip(*sides, strict=True))
    if not len(values):
        return None
    axis = _Axis(values, weights)
    counts = [np.histogram(axis.place(middles), axis.edges, weights=counts)[0] for middles, counts in sides]
    return axis.picture(counts, unit) | {"nonfinite": (recorded.nonfinite, replayed.nonfinite)}


def overlay_of_draws(before: Side, after: Side) -> Picture:
    def read(digest: str) -> np.ndarray:
        return (before if digest == before.outcome.fingerprint else after).source.read(digest)

    found = value_histograms(before.outcome, after.outcome, read)
    if found is None:
        return {}
    edges, *sides = found
    whole = bool((edges == np.round(edges)).all())
    axis = _Axis(edges[:-1] if whole else edges, np.append(sides[0] + sides[1], [] if whole else [0]))
    # A fingerprint's bins are uneven and wider than ours in the tails, so each is spread evenly over its width.
    places = axis.place(edges)
    if axis.whole:
        counts = [np.histogram(edges[:-1], axis.edges, weights=side)[0] for side in sides]
    else:
        counts = [np.diff(np.interp(axis.edges, places, np.append(0, np.cumsum(side)))) for side in sides]
    by_call = any(CALL_SCALE in series.views for series in decode(read(str(before.outcome.fingerprint))).series)
    return {"what": "the draws", "values": axis.picture(counts, CALL_SCALE if by_call else "value")}


class _Axis:
    """Even bins; or, where a few values lie far out, bins that are even near the bulk and logarithmic beyond."""

    def __init__(self, values: np.ndarray, weights: np.ndarray) -> None:
        order = np.argsort(np.abs(values))
        sizes, running = np.abs(values)[order], np.cumsum(weights[order] * (values[order] != 0))
        typical = float(sizes[np.searchsorted(running, running[-1] / 2)])
        self.bend = max(typical, float(sizes[-1]) * 1e-300) if sizes[-1] > 50 * typical > 0 or sizes[-1] > 1e300 else 0
        low, high = self.place(np.array([values.min(), values.max()])).tolist()
        self.whole = not self.bend and high - low < BARS and high < 1e15 and bool((values == np.round(values)).all())
        if self.whole:
            self.edges = np.arange(low - 0.5, high + 1)
        else:
            margin = max(abs(low) * 1e-12, 1e-300) if high > low else abs(low) / 8
            self.edges = np.linspace(low - margin, high + margin, BARS + 1)

    def place(self, values: np.ndarray) -> np.ndarray:
        return np.arcsinh(values / self.bend) if self.bend else values

    def picture(self, counts: list[np.ndarray], unit: str) -> Picture:
        recorded, replayed = ([float(f"{count:.4g}") if count % 1 else int(count) for count in s] for s in counts)
        ends = {"low": float(self.edges[0]), "high": float(self.edges[-1]), "bend": self.bend}
        return {**ends, "unit": unit, "whole": self.whole, "recorded": recorded, "replayed": replayed}
