"""Rules that give a call other values or another dtype."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
import torch

from golden.model.dtypes import DTYPES, DType
from golden.model.geometry import Shape
from golden.ops.spec import Rounding
from golden.suite import Input
from golden_recorder.suites.edges.sample import Key, Path, Sample, is_floating, seed_for, shape_of, size_of, word_for
from golden_replay import compat
from golden_replay.bridge.snapshot import TORCH_DTYPES

NAN, INF = math.nan, math.inf
_LEAST_PATTERN = 4  # elements, among which an order or a few repeated values are no accident
_NUMBERS_BY_PARTS = {1: 99, 2: 25, 3: 9, 4: 5}  # how many to cross, by the number of real operands


def _integer_limits(dtype: str) -> tuple[int, int]:
    return (0, 1) if dtype == "bool" else (int(np.iinfo(dtype).min), int(np.iinfo(dtype).max))


def is_sorted(tensor: Input) -> bool:
    """Whether it holds something like boundaries or offsets, which must stay in order."""
    if tensor.kind != "values":
        return tensor.kind == "rising"
    data = tensor.data
    if data.size < _LEAST_PATTERN or data.shape[-1] < 2 or data.dtype.kind in "bc":
        return False
    return bool((data[..., 1:] >= data[..., :-1]).all() and (data[..., -1] > data[..., 0]).all())


def redrawn(tensor: Input, shape: Shape, seed: int) -> Input:
    """Seeded values of any shape, in the range of the tensor's own."""
    if tensor.kind != "values":
        return replace(tensor, shape=shape)
    data = np.real(tensor.data).astype(np.float64)
    levels = np.unique(data[np.isfinite(data)]).tolist() or [0.0, 1.0]
    low, high = levels[0], levels[-1]
    drawn = replace(
        tensor, shape=shape, kind="rising" if is_sorted(tensor) else "uniform", data=None, seed=seed_for(seed)
    )
    if not is_floating(tensor.dtype):
        kind = "distinct" if drawn.kind == "uniform" and len(levels) == data.size else drawn.kind
        return (
            replace(drawn, low=0, high=2)
            if tensor.dtype == "bool"
            else replace(drawn, kind=kind, low=low, high=high + 1)
        )
    if len(levels) <= 2 and data.size >= _LEAST_PATTERN:  # labels, such as 1 and -1
        return replace(drawn, specials=tuple(levels))
    low, high = (low, high) if low < high else sorted([low, low / 2 or 1.0])
    if high - low > 4:  # round ranges recur, and so do the values made from them
        low, high = math.ceil(low), math.floor(high)
    return replace(drawn, low=low, high=high)


def _within(low: float, high: float) -> dict[str, Any]:
    return {"kind": "uniform", "low": low, "high": high, "specials": (), "every": 1}


def _among(specials: Iterable[float], every: int) -> dict[str, Any]:
    return {"specials": tuple(specials), "every": every}


def _thrice(size: int) -> int:
    """A period that puts a value in a few places, so that most rows lack it."""
    return size // 3 + 2


def _subnormal(dtype: DType) -> float:
    return dtype.tiny * dtype.eps


def _root(dtype: DType) -> float:
    """The squares of such numbers overflow."""
    return 3 * math.sqrt(dtype.largest)


def _spike(dtype: DType) -> float:
    """Kernels compute in float32 at least, and a product of this with an ordinary number stays within that."""
    return min(0.9 * dtype.largest, max(dtype.largest, DTYPES["float32"].largest) / 1024)


# Each gives the fields of an `Input`, from its dtype and size. What a rule leaves out stays as it was.
Values = Callable[[DType, int], dict[str, Any]]

