"""Keeps memory that nothing has written out of a recording. It holds whatever the heap held, which may be a secret."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import torch
from msgspec.structs import replace

from golden.model.labels import FIRST_OUTPUT
from golden.model.records import Call, Outcome, Tensor
from golden.ops.lookup import overwritten_tensors, row_of, spec_of
from golden.ops.spec import Access
from golden.store.blobs import Bytes, digest_of
from golden.store.journal import Journal
from golden_recorder.capture.regions import is_large
from golden_recorder.capture.zeros import zero
from golden_replay import compat
from golden_replay.bridge.observe import fill_sentinel, fill_uninitialised
from golden_replay.bridge.snapshot import TORCH_DTYPES, describe, describe_arguments


def cover(tensor: torch.Tensor) -> None:
    """Give a new tensor known values: zeros where it is large, since they cost no memory, or else the sentinel."""
    if _is_plain_memory(tensor) and (is_large(tensor) or not tensor.is_contiguous()):  # the latter may have gaps
        zero(tensor.untyped_storage())
    if not _gets_zeros(tensor):
        fill_sentinel(tensor)


def cover_unseen(tensor: torch.Tensor, start: int = 0) -> None:
    """Zero a tensor's storage from a byte on, where a tracer or a dispatch mode would see a kernel that did."""
    if _is_plain_memory(tensor) and not compat.is_transform_wrapper(tensor):
        zero(tensor.untyped_storage(), start)


def _is_plain_memory(tensor: torch.Tensor) -> bool:
    return tensor.is_cpu and tensor.layout is torch.strided and not tensor.is_nested


def _gets_zeros(tensor: torch.Tensor) -> bool:
    return _is_plain_memory(tensor) and is_large(tensor)


def _is_allocation(call: Call) -> bool:
    return spec_of(call).uninitialised and "out" not in call.kwargs


def _is_all_new(call: Call) -> bool:
    """Whether a recorded call is an allocation, or grows a storage that was empty."""
    return _is_allocation(call) or (spec_of(call).access is Access.GROWS_STORAGE and not call.tensors[-1].size)


def cover_result(call: Call, result: Any, tensors: Sequence[torch.Tensor]) -> None:
    """Cover whatever a recorded call left unwritten."""
    if _is_all_new(call):
        cover(result)
    else:
        fill_uninitialised(call, result, tensors)


def as_replayed(call: Call, result: Any, outcome: Outcome) -> Outcome:
    """The outcome of an allocation says that it holds the sentinel, as it will in a replay, even where it got zeros."""
    if not (_is_all_new(call) and _gets_zeros(result)):
        return outcome
    zeros = outcome.tensors[FIRST_OUTPUT]  # `resize_` has it as a changed argument too
    labels = [label for label, record in outcome.tensors.items() if record is zeros]
    return replace(outcome, tensors=outcome.tensors | dict.fromkeys(labels, _as_sentinel(zeros)))


def bytes_before(op: str, args: tuple[Any, ...]) -> int | None:
    """The size of a storage that this call may grow."""
    may_grow = row_of(op).access is Access.GROWS_STORAGE and args and compat.has_storage(args[0])
    return args[0].untyped_storage().nbytes() if may_grow else None


def cover_unrecorded(call: Call, result: torch.Tensor, known_bytes: int | None, *, traced: bool) -> None:
    """Cover what a call left unwritten though it is no case, since the memory may flow into one."""
    if traced:
        if known_bytes is not None or _is_allocation(call):
            cover_unseen(result, known_bytes or 0)
    elif known_bytes is not None:
        zero(result.untyped_storage(), known_bytes)
    elif _is_allocation(call):
        cover(result)


def describe_inputs(
    call: Call, tensors: Sequence[torch.Tensor], journal: Journal, *, geometry_only: bool
) -> tuple[Tensor, ...]:
    """Describe a call's tensors, with the sentinel in place of unknown bytes that it is about to overwrite.

    Memory can come unwritten from where capture does not see, such as NumPy.
    """
    overwritten = overwritten_tensors(call, tensors[0].shape) if tensors else set()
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
