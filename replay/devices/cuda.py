"""NVIDIA GPUs."""

from typing import Any

import torch

from golden_replay.devices.base import Device, Flag

_C: Any = torch._C


def _tf32(op: str, default: bool, legacy: Any) -> Flag:
    """Through the legacy switch, which sets both generations of torch's settings, and works before 2.9."""

    def get() -> bool:
        try:
            return bool(legacy.allow_tf32)
        except RuntimeError:  # torch refuses to answer once a program has used the per-op settings
            return _C._get_fp32_precision_getter("cuda", op) == "tf32"

    return Flag(default, get, lambda allow: setattr(legacy, "allow_tf32", allow))


class Cuda(Device):
    def facts(self) -> dict[str, str]:
        return {
            "cuda": str(torch.version.cuda or torch.version.hip),
            "cudnn": str(torch.backends.cudnn.version()),
            "compute capability": "{}.{}".format(*torch.cuda.get_device_capability(self.name)),
        }

    def flags(self) -> dict[str, Flag]:
        matmul, cudnn = torch.backends.cuda.matmul, torch.backends.cudnn
        return {
            "cuda.matmul.tf32": _tf32("matmul", False, matmul),
            "cuda.conv.tf32": _tf32("conv", True, cudnn),
            "cuda.matmul.sums_in_float16": Flag.of(matmul, "allow_fp16_reduced_precision_reduction", True),
            "cuda.matmul.sums_in_bfloat16": Flag.of(matmul, "allow_bf16_reduced_precision_reduction", True),
            "cuda.cudnn": Flag.of(cudnn, "enabled", True),
            "cuda.cudnn.benchmark": Flag.of(cudnn, "benchmark", False),
            "cuda.cudnn.deterministic": Flag.of(cudnn, "deterministic", False),
            "cuda.cudnn.attention": Flag(True, _C._get_cudnn_sdp_enabled, _C._set_sdp_use_cudnn),
        }

    def is_fault(self, error: BaseException) -> bool:
        """`AcceleratorError` came with torch 2.8, and does not cover the libraries."""
        signs = ("CUDA error", "CUDA driver error", "HIP error", "cuDNN error", "cuFFT error", "cusolver error")
        return super().is_fault(error) or any(sign in str(error) for sign in signs)
