"""One worker process, as its parent sees it."""

import os
import signal
import subprocess
import time
import weakref
from contextlib import suppress
from multiprocessing.connection import Connection

from golden.errors import GoldenError
from golden.support.privacy import scrub
from golden_replay.pool import spawn, starter
from golden_replay.pool.beats import beats_of
from golden_replay.pool.job import Assignment

_STARTUP_SECONDS = 120  # beyond the timeout: a device's libraries can load slowly from a network disk
_TAIL_LENGTH = 1000  # characters of stderr


class WorkerHandle:
    def __init__(self, assignment: Assignment) -> None:
        self.assignment = assignment
        self.batch: list[int] = []  # the numbers of the cases that it has been given and not yet answered for
        self.is_ready = False  # whether it has ever asked for a batch
        self._started = starter.take(emulated=bool(assignment.job.setup.emulated_chip))
        self.process, self.connection = self._started.process, Connection(self._started.socket.detach())
        weakref.finalize(self, self._started.log.close)  # it is read after the worker has stopped
        self._send(assignment)

    def give(self, batch: list[int]) -> None:
        self.batch = batch
        self._send(batch)

    def _send(self, request: object) -> None:
        self._last_size, self._last_change = -1, time.monotonic()
        with suppress(ConnectionError):  # it has died, which `poll` reports
            self.connection.send(request)

    def poll(self) -> str | None:
        """Take its answer if it has one, and say how it died if it did."""
        ended = self.process.poll() is not None  # its pipe stays open where an op has forked
        if not self.connection.poll():
            return self._ending() if ended else None
        try:
            answer = self.connection.recv()
        except (EOFError, ConnectionError):
            return self._ending()
        if isinstance(answer, GoldenError):
            raise answer
        self.is_ready, self.batch = True, []
        return None

    def _ending(self) -> str:
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(5)  # the pipe closes before the process has ended
        self.stop()
        status = self.process.returncode
        hint = ", as happens when memory runs out" if status == -signal.SIGKILL else ""
        return f"the worker {spawn.ending(status)}{hint}"

    def hang(self, expected_seconds: float) -> str | None:
        """Say that it hung, if it has been silent too long for a case that should take this many seconds."""
        if self.is_ready and not self.batch:
            return None
        if self.is_ready:
            allowance, growing = 10 * expected_seconds, self.assignment.journal
        else:  # it may be planning a suite, or waiting for the worker that does
            allowance, growing = _STARTUP_SECONDS, self.assignment.submitted
        size = sum(path.stat().st_size for path in (growing, beats_of(self.assignment.journal)) if path.exists())
        if size != self._last_size:
            self._last_size, self._last_change = size, time.monotonic()
        limit = self.assignment.job.setup.timeout + allowance
        if time.monotonic() - self._last_change <= limit:
            return None
        return f"it hung: no result in {round(limit, 1):g} s (--timeout sets the limit)"

    def with_stderr(self, reason: str) -> str:
        """Add the end of what it wrote to stderr."""
        log, most = self._started.log.fileno(), 16 * _TAIL_LENGTH
        written = os.pread(log, most, max(os.fstat(log).st_size - most, 0))
        # Scrubbed before it is cut, since half a path would not be recognised.
        tail = scrub(written.decode(errors="replace")).strip()[-_TAIL_LENGTH:]
        return f"{reason}:\n{tail}" if tail else reason

    def kill(self) -> None:
        if not self.connection.closed:
            self._started.kill()
            self.connection.close()

    def stop(self) -> None:
        self.kill()
        self.process.wait()
