"""Every sampler in torch, in float32, float16 and bfloat16."""

from collections.abc import Iterator

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn import init

from golden.suite import Planned, bell, call, uniform, values
from golden_replay import compat

DTYPES = (torch.float32, torch.float16, torch.bfloat16)
SHAPE = (37, 53)  # no multiple of a vector's width


def cases() -> Iterator[Planned]:
    for dtype in DTYPES:
        for group in (fills, factories, parameters, initialisers, masks, networks):
            yield from group(dtype)
    yield from integers()


def fills(dtype: torch.dtype) -> Iterator[Planned]:
    x = uniform(SHAPE, dtype)
    yield call(Tensor.uniform_, x)
    yield call(Tensor.uniform_, x, -3.0, 5.0)
    yield call(Tensor.normal_, x, 2.0, 3.0)
    yield call(Tensor.normal_, uniform(13, dtype))  # too short for the vector kernel
    yield call(Tensor.exponential_, x, 0.5)
    yield call(Tensor.log_normal_, x, 0.0, 0.5)
    yield call(Tensor.cauchy_, x, 1.0, 2.0)
    yield call(Tensor.geometric_, x, 0.2)
    yield call(Tensor.random_, x, -20, 100)
    yield call(Tensor.bernoulli_, x, 0.3)


def factories(dtype: torch.dtype) -> Iterator[Planned]:
    for factory, like in ((torch.rand, torch.rand_like), (torch.randn, torch.randn_like)):
        yield call(factory, SHAPE, dtype=dtype)
        yield call(like, uniform(SHAPE, dtype, layout="transposed"))
    yield call(torch.randint, 3, 100, SHAPE, dtype=dtype)
    yield call(torch.randint_like, uniform(SHAPE, dtype), 50)
    yield call(torch.normal, 1.0, 0.5, SHAPE, dtype=dtype)


def parameters(dtype: torch.dtype) -> Iterator[Planned]:
    chances, rates = uniform(SHAPE, dtype, 0, 1), uniform(SHAPE, dtype, 0.1, 30)
    yield call(torch.normal, uniform(SHAPE, dtype, -5, 5), uniform(SHAPE, dtype, 0.5, 3))
    yield call(torch.normal, uniform(SHAPE, dtype, -5, 5), 2.0)
    yield call(torch.normal, 1.0, uniform(SHAPE, dtype, 0.5, 3))
    yield call(torch.bernoulli, chances)
    yield call(torch.poisson, rates)
    yield call(torch.binomial, values([[1, 8, 200] * 17] * 12, dtype), uniform((12, 51), dtype, 0, 1))
    yield call(compat.standard_gamma, uniform(SHAPE, dtype, 0.3, 8, grad=True))
    yield call(compat.sample_dirichlet, uniform((37, 4), dtype, 0.5, 5))
    yield call(torch.multinomial, uniform((7, 19), dtype, 0, 1), 32, True)
    yield call(torch.multinomial, uniform((7, 19), dtype, 0, 1), 5)
    for hard in (False, True):
        yield call(F.gumbel_softmax, bell((37, 5), dtype, grad=True), tau=0.7, hard=hard)


def initialisers(dtype: torch.dtype) -> Iterator[Planned]:
    x = uniform(SHAPE, dtype)
    yield call(init.uniform_, x, -0.1, 0.1)
    yield call(init.normal_, x, 0.0, 0.02)
    yield call(init.trunc_normal_, x)
    for scaled in (init.kaiming_uniform_, init.kaiming_normal_, init.xavier_uniform_, init.xavier_normal_):
        yield call(scaled, x)
    yield call(init.orthogonal_, uniform((12, 9), dtype))
    yield call(init.sparse_, uniform((24, 5), dtype), 0.25)


def masks(dtype: torch.dtype) -> Iterator[Planned]:
    def x(*shape: int) -> object:
        return bell(shape, dtype, grad=True)

    yield call(F.dropout, x(*SHAPE), 0.1)
    yield call(F.dropout, bell(SHAPE, dtype), 0.5, inplace=True)
    yield call(torch.native_dropout, x(*SHAPE), 0.3, True)
    yield call(F.dropout1d, x(5, 19, 7), 0.2)
    yield call(F.dropout2d, x(5, 19, 3, 4), 0.2)
    yield call(F.dropout3d, x(5, 19, 2, 3, 2), 0.2)
    yield call(F.alpha_dropout, x(*SHAPE), 0.2, True)
    yield call(F.feature_alpha_dropout, x(5, 19, 7), 0.2, True)
    yield call(F.rrelu, x(*SHAPE), training=True)


def networks(dtype: torch.dtype) -> Iterator[Planned]:
    """Ops with dropout inside, which also get a case with it off."""
    query, key, value = (bell((2, 3, 17, 8), dtype, grad=True) for _ in range(3))
    yield call(F.scaled_dot_product_attention, query, key, value, dropout_p=0.2)
    for op, gates in ((torch.rnn_tanh, 1), (torch.gru, 3), (torch.lstm, 4)):
        hidden, cell = bell((2, 3, 8), dtype), bell((2, 3, 8), dtype)
        weights = [uniform((gates * 8, 8), dtype, -0.5, 0.5) for _ in range(4)]
        state = (hidden, cell) if op is torch.lstm else hidden
        yield call(op, bell((4, 3, 8), dtype, grad=True), state, weights, False, 2, 0.2, True, False, False)
    # It draws its pooling regions, and has no row in the table of samplers.
    yield call(F.fractional_max_pool2d, bell((2, 3, 11, 11), dtype), 2, output_size=(7, 7))


def integers() -> Iterator[Planned]:
    for high in (2, 1000, 200_000_000, 3_000_000_000, 3 << 61):  # a modulo bias shows at large ranges
        yield call(torch.randint, high, SHAPE)
    for dtype in (torch.bool, torch.uint8, torch.int32, torch.int64):
        yield call(Tensor.random_, values([[0] * 53] * 37, dtype))
    for size in (5, 1027):
        yield call(torch.randperm, size)
    yield call(torch.randn, SHAPE, dtype=torch.float64)
    yield call(torch.randn, SHAPE, dtype=torch.complex64)
    yield call(Tensor.normal_, uniform(SHAPE), generator=torch.Generator())
