"""How the supervisor knows whether any Python process of a program is still running: each shares a lock."""

import fcntl
import os
import time
from contextlib import suppress

_LOCK = "running"


def announce(folder: str) -> None:
    """Hold the lock until this process and its forks have ended."""
    with suppress(OSError):  # the program has ended already, or the file system has no locks
        fcntl.flock(os.open(os.path.join(folder, _LOCK), os.O_RDWR | os.O_CREAT), fcntl.LOCK_SH)


def all_end_within(folder: str, seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    with suppress(OSError), open(os.path.join(folder, _LOCK), "r+b") as lock:
        while True:
            with suppress(BlockingIOError):
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            if time.monotonic() > deadline:
                return False
            time.sleep(0.02)
    return True
