"""Brings the calls of DataLoader workers into the journal of the process that they load for.

A worker writes one small journal for each batch, and the program takes it over when it takes the batch. So ids follow
the order of the batches whichever worker is quicker, and batches that were loaded ahead and never used leave no trace.
"""

import os
import shutil
import tempfile
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from types import FrameType
from typing import Any

from msgspec.structs import replace

from golden.ops.unrecorded import LOADER_OP
from golden.store.journal import Journal, JournalFull, Journals
from golden_recorder.capture import signatures
from golden_recorder.capture.mode import Capture
from golden_recorder.capture.repeats import Repeat
from golden_recorder.capture.sites import Line, Site
from golden_replay import compat

# While a loader starts its workers: the folder for their journals.
STARTING: ContextVar[Path | None] = ContextVar("starting", default=None)


class BatchQueue:
    """In a worker: the queue for finished batches, which also hands over the journal of each."""

    def __init__(self, queue: Any, capture: Capture, folder: Path) -> None:
        self._queue, self._capture, self._folder = queue, capture, folder
        self._previous: Journal | None = None

    def __getattr__(self, name: str) -> Any:
        return getattr(self._queue, name)

    def put(self, item: tuple[Any, Any]) -> None:
        if isinstance(number := item[0], int) and not self._capture.is_abandoned:
            try:
                self._hand_over(number)
            except (OSError, JournalFull):  # the folder goes when no more batches are wanted
                self._capture.abandon()
        self._queue.put(item)

    def _hand_over(self, number: int) -> None:
        ledger = self._capture.ledger
        ledger.journal.count_repeats(ledger.repeats.count)
        ledger.journal.hand_over(ledger.rerun, self._capture.stopped)
        ledger.journal.path.replace(self._folder / str(number))
        if self._previous:  # only now, since a thread of the dataset's may have been in the middle of a call
            self._previous.close()
        self._previous = ledger.journal
        self._capture.begin(next_journal(self._folder))


def next_journal(folder: Path) -> Journal:
    return Journal(folder / f"worker{os.getpid()}")


class Loaders:
    """In the program: the iterators whose workers record."""

    def __init__(self, capture: Capture) -> None:
        self._capture = capture
        self._folders: weakref.WeakKeyDictionary[Any, Path] = weakref.WeakKeyDictionary()

    @contextmanager
    def starting(self, iterator: Any) -> Iterator[None]:
        folder = self._capture.guard(self._new_folder, iterator)
        token = STARTING.set(folder)
        try:
            yield
        finally:
            STARTING.reset(token)

    def _new_folder(self, iterator: Any) -> Path:
        with self._capture.ledger.journal.writing():
            folder = self._folders[iterator] = Path(tempfile.mkdtemp(dir=self._capture.ledger.journal.path.parent))
        weakref.finalize(iterator, _remove, folder, os.getpid())
        return folder

    @contextmanager
    def taking_batch(self, iterator: Any, frame: FrameType) -> Iterator[None]:
        first = compat.loader_progress(iterator)[0]
        try:
            yield
        except Exception:  # the end of the data, or an error in a worker, which may have run ops before it
            self._capture.guard(self._take, iterator, first, frame)
            raise
        if self._capture.guard(self._take, iterator, first, frame) == 0:
            self._capture.skip(
                LOADER_OP, frame, "its workers were not recorded, as when they start before capture does"
            )

    def _take(self, iterator: Any, first: int, frame: FrameType) -> int:
        """Take over the journals of the batches that have left the iterator, and count them."""
        if iterator not in self._folders:
            return 0
        folder, (_, stop, waiting) = self._folders[iterator], compat.loader_progress(iterator)
        paths = [folder / str(number) for number in range(first, stop) if number not in waiting]
        paths = [path for path in paths if path.exists()]
        for path in paths:
            if self._capture.filter.is_open() and (site := self._capture.sites.locate(frame)):
                with Journals([path]) as batch:
                    self._adopt(batch, site)
            path.unlink()
        if self._capture.filter.is_past_last_step():
            _remove(folder, os.getpid())
        return len(paths)

    def _adopt(self, batch: Journals, taker: Site) -> None:
        capture, ledger = self._capture, self._capture.ledger
        capture.stopped = capture.stopped or batch.endings[-1]
        ledger.repeats.count += batch.repeats
        for call in batch.in_flight:
            ledger.skip(call, f"{call.name}/{taker.place}", "a thread of a DataLoader worker ran it between batches")
        for old_number, case in zip(batch.numbers, batch, strict=True):
            call, size_before = replace(case.call, step=taker.step), ledger.journal.size
            is_limited = ledger.limits_repeats and (not case.outcome.skipped or old_number in batch.rerun)
            if is_limited and isinstance(ledger.repeats.admit(signatures.of_record(call)), Repeat):
                continue
            if call.source:
                function = case.id.partition("/")[2].rpartition("/")[0]
                place = capture.sites.place(Line(call.source, call.code, function), call.module)
            else:  # such as collating, which without workers would run under the line that takes the batch
                call, place = replace(call, source=taker.line.source, code=taker.line.code), taker.place
            for digest, _ in case.blobs():
                ledger.journal.put(batch.read(digest), digest)
            number = ledger.start(call)
            ledger.finish(
                number, f"{call.name}/{place}", case.outcome, batch.environments[case.outcome.environment].device
            )
            if old_number in batch.rerun:
                ledger.rerun.add(number)
            ledger.count_bytes(call.op, ledger.journal.size - size_before)

    def close(self) -> None:
        """Tell the workers that are still running to stop recording."""
        for folder in list(self._folders.values()):
            _remove(folder, os.getpid())


def _remove(folder: Path, owner: int) -> None:
    if os.getpid() == owner:  # a forked child has copies of its parent's iterators
        with suppress(OSError):  # renamed first, so that no worker can add a file while it is emptied
            shutil.rmtree(folder.rename(folder.with_suffix(".gone")))
