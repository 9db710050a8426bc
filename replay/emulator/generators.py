"""`torch.Generator("npu")`, which torch cannot make for a device written in Python."""

from typing import Any

import torch

_Generator = torch._C.Generator


class _NpuGenerator(_Generator):
    """Underneath it is a CPU generator, which is what the emulated kernels need."""

    @property
    def device(self) -> torch.device:  # type: ignore[override]
        return torch.device("npu:0")


class _Chooser(type):
    def __call__(cls, device: Any = "cpu") -> Any:
        return _NpuGenerator() if torch.device(device).type == "npu" else _Generator(device)

    def __instancecheck__(cls, value: object) -> bool:
        return isinstance(value, _Generator)

    def __getattr__(cls, name: str) -> Any:
        return getattr(_Generator, name)


def register() -> None:
    torch.Generator = _Chooser("Generator", (), {"__module__": "torch"})  # type: ignore[misc, assignment]
