"""The append-only file that every process writes first. Unlike HDF5, it stays readable when its writer is killed."""

import copy
import struct
import threading
from array import array
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from io import BufferedReader, FileIO
from pathlib import Path
from typing import Annotated, TypeVar

import msgspec
import numpy as np
from msgspec.structs import replace

from golden.errors import DamagedError, GoldenError
from golden.model.labels import Label
from golden.model.records import Backward, Call, Case, Delta, Environment, Outcome, Tensor, decoder
from golden.store.blobs import ANNEX_START, BLOB_ROW, LARGE, READ_AHEAD, BlobTable, Bytes, digest_of, nonzero_runs
from golden.store.deltas import Base, Bases, Run
from golden.store.frames import DIGEST_LENGTH, HEAD, Frame, frame, frames, payload_at
from golden.store.limits import MAX_CASES, MAX_DELTAS
from golden.store.source import Source

T = TypeVar("T")
_FILE_SHIFT = 48  # a place is a journal's index above an offset in it
_OFFSET_MASK = (1 << _FILE_SHIFT) - 1
_OPEN_FILES = 64  # every crash adds a journal, and a process may hold few files open
_BLOB_ROW = struct.Struct("<32sqq")


class RunStopped(GoldenError):
    """Its finished cases are worth keeping."""


class JournalFull(GoldenError):
    """The message completes "capture stopped because ..."."""

    def stopped_run(self) -> RunStopped:
        return RunStopped(
            f"The run stopped because {self}. Free some disk space, then run it again or use `golden recover`."
        )


