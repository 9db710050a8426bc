"""The numbers behind a failing case's three pictures, small enough to put thousands into one page."""

import math
from collections.abc import Iterator
from itertools import islice, zip_longest

import numpy as np

from golden.fingerprint.histogram import Histogram
from golden.judge.distribution import value_histograms
from golden.judge.pairing import run_of
from golden.judge.tensors import Run, judge_form, pair_of
from golden.judge.values import Block, Pair
from golden.report.model import Report, Result
from golden.signature import label_text
from golden.store.reader import Recording

Picture = dict[str, object]

MOST_CASES = 2000
MOST_ELEMENTS = 1 << 27  # in all, beyond the first tensor
ROWS, COLUMNS = 32, 64
BARS = 60
STEPS = 4  # bins of the error histogram to a decade
_DECADES = 45  # on either side of the tolerance
# A cell of the map is "." for no element, 0 for the same values, 1 within tolerance, then these, and last NaN or inf.
_LEVELS = np.array([0, 1, 10, 1000, np.finfo(np.float64).max])


def pictures_of(report: Report, recorded: Recording, replayed: Recording) -> dict[str, Picture]:
    found: dict[str, Picture] = {}
    room = MOST_ELEMENTS
    for result in islice(_in_turns(report), MOST_CASES):
        before, after = run_of(recorded, recorded[result.id]), run_of(replayed, replayed[result.id])
        with np.errstate(all="ignore"):
            if before.call.random:
                found[result.id] = _draws(before, after)
            elif (pair := _pair(before, after, result)) and (size := pair.recorded.tensor.size):
                if found and size > room:
                    continue
                room -= size if found else 0
                what = label_text(str(result.finding.label), list(before.outcome.tensors))
                found[result.id] = {"what": what, **_tensor(pair)}
    return found


def _in_turns(report: Report) -> Iterator[Result]:
    """Every group's worst case, then every group's second, so that one large group does not use up the budget."""
    groups = [group.results for group in report.groups if group.kind.symptom not in ("", "error", "exception")]
    return (result for turn in zip_longest(*groups) for result in turn if result)


def _pair(before: Run, after: Run, result: Result) -> Pair | None:
    """None where the two sides cannot be laid over each other."""
    label = result.finding.label
    if label is None or result.finding.largest is None:
        return None
    ours, theirs = before.side(label).tensor, after.side(label).tensor
    comparable = not (ours.blank or theirs.blank or judge_form(ours, theirs, "", label))
    return pair_of(before, after, label, result.drifted) if comparable else None


def _tensor(pair: Pair) -> Picture:
    exact = pair.tolerance.exact or not pair.tolerance.dtype.eps  # then errors are drawn in the values' own unit
    errors, grid, sides = _Errors(), _Map(pair), (_Spread(), _Spread())
    for block in pair.blocks():
        places = np.flatnonzero(block.distance)
        ratios = _ratios(block, places, exact)
        errors.add(ratios, len(block.distance))
        off = block.distance[places] > block.allowed[places]
        grid.add(block.start + places, np.where(off, np.searchsorted(_LEVELS, ratios).clip(min=2), 1))
        sides[0].add(block.recorded)
        sides[1].add(block.replayed)
    unit = "magnitude" if pair.tolerance.dtype.is_complex else "value"
    return {"errors": errors.picture(exact), "map": grid.picture(), "values": _overlay(*sides, unit)}


def _ratios(block: Block, places: np.ndarray, exact: bool) -> np.ndarray:
    """Infinite exactly where NaN or inf does not match."""
    distance = block.distance[places].astype(np.float64)
    ratios = distance if exact else distance / block.allowed[places]
    return np.where(np.isinf(distance), np.inf, ratios.clip(10.0**-_DECADES, 10.0**_DECADES))


