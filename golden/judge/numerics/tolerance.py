"""How far two results of one call may lie apart, element by element.

`docs/reference/tolerance.md` gives the reasons.
"""

import math

import numpy as np
from msgspec import Struct

from golden.model.dtypes import DTYPES, FLOAT32_EPS, DType
from golden.ops.arithmetic import ORDINARY, lost_share, unmasked

_WIDE_STEPS = 8
_PLAIN_WIDENING = 4  # stands in for the sensitivity, where there is no float64 result
TAIL_SHARE = 256  # at most one element in so many belongs to the tail
_FAR = 256  # how many times further from float64 than the other side a correct kernel never is
_LARGEST = float(np.finfo(np.float64).max)
_GROSS = 4  # tolerances
_CANCELLED = 2.0**-40  # a result this far below its sensitivity is float64's own noise


def sum_of_products(one: np.ndarray, other: np.ndarray) -> float:
    """Without BLAS, whose threads cost more than they save on a block."""
    total = float(np.einsum("i,i->", one, other))
    if one.dtype == np.float32 and not 1e-25 < abs(total) < math.inf:
        return float(np.einsum("i,i->", one, other, dtype=np.float64))
    return total


def finite_or_zero(values: np.ndarray) -> np.ndarray:
    """It may return its argument. `nan_to_num` costs as much as the rest of judging a small tensor."""
    return values if np.isfinite(values).all() else np.nan_to_num(values, posinf=0, neginf=0)


def _rms(sizes: np.ndarray) -> float:
    """Of the finite values."""
    rms = math.sqrt(sum_of_products(sizes, sizes) / max(len(sizes), 1))
    if math.isfinite(rms):
        return rms
    sizes = sizes[np.isfinite(sizes)]
    peak = float(sizes.max(initial=0))
    return peak and peak * _rms(sizes / peak)


