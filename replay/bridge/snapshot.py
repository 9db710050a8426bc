"""Live tensors to records, bit for bit.

Bytes move by pointer and through NumPy, never through a torch kernel: the kernels are what is under test.
"""

import ctypes
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from msgspec.structs import replace

from golden.errors import Unsupported
from golden.model.dtypes import DTYPES
from golden.model.geometry import contiguous_strides, extent, span, stored_layout
from golden.model.records import Tensor
from golden.model.surroundings import PAGE, reduced_lead
from golden.store.blobs import Bytes, digest_of
from golden.store.source import Sink
from golden_replay import compat
from golden_replay.devices import Device, device_named

ALIGNMENT = 64  # kernels choose their path, and so their rounding, by an address's low bits
TORCH_DTYPES = {name: getattr(torch, name) for name in DTYPES if hasattr(torch, name)}
DTYPE_NAMES = {dtype: name for name, dtype in TORCH_DTYPES.items()}
HAS_NAMES = hasattr(torch.Tensor, "has_names")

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
    if compat.is_transform_wrapper(tensor) or not compat.has_storage(tensor):
        raise Unsupported("a tensor inside vmap or another torch.func transform has no storage")


def _overrides_ops(kind: Any) -> bool:
    plain = (compat.no_torch_function, torch.Tensor.__torch_function__.__func__)  # type: ignore[attr-defined]
    function = getattr(kind.__torch_function__, "__func__", kind.__torch_function__)
    return function not in plain or kind.__torch_dispatch__ is not torch.Tensor.__torch_dispatch__


def raw_dtype(size: int) -> np.dtype:
    """A type that holds so many bytes and gives them no meaning."""
    return np.dtype(f"u{size}" if size <= 8 else f"V{size}")


def raw_elements(tensor: torch.Tensor) -> np.ndarray:
    """A CPU tensor's own memory as an array of raw elements."""
    size, shape, strides = tensor.element_size(), tensor.shape, tensor.stride()
    return np.ndarray(
        shape, raw_dtype(size), memory(tensor.data_ptr(), extent(shape, strides) * size), 0, [s * size for s in strides]
    )


def in_stored_order(elements: np.ndarray, strides: tuple[int, ...] | None) -> np.ndarray:
    order, sizes = stored_layout(elements.shape, strides)
    key: Any = (*map(slice, sizes), ...)
    return elements.transpose(order)[key]


def on_cpu(tensor: torch.Tensor) -> torch.Tensor:
    """The tensor's values in plain memory, which is the tensor itself as a rule."""
    if compat.is_zero_tensor(tensor):
        return torch.zeros(tensor.shape, dtype=tensor.dtype, device="cpu")
    if tensor.is_conj() or tensor.is_neg():
        tensor = tensor.detach().resolve_conj().resolve_neg()
    if not tensor.is_cpu:
        tensor = device_named(tensor.device.type).fetch(tensor)
        check_storable(tensor)
    reach = tensor.numel() if tensor.is_contiguous() else extent(tensor.shape, tensor.stride())
    if (int(tensor.storage_offset()) + reach) * tensor.element_size() > tensor.untyped_storage().nbytes():
        raise Unsupported("a tensor's memory has been freed or shrunk")
    return tensor


def _contents(tensor: torch.Tensor, strides: tuple[int, ...] | None) -> tuple[str | None, str | None, Bytes]:
    """The digest or the fill, and the stored bytes."""
    plain = on_cpu(tensor)
    size = plain.element_size()
    raw: Bytes
    if strides is None and plain.is_contiguous():
        raw = memory(plain.data_ptr(), plain.nbytes)
    else:
        raw = np.ascontiguousarray(in_stored_order(raw_elements(plain), strides)).reshape(-1).view(np.uint8).data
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


def describe(tensor: torch.Tensor, sink: Sink | None, blank: bool = False) -> Tensor:
    """Geometry and values. Without a sink, the record has the digest and not the bytes."""
    shape, strides = tuple(tensor.shape), tensor.stride()
    # Some plug-in backends report strides that do not fit the shape.
    layout = None if strides == contiguous_strides(shape) or len(strides) != len(shape) else strides
    digest = fill = None
    if not blank and 0 not in shape:
        digest, fill, raw = _contents(tensor, layout)
        if digest and sink is not None:
            sink.put(raw, digest)
    device = "cpu" if tensor.is_cpu else tensor.device.type  # the second takes ten times as long
    return Tensor(
        DTYPE_NAMES[tensor.dtype],
        shape,
        digest,
        fill,
        layout,
        device=device,
        actual_format=None if device == "cpu" else device_named(device).storage_format(tensor),
        names=tensor.names if HAS_NAMES and tensor.has_names() else None,  # type: ignore[attr-defined]
        kept=sink is not None or digest is None,
    )


def describe_arguments(tensors: Sequence[torch.Tensor], sink: Sink, blank: bool = False) -> tuple[Tensor, ...]:
    """Records with all that replay needs beyond values. `blank` leaves out the values of the first."""
    records: list[Tensor] = []
    for tensor in tensors:
        record = describe(tensor, sink, blank and not records)
        lead, trail = _room_round(tensor, record)
        records.append(
            replace(
                record,
                offset=tensor.data_ptr() % ALIGNMENT if record.size else 0,
                lead=lead,
                trail=trail,
                grad=("leaf" if tensor.is_leaf else "inner") if tensor.requires_grad else None,
                conj=tensor.is_conj(),
                neg=tensor.is_neg(),
                npu_format=None if record.device == "cpu" else device_named(record.device).requested_format(tensor),
            )
        )
    if len(records) > 1:
        _mark_overlaps(tensors, records)
    return tuple(records)


def _room_round(tensor: torch.Tensor, record: Tensor) -> tuple[int, int]:
    """How many bytes of its storage to rebuild before it and after it."""
    if 0 in record.shape:
        return 0, 0
    lead = int(tensor.storage_offset()) * tensor.element_size()
    trail = tensor.untyped_storage().nbytes() - lead - (tensor.nbytes if record.strides is None else span(record))
    return (reduced_lead(lead), min(max(trail, 0), PAGE)) if lead or trail else (0, 0)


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


def is_unchanged(tensor: torch.Tensor, before: Tensor, digest: str | None = None) -> bool:
    """Compare its bytes. Version counters miss batch norm statistics, fused optimizers and writes through `.data`.

    `digest` is that of its memory now, where it is contiguous and that is known.
    """
    if tensor.shape != before.shape:
        return False
    if digest and before.digest and before.strides is None:
        return digest == before.digest
    return before.blank or not before.size or _contents(tensor, before.strides)[:2] == (before.digest, before.fill)


def generator_states(device: Device) -> bytes:
    """The CPU's default generator, then the device's. A call is random when this moves."""
    states = [torch.default_generator.get_state(), None if device.kind == "cpu" else device.generator_state()]
    return b"".join([memory(state.data_ptr(), state.nbytes) for state in states if state is not None])
