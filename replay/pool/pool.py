"""Hands cases to worker processes, and replaces a worker that crashes, hangs or takes all the memory."""

import itertools
import time
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from multiprocessing.connection import wait
from pathlib import Path

import msgspec

from golden.errors import GoldenError
from golden.model.records import Case, ErrorKind, Outcome
from golden.store.journal import Journal, JournalFull, Journals
from golden.store.reader import Recording
from golden.store.source import Source
from golden.support import free_memory
from golden_replay.pool.cases import NumberedCases
from golden_replay.pool.handle import WorkerHandle
from golden_replay.pool.job import Assignment, Job
from golden_replay.pool.shards import take_batch, useful_workers

_STEP_SECONDS = 0.1  # the longest wait between two checks of clocks and memory
# A worker is stopped once it holds this many times what is still free. The kernel would act too late: after minutes
# of swapping, or by killing a whole container.
_MEMORY_RATIO = 32
_MOST_IDLE_DEATHS = 3
_GUESSED_MICROS = 1_000  # the cost of a case that has never run


class Pool:
    """Workers for one job. They write their journals into `folder`, with each outcome under its case's number.

    The recording's cases have their positions as numbers, and submitted cases follow them.
    """

    def __init__(self, job: Job, folder: Path, recording: Recording | None = None) -> None:
        self._job, self._folder, self._recording = job, folder, recording
        self._submitted = job.suite.plan if job.suite else folder / "submitted"
        self._submissions: Journal | None = None
        self._cases = NumberedCases(recording, self._submitted)
        self._micros: list[int] = [] if recording is None else recording.micros.tolist()  # by number
        self._queue: deque[int] = deque()
        self._devices = str(job.setup.device).split(",")
        self._most_workers = max(job.setup.jobs, len(self._devices))
        self._workers: list[WorkerHandle] = []
        self._journals: list[Path] = []
        self._next_check = 0.0
        self._idle_deaths = 0  # workers in a row that died before they took up a case
        # A suite's size is not known yet. Its workers can import torch while it loads.
        self._start_workers(self._most_workers if job.suite else 1)

    def __enter__(self) -> "Pool":
        return self

    def __exit__(self, *exception: object) -> None:
        for worker in self._workers:
            worker.kill()  # all first, since each takes a while to give its memory back
        for worker in self._workers:
            worker.stop()
        self._cases.close()
        if self._submissions:
            self._submissions.close()

    def enqueue(self, numbers: Iterable[int]) -> None:
        """Ask for cases that the recording or the journal of submitted cases already holds."""
        for number in numbers:
            self._micros += itertools.repeat(_GUESSED_MICROS, number + 1 - len(self._micros))
            self._queue.append(number)

    def submit(self, case: Case, tensors: Source) -> int:
        """Ask for a new case, and return its number. `tensors` holds whichever of its blobs the recording lacks."""
        assert not self._job.suite, "a journal has one writer, and a suite's planner is that one"
        self._submissions = self._submissions or Journal(self._submitted)
        for digest, _ in case.blobs():
            if self._recording is None or not self._recording.find(digest):
                self._submissions.put(tensors.read(digest), digest)
        number = len(self._micros)
        self._submissions.add(number, case)
        self._micros.append(case.outcome.micros or _GUESSED_MICROS)
        self.enqueue([number])
        return number

    def keep_spare(self) -> None:
        """Have a second worker start beside the first, for cases that are likely to end theirs."""
        self._start_workers(2)

    @property
    def has_work(self) -> bool:
        return bool(self._queue or self._busy_workers())

    def step(self) -> int:
        """Keep every worker going for a moment, and return the number of cases that ended."""
        return self._step(self._most_workers)

    def finish(self, advance: Callable[[int], None] = lambda count: None) -> None:
        """Wait for every case that was asked for, telling `advance` how many have ended. The workers stay."""
        useful = max(useful_workers(self._queue, self._micros), 1)
        while self.has_work:
            advance(self._step(min(self._most_workers, useful)))

    def run(self, numbers: Sequence[int], advance: Callable[[int], None] = lambda count: None) -> None:
        self.enqueue(numbers)
        self.finish(advance)

    def results(self) -> Journals:
        """The cases that have ended, with all their tensors. `numbered` gives one. Use it in a `with` block."""
        inputs = self._cases.source(len(self._micros) - 1)
        return Journals([path for path in self._journals if path.exists()], inputs)

    def _start_workers(self, count: int) -> None:
        """Start workers until there are this many, each on the device that has the fewest."""
        recording = None if self._recording is None else self._recording.path.absolute()
        while len(self._workers) < count:
            in_use = [worker.assignment.job.setup.device for worker in self._workers]
            setup = msgspec.structs.replace(self._job.setup, device=min(self._devices, key=in_use.count))
            job, is_first = replace(self._job, setup=setup), not self._journals
            self._workers.append(
                WorkerHandle(Assignment(job, recording, self._submitted, self._new_journal(), is_first))
            )

    def _new_journal(self) -> Path:
        self._journals.append(self._folder / f"{len(self._journals):06}.journal")
        return self._journals[-1]

    def _busy_workers(self) -> int:
        return sum(1 for worker in self._workers if worker.batch)

    def _cases_with_workers(self) -> int:
        return sum(len(worker.batch) for worker in self._workers)

    def _step(self, workers: int) -> int:
        """Give idle workers a batch, wait a moment, and return the number of cases that ended."""
        self._start_workers(min(workers, len(self._queue) + self._busy_workers()))
        for worker in self._workers:
            if worker.is_ready and not worker.batch and self._queue:
                worker.give(take_batch(self._queue, self._micros, workers))
        unfinished = len(self._queue) + self._cases_with_workers()
        for worker, reason in self._lost_workers():
            self._queue.extendleft(reversed(self._record_loss(worker, reason)))
        return unfinished - len(self._queue) - self._cases_with_workers()

    def _lost_workers(self) -> list[tuple[WorkerHandle, str]]:
        """Wait a moment, take the answers that came, and return the workers that are lost, with the reasons."""
        wait([worker.connection for worker in self._workers], timeout=_STEP_SECONDS)
        reasons = {worker: worker.poll() for worker in self._workers}
        if time.monotonic() >= self._next_check:
            self._next_check = time.monotonic() + _STEP_SECONDS / 2
            for worker in self._workers:
                seconds = max((self._micros[number] for number in worker.batch), default=0) / 1e6
                reasons[worker] = reasons[worker] or worker.hang(seconds)
            reasons |= self._short_of_memory()
        lost = [(worker, worker.with_stderr(reason)) for worker, reason in reasons.items() if reason]
        for worker, reason in lost:
            if not worker.is_ready:
                was_planning = self._job.suite and worker.assignment.is_first and self._submitted.exists()
                when = "while it planned the suite" if was_planning else "before its first case"
                raise GoldenError(
                    f"A worker failed {when}: {reason}\n"
                    "Check that `import torch`, the device and any suite or --import work here."
                )
        return lost

    def _short_of_memory(self) -> dict[WorkerHandle, str]:
        """The largest worker with the reason to stop it, if memory is about to run out."""
        if not self._workers:
            return {}
        largest = max(self._workers, key=lambda worker: free_memory.resident(worker.process.pid))
        held = free_memory.resident(largest.process.pid)
        if held <= _MEMORY_RATIO * free_memory.available():
            return {}
        detail = f"the worker was stopped at {held / 1e9:.1f} GB, with little left"
        return {largest: ErrorKind.OUT_OF_MEMORY.reason(detail)}

    def _record_loss(self, worker: WorkerHandle, reason: str) -> list[int]:
        """Stop a lost worker, blame the case that it was on, and return the rest of its batch."""
        worker.stop()
        self._workers.remove(worker)
        with Journals([worker.assignment.journal]) as written:
            taken_up = {*written.numbers.tolist(), *written.running}
        self._idle_deaths = 0 if taken_up else self._idle_deaths + 1
        if self._idle_deaths == _MOST_IDLE_DEATHS:
            raise GoldenError(f"Workers keep dying between cases: {reason}\nCheck the device and the free memory.")
        if not written.endings:  # a worker ends its journal where it leaves by choice
            self._blame(list(written.running), reason, environment=list(written.environments)[-1])
        return [number for number in worker.batch if number not in taken_up]

    def _blame(self, numbers: Sequence[int], reason: str, environment: str) -> None:
        """Give these cases the reason as their error, or keep it as a note where there are none."""
        journal = Journal(self._new_journal())
        try:
            for number in numbers:
                case = self._cases.case(number)
                journal.add(number, Case(case.id, case.call, Outcome(error=reason, environment=environment)))
            if not numbers:
                journal.note(f"A worker was lost between two cases, and no case is blamed: {reason}")
        except JournalFull as error:
            raise error.stopped_run() from None
        finally:
            journal.close()
