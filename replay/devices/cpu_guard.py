"""Keeps a backend that works through global modes, as torchax does, away from golden's own work on the CPU.

Such a mode sees every call. It would run parts of a float64 reference or a fingerprint on the device under test.
"""

from functools import cache
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from golden_replay import compat


class _Shield(TorchFunctionMode):
    def __init__(self, kind: str) -> None:
        self.kind = kind

    def _is_for_device(self, value: object) -> bool:
        if isinstance(value, torch.Tensor):
            return type(value) not in (torch.Tensor, torch.nn.Parameter) or not value.is_cpu
        return isinstance(value, str | torch.device) and str(value).partition(":")[0] == self.kind

    def __torch_function__(self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        with compat.DisableTorchFunction():
            values = compat.tree_leaves((args, kwargs, compat.default_device()))
            if not any(map(self._is_for_device, values)):
                with compat.DisableTorchDispatch():
                    return func(*args, **(kwargs or {}))
        return func(*args, **(kwargs or {}))


@cache
def shield_cpu_from(kind: str) -> None:
    """For the rest of this process's life."""
    _Shield(kind).__enter__()
