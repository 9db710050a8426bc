"""Calls of every kind that a reproducer must rebuild. `faults.py` breaks many of them."""

import contextlib

import torch
import torch.nn.functional as F

torch.manual_seed(0)
x = torch.randn(6, 10)
base = torch.arange(40.0)

x.bfloat16().tanh()
x.t().cos()
x[1:, ::3].cos()
base[1:9].sinh()
x[:1].expand(4, 10).sum(0)
x.to(torch.float8_e4m3fn).float()
torch.atan2(base[:20], base[10:30])
torch.complex(x, x + 1).conj() * 2j
torch.complex(x, x + 1).conj().imag + 1
x[..., None, [0, 2]]
x.max(1)
x.sum().item()
torch.empty(3, 4)
torch.arange(5, dtype=torch.int16)
torch.zeros(0, 3).sum(1)
torch.full((2,), float("-inf"))
torch.einsum("ij,kj->ik", x, x)
torch.rand(600, 600).t()[3:]
x.log1p()
x.ceil()
x.erf()
x.sqrt()
x.floor()
with contextlib.suppress(IndexError):
    x.cumsum(5)
with contextlib.suppress(IndexError):
    x.cumprod(5)

weight = torch.randn(4, 10, requires_grad=True)
with torch.autocast("cpu", torch.bfloat16):
    hidden = F.linear(x, weight)
F.relu(hidden.float() * 2, inplace=True).sigmoid().sum().backward()
with torch.no_grad():
    weight.add_(weight.grad, alpha=-0.1)

torch.empty(5).exponential_(2.0)
torch.empty(300).uniform_(generator=torch.Generator())
torch.bernoulli(torch.linspace(0, 1, 50))
torch.multinomial(torch.tensor([[0.0, 1, 2, 3]] * 8), 2)
torch.randperm(9)
torch.randn(7, 3)
torch.normal(x, 2.0)
F.dropout(x, 0.25)
F.dropout2d(x.view(2, 3, 2, 5), 0.25)
F.gumbel_softmax(x, dim=0)
F.scaled_dot_product_attention(x[None], x[None], x[None], dropout_p=0.2)

torch.set_default_dtype(torch.float64)
torch.set_flush_denormal(True)
torch.tensor([1e-300]) * 1e-10
torch.set_flush_denormal(False)
