"""`torch.Generator("npu")`, which torch cannot make for a device written in Python."""

from typing import Any
from weakref import WeakValueDictionary

import torch

_Generator = torch._C.Generator


class _NpuGenerator(_Generator):
    """Underneath it is a CPU generator, which is what the emulated kernels need."""

    @property
    def device(self) -> torch.device:  # type: ignore[override]
        return torch.device("npu:0")


# A generator reaches a kernel as a new object, so it is known by its address.
_on_npu: WeakValueDictionary[int, _NpuGenerator] = WeakValueDictionary()


def is_for_the_cpu(value: Any) -> bool:
    return isinstance(value, _Generator) and value._cdata not in _on_npu  # type: ignore[attr-defined]


class _Chooser(type):
    def __call__(cls, device: Any = "cpu") -> Any:
        if torch.device(device).type != "npu":
            return _Generator(device)
        generator: Any = _NpuGenerator()
        _on_npu[generator._cdata] = generator
        return generator

    def __instancecheck__(cls, value: object) -> bool:
        return isinstance(value, _Generator)

    def __getattr__(cls, name: str) -> Any:
        return getattr(_Generator, name)


def register() -> None:
    torch.Generator = _Chooser("Generator", (), {"__module__": "torch"})  # type: ignore[misc, assignment]
