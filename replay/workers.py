"""Hands cases to worker processes, and replaces a worker that crashes or hangs."""

import itertools
import subprocess
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from multiprocessing import Pipe
from multiprocessing.connection import wait
from pathlib import Path

import msgspec

from golden.errors import GoldenError
from golden.model import Case, Outcome
from golden.options import Setup
from golden.privacy import scrub
from golden.store.journal import Journal, Journals
from golden.store.source import Source
from golden_replay import processes

_BATCH_MICROS = 100_000
_CASE_MICROS = 200  # the cost of any case beyond its kernel


@dataclass(frozen=True)
class Job:
    source: Path  # a recording, or the journal of a suite's plan, which the first worker writes
    recorded_on: str
    setup: Setup
    suite: str | None = None


class _Worker:
    def __init__(self, job: Job, journal: Path) -> None:
        self.job, self.journal, self.log = job, journal, journal.with_suffix(".log")
        self.batch: list[int] = []
        self.ready = False
        self.connection, theirs = Pipe()
        with theirs, self.log.open("wb") as log:
            descriptor = theirs.fileno()
            # In its own session, so that Ctrl-C reaches only the parent and is not taken for a crash.
            self.process = processes.start(
                "golden_replay.worker", [str(descriptor)], job.setup,
                stdin=subprocess.DEVNULL, stderr=log, pass_fds=[descriptor], start_new_session=True,
            )  # fmt: skip
        self.connection.send((job, journal))
        self._progress = 0, time.monotonic()

    def answered(self) -> bool:
        """False where it died instead."""
        try:
            problem = self.connection.recv()
        except (EOFError, ConnectionError):
            if self.ready:
                return False
            problem = f"The worker {self.last_words()}\nIt never got as far as a case. Check that `import torch` works."
        if problem:
            raise GoldenError(problem)
        self.ready = True
        return True

    def give(self, batch: list[int]) -> None:
        self.batch, self._progress = batch, (-1, 0)
        with suppress(ConnectionError):  # it died while idle, which the next wait reports
            self.connection.send(batch)

    def silent_for(self) -> float:
        """Its journal grows with every case."""
        if (size := self.journal.stat().st_size) != self._progress[0]:
            self._progress = size, time.monotonic()
        return time.monotonic() - self._progress[1]

    def last_words(self) -> str:
        ending = processes.ending(self.process.wait())
        tail = self.log.read_bytes()[-1000:].decode(errors="replace").strip()
        return f"{ending}:\n{tail}" if tail else ending

    def stop(self) -> None:
        self.process.kill()
        self.process.wait()
        self.connection.close()


class Workers:
    """Their journals land in `folder`, with each case under its position in the source."""

    def __init__(self, job: Job, folder: Path) -> None:
        self._job, self._folder = job, folder
        self._names = itertools.count()
        self._devices = str(job.setup.device).split(",")
        self._workers: list[_Worker] = []
        self._start(self._devices[0])

    def __enter__(self) -> "Workers":
        return self

    def __exit__(self, *exception: object) -> None:
        for worker in self._workers:
            worker.stop()

    def _start(self, device: str) -> None:
        job = replace(self._job, setup=msgspec.structs.replace(self._job.setup, device=device))
        self._workers.append(_Worker(job, self._new_journal()))

    def _new_journal(self) -> Path:
        return self._folder / f"{next(self._names):06}.journal"

    def wait_for_plan(self) -> None:
        self._workers[0].answered()

    def run(
        self, source: Source, positions: Sequence[int], micros: Sequence[int], advance: Callable[[int], None]
    ) -> None:
        """`micros` is each position's expected cost."""
        queue = deque(_batches(positions, micros))
        for index in range(1, min(max(self._job.setup.jobs, len(self._devices)), len(queue))):
            self._start(self._devices[index % len(self._devices)])
        while queue or any(worker.batch for worker in self._workers):
            for worker in self._workers:
                if worker.ready and not worker.batch and queue:
                    worker.give(queue.popleft())
            answering = wait([worker.connection for worker in self._workers], timeout=0.25)
            for worker in list(self._workers):
                batch, rest = worker.batch, []
                if worker.connection in answering:
                    if worker.answered():
                        worker.batch = []
                    else:
                        rest = self._replace(worker, source, f"the worker {worker.last_words()}")
                elif batch and worker.silent_for() > self._patience(batch, micros):
                    limit = self._patience(batch, micros)
                    rest = self._replace(
                        worker, source, f"it hung: no result in {limit:.0f} s (--timeout sets the limit)"
                    )
                else:
                    continue
                advance(len(batch) - len(rest))
                if rest:
                    queue.appendleft(rest)

    def _patience(self, batch: list[int], micros: Sequence[int]) -> float:
        return self._job.setup.timeout + 10 * max(micros[position] for position in batch) / 1e6

    def _replace(self, worker: _Worker, source: Source, reason: str) -> list[int]:
        """Blame the case that it was on, and return the rest of its batch."""
        worker.stop()
        self._workers.remove(worker)
        self._start(str(worker.job.setup.device))
        with Journals([worker.journal]) as written:
            done, environment = set(written.numbers.tolist()), list(written.environments)[-1]
            left_by_choice = bool(written.endings)
        rest = [position for position in worker.batch if position not in done]
        if rest and not left_by_choice:
            position = rest.pop(0)
            case, journal = source.case(position), Journal(self._new_journal())
            journal.add(position, Case(case.id, case.call, Outcome(error=scrub(reason), environment=environment)))
            journal.close()
        return rest


def _batches(positions: Sequence[int], micros: Sequence[int]) -> Iterator[list[int]]:
    """Runs of neighbours, long enough to hide the cost of asking and short enough to share out evenly."""
    batch, cost = [], 0
    for position in positions:
        batch.append(position)
        cost += micros[position] + _CASE_MICROS
        if cost >= _BATCH_MICROS:
            yield batch
            batch, cost = [], 0
    if batch:
        yield batch
