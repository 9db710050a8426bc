"""Every monkeypatch that is in force while capture lasts.

They carry capture to where a torch function mode does not go, and keep it from where it would change the program.
"""

import functools
import multiprocessing.process
import os
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from enum import Flag, auto
from importlib import import_module
from types import ModuleType
from typing import Any, NoReturn

import torch

from golden_recorder.capture.gradients import SAVING_HOOKS
from golden_recorder.capture.helper_processes import is_helper
from golden_recorder.capture.mode import Capture
from golden_recorder.capture.mode_stack import under, without_capture
from golden_replay import compat

Function = Callable[..., Any]
Replacer = Callable[[Capture, Any], Any]  # from the capture and the original, what takes its place

_COMPILED = "Ops inside torch.compile were not recorded. Run with TORCHDYNAMO_DISABLE=1 to record them one by one."
_SCRIPTED = "Ops inside TorchScript were not recorded."
_CHILDREN = "Ops in child processes were not recorded. The `golden record` command records those too."
_LOADERS = "Ops in DataLoader workers were not recorded. Use num_workers=0 to record them."
_TRANSFORMER_FILES = (torch.nn.modules.transformer.__file__, torch.nn.modules.activation.__file__)


class Extent(Flag):
    """What is being recorded."""

    BLOCK = auto()  # `with golden.record(...)`
    PROGRAM = auto()  # `golden record`, under which child processes record too


@dataclass(frozen=True)
class Patch:
    owner: Any  # None where this torch lacks it
    name: str
    replace: Replacer
    extents: Extent = Extent.BLOCK | Extent.PROGRAM


def _wrapper(function: Function) -> Replacer:
    """Make a replacer of `function(capture, original, *args, **kwargs)`."""

    def replace(capture: Capture, original: Function) -> Function:
        @functools.wraps(original)
        def replacement(*args: Any, **kwargs: Any) -> Any:
            return function(capture, original, *args, **kwargs)

        return replacement

    return replace


@_wrapper
def _seen(capture: Capture, original: Function, /, *args: Any, **kwargs: Any) -> Any:
    with under(capture):
        return original(*args, **kwargs)


@_wrapper
def _hidden(capture: Capture, original: Function, /, *args: Any, **kwargs: Any) -> Any:
    if torch.compiler.is_compiling():
        return original(*args, **kwargs)
    with without_capture():
        return original(*args, **kwargs)


def _noted(text: str) -> Replacer:
    @_wrapper
    def replace(capture: Capture, original: Function, /, *args: Any, **kwargs: Any) -> Any:
        capture.note(text)
        return original(*args, **kwargs)

    return replace


def _hidden_from_transformers(capture: Capture, original: type) -> type:
    """A class for `torch.overrides`, under which torch's transformer layers do not see that capture is on.

    Under `eval` they leave their fast path when any mode is on, which changes what they compute. Compilers know the
    real function by identity, so everyone else still gets that.
    """
    hidden = _hidden(capture, torch.overrides.has_torch_function)

    class Overrides(ModuleType):
        @property
        def has_torch_function(self) -> Function:
            if sys._getframe(1).f_code.co_filename in _TRANSFORMER_FILES and compat.count_function_modes():
                return hidden
            return vars(self)["has_torch_function"]

        @has_torch_function.setter
        def has_torch_function(self, function: Function) -> None:
            vars(self)["has_torch_function"] = function

    return Overrides


@_wrapper
def _compiled_without_capture(capture: Capture, original: Function, /, *args: Any, **kwargs: Any) -> Any:
    """Make a compiled function run without capture, which dynamo would trace along with the program."""
    inner = original(*args, **kwargs)
    if isinstance(inner, type | torch.nn.Module):  # their methods come through here in turn
        return inner
    outer = _hidden(capture, inner)
    outer._torchdynamo_wrapper_id = id(outer)  # so that compiling it again unwraps it, as it would `inner`
    return outer


@_wrapper
def _python_child_noted(
    capture: Capture, original: Function, self: Any, /, args: Any, *rest: Any, **kwargs: Any
) -> None:
    if isinstance(args, list | tuple) and sys.executable in args[:1] and not is_helper(args):
        capture.note(_CHILDREN)
    original(self, args, *rest, **kwargs)


