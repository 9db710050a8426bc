"""Lets a worker's parent tell a compiler or a float64 reference at work from a kernel that hangs."""

import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path
from traceback import walk_stack
from types import FrameType

_BEAT_SECONDS = 0.2
_MOST_SECONDS = 7200  # of such work without a break, after which it has hung itself


def beats_of(journal: Path) -> Path:
    """The file that grows while the worker with this journal does work that is not timed."""
    return journal.with_suffix(".beats")


def start_beating(path: Path, is_untimed: Callable[[FrameType], bool]) -> None:
    """Watch the calling thread for as long as the process lives."""
    threading.Thread(target=_beat, args=(path, threading.get_ident(), is_untimed), daemon=True).start()


def _beat(path: Path, thread: int, is_untimed: Callable[[FrameType], bool]) -> None:
    began = time.monotonic()
    while True:
        time.sleep(_BEAT_SECONDS)
        if not any(is_untimed(frame) for frame, _ in walk_stack(sys._current_frames()[thread])):
            began = time.monotonic()
        elif time.monotonic() - began < _MOST_SECONDS:
            with path.open("ab") as beats:
                beats.write(b".")
