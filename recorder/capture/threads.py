"""Keeps the program's other threads out of torch while the engine completes a recording.

The default generators are shared, so a draw on another thread would pass for one of the call that is being run.
"""

import sys
import threading
import time
import traceback
from types import CodeType

_LONGEST_HOLD = 60  # seconds, in case the engine needs a lock that a held thread has
_LONGEST_CALL = 5  # seconds to wait for calls that have begun

_may_run = threading.Event()
_may_run.set()
_held: set[int] = set()


def wait_while_held() -> None:
    """Each thread comes here before an op, once capture has ended."""
    if not _may_run.is_set():
        _held.add(threading.get_ident())
        _may_run.wait(_LONGEST_HOLD)
        _held.discard(threading.get_ident())


def hold(entry: CodeType) -> None:
    """Stop other threads at their next op, and wait for those that are inside the function `entry`."""
    _may_run.clear()
    deadline = time.monotonic() + _LONGEST_CALL
    while _any_inside(entry) and time.monotonic() < deadline:
        time.sleep(0.001)


def release() -> None:
    _may_run.set()
    _held.clear()


def _any_inside(entry: CodeType) -> bool:
    others = sys._current_frames().items()
    tops = [top for thread, top in others if thread != threading.get_ident() and thread not in _held]
    return any(frame.f_code is entry for top in tops for frame, _ in traceback.walk_stack(top))
