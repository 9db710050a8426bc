"""Seeded values and sample positions that never change.

NumPy keeps PCG64's raw stream stable, which it does not promise for its distributions. Everything after that is
integer work or a single IEEE operation, so no math library can change a bit.
"""

from collections.abc import Iterator

import numpy as np
import xxhash

from golden.model.dtypes import DTYPES
from golden.model.records import Recipe

_STEP = 1 << 15  # its temporaries stay in the cache


def seed_of(text: str) -> int:
    return xxhash.xxh3_64_intdigest(text.encode()) >> 1


def _unit(kind: str, raw: np.ndarray) -> np.ndarray:
    if kind == "uniform":
        return (raw >> np.uint64(11)).view(np.int64) * 2.0**-53
    # The mean of three uniform values makes a bell that ends three deviations from its centre.
    mask = np.uint64((1 << 21) - 1)
    total = (raw & mask) + ((raw >> np.uint64(21)) & mask) + ((raw >> np.uint64(42)) & mask)
    return (total.view(np.int64) + 1.5) / (3 * 2.0**21)


def pieces(recipe: Recipe, dtype: str, count: int) -> Iterator[np.ndarray]:
    """The bytes of `count` elements in [low, high), before rounding. A complex element takes two values."""
    kind = DTYPES[dtype]
    part = DTYPES[f"float{kind.itemsize * 4}"] if kind.is_complex else kind
    stream, total = np.random.PCG64(recipe.seed), count * kind.itemsize // part.itemsize
    for start in range(0, total, _STEP):
        drawn = _unit(recipe.kind, stream.random_raw(min(_STEP, total - start)))
        drawn *= recipe.high - recipe.low
        drawn += recipe.low
        # Narrow floats go through float32, because libraries disagree on rounding float64 to them directly.
        drawn = np.floor(drawn) if not part.eps else drawn if part.itemsize == 8 else drawn.astype(np.float32)
        yield part.rounded(drawn)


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
