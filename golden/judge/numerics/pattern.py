"""What the elements that are off have in common: one value, one factor, one shift or one place."""

import math
from typing import NamedTuple

import numpy as np
from msgspec import Struct, field

from golden.judge.numerics.blocks import Block, TensorPair

_MOST_PLACES = 1 << 16


class Span(Struct):
    """The least and the greatest of some numbers. One NaN among them makes both NaN."""

    low: float = math.inf
    high: float = -math.inf

    def add(self, numbers: np.ndarray) -> None:
        self.low, self.high = float(numbers.min(initial=self.low)), float(numbers.max(initial=self.high))

    def lies_beside(self, middle: float) -> bool:
        """Whether there are numbers, and all are finite and on one side of `middle`."""
        return math.isfinite(self.high - self.low) and not self.low <= middle <= self.high

    def may_lie_beside(self, middle: float) -> bool:
        return self.low > self.high or self.lies_beside(middle)


class Box(NamedTuple):
    """The first and the last index in each dimension."""

    first: tuple[int, ...]
    last: tuple[int, ...]

    @property
    def size(self) -> int:
        return math.prod(max(last - first + 1, 0) for first, last in zip(*self, strict=True))


class Pattern(Struct):
    count: int = 0
    value: bool | int | float | complex | None = None  # that all of them now have
    factors: Span = field(default_factory=Span)  # replayed over recorded
    shifts: Span = field(default_factory=Span)  # replayed less recorded
    _first: int = 0  # in the walk
    _last: int = 0
    _places: list[np.ndarray] = field(default_factory=list)

    def add(self, block: Block, off: np.ndarray) -> None:
        """Take in the marked elements of a block, of which there is at least one. What is ruled out costs no more."""
        places = np.flatnonzero(off)
        if not self.count:
            self._first, self.value = block.start + int(places[0]), block.replayed.item(places[0])
        self._last, self.count = block.start + int(places[-1]), self.count + len(places)
        if self.count <= _MOST_PLACES:
            self._places.append(block.start + places)
        chosen = slice(None) if len(places) == len(off) else places
        recorded, replayed = block.recorded[chosen], block.replayed[chosen]
        if self.value is not None and not _all_are(replayed, self.value):
            self.value = None
        if replayed.dtype.kind == "f" and self.factors.may_lie_beside(1):
            self.factors.add(replayed / recorded)
        if replayed.dtype.kind == "f" and self.shifts.may_lie_beside(0):
            self.shifts.add(replayed - recorded)
        elif replayed.dtype.kind in "iu":
            distance = np.maximum(replayed, recorded) - np.minimum(replayed, recorded)  # exact, if read as unsigned
            self.shifts.add(np.where(replayed > recorded, 1.0, -1.0) * distance.view(f"u{distance.itemsize}"))

    def box(self, pair: TensorPair) -> Box | None:
        """The smallest one round them. It is unknown for a sample, and for very many that are not one run."""
        if pair.whole.sample:
            return None
        if self.count > _MOST_PLACES:
            box = Box(pair.index(self._first), pair.index(self._last))
            return box if box.size == self.count == self._last - self._first + 1 else None
        shape = pair.recorded.tensor.shape
        walked = np.unravel_index(np.concatenate(self._places), [shape[dim] for dim in pair.order])
        indices = [walked[pair.order.index(dim)] for dim in range(len(shape))]
        return Box(tuple(int(each.min()) for each in indices), tuple(int(each.max()) for each in indices))


def _all_are(values: np.ndarray, value: complex) -> bool:
    return bool((np.isnan(values) if np.isnan(value) else values == value).all())
