"""Seeded values and sample positions that never change.

NumPy keeps PCG64's raw stream stable, which it does not promise for its distributions. Everything after that is
integer work or a single IEEE operation, so no math library can change a bit.
"""

import math
from collections.abc import Iterator

import numpy as np
import xxhash

from golden.model.dtypes import DTYPES, DType
from golden.model.records import Recipe

_STEP = 1 << 15  # its temporaries stay in the cache
_MOST_LEVELS = 1 << 40  # so that a step of them stays within int64


def seed_of(text: str) -> int:
    return xxhash.xxh3_64_intdigest(text.encode()) >> 1


def _unit(kind: str, raw: np.ndarray) -> np.ndarray:
    if kind == "uniform":
        return (raw >> np.uint64(11)).view(np.int64) * 2.0**-53
    # The mean of three uniform values makes a bell that ends three deviations from its centre.
    mask = np.uint64((1 << 21) - 1)
    total = (raw & mask) + ((raw >> np.uint64(21)) & mask) + ((raw >> np.uint64(42)) & mask)
    return (total.view(np.int64) + 1.5) / (3 * 2.0**21)


def _steps(recipe: Recipe, levels: int, start: int, count: int) -> np.ndarray:
    """Numbers under `levels`, of which no two are equal unless they lie a multiple of `levels` apart."""
    stride = levels * 618_034 // 1_000_000
    while math.gcd(stride, levels) != 1:
        stride += 1
    return (np.arange(count, dtype=np.int64) * stride + (start * stride + recipe.seed) % levels) % levels


def _numbers(recipe: Recipe, part: DType, total: int) -> Iterator[np.ndarray]:
    stream, width = np.random.PCG64(recipe.seed), recipe.high - recipe.low
    levels = total if part.eps or recipe.kind == "shuffled" else min(max(int(width), 1), _MOST_LEVELS)
    for start in range(0, total, _STEP):
        count = min(_STEP, total - start)
        if recipe.kind in ("distinct", "shuffled"):
            drawn = (_steps(recipe, levels, start, count) + 0.5) / levels
        elif recipe.kind == "rising":
            drawn = np.arange(start, start + count) / total
        else:
            drawn = _unit(recipe.kind, stream.random_raw(count))
        drawn *= width
        drawn += recipe.low
        yield drawn


def _rounded(numbers: np.ndarray, part: DType) -> np.ndarray:
    # Narrow floats go through float32, because libraries disagree on rounding float64 to them directly.
    numbers = np.floor(numbers) if not part.eps else numbers if part.itemsize == 8 else numbers.astype(np.float32)
    return part.rounded(numbers)


def special_bytes(specials: tuple[str, ...], dtype: str) -> np.ndarray:
    """A row of bytes for each. Raises ValueError or OverflowError for one that is no number of this kind."""
    part = _part(dtype)
    if part.eps:
        raw = _rounded(np.array([float(text) for text in specials]), part)
    else:
        raw = np.array([int(text) for text in specials], part.numpy).view(np.uint8)
    return raw.reshape(-1, part.itemsize)


def _part(dtype: str) -> DType:
    kind = DTYPES[dtype]
    return DTYPES[f"float{kind.itemsize * 4}"] if kind.is_complex else kind


def _special_places(recipe: Recipe, start: int, count: int, left: int) -> np.ndarray:
    """Within a piece of `count` values, which has `start` before it and begins the last `left`."""
    if recipe.place == "spread":
        return np.arange((left - 1) % recipe.every, count, recipe.every)
    rows, columns = recipe.matrix
    row, column = np.divmod(np.arange(start, start + count), columns)
    diagonal = row % rows + columns - rows  # it ends at the last element
    return np.flatnonzero(column > diagonal if recipe.place == "above" else column == diagonal)


def pieces(recipe: Recipe, dtype: str, count: int) -> Iterator[np.ndarray]:
    """The bytes of `count` elements in [low, high), before rounding. A complex element takes two values."""
    part = _part(dtype)
    left = total = count * DTYPES[dtype].itemsize // part.itemsize
    choices = np.random.PCG64(recipe.seed ^ 1) if recipe.specials else None
    for numbers in _numbers(recipe, part, total):
        piece = _rounded(numbers, part)
        if choices:
            places = _special_places(recipe, total - left, len(numbers), left)
            chosen = choices.random_raw(len(places)) % np.uint64(len(recipe.specials))
            piece.reshape(-1, part.itemsize)[places] = special_bytes(recipe.specials, dtype)[chosen]
        left -= len(numbers)
        yield piece


def generate(recipe: Recipe, dtype: str, count: int, into: np.ndarray | None = None) -> np.ndarray:
    """All of the pieces, in new memory or in the bytes given."""
    raw, start = np.empty(count * DTYPES[dtype].itemsize, np.uint8) if into is None else into, 0
    for piece in pieces(recipe, dtype, count):
        raw[start : start + len(piece)] = piece
        start += len(piece)
    return raw


def sample_positions(size: int, count: int) -> np.ndarray:
    """Rising row-major positions: a sixteenth of them at each end, and one in each equal stretch between."""
    end = count // 16
    stretches = count - 2 * end
    edges = end + np.arange(stretches + 1, dtype=np.int64) * (size - 2 * end) // stretches
    raw = (np.random.PCG64(size).random_raw(stretches) >> np.uint64(1)).view(np.int64)
    return np.concatenate([np.arange(end), edges[:-1] + raw % np.diff(edges), np.arange(size - end, size)])
