"""Walks two tensors of one shape and dtype, in blocks that fit the cache, and in constant memory."""

import math
from collections.abc import Iterator
from itertools import repeat
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from golden.judge.numerics.tolerance import Tolerance, finite_or_zero
from golden.model.dtypes import DTYPES
from golden.model.geometry import stored_count, stored_layout
from golden.model.recipes import sample_positions
from golden.model.records import Reference, Tensor
from golden.store.source import Source

_BLOCK = 1 << 16


class StoredTensor(NamedTuple):
    source: Source
    tensor: Tensor

    def array(self) -> np.ndarray:
        return self.source.widest(self.tensor)


class Block(NamedTuple):
    start: int
    recorded: np.ndarray
    replayed: np.ndarray
    exact: np.ndarray | None
    sensitivity: np.ndarray | None  # None where the plain bound applies
    distance: np.ndarray  # zero where they are the same value, and inf where only one is finite
    allowed: np.ndarray  # never NaN or inf: a tolerance that is not finite passes nothing
    change: np.ndarray  # replayed less recorded; like `size`, zero where either is not finite
    size: np.ndarray  # the recorded magnitudes
    largest: float  # of `distance`
    slack: np.ndarray | None = None  # the part of `allowed` that the roundings inside the op explain


class TensorPair:
    """Its two sides are what has to be walked: a huge tensor's sample, and one of each set of repeated elements."""

    def __init__(
        self,
        recorded: StoredTensor,
        replayed: StoredTensor,
        tolerance: Tolerance,
        reference: tuple[Source, Reference] | None,
        operand: StoredTensor | None = None,
    ) -> None:
        """`operand` has their shape, and holds the numbers among which the op's formula cancels."""
        self.whole, self.tolerance, self.reference, self._operand = recorded.tensor, tolerance, reference, operand
        tensors = [side.tensor.sample or side.tensor for side in (recorded, replayed)]
        full = tensors[0].shape
        shape = (
            full
            if reference or operand
            else tuple(min(size, 1) if _repeats(tensors, dim) else size for dim, size in enumerate(full))
        )
        self.recorded, self.replayed = (
            StoredTensor(side.source, replace(tensor, shape=shape))
            for side, tensor in zip((recorded, replayed), tensors, strict=True)
        )
        self.repeats = math.prod(full) // max(math.prod(shape), 1)  # how many elements each one stands for
        self.order = stored_layout(shape, tensors[0].strides)[0]  # the dimensions, in the order that blocks walk

    def _elements(self, source: Source, tensor: Tensor) -> Iterator[np.ndarray]:
        dtype = DTYPES[tensor.dtype]
        in_order = stored_layout(tensor.shape, tensor.strides)[0] == self.order and stored_count(tensor) == tensor.size
        if tensor.digest and in_order and tensor.recipe is None:
            source.check_length(tensor)
            for piece in map(dtype.operands, source.pieces(tensor.digest)):
                yield from (piece[start : start + _BLOCK] for start in range(0, len(piece), _BLOCK))
        else:
            walked = source.operands(tensor).transpose(self.order)
            yield from (walked.flat[start : start + _BLOCK] for start in range(0, tensor.size, _BLOCK))

    def blocks(self) -> Iterator[Block]:
        exacts: Iterator[np.ndarray | None] = repeat(None)
        swings: Iterator[np.ndarray | None] = repeat(None)
        slacks: Iterator[np.ndarray | None] = repeat(None)
        if self.reference:
            source, reference = self.reference
            exacts, swings = self._elements(source, reference.value), self._elements(source, reference.sensitivity)
            slacks = self._elements(source, reference.slack) if reference.slack else slacks
        operands = self._elements(*self._operand) if self._operand else repeat(None)
        sides = self._elements(*self.recorded), self._elements(*self.replayed)
        streams = zip(*sides, exacts, swings, slacks, operands, strict=False)
        for number, (recorded, replayed, exact, swing, slack, operand) in enumerate(streams):
            with np.errstate(all="ignore"):
                if self.tolerance.dtype.eps:
                    block = self._floats(number * _BLOCK, recorded, replayed, exact, swing, slack, operand)
                else:
                    block = _integers(number * _BLOCK, recorded, replayed, slack)
            yield block

    def _floats(
        self,
        start: int,
        recorded: np.ndarray,
        replayed: np.ndarray,
        exact: np.ndarray | None,
        swing: np.ndarray | None,
        slack: np.ndarray | None,
        operand: np.ndarray | None,
    ) -> Block:
        dtype = self.tolerance.dtype
        double = exact is not None or dtype.eps < 1e-10
        wide = np.result_type(np.complex64 if dtype.is_complex else np.float32, np.float64 if double else np.float32)
        recorded, replayed = recorded.astype(wide, copy=False), replayed.astype(wide, copy=False)
        if slack is not None:  # inf allows any value. NaN, or a minus sign, allows any that is not finite.
            is_free = np.isinf(slack) | ~((slack >= 0) | np.isfinite(replayed))
            replayed, slack = np.where(is_free, recorded, replayed), np.abs(finite_or_zero(slack))
        change, size = replayed - recorded, np.abs(recorded)
        distance = np.abs(change)
        largest = float(distance.max())
        if at_the_edges := not np.isfinite(largest):
            distance, size = _distance(recorded, replayed), np.abs(finite_or_zero(recorded))
        if exact is None or swing is None or _is_unrelated(exact, recorded, replayed):
            allowed, swing = self.tolerance.plain(size), None
        else:
            # Neither side's own error widens it, and nor does a float64 kernel that shares a fault.
            smaller = np.fmin(np.abs(exact), np.fmax(size, np.abs(replayed)))
            if at_the_edges and dtype.is_complex:  # the finite part beside an infinite one rounds as ever
                smaller = np.where(np.isfinite(smaller), smaller, size)
            best = min(self._worst_error(side, exact) for side in (recorded, replayed)) if self.tolerance.capped else 0
            allowed = self.tolerance.referenced(smaller, swing, best)
        if slack is not None:
            allowed += slack
        if operand is not None:
            allowed += self.tolerance.inside(operand.astype(wide, copy=False))
        if at_the_edges or exact is not None or dtype.is_complex:
            allowed = finite_or_zero(allowed)
        if at_the_edges:
            if exact is not None and not dtype.is_complex:  # within rounding of overflow, inf and finite may meet
                top = dtype.largest
                clipped = np.abs(replayed.clip(-top, top) - recorded.clip(-top, top))
                near = np.isinf(distance) & (np.abs(np.abs(exact) - top) <= allowed) & (clipped <= allowed)
                distance = np.where(near, clipped.clip(min=allowed / 2), distance)
            both = np.isfinite(change)
            change, size, largest = np.where(both, change, 0), np.where(both, size, 0), float(distance.max())
        return Block(start, recorded, replayed, exact, swing, distance, allowed, change, size, largest, slack)

    def _worst_error(self, values: np.ndarray, exact: np.ndarray) -> float:
        """Beyond the last rounding, which says nothing of a kernel and is huge for a mask."""
        errors = np.abs(values - exact) - self.tolerance.eps * np.abs(exact)
        return float(errors.max(initial=0, where=np.isfinite(errors)))

    def index(self, position: int) -> tuple[int, ...]:
        """Where an element of the walk lies in the whole tensor."""
        shape = self.recorded.tensor.shape
        if self.whole.sample:
            position = int(sample_positions(self.whole.size, self.whole.sample.size)[position])
            return tuple(map(int, np.unravel_index(position, self.whole.shape)))
        walked = dict(zip(self.order, np.unravel_index(position, [shape[dim] for dim in self.order]), strict=True))
        return tuple(int(walked[dim]) for dim in range(len(shape)))


