"""One small interface over CPU, CUDA, NPU and any other registered backend."""

import platform
from functools import cache

import numpy as np
import torch

from golden.errors import GoldenError
from golden.model.records import Environment
from golden_replay.devices.base import Device
from golden_replay.devices.cpu import Cpu
from golden_replay.devices.cuda import Cuda
from golden_replay.devices.npu.device import Npu

KINDS: dict[str, type[Device]] = {"cpu": Cpu, "cuda": Cuda, "npu": Npu}


@cache
def device_named(name: str) -> Device:
    return KINDS.get(name.partition(":")[0], Device)(name)


def open_device(name: str) -> Device:
    """The device, checked and made current. There is no fallback: a pass must mean that this device ran."""
    try:
        device = device_named(name)
        torch.device(name)
        device.select()
    except Exception as error:
        cause = str(error).strip().partition("\n")[0][:200]
        raise GoldenError(
            f"There is no device {name!r} here ({cause}). Choose another with --device, "
            "or name the module that registers it with --import."
        ) from None
    return device


def environment_of(device: Device) -> Environment:
    cpu = device_named("cpu")
    versions = {"torch": str(torch.__version__), "numpy": np.__version__, "python": platform.python_version()}
    flags = {name: str(flag.get()) for name, flag in (cpu.flags() | device.flags()).items()}
    return Environment(device.kind, device.hardware(), versions | cpu.facts() | device.facts() | flags)
