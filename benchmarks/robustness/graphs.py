"""Records compiled graphs twice, for the scripts that damage and fuzz files. The second has other results.

usage: graphs.py FIRST.h5 SECOND.h5
"""

import sys

import torch

import golden


class Steeper(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x * x

    @staticmethod
    def backward(ctx, gradient):
        return gradient * ctx.saved_tensors[0] * 3


def modes(x, count):
    with torch.autocast("cpu", torch.bfloat16):
        product = x @ x.T
    return Steeper.apply(x).softmax(dim=-1), product.flatten()[:count]


def choice(x):
    return torch.cond(x.sum() > 0, torch.sin, torch.cos, (x.mul_(2).to(torch.float64),))


def main():
    functions = [torch.compile(function, backend="eager", dynamic=True) for function in (modes, choice)]
    for path, shift in zip(sys.argv[1:], (0, 0.01), strict=True):
        x = torch.linspace(shift, 1, 12).view(3, 4)
        with golden.record(path, ops="compile"):
            functions[0](x.clone().requires_grad_(), 5)[0].square().sum().backward()
            functions[1](x.clone())


if __name__ == "__main__":
    main()
