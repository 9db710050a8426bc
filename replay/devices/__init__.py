"""One small interface over CPU, CUDA, NPU and any other registered backend."""

import platform

import numpy as np
import torch

from golden.errors import GoldenError
from golden.model.records import Environment
from golden_replay.devices.base import Device
from golden_replay.devices.flags import Flag
from golden_replay.devices.registry import device_named, register_device

__all__ = ["Device", "Flag", "device_named", "environment_of", "open_device", "register_device"]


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
            "install the package that provides it, or name the module that registers it with --import."
        ) from None
    return device


def environment_of(device: Device) -> Environment:
    cpu = device_named("cpu")
    versions = {"torch": str(torch.__version__), "numpy": np.__version__, "python": platform.python_version()}
    flags = {name: str(flag.get()) for name, flag in (cpu.flags() | device.flags()).items()}
    return Environment(device.kind, device.hardware(), versions | cpu.facts() | device.facts() | flags)
