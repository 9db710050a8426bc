"""Blobs are runs of bytes named by their digest, so equal tensors are stored once."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import xxhash

LARGE = 1 << 20  # from this size, a blob is a dataset of its own
BLOCK = 1 << 16  # the unit in which zeros go unwritten
ANNEX_START = 2048  # where HDF5 puts the first data of a file
PIECE = 1 << 22  # the unit in which large blobs stream
READ_AHEAD = 1 << 16  # small blobs and frames are mostly read in the order that they were written

# `place` is an offset into the pool, or the number of a large blob's dataset.
BLOB_ROW = np.dtype([("digest", "S32"), ("place", "<i8"), ("length", "<i8")])

Bytes = bytes | bytearray | memoryview | np.ndarray

digest_of: Callable[[Any], str] = xxhash.xxh3_128_hexdigest  # of any contiguous buffer


class BlobTable:
    """Where each blob lies, as sorted rows. A dict of two million digests would take five times the memory."""

    def __init__(self, rows: np.ndarray) -> None:
        self.rows = rows
        self._digests = np.ascontiguousarray(rows["digest"])

    def find(self, digest: str) -> tuple[int, int] | None:
        """The blob's place and length."""
        key = digest.encode()
        index = self._digests.searchsorted(key)
        if index == len(self.rows):
            return None
        found, place, length = self.rows.item(index)
        return (place, length) if found == key else None

    def lengths(self, digests: np.ndarray) -> np.ndarray:
        """The length of each blob, or -1 where it is not here."""
        if not len(self.rows):
            return np.full(len(digests), -1)
        index = self._digests.searchsorted(digests).clip(max=len(self.rows) - 1)
        return np.where(self._digests[index] == digests, self.rows["length"][index], -1)


def nonzero_runs(raw: np.ndarray) -> Iterator[tuple[int, int]]:
    """The byte ranges that remain once whole blocks of zeros are left out."""
    blocks = raw[: len(raw) // BLOCK * BLOCK].reshape(-1, BLOCK)
    used = blocks[:, :16].max(axis=1) > 0
    for index in np.flatnonzero(~used):
        used[index] = blocks[index].max() > 0
    edges = np.flatnonzero(np.diff([False, *used, len(raw) % BLOCK > 0, False])) * BLOCK
    for start, stop in edges.reshape(-1, 2).tolist():
        yield start, min(stop, len(raw))
