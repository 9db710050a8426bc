"""Live tensors to records and back, bit for bit.

Bytes move by pointer and through NumPy, never through a torch kernel: the kernels are what is under test.
"""

import ctypes
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from msgspec.structs import replace

from golden.dtypes import DTYPES
from golden.errors import Unsupported
from golden.geometry import contiguous_strides, extent, span, stored_layout, strides_of
from golden.model import Tensor
from golden.store.blobs import Bytes, digest_of
from golden.store.journal import Journal
from golden.store.source import Source
from golden_recorder.devices import Device, device_named

ALIGNMENT = 64  # kernels choose their path, and so their rounding, by an address's low bits
TORCH_DTYPES = {name: getattr(torch, name) for name in DTYPES if hasattr(torch, name)}
DTYPE_NAMES = {dtype: name for name, dtype in TORCH_DTYPES.items()}
_HAS_NAMES = hasattr(torch.Tensor, "has_names")
_ZEROED_SPAN = 1 << 22  # the gaps of a wider slice stay untouched, so they cost no memory

# `Tensor.numpy` would make the storage unresizable, which changes the program.
_memory_at = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.c_ssize_t, ctypes.c_int)(
    ("PyMemoryView_FromMemory", ctypes.pythonapi)
)


def memory(address: int, size: int) -> memoryview:
    return _memory_at(address, size, 0x200)  # writable


def check_storable(tensor: torch.Tensor) -> None:
    kind = type(tensor)
    if kind is not torch.Tensor and kind is not torch.nn.Parameter and _overrides_ops(kind):
        raise Unsupported(f"{kind.__name__} is a tensor subclass that overrides ops")
    if tensor.layout is not torch.strided:
        raise Unsupported(f"{str(tensor.layout).removeprefix('torch.')} tensors are not recorded")
    if tensor.dtype not in DTYPE_NAMES:
        raise Unsupported(f"{tensor.dtype} tensors are not recorded")
    if torch._C._functorch.is_functorch_wrapped_tensor(tensor) or not torch._C._has_storage(tensor):
        raise Unsupported("a tensor inside vmap or another torch.func transform has no storage")


def _overrides_ops(kind: Any) -> bool:
    plain = (torch._C._disabled_torch_function_impl, torch.Tensor.__torch_function__.__func__)  # type: ignore[attr-defined]
    function = getattr(kind.__torch_function__, "__func__", kind.__torch_function__)
    return function not in plain or kind.__torch_dispatch__ is not torch.Tensor.__torch_dispatch__


def _elements(tensor: torch.Tensor) -> np.ndarray:
    """A CPU tensor's own memory as an array of raw elements."""
    size, shape, strides = tensor.element_size(), tensor.shape, tensor.stride()
    dtype = np.dtype(f"u{size}" if size <= 8 else f"V{size}")
    return np.ndarray(
        shape, dtype, memory(tensor.data_ptr(), extent(shape, strides) * size), 0, [s * size for s in strides]
    )


def _in_stored_order(elements: np.ndarray, strides: tuple[int, ...] | None) -> np.ndarray:
    order, sizes = stored_layout(elements.shape, strides)
    key: Any = (*map(slice, sizes), ...)
    return elements.transpose(order)[key]


def _on_cpu(tensor: torch.Tensor) -> torch.Tensor:
    """The tensor's values in plain memory, which is the tensor itself as a rule."""
    if tensor._is_zerotensor():
        return torch.zeros(tensor.shape, dtype=tensor.dtype, device="cpu")
    if tensor.is_conj() or tensor.is_neg():
        tensor = tensor.detach().resolve_conj().resolve_neg()
    if tensor.device.type != "cpu":
        tensor = device_named(tensor.device.type).fetch(tensor)
        check_storable(tensor)
    reach = tensor.numel() if tensor.is_contiguous() else extent(tensor.shape, tensor.stride())
    if (int(tensor.storage_offset()) + reach) * tensor.element_size() > tensor.untyped_storage().nbytes():
        raise Unsupported("a tensor's memory has been freed or shrunk")
    return tensor


