"""How far two results of one call may lie apart, element by element. `docs/tolerance.md` gives the reasons."""

import math
from dataclasses import dataclass

import numpy as np

from golden.dtypes import DTYPES, DType

_FLOAT32_EPS = DTYPES["float32"].eps
_PLAIN_WIDENING = 4  # stands in for the sensitivity, where there is no float64 result


def _rms(values: np.ndarray) -> float:
    """Of the finite values, scaled so that their squares cannot overflow."""
    peak = float(values.max(initial=0))
    if not math.isfinite(peak):
        return _rms(values[np.isfinite(values)])
    if not peak:
        return 0.0
    scaled = values / values.dtype.type(peak)
    return peak * math.sqrt(float(np.einsum("i,i->", scaled, scaled)) / len(values))


@dataclass
class Tolerance:
    """For one tensor, which it sees in blocks."""

    dtype: DType
    eps: float  # of the coarsest arithmetic on the way to the result
    exact: bool = False
    elementwise: bool = False
    gradient: bool = False
    terms: int = 1
    _floor: float = 0.0

    @property
    def steps(self) -> int:
        """K: narrow types are computed in float32 and rounded once. A gradient rounds twice."""
        return (8 if self.eps <= _FLOAT32_EPS else 1) * (2 if self.gradient else 1)

    @property
    def tiny(self) -> float:
        """Accelerators flush subnormals, except in types so narrow that they matter."""
        return self.dtype.tiny * (self.dtype.eps if self.dtype.tiny > 2.0**-20 else 1)

    def allowed(
        self, recorded: np.ndarray, replayed: np.ndarray, exact: np.ndarray | None, sensitivity: np.ndarray | None
    ) -> np.ndarray:
        """Never NaN or inf: a tolerance that is not finite passes nothing."""
        if self.exact:
            return np.full(len(recorded), self.dtype.tiny if self.dtype.tiny < 2.0**-20 else 0)
        if exact is None or sensitivity is None:
            size = np.abs(recorded)
            allowed = (size + self._with_floor(_rms(size), len(size))) * (_PLAIN_WIDENING * self.steps * self.eps)
        else:
            # Neither side's own error widens it, and nor does a float64 kernel that shares a fault.
            size = np.fmin(np.abs(exact), np.maximum(np.abs(recorded), np.abs(replayed)))
            swing = np.nan_to_num(sensitivity.astype(np.float64), posinf=0)
            swing = np.where(np.isinf(sensitivity), size, swing)  # past float32's range, in which it is stored
            allowed = self.steps * self.eps * (size + swing)
            accumulation = min(self.eps, _FLOAT32_EPS) * (size + swing)
            allowed += accumulation * (math.sqrt(self.terms) / 4)
            if not self.elementwise or self.gradient:
                finite = accumulation[np.isfinite(accumulation)]
                floor = self.eps * _rms(size) + 4 * (float(np.median(finite)) if len(finite) else 0)
                allowed += self._with_floor(floor, len(size))
        allowed += self.steps * self.tiny
        return allowed if math.isfinite(allowed.max()) else np.nan_to_num(allowed, posinf=0)

    def _with_floor(self, floor: float, count: int) -> float:
        """A block of a few elements says little about the tensor's scale, so it inherits the floor before it."""
        self._floor = max(floor, self._floor) if count < 4096 else floor
        return 0 if self.elementwise and not self.gradient else self._floor
