"""exp, logsumexp, exponential_, bernoulli and multinomial, aimed at the ways in which real backends fail."""

import math
from collections.abc import Iterator

import torch

from golden.suite import LAYOUTS, Input, Planned, bell, call, grid, uniform, values
from golden_recorder.suites import core_random

FLOATS = (torch.float32, torch.float16, torch.bfloat16)
NPU_FORMATS = (0, 3)  # NCHW and NC1HWC0
FRACTAL_NZ = 29
# Each side of the vector widths and block sizes that kernels use.
TAILS = (0, 1, 7, 15, 17, 31, 33, 63, 65, 127, 129, 255, 257, 1023, 1031, 4099)
PAST_16_BITS = 2**16 + 37
INF, NAN = math.inf, math.nan


def cases() -> Iterator[Planned]:
    yield from exp_cases()
    yield from logsumexp_cases()
    yield from core_random.cases()


def unwritten(shape: tuple[int, ...], dtype: torch.dtype, **options: object) -> Input:
    """An `out=` buffer that holds no right answer."""
    return uniform(shape, dtype, -900, -800, **options)


def exp_cases() -> Iterator[Planned]:
    forms = (torch.exp, torch.Tensor.exp, torch.Tensor.exp_)
    shapes = [(5,), (2, 4), (2, 2, 4), (2, 3, 3, 4)]
    for form, dtype, shape, npu_format in grid(forms, FLOATS, shapes, NPU_FORMATS):
        yield call(form, uniform(shape, dtype, npu_format=npu_format))
    for dtype in FLOATS:
        yield from _exp_layouts(dtype)
        yield from _exp_range(dtype)
        for size in TAILS:
            yield call(torch.exp, uniform(size, dtype, -4, 4))
        yield call(torch.exp, uniform(PAST_16_BITS, dtype, -4, 4))
        yield call(torch.Tensor.exp_, uniform(1031, dtype, -4, 4))
        yield call(torch.exp, uniform(1031, dtype, -4, 4), out=unwritten((1031,), dtype))
        yield call(torch.exp, uniform((), dtype, grad=True))
        yield call(torch.exp, uniform((17, 35), dtype, npu_format=FRACTAL_NZ))
    yield call(torch.exp, uniform((257, 259), torch.float16, -4, 4, layout="transposed")).threads(2)
    for dtype in (torch.float64, torch.complex64):
        yield call(torch.exp, uniform((5, 67), dtype, -8, 8, grad=True))
    for dtype in (torch.int32, torch.int64):
        yield call(torch.exp, uniform(67, dtype, -20, 20))
    yield call(torch.exp, values([True, False]))
    yield call(torch.Tensor.exp_, uniform(5, torch.int32, 0, 4)).raises()
    yield call(torch.Tensor.exp_, uniform((3, 5), layout="expanded")).raises()


def _exp_layouts(dtype: torch.dtype) -> Iterator[Planned]:
    shape = (2, 3, 5, 7)
    for layout in LAYOUTS:
        yield call(torch.exp, bell(shape, dtype, layout=layout, grad=True))
        if layout != "expanded":
            yield call(torch.Tensor.exp_, bell(shape, dtype, layout=layout, grad=True))
            yield call(torch.exp, bell(shape, dtype), out=unwritten(shape, dtype, layout=layout))
    yield call(torch.exp, bell((35, 33), dtype, layout="transposed"), out=unwritten((35, 33), dtype))
    yield call(torch.exp, bell(shape, dtype), out=unwritten((0,), dtype))
    same = bell(67, dtype)
    yield call(torch.exp, same, out=same).named("aliased")


def _exp_range(dtype: torch.dtype) -> Iterator[Planned]:
    info = torch.finfo(dtype)
    top, bottom = math.log(info.max), math.log(info.tiny)
    ranges = {
        "whole-range": (bottom, top),
        "near-overflow": (top - 2, top + 2),
        "near-underflow": (bottom - 8, bottom + 4),
        "near-zero": (-1e-3, 1e-3),
    }
    for label, (low, high) in ranges.items():
        yield call(torch.exp, uniform(1031, dtype, low, high)).named(label)
    yield call(torch.exp, uniform(259, dtype, bottom / 2, top / 2, grad=True)).named("wide")
    # Eleven values against widths that are powers of two: each meets every vector lane, and the tail.
    special = [NAN, INF, -INF, 0.0, -0.0, info.max, info.min, info.tiny, -info.tiny, info.tiny / 4, 1.0] * 25
    for form in (torch.exp, torch.Tensor.exp_):
        yield call(form, values(special, dtype)).named("special")
    yield call(torch.exp, values(special, dtype), out=unwritten((len(special),), dtype)).named("special")
    yield call(torch.exp, values(special[:11], dtype, layout="sliced", grad=True)).named("special")


