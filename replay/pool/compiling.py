"""Lets a worker's parent tell a compiler at work from a kernel that hangs."""

import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path
from traceback import walk_stack
from types import FrameType

_BEAT_SECONDS = 0.2
_MOST_SECONDS = 7200  # of compiling without a break, after which the compiler itself has hung


def beats_of(journal: Path) -> Path:
    """The file that grows while the worker with this journal compiles."""
    return journal.with_suffix(".compiling")


def start_beating(path: Path, is_compiling_in: Callable[[FrameType], bool]) -> None:
    """Watch the calling thread for as long as the process lives."""
    threading.Thread(target=_beat, args=(path, threading.get_ident(), is_compiling_in), daemon=True).start()


def _beat(path: Path, thread: int, is_compiling_in: Callable[[FrameType], bool]) -> None:
    began = time.monotonic()
    while True:
        time.sleep(_BEAT_SECONDS)
        if not any(is_compiling_in(frame) for frame, _ in walk_stack(sys._current_frames()[thread])):
            began = time.monotonic()
        elif time.monotonic() - began < _MOST_SECONDS:
            with path.open("ab") as beats:
                beats.write(b".")
