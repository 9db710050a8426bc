"""The append-only file that every process writes first. Unlike HDF5, it stays readable when its writer is killed."""

import os
import struct
import threading
from array import array
from collections import defaultdict
from collections.abc import Sequence
from enum import IntEnum
from pathlib import Path
from typing import TypeVar

import msgspec
import numpy as np
from msgspec.structs import replace

from golden.errors import GoldenError
from golden.model import Backward, Call, Case, Environment, Outcome, Tensor
from golden.store.blobs import BLOB_ROW, LARGE, BlobTable, Bytes, digest_of, nonzero_runs
from golden.store.source import Source

T = TypeVar("T")
_HEAD = struct.Struct("<Bqq")  # kind, case number, payload length
_FILE_SHIFT = 48  # a place is a journal's index above an offset in it


class Frame(IntEnum):
    BLOB = 1  # a digest, then bytes
    CALL = 2  # starts a case, or replaces the one with its number
    OUTCOME = 3
    BACKWARD = 4
    DROP = 5  # the call turned out not to be a case
    ENVIRONMENT = 6
    NOTE = 7
    END = 8  # with the reason, if it is early


class JournalFull(GoldenError):
    pass


class Journal:
    """Each frame reaches the operating system before its method returns. Blobs ride along with the next frame."""

    def __init__(self, path: Path, known: Source | None = None) -> None:
        self.path = path
        self.size = 0
        self.limit = float("inf")
        self._known = known
        self._file = path.open("xb", buffering=0)
        self._pending = bytearray()
        self._seen: set[int] = set()
        self._lock = threading.RLock()

    def put(self, raw: Bytes, digest: str | None = None) -> str:
        digest = digest or digest_of(raw)
        key = int(digest, 16)
        if key in self._seen or (self._known is not None and self._known.blobs.find(digest)):
            return digest
        with self._lock:
            runs = list(nonzero_runs(np.frombuffer(raw, np.uint8))) if len(raw) >= LARGE else None
            self._charge(len(raw) if runs is None else sum(stop - start for start, stop in runs))
            self._pending += _HEAD.pack(Frame.BLOB, 0, len(digest) + len(raw)) + digest.encode()
            if runs is None:
                self._pending += memoryview(raw)  # type: ignore[arg-type]
            else:
                self._flush()
                base = self._file.tell()
                for start, stop in runs:
                    self._file.seek(base + start)
                    self._write(raw[start:stop])
                self._file.seek(base + len(raw))
            self._seen.add(key)
        return digest

    def start(self, number: int, call: Call) -> None:
        self._frame(Frame.CALL, number, call)

    def finish(self, number: int, case_id: str, outcome: Outcome) -> None:
        self._frame(Frame.OUTCOME, number, (case_id, outcome))

    def add(self, number: int, case: Case) -> None:
        with self._lock:
            self._frame(Frame.CALL, number, case.call, flush=False)
            self.finish(number, case.id, case.outcome)

    def add_backward(self, number: int, backward: Backward, gradients: dict[int, Tensor]) -> None:
        self._frame(Frame.BACKWARD, number, (backward, gradients))

    def drop(self, number: int) -> None:
        self._frame(Frame.DROP, number, None)

    def add_environment(self, environment: Environment) -> str:
        key = digest_of(msgspec.json.encode(environment))[:8]
        self._frame(Frame.ENVIRONMENT, 0, (key, environment))
        return key

    def note(self, text: str) -> None:
        self._frame(Frame.NOTE, 0, text)

    def end(self, incomplete: str | None = None) -> None:
        try:
            self._frame(Frame.END, 0, incomplete)
        finally:
            self.close()

    def close(self) -> None:
        self._file.close()
        self._seen.clear()

    def _charge(self, size: int) -> None:
        if self.size + size > self.limit:
            raise JournalFull(f"it passed the size limit of {self.limit / 1e9:g} GB")
        self.size += size

    def _frame(self, kind: Frame, number: int, record: object, flush: bool = True) -> None:
        payload = msgspec.json.encode(record)
        with self._lock:
            if kind is Frame.CALL:
                self._charge(len(payload))
            self._pending += _HEAD.pack(kind, number, len(payload)) + payload
            if flush:
                self._flush()

    def _flush(self) -> None:
        pending, self._pending = self._pending, bytearray()
        self._write(pending)

    def _write(self, raw: Bytes) -> None:
        if self._file.closed:
            raise JournalFull("its journal could not be written")
        try:
            rest = memoryview(raw)  # type: ignore[arg-type]
            while rest:
                rest = rest[self._file.write(rest) :]
        except BaseException as error:
            self.close()  # nothing may follow a torn frame
            if isinstance(error, OSError):
                raise JournalFull(f"its journal could not be written ({error.strerror})") from None
            raise


