"""Seeded values that never change.

NumPy keeps PCG64's raw stream stable, which it does not promise for its distributions. Everything after that is
integer work or a single IEEE operation, so no math library can change a bit.
"""

import numpy as np
import xxhash

from golden.dtypes import DTYPES
from golden.model import Recipe

_STEP = 1 << 20


def seed_of(text: str) -> int:
    return xxhash.xxh3_64_intdigest(text.encode()) >> 1


def _unit(kind: str, raw: np.ndarray) -> np.ndarray:
    if kind == "uniform":
        return (raw >> np.uint64(11)).astype(np.float64) * 2.0**-53
    # The mean of three uniform values makes a bell that ends three deviations from its centre.
    mask = np.uint64((1 << 21) - 1)
    total = (raw & mask) + ((raw >> np.uint64(21)) & mask) + ((raw >> np.uint64(42)) & mask)
    return (total.astype(np.float64) + 1.5) / (3 * 2.0**21)


def generate(recipe: Recipe, dtype: str, count: int) -> np.ndarray:
    """The bytes of `count` elements in [low, high), before rounding. A complex element takes two values."""
    kind = DTYPES[dtype]
    part = DTYPES[f"float{kind.itemsize * 4}"] if kind.is_complex else kind
    values = np.empty(count * kind.itemsize // part.itemsize, part.numpy)
    stream = np.random.PCG64(recipe.seed)
    for start in range(0, len(values), _STEP):
        piece = values[start : start + _STEP]
        drawn = _unit(recipe.kind, stream.random_raw(len(piece))) * (recipe.high - recipe.low) + recipe.low
        # Narrow floats go through float32, because libraries disagree on rounding float64 to them directly.
        piece[:] = np.floor(drawn) if not part.eps else drawn if part.itemsize == 8 else drawn.astype(np.float32)
    return values.view(np.uint8)
