"""What a process must know about vendor backends before it imports torch."""

import ctypes
import os
import sys
from functools import cache
from importlib.machinery import PathFinder

_AUTOLOAD = "TORCH_DEVICE_BACKEND_AUTOLOAD"
_CANN_LIBRARIES = ("libascendcl.so", "libhccl.so")
# These hide torch_npu's warning of a fallback to the CPU, or the codes that tell a refusal from a device's fault.
QUIETING = ("RANK", "TORCH_NPU_COMPACT_ERROR_OUTPUT", "TORCH_NPU_DISABLED_WARNING", "TORCH_NPU_WARNING_DISABLE")


@cache
def _has_cann() -> bool:
    try:
        for library in _CANN_LIBRARIES:
            ctypes.CDLL(library)
    except OSError:
        return False
    return True


def child_environment(emulated: bool = False) -> dict[str, str]:
    """Extra environment variables for a process that will import torch.

    `import torch` loads an installed torch_npu. That fails without CANN, and takes the emulated NPU's slot.
    """
    if PathFinder.find_spec("torch_npu", sys.path) is None:
        return {}
    return {_AUTOLOAD: "0"} if emulated or (_AUTOLOAD not in os.environ and not _has_cann()) else {}
