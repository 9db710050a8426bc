"""Seeded values that are like a real tensor's, and give nothing away but its structure and a few powers of two."""

import math
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from golden.model.dtypes import DTYPES, DType
from golden.model.geometry import stored_layout
from golden.model.records import Recipe, Tensor
from golden.store.source import Source

_MOST_READ = 1 << 22  # elements; of more, an even spread is read
_MASKED = -8192  # additive masks lie at or under this
_MASK_GAP = 64  # and at least so many times further from zero than the values beside them
_COMMON = 3  # a masked value or a common zero takes one place in so many
_OUTLIERS = 8  # how many places the largest magnitude takes
_LEAST_ORDERED = 3  # fewer values are in order by chance
_LARGEST = 2.0**1000  # so that the width of a range is finite
_SHARES = 8  # the share of true values is rounded to eighths


class _Values(NamedTuple):
    flat: np.ndarray  # in stored order, and widened
    matrix: np.ndarray | None  # the first of its matrices, where they are stored row by row
    dtype: DType
    size: int  # the number of stored elements, of which `flat` may have only some


def recipe_like(record: Tensor, source: Source, seed: int) -> Recipe:
    """For a tensor that has values."""
    values = _read(record, source)
    with np.errstate(all="ignore"):
        if record.dtype == "bool":
            return _like_booleans(values, seed)
        return _like_floats(values, seed) if values.dtype.eps else _like_integers(values.flat, seed)


def with_true_count(count: int, size: int, seed: int) -> Recipe:
    """Booleans of which exactly `count` are true."""
    low = count / size
    return Recipe("shuffled", seed, low, low + 1)


