"""Cuts a call's sizes down to the least that still fail, and finds out which sizes do."""

import itertools
from collections.abc import Iterator
from functools import partial

import numpy as np

from golden.shrinker.axes import Axis, Dimension, Length, Place, axes_of, places_by_size, with_indices_wrapped
from golden.shrinker.draft import Draft
from golden.shrinker.search import Answer, Search
from golden.shrinker.size_rules import size_rule

_CAPS = (1, 2, 3, 4, 8, 32)
_SMALL = 3  # sizes up to this are tried one by one, and are not worth a closer look
_NEAR = 16
_MOST_WINDOWS = 4
_MOST_PAIRS = 16
_LARGEST_NUMBER = 1 << 40  # beyond this it is no size


def cap_sizes(search: Search) -> None:
    """Try all sizes small at once, which settles most failures in a few cheap trials."""
    for cap in _CAPS:
        draft = search.draft
        for size, places in places_by_size(draft).items():
            if size > cap and any(isinstance(place, Dimension) for place in places):
                tied = tuple(place for place in places if not isinstance(place, Length))
                draft = _with_indices(Axis(tied, size).resized(draft, cap), size, cap)
        if draft is search.draft or search.adopts(draft):
            return


def _with_indices(draft: Draft, old: int, new: int) -> Draft:
    """Only tensors whose largest value fits that size can be indices into it, and none may be left too large."""
    largest = [int(each.bits.max()) for each in draft.arguments.values() if each.size and each.bits.dtype.kind == "i"]
    return (any(new <= value < old for value in largest) and with_indices_wrapped(draft, old, np.arange(new))) or draft


def cut_sizes(search: Search) -> None:
    """All that can be small first, so that the search for a threshold runs on a cheap call."""
    for cut in (_make_small, _cut_down):
        done: set[Axis] = set()
        while axis := next((each for each in _axes(search.draft) if each not in done), None):
            done |= {axis, cut(search, axis)}
    while any(search.adopts(draft) for draft in itertools.islice(_halved_pairs(search.draft), _MOST_PAIRS)):
        pass


def _axes(draft: Draft) -> Iterator[Axis]:
    """Lists come first, since a shorter one has fewer tensors to cut."""
    sizes = [item for item in places_by_size(draft).items() if item[0] < _LARGEST_NUMBER]
    for size, places in sorted(sizes, key=lambda item: not any(isinstance(place, Length) for place in item[1])):
        yield from axes_of(draft, size, places)


def _make_small(search: Search, axis: Axis) -> Axis:
    for size in range(1, min(axis.size, _SMALL + 1)):
        if _remove(search, axis, axis.size - size) is Answer.FAILS:
            return Axis(axis.places, size)
    return axis


def _cut_down(search: Search, axis: Axis) -> Axis:
    """Taking away powers of two, the largest first, keeps a size odd, or a multiple of one of them."""
    if all(_resized(search, axis, size) is Answer.UNKNOWN for size in (1, axis.size // 2, axis.size - 1)):
        return axis
    count = 1 << (axis.size - 1).bit_length() - 1
    guessed = set[int]()
    while count:
        power = 1 << (axis.size - 1).bit_length() - 1 if axis.size > 1 else 0
        if count < axis.size and _remove(search, axis, count) is Answer.FAILS:
            if any(isinstance(place, Length) for place in axis.places):
                break  # its tensors have new numbers, so it comes again as another axis
            axis = Axis(axis.places, axis.size - count)
        elif count > _NEAR * _NEAR and power not in guessed and isinstance(axis.places[0], Dimension):
            guessed.add(power)
            axis, is_close = _cut_to_power(search, axis, power)
            count = _NEAR if is_close else count // 2
        else:
            count //= 2
    return axis


def _cut_to_power(search: Search, axis: Axis, power: int) -> tuple[Axis, bool]:
    """Most thresholds lie at a power of two, so a guess saves many large trials. Also says whether it was right."""
    size = power + (axis.size - power - 1) % _NEAR + 1
    if size < axis.size and _remove(search, axis, axis.size - size) is not Answer.FAILS:
        return axis, False
    axis = Axis(axis.places, size)
    is_close = not axis.has_private_values(search.draft) and _resized(search, axis, size - 2 * _NEAR) is Answer.PASSES
    return axis, is_close


def _resized(search: Search, axis: Axis, size: int) -> Answer:
    draft = axis.resized(search.draft, size)
    answer = search.probe(draft)
    if answer is Answer.UNKNOWN and (wrapped := _with_indices(draft, axis.size, size)) is not draft:
        return search.probe(wrapped)
    return answer


def _remove(search: Search, axis: Axis, count: int) -> Answer:
    """Take away so many positions in a row: from the end, or wherever the values that matter are not."""
    draft, last = search.draft, axis.size - count
    if not any(isinstance(place, Dimension | Length) for place in axis.places):
        return search.attempt(axis.resized(draft, last))
    starts = [last]
    if axis.has_private_values(draft):
        inner = range(count, last, count)
        starts += [0, *inner[:: len(inner) // _MOST_WINDOWS + 1]]
    for start in starts:
        positions = np.r_[:start, start + count : axis.size]
        answer = search.attempt(cut := axis.taken(draft, positions))
        if answer is Answer.UNKNOWN and (wrapped := with_indices_wrapped(cut, axis.size, positions)):
            answer = search.attempt(wrapped)
        if answer is not Answer.PASSES:
            break
    return answer


def _halved_pairs(draft: Draft) -> Iterator[Draft]:
    """Two sizes at once where one divides the other, as channels and groups do, or a width and its heads."""
    axes = [Axis(tuple(places), size) for size, places in places_by_size(draft).items() if size < _LARGEST_NUMBER]
    axes = [axis for axis in axes if not any(isinstance(place, Length) for place in axis.places)]
    for large, small in itertools.combinations(axes, 2):
        if large.size % small.size == 0:
            factor = next((factor for factor in (2, 3, 5) if small.size % factor == 0), small.size)
            yield small.resized(large.resized(draft, large.size // factor), small.size // factor)


def needed_sizes(search: Search) -> list[str]:
    """What holds for the sizes that could not be cut further."""
    needs, covered = [], set[Place]()
    for axis in sorted(_axes(search.draft), key=lambda axis: (-axis.size, len(axis.places))):
        if covered.isdisjoint(axis.places) and _resized(search, axis, axis.size - 1) is Answer.PASSES:
            covered.update(axis.places)
            needs.append(f"{axis.name(search.draft)} to be {_rule(search, axis)}")
    return needs


def _rule(search: Search, axis: Axis) -> str:
    if axis.size <= _SMALL or isinstance(axis.places[0], Length):
        return f"at least {axis.size:,}"
    return size_rule(axis.size, partial(_resized, search, axis))
