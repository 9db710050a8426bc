"""Runs float64 kernels as if each of them gave its result in a narrower dtype."""

from typing import Any

import numpy as np
import torch

from golden.model.dtypes import DTYPES, DType
from golden.ops.lookup import row_of
from golden.ops.spec import Normalised
from golden_replay import compat
from golden_replay.bridge.snapshot import raw_elements

_NAN = np.float64(np.nan).view(np.uint64)


class RoundedKernels(compat.DispatchMode):
    """Rounds what each float64 kernel gives to a step of `eps`.

    A value always rounds the same way, so a step that compares its input with an earlier result still finds it.
    """

    def __init__(self, eps: float, dtype: DType, forward_range: DType, way: int) -> None:
        super().__init__()
        self._forward_range = forward_range
        self._dropped, self._dtype, self._way = np.uint64(round(eps / DTYPES["float64"].eps) - 1), dtype, way

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if not self._way:  # some kernels cast a scalar to their tensors' dtype, and some do not
            args = [self._rounded(value) for value in args]
            kwargs = {name: self._rounded(value) for name, value in (kwargs or {}).items()}
        result = func(*args, **(kwargs or {}))
        takes_logarithms = row_of(f"torch.ops.{func}").normalised is Normalised.LOGARITHMS
        for tensor in () if func.is_view else compat.tree_leaves(result):
            if _holds_float64(tensor):
                values = raw_elements(tensor)[..., None].view(np.float64)
                if takes_logarithms:
                    self._round_beside_one(values)
                self._round(values.view(np.uint64))
                self._limit(values)
        return result

    def _limit(self, values: np.ndarray) -> None:
        dtype = self._dtype if compat.backward_pass_id() >= 0 else self._forward_range
        if self._way % 2:
            smallest, sizes = dtype.tiny * dtype.eps, np.abs(values)
            np.copyto(values, values * np.inf, where=sizes > dtype.largest)
            np.copyto(values, np.rint(values / smallest) * smallest, where=sizes < dtype.tiny)

    def _round_beside_one(self, logarithms: np.ndarray) -> None:
        """A sum of exponentials holds a 1, so its logarithm is off by half a step of that, however small it is."""
        half = np.copysign(0.5, logarithms)
        logarithms += half
        self._round(logarithms.view(np.uint64))
        logarithms -= half

    def _rounded(self, value: Any) -> Any:
        """An argument with its Python floats rounded."""
        if type(value) is not float:
            return list(map(self._rounded, value)) if type(value) is list else value
        dtype = DTYPES["float32"] if self._dtype.is_complex else self._dtype
        return float(dtype.values(dtype.rounded(np.array([value])))[0])

    def _round(self, bits: np.ndarray) -> None:
        """To the nearest in the first way. In the others, the bits that are dropped choose between up and down."""
        bits[np.isnan(bits.view(np.float64))] = _NAN  # a carry would turn one that is all ones into a zero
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