def _read(record: Tensor, source: Source) -> _Values:
    dtype = DTYPES[record.dtype]
    order, sizes = stored_layout(record.shape, record.strides)
    flat = np.broadcast_to(dtype.operands(source.stored(record)), math.prod(sizes))
    long = [dim for dim, size in zip(order, sizes, strict=True) if size > 1]
    matrix = None
    if long[-2:] == [len(order) - 2, len(order) - 1] and record.shape[-2] <= record.shape[-1]:
        matrix = flat[: math.prod(record.shape[-2:])].reshape(record.shape[-2:])
    some = flat[:: len(flat) // _MOST_READ | 1]
    if dtype.is_complex:
        return _Values(np.concatenate([some.real, some.imag]).astype(np.float64), None, dtype, len(flat))
    return _Values(some.astype(np.float64) if dtype.eps else some, matrix, dtype, len(flat))


def _above_diagonal(matrix: np.ndarray) -> np.ndarray:
    """The elements that a causal mask hides. The diagonal ends at the last element."""
    rows, columns = matrix.shape
    return matrix[:, columns - rows :][~np.tri(rows, dtype=bool)]


def _like_booleans(values: _Values, seed: int) -> Recipe:
    flat, matrix = values.flat, values.matrix
    if matrix is not None and (_above_diagonal(matrix) == matrix[0, -1]).all() and matrix.min() != matrix.max():
        hidden = int(matrix[0, -1])
        return Recipe("uniform", seed, 1 - hidden, 1 - hidden, (str(hidden),), place="above", matrix=matrix.shape)
    if flat.all() or not flat.any():
        return Recipe("uniform", seed, int(flat[0]), int(flat[0]))
    share = min(max(round(flat.mean() * _SHARES), 1), _SHARES - 1) / _SHARES
    return with_true_count(min(max(round(share * values.size), 1), values.size - 1), values.size, seed)


def _like_integers(flat: np.ndarray, seed: int) -> Recipe:
    """The range is rounded inward, so that what was valid as an index, a length or a divisor stays so."""
    least, most = int(flat.min()), int(flat.max())
    low = min(least, 1) if least >= 0 else -_power_under(-least)
    high = _power_under(most + 1) if most >= 0 else 0
    if least < 0 <= most and not flat[flat < 0].max() > least:  # one negative value marks padding
        return _in_order(flat, Recipe("uniform", seed, 0, high))
    return _in_order(flat, Recipe("uniform", seed, low, high))


def _like_floats(values: _Values, seed: int) -> Recipe:
    flat, matrix = values.flat, values.matrix
    is_masked = _masked(flat)
    rest = flat[np.isfinite(flat) & ~is_masked]
    recipe = _spread_like(rest[rest != 0], seed)
    if is_masked.any():
        least = float(flat[is_masked].max())
        special = least if least <= -values.dtype.largest else -_power_under(-least)
        if matrix is not None and (_above_diagonal(matrix).astype(np.float64) <= _MASKED).all():
            return replace(recipe, specials=(repr(special),), place="above", matrix=matrix.shape)
        return replace(recipe, specials=(repr(special),), every=_COMMON)
    if rest.any() and np.count_nonzero(rest == 0) * _SHARES >= len(rest):
        if matrix is not None and not _above_diagonal(matrix).any():
            return replace(recipe, specials=("0",), place="above", matrix=matrix.shape)
        return replace(recipe, specials=("0",), every=_COMMON)
    if (ordered := _in_order(flat, recipe)) is not recipe:
        return ordered
    return _with_outliers(recipe, rest, values.size)


def _masked(flat: np.ndarray) -> np.ndarray:
    """Which elements an additive mask has hidden."""
    low = flat <= _MASKED
    others = np.abs(flat[~low & np.isfinite(flat)])
    if low.any() and len(others) and others.max() * _MASK_GAP < -flat[low].max():
        return low
    return np.isneginf(flat) & (len(others) > 0)


def _spread_like(values: np.ndarray, seed: int) -> Recipe:
    """For finite values other than zero. Their sign stays, and so does a bound of 1."""
    if not len(values):
        return Recipe("uniform", seed, 0, 1)
    sizes = np.abs(values).clip(max=_LARGEST)
    peak = float(sizes.max())
    rms = peak * math.sqrt(np.mean((sizes / peak) ** 2))
    if values.min() < 0 < values.max():
        low, high = (_power_over(min(3 * rms, peak, abs(float(end)))) for end in (values.min(), values.max()))
        return Recipe("bell", seed, -low, high)
    high = _power_over(min(2 * rms, peak))
    low = min(_power_under(float(sizes.min())), high / 2)
    return Recipe("uniform", seed, low, high) if values[0] > 0 else Recipe("uniform", seed, -high, -low)


def _with_outliers(recipe: Recipe, values: np.ndarray, count: int) -> Recipe:
    """A few values as far out as the real ones reach, where that is beyond the recipe's range."""
    least, most = float(values.min(initial=0)), float(values.max(initial=0))
    ends = [math.copysign(_power_under(abs(end)), end) for end in (least, most) if end]
    beyond = tuple(repr(end) for end in ends if not recipe.low <= end <= recipe.high)
    return replace(recipe, specials=beyond, every=max(count // _OUTLIERS, _OUTLIERS) | 1) if beyond else recipe


def _in_order(flat: np.ndarray, recipe: Recipe) -> Recipe:
    """Positions, offsets and boundaries rise, and sorted lengths fall."""
    if (len(flat) < _LEAST_ORDERED and flat[0] != 0) or flat[0] == flat[-1]:
        return recipe
    if (flat[1:] >= flat[:-1]).all():
        return replace(recipe, kind="rising")
    if (flat[1:] <= flat[:-1]).all():
        top = recipe.high if flat.dtype.kind == "f" else recipe.high - 0.5  # an integer stays under `high`
        return replace(recipe, kind="rising", low=top, high=recipe.low)
    return recipe


def _power_under(number: float) -> float:
    """The largest power of two that is not over a positive number."""
    return 1 << number.bit_length() - 1 if isinstance(number, int) else math.ldexp(0.5, math.frexp(number)[1])


def _power_over(number: float) -> float:
    """The smallest that is not under it. Where that would overflow a dtype, it is the one under."""
    under = _power_under(number)
    is_at_a_top = any(under <= dtype.largest < 2 * under for dtype in DTYPES.values() if dtype.eps)
    return under if under == number or is_at_a_top else 2 * under
