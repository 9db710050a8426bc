"""Reads the handles that `runtime.c` makes."""

import ctypes
from collections.abc import Sequence

import torch

_C64 = ctypes.c_int64
DTYPES = {
    0: torch.float32, 1: torch.float16, 2: torch.int8, 3: torch.int32, 4: torch.uint8, 6: torch.int16, 7: torch.uint16,
    8: torch.uint32, 9: torch.int64, 10: torch.uint64, 11: torch.float64, 12: torch.bool, 16: torch.complex64,
    17: torch.complex128, 27: torch.bfloat16, 33: torch.complex32, 35: torch.float8_e5m2, 36: torch.float8_e4m3fn,
}  # fmt: skip


class _Tensor(ctypes.Structure):
    _fields_ = (
        *(("dtype", _C64), ("rank", _C64), ("offset", _C64)),
        *(("shape", _C64 * 16), ("strides", _C64 * 16), ("data", ctypes.c_uint64)),
    )


def words(address: int, count: int) -> list[int]:
    return (_C64 * count).from_address(address)[:]


def _over(address: int, dtype: torch.dtype, shape: Sequence[int], strides: Sequence[int]) -> torch.Tensor:
    if 0 in shape:
        return torch.empty(shape, dtype=dtype)
    extent = 1 + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
    memory = (ctypes.c_char * (extent * dtype.itemsize)).from_address(address)
    return torch.frombuffer(memory, dtype=dtype).as_strided(shape, strides)


def tensor(handle: int, data: int | None = None) -> torch.Tensor | None:
    """A CPU tensor over the device's memory."""
    if not handle:
        return None
    found = _Tensor.from_address(handle)
    dtype = DTYPES[found.dtype]
    start = (found.data if data is None else data) + found.offset * dtype.itemsize
    return _over(start, dtype, found.shape[: found.rank], found.strides[: found.rank])


def resized(handle: int, like: torch.Tensor) -> torch.Tensor | None:
    """Give an output whose size depends on the data its final shape, for torch_npu to read back."""
    found, rank = _Tensor.from_address(handle), like.dim()
    found.rank, found.shape[:rank], found.strides[:rank] = rank, like.shape, like.contiguous().stride()
    return tensor(handle)


def scalar(handle: int) -> complex | None:
    return _over(handle + 8, DTYPES[words(handle, 1)[0]], (), ()).item() if handle else None


def integers(handle: int) -> list[int]:
    return words(handle + 8, words(handle, 1)[0]) if handle else []


def tensors(handle: int) -> list[torch.Tensor | None]:
    return [tensor(each) for each in integers(handle)]


def scalars(handle: int) -> list[complex | None]:
    return [scalar(each) for each in integers(handle)]


def operands(count: int, descriptions: int, buffers: int) -> list[torch.Tensor | None]:
    """An aclop's inputs or outputs, which have their memory apart from their descriptions."""
    if not count:
        return []
    pairs = zip(words(descriptions, count), words(buffers, count), strict=True)
    return [tensor(description, integers(buffer)[0]) for description, buffer in pairs]


def attributes(address: int) -> dict[str, float]:
    items = ctypes.string_at(address).decode().split(";")[:-1] if address else []
    return {name: float(number) for name, _, number in (item.partition("=") for item in items)}
