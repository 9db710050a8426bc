"""Says what torch's CPU allocator hands out to code that `golden` cannot see into, which would else get the heap."""

import ctypes
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

from golden_replay import compat

_open: list[ctypes.c_bool] = []  # the switch of each open block, on any thread


def zeroed_allocations() -> AbstractContextManager[None]:
    """For a program, which may rest on memory that happens to be zero. It commits the memory."""
    return _allocating(compat.zero_fill)


def junk_allocations() -> AbstractContextManager[None]:
    """For a replay, where zeros would hide a kernel that reads what it never wrote."""
    return _allocating(compat.junk_fill)


@contextmanager
def _allocating(switch: ctypes.c_bool) -> Iterator[None]:
    _open.append(switch)
    _follow_the_latest()
    try:
        yield
    finally:
        _open.remove(switch)
        _follow_the_latest()


def _follow_the_latest() -> None:
    latest = _open[-1:]
    for switch in (compat.zero_fill, compat.junk_fill):
        if switch not in latest:  # first, since the allocator refuses both at once
            switch.value = False
    for switch in latest:
        switch.value = True
