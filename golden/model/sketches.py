"""A few hundred bytes that stand for a tensor, when two runs are compared.

The elements are laid out in rows of `WIDTH`, each row takes a sign, and the rows are added up. That is linear, so the
distance between two such projections estimates the distance between the tensors, to about a tenth.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from typing import Annotated

import numpy as np
import xxhash
from msgspec import Meta, Struct
from msgspec.structs import replace

from golden.model.dtypes import DTYPES

WIDTH = 61  # a prime, so that one feature of a tensor spreads over all columns
MOST_WHOLE = 4096  # elements of an integer or boolean tensor that is kept as it is
PIECE = WIDTH * 2048  # it stays in the cache, rounds little, and is too small for BLAS to start threads
PART = 16 * PIECE  # bytes, which are whole pieces in any dtype
HUGE = 1e15  # squares of smaller numbers add up in float32
_LOWEST_HALF = -64000.0  # a float16 mask, after a score has been added to it
_MOST_RECENT = 1024
_LOWEST = -5e8  # masks of -1e9 are common
# So are masks of -1e4. Activations reach that too, but not many of them with all others small.
MILD_MASK, MILD_SHARE, BESIDE_A_MASK = -8192.0, 64, 512.0

Count = Annotated[int, Meta(ge=0)]


class Sketch(Struct, frozen=True, array_like=True, gc=False):
    """A wild element is NaN, infinite or as large as a mask. It counts as 1 in the norm and the projections."""

    dtype: str
    size: Count  # a complex number counts as two
    digest: bytes  # of the bits in logical order. An accelerator's is of another kind and length than the CPU's.
    values: bytes  # the projections in float32, or all elements where it `is_whole`
    norm: float = 0.0
    wild: Count = 0
    nans: Count = 0
    infs: Count = 0
    lows: Count = 0  # the wild elements below zero

    @property
    def is_discrete(self) -> bool:
        return not DTYPES[self.dtype].eps

    @property
    def is_whole(self) -> bool:
        return is_kept_whole(self.dtype, self.size)

    @property
    def numbers(self) -> np.ndarray:
        return np.frombuffer(self.values, DTYPES[self.dtype].native if self.is_whole else np.float32)

    def over(self, divisor: float) -> "Sketch":
        """That of a float tensor which has been divided. It keeps its digest."""
        return replace(self, values=(self.numbers / np.float32(divisor)).tobytes(), norm=self.norm / divisor)

    @property
    def is_sound(self) -> bool:
        """Whether its fields fit each other, as those from a file may not."""
        if self.dtype not in DTYPES or not 0 <= self.norm < math.inf:
            return False
        expected = self.size * DTYPES[self.dtype].itemsize if self.is_whole else 4 * min(self.size, WIDTH)
        return len(self.values) == expected


_recent: dict[tuple[bytes, str], Sketch] = {}  # a third of a program's tensors repeat the bytes of another


def is_kept_whole(dtype: str, size: int) -> bool:
    return size <= MOST_WHOLE and not DTYPES[dtype].eps


def tame_range(dtype: str) -> tuple[float, float]:
    """Elements outside it are wild."""
    if not DTYPES[dtype].eps:
        return -HUGE, HUGE
    return _LOWEST_HALF if dtype == "float16" else _LOWEST, HUGE


def row_signs(count: int) -> np.ndarray:
    """The Rudin-Shapiro sequence. Random signs can cancel a constant or periodic error, and these never do."""
    rows = np.arange(count, dtype=np.uint32)
    parity = rows & rows >> 1
    for shift in (16, 8, 4, 2, 1):
        parity ^= parity >> shift
    return 1 - 2 * (parity & 1).astype(np.float32)


_SIGNS = row_signs(PIECE // WIDTH)
PIECE_SIGNS = row_signs(1 << 10)


def signs_for(start: int, count: int) -> np.ndarray:
    """The signs of so many rows, from row `start` of a tensor."""
    piece, row = np.divmod(np.arange(start, start + count), len(_SIGNS))
    return _SIGNS[row] * PIECE_SIGNS[piece % len(PIECE_SIGNS)]


def sketch_of(raw: np.ndarray, dtype: str) -> Sketch:
    """From the flat bytes of a tensor's elements, in logical order."""
    key = xxhash.xxh3_64_digest(raw.data), dtype
    if (sketch := _recent.get(key)) is None:
        if len(_recent) >= _MOST_RECENT:
            _recent.clear()
        sketch = _recent[key] = sketch_of_parts(lambda: (raw,), len(raw), *key)
    return sketch


