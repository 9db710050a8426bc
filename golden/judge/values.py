"""Compares two tensors of one shape and dtype, in blocks that fit the cache, and in constant memory."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import repeat
from typing import NamedTuple

import numpy as np

from golden.dtypes import DTYPES
from golden.geometry import stored_count, stored_layout
from golden.judge.tolerance import Tolerance
from golden.model import Reference, Tensor
from golden.store.source import Source

_BLOCK = 1 << 16

Number = bool | int | float | complex


class Side(NamedTuple):
    source: Source
    tensor: Tensor


class Block(NamedTuple):
    start: int
    recorded: np.ndarray
    replayed: np.ndarray
    exact: np.ndarray | None
    distance: np.ndarray  # zero where they are the same value, and inf where only one is finite
    allowed: np.ndarray


@dataclass
class Worst:
    index: tuple[int, ...]
    recorded: Number
    replayed: Number
    exact: Number | None
    distance: float
    allowed: float
    ratio: float


@dataclass
class Comparison:
    size: int
    changed: bool = False  # whether any bits differ, with all NaNs alike
    off: int = 0  # elements beyond their tolerance
    nonfinite: int = 0  # those of them where NaN or inf does not match
    recorded_closer: int = 0  # of those off, to float64
    replayed_closer: int = 0
    worst: Worst | None = None
    largest: float = 0.0
    magnitude: float = 0.0  # this and the next three are sums over the finite elements
    shift: float = 0.0
    recorded_error: float = 0.0
    replayed_error: float = 0.0


class Pair:
    def __init__(
        self, recorded: Side, replayed: Side, tolerance: Tolerance, reference: tuple[Source, Reference] | None
    ) -> None:
        self.recorded, self.replayed, self.tolerance, self.reference = recorded, replayed, tolerance, reference
        tensor = recorded.tensor
        self.order = stored_layout(tensor.shape, tensor.strides)[0]  # the dimensions, in the order that blocks walk

    def _elements(self, source: Source, tensor: Tensor) -> Iterator[np.ndarray]:
        dtype = DTYPES[tensor.dtype]
        in_order = stored_layout(tensor.shape, tensor.strides)[0] == self.order and stored_count(tensor) == tensor.size
        pieces: Iterator[np.ndarray]
        if tensor.digest and in_order and tensor.recipe is None:
            source.check_length(tensor)
            pieces = map(dtype.values, source.pieces(tensor.digest))
        elif tensor.fill:
            pieces = iter([np.broadcast_to(dtype.values(source.stored(tensor)), tensor.size)])
        else:
            pieces = iter([source.array(tensor).transpose(self.order).reshape(-1)])
        for piece in pieces:
            for start in range(0, len(piece), _BLOCK):
                yield piece[start : start + _BLOCK]

    def blocks(self) -> Iterator[Block]:
        dtype = self.tolerance.dtype
        exacts: Iterator[np.ndarray | None] = repeat(None)
        swings: Iterator[np.ndarray | None] = repeat(None)
        if self.reference:
            source, reference = self.reference
            exacts, swings = self._elements(source, reference.value), self._elements(source, reference.sensitivity)
        wide = np.result_type(
            np.complex64 if dtype.is_complex else np.float32,
            np.float64 if self.reference or dtype.eps < 1e-10 else np.float32,
        )
        streams = zip(self._elements(*self.recorded), self._elements(*self.replayed), exacts, swings, strict=False)
        for number, (recorded, replayed, exact, swing) in enumerate(streams):
            if dtype.eps:
                recorded, replayed = recorded.astype(wide, copy=False), replayed.astype(wide, copy=False)
                allowed = self.tolerance.allowed(recorded, replayed, exact, swing)
                distance = np.abs(replayed - recorded)
                if not np.isfinite(distance.max()):
                    distance, allowed = self._at_the_edges(recorded, replayed, exact, distance, allowed)
            else:  # float64 cannot tell large integers apart, so any change is at least one
                distance = np.where(recorded == replayed, 0, np.abs(replayed.astype(wide) - recorded).clip(min=1))
                allowed = np.zeros(len(distance))
            yield Block(number * _BLOCK, recorded, replayed, exact, distance, allowed)

    def _at_the_edges(
        self,
        recorded: np.ndarray,
        replayed: np.ndarray,
        exact: np.ndarray | None,
        distance: np.ndarray,
        allowed: np.ndarray,
    ) -> tuple[np.ndarray, np.ndarray]:
        """NaN and inf must match, except where the true value is within rounding of overflow."""
        same = _same(recorded.real, replayed.real) & _same(recorded.imag, replayed.imag)
        distance = np.where(same, 0, np.nan_to_num(distance, nan=np.inf, posinf=np.inf))
        if exact is not None and not self.tolerance.dtype.is_complex:
            top = self.tolerance.dtype.largest
            clipped = np.abs(replayed.clip(-top, top) - recorded.clip(-top, top))
            near = np.isinf(distance) & (np.abs(np.abs(exact) - top) <= allowed) & (clipped <= allowed)
            distance = np.where(near, clipped.clip(min=allowed / 2), distance)
        return distance, allowed

    def compare(self) -> Comparison:
        found = Comparison(self.recorded.tensor.size)
        with np.errstate(all="ignore"):
            for block in self.blocks():
                if block.distance.any():
                    self._add(found, block)
                elif self.tolerance.dtype.eps and not found.changed:
                    found.changed = _signs_differ(block.recorded, block.replayed)
                _add_sums(found, block)
        return found

    def _add(self, found: Comparison, block: Block) -> None:
        start, recorded, replayed, exact, distance, allowed = block
        found.changed, found.largest = True, max(found.largest, float(distance.max()))
        off = distance > allowed
        count = int(np.count_nonzero(off))
        # Where nothing is allowed, the distance itself ranks the elements.
        ratios = (
            distance / allowed
            if allowed.min() > 0
            else np.where(allowed > 0, distance / allowed, distance * 1e30 + 2 * off)
        )
        at = int(ratios.argmax())
        if found.worst is None or ratios[at] > found.worst.ratio:
            truth = None if exact is None else exact.item(at)
            found.worst = Worst(
                self.index(start + at),
                recorded.item(at),
                replayed.item(at),
                truth,
                distance.item(at),
                allowed.item(at),
                ratios.item(at),
            )
        if count:
            found.off += count
            found.nonfinite += int(np.count_nonzero(np.isinf(distance)))
            if exact is not None:
                before, after = (
                    distance_from(side[off], exact[off], self.tolerance.dtype.largest) for side in (recorded, replayed)
                )
                found.recorded_closer += int(np.count_nonzero(before < after))
                found.replayed_closer += int(np.count_nonzero(after < before))

    def index(self, position: int) -> tuple[int, ...]:
        shape = self.recorded.tensor.shape
        walked = dict(zip(self.order, np.unravel_index(position, [shape[dim] for dim in self.order]), strict=True))
        return tuple(int(walked[dim]) for dim in range(len(shape)))


def _same(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    return (one == other) | (np.isnan(one) & np.isnan(other))


def _signs_differ(one: np.ndarray, other: np.ndarray) -> bool:
    """Zero and minus zero are equal values with other bits."""
    parts = [(one.real, other.real), (one.imag, other.imag)] if np.iscomplexobj(one) else [(one, other)]
    return any(((np.signbit(left) != np.signbit(right)) & (left == 0)).any() for left, right in parts)


def distance_from(values: np.ndarray, exact: np.ndarray, largest: float) -> np.ndarray:
    """An infinity is the right answer where the true value is past the dtype's range."""
    overflows = np.isinf(values) & (np.abs(exact) > largest) & (np.sign(values.real) == np.sign(exact.real))
    return np.where(
        _same(values, exact) | overflows, 0, np.nan_to_num(np.abs(values - exact), nan=np.inf, posinf=np.inf)
    )


def _add_sums(found: Comparison, block: Block) -> None:
    recorded, replayed, exact = block.recorded, block.replayed, block.exact
    if recorded.dtype.kind not in "fc":
        return
    magnitude, shift = float(np.abs(recorded).sum()), float((replayed - recorded).real.sum())
    if exact is not None or not np.isfinite(magnitude + shift):
        finite = np.isfinite(recorded) & np.isfinite(replayed) & (True if exact is None else np.isfinite(exact))
        recorded, replayed = recorded[finite].astype(np.complex128), replayed[finite]
        magnitude, shift = float(np.abs(recorded).sum()), float((replayed - recorded).real.sum())
        if exact is not None:
            found.recorded_error += float(np.abs(recorded - exact[finite]).sum())
            found.replayed_error += float(np.abs(replayed - exact[finite]).sum())
    found.magnitude += magnitude
    found.shift += shift