def logsumexp_cases() -> Iterator[Planned]:
    reductions = [
        ((3, 4, 2), 2, True),
        ((3, 4, 2), 2, False),
        ((3, 4, 2), [1, 2], False),
        ((2, 3, 4, 2), 2, True),
        ((2, 3, 4, 2), 2, False),
        ((2, 3, 4, 2), [2, 3], False),
        # The reductions of the `large` suite, on small shapes.
        ((2, 3, 5, 4, 19), [2], True),
        ((3, 5, 4, 19), [1, 2], False),
        ((3, 5, 4, 19), [1, 2, 3], False),
    ]
    for dtype, (shape, dim, keepdim) in grid(FLOATS, reductions):
        result = tuple(torch.empty(shape, device="meta").sum(dim, keepdim).shape)
        x = uniform(shape, dtype, 1, 100, npu_format=0)
        yield call(torch.logsumexp, x, dim=dim, keepdim=keepdim)
        yield call(torch.logsumexp, x, dim=dim, keepdim=keepdim, out=unwritten(result, dtype, npu_format=0))
        if len(shape) <= 4:  # NC1HWC0 has no room for a fifth dimension
            x = uniform(shape, dtype, -10, 10, npu_format=3, grad=True)
            yield call(torch.logsumexp, x, dim=dim, keepdim=keepdim)
    for dtype in FLOATS:
        yield from _logsumexp_geometry(dtype)
        yield from _logsumexp_range(dtype)
    yield call(torch.logsumexp, bell((PAST_16_BITS, 2), torch.float16), dim=1)
    yield call(torch.logsumexp, bell((5, 67), torch.float64, grad=True), dim=1)
    yield call(torch.logsumexp, uniform((5, 67), torch.int64, -9, 9), dim=1)
    yield call(torch.logsumexp, uniform((3, 4)), dim=2).raises()
    yield call(torch.logsumexp, uniform((3, 4)), dim=[1, 1]).raises()


def _logsumexp_geometry(dtype: torch.dtype) -> Iterator[Planned]:
    for layout, dim in grid(LAYOUTS, (0, 1, -1, [0, 2])):
        yield call(torch.logsumexp, bell((2, 3, 5, 7), dtype, std=3, layout=layout, grad=dim == 1), dim=dim)
    for layout in ("transposed", "sliced"):
        yield call(torch.logsumexp, bell((4, 5, 7), dtype), dim=1, out=unwritten((4, 7), dtype, layout=layout))
    yield call(torch.logsumexp, bell((4, 5, 7), dtype), dim=1, out=unwritten((0,), dtype))
    yield call(torch.Tensor.logsumexp, bell((4, 5, 7), dtype, grad=True), dim=[0, 1, 2])
    yield call(torch.logsumexp, bell((), dtype), dim=0)
    yield call(torch.logsumexp, bell((17, 35), dtype, npu_format=FRACTAL_NZ), dim=1)
    for size in (*TAILS, PAST_16_BITS):
        yield call(torch.logsumexp, bell((3, size), dtype), dim=1)
    for size in (33, 1031):
        yield call(torch.logsumexp, bell((size, 3), dtype), dim=0)
        yield call(torch.logsumexp, bell((3, size), dtype), dim=0)
    # One element outweighs the rest, so a reduction that drops the first or the last cannot hide in rounding.
    for size in (17, 67, 1031, PAST_16_BITS):
        peaks = torch.full((3, size), -20.0)
        peaks[0, 0] = peaks[1, size // 2] = peaks[2, -1] = 5
        yield call(torch.logsumexp, values(peaks[2:] if size == PAST_16_BITS else peaks, dtype), dim=1).named("peaks")
    # Equal terms stall a sum that is kept in 16 bits.
    yield call(torch.logsumexp, values(torch.zeros(2, 20_000), dtype), dim=1).named("long-sum")


def _logsumexp_range(dtype: torch.dtype) -> Iterator[Planned]:
    largest = torch.finfo(dtype).max
    ranges = {
        "large": (900, 1000),
        "very-negative": (-1000, -900),
        "near-max": (largest / 2, largest),
        "close": (-1e-3, 1e-3),
    }
    for label, (low, high) in ranges.items():
        yield call(torch.logsumexp, uniform((5, 67), dtype, low, high), dim=1).named(label)
    yield call(torch.logsumexp, uniform((5, 67), dtype, 80, 100, grad=True), dim=1).named("large")
    pairs = [(NAN, 1), (INF, 1), (-INF, 1), (-INF, -INF), (INF, INF), (INF, -INF), (NAN, INF), (largest, -largest)]
    for width in (2, 67):
        rows = [
            [rest] * place + [odd] + [rest] * (width - place - 1) for odd, rest in pairs for place in (0, width - 1)
        ]
        yield call(torch.logsumexp, values(rows, dtype), dim=1).named("special")
        yield call(torch.logsumexp, values(rows, dtype, layout="transposed"), dim=1).named("special")
    yield call(torch.logsumexp, values([[-INF, 1, 2], [3, 3, 3]], dtype, grad=True), dim=1).named("masked-and-tied")