class Journals(Source):
    """The finished cases of one or more journals, in the order of their numbers. A later frame wins."""

    def __init__(self, paths: Sequence[Path], fallback: Source | None = None) -> None:
        self.name = "the journal"
        self.fallback = fallback
        self.environments: dict[str, Environment] = {}
        self.notes: list[str] = []
        self.endings: list[str | None] = []
        self._files = [path.open("rb") for path in paths]
        self._calls, self._outcomes = array("q"), array("q")  # places by case number, -1 for none
        self._backward: defaultdict[int, list[int]] = defaultdict(list)
        found = bytearray()
        for index in range(len(paths)):
            self._scan(index, found)
        rows = np.frombuffer(found, BLOB_ROW)
        self.blobs = BlobTable(rows[np.argsort(rows["digest"])])
        started, finished = np.array(self._calls) >= 0, np.array(self._outcomes) >= 0
        self.numbers = np.flatnonzero(started & finished)
        self.in_flight = [self._decode(self._calls[number], Call) for number in np.flatnonzero(started & ~finished)]

    def _scan(self, index: int, blobs: bytearray) -> None:
        file, base, offset = self._files[index], index << _FILE_SHIFT, 0
        size, blob_row = os.fstat(file.fileno()).st_size, struct.Struct("<32sqq")
        while offset + _HEAD.size <= size:
            file.seek(offset)
            head = file.read(_HEAD.size + 32)
            kind, number, length = _HEAD.unpack_from(head)
            place, offset = base + offset, offset + _HEAD.size + length
            if offset > size or not Frame.BLOB <= kind <= Frame.END:
                return  # the writer died here
            if kind == Frame.BLOB:
                blobs += blob_row.pack(head[_HEAD.size :], place + len(head), length - 32)
            else:
                self._index(kind, number, place)

    def _index(self, kind: int, number: int, place: int) -> None:
        if kind == Frame.CALL:
            if number >= len(self._calls):
                room = array("q", [-1]) * (number + 1024 - len(self._calls))
                self._calls += room
                self._outcomes += room
            self._calls[number], self._outcomes[number] = place, -1
            self._backward.pop(number, None)
        elif kind == Frame.OUTCOME:
            self._outcomes[number] = place
        elif kind == Frame.BACKWARD:
            self._backward[number].append(place)
        elif kind == Frame.DROP:
            self._calls[number] = -1
        elif kind == Frame.ENVIRONMENT:
            key, environment = self._decode(place, tuple[str, Environment])
            self.environments[key] = environment
        elif kind == Frame.NOTE:
            self.notes.append(self._decode(place, str))
        else:
            self.endings.append(msgspec.json.decode(self._payload(place)))

    def _payload(self, place: int) -> bytes:
        file = self._files[place >> _FILE_SHIFT]
        file.seek(place & ((1 << _FILE_SHIFT) - 1))
        return file.read(_HEAD.unpack(file.read(_HEAD.size))[2])

    def _decode(self, place: int, kind: type[T]) -> T:
        return msgspec.json.decode(self._payload(place), type=kind)

    def __len__(self) -> int:
        return len(self.numbers)

    def case(self, position: int) -> Case:
        return self.numbered(self.numbers[position])

    def numbered(self, number: int) -> Case:
        call = self._decode(self._calls[number], Call)
        case_id, outcome = _OUTCOME.decode(self._payload(self._outcomes[number]))
        for index, place in enumerate(self._backward.get(number, ())):
            backward, gradients = _BACKWARD.decode(self._payload(place))
            call = replace(call, backward=(*call.backward, backward))
            outcome.tensors.update({f"grad.{index}.{slot}": gradient for slot, gradient in gradients.items()})
        return Case(case_id, call, outcome)

    def _fetch(self, place: int, length: int, start: int, into: np.ndarray) -> None:
        file = self._files[place >> _FILE_SHIFT]
        file.seek((place & ((1 << _FILE_SHIFT) - 1)) + start)
        file.readinto(into.data)

    def __enter__(self) -> "Journals":
        return self

    def __exit__(self, *exception: object) -> None:
        for file in self._files:
            file.close()


_OUTCOME = msgspec.json.Decoder(tuple[str, Outcome])
_BACKWARD = msgspec.json.Decoder(tuple[Backward, dict[int, Tensor]])
