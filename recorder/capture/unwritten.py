"""Keeps memory that nothing has written out of a recording. It holds whatever the heap held, which may be a secret."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
import torch
from msgspec.structs import replace

from golden.model.labels import FIRST_OUTPUT
from golden.model.records import Call, Outcome, Tensor
from golden.ops.lookup import overwritten_tensors, row_of, spec_of
from golden.ops.spec import Access
from golden.store.blobs import Bytes, digest_of, nonzero_runs
from golden.store.journal import Journal
from golden_recorder.capture.regions import is_large
from golden_replay.bridge.observe import fill_sentinel, fill_uninitialised
from golden_replay.bridge.snapshot import TORCH_DTYPES, describe, describe_arguments, memory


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


def cover(tensor: torch.Tensor) -> None:
    """Give a new tensor known values: zeros where it is large, since they cost no memory, or else the sentinel."""
    if _is_plain_memory(tensor) and (is_large(tensor) or not tensor.is_contiguous()):  # the latter may have gaps
        zero(tensor.untyped_storage())
    if not _gets_zeros(tensor):
        fill_sentinel(tensor)


def _is_plain_memory(tensor: torch.Tensor) -> bool:
    return tensor.is_cpu and tensor.layout is torch.strided and not tensor.is_nested


def _gets_zeros(tensor: torch.Tensor) -> bool:
    return _is_plain_memory(tensor) and is_large(tensor)


def _is_allocation(call: Call) -> bool:
    return spec_of(call).uninitialised and "out" not in call.kwargs


def cover_result(call: Call, result: Any, tensors: Sequence[torch.Tensor]) -> None:
    """Cover whatever a recorded call left unwritten."""
    if _is_allocation(call):
        cover(result)
    else:
        fill_uninitialised(call, result, tensors)


def as_replayed(call: Call, result: Any, outcome: Outcome) -> Outcome:
    """The outcome of an allocation says that it holds the sentinel, as it will in a replay, even where it got zeros."""
    if not (_is_allocation(call) and _gets_zeros(result)):
        return outcome
    return replace(outcome, tensors=outcome.tensors | {FIRST_OUTPUT: _as_sentinel(outcome.tensors[FIRST_OUTPUT])})


def bytes_before(op: str, args: tuple[Any, ...]) -> int | None:
    """The size of a storage that this call may grow."""
    return args[0].untyped_storage().nbytes() if row_of(op).access is Access.GROWS_STORAGE and args else None


def cover_unrecorded(call: Call, result: torch.Tensor, known_bytes: int | None) -> None:
    """Cover what a call left unwritten though it is no case, since the memory may flow into one."""
    if known_bytes is not None:
        zero(result.untyped_storage(), known_bytes)
    elif _is_allocation(call):
        cover(result)


def describe_inputs(
    call: Call, tensors: Sequence[torch.Tensor], journal: Journal, *, geometry_only: bool
) -> tuple[Tensor, ...]:
    """Describe a call's tensors, with the sentinel in place of unknown bytes that it is about to overwrite.

    Memory can come unwritten from where capture does not see, such as NumPy.
    """
    overwritten = overwritten_tensors(call)
    if not overwritten:
        return describe_arguments(tensors, journal, geometry_only)
    records = list(describe_arguments(tensors, _Nowhere(), geometry_only))
    for index, record in enumerate(records):
        if record.digest and not journal.holds(record.digest):
            if index in overwritten and record.storage is None:  # where it overlaps another, the call may read it
                records[index] = _as_sentinel(record)
            elif (stored := describe(tensors[index], journal)).digest != record.digest:  # another thread wrote it
                records[index] = replace(record, digest=stored.digest, fill=stored.fill)
    return tuple(records)


class _Nowhere:
    """A sink that keeps nothing."""

    def put(self, raw: Bytes, digest: str | None = None) -> str:
        return digest or digest_of(raw)

    def note(self, text: str) -> None:
        pass


@cache
def _sentinel(dtype: str) -> str | None:
    element = torch.empty(1, dtype=TORCH_DTYPES[dtype], device="cpu")
    fill_sentinel(element)
    return describe(element, None).fill


def _as_sentinel(record: Tensor) -> Tensor:
    return replace(record, digest=None, fill=_sentinel(record.dtype), kept=True)
