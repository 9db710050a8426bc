"""Reads a sealed recording as a stream, trusting nothing that a digest has not confirmed."""

import os
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property
from io import BufferedReader
from pathlib import Path

import h5py
import msgspec
import numpy as np

from golden.errors import DamagedError, GoldenError
from golden.model import FORMAT_VERSION, Case, Header
from golden.store.blobs import LARGE, BlobTable, digest_of
from golden.store.layout import INDEX, MAGIC, index_digest
from golden.store.source import Source

MAX_INFLATED = 1 << 30
_CASE = msgspec.json.Decoder(Case)


class Recording(Source):
    """A golden file. Iterate over its cases, or index it by case id; `array` gives a tensor's values."""

    def __init__(self, path: str | os.PathLike[str], fallback: Source | None = None) -> None:
        self.path, self.name, self.fallback = Path(path), os.fspath(path), fallback
        self._block: tuple[int, bytes] = (-1, b"")
        self._dataset: tuple[int, h5py.Dataset | None] = (-1, None)
        with ExitStack() as stack:
            self._raw = stack.enter_context(self._open())
            with self._guard():
                self._file = stack.enter_context(h5py.File(self.path, "r", locking=False, rdcc_nbytes=0))
                self._load_index()
            self.close = stack.pop_all().close

    def _open(self) -> BufferedReader:
        try:
            with self.path.open("rb") as file:
                start = file.read(64)
        except OSError as error:
            raise GoldenError(
                f"Cannot read {self.name}: {error.strerror}. Check the path, or record it first."
            ) from None
        if not start:
            raise GoldenError(f"{self.name} is empty. Restore it from a copy, or record it again.")
        if start.startswith(b"version https://git-lfs"):
            raise GoldenError(f"{self.name} is a Git LFS pointer, not the recording. Fetch it with `git lfs pull`.")
        if not b"\x89HDF\r\n\x1a\n".startswith(start[:8]):
            raise self._foreign()
        return self.path.open("rb")

    def _foreign(self) -> GoldenError:
        return GoldenError(f"{self.name} is not a golden recording. Name a file that `golden record` wrote.")

    @contextmanager
    def _guard(self) -> Iterator[None]:
        try:
            yield
        except (OSError, KeyError, ValueError, TypeError, IndexError, RuntimeError, zlib.error) as error:
            problem = "it is cut short" if "truncated file" in str(error) else f"it cannot be read ({error})"
            raise DamagedError(self.name, problem) from None

    def _load_index(self) -> None:
        attributes = self._file.attrs
        if attributes.get("format") != MAGIC:
            raise self._foreign()
        if (version := int(attributes["version"])) > FORMAT_VERSION:
            raise GoldenError(
                f"{self.name} uses format {version}, and this version reads up to {FORMAT_VERSION}. Upgrade golden."
            )
        index = {name: self._plain(name)[...] for name in INDEX}
        self.digest = index_digest(index)
        if self.digest.encode() != attributes["digest"]:
            raise DamagedError(self.name, "its index does not match its digest")
        self.header = msgspec.json.decode(index["header"].data, type=Header)
        self.ids = msgspec.json.decode(self._inflate(index["ids"].data), type=list[str])
        self._cases, self._blocks, self.blobs = index["cases"], index["blocks"], BlobTable(index["blobs"])
        # These two are contiguous, and a plain read of a small part is fifty times faster than h5py's.
        self._records_at, self._pool_at = (self._plain(name).id.get_offset() or 0 for name in ("records", "pool"))

    def _plain(self, name: str) -> h5py.Dataset:
        """A dataset that lies wholly in this file."""
        parts = name.split("/")
        for depth in range(len(parts)):
            if not isinstance(self._file.get("/".join(parts[: depth + 1]), getlink=True), h5py.HardLink):
                raise DamagedError(self.name, f"/{name} is missing or leads elsewhere")
        dataset = self._file[name]
        if dataset.is_virtual or dataset.external or dataset.id.get_create_plist().get_nfilters():
            raise DamagedError(self.name, f"/{name} leads outside the file")
        return dataset

    def _inflate(self, packed: bytes | memoryview) -> bytes:
        inflater = zlib.decompressobj()
        text = inflater.decompress(packed, MAX_INFLATED)
        if not inflater.eof:
            raise DamagedError(self.name, "a block of records is cut short or too large")
        return text

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def micros(self) -> np.ndarray:
        """What each case cost when it was recorded."""
        return self._cases[:, 3]

    def case(self, position: int) -> Case:
        block, start, length, _ = self._cases[position].tolist()
        if block != self._block[0]:
            with self._guard():
                digest, offset, size = self._blocks.item(block)
                self._raw.seek(self._records_at + offset)
                packed = self._raw.read(size)
                if digest_of(packed).encode() != digest:
                    raise DamagedError(self.name, "a block of records does not match its digest")
                self._block = block, self._inflate(packed)
        try:
            return _CASE.decode(self._block[1][start : start + length])
        except (msgspec.DecodeError, RecursionError) as error:
            raise DamagedError(self.name, f"case {self.ids[position]} cannot be read ({error})") from None

    @cached_property
    def positions(self) -> dict[str, int]:
        return {case_id: position for position, case_id in enumerate(self.ids)}

    def __contains__(self, case_id: str) -> bool:
        return case_id in self.positions

    def __getitem__(self, case_id: str) -> Case:
        if case_id not in self:
            raise GoldenError(f"{self.name} has no case {case_id!r}. List its cases with `golden show`.")
        return self.case(self.positions[case_id])

    def _fetch(self, place: int, length: int, start: int, into: np.ndarray) -> None:
        if length < LARGE:
            self._raw.seek(self._pool_at + place + start)
            self._raw.readinto(into.data)
            return
        with self._guard():
            if place != self._dataset[0]:
                self._dataset = place, self._plain(f"tensors/{place}")
            dataset = self._dataset[1]
            assert dataset is not None
            values = into.view(dataset.dtype)
            first = start // values.itemsize
            dataset.read_direct(values, np.s_[first : first + len(values)])

    def __enter__(self) -> "Recording":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