FLOAT_VALUES: dict[str, Values] = {
    "nan": lambda dtype, size: _among([NAN], _thrice(size)),
    "inf": lambda dtype, size: _among([INF], _thrice(size)),
    "minus-inf": lambda dtype, size: _among([-INF], 3),
    "nonfinite": lambda dtype, size: _among([NAN, -NAN, INF, -INF], 7),
    "all-minus-inf": lambda dtype, size: _among([-INF], 1),
    "all-nan": lambda dtype, size: _among([NAN], 1),
    "nan-among-zeros": lambda dtype, size: _within(0, 0) | _among([NAN], size + 1),
    "signed-zeros": lambda dtype, size: _among([0.0, -0.0], 3),
    "all-zero": lambda dtype, size: _among([0.0], 1),
    "last-nonzero": lambda dtype, size: _within(0, 0) | _among([1.0], size + 1),
    "ties": lambda dtype, size: _among([-2.0, -0.5, 0.0, 1.0, 2.5], 1),
    "constant": lambda dtype, size: _among([0.75], 1),
    "all-negative": lambda dtype, size: _within(-9, -0.5),
    "far-negative": lambda dtype, size: _within(-20_000, -15_000),
    "all-positive": lambda dtype, size: _within(0.5, 1.5),
    "far-positive": lambda dtype, size: _within(990, 1010),
    "small": lambda dtype, size: _within(-1e-4, 1e-4),
    "large": lambda dtype, size: _within(-400, 400),
    "past-root": lambda dtype, size: _within(-_root(dtype), _root(dtype)),
    "near-overflow": lambda dtype, size: _among([_spike(dtype)], size + 1),
    "subnormal": lambda dtype, size: _within(-dtype.tiny, dtype.tiny),
}
INTEGER_VALUES: dict[str, Values] = {
    "limits": lambda dtype, size: _among(_integer_limits(dtype.name), 3),
    "wide": lambda dtype, size: _among(_wide_integers(dtype.name), 1),
    "ties": lambda dtype, size: _among([0, 1], 1),
    "all-zero": lambda dtype, size: _among([0], 1),
    "constant": lambda dtype, size: _among([1], 1),
    "last-nonzero": lambda dtype, size: _within(0, 0) | _among([1], size + 1),
    "last-zero": lambda dtype, size: _within(1, 1) | _among([0], size + 1),
    "all-positive": lambda dtype, size: _within(0, 2) if dtype.name == "bool" else _within(1, 10),
    "all-negative": lambda dtype, size: _within(max(-9, _integer_limits(dtype.name)[0]), 0),
}
_FAR = ("large", "far-negative", "far-positive")
_INFINITE = ("inf", "minus-inf", "nonfinite", "all-minus-inf")
_OVERFLOWING = ("past-root", "near-overflow")
_WITHOUT_GRADIENTS = ("nan", "all-nan", "nan-among-zeros", "subnormal", *_INFINITE, *_OVERFLOWING)


