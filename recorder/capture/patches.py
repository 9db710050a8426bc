"""Every monkeypatch that is in force while capture lasts.

They carry capture to where a torch function mode does not go, and keep it from where it would change the program.
"""

import atexit
import ctypes
import functools
import multiprocessing.process
import numbers
import os
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, nullcontext
from dataclasses import dataclass
from enum import Flag, auto
from types import FunctionType, ModuleType
from typing import Any, NoReturn

import torch

from golden.errors import GoldenError
from golden.ops.unrecorded import CHILD_OP, COMPILE_OP, SCRIPT_OP
from golden_recorder.capture import graph_runs, loaders, second_order, sums, transforms, unwritten, user_ops, zeros
from golden_recorder.capture.gradients import SAVING_HOOKS
from golden_recorder.capture.helper_processes import is_helper, is_in_inductor
from golden_recorder.capture.mode import Capture, current_capture, has_no_values, is_traced
from golden_recorder.capture.mode_stack import programs_modes, under, without_capture
from golden_recorder.capture.sites import OWN_FOLDERS, is_backend
from golden_replay import compat, compat_compiler
from golden_replay.bridge.allocations import zeroed_allocations

Function = Callable[..., Any]
Replacer = Callable[[Capture, Any], Any]  # from the capture and the original, what takes its place

UNRECORDED_CHILD = "a block does not record child processes, though the `golden record` command does"
_UNSEEN_GRAPHS = "graphs that torch._dynamo compiles before any call of torch.compile are not recorded"
_IMMUTABLE_TYPE = 1 << 8  # CPython's flag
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


