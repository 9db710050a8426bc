"""Reads a sealed recording as a stream, trusting nothing that a digest has not confirmed."""

import os
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import lru_cache, partial
from io import BufferedReader, FileIO
from pathlib import Path

import h5py
import msgspec
import numpy as np

from golden.errors import DamagedError, GoldenError
from golden.model.records import FORMAT_VERSION, Case, Header, Way, decoder
from golden.store import hdf5, limits
from golden.store.blobs import LARGE, READ_AHEAD, BlobTable, digest_of
from golden.store.layout import INDEX, MAGIC, check_index, index_digest
from golden.store.source import IndexedSource
from golden.store.validation import Invalid, check_case, check_header

_CASE = decoder(Case)


class Recording(IndexedSource):
    """A golden file. Iterate over its cases, or index it by case id; `array` gives a tensor's values."""

    def __init__(self, path: str | os.PathLike[str], *, may_be_light: bool = False) -> None:
        self.path, self.name = Path(path), os.fspath(path)
        self._block: tuple[int, bytes] = (-1, b"")
        with ExitStack() as stack:
            self._raw = stack.enter_context(self._open())
            with self._guard():
                # By the open file, not its path: HDF5 then takes no lock, and a rename cannot mix two versions.
                self._file = stack.enter_context(h5py.File(self._raw, "r", rdcc_nbytes=0))
                self._load_index()
            self._dataset = lru_cache(2)(partial(hdf5.large, self._file))  # a delta reads from two in turn
            if self.header.way is Way.LIGHT and not may_be_light:
                raise GoldenError(
                    f"{self.name} is a light recording, which holds sketches and no tensors. "
                    "Compare it with another through `golden diff`, or record without --light."
                )
            self.close = stack.pop_all().close

    def _open(self) -> BufferedReader:
        try:
            if self.path.exists() and not self.path.is_file():  # reading a pipe could wait for ever
                raise GoldenError(f"{self.name} is not a file. Name a file that `golden record` wrote.")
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
        if not hdf5.has_signature(self.path):
            raise self._foreign()
        return BufferedReader(FileIO(self.path), READ_AHEAD)

    def _foreign(self) -> GoldenError:
        return GoldenError(f"{self.name} is not a golden recording. Name a file that `golden record` wrote.")

    @contextmanager
    def _guard(self) -> Iterator[None]:
        try:
            yield
        except Invalid as error:
            raise DamagedError(self.name, f"it {error}") from None
        except (OSError, LookupError, ValueError, TypeError, OverflowError, RuntimeError, zlib.error) as error:
            problem = "it is cut short" if "truncated file" in str(error) else f"it cannot be read ({error})"
            raise DamagedError(self.name, problem) from None

    def _load_index(self) -> None:
        if hdf5.attribute(self._file, "format") != MAGIC:
            raise self._foreign()
        version = hdf5.attribute(self._file, "version")
        if not isinstance(version, int) or version < 1:
            raise Invalid("has no format version")
        if version > FORMAT_VERSION:
            raise GoldenError(
                f"{self.name} uses format {version}, and this version reads up to {FORMAT_VERSION}. Upgrade golden."
            )
        size = os.fstat(self._raw.fileno()).st_size
        index = {name: self._table(name, row, size) for name, row in INDEX.items()}
        self.digest = index_digest(index)
        if self.digest.encode() != hdf5.attribute(self._file, "digest"):
            raise Invalid("has an index that does not match its digest")
        self._records_at, records = hdf5.extent(self._file, "records", np.dtype("u1"), size)
        self._pool_at, pool = hdf5.extent(self._file, "pool", np.dtype("u1"), size)
        check_index(index, records, pool)
        self._cases, self._blocks, self.blobs = index["cases"], index["blocks"], BlobTable(index["blobs"])
        self.header = msgspec.json.decode(index["header"].data, type=Header)
        check_header(self.header, len(self._cases))
        self.deltas = self.header.deltas
        most = 2 + len(self._cases) * (6 * limits.MAX_ID_LENGTH + 3)  # JSON takes up to six bytes for a character
        self.ids = msgspec.json.decode(_inflate(index["ids"].data, most), type=list[str])
        if not len(self._cases) == len(self.ids) == len(set(self.ids)):
            raise Invalid("does not have one id for each case")

    def _table(self, name: str, row: np.dtype, size: int) -> np.ndarray:
        """Read a small dataset straight from the file, which is fifty times faster than through h5py."""
        offset, count = hdf5.extent(self._file, name, row, size)
        self._raw.seek(offset)
        return np.frombuffer(self._raw.read(count * row.itemsize), row)

    def reopened(self) -> "Recording":
        other = Recording(self.path, may_be_light=True)
        other.name = self.name
        return other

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
                    raise Invalid("has a block of records that does not match its digest")
                self._block = block, _inflate(packed, limits.BLOCK_BYTES + limits.MAX_CASE_BYTES + 1)
        try:
            case = _CASE.decode(self._block[1][start : start + length])
            check_case(case)
            if case.id != self.ids[position]:
                raise Invalid("has another id in the index")
        except (ValueError, msgspec.DecodeError, RecursionError) as error:
            problem = error if isinstance(error, Invalid) else f"cannot be read ({error!s:.200})"
            raise DamagedError(self.name, f"case {self.ids[position]:.200} {problem}") from None
        return case

    def _fetch(self, place: int, length: int, start: int, into: np.ndarray) -> None:
        if length < LARGE:
            self._raw.seek(self._pool_at + place + start)
            self._raw.readinto(into.data)
            return
        with self._guard():
            dataset = self._dataset(place, length)
            values = into.view(dataset.dtype)
            first = start // values.itemsize
            dataset.read_direct(values, np.s_[first : first + len(values)])

    def __enter__(self) -> "Recording":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def _inflate(packed: bytes | memoryview, most: int) -> bytes:
    inflater = zlib.decompressobj()
    text = inflater.decompress(packed, most + 1)
    if not inflater.eof or len(text) > most:
        raise Invalid(f"has compressed records that are cut short or unpack to more than {most:,} bytes")
    return text
