"""Both sides' errors against float64, and their ratios as Ascend's acceptance standard defines them."""

import math
from typing import NamedTuple

import numpy as np
from msgspec import Struct, field

from golden.judge.numerics.tolerance import Tolerance, finite_or_zero, sum_of_products
from golden.model.dtypes import FLOAT32_EPS, DType

_ENOUGH_ELEMENTS = 256  # for a mean error that owes nothing to luck


class Ratios(NamedTuple):
    """The errors of the side under test, each over the trusted side's."""

    largest: float  # relative error
    mean: float  # relative error
    rms: float  # absolute error


class _Sums(Struct):
    largest: float = 0.0
    relative: float = 0.0
    squares: float = 0.0

    def add(self, errors: np.ndarray, sizes: np.ndarray) -> None:
        relative = errors / sizes
        self.largest = max(self.largest, float(relative.max(initial=0)))
        self.relative += float(relative.sum())
        self.squares += sum_of_products(errors, errors)


class Errors(Struct):
    steps: float = 0.0  # the largest error of the side under test, in steps of its dtype
    _count: int = 0
    _squares: float = 0.0  # of the float64 values
    _trusted: _Sums = field(default_factory=_Sums)
    _tested: _Sums = field(default_factory=_Sums)

    def add(
        self, trusted: np.ndarray, tested: np.ndarray, exact: np.ndarray, sensitivity: np.ndarray, tolerance: Tolerance
    ) -> None:
        """Take in a block's absolute errors, which are finite."""
        sizes = np.abs(exact).astype(np.float64, copy=False)
        squares = sum_of_products(sizes, sizes)
        scale = math.sqrt(squares / max(len(sizes), 1)) if tolerance.cancels else 0
        self.steps = max(self.steps, float((tested / step_at(sizes, scale, tolerance.dtype)).max(initial=0)))
        if tolerance.against_oracle:  # float64, rounded once, stands for a kernel that computes in float32
            inner = tolerance.eps if tolerance.rounds_inputs else FLOAT32_EPS
            trusted = np.fmax(trusted, inner * (finite_or_zero(sensitivity) + scale))
        counted = sizes > _small_value(tolerance.dtype)
        sizes = sizes[counted]
        self._count += len(sizes)
        self._squares += squares
        self._trusted.add(trusted[counted], sizes)
        self._tested.add(tested[counted], sizes)

    def ratios(self, dtype: DType) -> Ratios:
        """A trusted error counts as no less than a floor, since a few elements can be exact by luck."""
        count, trusted, tested = max(self._count, 1), self._trusted, self._tested
        floor = mean_floor = rms_floor = max(dtype.eps / 2, 2.0**-14)
        if dtype.eps > FLOAT32_EPS and count >= _ENOUGH_ELEMENTS:
            # The standard's floor is three times the mean error of a rounding, and would hide several more.
            mean_floor = floor / 4
            rms_floor = min(floor, mean_floor * math.sqrt(self._squares / count))
        return Ratios(
            tested.largest / max(trusted.largest, floor),
            tested.relative / max(trusted.relative, count * mean_floor),
            math.sqrt(tested.squares / max(trusted.squares, count * rms_floor**2)),
        )


def step_at(sizes: np.ndarray | float, scale: float, dtype: DType) -> np.ndarray:
    """One step of the dtype at these magnitudes. Where an op cancels, small results take that of its `scale`."""
    return dtype.eps * np.maximum(sizes, max(scale, dtype.tiny))


def _small_value(dtype: DType) -> float:
    """The standard leaves values up to this size out of its three errors."""
    return 2.0**-10 if dtype.eps > FLOAT32_EPS else 2.0**-20
