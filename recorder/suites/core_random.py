"""The random part of `core`: `exponential_`, `bernoulli` and `multinomial`.

A few cases of each op have the default draws, which see a 1% bias. The many that vary a form, a shape or a format
look for gross faults, and state fewer.
"""

from collections.abc import Iterator

import numpy as np
import torch

from golden.suite import Input, Planned, call, grid, uniform, values

DTYPES = (torch.float32, torch.float16, torch.bfloat16)
FORMATS = (0, 3)
LAYOUTS = ("transposed", "sliced", "channels_last", "unaligned")
PAST_16_BITS = (1 << 17) + 3
SOME, FEW = 1 << 20, 1 << 18


def cases() -> Iterator[Planned]:
    yield from exponential()
    yield from bernoulli()
    yield from multinomial()


def exponential() -> Iterator[Planned]:
    op = torch.Tensor.exponential_
    for dtype in DTYPES:
        yield call(op, uniform(PAST_16_BITS, dtype))
        yield call(op, uniform((37, 53), dtype), 2.5).draws(SOME)
        yield call(op, uniform(1, dtype), -0.5).raises()
    for shape in ((), (17,), (12, 31, 19), (11, 13, 10, 15)):
        yield call(op, uniform(shape)).draws(FEW)
    for layout in LAYOUTS:
        yield call(op, uniform((3, 5, 7, 9), layout=layout)).draws(FEW)
    yield call(op, uniform((2, 19, 5, 7), npu_format=0)).draws(FEW)  # torch_npu refuses internal formats here
    for rate in (1e-4, 1e4):
        yield call(op, uniform(1027), lambd=rate).draws(FEW)
    yield call(op, uniform(1027), generator=torch.Generator()).draws(FEW)
    for rate in (0.0, float("nan")):
        yield call(op, uniform(1), rate).raises()
    yield call(op, uniform((0, 3)))


def bernoulli() -> Iterator[Planned]:
    op, shape = torch.Tensor.bernoulli_, (2, 3, 4)
    for npu_format in FORMATS:
        for p in (0.2, 0.5, 0.6):
            yield call(op, uniform(shape, npu_format=npu_format), p).draws(FEW)
        for dtype in DTYPES:
            yield call(torch.bernoulli, uniform(shape, dtype, 0, 1, npu_format=npu_format)).draws(FEW)
        chances = uniform(shape, torch.float32, 0, 1, npu_format=npu_format)
        yield call(op, uniform(shape, npu_format=npu_format), chances).draws(FEW)
    for dtype in DTYPES:
        yield call(op, uniform(PAST_16_BITS, dtype), 0.3)
        # Half precision compared with a uniform of as few bits cannot give such chances.
        yield call(op, uniform(1027, dtype), 1e-4).draws(4 * SOME)
        edges = values(np.resize([0, 1, 1e-4, 1e-3, 0.5, 0.99], 1027), dtype)
        yield call(torch.bernoulli, edges).named("edges").draws(SOME)
        yield call(torch.bernoulli, uniform((257, 259), dtype, 0, 1))
    for dtype in (torch.bool, torch.uint8, torch.int64):
        yield call(op, values(np.zeros(1027), dtype), 0.7).draws(FEW)
    for layout in LAYOUTS:
        yield call(op, uniform((3, 5, 7, 9), layout=layout), 0.4).draws(FEW)
    for layout in (*LAYOUTS, "expanded"):
        yield call(torch.bernoulli, uniform((3, 5, 7, 9), torch.float32, 0, 1, layout=layout)).draws(FEW)
    yield call(op, uniform((16, 33)), uniform(33, torch.float16, 0, 1)).named("broadcast").draws(FEW)
    yield call(torch.bernoulli, uniform((5, 17), torch.float32, 0, 1), out=uniform((5, 17))).draws(FEW)
    yield call(torch.bernoulli, uniform((5, 17), torch.float32, 0, 1, grad=True)).draws(FEW)
    yield call(torch.bernoulli, uniform((5, 17)), 0.25).draws(FEW)
    yield call(op, uniform(1027), 0.5, generator=torch.Generator()).draws(FEW)
    yield call(torch.bernoulli, uniform(1027, torch.float32, 0, 1), generator=torch.Generator()).draws(FEW)
    for p in (0.0, 1.0):
        yield call(op, uniform(1027), p).draws(FEW)
    for p in (-0.1, 1.5):
        yield call(op, uniform(4), p).raises()


def _with_zeros(shape: tuple[int, ...], dtype: torch.dtype) -> Input:
    """Uneven weights, of which the first, the last and every third are zero."""
    places = np.arange(np.prod(shape)).reshape(shape)
    weights = (places * 7 % 11 + 1.0) * (places % 3 > 0)
    weights[..., [0, -1]] = 0
    return values(weights, dtype)


def multinomial() -> Iterator[Planned]:
    op = torch.multinomial
    sizes = ((5, 5), (10, 10), (20, 10), (50, 5))
    for dtype, rows, (categories, picks), replacement in grid(DTYPES[:2], ((), (5,)), sizes, (True, False)):
        yield call(op, uniform((*rows, categories), dtype, 0, 100), picks, replacement).draws(FEW)
    for dtype, replacement in grid(DTYPES, (True, False)):
        yield call(op, _with_zeros((5, 20), dtype), 8, replacement).named("zeros").draws(SOME)
    for picks, replacement in ((64, True), (3, False), (1, False)):
        yield call(op, uniform((4, 6), torch.float32, 0, 1), picks, replacement)
    for dtype in DTYPES:
        yield call(op, _with_zeros((7, 13), dtype), 1).named("zeros").draws(SOME)
        # A running sum in half precision stops growing long before the last of these.
        yield call(op, uniform(4099, dtype, 0.5, 1), 4099, True).draws(FEW)
    yield call(op, uniform(70001, torch.float32, 0, 1), 70001, True).draws(FEW)
    yield call(op, values([1, 1e-4, 1e-3, 1e-30]), 1027, True).named("tiny").draws(SOME)
    for layout, replacement in grid(("transposed", "sliced", "expanded"), (True, False)):
        yield call(op, uniform((6, 9), torch.float32, 0, 1, layout=layout), 4, replacement).draws(FEW)
    for npu_format in FORMATS:
        yield call(op, uniform((5, 20), torch.float32, 0, 100, npu_format=npu_format), 10, True).draws(FEW)
    for replacement in (True, False):
        yield call(op, uniform((5, 20), torch.float32, 0, 100), 10, replacement, generator=torch.Generator()).draws(FEW)
    yield call(torch.Tensor.multinomial, uniform(20, torch.float32, 0, 100), 10).draws(FEW)
    yield call(op, uniform(20, torch.float32, 0, 100), 10, out=values(np.full(10, -1), torch.int64)).draws(FEW)
    yield call(op, uniform(5, torch.float32, 0, 1), 6).raises()
    for name, weights in {"negative": [1, -1.0], "nan": [1, np.nan], "inf": [1, np.inf], "zeros": [0, 0.0]}.items():
        yield call(op, values(weights, torch.float32), 2, True).named(name).raises()
