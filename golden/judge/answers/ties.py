"""What must hold of indices that may choose among equal elements."""

import math
from collections.abc import Callable

import numpy as np
from msgspec import Struct

from golden.judge.answers.answer import Answer, require
from golden.model.labels import Label
from golden.model.records import Group
from golden.ops.lookup import argument, spec_of

Window = tuple[np.ndarray, np.ndarray, int]  # the start, stop and step along one axis, for each place in the output


def _equal(one: np.ndarray, other: np.ndarray) -> bool:
    return np.array_equal(one, other, equal_nan=one.dtype.kind == "f")


def _pick(rows: np.ndarray, indices: np.ndarray) -> np.ndarray:
    require(((indices >= 0) & (indices < rows.shape[-1])).all(), "an index is out of range")
    return np.take_along_axis(rows, indices, -1)


def _scatter(shape: tuple[int, ...], indices: np.ndarray, values: np.ndarray) -> np.ndarray:
    rows = np.zeros(shape)
    np.add.at(rows, (*np.indices(indices.shape, sparse=True)[:-1], indices), values)
    return rows


class Picks(Struct, frozen=True):
    """An op that returns indices along one dimension, after their values if it returns those."""

    default: int | None = -1  # None runs over all elements
    indices: int = 1  # the output
    running: bool = False  # whether each index comes from the elements up to its own place

    def _dim(self, answer: Answer) -> int | None:
        dim = argument(answer.call, "dim", default=self.default)
        if isinstance(dim, str):
            names = answer.call.tensors[0].names or ()
            return names.index(dim) if dim in names else None
        return dim if isinstance(dim, int) else None

    def _rows(self, answer: Answer, values: np.ndarray) -> np.ndarray:
        """With the dimension last, whether or not the op kept it."""
        dim, rank = self._dim(answer), answer.input.ndim
        if dim is None or not rank:
            return values.reshape(-1)
        return np.moveaxis(values, dim, -1) if values.ndim == rank else values[..., None]

    def check(self, answer: Answer) -> None:
        require(Label.output(self.indices) in answer.replayed.outcome.tensors, "this form of the op returns no indices")
        rows = self._rows(answer, answer.input)
        old, new = (self._rows(answer, side(self.indices)) for side in (answer.old, answer.new))
        before, after = _pick(rows, old), _pick(rows, new)
        if self.indices:
            require(_equal(after, self._rows(answer, answer.new(0))), "its indices do not point at its values")
        if argument(answer.call, "sorted") is False:
            before, after = np.sort(before), np.sort(after)
        require(_equal(before, after), "it picks elements of other values")
        if self.running:
            require((new <= np.arange(new.shape[-1])).all(), "an index points ahead")
        else:
            require(np.diff(np.sort(new)).all(), "it picks an element twice")

    def gradient(self, answer: Answer, cotangent: np.ndarray) -> np.ndarray:
        shape, dim = self._rows(answer, answer.input).shape, self._dim(answer)
        rows = _scatter(shape, self._rows(answer, answer.new(self.indices)), self._rows(answer, cotangent))
        return rows.reshape(answer.input.shape) if dim is None or not answer.input.ndim else np.moveaxis(rows, -1, dim)


def check_sorted_gradient(answer: Answer, label: Label) -> None:
    """For a sort along the first dimension that returns no indices: equal inputs may swap their gradients."""
    inputs = np.atleast_1d(answer.input)
    sides = (np.atleast_1d(run.result(label).array()) for run in (answer.recorded, answer.replayed))
    old, new = (np.take_along_axis(side, np.lexsort((side, inputs), axis=0), 0) for side in sides)
    require(_equal(old, new), "its values differ, and not only their places among equal inputs")


def _rank(answer: Answer) -> int:
    return spec_of(answer.call).pooled_dims


def _planes(answer: Answer, values: np.ndarray) -> np.ndarray:
    rank = _rank(answer)
    return values.reshape(*values.shape[:-rank], math.prod(values.shape[-rank:]))


def check_pooled(window: Callable[..., Window], answer: Answer) -> None:
    planes, indices, rank = _planes(answer, answer.input), answer.new(1), _rank(answer)
    picked = _pick(planes, _planes(answer, indices))
    require(_equal(picked, _planes(answer, answer.new(0))), "its indices do not point at its values")
    sizes, counts = answer.input.shape[-rank:], indices.shape[-rank:]
    places = np.indices(counts, sparse=True)
    for axis, found in enumerate(np.unravel_index(indices.ravel(), sizes)):
        start, stop, step = window(answer, axis, places[axis], sizes[axis], counts[axis])
        at = found.reshape(indices.shape)
        require(((start <= at) & (at < stop) & ((at - start) % step == 0)).all(), "an index lies outside its window")


def adaptive_window(answer: Answer, axis: int, place: np.ndarray, size: int, count: int) -> Window:
    return place * size // count, -(-(place + 1) * size // count), 1


def fixed_window(answer: Answer, axis: int, place: np.ndarray, size: int, count: int) -> Window:
    def setting(name: str, default: int) -> int:
        value = argument(answer.call, name)
        if isinstance(value, Group):
            value = value.items[axis % len(value.items)] if value.items else None
        return value if isinstance(value, int) else default

    kernel, step = setting("kernel_size", 1), setting("dilation", 1)
    start = place * setting("stride", kernel) - setting("padding", 0)
    return start, start + (kernel - 1) * step + 1, step


def pooled_gradient(answer: Answer, cotangent: np.ndarray) -> np.ndarray:
    shape = _planes(answer, answer.input).shape
    return _scatter(shape, _planes(answer, answer.new(1)), _planes(answer, cotangent)).reshape(answer.input.shape)
