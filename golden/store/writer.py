"""The only code that writes HDF5."""

from __future__ import annotations

import os
import zlib
from array import array
from collections.abc import Iterable, Sequence
from pathlib import Path

import msgspec
import numpy as np
from msgspec.structs import replace

from golden.errors import DamagedError
from golden.model.dtypes import DTYPES
from golden.model.records import FORMAT_VERSION, Call, Case, Delta, Header, Outcome
from golden.store import limits, zero_copy
from golden.store.blobs import BLOB_ROW, BLOCK, LARGE, PIECE, digest_of, nonzero_runs
from golden.store.layout import BLOCK_ROW, CASE_COLUMNS, MAGIC, index_digest
from golden.store.source import Source
from golden.store.validation import Invalid, check_case
from golden.support import slow

_DTYPE_CODES = {name: bytes([code]) for code, name in enumerate(DTYPES)}
_NEED = np.dtype([("digest", "S32"), ("dtype", "u1")])


def write(path: Path, header: Header, cases: Iterable[Case], sources: Sequence[Source]) -> int:
    """Write a new file and return its number of cases. `Staging` moves it into place.

    Blobs come from the first of `sources` that has them.
    """
    records = _Records()
    for case in cases:
        records.add(case)
    records.close_block()
    used = {key: value for key, value in header.environments.items() if key in records.environments}
    blobs = _Blobs(_first_uses(np.frombuffer(records.needs, _NEED)), sources)
    header = replace(header, environments=used, random_cases=records.random_cases, deltas=blobs.deltas)
    tables = {
        "header": np.frombuffer(msgspec.json.encode(header), np.uint8),
        "ids": np.frombuffer(zlib.compress(msgspec.json.encode(list(records.ids)), 1), np.uint8),
        "cases": np.array(records.rows, "<i8").reshape(-1, len(CASE_COLUMNS)),
        "blocks": np.array(records.blocks, BLOCK_ROW),
        "records": np.frombuffer(records.compressed, np.uint8),
        "blobs": blobs.rows[np.argsort(blobs.rows["digest"])],
    }
    del records

    annex = sources[0].annex() if sources else None
    slots = blobs.slots(annex[1]) if annex else []
    is_linked = bool(annex and slots and zero_copy.link(annex[0], path))
    frame = path.with_suffix(".frame") if is_linked else path
    with _create(frame) as file:
        tensors = file.create_group("tensors")
        is_adopted = is_linked and zero_copy.reserve(tensors, slots)
        blobs.write(file, tensors)
        for name, table in tables.items():
            file[name] = table
        # Fixed-length strings: the heap behind variable ones has no checksum, and damage there can hang HDF5.
        file.attrs.update(format=np.bytes_(MAGIC), version=FORMAT_VERSION, digest=np.bytes_(index_digest(tables)))
    if is_adopted:
        zero_copy.wrap(path, frame, sum(slots[-1][2:]))
        frame.unlink()
    else:
        frame.replace(path)
    return len(tables["cases"])


def _create(path: Path) -> slow.h5py.File:
    access = slow.h5py.h5p.create(slow.h5py.h5p.FILE_ACCESS)
    access.set_libver_bounds(slow.h5py.h5f.LIBVER_V110, slow.h5py.h5f.LIBVER_V110)
    # With either cache on, a full disk makes HDF5 crash at close instead of raising.
    access.set_cache(0, 1, 0, 1.0)
    access.set_sieve_buf_size(0)
    creation = slow.h5py.h5p.create(slow.h5py.h5p.FILE_CREATE)
    creation.set_obj_track_times(False)
    return slow.h5py.File(slow.h5py.h5f.create(os.fsencode(path), slow.h5py.h5f.ACC_TRUNC, fapl=access, fcpl=creation))


def storable(case: Case) -> tuple[Case, bytes]:
    """The case and its JSON, as the reader accepts them. One case past a limit must not cost the whole file."""
    try:
        check_case(case)
        if len(line := msgspec.json.encode(case)) > limits.MAX_CASE_BYTES:
            raise Invalid(f"has more than {limits.MAX_CASE_BYTES >> 20} MiB of values that are not tensors")
    except Invalid as error:
        call, outcome = case.call, case.outcome
        # An error stays one, because a case that the golden skipped never fails.
        reason = None if outcome.error else f"it cannot be stored, because it {error}"
        case = Case(
            case.id,
            Call(
                call.op if call.name.strip("_") else "unnamed",
                source=call.source,
                code=call.code,
                module=call.module,
            ),
            Outcome(error=outcome.error or None, skipped=reason, environment=outcome.environment),
        )
        line = msgspec.json.encode(case)
    return case, line


class _Records:
    """Cases as lines of JSON, compressed in blocks."""

    def __init__(self) -> None:
        self.ids: dict[str, None] = {}
        self.rows = array("q")
        self.blocks: list[tuple[str, int, int]] = []
        self.compressed = bytearray()
        self.needs = bytearray()
        self.environments: set[str] = set()
        self.random_cases = 0
        self._block = bytearray()

    def add(self, case: Case) -> None:
        while len(case.id) > limits.MAX_ID_LENGTH or case.id in self.ids:
            case = replace(case, id=f"{case.id[: limits.MAX_ID_LENGTH - 17]}+{digest_of(case.id.encode())[:16]}")
        case, line = storable(case)
        self.rows.extend((len(self.blocks), len(self._block), len(line), case.outcome.micros))
        self._block += line + b"\n"
        self.ids[case.id] = None
        self.environments.add(case.outcome.environment)
        self.random_cases += case.call.random
        for digest, dtype in case.blobs():
            self.needs += digest.encode() + _DTYPE_CODES[dtype]
        if len(self._block) >= limits.BLOCK_BYTES:
            self.close_block()

    def close_block(self) -> None:
        if self._block:
            packed = zlib.compress(self._block, 1)
            self.blocks.append((digest_of(packed), len(self.compressed), len(packed)))
            self.compressed += packed
            self._block.clear()


