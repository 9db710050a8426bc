"""Where cases and their blobs come from: a sealed recording, journals, or memory."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property, partial
from pathlib import Path
from typing import Protocol

import numpy as np
import xxhash

from golden.errors import DamagedError, GoldenError
from golden.model.dtypes import DTYPES
from golden.model.geometry import arrange, stored_count
from golden.model.recipes import generate
from golden.model.records import Case, Delta, Header, Tensor
from golden.store.blobs import PIECE, BlobTable, Bytes, digest_of
from golden.store.deltas import Fetch, rebuild, unit_of
from golden.support import free_memory

_WORTH_ASKING = 1 << 28


class Sink(Protocol):
    """Where running a call leaves its tensors and remarks: a journal, or a store in memory."""

    def put(self, raw: Bytes, digest: str | None = None) -> str: ...

    def note(self, text: str) -> None: ...


class Source(ABC):
    name: str
    blobs: BlobTable
    deltas: Mapping[str, Delta] = {}  # for those of its blobs that it must rebuild
    fallback: "Source | None" = None  # holds the blobs that a replay had no need to write again

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def case(self, position: int) -> Case: ...

    @abstractmethod
    def _fetch(self, place: int, length: int, start: int, into: np.ndarray) -> None:
        """Fill `into` from byte `start` of a blob."""

    def annex(self) -> tuple[Path, list[tuple[str, int, int]]] | None:
        """A file of large blobs that the writer may take over, and the digest, offset and length of each."""
        return None

    def __iter__(self) -> Iterator[Case]:
        return map(self.case, range(len(self)))

    def find(self, digest: str) -> tuple[int, int] | None:
        """The place and length of a blob that this source holds itself."""
        return self.blobs.find(digest)

    def lengths(self, digests: np.ndarray) -> np.ndarray:
        """The length of each blob, or -1 where it is not here."""
        return self.blobs.lengths(digests)

    def _locate(self, digest: str) -> tuple["Source", int, int]:
        if found := self.find(digest):
            return self, *found
        if self.fallback is None:
            raise DamagedError(self.name, "a tensor is missing")
        return self.fallback._locate(digest)

    def _fetcher(self, digest: str, place: int, length: int) -> Fetch:
        """For a blob that this source holds itself."""
        if (delta := self.deltas.get(digest)) is None:
            return partial(self._fetch, place, length)
        listed = (self.find(delta.numbers) or (0, 0))[1] // 8
        fetch_numbers, numbers = self._part(delta.numbers, listed * 8), np.empty(listed, "<i8")
        fetch_numbers(0, numbers.view(np.uint8))
        if not (np.diff(numbers.clip(-1, length), prepend=-1, append=length // unit_of(length)) > 0).all():
            raise DamagedError(self.name, "a tensor's parts are out of order")
        base = self._part(delta.base, length) if delta.base else None
        return partial(rebuild, base, numbers, self._part(delta.units, listed * unit_of(length)), unit_of(length))

    def _part(self, digest: str, length: int) -> Fetch:
        """It needs no check of its own, since the digest of the rebuilt blob covers it."""
        found = self.find(digest)
        if not found or found[1] != length:
            raise DamagedError(self.name, "a part of a tensor is missing")
        return partial(self._fetch, *found)

    def read(self, digest: str) -> np.ndarray:
        return self._read(digest, *self._locate(digest))

    def _read(self, digest: str, holder: "Source", place: int, length: int) -> np.ndarray:
        self._room_for(length)
        raw = np.empty(length, np.uint8)
        holder._fetcher(digest, place, length)(0, raw)
        holder._check(digest_of(raw), digest)
        return raw

    def pieces(self, digest: str, size: int = PIECE) -> Iterator[np.ndarray]:
        """A blob in constant memory. Each piece overwrites the one before; the last comes only if the digest holds.

        `size` is a multiple of 4,096.
        """
        holder, place, length = self._locate(digest)
        running, buffer = xxhash.xxh3_128(), np.empty(min(length, size), np.uint8)
        fetch = holder._fetcher(digest, place, length)
        for start in range(0, length, size):
            piece = buffer[: length - start]
            fetch(start, piece)
            running.update(piece.data)
            if start + size >= length:
                holder._check(running.hexdigest(), digest)
            yield piece

    def check(self, digest: str) -> None:
        """Read a blob only to see that it is there and whole."""
        deque(self.pieces(digest), maxlen=0)

    def _room_for(self, size: int) -> None:
        """Refuse a size that memory cannot hold. Linux would grant it, and then kill the process that uses it."""
        if size >= _WORTH_ASKING and size > (free := free_memory.available()):
            raise MemoryError(f"{self.name} has a tensor of {size / 1e9:.1f} GB, and {free / 1e9:.1f} GB are free")

    def _check(self, found: str, digest: str) -> None:
        if found != digest:
            raise DamagedError(self.name, "a tensor does not match its digest")

    def check_length(self, tensor: Tensor) -> int:
        return self._locate_tensor(tensor)[2]

    def _locate_tensor(self, tensor: Tensor) -> tuple["Source", int, int]:
        assert tensor.digest
        holder, place, length = self._locate(tensor.digest)
        if length != stored_count(tensor) * DTYPES[tensor.dtype].itemsize:
            raise DamagedError(self.name, "a tensor's shape does not fit its bytes")
        return holder, place, length

    def stored(self, tensor: Tensor, into: np.ndarray | None = None) -> np.ndarray:
        """The bytes of a tensor's elements in stored order, or of its one element where it is constant.

        A seeded input is generated in `into`, so that a huge one needs no second copy.
        """
        if tensor.digest is None:
            return np.frombuffer(bytes.fromhex(tensor.fill or ""), np.uint8)
        if tensor.recipe is None:
            return self._read(tensor.digest, *self._locate_tensor(tensor))
        count = stored_count(tensor)
        self._room_for(count * DTYPES[tensor.dtype].itemsize)
        with np.errstate(all="ignore"):
            raw = generate(tensor.recipe, tensor.dtype, count, into)
        if digest_of(raw) != tensor.digest:
            raise DamagedError(self.name, "a seeded input came out with other values than it was recorded with")
        return raw

    def array(self, tensor: Tensor) -> np.ndarray:
        """A tensor's values in its own shape, read-only. bfloat16 and float8 come as `ml_dtypes` types."""
        return self._arranged(tensor, DTYPES[tensor.dtype].values)

    def operands(self, tensor: Tensor) -> np.ndarray:
        """The same values for arithmetic, where a wider type will do."""
        return self._arranged(tensor, DTYPES[tensor.dtype].operands)

    def widest(self, tensor: Tensor) -> np.ndarray:
        """The same values, with floats in the widest type of their kind."""
        values, dtype = self.operands(tensor), DTYPES[tensor.dtype]
        return values.astype(np.complex128 if dtype.is_complex else np.float64) if dtype.eps else values

    def _arranged(self, tensor: Tensor, decode: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        if tensor.blank:
            raise GoldenError(f"{self.name} has only the geometry of this tensor. Choose one that has values.")
        values = decode(self.stored(tensor))
        return np.broadcast_to(values[0], tensor.shape) if tensor.fill else arrange(values, tensor)


class IndexedSource(Source):
    """Cases with their ids and header, as judging needs them."""

    header: Header
    ids: list[str]

    @abstractmethod
    def reopened(self) -> "IndexedSource":
        """A copy with files of its own, since a forked process shares its place in each file with the others."""

    def __len__(self) -> int:
        return len(self.ids)

    @cached_property
    def positions(self) -> dict[str, int]:
        return {case_id: position for position, case_id in enumerate(self.ids)}

    def __contains__(self, case_id: str) -> bool:
        return case_id in self.positions

    def __getitem__(self, case_id: str) -> Case:
        if case_id not in self:
            raise GoldenError(f"{self.name} has no case {case_id!r}. List its cases with `golden show`.")
        return self.case(self.positions[case_id])
