"""What every process that golden starts does first."""

import ctypes
import gc
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager

RECORDING_VARIABLE = "GOLDEN_RECORDING"  # set in the processes of a recorded program


def die_with(parent: int) -> None:
    """End this process when its parent ends, or now if that has happened."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(1, signal.SIGKILL)  # PR_SET_PDEATHSIG
    if os.getppid() != parent:
        os._exit(1)


@contextmanager
def lasting_imports() -> Iterator[None]:
    """Keep what the block imports from the garbage collector, whose search of torch costs a quarter of a short run."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        if was_enabled:
            gc.enable()
