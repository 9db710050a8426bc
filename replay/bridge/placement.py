"""Which device a call runs on."""

from collections.abc import Sequence

import torch

from golden.model.records import Symbol, Value
from golden_replay import compat


def device_name(tensors: Sequence[torch.Tensor], values: Sequence[Value]) -> str:
    """The device that a call runs on, such as `npu:1`: any that it names other than the CPU."""
    for value in values:
        if type(value) is Symbol and value.kind == "device":
            value = value.name
        if type(value) is str and value.partition(":")[0] in _accelerators():
            return value
    for tensor in tensors:
        if not tensor.is_cpu:
            return str(tensor.device)
    default = compat.default_device()
    return str(default) if default and not tensors else "cpu"


def device_kind(tensors: Sequence[torch.Tensor], values: Sequence[Value]) -> str:
    return device_name(tensors, values).partition(":")[0]


def _accelerators() -> tuple[str, ...]:
    return "meta", "cuda", "xpu", "mps", "xla", "hpu", "mtia", compat.plugin_backend_name()