def sketch_of_parts(read: Callable[[], Iterable[np.ndarray]], length: int, digest: bytes, dtype: str) -> Sketch:
    """From `length` bytes that `read` gives, as often as needed, in parts of `PART` bytes or a multiple of that."""
    kind = DTYPES[dtype]
    width = kind.itemsize // 2 if kind.is_complex else kind.itemsize
    size, step = length // width, PIECE * width
    if is_kept_whole(dtype, size):
        return Sketch(dtype, size, digest, b"".join(map(bytes, read())))

    def pieces() -> Iterator[np.ndarray]:
        return (part[at : at + step] for part in read() for at in range(0, len(part), step))

    sketch = Sketch(dtype, size, digest, *_joined(pieces(), dtype, tame_range(dtype)[0]))
    if kind.eps and sketch.norm >= -MILD_MASK and _has_mild_mask(pieces(), dtype, size):
        return Sketch(dtype, size, digest, *_joined(pieces(), dtype, MILD_MASK))
    return sketch


def _has_mild_mask(pieces: Iterable[np.ndarray], dtype: str, size: int) -> bool:
    hidden = 0
    for values in (_as_float32(piece, dtype) for piece in pieces):
        is_low = values <= MILD_MASK
        if not (is_low | (np.abs(values) < BESIDE_A_MASK)).all():
            return False
        hidden += int(np.count_nonzero(is_low))
    return hidden * MILD_SHARE >= size


def _joined(pieces: Iterable[np.ndarray], dtype: str, low: float) -> tuple:
    """The projections, the norm and the counts. Elements from `low` down are wild."""
    reduced = [_reduced(piece, dtype, low) for piece in pieces]
    if len(reduced) == 1:
        projections, squares, *counts = reduced[0]
        return projections.tobytes(), math.sqrt(squares), *counts
    parts, squares, *counts = zip(*reduced, strict=True)
    total = np.zeros(WIDTH)
    for number, part in enumerate(parts):
        total[: len(part)] += PIECE_SIGNS[number % len(PIECE_SIGNS)] * part
    return total.astype(np.float32).tobytes(), math.sqrt(sum(squares)), *map(sum, counts)


def _reduced(raw: np.ndarray, dtype: str, low: float) -> tuple:
    """One piece's projections and sum of squares, and its counts."""
    values = raw.view(np.float32) if dtype == "float32" else _as_float32(raw, dtype)
    squares, counts = float(np.vdot(values, values)), [0, 0, 0, 0]
    if not squares < low * low:
        is_wild = ~((values > low) & (values < HUGE))
        counts = [int(np.count_nonzero(mask)) for mask in (is_wild, np.isnan(values), np.isinf(values), values <= low)]
        values = np.where(is_wild, np.float32(1), values)
        squares = float(np.vdot(values, values))
    rows, rest = divmod(len(values), WIDTH)
    if not rows:
        return values, squares, *counts
    projections = _SIGNS[:rows].dot(values[: rows * WIDTH].reshape(rows, WIDTH))
    if rest:
        head = projections[:rest]
        (np.add if _SIGNS[rows] > 0 else np.subtract)(head, values[-rest:], head)
    return projections, squares, *counts


def _as_float32(raw: np.ndarray, dtype: str) -> np.ndarray:
    """A complex number becomes two."""
    kind = DTYPES[dtype]
    values = raw.view(f"f{kind.itemsize // 2}") if kind.is_complex else kind.operands(raw)
    if values.itemsize < 8:
        return values.astype(np.float32, copy=False)
    with np.errstate(over="ignore"):
        return values.astype(np.float32)
