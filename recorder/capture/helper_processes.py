"""Tells the processes that torch and Python start for themselves from those of the program."""

from collections.abc import Sequence
from pathlib import PurePath


def is_helper(command: Sequence[object]) -> bool:
    """Whether a Python command line starts one of inductor's compile workers, or the resource tracker."""
    target = next((word for word in map(str, command[1:]) if not word.startswith("-")), "")
    if target.startswith(("torch._inductor.", "from multiprocessing.resource_tracker import")):
        return True
    return "/torch/_inductor/" in PurePath(target).as_posix()
