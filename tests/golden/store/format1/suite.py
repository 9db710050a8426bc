"""What only suites have: recipes, references, samples, expected values, device formats and errors."""

import itertools
import sys

import torch

import golden
from golden.suite import bell, call, uniform


@golden.op(reference=lambda x, options: x * x)
def square(x, options):
    return x.square()


RUNS = itertools.count()


@golden.op
def unstable(x):
    return x * (1 + next(RUNS) % 2 * 2.0**-23)


def cases():
    yield call(unstable, uniform(6))
    yield call(torch.exp, uniform((8, 64)))
    yield call(torch.sinh, bell((8, 64), torch.float16, layout="transposed"))
    yield call(torch.tanh, uniform(9, grad=True))
    yield call(torch.cosh, uniform(5, torch.float64)).threads(2)
    yield call(torch.neg, uniform((2, 16, 2, 2), torch.float16, npu_format=3))
    yield call(torch.nn.functional.pad, uniform(4096, torch.int8, 1, 9), (0, 1 << 21)).sampled()
    yield call(square, uniform(7, grad=True), {"fused": True})
    yield call(torch.mm, uniform((2, 3)), uniform((2, 3))).raises()
    yield call(torch.Tensor.exponential_, uniform(32)).draws(1 << 14)
    yield call(torch.abs if "changes" in sys.modules else torch.ceil, uniform(3))
