"""The numbers behind a case's three pictures, small enough to put thousands into one page."""

import math
from collections.abc import Iterator
from itertools import islice, zip_longest

import numpy as np
from msgspec.structs import replace

from golden.judge.accuracy import off_its_reference
from golden.judge.numerics.blocks import Block, TensorPair
from golden.judge.result import Result
from golden.judge.symptom import Symptom
from golden.judge.tensor import Side, judge_form, judge_tensor, pair_of, side_of
from golden.model.labels import Label
from golden.model.recipes import sample_positions
from golden.model.text import label_text
from golden.report.analysis.draws import pictures_of_draws
from golden.report.analysis.histograms import Picture, Spread, overlay
from golden.report.model import Report
from golden.store.source import IndexedSource

MOST_CASES = 2000
MOST_ELEMENTS = 1 << 27  # in all, beyond the first tensor
ROWS, COLUMNS = 32, 64
STEPS = 4  # bins of the error histogram to a decade
_DECADES = 45  # on either side of the tolerance
# A cell of the map is "." for no element, 0 for the same values, 1 within tolerance, then these, and last NaN or inf.
_LEVELS = np.array([0, 1, 10, 1000, np.finfo(np.float64).max])
_NOTHING = ord(".") - ord("0")


def pictures_of(report: Report, recorded: IndexedSource, replayed: IndexedSource) -> dict[str, Picture]:
    found: dict[str, Picture] = {}
    room = MOST_ELEMENTS
    for result in islice(_in_turns(report), MOST_CASES):
        with np.errstate(all="ignore"):
            before, after = _sides(result, recorded, replayed)
            if before.call.random:
                found[result.id] = pictures_of_draws(before, after, result.reason)
            elif (label := result.finding.label) and (pair := _pair(before, after, label, result)):
                size = pair.recorded.tensor.size
                if found and size > room:
                    continue
                room -= size if found else 0
                what = label_text(label, before.outcome.tensors)
                found[result.id] = _tensor(pair, f"a sample of {what}" if pair.whole.sample else what)
    return found


def _in_turns(report: Report) -> Iterator[Result]:
    """Every group's worst case, then every group's second, so that one large group does not use up the budget.

    The first call at fault comes before them. Where nothing fails, they are the cases closest to their tolerance.
    """
    first, groups = report.first_at_fault, [group.results for group in report.groups]
    if first and is_drawn(first):
        yield first
    turns = (result for turn in zip_longest(*groups) for result in turn)
    yield from (result for result in turns if result and result is not first and is_drawn(result))
    if not (groups or report.is_check):  # a check keeps no tensor of a case that passes
        yield from report.closest


def _sides(result: Result, recorded: IndexedSource, replayed: IndexedSource) -> tuple[Side, Side]:
    """The two that its reason speaks of, which may be a reference function's result or a second run."""
    before, after = side_of(recorded, recorded[result.id]), side_of(replayed, replayed[result.id])
    if (off := off_its_reference(after)) and off.reason == result.reason:
        return replace(after, outcome=replace(after.outcome, tensors=after.outcome.expected)), after
    label = result.finding.label
    for rerun in after.outcome.reruns:
        again = replace(after, outcome=replace(rerun, references=after.outcome.references))
        if label and label in rerun.tensors and label in before.outcome.tensors:
            reason = judge_tensor(before, again, label, result.drifted).reason
            if reason and reason in result.reason:
                return before, again
    return before, after


def is_drawn(result: Result) -> bool:
    """Whether it fails by its values, and not by an exception, a shape or the like."""
    return result.failed and (result.finding.largest is not None or result.finding.symptom is Symptom.DISTRIBUTION)


def _pair(before: Side, after: Side, label: Label, result: Result) -> TensorPair | None:
    """A tensor of both sides, or None where they cannot be laid over each other."""
    if result.finding.largest is None:
        return None
    ours, theirs = before.result(label).tensor, after.result(label).tensor
    comparable = ours.size and not (ours.blank or theirs.blank or judge_form(ours, theirs, "", label))
    return pair_of(before, after, label, result.drifted) if comparable else None


def _tensor(pair: TensorPair, what: str) -> Picture:
    exact = pair.tolerance.exact or not pair.tolerance.dtype.eps  # then errors are drawn in the values' own unit
    errors, grid, sides = _Errors(pair.repeats), _Map(pair), (Spread(pair.repeats), Spread(pair.repeats))
    for block in pair.blocks():
        places = np.flatnonzero(block.distance)
        ratios = _ratios(block, places, exact)
        off = block.distance[places] > block.allowed[places]
        errors.add(ratios, off, len(block.distance))
        grid.add(block.start + places, np.where(off, np.searchsorted(_LEVELS, ratios).clip(min=2), 1))
        sides[0].add(block.recorded)
        sides[1].add(block.replayed)
    unit = "magnitude" if pair.tolerance.dtype.is_complex else "value"
    return {"errors": errors.picture(exact), "map": grid.picture(), "values": overlay(*sides, what, unit)}


