"""A CPU-backed `npu` device, and a stand-in for torch_npu. It exercises plumbing, never an NPU's arithmetic."""

import sys

import torch

from golden.errors import GoldenError
from golden.options import DEFAULT_CHIP


def install(chip: str = DEFAULT_CHIP) -> None:
    """Register the device for the rest of this process's life. A later call only changes the chip."""
    if not hasattr(torch._C, "_acc"):
        raise GoldenError(
            f"The emulated NPU needs torch 2.10 or later, and this is {torch.__version__}. Upgrade torch."
        )
    if not chip.startswith("Ascend"):
        raise GoldenError(f"{chip!r} is not the name of an Ascend chip. Give one such as {DEFAULT_CHIP}.")
    from golden_replay.emulator import package, runtime

    if not getattr(sys.modules.get("torch_npu"), "emulated", False):
        if (taken := torch._C._get_privateuse1_backend_name()) != "privateuseone":
            raise GoldenError(
                f"The emulated NPU needs torch's one slot for a plug-in device, and {taken!r} holds it. "
                "Leave out --emulate-npu, or set TORCH_DEVICE_BACKEND_AUTOLOAD=0."
            )
        package.register()
    runtime.choose_chip(chip)
