"""Plans and runs kernels for `runtime.c`, and injects errors. Each function gives CANN's error code, or 0."""

import ctypes
import itertools
import os
import struct
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import torch

from standin import aclnn, aclop, handles

BAD_ARGUMENT, NO_KERNEL, KERNEL_FAILED = 161002, 561103, 507035
_BAD = "AclNN_Parameter_Error(EZ1001): "
# When each kind of error shows, with a code and a text of the kind that CANN gives.
ERRORS = {
    "refuse": ("plan", BAD_ARGUMENT, _BAD + "the shape of self is not valid."),
    "dtype": ("plan", BAD_ARGUMENT, _BAD + "Tensor self not implemented for DT_FLOAT."),
    "plan": ("plan", NO_KERNEL, "AclNN_Inner_Error(EZ9999): the tiling failed."),
    "launch": ("launch", KERNEL_FAILED, "Invalid_Argument(EE1001): the kernel could not be launched."),
    "stream": ("stream", KERNEL_FAILED, "Execution_Error(EE1002): the vector core met an exception."),
}

_runtime = ctypes.CDLL("libstandin.so")
_planned: dict[int, tuple[list[Any], list[Any]]] = {}
_executors = itertools.count(1)
_READERS: dict[str, Callable[[int], Any]] = {
    "T": handles.tensor,
    "L": handles.tensors,
    "s": handles.scalar,
    "S": handles.scalars,
    "a": handles.integers,
    "i": int,
    "R": int,
    "b": lambda word: bool(word & 0xFF),
    "t": lambda word: handles.DTYPES[word & 0xFF],
    "c": lambda word: ctypes.string_at(word).decode(),
    "_": lambda word: None,
}


def _fail(code: int, message: str) -> int:
    stamped = f"[PID: {os.getpid()}] {time.strftime('%Y-%m-%d-%H:%M:%S')}.000.000 {message}"
    (ctypes.c_char * 1024).in_dll(_runtime, "standin_message").value = stamped.encode()[:1000]
    return code


def _injected(name: str, stage: str) -> int:
    asked = dict(item.split(":") for item in os.environ.get("STANDIN_ERRORS", "").split(",") if item)
    if name not in asked:
        return 0
    when, code, message = ERRORS[asked[name]]
    return _fail(code, message) if when == stage else 0


@contextmanager
def _unseen() -> Iterator[None]:
    """A kernel may run on the program's thread, whose modes must not see or change it."""
    with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch(), torch._C._DisableAutocast():  # noqa: SIM117
        with torch._C._DisableFuncTorch(), torch.no_grad():
            yield


def _read(letters: str, integers: Iterator[int], floats: Iterator[int]) -> list[Any]:
    def read(letter: str) -> Any:
        if letter in "fd":
            return struct.unpack_from(letter, struct.pack("q", next(floats)))[0]
        return _READERS[letter](next(integers))

    values = [read(letter) for letter in letters]
    return [value for letter, value in zip(letters, values, strict=True) if letter != "_"]


@cache
def _let_the_queue_run_python() -> None:
    """Until it has run an aclop, torch_npu holds the GIL while it waits for its task queue."""
    with _unseen():
        torch.ops.npu.npu_broadcast(torch.empty(1, device="npu"), [2])


def plan(name: str, integer_address: int, float_address: int) -> int:
    _let_the_queue_run_python()
    if code := _injected(name, "plan"):
        return code
    if name not in aclnn.KERNELS:
        # In the words that CANN has for a missing dtype, so that it spoils nothing.
        return _fail(BAD_ARGUMENT, f"{_BAD}aclnn{name} is not implemented for the stand-in. Add it to aclnn.py.")
    kernel = aclnn.KERNELS[name]
    integers, floats = iter(handles.words(integer_address, 16)), iter(handles.words(float_address, 2))
    with _unseen():
        inputs, outputs = (_read(letters, integers, floats) for letters in kernel.signature.split(">"))
        if not kernel.accepts(*inputs):
            return _fail(BAD_ARGUMENT, f"{_BAD}an argument of aclnn{name} is out of range.")
    workspace, executor = (ctypes.c_uint64.from_address(next(integers)) for _ in range(2))
    workspace.value, executor.value = 0, next(_executors)
    _planned[executor.value] = inputs, outputs or inputs[:1]
    return 0


def run(name: str, executor: int, _: int) -> int:
    inputs, outputs = _planned.pop(executor)
    return _launch(name, lambda: _store(aclnn.KERNELS[name].compute(*inputs), outputs))


def run_aclop(name: str, address: int, _: int) -> int:
    if name not in aclop.KERNELS:
        return _fail(NO_KERNEL, f"The aclop {name} is not implemented for the stand-in. Add it to aclop.py.")
    *operands, attributes = handles.words(address, 7)

    def work() -> None:
        inputs, outputs = handles.operands(*operands[:3]), handles.operands(*operands[3:])
        _store(aclop.KERNELS[name](*inputs, **handles.attributes(attributes)), outputs)

    return _launch(name, work)


def _launch(name: str, work: Callable[[], None]) -> int:
    if code := _injected(name, "launch"):
        return code
    if code := _injected(name, "stream"):
        ctypes.c_int.in_dll(_runtime, "standin_stream_error").value = code
    try:
        with _unseen():
            work()
    except Exception as error:
        return _fail(KERNEL_FAILED, f"The stand-in's {name} failed: {error!r}")
    return 0


def _store(result: Any, outputs: list[Any]) -> None:
    if isinstance(outputs[0], list):
        result, outputs = tuple(result), outputs[0]
    for value, output in zip(result if isinstance(result, tuple) else (result,), outputs, strict=False):
        if output is None:
            continue
        if isinstance(output, int):
            output = handles.resized(output, value)
        if isinstance(value, torch.Tensor):
            _write(output, value.reshape(output.shape))
        else:
            output.fill_(value)


def _write(output: torch.Tensor, value: torch.Tensor) -> None:
    """Like a device, it does not mind elements that share memory."""
    distinct = tuple(slice(None if stride else 1) for stride in output.stride())
    output[distinct].copy_(value[distinct].clone())
