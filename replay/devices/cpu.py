import platform
import re
import sys
from dataclasses import replace
from pathlib import Path

import torch

from golden_replay.devices.base import Device
from golden_replay.devices.flags import Flag, flags_in_torch


def _flushes_subnormals() -> bool:
    """torch has a setter only, but Python's floats obey the same CPU register."""
    return sys.float_info.min / 2 == 0


def _matmul_precision() -> str:
    try:
        return torch.get_float32_matmul_precision()
    except RuntimeError:  # torch refuses to answer once a program has used the per-backend settings
        return "highest"


class Cpu(Device):
    def hardware(self) -> str:
        info = Path("/proc/cpuinfo")
        text = info.read_text() if info.exists() else ""
        # Virtual machines give several generations one name, so the family and model numbers count too.
        fields = ("model name", "cpu family", "model", "CPU implementer", "CPU part")
        found = [match[1] for field in fields if (match := re.search(rf"^{field}\s*: (.+)", text, re.MULTILINE))]
        model = " ".join(found) or platform.processor() or platform.machine()
        return f"{model}, {torch.backends.cpu.get_cpu_capability()}"

    def facts(self) -> dict[str, str]:
        return {"cpu vector level": torch.backends.cpu.get_cpu_capability(), "threads": str(torch.get_num_threads())}

    def flags(self) -> dict[str, Flag]:
        """The CPU's own flags, and those that hold for every device."""
        flags = flags_in_torch("cpu")
        getters = {"flush_denormal": _flushes_subnormals, "matmul_precision": _matmul_precision}
        return flags | {name: replace(flags[name], get=get) for name, get in getters.items()}

    def synchronize(self) -> None:
        pass

    def check_readable(self) -> None:
        pass

    def generator_state(self) -> torch.Tensor:
        return torch.default_generator.get_state()

    def restore_generator(self, state: torch.Tensor) -> None:
        torch.default_generator.set_state(state)

    def place(self, tensor: torch.Tensor) -> torch.Tensor:
        return tensor

    def fetch(self, tensor: torch.Tensor) -> torch.Tensor:
        return tensor