class _Errors:
    """Bin `n` holds the errors above 10**((n - 1) / STEPS) up to 10**(n / STEPS), so bin 0 ends at the tolerance."""

    def __init__(self) -> None:
        self.counts, self.same, self.nonfinite = np.zeros(2 * _DECADES * STEPS + 2, np.int64), 0, 0

    def add(self, ratios: np.ndarray, size: int) -> None:
        finite = ratios[np.isfinite(ratios)]
        self.same += size - len(ratios)
        self.nonfinite += len(ratios) - len(finite)
        bins = np.ceil(np.log10(finite) * STEPS).astype(np.int64) + _DECADES * STEPS
        self.counts += np.bincount(bins.clip(min=0), minlength=len(self.counts))

    def picture(self, exact: bool) -> Picture:
        used = np.flatnonzero(self.counts)
        first, last = (int(used[0]), int(used[-1])) if len(used) else (_DECADES * STEPS, -1)
        return {
            "first": first - _DECADES * STEPS,
            "steps": STEPS,
            "counts": self.counts[first : last + 1].tolist(),
            "same": self.same,
            "nonfinite": self.nonfinite,
            "exact": exact,
        }


class _Map:
    """The tensor as a table, with its last dimension across. Each cell shows the worst element that it covers."""

    def __init__(self, pair: Pair) -> None:
        self.shape, self.order, size = pair.recorded.tensor.shape, pair.order, pair.recorded.tensor.size
        long = [length for length in self.shape if length > 1]
        self.wrapped = len(long) < 2
        self.width = long[-1] if not self.wrapped else min(size, COLUMNS * math.ceil(size / (ROWS * COLUMNS)))
        self.height = math.ceil(size / self.width)
        self.down, self.across = math.ceil(self.height / ROWS), math.ceil(self.width / COLUMNS)
        self.cells = np.zeros((math.ceil(self.height / self.down), math.ceil(self.width / self.across)), np.int8)
        if self.wrapped:
            self.cells.flat[math.ceil(size / self.across) :] = ord(".") - ord("0")

    def add(self, walked: np.ndarray, levels: np.ndarray) -> None:
        """`walked` counts elements in the order of their memory."""
        flat = walked
        if self.order != tuple(sorted(self.order)):
            indices = np.unravel_index(walked, [self.shape[dim] for dim in self.order])
            flat = np.ravel_multi_index([indices[self.order.index(dim)] for dim in range(len(self.shape))], self.shape)
        row, column = np.divmod(flat, self.width)
        cells = row // self.down * self.cells.shape[1] + column // self.across
        np.maximum.at(self.cells.reshape(-1), cells, levels.astype(np.int8))

    def picture(self) -> Picture:
        return {
            "shape": self.shape,
            "wrapped": self.wrapped,
            "width": self.width,
            "cell": (self.down, self.across),
            "columns": self.cells.shape[1],
            "levels": (self.cells + ord("0")).tobytes().decode(),
        }


class _Spread:
    """One side's values. Their range is not known until the last block, so they go into bins that need none."""

    def __init__(self) -> None:
        self.histogram: Histogram | None = None
        self.low, self.high, self.nonfinite = math.inf, -math.inf, 0

    def add(self, values: np.ndarray) -> None:
        values = np.abs(values) if np.iscomplexobj(values) else values
        finite = values[np.isfinite(values)].astype(np.float64)
        self.nonfinite += len(values) - len(finite)
        if len(finite):
            self.low, self.high = min(self.low, float(finite.min())), max(self.high, float(finite.max()))
            part = Histogram.of(finite, 8192)
            self.histogram = self.histogram.merged(part, 8192) if self.histogram else part

    def bins(self) -> tuple[np.ndarray, np.ndarray]:
        """Each bin's middle, and its count."""
        if self.histogram is None:
            return np.empty(0), np.empty(0)
        lowest, highest = self.histogram.ends()
        return (lowest / 2 + highest / 2).clip(self.low, self.high), self.histogram.counts


def _overlay(recorded: _Spread, replayed: _Spread, unit: str) -> Picture | None:
    sides = recorded.bins(), replayed.bins()
    values, weights = (np.concatenate(parts) for parts in zip(*sides, strict=True))
    if not len(values):
        return None
    axis = _Axis(values, weights)
    counts = [np.histogram(axis.place(middles), axis.edges, weights=counts)[0] for middles, counts in sides]
    return axis.picture(counts, unit) | {"nonfinite": (recorded.nonfinite, replayed.nonfinite)}


def _draws(before: Run, after: Run) -> Picture:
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
    return {"what": "the draws", "values": axis.picture(counts, "value")}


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