def _repeats(tensors: list[Tensor], dim: int) -> bool:
    return all(tensor.fill or (tensor.strides and not tensor.strides[dim]) for tensor in tensors)


def _integers(start: int, recorded: np.ndarray, replayed: np.ndarray, slack: np.ndarray | None) -> Block:
    # float64 cannot tell large integers apart, so any change is at least one.
    distance = np.where(recorded == replayed, 0, np.abs(replayed.astype(np.float64) - recorded).clip(min=1))
    zeros = np.zeros(len(distance))
    allowed = zeros if slack is None else finite_or_zero(slack.astype(np.float64))
    return Block(start, recorded, replayed, None, None, distance, allowed, zeros, zeros, float(distance.max()))


def _is_unrelated(exact: np.ndarray, recorded: np.ndarray, replayed: np.ndarray) -> bool:
    """Whether float64 solved another problem, as `pinv` does when it finds a higher rank."""
    sides = np.maximum(np.abs(recorded), np.abs(replayed))
    finite = np.isfinite(sides) & np.isfinite(exact)
    return bool(np.abs(exact).max(initial=0, where=finite) > 1000 * sides.max(initial=0, where=finite) > 0)


def _distance(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    """NaN and inf must match, in each part of a complex number."""
    if np.iscomplexobj(one):
        return np.hypot(_distance(one.real, other.real), _distance(one.imag, other.imag))
    same = (one == other) | (np.isnan(one) & np.isnan(other))
    return np.where(same, 0, np.nan_to_num(np.abs(one - other), nan=np.inf, posinf=np.inf))


def distance_from(values: np.ndarray, exact: np.ndarray, largest: float) -> np.ndarray:
    """An infinity is the right answer where the true value is past the dtype's range."""
    if np.isfinite(plain := np.abs(values - exact)).all():
        return plain
    overflows = np.isinf(values) & (np.abs(exact) > largest) & (np.sign(values.real) == np.sign(exact.real))
    return np.where(overflows, 0, _distance(values, exact))
