"""Goes on after a kernel has failed on the device."""

import contextlib

import torch

x = torch.ones(4).npu()
x.cos()
with contextlib.suppress(RuntimeError):
    x.sqrt().cpu()
