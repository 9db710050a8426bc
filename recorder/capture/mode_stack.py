"""Puts capture on a thread's stack of function modes, and takes it off."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from golden_recorder.capture.mode import Capture
from golden_replay import compat


def set_modes(modes: list[Any]) -> None:
    for _ in range(compat.count_function_modes()):
        compat.pop_function_mode()
    for mode in modes:
        compat.push_function_mode(mode)


def programs_modes() -> list[Any]:
    """The modes of this thread, apart from capture."""
    return [mode for mode in compat.function_modes() if not isinstance(mode, Capture)]


@contextmanager
def only_modes(modes: list[Any]) -> Iterator[None]:
    before = compat.function_modes()
    set_modes(modes)
    try:
        yield
    finally:
        set_modes(before)


def under(capture: Capture) -> AbstractContextManager[None]:
    return only_modes([*programs_modes(), capture])


def without_capture() -> AbstractContextManager[None]:
    """Run this thread as if nothing were recording."""
    return only_modes(programs_modes())