def _contents(tensor: torch.Tensor, strides: tuple[int, ...] | None) -> tuple[str | None, str | None, Bytes]:
    """The digest or the fill, and the stored bytes."""
    plain = _on_cpu(tensor)
    size = plain.element_size()
    raw: Bytes
    if strides is None and plain.is_contiguous():
        raw = memory(plain.data_ptr(), plain.numel() * size)
    else:
        raw = np.ascontiguousarray(_in_stored_order(_elements(plain), strides)).reshape(-1).view(np.uint8).data
    if raw[:size] == raw[-size:] and _is_constant(raw, size):
        return None, raw[:size].hex(), b""
    digest = digest_of(raw)
    # A view of a temporary's memory would dangle.
    return digest, None, raw if plain is tensor else bytes(raw)


def _is_constant(raw: memoryview, size: int) -> bool:
    values, step = np.frombuffer(raw, np.uint8), 1 << 16
    pattern = values[:step].tobytes()
    if pattern != pattern[:size] * (len(pattern) // size):
        return False
    return all(pattern.startswith(raw[start : start + step]) for start in range(step, len(raw), step))


def describe(tensor: torch.Tensor, journal: Journal | None, blank: bool = False) -> Tensor:
    """Geometry and values. Without a journal, the record has the digest and not the bytes."""
    shape, strides = tuple(tensor.shape), tensor.stride()
    layout = None if strides == contiguous_strides(shape) else strides
    digest = fill = None
    if not blank and 0 not in shape:
        digest, fill, raw = _contents(tensor, layout)
        if digest and journal:
            journal.put(raw, digest)
    device = tensor.device.type
    return Tensor(
        DTYPE_NAMES[tensor.dtype],
        shape,
        digest,
        fill,
        layout,
        device=device,
        actual_format=None if device == "cpu" else device_named(device).storage_format(tensor),
        names=tensor.names if _HAS_NAMES and tensor.has_names() else None,  # type: ignore[attr-defined]
        kept=journal is not None or digest is None,
    )


def describe_arguments(tensors: Sequence[torch.Tensor], journal: Journal, blank: bool = False) -> tuple[Tensor, ...]:
    """With all that replay needs beyond values. `blank` leaves out the values of the first."""
    records: list[Tensor] = []
    for tensor in tensors:
        record = describe(tensor, journal, blank and not records)
        records.append(
            replace(
                record,
                offset=tensor.data_ptr() % ALIGNMENT if record.size else 0,
                grad=("leaf" if tensor.is_leaf else "inner") if tensor.requires_grad else None,
                conj=tensor.is_conj(),
                neg=tensor.is_neg(),
                npu_format=None if record.device == "cpu" else device_named(record.device).requested_format(tensor),
            )
        )
    if len(records) > 1:
        _mark_overlaps(tensors, records)
    return tuple(records)


def _mark_overlaps(tensors: Sequence[torch.Tensor], records: list[Tensor]) -> None:
    placed = sorted(
        (record.device, tensors[index].data_ptr(), index) for index, record in enumerate(records) if record.size
    )
    groups: list[list[tuple[int, int]]] = []
    end = ("", 0)
    for device, address, index in placed:
        if (device, address) >= end:
            groups.append([])
        groups[-1].append((address, index))
        end = max(end, (device, address + span(records[index])))
    for group in groups:
        if len(group) > 1:
            base, number = group[0][0] // ALIGNMENT * ALIGNMENT, min(index for _, index in group)
            for address, index in group:
                records[index] = replace(records[index], storage=number, offset=address - base)


def is_unchanged(tensor: torch.Tensor, before: Tensor) -> bool:
    """By its bytes: version counters miss batch norm statistics, fused optimizers and writes through `.data`."""
    if tensor.shape != before.shape:
        return False
    return before.blank or not before.size or _contents(tensor, before.strides)[:2] == (before.digest, before.fill)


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
    start, size = min(record.offset for record in members), max(record.offset + span(record) for record in members)
    storage = torch.UntypedStorage(size)
    if size <= _ZEROED_SPAN:
        ctypes.memset(storage.data_ptr(), 0, size)
    if start:
        storage = storage[start:]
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
        target = _in_stored_order(_elements(tensor), record.strides)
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
    storage, dtype = tensors[0].untyped_storage(), tensors[0].dtype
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
        tensor = torch._neg_view(tensor).detach()
    if record.names and _HAS_NAMES:
        tensor.names = record.names  # type: ignore[attr-defined]
    return tensor


def generator_states(device: Device) -> bytes:
    """The CPU's default generator, then the device's. A call is random when this moves."""
    states = [torch.default_generator.get_state(), None if device.kind == "cpu" else device.generator_state()]
    return b"".join([memory(state.data_ptr(), state.nbytes) for state in states if state is not None])
