"""Rules that give a call other sizes, without knowing what its dimensions mean.

A size occurs in several places: in the shapes of some tensors, in arguments, and as the range of an index. The places
that must change together are found by trying, the fewest first.
"""

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from golden.model.dtypes import DTYPES
from golden.suite import Input
from golden_recorder.suites.edges.probe import Probe
from golden_recorder.suites.edges.rules.values import redrawn
from golden_recorder.suites.edges.sample import Path, Sample, is_floating, shape_of, size_of

_TRIAL_SIZES = {1: 29, 12: 36}  # by what the op needs a size to be a multiple of
_MOST_TRIES = 96
_MOST_PLACES = 24
_MOST_RESULTS = 32
_MOST_GIVEN = 1 << 13  # elements of a tensor whose values are written out


class Place(NamedTuple):
    path: Path
    dim: int | None = None  # None is a number among the arguments, or the range of a tensor of indices


@dataclass(frozen=True)
class Dimension:
    """Places that take a new size together."""

    places: tuple[Place, ...]
    multiple: int = 1
    power: int = 1  # with which the results grow

    def fitting(self, size: int) -> int:
        return -(-size // self.multiple) * self.multiple

    def is_apart_from(self, other: "Dimension") -> bool:
        return not set(self.places) & set(other.places)

    def size_in(self, sample: Sample) -> int:
        return _size_at(sample, self.places[0])


def _size_at(sample: Sample, place: Place) -> int:
    leaf = sample.leaves[place.path]
    return leaf if place.dim is None else shape_of(leaf)[place.dim]


def resized(sample: Sample, sizes: Mapping[Dimension, int], word: str = "") -> Sample:
    new = {place: dimension.fitting(size) for dimension, size in sizes.items() for place in dimension.places}
    changes: dict[Path, Any] = {place.path: size for place, size in new.items()}
    for seed, (path, tensor) in enumerate(sample.tensors.items()):
        if path in changes:
            shape = tuple(new.get(Place(path, dim), size) for dim, size in enumerate(shape_of(tensor)))
            changes[path] = _refilled(sample, tensor, shape, seed, new.get(Place(path)))
    changed = sample.having(changes, word)
    return _well_conditioned(changed) if sample.is_solver else changed


def sized(sample: Sample, sizes: Mapping[Dimension, int]) -> Sample:
    """The same, with a word for it."""
    return resized(sample, sizes, f"size-{'x'.join(str(each.fitting(size)) for each, size in sizes.items())}")


def _refilled(sample: Sample, tensor: Input, shape: tuple[int, ...], seed: int, limit: int | None) -> Input:
    drawn = redrawn(tensor, shape, seed)
    if limit is not None:
        return replace(drawn, low=0, high=max(limit, 1))
    # Distinct values give it one answer, of which a sample can be judged. But their even steps make a matrix singular.
    if sample.row.ambiguity and is_floating(tensor.dtype) and drawn.kind == "uniform" and not sample.row.eliminates:
        return replace(drawn, kind="distinct")
    return drawn


def _well_conditioned(sample: Sample) -> Sample:
    """The call with each square matrix positive definite and far from singular, as solvers need it."""
    changes = {}
    for seed, (path, tensor) in enumerate(sample.data.items()):
        shape = shape_of(tensor)
        if tensor.kind != "values" and len(shape) > 1 and shape[-1] == shape[-2] and math.prod(shape) <= _MOST_GIVEN:
            noise = np.random.default_rng(seed).uniform(-1, 1, shape) / (4 * max(shape[-1], 1))
            data = noise + noise.swapaxes(-1, -2) + np.diag(np.linspace(1, 2, shape[-1]))
            changes[path] = Input(shape, tensor.dtype, "values", data=data)
    return sample.having(changes)


def with_shape(sample: Sample, shape: tuple[int, ...]) -> Sample:
    """The call with this shape in place of that of its first tensor, wherever that occurs."""
    old = next(iter(sample.tensors.values())).shape
    alike = {path: tensor for path, tensor in sample.tensors.items() if tensor.shape == old}
    return sample.having({path: redrawn(tensor, shape, seed) for seed, (path, tensor) in enumerate(alike.items())})


def dimensions_of(sample: Sample, probe: Probe) -> list[Dimension]:
    """Every size of the call that can change."""
    plain = probe.accepted(sample)
    if plain is None:
        return []
    places = [Place(path, dim) for path, tensor in sample.tensors.items() for dim in range(len(shape_of(tensor)))]
    places += [Place(path) for path, leaf in sample.leaves.items() if type(leaf) is int and leaf > 1]
    places = places[:_MOST_PLACES]
    indices = [
        Place(path)
        for path, tensor in sample.tensors.items()
        if path not in sample.data and not DTYPES[tensor.dtype].eps and tensor.dtype != "bool"
    ]

    def works(dimension: Dimension) -> bool:
        paths = [place.path for place in dimension.places if place.dim is not None]
        if any(paths.count(path) > 2 for path in paths):  # no op needs more than a square
            return False
        longer = resized(sample, {dimension: _TRIAL_SIZES[dimension.multiple]})
        trial = probe.accepted(longer) and probe.defined(longer)
        if trial is None or dimension.places[0].dim is not None:
            return trial is not None
        # A number is a size only if the results grow with it, which they do not with a stride.
        rest = Dimension(tuple(place for place in dimension.places if place.dim is not None), dimension.multiple)
        without = probe.accepted(resized(sample, {rest: _TRIAL_SIZES[rest.multiple]})) or plain
        return trial.size > without.size

    def widened(dimension: Dimension) -> Dimension:
        """With the indices that can range over the new size."""
        for index in indices:
            wider = replace(dimension, places=(*dimension.places, index))
            dimension = wider if works(wider) else dimension
        return dimension

    found: list[Dimension] = []
    for with_found in (False, True):
        for place in places:
            if not any(place in dimension.places for dimension in found):
                alike = [
                    other for other in places if other != place and _size_at(sample, other) == _size_at(sample, place)
                ]
                candidates = _joined(place, alike, found) if with_found else _alone(place, alike)
                if dimension := next(filter(works, candidates), None):
                    found.append(_measured(sample, widened(dimension), probe))
    return found


def _measured(sample: Sample, dimension: Dimension, probe: Probe) -> Dimension:
    short, long = (probe.accepted(resized(sample, {dimension: size})) for size in (24, 48))
    return replace(dimension, power=_power(short.size, long.size)) if short and long else dimension


def _power(before: int, after: int) -> int:
    """With which a count grows, given what it was before a size was doubled."""
    return math.ceil(math.log2(after / max(before, 1)) - 0.3) if after > before else 0


def growth(sample: Sample, sizes: Mapping[Dimension, int]) -> float:
    """About how many times larger the results become with these sizes."""
    return math.prod((each.fitting(size) / max(each.size_in(sample), 1)) ** each.power for each, size in sizes.items())


def _subsets(places: list[Place], most: int) -> Iterator[tuple[Place, ...]]:
    """The smallest first, and at last the whole."""
    subsets = itertools.chain.from_iterable(itertools.combinations(places, count) for count in range(len(places)))
    yield from itertools.islice(subsets, most)
    yield tuple(places)


def _alone(place: Place, alike: list[Place]) -> Iterator[Dimension]:
    yield from (Dimension((place, *others)) for others in _subsets(alike, _MOST_TRIES))
    if place.dim is not None:
        yield from (Dimension((place, *others), 12) for others in _subsets(alike, _MOST_TRIES // 12))


def _joined(place: Place, alike: list[Place], found: Iterable[Dimension]) -> Iterator[Dimension]:
    """For a size that another one bounds, as the input bounds a kernel: both grow together."""
    for others in _subsets(alike, _MOST_TRIES // 16):
        for dimension in found:
            yield Dimension((place, *others, *dimension.places), dimension.multiple)


def thinned(sample: Sample, others: Iterable[Dimension], size: int, probe: Probe) -> Sample:
    """The call with as many of these dimensions as it allows cut down to one size."""
    for other in others:
        if other.size_in(sample) > other.fitting(size):
            thinner = resized(sample, {other: size})
            sample = thinner if probe.accepted(thinner) else sample
    return sample


def longest(sample: Sample, dimension: Dimension, most: int, probe: Probe) -> float:
    """How long a dimension may be until some tensor has `most` elements, to judge by how they grow."""
    sizes, counts = (dimension.fitting(24), dimension.fitting(48)), []
    for size in sizes:
        longer = resized(sample, {dimension: size})
        if (trial := probe.defined(longer)) is None:
            return 0
        largest = max([0, *map(size_of, longer.tensors.values()), *(math.prod(shape) for shape, _ in trial.outputs)])
        counts.append((largest, len(trial.outputs) * most // _MOST_RESULTS))
    bounds = [math.inf]
    for before, after in zip(*counts, strict=True):
        if after > before:
            bounds.append(sizes[1] * (most / after) ** (1 / max(_power(before, after), 1)))
    return min(bounds)


def stretched(
    thin: Sample, dimension: Dimension, others: Sequence[Dimension], lengths: Iterable[int], most: int, probe: Probe
) -> Iterator[tuple[int, Sample]]:
    """The call at each of some rising lengths. Its other dimensions go down to 1 in turn, where it would not fit."""
    left, reach = list(others), longest(thin, dimension, most, probe)
    for length in lengths:
        while length > reach > 0 and left:
            thin = thinned(thin, [left.pop(0)], 1, probe)
            reach = longest(thin, dimension, most, probe)
        if length <= reach:
            yield length, sized(thin, {dimension: length})
