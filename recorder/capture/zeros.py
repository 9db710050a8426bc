"""Puts zeros into memory without a torch kernel, so that no mode or tracer sees it."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from golden.store.blobs import nonzero_runs
from golden_replay.bridge.allocations import zeroed_allocations
from golden_replay.bridge.snapshot import memory


def zero(storage: torch.UntypedStorage, start: int = 0) -> None:
    """Zero a storage from a byte on. Pages that nothing has touched are only read, so they stay uncommitted."""
    if storage.device.type == "meta" or storage.nbytes() <= start:
        return
    if storage.device.type != "cpu":
        storage[start:].fill_(0)
        return
    raw = np.frombuffer(memory(storage.data_ptr() + start, storage.nbytes() - start), np.uint8)
    for first, stop in nonzero_runs(raw):
        raw[first:stop] = 0


def zeros_like(tensor: torch.Tensor) -> torch.Tensor:
    """On the CPU, it takes memory only where it is written later."""
    if not tensor.is_cpu:
        return torch.zeros_like(tensor)
    fresh = torch.empty_like(tensor)
    zero(fresh.untyped_storage())
    return fresh


def with_zeroed_allocations(function: Callable[..., Any]) -> Callable[..., Any]:
    return functools.partial(_call_zeroed, function)


def _call_zeroed(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    with zeroed_allocations():
        return function(*args, **kwargs)
