"""Errors in plain terms: "all 1.0% too large", "elements 1,024 to 1,030 are zero", "78 steps of float16"."""

import math

import numpy as np

from golden.judge.numerics.blocks import TensorPair
from golden.judge.numerics.pattern import Box, Pattern, Span
from golden.model.dtypes import DType

_ALIKE = 0.05  # errors that differ by less than this share of themselves get one figure
_WIDEST = 4  # a range of errors is named while its ends are within this factor
_CROWD = 4  # so many elements in a quarter of a tensor are no accident
_EXACT_INTEGERS = 2.0**52  # a larger distance may have been rounded


def figure(number: float) -> str:
    """Two significant digits, as in 0.62, 13 and 84,000."""
    rounded = float(f"{number:.2g}")
    return f"{rounded:,.0f}" if 10 <= rounded < 1e9 else f"{rounded:.2g}"


def steps_text(steps: float, dtype: DType) -> str:
    return f"{figure(steps)} {'step' if figure(steps) == '1' else 'steps'} of {dtype.name}"


def how(pattern: Pattern, dtype: DType) -> str:
    """What every element that is off now is, such as "zero" or "1.0% too large". It is empty where they differ."""
    value = pattern.value
    if value is not None and not np.isfinite(value):
        return "NaN" if np.isnan(value) else f"{value:g}"
    if isinstance(value, bool):
        return str(value)
    if value == 0:
        return "zero"
    common = ""
    if value is not None and pattern.count > 1:
        common = f"equal to {value:.6g}" if dtype.eps else f"equal to {value}"
    return _scaled(pattern.factors, dtype) or _shifted(pattern.shifts, dtype) or common or _roughly(pattern.factors)


def _scaled(factors: Span, dtype: DType) -> str:
    if not factors.lies_beside(1):
        return ""
    middle, spread = factors.low / 2 + factors.high / 2, factors.high - factors.low
    rounding = 2 * dtype.eps * abs(middle)
    if middle < 0 and abs(middle + 1) + spread <= 2 * rounding:
        return "of the wrong sign"
    error = min(abs(middle - 1), middle)
    if min(factors.low, middle) <= 0 or spread > max(_ALIKE * error, min(rounding, error)):
        return ""
    about = "about " if spread > _ALIKE * error else ""
    direction = "too large" if middle > 1 else "too small"
    if 0.5 < middle < 2:
        return f"{about}{_percent(abs(middle - 1))} {direction}"
    return f"{about}{max(middle, 1 / middle):.3g} times {direction}"


def _roughly(factors: Span) -> str:
    if not factors.lies_beside(1) or factors.low <= 0.5 or factors.high >= 2:
        return ""
    least, most = sorted(abs(factor - 1) for factor in (factors.low, factors.high))
    direction = "too large" if factors.low > 1 else "too small"
    return f"{_percent(least)} to {_percent(most)} {direction}" if most <= _WIDEST * least else ""


def _percent(share: float) -> str:
    decimals = max(0, 1 - math.floor(math.log10(float(f"{100 * share:.2g}"))))
    return f"{100 * share:.{decimals}f}%" if decimals < 7 else f"{100 * share:.1e}%"


def _shifted(shifts: Span, dtype: DType) -> str:
    size, spread = abs(shifts.low / 2 + shifts.high / 2), shifts.high - shifts.low
    if not shifts.lies_beside(0) or (spread > _ALIKE * size if dtype.eps else spread or size > _EXACT_INTEGERS):
        return ""
    return f"{figure(size) if dtype.eps else f'{size:,.0f}'} too {'high' if shifts.low > 0 else 'low'}"


def where(pattern: Pattern, pair: TensorPair) -> tuple[str, bool]:
    """The part of the tensor that holds the elements that are off, if it is small, and whether they fill it."""
    size = pair.recorded.tensor.size
    box = pattern.box(pair) if pattern.count < size else None
    if box is None:
        return "", False
    is_filled = box.size == pattern.count
    if not is_filled and (pattern.count < _CROWD or box.size * _CROWD > size):
        return "", False
    noun = "element" if box.size * pair.repeats == 1 else "elements"
    return f"{noun} {_indices(box, pair)}", is_filled


def _indices(box: Box, pair: TensorPair) -> str:
    """A range for one dimension, and Python's slices for more."""
    if len(box.first) == 1:
        return f"{box.first[0]:,}" if box.size == 1 else f"{box.first[0]:,} to {box.last[0]:,}"

    def part(first: int, last: int, walked: int, length: int) -> str:
        if last - first + 1 == walked and length > 1:
            return ":"
        return str(first) if first == last else f"{first}:{last + 1}"

    return f"[{', '.join(map(part, *box, pair.recorded.tensor.shape, pair.whole.shape))}]"
