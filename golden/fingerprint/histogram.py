"""A histogram over bit patterns: it needs no range, keeps its resolution near zero, and merges with any other."""

from typing import Literal

import numpy as np
from msgspec import Struct

Kind = Literal["int64", "float32", "float64"]
KEY_TYPES: dict[str, np.dtype] = {"int64": np.dtype("i8"), "float32": np.dtype("i4"), "float64": np.dtype("i8")}


def _mirror_negatives(bits: np.ndarray) -> np.ndarray:
    """Makes the bits of floats, which are sign and magnitude, sort as the floats do. It is its own inverse."""
    return bits ^ ((bits >> (8 * bits.itemsize - 1)) & np.iinfo(bits.dtype).max)


def keys_of(values: np.ndarray, kind: Kind) -> np.ndarray:
    """Integers in the order of the values. Both zeros have one key, and so have all NaNs, above infinity."""
    if kind == "int64":
        return values.astype(np.int64)
    with np.errstate(over="ignore", invalid="ignore"):
        floats = values.astype(kind, copy=False) + np.dtype(kind).type(0)
    floats[np.isnan(floats)] = np.nan
    return _mirror_negatives(floats.view(KEY_TYPES[kind]))


def values_of(keys: np.ndarray, kind: Kind) -> np.ndarray:
    with np.errstate(invalid="ignore"):
        return _mirror_negatives(keys.astype(KEY_TYPES[kind])).view(kind).astype(np.float64)


def _runs(bins: np.ndarray, limit: int) -> tuple[int, np.ndarray]:
    """The least further shift that leaves sorted bins at most `limit` values, and where each of those starts."""
    starts = np.flatnonzero(bins[1:] != bins[:-1]) + 1
    shift = 0
    if len(starts) >= limit:
        # Two neighbours join once the shift passes the highest bit in which they differ.
        apart = (bins[starts] ^ bins[starts - 1]).view(f"u{bins.itemsize}")
        shift = int(np.partition(apart, -limit)[-limit]).bit_length()
        starts = starts[apart >> apart.dtype.type(shift) != 0]
    return shift, np.concatenate([[0], starts])


class Histogram(Struct, frozen=True):
    """`counts[i]` values have a key that, shifted right by `shift`, is `bins[i]`. Empty bins are left out."""

    kind: Kind
    shift: int
    bins: np.ndarray
    counts: np.ndarray

    @classmethod
    def of(cls, values: np.ndarray, limit: int, shift: int = 0) -> "Histogram":
        """The finest histogram of at most `limit` bins, given that it need be no finer than `shift`."""
        kind: Kind = "int64" if values.dtype.kind != "f" else "float64" if values.itemsize == 8 else "float32"
        if values.dtype == bool:
            ones = np.count_nonzero(values)
            counts = np.array([values.size - ones, ones])
            return cls(kind, 0, np.flatnonzero(counts), counts[counts > 0])
        bins = keys_of(values, kind).reshape(-1)
        bins >>= shift
        bins.sort()
        further, starts = _runs(bins, limit)
        return cls(kind, shift + further, bins[starts].astype(np.int64) >> further, np.diff(starts, append=len(bins)))

    @property
    def total(self) -> int:
        return int(self.counts.sum())

    def reduced(self, limit: int) -> "Histogram":
        further, starts = _runs(self.bins, limit)
        counts = np.add.reduceat(self.counts, starts)
        return Histogram(self.kind, self.shift + further, self.bins[starts] >> further, counts)

    def merged(self, other: "Histogram", limit: int) -> "Histogram":
        shift = max(self.shift, other.shift)
        bins = np.concatenate([self.bins >> (shift - self.shift), other.bins >> (shift - other.shift)])
        order = np.argsort(bins, kind="stable")
        return Histogram(self.kind, shift, bins[order], np.concatenate([self.counts, other.counts])[order]).reduced(
            limit
        )

    def counts_in(self, merged: "Histogram") -> np.ndarray:
        """These counts, in the bins of a histogram that this one was merged into."""
        places = np.searchsorted(merged.bins, self.bins >> (merged.shift - self.shift))
        return np.bincount(places, self.counts, len(merged.bins)).astype(np.int64)

    def ends(self) -> tuple[np.ndarray, np.ndarray]:
        """The lowest and the highest value of each bin."""
        first = self.bins << self.shift
        last = first + ((1 << self.shift) - 1)
        if self.kind == "int64":
            return first, last
        # Key -1 would be minus zero, which is counted with zero.
        lowest, highest = values_of(first, self.kind), values_of(np.where(last == -1, -2, last), self.kind)
        # The patterns beyond an infinity are NaNs, so a bin that reaches them ends at that infinity.
        low_nan, high_nan = np.isnan(lowest), np.isnan(highest)
        return np.where(low_nan & ~high_nan, -np.inf, lowest), np.where(high_nan & ~low_nan, np.inf, highest)

    def below(self, values: np.ndarray, *, inclusive: bool = False, whole: bool = False) -> np.ndarray:
        """How many lie below each of the given values, if each bin is filled evenly.

        With `whole`, a value's own bin counts in full where `inclusive`, and otherwise not at all.
        """
        keys = keys_of(values, self.kind).astype(np.int64)
        bins = keys >> self.shift
        places = np.searchsorted(self.bins, bins)
        within = np.minimum(places, len(self.bins) - 1)
        part = float(inclusive) if whole else ((keys - (bins << self.shift)) + float(inclusive)) / 2.0**self.shift
        before = np.concatenate([[0], np.cumsum(self.counts)])[places]
        return before + (self.bins[within] == bins) * part * self.counts[within]