def _wide_integers(dtype: str) -> list[int]:
    """Neighbours that a float of the same width cannot tell apart, and that a narrower integer cannot hold."""
    low, high = _integer_limits(dtype)
    numbers = {sign * (high // part + step) for sign in (1, -1) for part in (2, 100) for step in (-1, 0, 2)}
    return sorted(number for number in numbers if low <= number <= high and (number or dtype == "bool"))


def names_for(dtype: str) -> list[str]:
    return list(FLOAT_VALUES if is_floating(dtype) else INTEGER_VALUES)


def has_gradients(sample: Sample, name: str) -> bool:
    """Whether gradients at such values are more than a matter of which formula a backend uses.

    Attention's backward pass starts from a saved logarithm, which for huge scores has no digits after its point.
    """
    return name not in _WITHOUT_GRADIENTS and not (name in _FAR and sample.row.attends)


def with_values(sample: Sample, name: str, paths: Iterable[Path] | None = None) -> Sample:
    """The call with such values in some of its data, or in all. It stays as it is where they make no sense."""
    changes = {}
    for place, (path, tensor) in enumerate(sample.data.items()):
        rule = (FLOAT_VALUES if is_floating(tensor.dtype) else INTEGER_VALUES).get(name)
        if rule and (paths is None or path in paths) and _suits(name, sample, tensor):
            drawn = redrawn(tensor, shape_of(tensor), place)
            changes[path] = replace(drawn, **rule(DTYPES[tensor.dtype], size_of(tensor)))
    if not changes:
        return sample
    keys = {path[0] for path in changes}
    is_partial = len(keys) == 1 and keys != {path[0] for path in sample.data}
    word = f"{word_for(keys.pop())}-{name}" if is_partial else name
    return sample.having(changes, word, must_be_finite=name in _OVERFLOWING)


def _suits(name: str, sample: Sample, tensor: Input) -> bool:
    """Whether correct kernels agree on a call with such values in this tensor."""
    row = sample.row
    return not (
        is_sorted(tensor)
        or (name in _INFINITE and DTYPES[tensor.dtype].is_complex)  # complex kernels follow no one rule for inf
        or (name in ("near-overflow", "small", "last-nonzero") and row.interpolates)  # its least weights are inexact
        or (name in ("near-overflow", "subnormal") and row.eliminates)  # the matrix is singular, to within rounding
        or (name == "past-root" and row.attends and tensor.dtype != "float16")  # its scores overflow in any kernel
        or (name == "subnormal" and row.product and tensor.dtype == "bfloat16")  # its dot products take them as zeros
    )


def retyped(sample: Sample, dtype: str, paths: Iterable[Path] | None = None) -> Sample:
    """The call with some of its data in another dtype, or with all of it."""
    changes: dict[Path, Any] = {
        path: _retyped(tensor, dtype, seed)
        for seed, (path, tensor) in enumerate(sample.data.items())
        if tensor.dtype == sample.dtype and (paths is None or path in paths)
    }
    if paths is not None:
        return sample.having(changes, "mixed-dtypes")
    for path, leaf in sample.leaves.items():
        if leaf is TORCH_DTYPES[sample.dtype]:
            promotes = path == ("dtype",) and sample.data and not is_floating(dtype)  # as a sum of booleans does
            changes[path] = None if promotes else TORCH_DTYPES[dtype]
        elif type(leaf) is float and not is_floating(dtype) and 1 <= abs(leaf) < 100:
            changes[path] = int(leaf)
    return sample.having(changes, dtype=dtype)


def _retyped(tensor: Input, dtype: str, seed: int) -> Input:
    old, new = DTYPES[tensor.dtype], DTYPES[dtype]
    if tensor.dtype == dtype or (old.eps and new.eps and old.is_complex == new.is_complex):
        return replace(tensor, dtype=dtype)
    drawn = replace(redrawn(tensor, shape_of(tensor), seed), dtype=dtype)
    if new.eps:
        return drawn
    low, high = _integer_limits(dtype)
    start = max(low, -9 if drawn.low < 0 else int(dtype != "bool"))
    return replace(drawn, low=start, high=min(high, 9) + 1, specials=(), every=1)


def with_equal_arguments(sample: Sample) -> Iterator[Sample]:
    """Two arguments of one shape with the same values, in two tensors and then in one."""
    (first, tensor), *others = sample.data.items()
    alike = [path for path, other in others if (other.shape, other.dtype) == (tensor.shape, tensor.dtype)]
    if alike:
        yield sample.having({path: replace(tensor) for path in alike}, "same-values")
    if alike and (sample.is_elementwise or not sample.row.basic):  # or else its terms cancel, but for their rounding
        yield sample.having(dict.fromkeys([first, alike[0]], tensor), "same-tensor")


def with_other_options(sample: Sample) -> Iterator[Sample]:
    """Each flag turned over, each real number at 0 and 1 and with the other sign, and each option left out."""
    for key, value in sample.arguments.items():
        others: list[Any] = [not value] if type(value) is bool else [0.0, 1.0, -value] if type(value) is float else []
        if type(value) is float and (sample.is_elementwise or sample.row.rounding is Rounding.EXACT):
            others += [-INF, 70_001.5]
        if key != 0 and type(value) in (Input, float):
            others.append(None)
        yield from (sample.having({(key,): other}) for other in others if other is None or other != value)


def with_other_axes(sample: Sample) -> list[Sample]:
    """For an op that works along one dimension: the call along each dimension of its first tensor, the last first."""
    schemas = compat.schemas_of(f"aten::{sample.name}")
    positions = [at for schema in schemas for at, each in enumerate(schema.arguments) if each.name == "dim"]
    keys: list[Key] = ["dim", *positions]
    key = next((key for key in keys if type(sample.arguments.get(key)) is int), None)
    if key is None or not sample.tensors:
        return []
    rank = len(shape_of(next(iter(sample.tensors.values()))))
    return [sample.having({(key,): dim}) for dim in (-1, *range(rank - 1))]


def with_numbers(sample: Sample) -> Iterator[Sample]:
    """For an elementwise op: Python numbers, on which kernels specialise, as the first operand or as all others."""
    first, *others = sample.data
    numbers: list[float] = [0, 1, -1, 2, 3, -3]
    numbers += [0.5, -0.5, 1e-6, 70_001.0, INF, NAN] if is_floating(sample.dtype) else [70_001, 2**53 + 1]
    for paths in (others, [first]):
        yield from (sample.having(dict.fromkeys(paths, number)) for number in numbers)


def with_other_indices(sample: Sample) -> Iterator[Sample]:
    """Each mask all true and all false. Each index in 32 bits, with one value throughout, and counted from the end."""
    for path, tensor in sample.tensors.items():
        if path in sample.data or tensor.kind != "values" or not tensor.data.size:
            continue
        key, data = word_for(path[0]), tensor.data
        if tensor.dtype == "bool":
            others = {"all-true": np.ones_like(data), "all-false": np.zeros_like(data)}
        else:
            yield sample.having({path: replace(tensor, dtype="int32")})
            others = {"repeated": np.full_like(data, data.max())}
            if sample.row.access or sample.row.rounding is Rounding.EXACT:
                others["negative"] = np.array(-1 - data)
        for word, other in others.items():
            yield sample.having({path: replace(tensor, data=other)}, f"{key}-{word}")


@cache
def _special_numbers(dtype: str) -> np.ndarray:
    """The most telling first."""
    if not is_floating(dtype):
        low, high = _integer_limits(dtype)
        numbers = [0, 1, -1, high, low, 2, -7, 3, high - 1, low + 1, 7, -3, 8, 31, 32, 64, *_wide_integers(dtype)]
        return np.array([number for number in numbers if low <= number <= high], dtype)
    kind = DTYPES[dtype]
    sizes = [0.0, INF, 1.0, 3.0, 0.5, 0.9 * kind.largest, _subnormal(kind), 100.0, 2.0, 2.5, 1e-4, 3e4]
    sizes += [1.5, 6.0, 20.0, 88.5, 1e3, kind.tiny, kind.largest, _root(kind), 1 - kind.eps, 1 + kind.eps]
    sizes += [0.1, 4.0, 5.0, 10.0, 12.0, 50.0, 1e-2, 1e-7, 1e-20, math.pi, 1e6, 1 / kind.eps + 1, 2.0**31, 1e15]
    return np.array([NAN, *(sign * size for size in sizes for sign in (1, -1))])


def _crossed(sample: Sample, numbers: Callable[[str, int], np.ndarray], word: str) -> Sample:
    """Every combination of some numbers among the operands. The first few come again, in a vector's tail."""
    dtypes = {path[0]: tensor.dtype for path, tensor in sample.data.items()}
    parts = [dtype for dtype in dtypes.values() for _ in range(2 if DTYPES[dtype].is_complex else 1)]
    count = _NUMBERS_BY_PARTS.get(len(parts), 3)
    columns = (column.ravel() for column in np.meshgrid(*(numbers(dtype, count) for dtype in parts), indexing="ij"))
    operands = {}
    for key, dtype in dtypes.items():
        data = next(columns)
        if DTYPES[dtype].is_complex:
            data = np.stack([data, next(columns)], -1).view(np.complex128).ravel()
        operands[key] = np.concatenate([data, data[:15]])
    changes = {
        path: Input(operands[path[0]].shape, tensor.dtype, "values", data=operands[path[0]])
        for path, tensor in sample.data.items()
    }
    return sample.having(changes, word, is_whole=True)


def with_every_special_value(sample: Sample) -> Sample:
    """For an elementwise op."""
    operands = {path[0] for path in sample.data}
    has_factor = any(type(leaf) in (int, float) for leaf in sample.leaves.values())
    # A fused multiply-add does not overflow where two steps do.
    may_fuse = len(operands) + has_factor > 2

    def numbers(dtype: str, count: int) -> np.ndarray:
        found, kind = _special_numbers(dtype), DTYPES[dtype]
        if kind.is_complex:
            return found[(found == 0) | ((np.abs(found) < _root(kind) / 8) & (np.abs(found) > kind.tiny**0.5))][:count]
        return (
            found[~(np.isfinite(found) & (np.abs(found) > _root(kind)))][:count]
            if may_fuse and kind.eps
            else found[:count]
        )

    return _crossed(sample, numbers, "special-values")


def with_only(sample: Sample, chosen: np.ndarray) -> Sample:
    """For a call with crossed values: some of their combinations."""
    kept = {path: tensor.data[chosen] for path, tensor in sample.data.items()}
    return sample.having({path: replace(sample.data[path], shape=data.shape, data=data) for path, data in kept.items()})


def with_corners(sample: Sample) -> Sample:
    """For an elementwise op: the round numbers at which functions are pieced together."""
    corners = np.array([0, 1, -1, 3, -3, 0.5, -0.5, 2, -2, 6, 20, -20, 0.1, 1.5, 5, 90, -90])
    return _crossed(sample, lambda dtype, count: corners[:count], "corners")


@cache
def _every_value(dtype: str) -> np.ndarray:
    kind = DTYPES[dtype]
    bits = np.arange(1 << 8 * kind.itemsize, dtype=f"u{kind.itemsize}")
    return torch.from_numpy(bits.view(np.uint8)).view(TORCH_DTYPES[dtype]).float().numpy()


def with_every_value(sample: Sample) -> Sample:
    """For a function of one argument, in a floating type of up to 16 bits."""
    data = _every_value(sample.dtype)
    whole = Input(data.shape, sample.dtype, "values", data=data)
    return sample.having(dict.fromkeys(sample.data, whole), "every-value", is_whole=True)


def with_every_binade(sample: Sample) -> Sample:
    """For a function of one argument: a value of each sign in every binade, and many between -16 and 16."""
    kind = DTYPES[sample.dtype]
    exponents = np.unique(np.linspace(math.log2(_subnormal(kind)), math.log2(kind.largest) - 1, 280).astype(int))
    sizes = np.concatenate([np.ldexp(1.3717, exponents), np.arange(1, 130) * 0.1234])
    data = np.concatenate([sizes, -sizes])
    wide = Input(data.shape, sample.dtype, "values", data=data)
    return sample.having(dict.fromkeys(sample.data, wide), "every-binade", is_whole=True)
