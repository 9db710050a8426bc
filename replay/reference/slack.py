"""The error that torch's own way of computing a call explains: steps that each round, and sums in a narrow type."""

import math
from typing import Any

import numpy as np
import torch

from golden.errors import GoldenError
from golden.model.dtypes import DTYPES, DType
from golden.model.labels import Label
from golden.model.records import Call, Tensor
from golden.ops.arithmetic import sums_narrowly
from golden.ops.lookup import spec_of
from golden_replay import compat
from golden_replay.bridge.snapshot import raw_elements
from golden_replay.reference.sensitivity import Arrays, WideCall

_WAYS = 4  # of rounding
_MARGIN = 3  # over the largest error of those ways, which are only a sample


class _Rounding(compat.TorchDispatchMode):
    """Rounds what each float64 kernel gives to a step of `eps`.

    A value always rounds the same way, so a step that compares its input with an earlier result still finds it.
    """

    def __init__(self, eps: float, dtype: DType, way: int) -> None:
        super().__init__()
        self._dropped, self._dtype, self._way = np.uint64(round(eps / DTYPES["float64"].eps) - 1), dtype, way

    @classmethod
    def _should_skip_dynamo(cls) -> bool:  # or torch imports its compiler, which takes seconds
        return False

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if not self._way:  # some kernels cast a scalar to their tensors' dtype, and some do not
            args = [self._rounded(value) if type(value) is float else value for value in args]
        result = func(*args, **(kwargs or {}))
        for tensor in () if func.is_view else compat.tree_leaves(result):
            if _holds_float64(tensor):
                bits = raw_elements(tensor)[..., None].view(np.uint64)
                self._round(bits)
                self._limit(bits.view(np.float64))
        return result

    def _limit(self, values: np.ndarray) -> None:
        """A forward pass in float16 can widen its steps, and should. float32 has no wider type at hand."""
        dtype = self._dtype if compat.backward_pass_id() >= 0 else DTYPES["float32"]
        if self._way % 2:
            smallest, sizes = dtype.tiny * dtype.eps, np.abs(values)
            np.copyto(values, values * np.inf, where=sizes > dtype.largest)
            np.copyto(values, np.rint(values / smallest) * smallest, where=sizes < dtype.tiny)

    def _rounded(self, value: float) -> float:
        values = np.array([value])
        self._round(values.view(np.uint64))
        return float(values[0])

    def _round(self, bits: np.ndarray) -> None:
        """To the nearest in the first way. In the others, the bits that are dropped choose between up and down."""
        rest = bits & self._dropped
        if self._way:
            chosen = (rest * np.uint64(0x9E3779B97F4A7C15)) >> np.uint64(63 - self._way // 2)
            bits += ((chosen ^ np.uint64(self._way)) & np.uint64(1)) * self._dropped
        else:
            bits += self._dropped // np.uint64(2)
        bits &= ~self._dropped


def _holds_float64(value: object) -> bool:
    return (
        isinstance(value, torch.Tensor)
        and value.dtype in (torch.float64, torch.complex128)
        and value.layout is torch.strided
        and value.numel() > 0
        and not compat.is_zero_tensor(value)
    )


def inner_roundings(wide: WideCall, exact: Arrays, eps: float, dtype: DType) -> Arrays:
    """How far each value may move, beyond its own rounding, where every kernel inside the call rounds its result.

    That is without bound for a value that a step's overflow turns into NaN or inf.
    """
    largest = {label: np.zeros(values.shape) for label, values in exact.items()}
    if spec_of(wide.call).rounds_then_chooses:
        largest = wide.largest_moves(exact, 2 * eps)
    for way in range(_WAYS):
        try:
            with _Rounding(eps, dtype, way):
                rounded = wide.values()
        except GoldenError:
            raise
        except Exception:  # a rounding left the op's domain
            continue
        for label, values in exact.items():
            if rounded[label].shape == values.shape:
                error = _beyond_rounding(rounded[label], values, eps, dtype)
                np.fmax(largest[label], error, out=largest[label])
    return {label: np.asarray(_MARGIN * moved) for label, moved in largest.items()}


def _beyond_rounding(found: np.ndarray, exact: np.ndarray, eps: float, dtype: DType) -> np.ndarray:
    error = np.abs(found - exact) - eps * (np.abs(exact) + dtype.tiny)
    is_same = (found == exact) | (np.isnan(found) & np.isnan(exact))
    overflows = np.isinf(found) & (np.abs(exact) > dtype.largest)
    return np.where(is_same | overflows, 0, np.nan_to_num(error, nan=np.inf, posinf=np.inf))


def narrow_sums(call: Call, label: Label, result: Tensor, exact: np.ndarray, sensitivity: np.ndarray) -> np.ndarray:
    """The error of adding up each value's terms in the result's own 16-bit dtype, where the op's row allows that.

    Terms of mixed signs lose about a step each, in random directions. Terms of one sign lose more, since the sum
    outgrows them. There are as many of those as the square of the value over its sensitivity.
    """
    dtype = DTYPES[result.dtype]
    if dtype.eps <= DTYPES["float32"].eps or not sums_narrowly(call, label):
        return np.zeros(exact.shape, np.float32)
    terms = _most_terms(call)
    size, swing = np.abs(exact), np.nan_to_num(sensitivity, posinf=0)
    of_one_sign = np.fmin(terms, (size / swing) ** 2)
    slack = dtype.eps * math.sqrt(terms) * swing + np.fmin(dtype.eps * of_one_sign, 0.98) * size
    return np.nan_to_num(slack, posinf=0).astype(np.float32)


def _most_terms(call: Call) -> int:
    """No value sums more than an index has elements, or than the largest tensor has rows."""
    counts = (
        tensor.size // max(tensor.shape[-1], 1) if DTYPES[tensor.dtype].eps and len(tensor.shape) > 1 else tensor.size
        for tensor in call.all_tensors()
    )
    return max(counts, default=1)
