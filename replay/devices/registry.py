"""Finds the class for a kind of device."""

from functools import cache
from importlib.metadata import entry_points

from golden.errors import GoldenError
from golden_replay.devices.base import Device
from golden_replay.devices.cpu import Cpu
from golden_replay.devices.cuda import Cuda
from golden_replay.devices.npu.device import Npu

ENTRY_POINTS = "golden.devices"

_classes: dict[str, type[Device]] = {"cpu": Cpu, "cuda": Cuda, "npu": Npu}


def register_device(kind: str, device_class: type[Device]) -> None:
    """Use a subclass of `Device` for the devices that torch calls `kind`."""
    if not (isinstance(device_class, type) and issubclass(device_class, Device)):
        raise GoldenError(f"{device_class!r} cannot serve the device {kind!r}. Give a subclass of golden.Device.")
    _classes[kind] = device_class
    device_named.cache_clear()


@cache
def device_named(name: str) -> Device:
    """A kind that nobody registered comes from the entry point of its name, and otherwise gets the defaults."""
    kind = name.partition(":")[0]
    if kind not in _classes:
        for entry_point in entry_points(group=ENTRY_POINTS, name=kind):
            register_device(kind, entry_point.load())
    return _classes.get(kind, Device)(name)
