"""Sees each call of a module. Forward hooks would not do, since dynamo traces them into a program's graphs."""

import functools
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch.nn import Module

from golden_recorder.capture.filters import CallFilter
from golden_recorder.capture.module_paths import ModulePaths
from golden_replay import compat

Around = Callable[[Callable[..., Any], Module, tuple[Any, ...], dict[str, Any]], Any]


@contextmanager
def calling_modules_through(around: Around) -> Iterator[None]:
    """`around` takes the original `__call__`, the module and its arguments. Compiled code goes its own way."""
    original = Module.__call__
    is_on = True

    @functools.wraps(original)
    def __call__(self: Module, /, *args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_compiling():
            return original(self, *args, **kwargs)
        compiler = compat.set_frame_compiler(None)
        compat.set_frame_compiler(compiler)
        if compiler is not None or not is_on:
            return original(self, *args, **kwargs)
        return around(original, self, args, kwargs)

    Module.__call__ = __call__  # type: ignore[method-assign]
    try:
        yield
    finally:
        is_on = False
        if Module.__call__ is __call__:  # or else a library has put its own patch over ours
            Module.__call__ = original  # type: ignore[method-assign]


class StepCounter(threading.local):
    """Begins a step at each call of the module that `--step-module` names."""

    def __init__(self, steps: CallFilter) -> None:
        self._steps, self._paths = steps, ModulePaths()
        self._running: list[Module] = []
        self._is_inside = False

    def call(self, original: Callable[..., Any], module: Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if self._is_inside or compat.backward_pass_id() != -1:  # a checkpoint repeats calls
            return original(module, *args, **kwargs)
        self._running.append(module)
        try:
            self._is_inside = self._steps.count_module_call(self._paths.path(self._running))
            return original(module, *args, **kwargs)
        finally:
            self._running.pop()
            self._is_inside = False
