"""Records the kernels that run under `vmap`, the other `torch.func` transforms and forward-mode differentiation.

There a call's tensors are wrappers, or carry tangents that no record holds. What a transform makes of the call
reaches the dispatcher as ATen ops on plain tensors, and each of those is a case.
"""

import sys
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch

from golden_replay import compat

Record = Callable[..., Any]  # takes an op, its arguments, its keywords and the calling frame, and makes the call


class _Kernels(compat.DispatchMode):
    def __init__(self, record: Record) -> None:
        super().__init__()
        self._record = record

    def __torch_dispatch__(self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        with compat.DisableTorchFunction():
            return self._record(func, args, kwargs or {}, sys._getframe(1))


def is_transforming() -> bool:
    return compat.in_transform() or compat.in_forward_mode()


def is_recording_kernels() -> bool:
    return bool(compat.count_dispatch_modes()) and any(isinstance(mode, _Kernels) for mode in compat.dispatch_modes())


def recording_kernels(record: Record) -> AbstractContextManager[Any]:
    return nullcontext() if is_recording_kernels() else _Kernels(record)


def any_is_wrapped(values: Iterable[Any]) -> bool:
    """Whether a transform made one of these tensors. It may have ended, as for the function that `vjp` returns."""
    tensors = (value for value in values if isinstance(value, torch.Tensor))
    return any(compat.is_transform_wrapper(tensor) or compat.is_batched_gradient(tensor) for tensor in tensors)
