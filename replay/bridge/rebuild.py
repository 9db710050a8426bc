"""Records to live tensors, bit for bit."""

import ctypes
import math
from collections.abc import Sequence

import numpy as np
import torch

from golden.model.dtypes import DTYPES
from golden.model.geometry import is_dense, span, strides_of
from golden.model.npu_formats import is_internal
from golden.model.records import Tensor
from golden.model.surroundings import overlapping, pattern_of
from golden.store.source import Source
from golden_replay import compat
from golden_replay.bridge.guards import Block, Guard, Guards, Memory
from golden_replay.bridge.snapshot import ALIGNMENT, HAS_NAMES, TORCH_DTYPES, in_stored_order, memory, raw_elements
from golden_replay.devices import Device


def rebuild(
    records: Sequence[Tensor], source: Source, device: Device, guards: Guards | None = None
) -> list[torch.Tensor]:
    """Tensors with the recorded values, strides, offsets and overlaps, not yet requiring gradients.

    The memory round them holds zeros. Given `guards`, it holds a pattern, and each piece gets a guard.
    """
    built: dict[int, torch.Tensor] = {}
    for indices in overlapping(records):
        members = [records[index] for index in indices]
        first = members[0]
        if first.dtype not in TORCH_DTYPES:
            raise NotImplementedError(f"torch {torch.__version__} has no {first.dtype}")
        if len(members) == 1 and _needs_no_block(first):
            built[indices[0]] = _decorate(_build_alone(first, source, device), first)
            continue
        block = Block(members)
        byte = 0 if guards is None else pattern_of(members, guards.pattern)
        tensors, whole, skip = _build_in(block, byte, source, device)
        decorated = dict(zip(indices, map(_decorate, tensors, members), strict=True))
        built |= decorated
        if guards is not None and block.windows and not any(record.blank for record in members):
            guards.each.append(Guard(block, decorated, whole, skip, byte))
    return [built[index] for index in range(len(records))]


def _needs_no_block(record: Tensor) -> bool:
    """Whether a new tensor of its own has all that was recorded of its memory, or all that a format cast keeps."""
    if not record.size:
        return True
    if not is_dense(record):
        return False
    is_cast = record.device != "cpu" and record.npu_format is not None
    if is_cast and is_internal(record.npu_format):
        return True
    return not (record.lead or record.trail) and (is_cast or record.device == "cpu" or record.offset == 0)


def _build_alone(record: Tensor, source: Source, device: Device) -> torch.Tensor:
    if record.offset and record.size and record.device == "cpu":
        tensor = _view(_storage_at(record.offset, span(record)), record, 0)
    else:
        tensor = torch.empty_strided(record.shape, strides_of(record), dtype=TORCH_DTYPES[record.dtype], device="cpu")
    _fill(tensor, record, source)
    if record.device == "cpu":
        return tensor
    placed = device.place(tensor)
    return placed if record.npu_format is None else device.cast_format(placed, record.npu_format)


def _build_in(block: Block, byte: int, source: Source, device: Device) -> tuple[list[torch.Tensor], Memory, int]:
    """The block's tensors, all of its memory, and how many bytes of that precede the block."""
    storage = _storage_at(block.start, block.size)
    block.fill(storage.data_ptr(), byte)
    tensors = [_view(storage, record, record.offset - block.start) for record in block.members]
    for tensor, record in zip(tensors, block.members, strict=True):
        _fill(tensor, record, source)
    if block.members[0].device == "cpu":
        return tensors, storage, 0
    # Tensors that overlap may be addressed from the start of their storage, so nothing is put before those.
    return _place(tensors, block.start % ALIGNMENT if len(tensors) == 1 else 0, byte, device)


def _storage_at(offset: int, size: int) -> torch.UntypedStorage:
    """New memory that starts so many bytes from a boundary."""
    misalignment = offset % ALIGNMENT
    storage = torch.UntypedStorage(misalignment + size)
    return storage[misalignment:] if misalignment else storage


def _view(storage: torch.UntypedStorage, record: Tensor, offset: int) -> torch.Tensor:
    empty = torch.empty(0, dtype=TORCH_DTYPES[record.dtype], device="cpu")
    return empty.set_(storage, offset // empty.element_size(), record.shape, strides_of(record))


def _fill(tensor: torch.Tensor, record: Tensor, source: Source) -> None:
    if record.blank or not record.size:
        return
    if record.recipe and is_dense(record) and not (record.conj or record.neg):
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


def _place(
    tensors: list[torch.Tensor], misalignment: int, byte: int, device: Device
) -> tuple[list[torch.Tensor], torch.Tensor, int]:
    """Moves their whole memory, so that gaps, overlaps and alignment arrive too."""
    storage, dtype = tensors[0].untyped_storage(), max(tensors, key=torch.Tensor.element_size).dtype
    skipped = misalignment // dtype.itemsize
    flat = torch.empty(skipped + math.ceil(storage.nbytes() / dtype.itemsize), dtype=dtype, device="cpu")
    ctypes.memset(flat.data_ptr(), byte, skipped * dtype.itemsize)
    ctypes.memmove(flat.data_ptr() + skipped * dtype.itemsize, storage.data_ptr(), storage.nbytes())
    whole = device.place(flat)
    views = [
        (whole if tensor.dtype == dtype else whole.view(tensor.dtype))
        .as_strided(tensor.shape, tensor.stride(), skipped + tensor.storage_offset())
        .detach()
        for tensor in tensors
    ]
    return views, whole, skipped * dtype.itemsize


def _decorate(tensor: torch.Tensor, record: Tensor) -> torch.Tensor:
    if record.conj:
        tensor = tensor.conj().detach()
    if record.neg:
        tensor = compat.negative_view(tensor).detach()
    if record.names and HAS_NAMES:
        tensor.names = record.names  # type: ignore[attr-defined]
    return tensor