def _ratios(block: Block, places: np.ndarray, exact: bool) -> np.ndarray:
    """Each error over what is allowed. It is infinite exactly where NaN or inf does not match."""
    distance = block.distance[places].astype(np.float64)
    ratios = distance if exact else distance / block.allowed[places]
    return np.where(np.isinf(distance), np.inf, ratios.clip(10.0**-_DECADES, 10.0**_DECADES))


class _Errors:
    """Bin `n` holds the errors above 10**((n - 1) / STEPS) up to 10**(n / STEPS), so bin 0 ends at the tolerance."""

    def __init__(self, repeats: int) -> None:
        self.repeats = repeats
        self.within, self.off = np.zeros((2, 2 * _DECADES * STEPS + 2), np.int64)
        self.same = self.nonfinite = 0

    def add(self, ratios: np.ndarray, off: np.ndarray, size: int) -> None:
        finite = np.isfinite(ratios)
        self.same += size - len(ratios)
        self.nonfinite += len(ratios) - int(np.count_nonzero(finite))
        for counts, chosen in ((self.within, finite & ~off), (self.off, finite & off)):
            bins = np.ceil(np.log10(ratios[chosen]) * STEPS).astype(np.int64) + _DECADES * STEPS
            counts += np.bincount(bins.clip(min=0), minlength=len(counts))

    def picture(self, exact: bool) -> Picture:
        used = np.flatnonzero(self.within + self.off)
        first, last = (int(used[0]), int(used[-1])) if len(used) else (_DECADES * STEPS, -1)
        return {
            "first": first - _DECADES * STEPS,
            "steps": STEPS,
            "within": (self.within[first : last + 1] * self.repeats).tolist(),
            "off": (self.off[first : last + 1] * self.repeats).tolist(),
            "same": self.same * self.repeats,
            "nonfinite": self.nonfinite * self.repeats,
            "exact": exact,
        }


class _Map:
    """The tensor as a table, with its last dimension across. Each cell shows the worst element that it covers."""

    def __init__(self, pair: TensorPair) -> None:
        # Where both sides only repeat along a dimension, the pair walks one slice, and the map shows that.
        self.repeats = 1 if pair.whole.sample else pair.repeats
        tensor = pair.whole if pair.whole.sample else pair.recorded.tensor
        self.shape, self.order, size = tensor.shape, pair.order, tensor.size
        self.sampled = sample_positions(size, pair.whole.sample.size) if pair.whole.sample else None
        long = [length for length in self.shape if length > 1]
        self.wrapped = len(long) < 2
        self.width = long[-1] if not self.wrapped else min(size, COLUMNS * math.ceil(size / (ROWS * COLUMNS)))
        self.height = math.ceil(size / self.width)
        self.down, self.across = math.ceil(self.height / ROWS), math.ceil(self.width / COLUMNS)
        self.cells = np.zeros((math.ceil(self.height / self.down), math.ceil(self.width / self.across)), np.int8)
        if self.wrapped:
            self.cells.flat[math.ceil(size / self.across) :] = _NOTHING
        if self.sampled is not None:
            self.cells[...] = _NOTHING
            self.add(np.arange(len(self.sampled)), np.zeros(len(self.sampled)))

    def add(self, walked: np.ndarray, levels: np.ndarray) -> None:
        """Raise the cells of some elements to their levels. `walked` counts elements in the order of their memory."""
        flat = walked if self.sampled is None else self.sampled[walked].astype(np.int64)
        if self.order != tuple(sorted(self.order)):
            indices = np.unravel_index(walked, [self.shape[dim] for dim in self.order])
            flat = np.ravel_multi_index([indices[self.order.index(dim)] for dim in range(len(self.shape))], self.shape)
        row, column = np.divmod(flat, self.width)
        cells = row // self.down * self.cells.shape[1] + column // self.across
        np.maximum.at(self.cells.reshape(-1), cells, levels.astype(np.int8))

    def picture(self) -> Picture:
        return {
            "shape": self.shape,
            "repeats": self.repeats,
            "wrapped": self.wrapped,
            "width": self.width,
            "cell": (self.down, self.across),
            "columns": self.cells.shape[1],
            "levels": (self.cells + ord("0")).tobytes().decode(),
        }
