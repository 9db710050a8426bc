"""Hands cases to worker processes, and replaces a worker that crashes, hangs or takes all the memory."""

import itertools
import time
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import replace
from multiprocessing.connection import wait
from pathlib import Path

import msgspec

from golden.errors import GoldenError
from golden.model.records import Case, ErrorKind, Outcome
from golden.store.journal import Journal, JournalFull, Journals
from golden.store.source import Source
from golden.support import free_memory
from golden.support.selection import Matcher
from golden_replay.pool.handle import Job, WorkerHandle
from golden_replay.pool.shards import take_batch, useful_workers

__all__ = ["Job", "Pool"]

_TICK = 0.1  # seconds between looks at clocks and memory
# A worker is stopped once it holds this many times what is still free. The kernel would act too late: after minutes
# of swapping, or by killing a whole container.
_GREED = 32
_FRUITLESS_DEATHS = 3
_PLANNED_MICROS = 1_000  # a guess, since a planned case has not run yet


class Pool:
    """Their journals land in `folder`, with each case under its position in the source."""

    def __init__(self, job: Job, folder: Path) -> None:
        self._job, self._folder = job, folder
        self._names = itertools.count()
        self._devices = str(job.setup.device).split(",")
        self._workers: list[WorkerHandle] = []
        self._queue: deque[int] = deque()
        self._next_look = 0.0
        self._fruitless = 0  # workers in a row that died before they took up a case
        self._most = max(job.setup.jobs, len(self._devices))
        self._hire(1)
        self._first = self._workers[0]

    def __enter__(self) -> "Pool":
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()

    def stop(self) -> None:
        for worker in self._workers:
            worker.kill()  # all first, since each takes a while to give its memory back
        for worker in self._workers:
            worker.stop()

    def _hire(self, count: int) -> None:
        """Start workers until there are this many, each on the device that has the fewest."""
        while len(self._workers) < count:
            device = min(self._devices, key=[worker.job.setup.device for worker in self._workers].count)
            job = replace(self._job, setup=msgspec.structs.replace(self._job.setup, device=device))
            self._workers.append(WorkerHandle(job, self._new_journal()))
            self._job = replace(self._job, plans=False)

    def _new_journal(self) -> Path:
        return self._folder / f"{next(self._names):06}.journal"

    def run(
        self, source: Source, positions: Sequence[int], micros: Sequence[int], advance: Callable[[int], None]
    ) -> None:
        """`micros` is each position's expected cost."""
        self._queue += positions
        most = min(self._most, useful_workers(positions, micros))
        while self._queue or self._busy():
            advance(self._turn(source.case, micros, most))

    def run_plan(self, matches: Matcher, advance: Callable[[int, int], None]) -> list[str]:
        """Run a suite's matching cases, from the moment that they are planned. Returns the ids of all of them.

        `advance` also gets the number of matches so far.
        """
        planner, micros, total = self._first, list[int](), 0
        self._hire(self._most)  # now, so that they import torch while the suite loads
        while not planner.ready or len(micros) < len(planner.planned) or self._queue or self._busy():
            fresh = range(len(micros), len(planner.planned))
            micros += [_PLANNED_MICROS] * len(fresh)
            positions = [position for position in fresh if matches(planner.planned[position])]
            self._queue += positions
            total += len(positions)
            advance(self._turn(self._planned_case, micros, self._most), total)
        return planner.planned

    @property
    def has_plan(self) -> bool:
        return self._first.ready

    def _planned_case(self, position: int) -> Case:
        with Journals([self._job.source]) as plan:
            return plan.case(position)

    def _busy(self) -> int:
        return sum(bool(worker.batch) for worker in self._workers)

    def _turn(self, case_at: Callable[[int], Case], micros: Sequence[int], most: int) -> int:
        """Give idle workers a batch, wait a moment, and return the number of cases that have ended."""
        self._hire(min(most, len(self._queue) + self._busy()))
        for worker in self._workers:
            if worker.ready and not worker.batch and self._queue:
                worker.give(take_batch(self._queue, micros, most))
        out = sum(len(worker.batch) for worker in self._workers)
        for worker, reason in self._casualties(micros):
            if rest := self._bury(worker, case_at, reason):
                self._queue.extendleft(reversed(rest))
                out -= len(rest)
        return out - sum(len(worker.batch) for worker in self._workers)

    def _casualties(self, micros: Sequence[int]) -> list[tuple[WorkerHandle, str]]:
        """Wait a moment, take the answers that came, and return the workers that are lost, with the reasons."""
        wait([worker.connection for worker in self._workers], timeout=_TICK)
        reasons = {worker: worker.death() for worker in self._workers}
        if time.monotonic() >= self._next_look:
            self._next_look = time.monotonic() + _TICK / 2
            for worker in self._workers:
                expected = max((micros[position] for position in worker.batch), default=0) / 1e6
                reasons[worker] = reasons[worker] or worker.hang(expected)
            largest = max(self._workers, key=lambda worker: free_memory.resident(worker.process.pid))
            if (held := free_memory.resident(largest.process.pid)) > _GREED * free_memory.available():
                reasons[largest] = ErrorKind.OUT_OF_MEMORY.reason(
                    f"the worker was stopped at {held / 1e9:.1f} GB, with little left"
                )
        lost = [(worker, worker.with_last_words(reason)) for worker, reason in reasons.items() if reason]
        for worker, reason in lost:
            if not worker.ready:
                when = "while it planned the suite" if worker.planned else "before its first case"
                raise GoldenError(
                    f"A worker failed {when}: {reason}\n"
                    "Check that `import torch`, the device and any suite or --import work here."
                )
        return lost

    def _bury(self, worker: WorkerHandle, case_at: Callable[[int], Case], reason: str) -> list[int]:
        """Blame the case that it was on, and return the rest of its batch."""
        worker.stop()
        self._workers.remove(worker)
        with Journals([worker.journal]) as written:
            done, running = set(written.numbers.tolist()), list(written.running)
            environment, left_by_choice = list(written.environments)[-1], bool(written.endings)
        self._fruitless = 0 if done or running else self._fruitless + 1
        if self._fruitless == _FRUITLESS_DEATHS:
            raise GoldenError(f"Workers keep dying between cases: {reason}\nCheck the device and the free memory.")
        if not left_by_choice:
            journal = Journal(self._new_journal())
            try:
                for position in running:
                    case = case_at(position)
                    journal.add(position, Case(case.id, case.call, Outcome(error=reason, environment=environment)))
                if not running:
                    journal.note(f"A worker was lost between two cases, and no case is blamed: {reason}")
            except JournalFull as error:
                raise error.stopped_run() from None
            finally:
                journal.close()
        return [position for position in worker.batch if position not in done and position not in running]
