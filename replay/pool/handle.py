"""One worker process, as its parent sees it."""

import os
import signal
import subprocess
import time
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing import Pipe
from pathlib import Path

from golden.errors import GoldenError
from golden.options import Setup
from golden.support.privacy import scrub
from golden_replay.pool import spawn

_STARTUP_SECONDS = 120  # beyond the timeout: a device's libraries can load slowly from a network disk
_TAIL = 1000  # characters of stderr


@dataclass(frozen=True)
class Job:
    source: Path  # a recording, or the journal of a suite's plan, which the first worker writes
    recorded_on: str
    setup: Setup
    suite: str | None = None
    plans: bool = False  # whether this is that first worker


class WorkerHandle:
    def __init__(self, job: Job, journal: Path) -> None:
        self.job, self.journal, self._log = job, journal, journal.with_suffix(".log")
        self.batch: list[int] = []
        self.ready = False
        self.planned: list[str] = []  # the ids that it has added to the plan
        self.connection, theirs = Pipe()
        with theirs, self._log.open("wb") as log:
            descriptor = theirs.fileno()
            # In its own session, so that Ctrl-C reaches only the parent and is not taken for a crash.
            self.process = spawn.start(
                "golden_replay.pool.worker_main", [str(descriptor)], job.setup,
                stdin=subprocess.DEVNULL, stderr=log, pass_fds=[descriptor], start_new_session=True,
            )  # fmt: skip
        self._send((job, journal))

    def give(self, batch: list[int]) -> None:
        self.batch = batch
        self._send(batch)

    def _send(self, request: object) -> None:
        self._progress = -1, time.monotonic()
        with suppress(ConnectionError):  # it has died, which `death` reports
            self.connection.send(request)

    def death(self) -> str | None:
        """Take its answer, if it has one. How it died, if it did."""
        ended = self.process.poll() is not None  # its pipe stays open where an op has forked
        if not self.connection.poll():
            return self._ending() if ended else None
        try:
            answer = self.connection.recv()
        except (EOFError, ConnectionError):
            return self._ending()
        if isinstance(answer, GoldenError):
            raise answer
        if answer is not None:
            self.planned += answer
            return None
        self.ready, self.batch = True, []
        return None

    def _ending(self) -> str:
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(5)  # the pipe closes before the process has ended
        self.stop()
        status = self.process.returncode
        hint = ", as happens when memory runs out" if status == -signal.SIGKILL else ""
        return f"the worker {spawn.ending(status)}{hint}"

    def hang(self, expected: float) -> str | None:
        """How long it has been silent, if that is too long for a case that should take `expected` seconds."""
        if self.ready and not self.batch:
            return None
        limit = self.job.setup.timeout + (10 * expected if self.ready else _STARTUP_SECONDS)
        growing = self.journal if self.ready else self.job.source  # with each case that it runs, or plans
        size = growing.stat().st_size if growing.exists() else 0
        if size != self._progress[0]:
            self._progress = size, time.monotonic()
        if time.monotonic() - self._progress[1] <= limit:
            return None
        return f"it hung: no result in {round(limit, 1):g} s (--timeout sets the limit)"

    def with_last_words(self, reason: str) -> str:
        with self._log.open("rb") as log:
            log.seek(max(log.seek(0, os.SEEK_END) - 16 * _TAIL, 0))
            # Scrubbed before it is cut, since half a path would not be recognised.
            tail = scrub(log.read().decode(errors="replace")).strip()[-_TAIL:]
        return f"{reason}:\n{tail}" if tail else reason

    def kill(self) -> None:
        """With whatever it started, such as a kernel compiler."""
        if not self.connection.closed:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self.process.pid, signal.SIGKILL)
            self.connection.close()

    def stop(self) -> None:
        self.kill()
        self.process.wait()