def _first_uses(needs: np.ndarray) -> np.ndarray:
    """Each blob once, in the order of first use, so that a replay reads the file from front to back."""
    return needs[np.sort(np.unique(needs["digest"], return_index=True)[1])]


def _with_deltas(needs: np.ndarray, sources: Sequence[Source]) -> tuple[np.ndarray, dict[str, Delta]]:
    """The needs with the parts of those that stay deltas, and these.

    A base that no case needs stays out of the file, and no part of a delta is a delta itself.
    """
    known = {digest: delta for source in sources for digest, delta in source.deltas.items()}
    if not known:
        return needs, {}
    involved = np.array([*known, *(delta.base for delta in known.values())], "S32")
    needed = dict.fromkeys(map(bytes.decode, needs["digest"][np.isin(needs["digest"], involved)].tolist()))
    usable = [digest for digest in needed if digest in known and (not (base := known[digest].base) or base in needed)]
    parts = {blob for digest in usable for blob in known[digest].blobs}
    deltas = {digest: known[digest] for digest in usable[: limits.MAX_DELTAS] if digest not in parts}
    added = [(blob, _DTYPE_CODES["uint8"][0]) for delta in deltas.values() for blob in delta.blobs]
    return _first_uses(np.concatenate([needs, np.array(added, _NEED)])), deltas


class _Blobs:
    """The blobs that a file needs: where each comes from, and where it goes."""

    def __init__(self, needs: np.ndarray, sources: Sequence[Source]) -> None:
        needs, self.deltas = _with_deltas(needs, sources)
        lengths, holders = np.full(len(needs), -1), np.zeros(len(needs), np.int32)
        for number, source in enumerate(sources):
            lacking = lengths < 0
            lengths[lacking], holders[lacking] = source.lengths(needs["digest"][lacking]), number
        if (lengths < 0).any():
            raise DamagedError(sources[0].name, "a tensor is missing")
        self._holders, self._sources = holders, sources
        rows = self.rows = np.empty(len(needs), BLOB_ROW)
        rows["digest"], rows["length"] = needs["digest"], lengths
        small = self._small = lengths < LARGE
        rows["place"][small] = np.cumsum(lengths[small]) - lengths[small]
        rows["place"][~small] = np.arange(np.count_nonzero(~small))
        natives = [np.dtype(dtype.native) for dtype in DTYPES.values()]
        self._large = {  # by digest: the dataset's name and type, and the row
            rows["digest"][row].decode(): (str(number), natives[needs["dtype"][row]], row)
            for number, row in enumerate(np.flatnonzero(~small))
        }

    def slots(self, annexed: list[tuple[str, int, int]]) -> list[zero_copy.Slot]:
        """Empty unless each blob of the annex is needed once, and it outweighs the cost of copying the pool twice."""
        is_most = 2 * sum(length for *_, length in annexed) > self.rows["length"][self._small].sum()
        needed = {digest for digest, *_ in annexed if digest in self._large}
        if not is_most or len(needed) < len(annexed):
            return []
        return [(*self._large[digest][:2], offset, length) for digest, offset, length in annexed]

    def write(self, file: slow.h5py.File, tensors: slow.h5py.Group) -> None:
        """All but those that `tensors` has already."""
        rows, small = self.rows, self._small
        pooled = zip(rows["digest"][small], self._holders[small], strict=True)
        pool = file.create_dataset("pool", (int(rows["length"][small].sum()),), np.uint8)
        _write_pool(pool, (self._sources[holder].read(digest.decode()) for digest, holder in pooled))
        for digest, (name, native, row) in self._large.items():
            if name not in tensors and digest not in self.deltas:
                shape, chunks = (rows["length"][row] // native.itemsize,), (BLOCK // native.itemsize,)
                dataset = tensors.create_dataset(name, shape, native, chunks=chunks)
                _write_large(dataset, self._sources[self._holders[row]].pieces(digest))


def _write_pool(pool: slow.h5py.Dataset, blobs: Iterable[np.ndarray]) -> None:
    pending, written, total = bytearray(), 0, len(pool)
    for blob in blobs:
        pending += blob.data
        if len(pending) >= PIECE or written + len(pending) == total:
            pool[written : written + len(pending)] = np.frombuffer(pending, np.uint8)
            pending, written = bytearray(), written + len(pending)


def _write_large(dataset: slow.h5py.Dataset, pieces: Iterable[np.ndarray]) -> None:
    """Write a blob but for its blocks of zeros. A chunk that is never written reads as zeros and takes no room."""
    dtype = dataset.dtype
    for number, piece in enumerate(pieces):
        for start, stop in nonzero_runs(piece):
            first = (number * PIECE + start) // dtype.itemsize
            dataset[first : first + (stop - start) // dtype.itemsize] = piece[start:stop].view(dtype)
