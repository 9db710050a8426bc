"""Kernels that are wrong only for some calls. Most are wrong in float64 too."""

import os

import torch

aten, library = torch.ops.aten, torch.library.Library("aten", "IMPL")


def plant(name, when, change=lambda y: y + 1):
    def kernel(*args):
        out = torch.empty(0, dtype=(args[0] if torch.is_tensor(args[0]) else args[0][0]).dtype)
        op = getattr(aten, name)
        right = op.grad_input(*args, grad_input=out) if name.endswith("backward") else op.out(*args, out=out)
        return change(right) if when(*args) else right

    library.impl(name, kernel, "CPU")


def refuse(y):
    raise RuntimeError(f"no tiling for {list(y.shape)}")


plant("tanh", lambda x: not x.is_contiguous())
plant("cos", lambda x: x.shape[-1] > 100 and x.shape[-1] % 2)
plant("sinh", lambda x: (x > 12.5).any(), lambda y: y * torch.nan)
plant("acos", lambda x: x.shape[-1] > 1 << 18)
plant("mm", lambda a, b: b.storage_offset() and a.shape[1] > 4)
plant("expm1", lambda x: x.dtype == torch.float32)
plant("erf", lambda x: x.dtype == torch.bfloat16)
plant("softplus_backward", lambda cotangent, *rest: cotangent.numel() > 1 and 0 in cotangent.stride())
plant("index_select", lambda x, dim, index: len(set(index.tolist())) < len(index))
plant("cat", lambda tensors, dim=0: any(not tensor.numel() for tensor in tensors))
plant("log1p", lambda x: x.numel() > 40, refuse)
plant("atan", lambda x: x.storage_offset(), lambda y: os._exit(9))
library.impl("exponential_", lambda x, rate=1.0, generator=None: x.uniform_(), "CPU")
