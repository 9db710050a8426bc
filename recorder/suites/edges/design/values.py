"""Which dtypes, options and values each op gets."""

from collections.abc import Sequence

from golden.model.dtypes import DTYPES
from golden.ops.spec import Rounding
from golden.suite import Input
from golden_recorder.suites.edges.design.draft import HALVES, Draft
from golden_recorder.suites.edges.design.seeds import spread
from golden_recorder.suites.edges.rules import values
from golden_recorder.suites.edges.sample import Sample, is_floating, size_of

# Many ops take these although OpInfo does not say so.
_UNLISTED_DTYPES = ("bool", "int32", "float8_e4m3fn", "float8_e5m2", "uint16", "uint32", "uint64", "complex32")
_REPEATED = 24  # of an entry's own calls

_IN_EACH_ARGUMENT = ("nan", "minus-inf", "all-minus-inf", "large", "all-zero")
_IN_HALVES = ("nan", "large", "far-positive", "small", "ties")
_IN_INTEGERS = ("limits", "wide", "all-negative", "ties")
# The values that matter in each dtype, beyond the op's first one, which gets them all.
_BY_DTYPE = {
    "float16": (*_IN_HALVES, "past-root", "near-overflow"),
    "bfloat16": _IN_HALVES,
    **dict.fromkeys(("float64", "complex64"), ("nan", "large")),
    **dict.fromkeys(("int64", "int32"), _IN_INTEGERS),
    **dict.fromkeys(("int16", "int8", "uint8"), ("limits",)),
    "bool": ("all-zero", "constant", "last-nonzero", "last-zero"),
}


def add_dtypes(draft: Draft, seeds: Sequence[Sample]) -> None:
    """In each dtype, the first seed and a few of the entry's own calls. Then each argument alone in another dtype."""
    for turn, dtype in enumerate(draft.entry.dtypes[1:]):
        own = list(draft.entry.samples(dtype))
        count = 1 if seeds[0].row.sampling else 4 if dtype in HALVES else 2
        for sample in spread([sample for sample in own if sample.size > 1] or own, count, turn):
            draft.add_with_gradients(sample)
    for dtype in (*draft.entry.dtypes[1:], *_UNLISTED_DTYPES):
        draft.add(values.retyped(seeds[0], dtype))
    for seed in seeds[:2]:
        for path in list(seed.data)[:3] if len(seed.data) > 1 else ():
            for dtype in ("int64", "float16", "float64"):
                _add_mixed(draft, values.retyped(seed, dtype, [path]))


def _add_mixed(draft: Draft, sample: Sample) -> None:
    """A wide result may rest on a step in a narrower argument's dtype, unless the op has one step only."""
    trial = draft.probe.accepted(sample)
    coarsest = max(DTYPES[tensor.dtype].eps for tensor in sample.data.values())
    if trial and not any(0 < DTYPES[dtype].eps < coarsest for _, dtype in trial.outputs):
        draft.add_with_gradients(sample)
    elif sample.row.rounding in (Rounding.ONCE, Rounding.EXACT):
        draft.add(sample)


def add_options(draft: Draft, given: Sequence[Sample], seeds: Sequence[Sample]) -> None:
    """Many of the entry's own calls again, with no gradient and in other dtypes. Then options that they lack."""
    for sample in spread(given, _REPEATED):
        draft.add(sample)
    for sample in spread(given, _REPEATED, turn=1):
        draft.add(draft.retyped(sample))
    for seed in seeds[:3]:
        for sample in filter(draft.probe.accepted, values.with_other_options(seed)):
            draft.add_with_gradients(sample)
            if any(type(value) is float and not value for value in sample.arguments.values()):
                draft.add_values(sample, "nan")  # a factor of 0 may have to hide it
        for sample in (*values.with_other_indices(seed), *values.with_other_axes(seed)):
            draft.add_with_gradients(sample)


def add_values(draft: Draft, seeds: Sequence[Sample]) -> None:
    seeds = [seed for seed in seeds if any(map(size_of, seed.data.values()))]
    if not seeds:
        return
    is_elementwise, is_view = seeds[0].is_elementwise, seeds[0].row.view
    for name in ("nonfinite", "signed-zeros", "large") if is_elementwise or is_view else values.names_for(draft.dtype):
        for seed in draft.shuffled(seeds)[:2]:
            draft.add_values(seed, name)
    if is_elementwise:
        _add_special_values(draft, seeds)
        _add_numbers(draft, seeds[0])
    elif not is_view:
        for dtype in draft.entry.dtypes[1:]:
            for name in _BY_DTYPE.get(dtype, ()):
                draft.add_values(values.retyped(draft.shuffled(seeds)[0], dtype), name)
    _add_by_argument(draft, [seed for seed in seeds if len(seed.data) > 1])


def _add_by_argument(draft: Draft, seeds: Sequence[Sample]) -> None:
    for path in dict.fromkeys(path for seed in seeds for path in list(seed.data)[:5]):
        for name in _IN_EACH_ARGUMENT:
            draft.add_values(draft.shuffled([seed for seed in seeds if path in seed.data])[0], name, [path])
    for seed in seeds[:3]:
        for sample in values.with_equal_arguments(seed):
            draft.add_with_gradients(sample)


def _add_special_values(draft: Draft, seeds: Sequence[Sample]) -> None:
    """Each element of an elementwise op is a case of its own, so one call can take them all."""
    for dtype in draft.entry.dtypes:
        # A cast's own calls have a target for each dtype.
        own = draft.entry.samples(dtype) if seeds[0].row.view else (values.retyped(seed, dtype) for seed in seeds)
        for seed in {_options(seed): seed for seed in own if seed.data}.values():
            draft.add(_without_complex_infinities(draft, values.with_every_special_value(seed)))
            if dtype in (draft.dtype, *HALVES):
                draft.add_with_gradients(values.with_corners(seed))
            if len(seed.data) == 1 and is_floating(dtype) and not DTYPES[dtype].is_complex:
                draft.add(
                    values.with_every_binade(seed) if DTYPES[dtype].itemsize > 2 else values.with_every_value(seed)
                )


def _without_complex_infinities(draft: Draft, sample: Sample) -> Sample:
    """Kernels follow no one rule for the other part of an infinite result."""
    if not DTYPES[sample.dtype].is_complex:
        return sample
    sizes = draft.probe.magnitudes(values.retyped(sample, "complex128"))
    if sizes is None or any(tensor.shape != sizes.shape for tensor in sample.data.values()):
        return sample
    return values.with_only(sample, sizes <= DTYPES[sample.dtype].largest)


def _options(sample: Sample) -> str:
    return repr({path: leaf for path, leaf in sample.leaves.items() if type(leaf) is not Input})


def _add_numbers(draft: Draft, seed: Sample) -> None:
    for dtype in dict.fromkeys([draft.dtype, *draft.halves[:1], "int64"]) if len(seed.data) > 1 else ():
        for sample in values.with_numbers(values.retyped(seed, dtype)):
            draft.add_first([values.with_every_special_value(sample), sample])
            if dtype == "float32":
                draft.add_with_gradients(values.with_corners(sample))
