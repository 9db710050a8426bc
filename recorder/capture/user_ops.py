"""Users' own functions as ops."""

import functools
import inspect
import re
import sys
from pathlib import Path
from typing import Any

import torch

from golden.errors import GoldenError
from golden.model.records import Call
from golden_recorder.capture.mode import current_capture
from golden_recorder.capture.mode_stack import without_capture
from golden_recorder.capture.transforms import is_transforming
from golden_recorder.capture.zeros import with_zeroed_allocations
from golden_replay import compat
from golden_replay.bridge.functions import REFERENCE, REGISTERED, ROUNDS_LIKE, Function, is_known, name_of

_files: dict[str, str] = {}


def register(
    function: Function, reference: Function | None, name: str | None, rounds_like: Function | None
) -> Function:
    """Make a function an op. Its name starts with its file's, which is the same whether that is run or imported."""
    inner = inspect.unwrap(function)
    file = getattr(getattr(inner, "__code__", None), "co_filename", "")
    if not file and not name:
        raise GoldenError(f"{function!r} has no name of its own. Give it one with golden.op(..., name='module.fused').")
    op = name or f"{Path(file).stem}.{re.sub('[<>]', '', inner.__qualname__.replace('.<locals>', ''))}"
    if op.startswith("torch.") or _files.setdefault(op, file) != file:
        raise GoldenError(f"Another function is already the op {op}. Tell them apart with golden.op(..., name=...).")

    like = name_of(rounds_like) if callable(rounds_like) else None
    if rounds_like is not None and not (like and is_known(like) and Call(like).is_torch_op):
        raise GoldenError(f"rounds_like={rounds_like!r} is not an op of torch. Pass one such as torch.matmul.")
    ROUNDS_LIKE[op] = like or ""

    @functools.wraps(function)
    def as_one_case(*args: Any, **kwargs: Any) -> Any:
        capture = None if torch.compiler.is_compiling() else current_capture()
        if not capture or capture not in compat.function_modes() or not capture.wants(op) or is_transforming():
            return function(*args, **kwargs)
        with without_capture():
            return capture.record(op, with_zeroed_allocations(function), args, kwargs, sys._getframe(1))

    REGISTERED[op] = as_one_case
    if reference:
        REGISTERED[op + REFERENCE] = reference
    return as_one_case