class Journal:
    """Each frame reaches the operating system before its method returns. Blobs ride along with the next frame."""

    def __init__(self, path: Path, known: Source | None = None, with_annex: bool = False) -> None:
        """With an annex, large blobs go into a second file, which sealing can take over without a copy."""
        self.path = path
        self.size = 0
        self.limit = float("inf")
        self.known = known
        self.last_started = 0  # the highest number of a call so far
        self._file = path.open("xb", buffering=0)
        self._annex = annex_of(path).open("xb+", buffering=0) if with_annex else None
        self._bases = Bases(self._annex) if self._annex else None
        self._deltas: set[str] = set()
        self._pending = bytearray()
        self._seen: set[int] = set()
        self._lock = threading.RLock()
        self._writing = _Writing(self._file, self.close)

    def put(self, raw: Bytes, digest: str | None = None, *, whole: bool = False) -> str:
        """With an annex, a large blob may be kept as a delta, unless it must be `whole`."""
        digest = digest or digest_of(raw)
        key = int(digest, 16)
        if key in self._seen or (self.known is not None and self.known.find(digest)):
            return digest
        with self._lock:
            if key in self._seen:  # another thread stored it while this one waited
                return digest
            if len(raw) < LARGE:
                self._charge(len(raw))
                head = frame(Frame.BLOB, 0, digest.encode(), len(raw))
                # In one step, so that Ctrl-C cannot leave a head without its bytes.
                self._pending += head + memoryview(raw)  # type: ignore[arg-type]
            else:
                values = np.frombuffer(raw, np.uint8)
                runs = list(nonzero_runs(values))
                if whole or not self._put_delta(values, digest, runs):
                    self._put_large(values, digest, runs)
            self._seen.add(key)
        return digest

    def _put_delta(self, raw: np.ndarray, digest: str, runs: list[Run]) -> bool:
        if not self._bases or len(self._deltas) == MAX_DELTAS:
            return False
        with self._writing:
            changes = self._bases.changes(raw, runs)
        if not changes:
            return False
        delta = Delta(self.put(changes.numbers, whole=True), self.put(changes.units, whole=True), changes.base)
        if not self._deltas.isdisjoint(delta.blobs):  # no reader follows a chain
            return False
        self._frame(Frame.DELTA, 0, (digest, len(raw), delta), flush=False)
        self._deltas.add(digest)
        return True

    def _put_large(self, raw: np.ndarray, digest: str, runs: list[Run]) -> None:
        self._charge(sum(stop - start for start, stop in runs))
        if self._annex and self._bases and runs == [(0, len(raw))]:
            with self._writing:
                offset = self._annex.seek(max(self._annex.tell(), ANNEX_START))
                _write(self._annex, raw)
            self._frame(Frame.ANNEXED, 0, (digest, offset, len(raw)), flush=False)
            self._bases.add(raw, Base(digest, offset))
        else:
            self._flush(frame(Frame.BLOB, 0, digest.encode(), len(raw)), raw, runs)

    def holds(self, digest: str) -> bool:
        return int(digest, 16) in self._seen

    def writing(self) -> "_Writing":
        """A block that writes beside the journal, and fails as the journal would."""
        return self._writing

    def start(self, number: int, call: Call) -> None:
        self.last_started = max(self.last_started, number)
        self._frame(Frame.CALL, number, call)

    def announce(self, number: int, case_id: str) -> None:
        """Say which case is about to run, in case it ends the process."""
        self._frame(Frame.RUNNING, number, case_id)

    def finish(self, number: int, case_id: str, outcome: Outcome) -> None:
        self._frame(Frame.OUTCOME, number, (case_id, outcome))

    def add(self, number: int, case: Case) -> None:
        with self._lock:
            self._frame(Frame.CALL, number, case.call, flush=False)
            self.finish(number, case.id, case.outcome)

    def add_backward(self, number: int, backward: Backward, gradients: dict[int, Tensor]) -> None:
        self._frame(Frame.BACKWARD, number, (backward, gradients))

    def attach(self, number: int, attachment: bytes) -> None:
        self._frame(Frame.ATTACHED, number, attachment, flush=False)

    def drop(self, number: int) -> None:
        self._frame(Frame.DROP, number, None)

    def add_environment(self, environment: Environment) -> str:
        key = digest_of(msgspec.json.encode(environment))[:8]
        self._frame(Frame.ENVIRONMENT, 0, (key, environment))
        return key

    def note(self, text: str) -> None:
        self._frame(Frame.NOTE, 0, text)

    def count_repeats(self, count: int) -> None:
        self._frame(Frame.REPEATS, 0, count)

    def hand_over(self, rerun: Iterable[int], incomplete: str | None) -> None:
        """Say all that another process needs to take over the cases so far. The file stays open."""
        self._frame(Frame.RERUN, 0, list(rerun), flush=False)
        self._frame(Frame.END, 0, incomplete)

    def end(self, incomplete: str | None = None) -> None:
        try:
            self._frame(Frame.END, 0, incomplete)
        finally:
            self.close()

    def close(self) -> None:
        self._file.close()
        if self._annex:
            self._annex.close()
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
            else:  # never refused, since it completes a case or the journal
                self.size += len(payload)
            self._pending += frame(kind, number, payload)
            if flush:
                self._flush()

    def _flush(self, head: bytes = b"", blob: Bytes = b"", runs: Sequence[Run] = ()) -> None:
        """Write what is pending, and then any large blob, whose zeros become holes in the file."""
        with self._writing:
            pending, self._pending = self._pending + head if head else self._pending, bytearray()
            _write(self._file, pending)
            if head:
                base = self._file.tell()
                for start, stop in runs:
                    self._file.seek(base + start)
                    _write(self._file, blob[start:stop])
                self._file.seek(base + len(blob))


class _Writing:
    """Nothing may follow a torn write, so whatever interrupts one, Ctrl-C too, closes the journal."""

    def __init__(self, file: FileIO, close: Callable[[], None]) -> None:
        self._file, self._close = file, close

    def __enter__(self) -> None:
        if self._file.closed:
            raise JournalFull("its journal could not be written")

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error:
            self._close()
        if isinstance(error, OSError):
            raise JournalFull(f"its journal could not be written ({error.strerror})") from None


