"""A program with every kind of value that a recording of format 1 can hold."""

import contextlib

import numpy as np
import torch
import torch.nn.functional as F

from golden.model.dtypes import DTYPES

torch.manual_seed(0)
x = torch.linspace(-2, 2, 12).reshape(3, 4)

for name in DTYPES:
    if hasattr(torch, name):
        size = DTYPES[name].itemsize
        torch.arange(2 * size, dtype=torch.uint8).remainder(2 if name == "bool" else 64).view(getattr(torch, name))

# Plain values, symbols and groups.
torch.nan_to_num(x, nan=float("nan"), posinf=float("inf"), neginf=-float("inf"))
torch.full(torch.Size([2, 3]), 1.5 - 2j, dtype=torch.complex64, layout=torch.strided, device=torch.device("cpu"))
x.clone(memory_format=torch.preserve_format)[..., None, 1:3]
x.to(float).type(torch.FloatTensor).div(np.float32(3), rounding_mode="floor")
torch.tensor(range(3)) + torch.as_tensor(np.array([[1, 2, 3]])) + torch.tensor([[True], [False]])
x.sum().item(), x.tolist(), x.max(dim=1), torch.equal(x, x)
torch.asarray(x.untyped_storage(), dtype=torch.uint8)
torch.nested.nested_tensor([x[0], x[1, :2]]).abs()

# Layouts: transposed, expanded, unaligned, overlapping, lazily signed, empty, constant, large with zeros, and blank.
x.t() + x[0].expand(3, 4).t()
x.flatten()[1:] * x.flatten()[:-1]
z = torch.complex(x, x.flip(0)).conj()
z.imag.abs(), z * 2, torch.empty(0, 3).sum()
large = torch.zeros(1 << 19)
large[:3] = torch.tensor([1.0, 2.0, 3.0])
large.abs().view(2, -1).t()

# Changed arguments, modes and gradients.
x.clone().add_(1)
layer = torch.nn.Sequential(torch.nn.Linear(4, 2), torch.nn.Tanh())
with torch.autocast("cpu", torch.bfloat16):
    loss = layer(x).float().sum()
loss.backward()
loss = layer(x).square().sum()
loss.backward(retain_graph=True)
loss.backward()
with torch.inference_mode(), torch.backends.mkldnn.flags(enabled=False), torch.device("cpu"):
    torch.exp(x), torch.sinh(x), torch.cosh(x)
torch.set_default_dtype(torch.float64)
torch.ones(2)
torch.set_default_dtype(torch.float32)

# Random calls, of which the second shares the first one's fingerprint.
for _ in range(2):
    F.dropout(x, 0.25)
torch.rand(64, generator=torch.Generator().manual_seed(1))
torch.empty(64).exponential_()

# An exception, and a call that is skipped.
with contextlib.suppress(RuntimeError):
    x @ x
x.to_sparse()
