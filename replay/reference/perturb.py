"""Moves a call's float64 values about as far as rounding would, to see how far its results follow."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial

import numpy as np
import torch

from golden.model.dtypes import DTYPES
from golden.model.records import Call, tensors_in
from golden.ops.arithmetic import exponentials, is_elementwise, lost_share
from golden.ops.lookup import is_in_place, spec_of
from golden.ops.spec import Normalised, Rows, Sum

_PIECE = 1 << 16
_OF_INPUTS = 3
_STEPS_ALLOWED = 8  # the judge allows a gradient at least so many times its sensitivity, in float32


def widened(array: np.ndarray) -> np.ndarray:
    """A contiguous copy, with floats in the widest type of their kind."""
    wide = np.complex128 if np.iscomplexobj(array) else array.dtype if array.dtype.kind in "biu" else np.float64
    return np.array(array, wide, order="C")


def _are_labels(call: Call, values: np.ndarray) -> bool:
    """Losses test such targets for equality."""
    return spec_of(call).compares_targets and bool((np.abs(values) == 1).all())


def _takes_integers_as_floats(call: Call) -> bool:
    """Whether it computes from one tensor of integers. Only a call with floating results is ever moved."""
    buffers = set(tensors_in(call.kwargs.get("out")))
    read = [DTYPES[tensor.dtype] for index, tensor in enumerate(call.tensors) if index not in buffers]
    spec = spec_of(call)
    casts_first = is_elementwise(call) or spec.rows is Rows.ELEMENTS or spec.sums is Sum.DIMENSION
    return len(read) == 1 and not read[0].eps and casts_first


def directions(call: Call) -> range:
    """Three that move the inputs. A fourth moves saved results alone, so that no move of an input cancels theirs."""
    return range(_OF_INPUTS + bool(call.backward and spec_of(call).saves_results))


class Nudge:
    """One of the `directions`. A negative `step` goes the opposite way, and each `turn` has other random moves."""

    def __init__(self, call: Call, number: int, step: float, turn: int = 0) -> None:
        self._call, self._number, self._step = call, number, step
        self._rng = np.random.default_rng(number + turn * (_OF_INPUTS + 1))

    def inputs(self, arrays: Sequence[np.ndarray]) -> Iterator[np.ndarray]:
        """The call's tensors, then its cotangents.

        Two random moves can cancel by chance, and an elementwise op has no floor to cover that. So there one
        argument moves against all others.
        """
        call = self._call
        arguments = [found for value in call.values() if (found := set(tensors_in(value)))]
        against = arguments[self._number] if self._number < len(arguments) else set()
        if _takes_integers_as_floats(call):
            arrays = [array.astype(np.result_type(array, np.float64)) for array in arrays]
        for index, values in enumerate(map(widened, arrays)):
            if self._number == _OF_INPUTS or (index < len(call.tensors) and _are_labels(call, values)):
                pass
            elif values.dtype.kind == "f" and index < len(call.tensors) and is_elementwise(call):
                values *= 1 - self._step if index in against else 1 + self._step
            elif values.dtype.kind in "fc":
                self._scatter(values)
            yield values

    def saved_tensors(self, inputs: Sequence[torch.Tensor]) -> AbstractContextManager[object]:
        """A backward pass such as softmax's starts from rounded results, which moving the inputs does not imitate."""
        if not (self._call.backward and spec_of(self._call).saves_results):
            return nullcontext()
        in_place = is_in_place(self._call)
        given = set() if in_place else {tensor.data_ptr() for tensor in inputs}
        return torch.autograd.graph.saved_tensors_hooks(partial(self._moved, given), lambda tensor: tensor)

    def _moved(self, given: set[int], tensor: torch.Tensor) -> torch.Tensor:
        if tensor.dtype not in (torch.float64, torch.complex128) or tensor.data_ptr() in given:
            return tensor.detach()
        factors = np.ones(tensor.shape)
        self._scatter(factors)
        moved = tensor.detach().clone().mul_(torch.from_numpy(factors))
        return moved.add_(torch.from_numpy(np.asarray(factors - 1)), alpha=shift) if (shift := self._shift()) else moved

    def _shift(self) -> float:
        """A saved logarithm is off by the share of its sum that was lost, however small it is. This is in steps."""
        spec = spec_of(self._call)
        if spec.normalised is not Normalised.LOGARITHMS:
            return spec.saves_logarithms / _STEPS_ALLOWED
        eps = DTYPES[self._call.tensors[0].dtype].eps
        return lost_share(eps, exponentials(self._call)) / eps / _STEPS_ALLOWED

    def _scatter(self, values: np.ndarray) -> None:
        """Each real number moves by a half to one and a half steps, with either sign."""
        parts = values.reshape(-1).view(np.float64)
        for start in range(0, len(parts), _PIECE):
            piece = parts[start : start + _PIECE]
            moves = self._rng.random(len(piece), np.float32) * 2 - 1
            moves += np.copysign(np.float32(0.5), moves)
            piece *= 1 + moves.astype(np.float64) * self._step


class BroadNudge(Nudge):
    """Moves each number by a share of the largest beside it, which for a factorisation is that of its matrix."""

    def _scatter(self, values: np.ndarray) -> None:
        shares = np.ones_like(values)
        super()._scatter(shares)
        values += (shares - 1) * peaks(values, by_matrix=spec_of(self._call).eliminates)


def peaks(values: np.ndarray, *, by_matrix: bool) -> np.ndarray:
    """The largest finite magnitude in each matrix or in all, in a shape that broadcasts."""
    axes = tuple(range(values.ndim))[-2:] if by_matrix else None
    return np.asarray(np.abs(values).max(axes, keepdims=True, initial=0, where=np.isfinite(values)))
