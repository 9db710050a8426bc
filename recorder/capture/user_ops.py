"""Users' own functions as ops."""

import functools
import inspect
import re
import sys
from pathlib import Path
from typing import Any

import torch
from torch.overrides import _get_current_function_mode_stack

from golden.errors import GoldenError
from golden_recorder.capture.patches import current_capture, under
from golden_replay.bridge.functions import REGISTERED, Function

REFERENCE = ".reference"  # ends the name under which a function's reference is registered

_files: dict[str, str] = {}


def register(function: Function, reference: Function | None, name: str | None) -> Function:
    """By its file's name, which is the same whether the file is run, imported, or named with `--import`."""
    inner = inspect.unwrap(function)
    file = getattr(getattr(inner, "__code__", None), "co_filename", "")
    if not file and not name:
        raise GoldenError(f"{function!r} has no name of its own. Give it one with golden.op(..., name='module.fused').")
    op = name or f"{Path(file).stem}.{re.sub('[<>]', '', inner.__qualname__.replace('.<locals>', ''))}"
    if op.startswith("torch.") or _files.setdefault(op, file) != file:
        raise GoldenError(f"Another function is already the op {op}. Tell them apart with golden.op(..., name=...).")

    @functools.wraps(function)
    def as_one_case(*args: Any, **kwargs: Any) -> Any:
        capture = None if torch.compiler.is_compiling() else current_capture()
        if not capture or capture not in _get_current_function_mode_stack() or not capture.wants(op):
            return function(*args, **kwargs)
        with under(None):
            return capture.record(op, function, args, kwargs, sys._getframe(1))

    REGISTERED[op] = as_one_case
    if reference:
        REGISTERED[op + REFERENCE] = reference
    return as_one_case
