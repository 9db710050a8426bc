"""Records one process of a program, from `import torch` to whichever way it ends."""

import atexit
import os
import signal
import sys
import threading
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import msgspec

from golden.errors import GoldenError
from golden.model.records import INTERRUPTED
from golden.store.journal import Journal
from golden_recorder.capture.loaders import STARTING
from golden_recorder.capture.mode import current_capture
from golden_recorder.capture.patches import Extent
from golden_recorder.program.launch import PROBLEM, Launch, journal_name, pid_of, status_path
from golden_recorder.program.session import recording
from golden_replay.bridge.prepare import prepare_torch
from golden_replay.pool.child import RECORDING_VARIABLE


def record_process(*, is_main: bool) -> None:
    """Start capture, or else leave the reason for the supervisor and exit."""
    launch = msgspec.json.decode(os.environ[RECORDING_VARIABLE], type=Launch)
    if not os.path.isdir(launch.folder):  # this child has outlived the program
        return
    try:
        first = sys.path[:1]
        prepare_torch(launch.setup, Path(launch.start))
        sys.path.sort(key=lambda entry: entry not in first)  # the program's own folder stays in front
        _Process(launch, is_main=is_main)
    except GoldenError as error:
        Path(launch.folder, PROBLEM).write_text(str(error))
        os._exit(2)


class _Process:
    def __init__(self, launch: Launch, *, is_main: bool) -> None:
        self._folder, self._stack, self._is_ending = Path(launch.folder), ExitStack(), False
        path = self._journal_path(is_main=is_main)
        self._capture = self._stack.enter_context(recording(path, launch.filters, launch.setup, Extent.PROGRAM))
        self._capture.before_exit = self._end
        atexit.register(self._end)  # it runs after the program's threads have ended, and after its own exit handlers
        os.register_at_fork(after_in_child=self._begin_in_forked_child)
        if not is_main:
            self._expect_termination()

    def _journal_path(self, *, is_main: bool) -> Path:
        return self._folder / journal_name(is_main, os.getpid(), time.time_ns(), os.environ.get("RANK", ""))

    def _begin_in_forked_child(self) -> None:
        if current_capture() and self._folder.is_dir() and not STARTING.get():
            self._capture.begin(Journal(self._journal_path(is_main=False), with_annex=True))
            self._expect_termination()

    def _end(self) -> None:
        self._is_ending = True
        uncaught, asked = getattr(sys, "last_value", None), self._capture.exit_status
        if isinstance(uncaught, KeyboardInterrupt):
            self._capture.stopped = INTERRUPTED
        status = int(uncaught is not None) if asked is None else asked
        journal = self._capture.ledger.journal.path
        if status and pid_of(journal) and not self._capture.is_abandoned:
            with suppress(OSError):  # this process has outlived the program
                status_path(journal).write_text(str(status))
        self._stack.close()

    def _expect_termination(self) -> None:
        """Finish the journal on SIGTERM, which is how pools and servers end their workers."""
        if threading.current_thread() is threading.main_thread() and signal.getsignal(signal.SIGTERM) is signal.SIG_DFL:
            signal.signal(signal.SIGTERM, self._end_and_terminate)

    def _end_and_terminate(self, number: int, frame: object) -> None:
        if self._is_ending:  # a pool tells its workers to leave and then terminates them, without waiting
            signal.signal(number, signal.SIG_DFL)
            return
        try:
            self._end()
        finally:
            signal.signal(number, signal.SIG_DFL)
            signal.raise_signal(number)
