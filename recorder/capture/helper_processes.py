"""Tells the processes that torch and Python start for themselves from those of the program."""

from collections.abc import Sequence
from pathlib import PurePath
from traceback import walk_stack
from types import FrameType


def is_helper(command: Sequence[object]) -> bool:
    """Whether a Python command line starts one of inductor's compile workers, or the resource tracker."""
    target = next((word for word in map(str, command[1:]) if not word.startswith("-")), "")
    if target.startswith(("torch._inductor.", "from multiprocessing.resource_tracker import")):
        return True
    return "/torch/_inductor/" in PurePath(target).as_posix()


def is_in_inductor(frame: FrameType) -> bool:
    """Whether the compiler is at work. With an empty cache, it tries vector code in a Python of its own."""
    return any(str(each.f_globals.get("__name__")).startswith("torch._inductor.") for each, _ in walk_stack(frame))
