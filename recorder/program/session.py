"""One capture, from the start of its journal to the end."""

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from torch.optim.optimizer import register_optimizer_step_post_hook

from golden.errors import GoldenError
from golden.model.records import INTERRUPTED
from golden.options import Filters, Setup
from golden.store.journal import Journal, JournalFull
from golden_recorder.capture.mode import RUNNING, Capture, current_capture
from golden_recorder.capture.mode_stack import programs_modes, set_modes
from golden_recorder.capture.patches import Extent, patched
from golden_recorder.program.postprocess import complete
from golden_replay import compat

_EARLIER_THREADS = "Ops on threads that were running before capture began, if any, were not recorded."


def _stop_in_child() -> None:
    for capture in RUNNING:
        capture.abandon()


os.register_at_fork(after_in_child=_stop_in_child)


@contextmanager
def recording(path: Path, filters: Filters, setup: Setup, extent: Extent = Extent.BLOCK) -> Iterator[Capture]:
    """Capture into the journal at `path`. Its end says whether it is whole."""
    compat.require_all()
    if current_capture():
        raise GoldenError(
            "This process is already being recorded. Use one `golden record` or `golden.record` at a time."
        )
    capture = Capture(Journal(path, with_annex=True), filters)
    try:
        with _running(capture, extent):
            yield capture
    except KeyboardInterrupt:
        capture.stopped = INTERRUPTED
        raise
    finally:
        if capture.owns_journal:
            _end(capture, setup)


@contextmanager
def _running(capture: Capture, extent: Extent) -> Iterator[None]:
    if any(not thread.daemon and thread is not threading.current_thread() for thread in threading.enumerate()):
        capture.note(_EARLIER_THREADS)
    with ExitStack() as stack:
        stack.callback(setattr, capture, "active", False)
        stack.enter_context(patched(capture, extent))
        stack.enter_context(register_optimizer_step_post_hook(lambda *_: capture.filter.count_optimizer_step()))
        RUNNING.append(capture)
        stack.callback(RUNNING.remove, capture)
        compat.push_function_mode(capture)
        try:
            yield
        finally:
            set_modes(programs_modes())  # the program may have left modes of its own above ours


def _end(capture: Capture, setup: Setup) -> None:
    try:
        if capture.stopped != INTERRUPTED and (capture.rerun or capture.threaded):
            complete(capture, setup.draws)
        capture.journal.end(capture.stopped)
    except JournalFull as error:
        reason = capture.stopped or f"capture stopped because {error}"
        print(f"golden: {reason}.", file=sys.stderr)
    finally:
        capture.journal.close()
