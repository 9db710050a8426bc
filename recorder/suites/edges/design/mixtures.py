"""Calls with several variations at once, since some faults need two. Each such call covers many pairs."""

from collections.abc import Sequence
from dataclasses import replace

from golden_recorder.suites.edges.design.draft import Draft, richness
from golden_recorder.suites.edges.design.sizes import Resizable, apart, fitting
from golden_recorder.suites.edges.rules import forms, values
from golden_recorder.suites.edges.sample import OUT, Sample

_SIZES = (1, 3, 8, 16, 33, 64, 67, 129, 512, 515, 1031, 2048)
_MOST_ELEMENTS = 1 << 15
_COMMON_VALUES = ("nan", "nonfinite", "large", "ties")
_COTANGENT_LAYOUTS = ("transposed", "sliced", "expanded", "single", "channels_last")


def add_mixtures(draft: Draft, given: Sequence[Sample], resizable: Sequence[Resizable]) -> None:
    """An op that has more kinds of call gets more."""
    count = 16 if given[0].is_elementwise or given[0].row.view else min(32 + len(given), 96)
    rich = [sample for sample in given if richness(sample) > 0.5] or given
    goal = len(draft.samples) + count
    for _ in range(2 * count):
        if len(draft.samples) >= goal:
            break
        is_resized = resizable and draft.random.random() < 0.6
        _add_mixture(
            draft, _any_size(draft, draft.random.choice(resizable)) if is_resized else draft.random.choice(rich)
        )


def _any_size(draft: Draft, resizable: Resizable) -> Sample:
    seed, dimensions = resizable
    chosen = apart(draft.random.sample(dimensions, len(dimensions)))
    for count in (3, 2, 2, 1, 1):
        new = {dimension: draft.random.choice(_SIZES) for dimension in chosen[:count]}
        if sample := fitting(draft, seed, new, _MOST_ELEMENTS):
            return sample
    return seed


def _add_mixture(draft: Draft, sample: Sample) -> None:
    chance, choice, name = draft.random.random, draft.random.choice, ""
    if chance() < 0.3 and (others := values.with_other_axes(sample)):
        sample = next(filter(draft.probe.accepted, [choice(others)]), sample)
    if chance() < 0.5:
        sample = draft.retyped(sample)
    if sample.data and chance() < 0.6:
        name = choice([*_COMMON_VALUES, *values.names_for(sample.dtype)])
        sample = values.with_values(sample, name, [choice(list(sample.data))] if chance() < 0.5 else None)
    form = chance()
    if form < 0.15 and draft.entry.has_out:
        sample = draft.with_out(sample)
    elif form > 0.85 and draft.entry.in_place and name not in ("all-nan", "subnormal"):  # which may show no write
        sample = replace(sample, op=draft.entry.in_place)
    for key in forms.tensor_keys(sample):
        if chance() < 0.45 and (layouts := forms.layouts_of(sample, key)):
            sample = forms.laid_out(sample, choice(layouts), [key])
    if (sample.row.unordered or sample.row.access) and chance() < 0.2:
        sample = forms.under(sample, "deterministic", 1)
    if OUT in sample.arguments or not values.has_gradients(sample, name) or chance() < 0.5:
        draft.add(sample)
    else:
        draft.add_with_gradients(
            forms.with_cotangents(sample, choice(_COTANGENT_LAYOUTS)) if chance() < 0.3 else sample
        )
