"""Keeps a large blob as its few differences from another, or from zeros.

An embedding's gradient is zeros but for some rows, and where its weight is tied, autograd adds it to a dense one.
"""

import math
import os
from collections.abc import Callable, Iterator, Sequence
from io import FileIO
from typing import NamedTuple

import numpy as np

from golden.store.blobs import PIECE, digest_of

_LARGEST_UNIT, _SMALLEST_UNIT = 4096, 256
_PROBES = 4
_SAVING = 3  # a delta takes at most one part in so many of what the blob would

Run = tuple[int, int]
Fetch = Callable[[int, np.ndarray], None]  # fills an array from a byte of a blob on


class Base(NamedTuple):
    digest: str
    offset: int  # in the annex


class Changes(NamedTuple):
    base: str  # empty for zeros
    numbers: np.ndarray
    units: np.ndarray


def unit_of(length: int) -> int:
    """The size of the parts in which a blob of this length differs."""
    return math.gcd(length, _LARGEST_UNIT)


class Bases:
    """The blobs of an annex, each known by a few of its parts."""

    def __init__(self, annex: FileIO) -> None:
        self._annex = annex
        self._by_probe: dict[tuple[int, int, str], Base] = {}

    def add(self, raw: np.ndarray, base: Base) -> None:
        self._by_probe |= dict.fromkeys(_probes(raw), base)

    def changes(self, raw: np.ndarray, nonzero: Sequence[Run]) -> Changes | None:
        """None unless they take far less room than the blob's `nonzero` runs."""
        unit, size = unit_of(len(raw)), sum(stop - start for start, stop in nonzero)
        is_dense = size == len(raw)
        base = next(filter(None, map(self._by_probe.get, _probes(raw))), None) if is_dense else None
        if unit < _SMALLEST_UNIT or not size or (is_dense and not base):
            return None
        found, room = [], size // _SAVING
        for start, stop in _pieces(nonzero):
            before = self._words(base.offset + start, stop - start) if base else 0
            differs = (raw[start:stop].view("u8") != before).reshape(-1, unit // 8).any(axis=1)
            found.append(start // unit + np.flatnonzero(differs))
            if (room := room - len(found[-1]) * unit) < 0:
                return None
        numbers = np.concatenate(found).astype("<i8")
        return Changes(base.digest if base else "", numbers.view(np.uint8), raw.reshape(-1, unit)[numbers].reshape(-1))

    def _words(self, offset: int, length: int) -> np.ndarray:
        return np.frombuffer(os.pread(self._annex.fileno(), length, offset), "u8")


def rebuild(base: Fetch | None, numbers: np.ndarray, units: Fetch, unit: int, start: int, into: np.ndarray) -> None:
    """Fill `into`, which begins and ends with a whole unit."""
    if base:
        base(start, into)
    else:
        into[:] = 0
    first, last = numbers.searchsorted([start // unit, (start + len(into)) // unit]).tolist()
    if first < last:
        units(first * unit, changed := np.empty((last - first) * unit, np.uint8))
        into.reshape(-1, unit)[numbers[first:last] - start // unit] = changed.reshape(-1, unit)


def _probes(raw: np.ndarray) -> Iterator[tuple[int, int, str]]:
    for start in range(0, len(raw), len(raw) // _PROBES):
        yield len(raw), start, digest_of(raw[start : start + _LARGEST_UNIT])


def _pieces(runs: Sequence[Run]) -> Iterator[Run]:
    return ((at, min(at + PIECE, stop)) for start, stop in runs for at in range(start, stop, PIECE))
