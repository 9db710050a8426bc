import platform
import re
import sys
from pathlib import Path

import torch

from golden_replay.devices.base import Device, Flag

_C = torch._C


def _flushes_subnormals() -> bool:
    """torch has a setter only, but Python's floats obey the same CPU register."""
    return sys.float_info.min / 2 == 0


def _set_deterministic(level: int) -> None:
    _C._set_deterministic_algorithms(level > 0, warn_only=level == 1)


def _matmul_precision() -> str:
    try:
        return _C._get_float32_matmul_precision()
    except RuntimeError:  # torch refuses to answer once a program has used the per-backend settings
        return "highest"


def _backend_precision(backend: str, op: str, default: str = "none") -> Flag:
    return Flag(
        default,
        lambda: _C._get_fp32_precision_getter(backend, op),
        lambda precision: _C._set_fp32_precision_setter(backend, op, precision),
    )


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
        flags = {
            "deterministic": Flag(0, torch.get_deterministic_debug_mode, _set_deterministic),
            "flush_denormal": Flag(False, _flushes_subnormals, torch.set_flush_denormal),
            "matmul_precision": Flag("highest", _matmul_precision, _C._set_float32_matmul_precision),
            "mkldnn": Flag(True, _C._get_mkldnn_enabled, _C._set_mkldnn_enabled),
            "attention.flash": Flag(True, _C._get_flash_sdp_enabled, _C._set_sdp_use_flash),
            "attention.math": Flag(True, _C._get_math_sdp_enabled, _C._set_sdp_use_math),
            "attention.efficient": Flag(True, _C._get_mem_efficient_sdp_enabled, _C._set_sdp_use_mem_efficient),
            "attention.math_in_half": Flag(
                False, _C._get_math_sdp_allow_fp16_bf16_reduction, _C._set_math_sdp_allow_fp16_bf16_reduction
            ),
        }
        if hasattr(_C, "_get_fp32_precision_getter"):  # from torch 2.9
            flags |= {f"mkldnn.{op}_precision": _backend_precision("mkldnn", op) for op in ("matmul", "conv", "rnn")}
        return flags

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
