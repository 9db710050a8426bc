"""One capture, from the start of its journal to the end."""

import atexit
import functools
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from msgspec.structs import replace
from torch.optim.optimizer import register_optimizer_step_post_hook

from golden.errors import GoldenError
from golden.model.records import INTERRUPTED, Call
from golden.ops.unrecorded import CHILD_OP
from golden.options import Filters, Setup
from golden.store.journal import Journal, JournalFull
from golden_recorder.capture.loaders import STARTING, BatchQueue, next_journal
from golden_recorder.capture.mode import RUNNING, Capture, current_capture
from golden_recorder.capture.mode_stack import programs_modes, set_modes
from golden_recorder.capture.module_calls import StepCounter, calling_modules_through
from golden_recorder.capture.patches import UNRECORDED_CHILD, Extent, patched
from golden_recorder.light.capture import LightCapture
from golden_recorder.program.postprocess import complete
from golden_replay import compat

_EARLIER_THREADS = "Ops on threads that were running before capture began, if any, were not recorded."
_COLLECTIVES_END = 0.2  # seconds
_RESULT_QUEUE = 3  # its position among the arguments of a worker's loop


def _stop_in_child() -> None:
    for capture in RUNNING:
        capture.abandon()


os.register_at_fork(after_in_child=_stop_in_child)


@atexit.register
def _let_collectives_end() -> None:
    """A collective's thread needs the GIL to drop what it holds, such as our mode, and aborts if Python ends first.

    Torch has no way to wait for that thread.
    """
    if "RANK" in os.environ:
        time.sleep(_COLLECTIVES_END)


@contextmanager
def recording(path: Path, filters: Filters, setup: Setup, extent: Extent = Extent.BLOCK) -> Iterator[Capture]:
    """Capture into the journal at `path`. Its end says whether it is whole."""
    compat.require_all()
    if current_capture():
        raise GoldenError(
            "This process is already being recorded. Use one `golden record` or `golden.record` at a time."
        )
    capture = (LightCapture if filters.light else Capture)(Journal(path, with_annex=True), filters)
    lost = path.with_suffix(".lost")
    capture.on_lost_call = functools.cache(functools.partial(_touch, lost))
    try:
        with _running(capture, extent):
            yield capture
    except KeyboardInterrupt:
        capture.stopped = INTERRUPTED
        raise
    finally:
        if not capture.is_abandoned:
            _end(capture, setup, lost)


def _touch(path: Path) -> None:
    with suppress(OSError):  # the recording has ended
        path.touch()


def run_loader_worker(filters: Filters, folder: Path, loop: Callable[..., None], *args: Any) -> None:
    """Run a DataLoader worker's loop, with a journal in `folder` for each batch."""
    STARTING.set(None)
    # Whether a batch is wanted is known only when the program takes it.
    filters = replace(filters, steps=(), paused=False, max_per_signature=None)
    if (capture := current_capture()) and not capture.is_abandoned:  # a spawned worker has repeated the program's start
        capture.abandon()
        capture.ledger.journal.path.unlink(missing_ok=True)
    if filters.light:  # a batch is data, and is sketched when the program uses it
        if capture:
            capture.on_lost_call = capture.before_exit = lambda: None
        return loop(*args)
    with ExitStack() as stack:
        with suppress(OSError):  # the folder goes when no more batches are wanted
            if capture:
                capture.configure(filters)
                capture.begin(next_journal(folder))
            else:
                capture = Capture(next_journal(folder), filters)
                stack.enter_context(_running(capture, Extent.BLOCK))
        if capture:
            capture.on_lost_call = capture.before_exit = lambda: None
            stack.callback(capture.abandon)
            args = (*args[:_RESULT_QUEUE], BatchQueue(args[_RESULT_QUEUE], capture, folder), *args[_RESULT_QUEUE + 1 :])
        loop(*args)


@contextmanager
def _running(capture: Capture, extent: Extent) -> Iterator[None]:
    if any(not thread.daemon and thread is not threading.current_thread() for thread in threading.enumerate()):
        capture.guard(capture.ledger.journal.note, _EARLIER_THREADS)
    with ExitStack() as stack:
        stack.callback(setattr, capture, "active", False)
        stack.enter_context(patched(capture, extent, run_loader_worker))
        if isinstance(capture, LightCapture):  # first, so that an optimizer's event is written with its step
            stack.enter_context(capture.watching())
        if capture.filters.step_module:
            stack.enter_context(calling_modules_through(StepCounter(capture.filter).call))
        stack.enter_context(register_optimizer_step_post_hook(lambda *_: capture.filter.count_optimizer_step()))
        RUNNING.append(capture)
        stack.callback(RUNNING.remove, capture)
        compat.push_function_mode(capture)
        try:
            yield
        finally:
            set_modes(programs_modes())  # the program may have left modes of its own above ours


def _end(capture: Capture, setup: Setup, lost: Path) -> None:
    """Complete the journal. `lost` exists if a forked child ran an op and did not record it."""
    ledger, journal = capture.ledger, capture.ledger.journal
    try:
        if not journal.path.exists():  # this process has outlived the program, whose recording is sealed
            return
        journal.limit = float("inf")
        if (name := capture.filters.step_module) and not capture.filter.module_calls:
            journal.note(f"No module that ran matches --step-module {name}, so all calls are in step 0.")
        if lost.exists():
            call = Call(CHILD_OP)
            ledger.skip(call, f"{call.name}/fork", UNRECORDED_CHILD)
        if capture.stopped != INTERRUPTED and (ledger.rerun or ledger.threaded or ledger.repeat_gradients.reached):
            complete(ledger, setup.draws)
        if ledger.repeats.count:
            journal.count_repeats(ledger.repeats.count)
        journal.end(capture.stopped)
    except JournalFull as error:
        reason = capture.stopped or f"capture stopped because {error}"
        print(f"golden: {reason}.", file=sys.stderr)
    finally:
        journal.close()
