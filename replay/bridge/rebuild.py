"""Records to live tensors, bit for bit."""

import ctypes
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import torch

from golden.model.dtypes import DTYPES
from golden.model.geometry import contiguous_strides, span, stored_layout, strides_of
from golden.model.records import Tensor
from golden.store.source import Source
from golden_replay import compat
from golden_replay.bridge.snapshot import ALIGNMENT, HAS_NAMES, TORCH_DTYPES, in_stored_order, memory, raw_elements
from golden_replay.devices import Device

_ZEROED_SPAN = 1 << 22  # the gaps of a wider slice stay untouched, so they cost no memory


def rebuild(records: Sequence[Tensor], source: Source, device: Device) -> list[torch.Tensor]:
    """Tensors with the recorded values, strides, alignment and overlaps, not yet requiring gradients."""
    groups = defaultdict(list)
    for index, record in enumerate(records):
        groups[-1 - index if record.storage is None else record.storage].append(index)
    built: dict[int, torch.Tensor] = {}
    for indices in groups.values():
        members = [records[index] for index in indices]
        tensors = _allocate(members)
        for tensor, record in zip(tensors, members, strict=True):
            _fill(tensor, record, source)
        if members[0].device != "cpu":
            tensors = _place(tensors, members, device)
        for index, tensor, record in zip(indices, tensors, members, strict=True):
            built[index] = _decorate(tensor, record)
    return [built[index] for index in range(len(records))]


def _is_dense(record: Tensor) -> bool:
    if record.strides is None:
        return True
    order, _ = stored_layout(record.shape, record.strides)
    sizes = tuple(record.shape[dim] for dim in order)
    return all(
        size == 1 or record.strides[dim] == step
        for dim, size, step in zip(order, sizes, contiguous_strides(sizes), strict=True)
    )


def _allocate(members: list[Tensor]) -> list[torch.Tensor]:
    first = members[0]
    if first.dtype not in TORCH_DTYPES:
        raise NotImplementedError(f"torch {torch.__version__} has no {first.dtype}")
    if len(members) == 1 and first.offset == 0 and _is_dense(first):
        return [torch.empty_strided(first.shape, strides_of(first), dtype=TORCH_DTYPES[first.dtype], device="cpu")]
    start, end = min(record.offset for record in members), max(record.offset + span(record) for record in members)
    # A view's offset is counted in its own elements, so the storage begins a whole number of the widest before it.
    widest = max(members, key=lambda record: DTYPES[record.dtype].itemsize)
    start -= (start - widest.offset) % DTYPES[widest.dtype].itemsize
    lead = ALIGNMENT if start < 0 else 0
    storage = torch.UntypedStorage(lead + end)
    if end <= _ZEROED_SPAN:
        ctypes.memset(storage.data_ptr(), 0, lead + end)
    if start:
        storage = storage[lead + start :]
    return [_view(storage, record, record.offset - start) for record in members]


def _view(storage: torch.UntypedStorage, record: Tensor, offset: int) -> torch.Tensor:
    empty = torch.empty(0, dtype=TORCH_DTYPES[record.dtype], device=storage.device)
    return empty.set_(storage, offset // empty.element_size(), record.shape, strides_of(record))


def _fill(tensor: torch.Tensor, record: Tensor, source: Source) -> None:
    if record.blank or not record.size:
        return
    if record.recipe and _is_dense(record) and not (record.conj or record.neg):
        source.stored(record, np.frombuffer(memory(tensor.data_ptr(), span(record)), np.uint8))
        return
    raw = source.stored(record)
    if record.conj or record.neg:  # memory holds the values before the lazy sign change
        values = DTYPES[record.dtype].values(raw)
        values = np.negative(values) if record.neg else values
        values = values.conj() if record.conj else values
        raw = (values.view(np.float32).astype(np.float16) if record.dtype == "complex32" else values).view(np.uint8)
    if record.strides is None and record.digest:
        memory(tensor.data_ptr(), len(raw))[:] = raw.data
    else:
        target = in_stored_order(raw_elements(tensor), record.strides)
        target[...] = raw.view(target.dtype).reshape(target.shape if record.digest else ())


def _place(tensors: list[torch.Tensor], members: list[Tensor], device: Device) -> list[torch.Tensor]:
    first = members[0]
    if (
        len(members) == 1
        and (_is_dense(first) or not first.size)
        and (first.offset == 0 or first.npu_format is not None)
    ):
        placed = device.place(tensors[0])
        return [placed if first.npu_format is None else device.cast_format(placed, first.npu_format)]
    # Move the whole memory, so that gaps, overlaps and alignment arrive too.
    storage, dtype = tensors[0].untyped_storage(), max(tensors, key=torch.Tensor.element_size).dtype
    lead = min(record.offset for record in members) // dtype.itemsize if len(members) == 1 else 0
    flat = torch.empty(lead + -(-storage.nbytes() // dtype.itemsize), dtype=dtype, device="cpu")
    ctypes.memmove(flat.data_ptr() + lead * dtype.itemsize, storage.data_ptr(), storage.nbytes())
    placed = device.place(flat)
    return [
        (placed if tensor.dtype == dtype else placed.view(tensor.dtype))
        .as_strided(tensor.shape, tensor.stride(), lead + tensor.storage_offset())
        .detach()
        for tensor in tensors
    ]


def _decorate(tensor: torch.Tensor, record: Tensor) -> torch.Tensor:
    if record.conj:
        tensor = tensor.conj().detach()
    if record.neg:
        tensor = compat.negative_view(tensor).detach()
    if record.names and HAS_NAMES:
        tensor.names = record.names  # type: ignore[attr-defined]
    return tensor
