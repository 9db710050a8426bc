"""NVIDIA GPUs."""

from dataclasses import replace
from operator import attrgetter

import torch

from golden_replay.devices.base import Device
from golden_replay.devices.flags import Flag, flags_in_torch

_PER_OP = {"cuda.matmul.tf32": "cuda.matmul.fp32_precision", "cuda.conv.tf32": "cudnn.conv.fp32_precision"}


def _tf32(switch: Flag, per_op: str) -> Flag:
    def get() -> bool:
        try:
            return bool(switch.get())
        except RuntimeError:  # torch refuses to answer once a program has used the per-op settings
            return attrgetter(per_op)(torch.backends) == "tf32"

    return replace(switch, get=get)


class Cuda(Device):
    def facts(self) -> dict[str, str]:
        return {
            "cuda": str(torch.version.cuda or torch.version.hip),
            "cudnn": str(torch.backends.cudnn.version()),
            "compute capability": "{}.{}".format(*torch.cuda.get_device_capability(self.name)),
        }

    def flags(self) -> dict[str, Flag]:
        flags = flags_in_torch("cuda")
        return flags | {name: _tf32(flags[name], per_op) for name, per_op in _PER_OP.items()}

    def is_fault(self, error: BaseException) -> bool:
        """`AcceleratorError` came with torch 2.8, and does not cover the libraries."""
        signs = ("CUDA error", "CUDA driver error", "HIP error", "cuDNN error", "cuFFT error", "cusolver error")
        return super().is_fault(error) or any(sign in str(error) for sign in signs)
