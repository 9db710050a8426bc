"""Runs edited cases one at a time."""

from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass
from typing import Protocol

from msgspec.structs import replace

from golden.judge.check import Checked
from golden.judge.tensor import Side
from golden.model.geometry import span
from golden.model.records import Case, ErrorKind, Outcome
from golden.store.journal import Journals
from golden.store.memory import MemoryStore
from golden.store.source import Source

_MOST_BYTES = 2e9


class Pool(Protocol):
    """`golden_replay.pool.pool.Pool`, as far as it is used here."""

    def submit(self, case: Case, tensors: Source) -> int: ...

    def finish(self) -> None: ...

    def keep_spare(self) -> None: ...

    def results(self) -> Journals: ...


@dataclass
class Run:
    side: Side
    checked: Checked | None  # from a worker that checks


class Worker:
    def __init__(self, opened: Callable[[], AbstractContextManager[Pool]]) -> None:
        """Its process starts when it is first needed."""
        self._opened, self._stack = opened, ExitStack()
        self._pool: Pool | None = None
        self._bytes = 0  # that its journals have taken

    def start(self) -> Pool:
        self._pool = self._pool or self._stack.enter_context(self._opened())
        return self._pool

    def close(self) -> None:
        self._stack.close()
        self._pool, self._bytes = None, 0

    def run(self, case: Case, source: Source) -> Run:
        """The run's tensors are in memory, or else in `source`."""
        if self._bytes > _MOST_BYTES:
            self.close()  # which frees the disk, since a journal only grows
        pool = self.start()
        number = pool.submit(case, source)
        pool.finish()
        with pool.results() as results:
            ran, attached, store = results.numbered(number), results.attached(number), MemoryStore(source)
            if ran.outcome.error and ran.outcome.error_kind is not ErrorKind.MISSING_KERNEL:
                pool.keep_spare()
            checked = Checked.from_bytes(attached) if attached else None
            expected = replace(ran, outcome=checked.expected if checked and checked.expected else Outcome())
            for digest, _ in {*ran.blobs(), *expected.blobs()} - {*case.blobs()}:
                store.put(results.read(digest), digest)
            self._bytes += sum(map(span, (*ran.call.all_tensors(), *ran.outcome.all_tensors())))
            return Run(Side(store, ran.call, ran.outcome, results.environments[ran.outcome.environment]), checked)


def copy_of(case: Case, source: Source) -> MemoryStore:
    """One store with all of a case's tensors."""
    store = MemoryStore()
    for digest, _ in case.blobs():
        store.put(source.read(digest), digest)
    return store