@_wrapper
def _backward(capture: Capture, original: Function, roots: Any, cotangents: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Bring a backward pass under capture, with its custom functions, its reentrant checkpoints and its sums."""
    with ExitStack() as stack:
        stack.enter_context(under(capture))
        if capture.filters.light:
            return original(roots, cotangents, *args, **kwargs)
        if compat.in_transform() or transforms.any_is_wrapped((*roots, *cotangents)):
            stack.enter_context(transforms.recording_kernels(capture.record_kernel))
        elif any(map(capture.wants, sums.OPS)) and not is_traced():
            stack.enter_context(sums.recording_sums(capture, roots, sys._getframe()))
        creates_graph = args[1] if len(args) > 1 else kwargs.get("create_graph")
        if creates_graph and not compat.in_transform() and not has_no_values():
            capture.guard(second_order.follow, roots)
        return original(roots, cotangents, *args, **kwargs)


def _skip_region(op: str, reason: str) -> None:
    """Add a skipped case, unless this runs inside a recorded call, such as a user's op."""
    if (capture := current_capture()) and any(isinstance(mode, Capture) for mode in compat.function_modes()):
        capture.skip(op, sys._getframe(), reason)


@_wrapper
def _scripted(capture: Capture, original: Function, /, *args: Any, **kwargs: Any) -> Any:
    _skip_region(SCRIPT_OP, "ops inside TorchScript are not recorded")
    with zeroed_allocations():
        return original(*args, **kwargs)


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
def _compiling_frame(capture: Capture, original: Function, self: Any, frame: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Dynamo compiles a program as if nothing were recording, and leaves the recording's own code alone."""
    is_ours = frame.f_code.co_filename.startswith(OWN_FOLDERS) and frame.f_code.co_filename != user_ops.__file__
    with without_capture(), compat_compiler.module("_dynamo.config").patch(disable=True) if is_ours else nullcontext():
        return original(self, frame, *args, **kwargs)


@_wrapper
def _compiling_graph(capture: Capture, original: Function, output: Any, module: Any, /, *args: Any) -> Any:
    if output.export:
        return original(output, module, *args)
    return graph_runs.recorded(output, module, lambda: original(output, module, *args), capture.sites)


@_wrapper
def _guarding_modes(capture: Capture, original: Function, guards: Any, modes: list[Any], /, *args: Any) -> None:
    """A graph holds under the program's own modes, with capture or without. An older dynamo ignores some too."""
    ignored, description = (tuple(args[0]), args[1:]) if args[0] and isinstance(args[0][0], type) else ((), args)

    def kinds(modes: list[Any]) -> list[type]:
        return [type(mode) for mode in modes if type(mode) not in ignored]

    expected = kinds(modes)
    guards.add_lambda_guard(lambda _: kinds(programs_modes()) == expected, *description)


def _programs_mode_at(capture: Capture, original: Function) -> Function:
    return lambda index: programs_modes()[index]


@_wrapper
def _setting_modes(capture: Capture, original: Function, modes: list[Any], /) -> None:
    """Capture goes under the modes that compiled code has entered, but torch wants its default device at the bottom."""
    ours = [mode for mode in compat.function_modes() if isinstance(mode, Capture) and mode not in modes]
    bottom = [mode for mode in modes[:1] if isinstance(mode, torch.utils._device.DeviceContext)]
    original([*bottom, *ours, *modes[len(bottom) :]])


def _compiler_patches() -> list[Patch]:
    """Capture stays on between a program's graphs, where dynamo must not find it."""
    module = compat_compiler.module
    return [
        Patch(module("_dynamo.output_graph").OutputGraph, "call_user_compiler", _compiling_graph),
        Patch(module("_dynamo.convert_frame").CatchErrorsWrapper, "__call__", _compiling_frame),
        Patch(torch._C._dynamo.guards.RootGuardManager, "add_torch_function_mode_stack_guard", _guarding_modes),
        Patch(torch._C, "_get_function_stack_at", _programs_mode_at),
        Patch(module("_dynamo.utils"), "set_torch_function_mode_stack", _setting_modes),
    ]


@_wrapper
def _python_child(capture: Capture, original: Function, self: Any, /, args: Any, *rest: Any, **kwargs: Any) -> None:
    is_python = isinstance(args, list | tuple) and sys.executable in args[:1]
    if is_python and not is_helper(args) and not is_in_inductor(sys._getframe()):
        capture.skip(CHILD_OP, sys._getframe(), UNRECORDED_CHILD)
    original(self, args, *rest, **kwargs)


@_wrapper
def _ending_before_backend(
    capture: Capture, original: Function, handler: Function, /, *args: Any, **kwargs: Any
) -> Any:
    """Keep capture's exit handler ahead of one that shuts a device down, since it still runs ops there."""
    registered = original(handler, *args, **kwargs)
    if is_backend(getattr(handler, "__module__", None) or ""):
        original(capture.before_exit)  # the last to be registered runs first
    return registered


def _are_sizes(args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    """Whether a legacy constructor is given sizes. Anything else comes as a single argument."""
    return "size" in kwargs or len(args) > 1 or any(isinstance(value, numbers.Integral | torch.Size) for value in args)


def _cover(capture: Capture, cover: Function, *args: Any) -> None:
    if not torch.compiler.is_compiling() and not has_no_values():
        capture.guard(cover, *args)


def _zero_storage(storage: torch.UntypedStorage, start: int) -> None:
    if storage.device.type == "cpu" or not is_traced():
        zeros.zero(storage, start)


class _SizedTensors:
    """A metaclass's `__call__` that covers the memory of `torch.Tensor(rows, columns)`, which no mode sees being made.

    Whoever inspects the metaclass, as dynamo and `inspect.signature` do, still finds the original.
    """

    def __init__(self, capture: Capture, original: Function) -> None:
        self._capture, self._original = capture, original

    def __get__(self, kind: type | None, metaclass: type | None = None) -> Function:
        if kind is None:
            return self._original
        if isinstance(kind.__new__, FunctionType):  # such as a parameter's, whose arguments are no sizes
            return self._original.__get__(kind)
        return functools.partial(self._make, kind)

    def _make(self, kind: type, /, *args: Any, **kwargs: Any) -> Any:
        tensor = self._original(kind, *args, **kwargs)
        if _are_sizes(args, kwargs) and not torch.compiler.is_compiling():
            _cover(self._capture, unwritten.cover_unseen if is_traced() else unwritten.cover, tensor)
        return tensor


@_wrapper
def _sized_storage(capture: Capture, original: Function, self: Any, /, *args: Any, **kwargs: Any) -> None:
    original(self, *args, **kwargs)
    if _are_sizes(args, kwargs):
        _cover(capture, _zero_storage, self, 0)


@_wrapper
def _resized_storage(capture: Capture, original: Function, self: Any, /, size: int) -> Any:
    known_bytes = self.nbytes()
    resized = original(self, size)
    _cover(capture, _zero_storage, self, known_bytes)
    return resized


@_wrapper
def _ending_first(capture: Capture, original: Callable[[int], NoReturn], /, status: int) -> NoReturn:
    try:
        capture.exit_status = status % 256
        capture.before_exit()
    finally:
        original(status)


@_wrapper
def _noting_status(capture: Capture, original: Callable[[Any], NoReturn], /, status: Any = None) -> NoReturn:
    if threading.current_thread() is threading.main_thread():  # on any other, it ends only that thread
        capture.exit_status = status % 256 if isinstance(status, int) else int(status is not None)
    original(status)


@_wrapper
def _pushing_hooks(capture: Capture, original: Function, /, *hooks: Any) -> None:
    original(*hooks)
    SAVING_HOOKS[threading.get_ident()].append(hooks)


@_wrapper
def _popping_hooks(capture: Capture, original: Function, /) -> None:
    original()
    del SAVING_HOOKS[threading.get_ident()][-1:]


def _patches(capture: Capture, extent: Extent, run_worker: Function, stack: ExitStack) -> list[Patch]:
    """The table. A row whose target is gone is left out, so what capture cannot do without is `compat.required`."""
    unaskable_hooks = None if compat.top_saved_tensors_hooks else compat.optional("_C._autograd")
    iterators = stack.enter_context(closing(loaders.Loaders(capture)))

    earlier_graphs = compat_compiler.count_graphs()

    @functools.cache
    def patch_dynamo() -> None:  # it takes seconds to import, so only for a program that has it
        note_unseen_graphs()
        compat_compiler.prepare_for_exit()
        for patch in _compiler_patches():
            _apply(patch, capture, stack)

    def note_unseen_graphs() -> None:
        if not patch_dynamo.cache_info().currsize and compat_compiler.count_graphs() > earlier_graphs:
            capture.skip(COMPILE_OP, None, _UNSEEN_GRAPHS)

    stack.callback(note_unseen_graphs)
    if compat_compiler.is_loaded():
        patch_dynamo()

    @_wrapper
    def patching_dynamo(capture: Capture, original: Function, /, *args: Any, **kwargs: Any) -> Any:
        patch_dynamo()
        return original(*args, **kwargs)

    @_wrapper
    def starting_loader(capture: Capture, original: Function, self: Any, /, *args: Any, **kwargs: Any) -> None:
        with iterators.starting(self):
            original(self, *args, **kwargs)

    @_wrapper
    def taking_batch(capture: Capture, original: Function, self: Any, /) -> Any:
        with iterators.taking_batch(self, sys._getframe()):
            return original(self)

    @_wrapper
    def starting_process(capture: Capture, original: Function, self: Any, /) -> None:
        if folder := loaders.STARTING.get():
            self._target = functools.partial(run_worker, capture.filters, folder, self._target)
        original(self)
        if not folder and extent is Extent.BLOCK and self._popen.method != "fork":  # a fork says if it runs an op
            capture.skip(CHILD_OP, sys._getframe(), UNRECORDED_CHILD)

    return [
        # Where the mode does not go by itself
        Patch(threading.Thread, "_bootstrap_inner", _seen),
        Patch(torch.autograd, "_engine_run_backward", _backward),
        Patch(unaskable_hooks, "_push_saved_tensors_default_hooks", _pushing_hooks),
        Patch(unaskable_hooks, "_pop_saved_tensors_default_hooks", _popping_hooks),
        Patch(compat.optional("foreach"), "_has_torch_function", _hidden),  # to the `_foreach_` ops that it wraps
        Patch(compat.LoaderIterator, "__init__", starting_loader),
        Patch(compat.LoaderIterator, "_next_data", taking_batch),
        Patch(multiprocessing.process.BaseProcess, "start", starting_process),
        # Where a process ends
        Patch(os, "_exit", _ending_first, Extent.PROGRAM),  # the way that forked children leave
        Patch(sys, "exit", _noting_status, Extent.PROGRAM),  # an exit handler is not told the status
        Patch(atexit, "register", _ending_before_backend, Extent.PROGRAM),
        # Where the mode would change the program
        Patch(torch.overrides, "__class__", _hidden_from_transformers),
        Patch(torch, "compile", patching_dynamo),
        # Memory that is allocated out of sight
        Patch(type(torch.Tensor), "__call__", _SizedTensors),
        Patch(type(torch.FloatTensor), "__call__", _SizedTensors),
        Patch(torch.UntypedStorage, "__init__", _sized_storage),
        Patch(torch.UntypedStorage, "resize_", _resized_storage),
        # What becomes a skipped case
        Patch(compat.optional("_C.ScriptFunction"), "__call__", _scripted),
        Patch(compat.optional("_C.ScriptMethod"), "__call__", _scripted),
        Patch(subprocess.Popen, "__init__", _python_child, Extent.BLOCK),
    ]


def _apply(patch: Patch, capture: Capture, stack: ExitStack) -> None:
    owner, name = patch.owner, patch.name
    original = getattr(owner, name)
    is_inherited = isinstance(owner, type) and name not in vars(owner)
    replacement = patch.replace(capture, original)

    def undo() -> None:
        if vars(owner).get(name, replacement) is not replacement:  # a library has put its own patch over ours
            return
        with _mutable(owner):
            if is_inherited:
                delattr(owner, name)
            else:
                setattr(owner, name, original)

    with _mutable(owner):
        setattr(owner, name, replacement)
    stack.callback(undo)


@contextmanager
def _mutable(owner: Any) -> Iterator[None]:
    """Let the attributes of a type that is written in C be set. A stand-in for it would fail torch's own checks."""
    if not (isinstance(owner, type) and owner.__flags__ & _IMMUTABLE_TYPE):
        yield
        return
    flags = ctypes.c_ulong.from_address(id(owner) + object.__basicsize__ + 19 * ctypes.sizeof(ctypes.c_void_p))
    if flags.value != owner.__flags__:
        raise GoldenError(f"golden cannot record under this build of Python ({sys.version}). Use a standard CPython.")
    flags.value &= ~_IMMUTABLE_TYPE
    try:
        yield
    finally:
        flags.value |= _IMMUTABLE_TYPE


@contextmanager
def patched(capture: Capture, extent: Extent, run_worker: Function) -> Iterator[None]:
    """Apply the table. `run_worker` takes the filters, a folder, and a DataLoader worker's loop with its arguments."""
    with ExitStack() as stack:
        stack.callback(SAVING_HOOKS.clear)
        for patch in _patches(capture, extent, run_worker, stack):
            if extent in patch.extents and patch.owner is not None and hasattr(patch.owner, patch.name):
                _apply(patch, capture, stack)
        yield
