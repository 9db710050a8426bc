"""How far apart two tensors are, from their sketches."""

import math
from collections.abc import Iterable
from functools import lru_cache
from itertools import accumulate
from operator import mul
from typing import NamedTuple

import numpy as np

from golden.model.dtypes import DTYPES
from golden.model.events import Role, Slot
from golden.model.sketches import Sketch

NOISE = 1e-6  # the sketch's own rounding, as a relative error
UNRELATED = 1.0  # the error of discrete values that differ, and of a NaN that only one side has
LARGEST = 1e6  # so that every figure is finite

Slots = dict[str, Slot[Sketch]]


class Change(NamedTuple):
    """One tensor in both runs."""

    label: str
    role: Role
    rows: int
    error: float  # the distance over the smaller norm
    distance: float
    norm: float
    size: int
    eps: float  # the rounding of the coarser dtype. It is zero for discrete values.
    is_same: bool  # in every bit
    is_wilder: bool  # it has other counts of NaN, inf and numbers as large as a mask
    is_masked: bool  # it has some of those

    @property
    def is_discrete(self) -> bool:
        return not self.eps

    @property
    def rms(self) -> float:
        return self.norm / math.sqrt(self.size or 1)

    def against(self, scale: float) -> float:
        """The error, where the tensor would have this norm if nothing had cancelled."""
        if self.is_discrete or self.is_wilder or scale <= self.norm:
            return self.error
        return self.distance / scale


class Changes(NamedTuple):
    """All the tensors that a call was given, or all that it made."""

    paired: list[Change]
    reshaped: list[str]  # the labels of those whose shapes cannot be compared
    has_unpaired: bool  # some numbers are in only one run

    @property
    def error(self) -> float:
        return max((change.error for change in self.paired), default=0.0)

    @property
    def eps(self) -> float:
        return max((change.eps for change in self.paired), default=0.0)

    @property
    def is_same(self) -> bool:
        return not self.reshaped and all(change.is_same for change in self.paired)


def changes(ours: Slots, theirs: Slots) -> Changes:
    found, reshaped = [], []
    for label, slot in ours.items():
        if (other := theirs.get(label)) is None or slot.sketch.is_discrete != other.sketch.is_discrete:
            continue
        if slot.sketch.size == other.sketch.size and _have_one_order(slot.shape, other.shape):
            rows = math.prod(slot.shape[:-1]) or 1
            found.append(Change(label, slot.role, rows, *_compared(slot.sketch, other.sketch)))
        else:
            reshaped.append(label)
    alone = (ours.get(label) or theirs[label] for label in ours.keys() ^ theirs.keys())
    return Changes(found, reshaped, any(not (slot.sketch.is_discrete or slot.sketch.wild) for slot in alone))


def _have_one_order(ours: tuple[int, ...], theirs: tuple[int, ...]) -> bool:
    """Whether one shape only joins or splits dimensions of the other."""
    if ours == theirs:
        return True
    first, second = ({1, *accumulate(shape, mul)} for shape in (ours, theirs))
    return first <= second or second <= first


@lru_cache(maxsize=1024)  # a result is the next call's argument
def _compared(ours: Sketch, theirs: Sketch) -> tuple[float, float, float, int, float, bool, bool, bool]:
    is_same = ours.digest == theirs.digest and ours.dtype == theirs.dtype
    if ours.is_discrete:
        is_same = is_same or _are_equal(ours, theirs)
        return 0.0 if is_same else UNRELATED, 0.0, 0.0, ours.size, 0.0, is_same, False, False
    norm, distance = min(ours.norm, theirs.norm), 0.0
    if not is_same:
        first, second = ours.numbers.astype(np.float64), theirs.numbers
        distance = max(_length(first - second), abs(ours.norm - theirs.norm))
        norm = norm or min(_length(first), _length(second.astype(np.float64)))  # the squares may have underflowed
    error = min(distance / norm, LARGEST) if norm else UNRELATED if distance else 0.0
    is_wilder = (ours.wild, ours.nans, ours.lows) != (theirs.wild, theirs.nans, theirs.lows)
    eps = max(_rounding(ours), _rounding(theirs), NOISE)
    error = max(error, UNRELATED) if is_wilder else error
    return error, distance, norm, ours.size, eps, is_same, is_wilder, bool(ours.wild or theirs.wild)


def _length(vector: np.ndarray) -> float:
    return math.sqrt(vector.dot(vector))


def _rounding(sketch: Sketch) -> float:
    """That of its dtype, or more where its values are too small for all their bits."""
    dtype = DTYPES[sketch.dtype]
    if not sketch.norm:
        return dtype.eps
    return min(dtype.eps * max(1, dtype.tiny * math.sqrt(sketch.size) / sketch.norm), UNRELATED)


def _are_equal(ours: Sketch, theirs: Sketch) -> bool:
    if ours.is_whole:
        return bool(np.array_equal(ours.numbers, theirs.numbers))
    if ours.dtype == theirs.dtype and len(ours.digest) == len(theirs.digest):
        return False
    return _length(ours.numbers.astype(np.float64) - theirs.numbers) <= 2 * NOISE * ours.norm


def pooled(parts: Iterable[Change], least_norm: float = 0.0) -> float:
    """The error of several tensors taken as one, in which a tensor that holds only noise counts for little."""
    parts = list(parts)
    if any(part.is_wilder or (part.is_discrete and part.error) for part in parts):
        return UNRELATED
    distance = math.hypot(*(part.distance for part in parts))
    norm = max(math.hypot(*(part.norm for part in parts)), least_norm)
    return min(distance / norm, LARGEST) if norm else UNRELATED if distance else 0.0