def _write(file: FileIO, raw: Bytes) -> None:
    rest = memoryview(raw)  # type: ignore[arg-type]
    while rest:
        rest = rest[file.write(rest) :]


def annex_of(journal: Path) -> Path:
    return journal.with_suffix(".annex")


class Journals(Source):
    """The finished cases of one or more journals, in the order of their numbers. A later frame wins."""

    def __init__(self, paths: Sequence[Path], fallback: Source | None = None) -> None:
        self.name = "the journal"
        self.fallback = fallback
        self.environments: dict[str, Environment] = {}
        self.notes: list[str] = []
        self.repeats = 0
        self.deltas: dict[str, Delta] = {}
        self.rerun: set[int] = set()
        self.endings: list[str | None] = []
        self.running: dict[int, str] = {}  # by number, the ids of cases that workers took up and never finished
        self._paths = [*paths, *map(annex_of, paths)]
        self._annexed: list[tuple[str, int, int]] = []
        self._announced: dict[str, int] = {}  # for each of those, the place of the frame that names it
        self._files: dict[int, BufferedReader] = {}
        self._calls, self._outcomes = array("q"), array("q")  # places by case number, -1 for none
        self._backward: defaultdict[int, list[int]] = defaultdict(list)
        self._attached: dict[int, int] = {}
        found = bytearray()
        for index in range(len(paths)):
            self._scan(index, found)
        rows = np.frombuffer(found, BLOB_ROW)
        self.blobs = BlobTable(rows[np.argsort(rows["digest"])])
        started, finished = np.array(self._calls) >= 0, np.array(self._outcomes) >= 0
        self.numbers = np.flatnonzero(started & finished)
        self.in_flight = [self._decode(self._calls[number], _CALL) for number in np.flatnonzero(started & ~finished)]

    def _scan(self, index: int, blobs: bytearray) -> None:
        for kind, number, offset, length, payload in frames(self._file(index)):
            place = index << _FILE_SHIFT | offset
            if kind == Frame.BLOB:
                blobs += _BLOB_ROW.pack(payload, place + HEAD.size + DIGEST_LENGTH, length - DIGEST_LENGTH)
                continue
            try:
                if kind == Frame.ANNEXED:
                    digest, start, size = _ANNEXED.decode(payload)
                    blobs += _BLOB_ROW.pack(
                        digest.encode(), (index + len(self._paths) // 2) << _FILE_SHIFT | start, size
                    )
                    self._annexed.append((digest, start, size))
                    self._announced[digest] = place
                elif kind == Frame.DELTA:
                    digest, size, delta = _DELTA.decode(payload)
                    blobs += _BLOB_ROW.pack(digest.encode(), place, size)
                    self.deltas[digest] = delta
                else:
                    self._index(kind, number, place, payload)
            except (IndexError, *_UNDECODABLE):
                return  # as good as torn

    def _index(self, kind: int, number: int, place: int, payload: bytes) -> None:
        if kind == Frame.CALL:
            if len(self._calls) <= number < MAX_CASES:
                room = array("q", [-1]) * (number + 1024 - len(self._calls))
                self._calls += room
                self._outcomes += room
            self._calls[number], self._outcomes[number] = place, -1
            self._backward.pop(number, None)
        elif kind == Frame.OUTCOME:
            self._outcomes[number] = place
            self.running.pop(number, None)
        elif kind == Frame.RUNNING:
            self.running[number] = msgspec.json.decode(payload, type=str)
        elif kind == Frame.BACKWARD:
            self._backward[number].append(place)
        elif kind == Frame.ATTACHED:
            self._attached[number] = place
        elif kind == Frame.DROP:
            self._calls[number] = -1
        elif kind == Frame.ENVIRONMENT:
            key, environment = msgspec.json.decode(payload, type=tuple[str, Environment])
            self.environments[key] = environment
        elif kind == Frame.NOTE:
            self.notes.append(msgspec.json.decode(payload, type=str))
        elif kind == Frame.REPEATS:
            self.repeats += msgspec.json.decode(payload, type=int)
        elif kind == Frame.RERUN:
            self.rerun |= msgspec.json.decode(payload, type=set[int])
        elif kind == Frame.END:
            self.endings.append(_ENDING.decode(payload))

    def _file(self, index: int) -> BufferedReader:
        if index not in self._files:
            if len(self._files) == _OPEN_FILES:
                self._files.pop(next(iter(self._files))).close()
            try:
                self._files[index] = BufferedReader(FileIO(self._paths[index]), READ_AHEAD)
            except FileNotFoundError:
                raise DamagedError(self.name, f"{self._paths[index].name} is missing") from None
        return self._files[index]

    def _payload(self, place: int) -> bytes:
        return payload_at(self._file(place >> _FILE_SHIFT), place & _OFFSET_MASK)

    def _decode(self, place: int, reader: "msgspec.json.Decoder[T]") -> T:
        try:
            return reader.decode(self._payload(place))
        except _UNDECODABLE as error:
            raise DamagedError(self.name, f"a case cannot be read ({error!s:.200})") from None

    def reopened(self) -> "Journals":
        other = copy.copy(self)
        other._files = {}
        return other

    def annex(self) -> tuple[Path, list[tuple[str, int, int]]] | None:
        """Only that of a single journal which has ended, since any other may still grow."""
        return (self._paths[1], self._annexed) if len(self._paths) == 2 and self.endings and self._annexed else None

    def blobs_in_order(self) -> list[tuple[int, str]]:
        """The digests as they were written, each after a place within or at the start of its frame."""
        rows = ((digest.decode(), place) for digest, place, _ in self.blobs.rows.tolist())
        return sorted((self._announced.get(digest, place), digest) for digest, place in rows)

    def __len__(self) -> int:
        return len(self.numbers)

    def case(self, position: int) -> Case:
        return self.numbered(self.numbers[position])

    def numbered(self, number: int) -> Case:
        call = self._decode(self._calls[number], _CALL)
        case_id, outcome = self._decode(self._outcomes[number], _OUTCOME)
        for index, place in enumerate(self._backward.get(number, ())):
            backward, gradients = self._decode(place, _BACKWARD)
            # Capture counts the lag in numbers, and some of those turned out not to be cases.
            first, last = self.numbers.searchsorted([number, number + backward.lag], "right").tolist()
            call = replace(call, backward=(*call.backward, replace(backward, lag=last - first)))
            outcome.tensors.update({Label.gradient(index, slot): gradient for slot, gradient in gradients.items()})
        return Case(case_id, call, outcome)

    def attached(self, number: int) -> bytes | None:
        return self._decode(self._attached[number], _ATTACHMENT) if number in self._attached else None

    def _fetch(self, place: int, length: int, start: int, into: np.ndarray) -> None:
        file = self._file(place >> _FILE_SHIFT)
        file.seek((place & _OFFSET_MASK) + start)
        file.readinto(into.data)

    def __enter__(self) -> "Journals":
        return self

    def __exit__(self, *exception: object) -> None:
        for file in self._files.values():
            file.close()


_UNDECODABLE = (ValueError, msgspec.DecodeError, RecursionError)
_CALL = decoder(Call)
_PLACE = Annotated[int, msgspec.Meta(ge=0, le=_OFFSET_MASK)]
_ANNEXED = msgspec.json.Decoder(tuple[str, _PLACE, _PLACE])
_DELTA = msgspec.json.Decoder(tuple[str, _PLACE, Delta])
_ATTACHMENT = msgspec.json.Decoder(bytes)
_ENDING = msgspec.json.Decoder(str | None)
_OUTCOME = decoder(tuple[str, Outcome])
_BACKWARD = decoder(tuple[Backward, dict[int, Tensor]])
