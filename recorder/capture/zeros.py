"""Puts zeros into memory without a torch kernel, so that no mode or tracer sees it."""

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

from golden.store.blobs import nonzero_runs
from golden_replay import compat
from golden_replay.bridge.snapshot import memory

_open_blocks: list[None] = []  # one for each `zeroed_allocations`, on any thread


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


@contextmanager
def zeroed_allocations() -> Iterator[None]:
    """Make torch's CPU allocator hand out zeros, for code that capture cannot see into. That commits the memory."""
    _open_blocks.append(None)
    compat.zero_fill.value = True
    try:
        yield
    finally:
        _open_blocks.pop()
        compat.zero_fill.value = bool(_open_blocks)


def with_zeroed_allocations(function: Callable[..., Any]) -> Callable[..., Any]:
    return functools.partial(_call_zeroed, function)


def _call_zeroed(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    with zeroed_allocations():
        return function(*args, **kwargs)