@_wrapper
def _unrecorded_worker(capture: Capture, original: Function, /, *args: Any, **kwargs: Any) -> Any:
    """Drop a DataLoader worker's journal, since its calls have no stable ids."""
    if capture.owns_journal:
        capture.abandon()
        capture.journal.path.unlink()
    return original(*args, **kwargs)


@_wrapper
def _ending_first(capture: Capture, original: Callable[[int], NoReturn], /, status: int) -> NoReturn:
    try:
        capture.before_exit()
    finally:
        original(status)


@_wrapper
def _pushing_hooks(capture: Capture, original: Function, /, *hooks: Any) -> None:
    original(*hooks)
    SAVING_HOOKS[threading.get_ident()].append(hooks)


@_wrapper
def _popping_hooks(capture: Capture, original: Function, /) -> None:
    original()
    del SAVING_HOOKS[threading.get_ident()][-1:]


def _patches(stack: ExitStack) -> list[Patch]:
    """The table. A row whose target is gone is left out, so what capture cannot do without is `compat.required`."""
    unaskable_hooks = None if compat.top_saved_tensors_hooks else compat.optional("_C._autograd")

    @functools.cache
    def patch_dynamo(capture: Capture) -> None:
        eval_frame = import_module("torch._dynamo.eval_frame")  # it takes seconds, so only for a program that compiles
        _apply(Patch(eval_frame.OptimizeContext, "__call__", _compiled_without_capture), capture, stack)

    @_wrapper
    def patching_dynamo(capture: Capture, original: Function, /, *args: Any, **kwargs: Any) -> Any:
        patch_dynamo(capture)
        return original(*args, **kwargs)

    return [
        # Where the mode does not go by itself
        Patch(threading.Thread, "_bootstrap_inner", _seen),
        Patch(torch.autograd, "_engine_run_backward", _seen),  # custom backward functions and reentrant checkpoints
        Patch(os, "_exit", _ending_first, Extent.PROGRAM),  # the way that forked children leave
        Patch(unaskable_hooks, "_push_saved_tensors_default_hooks", _pushing_hooks),
        Patch(unaskable_hooks, "_pop_saved_tensors_default_hooks", _popping_hooks),
        # `torch.foreach` wraps the `_foreach_` ops, and every release can replay those.
        Patch(compat.optional("foreach"), "_has_torch_function", _hidden),
        # Where it would change the program
        Patch(torch.overrides, "__class__", _hidden_from_transformers),
        Patch(torch, "compile", patching_dynamo),
        Patch(compat.optional("utils.data._utils.worker"), "_worker_loop", _unrecorded_worker, Extent.PROGRAM),
        # What goes unrecorded
        Patch(compat.optional("_C.ScriptFunction"), "__call__", _noted(_SCRIPTED)),
        Patch(compat.optional("_C.ScriptMethod"), "__call__", _noted(_SCRIPTED)),
        Patch(compat.optional("utils.data.dataloader._MultiProcessingDataLoaderIter"), "__init__", _noted(_LOADERS)),
        Patch(multiprocessing.process.BaseProcess, "start", _noted(_CHILDREN), Extent.BLOCK),
        Patch(os, "fork", _noted(_CHILDREN), Extent.BLOCK),
        Patch(subprocess.Popen, "__init__", _python_child_noted, Extent.BLOCK),
    ]


def _apply(patch: Patch, capture: Capture, stack: ExitStack) -> None:
    original = getattr(patch.owner, patch.name)
    setattr(patch.owner, patch.name, patch.replace(capture, original))
    stack.callback(setattr, patch.owner, patch.name, original)


def _has_compiled() -> bool:
    dynamo = sys.modules.get("torch._dynamo.utils")
    return bool(dynamo and dynamo.counters["stats"]["unique_graphs"])


@contextmanager
def patched(capture: Capture, extent: Extent) -> Iterator[None]:
    with ExitStack() as stack:
        stack.callback(SAVING_HOOKS.clear)
        for patch in _patches(stack):
            if extent in patch.extents and patch.owner is not None and hasattr(patch.owner, patch.name):
                _apply(patch, capture, stack)
        try:
            yield
        finally:
            if _has_compiled():
                capture.note(_COMPILED)
