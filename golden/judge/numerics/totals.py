"""What one walk over a pair of tensors adds up to."""

import math

import numpy as np
from msgspec import Struct, field

from golden.judge.numerics.blocks import Block, TensorPair, distance_from
from golden.judge.numerics.errors import Errors, step_at
from golden.judge.numerics.narrowing import Narrowing
from golden.judge.numerics.pattern import Pattern
from golden.judge.numerics.tolerance import (
    TAIL_SHARE,
    Tolerance,
    finite_or_zero,
    mean_limit,
    sum_of_products,
    tail_limit,
)

Number = bool | int | float | complex

_THINNING = 3  # at least so many elements come near their tolerance for each one in the tail beyond it
_STEADY_STEPS = 1.5  # the bias from rounding a scalar and an operation or two
_DEVIATIONS = 4  # that changes with random signs stay within


class Worst(Struct):
    position: int  # in the walk
    recorded: Number
    replayed: Number
    exact: Number | None
    distance: float
    allowed: float
    ratio: float


class Totals(Struct):
    size: int
    changed: bool = False  # whether any bits differ, with all NaNs alike
    off: int = 0  # elements beyond their tolerance
    near: int = 0  # elements between half of their tolerance and all of it
    nonfinite: int = 0  # those of them where NaN or inf does not match
    recorded_closer: int = 0  # of those off, to float64
    replayed_closer: int = 0
    worst: Worst | None = None
    largest: float = 0.0
    pattern: Pattern = field(default_factory=Pattern)  # of the elements that are off
    # The rest are sums over the finite elements.
    magnitude: float = 0.0
    shift: float = 0.0
    growth: float = 0.0  # the shift away from zero
    squares: float = 0.0
    room_for_bias: float = 0.0  # where a bias is judged
    nonzero: int = 0
    overuse: float = 0.0  # the shares of their tolerance that elements use, beyond what all may use at once
    recorded_error: float = 0.0  # from here on, only where there is a reference
    replayed_error: float = 0.0
    errors: Errors = field(default_factory=Errors)
    recorded_narrowing: Narrowing = field(default_factory=Narrowing)
    replayed_narrowing: Narrowing = field(default_factory=Narrowing)

    @property
    def is_narrowed(self) -> bool:
        return self.recorded_narrowing.is_shown or self.replayed_narrowing.is_shown

    @property
    def mean_ratio(self) -> float:
        """Over 1 where errors that pass one by one are too many: the sign of a narrower type inside the kernel."""
        return self.overuse / self.nonzero / mean_limit(self.nonzero) if self.nonzero else 0

    @property
    def bias_ratio(self) -> float:
        """Over 1 where the result leans one way by more than a few roundings explain."""
        steady = max(abs(self.growth), abs(self.shift)) - _DEVIATIONS * math.sqrt(self.squares)
        return max(steady, 0) / self.room_for_bias if self.room_for_bias else 0

    @property
    def is_tail(self) -> bool:
        """Whether the elements that are off are the far end of rounding errors that thin out gradually.

        A wrong element, row or tail stands apart: it is far out, or few others come near their tolerance.
        """
        if self.worst is None or self.worst.ratio > tail_limit(self.size):
            return False
        return self.off * TAIL_SHARE <= self.size and self.near >= _THINNING * self.off

    @property
    def is_different(self) -> bool:
        is_off_throughout = self.mean_ratio > 1 or self.bias_ratio > 1 or self.is_narrowed
        return (self.off > 0 and not self.is_tail) or is_off_throughout

    def step_at(self, worst: Worst, tolerance: Tolerance) -> float:
        """One step of a floating dtype at this element."""
        typical = self.magnitude / self.size if tolerance.cancels else 0
        return float(step_at(abs(worst.recorded), typical, tolerance.dtype))

    def add(self, block: Block, pair: TensorPair) -> None:
        if block.largest:
            self.changed, self.largest = True, max(self.largest, block.largest)
            self._add_worst(block, pair)
        if pair.tolerance.dtype.eps:
            self.changed = self.changed or _signs_differ(block.recorded, block.replayed)
            self._add_bias(block)
        if pair.tolerance.unbiased:
            swing = block.size if block.sensitivity is None else finite_or_zero(block.sensitivity)
            self.room_for_bias += _STEADY_STEPS * pair.tolerance.eps * (_total(block.size) + _total(swing))
            self.room_for_bias += 0 if block.slack is None else _total(block.slack)
        if block.exact is not None:
            self._add_errors(block, block.exact, pair)
        if pair.tolerance.bounds_the_mean:
            self._add_overuse(block, pair)
        if pair.tolerance.could_hide_bfloat16:
            self.recorded_narrowing.add(block, block.recorded, block.replayed)
            self.replayed_narrowing.add(block, block.replayed, block.recorded)

    def _add_bias(self, block: Block) -> None:
        self.magnitude += _total(block.size)
        if block.largest:
            change = block.change.real
            self.shift += _total(change)
            self.growth += sum_of_products(change, np.copysign(change.dtype.type(1), block.recorded.real))
            self.squares += sum_of_products(change, change)

    def _add_worst(self, block: Block, pair: TensorPair) -> None:
        ratios = block.distance / block.allowed
        at = int(ratios.argmax())
        if not np.isfinite(ratios[at]):  # where nothing is allowed, the distance itself ranks the elements
            ratios = np.where(
                block.allowed > 0, ratios, block.distance.astype(np.float64) * 1e30 + 2 * (block.distance > 0)
            )
            at = int(ratios.argmax())
        if self.worst is None or ratios[at] > self.worst.ratio:
            exact = None if block.exact is None else block.exact.item(at)
            sides = block.recorded.item(at), block.replayed.item(at), exact
            self.worst = Worst(
                block.start + at, *sides, block.distance.item(at), block.allowed.item(at), ratios.item(at)
            )
        if ratios[at] > 0.5 and pair.tolerance.has_tail:
            self.near += int(np.count_nonzero((ratios > 0.5) & (ratios <= 1)))
        if ratios[at] > 1:
            off = ratios > 1
            self.pattern.add(block, off)
            self.off += int(np.count_nonzero(off))
            self.nonfinite += int(np.count_nonzero(np.isinf(block.distance)))
            if block.exact is not None:
                before, after = (
                    distance_from(side[off], block.exact[off], pair.tolerance.dtype.largest)
                    for side in (block.recorded, block.replayed)
                )
                self.recorded_closer += int(np.count_nonzero(before < after))
                self.replayed_closer += int(np.count_nonzero(after < before))

    def _add_errors(self, block: Block, exact: np.ndarray, pair: TensorPair) -> None:
        before, after = np.abs(block.recorded - exact), np.abs(block.replayed - exact)
        finite = np.isfinite(before + after)
        self.recorded_error += float(before.sum(where=finite))
        self.replayed_error += float(after.sum(where=finite))
        swing = np.zeros(len(exact)) if block.sensitivity is None else block.sensitivity
        kept = slice(None) if finite.all() else finite
        self.errors.add(before[kept], after[kept], exact[kept], swing[kept], pair.tolerance)

    def _add_overuse(self, block: Block, pair: TensorPair) -> None:
        """With or without a reference, so that a stack gains little from having no float64 kernel."""
        right = block.recorded if block.exact is None else block.exact
        counted = np.isfinite(block.recorded - right + block.replayed) & (right != 0) & (block.allowed > 0)
        free = pair.tolerance.everywhere(np.fmax(block.size, np.abs(block.replayed)), block.sensitivity)
        free = free if block.slack is None else free + block.slack
        self.nonzero += int(np.count_nonzero(counted))
        self.overuse += float(((block.distance - free) / block.allowed).clip(0, 1).sum(where=counted))


def compare(pair: TensorPair) -> Totals:
    found = Totals(pair.recorded.tensor.size)
    with np.errstate(all="ignore"):
        for block in pair.blocks():
            found.add(block, pair)
    for total in ("size", "off", "near", "nonfinite", "magnitude", "shift", "growth", "room_for_bias"):
        setattr(found, total, getattr(found, total) * pair.repeats)
    found.squares *= pair.repeats**2  # repeated changes have one sign
    return found


def _total(values: np.ndarray) -> float:
    total = float(np.einsum("i->", values))
    return total if np.isfinite(total) else float(values.sum(dtype=np.float64))


def _signs_differ(one: np.ndarray, other: np.ndarray) -> bool:
    """Zero and minus zero are equal values with other bits."""
    parts = [(one.real, other.real), (one.imag, other.imag)] if np.iscomplexobj(one) else [(one, other)]
    return any(((np.signbit(left) != np.signbit(right)) & (left == 0)).any() for left, right in parts)
