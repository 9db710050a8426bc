"""The calls that an entry comes with, and the few of them from which the rules start."""

import itertools
from collections.abc import Hashable, Sequence
from typing import Any

from golden.suite import Input
from golden_recorder.suites.edges.design.draft import Draft, richness, signature
from golden_recorder.suites.edges.rules import forms, sizes
from golden_recorder.suites.edges.sample import Sample, shape_of

_SEEDS = 6
_HIGH_RANKS = ((2, 3, 4, 5), (2, 3, 2, 3, 2))
_HIGHEST_RANK = (2, 2, 3, 2, 2, 2, 2)  # kernels have a path of their own for it, or fold its dimensions


def add_given(draft: Draft) -> list[Sample]:
    """Add each distinct call that the entry has, and return those that the rules may vary."""
    samples = list({signature(sample): sample for sample in draft.entry.samples(draft.dtype)}.values())
    if samples and samples[0].row.sampling:
        samples = spread(samples, _SEEDS)
    given = list(filter(draft.add_with_gradients, samples))
    for sample in draft.entry.further_samples(draft.dtype):
        if not sample.raises:
            draft.add(sample)
        elif draft.probe.refuses(sample):
            draft.samples.append(sample)
    return given


def seeds_among(draft: Draft, given: Sequence[Sample]) -> list[Sample]:
    """The call with the most features, the plainest, those that add other features, and some of a higher rank."""
    first, *others = _covering(given)
    plainest = max(given, key=lambda sample: richness(sample) / max(len(sample.leaves), 1) ** 2)
    seeds = list({id(seed): seed for seed in (first, plainest, *others)}.values())
    highest = max((len(shape_of(tensor)) for seed in seeds for tensor in seed.tensors.values()), default=0)
    for shape in _HIGH_RANKS:
        if first.is_elementwise or len(shape) > highest:
            higher = [sizes.with_shape(seed, shape) for seed in seeds if seed.tensors]
            seeds += itertools.islice(filter(draft.add_with_gradients, higher), 1)
    for sample in [sizes.with_shape(seed, _HIGHEST_RANK) for seed in seeds if seed.tensors][:2]:
        if draft.add_with_gradients(sample):
            draft.add(forms.laid_out(sample, "transposed", [0]))
    return sorted(seeds, key=lambda seed: -richness(seed)) if first.is_elementwise else seeds


def spread(samples: Sequence[Sample], count: int, turn: int = 0) -> list[Sample]:
    """Some from all over the list. Each turn takes others."""
    step = max(len(samples) / count, 1)
    return [samples[int(place * step + turn) % len(samples)] for place in range(min(count, len(samples)))]


def _covering(samples: Sequence[Sample]) -> list[Sample]:
    """Rich samples, each of which adds the most features to those before it."""
    left = [(sample, _features(sample), richness(sample)) for sample in samples]
    chosen: list[Sample] = []
    while left and len(chosen) < _SEEDS:
        best, covered, _ = max(left, key=lambda item: len(item[1]) * item[2])
        chosen.append(best)
        left = [(sample, features - covered, rich) for sample, features, rich in left if features - covered]
    return chosen


def _features(sample: Sample) -> set[Hashable]:
    """What may choose a kernel, or a branch in one."""
    return {(path[:2], _kind(leaf)) for path, leaf in sample.leaves.items()} | {tuple(sample.arguments)}


def _kind(leaf: Any) -> Hashable:
    if type(leaf) is Input:
        return len(shape_of(leaf)), leaf.dtype
    if type(leaf) is int:
        return max(-2, min(leaf, 2))
    return leaf != 0 if type(leaf) is float else repr(leaf)
