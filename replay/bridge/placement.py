"""Which device a call runs on."""

from collections.abc import Sequence

import torch

from golden.model.records import Symbol, Value
from golden_replay import compat


def device_kind(tensors: Sequence[torch.Tensor], values: Sequence[Value]) -> str:
    """The kind of the device that a call runs on: any that it names other than the CPU."""
    for tensor in tensors:
        if not tensor.is_cpu:
            return tensor.device.type
    for value in values:
        if type(value) is Symbol and value.kind == "device":
            value = value.name
        if type(value) is str and (kind := value.partition(":")[0]) in _accelerators():
            return kind
    default = compat.default_device()
    return default.type if default and not tensors else "cpu"


def _accelerators() -> tuple[str, ...]:
    return "meta", "cuda", "xpu", "mps", "xla", "hpu", "mtia", compat.plugin_backend_name()
