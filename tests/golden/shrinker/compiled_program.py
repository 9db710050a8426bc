"""Graphs that `wrong_backend.py` compiles wrongly."""

import torch


def padding(x, count):
    for step in range(count):
        x = x * 1.25 if step % 2 else x.flip(0) * 0.8
    return x


class Doubled(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.abs().neg() * 2

    @staticmethod
    def backward(ctx, cotangent):
        return cotangent * 2


def forward_fault(secret, other):
    aside = padding(other, 8)
    top, _ = padding(secret, 8).abs().view(-1, 3).max(1)
    return padding(padding(top, 4).neg() + aside.sum(), 8), aside


def gradient_fault(secret, other):
    return padding(padding(secret, 6).exp() + other.sum(), 6)


def inside_parts(secret):
    with torch.no_grad():
        scale = secret.sum()
    return torch.cond(scale > 0, lambda x: (x.sin(),), lambda x: (x.cos(),), [Doubled.apply(secret)])[0]


torch.manual_seed(0)
torch.compile(forward_fault, backend="eager")(torch.randn(6, 9), torch.rand(5))
torch.compile(gradient_fault, backend="eager")(torch.randn(6, requires_grad=True), torch.rand(5)).sum().backward()
torch.compile(inside_parts, backend="eager")(torch.rand(4, requires_grad=True)).sum().backward()
