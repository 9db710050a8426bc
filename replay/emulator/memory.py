"""Emulated tensors and the CPU memory behind them.

An emulated storage has an `owner`, the CPU storage that holds its bytes, and labels for its formats.
"""

from typing import Any

import torch

_CPU = torch._C.DispatchKeySet(torch._C.DispatchKey.CPU)
_SET = torch.ops.aten.set_.source_Storage_storage_offset


def device_storage(owner: torch.UntypedStorage) -> Any:
    storage: Any = torch._C._construct_storage_from_data_pointer(
        owner.data_ptr(), torch.device("npu:0"), owner.nbytes()
    )
    storage.owner = owner
    return storage


def _point(tensor: torch.Tensor, storage: torch.UntypedStorage, like: torch.Tensor) -> torch.Tensor:
    """The CPU's kernel only edits metadata, so it serves both sides."""
    _SET.redispatch(_CPU, tensor, storage, like.storage_offset(), like.shape, like.stride())
    torch._C._set_conj(tensor, like.is_conj())
    torch._C._set_neg(tensor, like.is_neg())
    return tensor


class Crossing:
    """Carries one kernel's tensors to the CPU and back, so that what shares memory on one side does on the other."""

    def __init__(self) -> None:
        self._storages: dict[int, Any] = {}  # by the identity of the owner

    def host_storage(self, storage: Any) -> torch.UntypedStorage:
        self._storages[storage.owner._cdata] = storage
        return storage.owner

    def host(self, tensor: torch.Tensor) -> torch.Tensor:
        if tensor._is_zerotensor():
            return torch.zeros(tensor.shape, dtype=tensor.dtype, device="cpu")
        blank = torch.empty(0, dtype=tensor.dtype, device="cpu")
        return _point(blank, self.host_storage(tensor.untyped_storage()), tensor)

    def device(self, host: torch.Tensor) -> torch.Tensor:
        if host.layout != torch.strided or host.is_quantized or host.is_nested:
            raise NotImplementedError("The emulated NPU holds plain dense tensors only")
        if host._is_zerotensor():
            host = self.host(host)
        return self.follow(torch._C._acc.create_empty_tensor((0,), host.dtype), host)  # type: ignore[attr-defined]

    def follow(self, tensor: torch.Tensor, host: torch.Tensor) -> torch.Tensor:
        """Give `tensor` the memory and geometry of `host`, which a kernel may have resized."""
        owner = host.untyped_storage()
        storage = self._storages.get(owner._cdata)
        if storage is None or (storage.data_ptr(), storage.nbytes()) != (owner.data_ptr(), owner.nbytes()):
            storage = self._storages[owner._cdata] = device_storage(owner)
        return _point(tensor, storage, host)


def replace_allocator() -> None:
    """A device written in Python has no allocator, and torch would crash where it copies or loads a storage."""
    allocate: Any = torch.UntypedStorage.__new__

    def new(cls: type, *args: Any, device: Any = None, **kwargs: Any) -> Any:
        if device is None:
            return allocate(cls, *args, **kwargs)
        if str(device).startswith("npu"):
            return device_storage(allocate(cls, *args, **kwargs))
        return allocate(cls, *args, device=device, **kwargs)

    torch.UntypedStorage.__new__ = staticmethod(new)  # type: ignore[method-assign, assignment]
