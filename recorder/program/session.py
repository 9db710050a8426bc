"""Recording inside a program's process: around a block, or from `import torch` to the process's end."""

import atexit
import os
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NoReturn

import msgspec

from golden.errors import GoldenError
from golden.model.records import INTERRUPTED
from golden.options import Filters, Setup
from golden.store.journal import Journal, JournalFull
from golden_recorder.capture.mode import Capture
from golden_recorder.capture.patches import capturing, current_capture
from golden_recorder.program.launch import PROBLEM, Launch, journal_name
from golden_replay.bridge.prepare import prepare
from golden_replay.pool.child import RECORDING_VARIABLE


@contextmanager
def recording(path: Path, filters: Filters, setup: Setup, children_record: bool = False) -> Iterator[Capture]:
    """Capture into the journal at `path`. Its end says whether it is whole."""
    if current_capture():
        raise GoldenError(
            "This process is already being recorded. Use one `golden record` or `golden.record` at a time."
        )
    capture = Capture(Journal(path, with_annex=True), filters)
    try:
        with capturing(capture, children_record):
            yield capture
    except KeyboardInterrupt:
        capture.stopped = INTERRUPTED
        raise
    finally:
        if capture.owns_journal:
            _end(capture, setup)


def _end(capture: Capture, setup: Setup) -> None:
    try:
        if capture.stopped != INTERRUPTED and (capture.rerun or capture.threaded):
            from golden_recorder.program.postprocess import (
                complete,  # most of the engine, which many programs never need
            )

            complete(capture, setup.draws)
        capture.journal.end(capture.stopped)
    except JournalFull as error:
        print(f"golden: {capture.stopped or f'capture stopped because {error}'}.", file=sys.stderr)
    finally:
        capture.journal.close()


def record_process(is_main: bool) -> None:
    launch = msgspec.json.decode(os.environ[RECORDING_VARIABLE], type=Launch)
    folder, stack, exit_now = Path(launch.folder), ExitStack(), os._exit
    try:
        prepare(launch.setup)
    except GoldenError as error:
        (folder / PROBLEM).write_text(str(error))
        exit_now(2)

    def new_journal(is_main: bool) -> Path:
        return folder / journal_name(is_main, os.getpid(), time.time_ns(), os.environ.get("RANK", ""))

    capture = stack.enter_context(recording(new_journal(is_main), launch.filters, launch.setup, children_record=True))

    is_ending = False

    def end() -> None:
        nonlocal is_ending
        is_ending = True
        if isinstance(getattr(sys, "last_value", None), KeyboardInterrupt):
            capture.stopped = INTERRUPTED
        stack.close()

    def end_and_exit(status: int) -> NoReturn:
        try:
            end()
        finally:
            exit_now(status)

    def end_and_terminate(number: int, frame: object) -> None:
        if is_ending:  # a pool tells its workers to leave and then terminates them, without waiting
            signal.signal(number, signal.SIG_DFL)
            return
        try:
            end()
        finally:
            signal.signal(number, signal.SIG_DFL)
            signal.raise_signal(number)

    def expect_termination() -> None:
        """Pools and servers end their workers with SIGTERM, and that is no crash."""
        if threading.current_thread() is threading.main_thread() and signal.getsignal(signal.SIGTERM) is signal.SIG_DFL:
            signal.signal(signal.SIGTERM, end_and_terminate)

    def in_forked_child() -> None:
        if current_capture() and folder.is_dir():
            capture.begin(Journal(new_journal(False), with_annex=True))
            expect_termination()

    atexit.register(end)  # it runs after the program's threads have ended, and after its own exit handlers
    os._exit = end_and_exit  # the way that forked children leave
    os.register_at_fork(after_in_child=in_forked_child)
    if not is_main:
        expect_termination()
