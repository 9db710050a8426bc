"""Carries capture to where a torch function mode does not go, and keeps it from where it would change the program."""

import functools
import multiprocessing.process
import os
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook
from torch.overrides import _get_current_function_mode_stack, _pop_mode, _push_mode

from golden_recorder.capture.fast_path import answering_transformers
from golden_recorder.capture.gradients import SAVING_HOOKS
from golden_recorder.capture.mode import RUNNING, Capture
from golden_recorder.helpers import is_helper

_COMPILED = "Ops inside torch.compile were not recorded. Run with TORCHDYNAMO_DISABLE=1 to record them one by one."
_SCRIPTED = "Ops inside TorchScript were not recorded."
_CHILDREN = "Ops in child processes were not recorded. The `golden record` command records those too."
_LOADERS = "Ops in DataLoader workers were not recorded. Use num_workers=0 to record them."
_EARLIER_THREADS = "Ops on threads that were running before capture began, if any, were not recorded."


def current_capture() -> Capture | None:
    return RUNNING[-1] if RUNNING else None


def _stop_in_child() -> None:
    for capture in RUNNING:
        capture.abandon()


os.register_at_fork(after_in_child=_stop_in_child)


def _set_modes(modes: list[Any]) -> None:
    for _ in range(torch._C._len_torch_function_stack()):
        _pop_mode()
    for mode in modes:
        _push_mode(mode)


def _other_modes() -> list[Any]:
    return [mode for mode in _get_current_function_mode_stack() if not isinstance(mode, Capture)]


@contextmanager
def only_modes(modes: list[Any]) -> Iterator[None]:
    before = _get_current_function_mode_stack()
    _set_modes(modes)
    try:
        yield
    finally:
        _set_modes(before)


def under(capture: Capture | None) -> AbstractContextManager[None]:
    """Run this thread under that capture, or as if nothing were recording."""
    return only_modes([*_other_modes(), capture] if capture else _other_modes())


@contextmanager
def capturing(capture: Capture, children_record: bool = False) -> Iterator[None]:
    with ExitStack() as stack:

        def wrap(owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
            """Replace `owner.name` by `wrapper(original, ...)` while capture lasts."""
            original = getattr(owner, name)

            @functools.wraps(original)
            def replacement(*args: Any, **kwargs: Any) -> Any:
                return wrapper(original, *args, **kwargs)

            setattr(owner, name, replacement)
            stack.callback(setattr, owner, name, original)

        def seen(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
            with under(capture):
                return original(*args, **kwargs)

        def hidden(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
            if torch.compiler.is_compiling():
                return original(*args, **kwargs)
            with under(None):
                return original(*args, **kwargs)

        def noting(text: str) -> Callable[..., Any]:
            def wrapper(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
                capture.note(text)
                return original(*args, **kwargs)

            return wrapper

        def compiled(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
            """Dynamo would trace the recorder along with the program, so a compiled function runs without it."""
            inner = original(*args, **kwargs)
            if isinstance(inner, type | torch.nn.Module):  # their methods come through here in turn
                return inner
            outer: Any = functools.wraps(inner)(lambda *args, **kwargs: hidden(inner, *args, **kwargs))
            outer._torchdynamo_wrapper_id = id(outer)  # so that compiling it again unwraps it, as it would `inner`
            return outer

        @functools.cache
        def reach_dynamo() -> None:
            from torch._dynamo.eval_frame import OptimizeContext

            wrap(OptimizeContext, "__call__", compiled)

        def compile_(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
            reach_dynamo()
            return original(*args, **kwargs)

        def popen(original: Callable[..., Any], self: Any, /, args: Any, *rest: Any, **kwargs: Any) -> None:
            if isinstance(args, list | tuple) and sys.executable in args[:1] and not is_helper(args):
                capture.note(_CHILDREN)
            original(self, args, *rest, **kwargs)

        def loader_worker(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
            """Which worker loads which sample can change from run to run, so their calls have no stable ids."""
            if capture.owns_journal:
                capture.abandon()
                capture.journal.path.unlink()
            return original(*args, **kwargs)

        def pushing(original: Callable[..., Any], /, *hooks: Any) -> None:
            original(*hooks)
            SAVING_HOOKS[threading.get_ident()].append(hooks)

        def popping(original: Callable[..., Any], /) -> None:
            original()
            del SAVING_HOOKS[threading.get_ident()][-1:]

        if not hasattr(torch._C._autograd, "_top_saved_tensors_default_hooks"):
            wrap(torch._C._autograd, "_push_saved_tensors_default_hooks", pushing)
            wrap(torch._C._autograd, "_pop_saved_tensors_default_hooks", popping)
            stack.callback(SAVING_HOOKS.clear)
        wrap(threading.Thread, "_bootstrap_inner", seen)
        wrap(torch.autograd, "_engine_run_backward", seen)  # custom backward functions and reentrant checkpoints
        stack.enter_context(answering_transformers(functools.partial(hidden, torch.overrides.has_torch_function)))
        wrap(torch, "compile", compile_)
        wrap(torch._C.ScriptFunction, "__call__", noting(_SCRIPTED))
        wrap(torch._C.ScriptMethod, "__call__", noting(_SCRIPTED))
        wrap(torch.utils.data.dataloader._MultiProcessingDataLoaderIter, "__init__", noting(_LOADERS))
        if children_record:
            wrap(torch.utils.data._utils.worker, "_worker_loop", loader_worker)
        else:
            wrap(multiprocessing.process.BaseProcess, "start", noting(_CHILDREN))
            wrap(os, "fork", noting(_CHILDREN))
            wrap(subprocess.Popen, "__init__", popen)
        if any(not thread.daemon and thread is not threading.current_thread() for thread in threading.enumerate()):
            capture.note(_EARLIER_THREADS)
        stack.enter_context(register_optimizer_step_post_hook(lambda *_: capture.gate.next_step(by_hand=False)))

        RUNNING.append(capture)
        stack.callback(RUNNING.remove, capture)
        _push_mode(capture)
        try:
            yield
        finally:
            _set_modes(_other_modes())  # the program may have left modes of its own above ours
            if (
                "torch._dynamo.utils" in sys.modules
                and sys.modules["torch._dynamo.utils"].counters["stats"]["unique_graphs"]
            ):
                capture.note(_COMPILED)
            capture.active = False
