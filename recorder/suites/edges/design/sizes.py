"""Which sizes each op gets."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from golden.ops.spec import Rounding, Rows, Sum
from golden_recorder.suites.edges.design.draft import Draft, signature
from golden_recorder.suites.edges.probe import Trial
from golden_recorder.suites.edges.rules import forms, sizes, values
from golden_recorder.suites.edges.rules.sizes import Dimension
from golden_recorder.suites.edges.sample import Sample, shape_of

_RESIZED_SEEDS = 4
_DIMENSIONS = 9  # among all of those seeds
_LONG_DIMENSIONS = 5

_SHORT = (0, 1)
_FEW = (17, 67, 256)
_PAIRED = 1031  # the length that comes with other dtypes and with special values
# Kernels choose their way by the nearest power of two. Odd lengths leave a tail, and even ones take the fast paths.
_MIDDLE = (*_FEW, 35, 64, 131, 387, 771, 1024, _PAIRED, 2051, 8199, 16_387)
_STALLING = 4100  # a sum that is kept in 16 bits stops growing before so many terms
_PAST_15_BITS = 2**15 + 1025
_PAST_16_BITS = 2**16 + 4465
_PAST_19_BITS = 2**19 + 5715
_PAST_23_BITS = 2**23 + 1031

_PAIRED_DTYPES = ("bool", "uint8", "int32", "int64", "complex64")

_MOST_ELEMENTS = 1_100_000  # in one tensor
_MOST_BULKY_ELEMENTS = 140_000
# How much longer than others these take for each element. Only a clock shows it, and no clock may choose the cases.
_SLOW_OPS = {"multilabel_margin_loss": 128, "matrix_exp": 64, "bilinear": 64, "multi_head_attention_forward": 16}


class Resizable(NamedTuple):
    seed: Sample
    dimensions: list[Dimension]


def resizable_among(draft: Draft, seeds: Sequence[Sample]) -> list[Resizable]:
    if seeds[0].is_elementwise and seeds[0].tensors:  # its dimensions are all alike
        seeds = [sizes.with_shape(seeds[0], (3, 4))]
    elif not seeds[0].row.view:
        seeds = [*_matrices(draft, seeds), *seeds]
    distinct = {signature(seed): seed for seed in seeds}.values()
    found = (Resizable(seed, sizes.dimensions_of(seed, draft.probe)) for seed in distinct)
    return list(itertools.islice((each for each in found if each.dimensions), _RESIZED_SEEDS))


def _matrices(draft: Draft, seeds: Sequence[Sample]) -> list[Sample]:
    """For an op that works along a dimension: a matrix by rows and by columns, which mostly have their own kernels."""
    for seed in filter(values.with_other_axes, seeds):
        first = next(iter(seed.tensors.values()))
        matrix = seed if len(shape_of(first)) == 2 and min(shape_of(first)) > 1 else sizes.with_shape(seed, (7, 7))
        if found := list(filter(draft.add, values.with_other_axes(matrix))):
            return found
    return []


def add_sizes(draft: Draft, resizable: Sequence[Resizable]) -> None:
    """Each dimension in turn at each length, with the others thin. Then all of them large at once."""
    turns = [(seed, dimension, dimensions) for seed, dimensions in resizable for dimension in dimensions]
    for turn, (seed, dimension, dimensions) in enumerate(turns[:_DIMENSIONS]):
        for size in _SHORT:
            draft.add_with_gradients(sizes.sized(seed, {dimension: size}))
        others = list(filter(dimension.is_apart_from, dimensions))
        thin, trial = sizes.thinned(seed, others, 2, draft.probe), None
        ladders = [(_lengths(seed, turn), _MOST_ELEMENTS // _cost(seed))]
        if _is_row_wise(seed) and seed is resizable[0].seed and dimension in (dimensions[0], dimensions[-1]):
            ladders.append(([_PAST_23_BITS], 2 * _PAST_23_BITS))
        for lengths, most in ladders:
            for length, sample in sizes.stretched(thin, dimension, others, lengths, most, draft.probe):
                trial = _add_long(draft, sample, length, trial)
    for seed, dimensions in (*resizable[:1], *resizable[1:3][-1:]):
        _add_bulky(draft, seed, apart(dimensions))


def add_long_results(draft: Draft, seed: Sample) -> None:
    """A few lengths of one dimension, which is one that the results grow with if there is any."""
    if dimensions := sizes.dimensions_of(seed, draft.probe):
        dimension = next((each for each in dimensions if each.power), dimensions[0])
        others = list(filter(dimension.is_apart_from, dimensions))
        thin, most = sizes.thinned(seed, others, 2, draft.probe), _MOST_ELEMENTS // _cost(seed)
        lengths = _FEW if seed.row.recurrent else (_FEW[1], 771, _STALLING, _PAST_16_BITS)
        for length, sample in sizes.stretched(thin, dimension, others, lengths, most, draft.probe):
            _add_long(draft, sample, length, None)


def _lengths(seed: Sample, turn: int) -> list[int]:
    """The longest cost the most, so they go to the first few dimensions."""
    if seed.row.view or (seed.is_elementwise and not turn):
        return [_FEW[1]] if turn else [_FEW[1], _PAST_16_BITS]
    if seed.row.recurrent:  # it takes its steps one by one
        return list(_FEW)
    if turn < _LONG_DIMENSIONS:
        middle = (*_FEW, _PAIRED) if seed.is_elementwise or seed.is_solver else _MIDDLE
        return sorted([*middle, _STALLING, _PAST_15_BITS, _PAST_16_BITS, _PAST_19_BITS])
    return [_FEW[1], 771, _PAST_16_BITS]


def _cost(sample: Sample) -> int:
    if sample.row.recurrent:
        return 16
    return _SLOW_OPS.get(sample.name, 4 if sample.is_solver else 1)


def _is_row_wise(sample: Sample) -> bool:
    return sample.row.rows in (Rows.ALONG_DIM, Rows.NORMALIZED_SHAPE) or sample.row.sums is Sum.REDUCED


def _add_long(draft: Draft, sample: Sample, length: int, shorter: Trial | None) -> Trial | None:
    """`shorter` is what the call gave at the length before. At the longest ones, that stands in for a trial."""
    if length >= _PAST_19_BITS:
        if not (shorter and draft.probe.is_trusting):
            return draft.add(sample)
        draft.add_untried(sample, shorter._replace(has_gradient=False))
        return shorter
    if length > _FEW[-1] and sample.is_solver:  # a gradient may hold a square of that length
        return draft.add(sample)
    if length == _PAST_15_BITS:
        return draft.add(draft.retyped(sample))
    if length == _STALLING:
        for dtype in draft.halves or [draft.dtype]:
            draft.add_values(values.retyped(sample, dtype), "all-positive")
        return draft.add(values.with_values(sample, "nan"))
    if length == _PAIRED and not sample.is_elementwise:
        for name in ("nan", "minus-inf", "ties"):
            draft.add_values(sample, name)
        for dtype in _PAIRED_DTYPES:  # counts and sums of these outgrow a narrow type
            draft.add(values.with_values(values.retyped(sample, dtype), "all-positive"))
    if length == _PAST_16_BITS and not sample.is_elementwise and sample.row.rounding is not Rounding.EXACT:
        draft.add(values.with_values(values.retyped(sample, "bool"), "constant"))  # a count that 16 bits cannot hold
    return draft.add_with_gradients(sample)


def _add_bulky(draft: Draft, seed: Sample, dimensions: Sequence[Dimension]) -> None:
    """As large as fits, with odd sizes and then with even ones, since kernels work on tiles of several dimensions."""

    def largest(extras: Iterable[int], most: int = _MOST_BULKY_ELEMENTS) -> Sample | None:
        added = dict(zip(dimensions, extras, strict=False))
        candidates = ({each: size + extra for each, extra in added.items()} for size in (256, 128, 64, 32, 16, 8))
        return next(filter(None, (fitting(draft, seed, new, most) for new in candidates)), None)

    first, second, *_ = *draft.halves, draft.dtype, draft.dtype
    if odd := largest(itertools.count(1, 2)):
        draft.add_with_gradients(odd)
        draft.add(values.retyped(odd, first))
    if even := largest(itertools.repeat(0)):
        draft.add(even)
        draft.add_with_gradients(values.retyped(even, second))
    if (tiled := largest(itertools.count(1, 2), _MOST_BULKY_ELEMENTS // 8)) and not seed.row.view:
        for layout, dtype in ("transposed", draft.dtype), ("channels_last", draft.dtype), ("unaligned", first):
            draft.add_with_gradients(forms.laid_out(values.retyped(tiled, dtype), layout, forms.tensor_keys(tiled)))


def fitting(draft: Draft, seed: Sample, new: Mapping[Dimension, int], most: int) -> Sample | None:
    """The call with new sizes, unless its arguments or its results would then have too many elements."""
    trial, sample = draft.add(seed), sizes.sized(seed, new)
    if trial is None:
        return None
    return sample if max(sample.size, max(trial.size, 1) * sizes.growth(seed, new)) * _cost(seed) <= most else None


def apart(dimensions: Iterable[Dimension]) -> list[Dimension]:
    """Those that share no place with one before them."""
    found: list[Dimension] = []
    for dimension in dimensions:
        if all(map(dimension.is_apart_from, found)):
            found.append(dimension)
    return found