class Tolerance(Struct):
    """For one tensor, which it sees in blocks."""

    dtype: DType
    eps: float  # of the coarsest arithmetic on the way to the result
    exact: bool = False
    cancels: bool = True
    rounds_once: bool = False
    gradient: bool = False
    rounds_often: bool = False  # whether a narrow type holds a state or a running sum, and not only the result
    approximate: bool = False  # whether a kernel for a wide type gives up its last two bits
    shares_errors: bool = False  # whether many elements inherit one rounding, so that their errors do not average out
    capped: bool = False  # whether one side that is close to float64 throughout shows what a correct kernel can do
    unbiased: bool = False  # whether a correct kernel's errors stay under a few steps on average, with their signs
    against_oracle: bool = False  # whether the first side is no kernel's result, and has no error but its last rounding
    rounds_inputs: bool = False  # whether `eps` is that of a cast inside the call, as under autocast or TF32
    interpolates: bool = False  # whether a rounded position gives a small element a share of its large neighbour
    terms: int = 1
    exponentials: int = 0  # in each sum of the softmax family
    logarithms: int = 0  # of those sums, in each element
    shortened: str | None = None  # TF32 or its like, where that set `eps`
    _floor: float = 0.0

    @property
    def narrow(self) -> bool:
        return self.eps > FLOAT32_EPS

    @property
    def bounds_the_mean(self) -> bool:
        """In a wide type, a narrower one inside the kernel is beyond each element's own tolerance."""
        return self.narrow and not self.shares_errors

    @property
    def could_hide_bfloat16(self) -> bool:
        """Whether it is for float16 arithmetic, whose steps are only eight times as fine."""
        return self.dtype is DTYPES["float16"] and self.eps == self.dtype.eps

    @property
    def steps(self) -> int:
        """K: narrow types are computed in float32 and rounded once. A gradient rounds twice."""
        steps = (2 if self.rounds_often else 1) if self.narrow else _WIDE_STEPS * (4 if self.approximate else 1)
        return steps * (2 if self.gradient else 1)

    @property
    def _tiny(self) -> float:
        """Accelerators flush subnormals, except in types so narrow that they matter."""
        return self.dtype.tiny * (self.dtype.eps if self.dtype.tiny > 2.0**-20 else 1)

    @property
    def _accumulation(self) -> float:
        """Long sums in another order. They are kept in float32 at least."""
        return min(self.eps, FLOAT32_EPS) * math.sqrt(self.terms) / 4

    @property
    def gross(self) -> float:
        """A relative error that no rounding explains, even in the worst of very many elements."""
        return _GROSS * (self.steps * self.eps + self._accumulation) + lost_share(self.eps, self.exponentials)

    @property
    def has_tail(self) -> bool:
        """Whether its errors are sums of many random ones, so that among very many elements a few lie far out."""
        return self.cancels and not self.exact and self.terms > 1

    def _lost_terms(self, size: np.ndarray) -> np.ndarray:
        """A sum of exponentials holds a 1, beside which a running sum drops the smallest terms altogether."""
        return lost_share(self.eps, self.exponentials) * (size + self.logarithms)

    def plain(self, size: np.ndarray) -> np.ndarray:
        """From the recorded magnitudes alone."""
        if self.exact:
            return np.full(len(size), self.dtype.tiny if self.dtype.tiny < 2.0**-20 else 0)
        relative = _PLAIN_WIDENING * (self.steps * self.eps + self._accumulation)
        floor = self._carried(unmasked(_rms(size), size), len(size)) if self.cancels else 0
        allowed = size * relative
        allowed += floor * relative + self.steps * self._tiny
        return allowed + self._lost_terms(size) if self.exponentials else allowed

    def referenced(self, size: np.ndarray, sensitivity: np.ndarray, best: float) -> np.ndarray:
        """From the float64 magnitudes, and how far each moves per unit of relative change in the inputs.

        `best` is the largest error, beyond its last rounding, of the side that is closer to float64.
        """
        # An infinite sensitivity is past the range of float32, in which it is stored.
        swing = np.where(np.isfinite(sensitivity), sensitivity, size)
        reach = np.minimum(size + swing, np.maximum(size, _LARGEST))  # a sum that overflowed would allow nothing
        allowed = self.steps * (self.eps * reach + self._tiny) + self._accumulation * reach
        if self.rounds_once and self.narrow:
            allowed = np.minimum(allowed, 2 * (self.eps * size + self._tiny) + _WIDE_STEPS * FLOAT32_EPS * reach)
        scale = unmasked(_rms(size), size) if self.cancels or self.capped else 0
        if self.cancels:
            finite = reach[np.isfinite(reach)]
            middle = unmasked(float(np.median(finite)), finite) if len(finite) else 0
            floor = max(1, self.steps / 2) * self.eps * scale
            floor += 4 * min(self.eps, FLOAT32_EPS) * middle
            floor += self._accumulation * scale if self.interpolates else 0
            allowed += self._carried(floor, len(size))
        # Where everything cancels, as in the variance of a constant, a side is exact by luck.
        if self.capped and scale > _CANCELLED * float(np.median(swing)):
            relative = max(4 * self.steps * self.eps, _FAR * FLOAT32_EPS) + self._accumulation
            allowed = np.minimum(allowed, relative * (size + scale) + _FAR * best + self.steps * self._tiny)
        return allowed + self._lost_terms(size) if self.exponentials else allowed

    def inside(self, operand: np.ndarray) -> np.ndarray:
        """For a formula that cancels among numbers as large as its input, or its gradient's as its cotangent."""
        size = finite_or_zero(np.abs(operand))
        return _WIDE_STEPS * min(self.eps, FLOAT32_EPS) * (size if self.gradient else np.minimum(size, ORDINARY))

    def everywhere(self, size: np.ndarray, sensitivity: np.ndarray | None = None) -> np.ndarray:
        """What a correct kernel may be off by in all elements at once: K whole steps, and the drift of a long sum."""
        step = np.ldexp(self.eps, np.frexp(size)[1] - 1)
        return self.steps * (step + self._tiny) + self._accumulation * size

    def _carried(self, floor: float, count: int) -> float:
        """A block of a few elements says little about the tensor's scale, so it inherits the floor before it."""
        self._floor = max(floor, self._floor) if count < 4096 else floor
        return self._floor


def mean_limit(count: int) -> float:
    """The share of their tolerance that elements may use on average, beyond `Tolerance.everywhere`."""
    return 0.05 + 0.5 / math.sqrt(count)


def tail_limit(count: int) -> float:
    """How many tolerances out the furthest of so many random errors may lie."""
    return 1 + 0.8 * math.log10(max(count / TAIL_SHARE, 1))
