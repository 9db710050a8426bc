"""The sizes of a call that may have to change together.

Nothing here knows an op. Sizes that are equal may belong together, and the op shows which do by taking the call.
"""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from golden.model.records import Group, Value, tensors_in
from golden.model.values import GROUPS
from golden.shrinker.draft import Cotangent, Draft, Key, Path, name_of
from golden.shrinker.edits import argument_name
from golden.shrinker.operand import Operand

_MOST_AXES = 40  # for one size
_LONGEST_SHAPE = 8  # a longer list of numbers is data
_LARGEST_OPTION = 4  # a number up to this may name a dimension or a mode, so it changes only with a tensor's size


class Dimension(NamedTuple):
    argument: int
    dim: int


@dataclass(frozen=True)
class Number:
    path: Path


@dataclass(frozen=True)
class Length:
    path: Path


Place = Dimension | Number | Length


@dataclass(frozen=True)
class Axis:
    places: tuple[Place, ...]
    size: int

    def name(self, draft: Draft) -> str:
        place = self.places[0]
        if isinstance(place, Dimension):
            is_last = place.dim == len(draft.operands[place.argument].shape) - 1
            return f"{'the last dimension' if is_last else f'dimension {place.dim}'} of {name_of(place.argument)}"
        return argument_name(place.path) if isinstance(place, Number) else f"the length of {argument_name(place.path)}"

    def taken(self, draft: Draft, positions: np.ndarray) -> Draft:
        """The call with only these positions, which may repeat."""
        operands: dict[Key, Operand] = {}
        for key, dim in self._dimensions(draft):
            operands[key] = operands.get(key, draft.operands[key]).taken(dim, positions)
        changes = {place.path: partial(_taken, positions) for place in self.places if not isinstance(place, Dimension)}
        return draft.having(operands).with_values(changes)

    def resized(self, draft: Draft, size: int) -> Draft:
        return self.taken(draft, np.arange(size) % self.size if self._has_items else np.broadcast_to(0, size))

    @property
    def _has_items(self) -> bool:
        return not all(isinstance(place, Number) for place in self.places)

    def has_private_values(self, draft: Draft) -> bool:
        """Whether it may matter which positions are left."""
        is_list = any(isinstance(place, Length) for place in self.places)
        return is_list or any(draft.operands[key].private_count for key, _ in self._dimensions(draft))

    def _dimensions(self, draft: Draft) -> Iterator[tuple[Key, int]]:
        """Its own, and the one of each cotangent that most likely follows them."""
        own = [place for place in self.places if isinstance(place, Dimension)]
        yield from own
        from_end = [dim - len(draft.operands[index].shape) for index, dim in own]
        for key, operand in draft.operands.items():
            if isinstance(key, Cotangent) and own:
                rank = len(operand.shape)
                fitting = [dim for dim, size in enumerate(operand.shape) if size == self.size]
                aligned = [dim for dim in fitting if dim - rank in from_end]
                yield from ((key, dim) for dim in aligned or [dim for dim in fitting if dim == own[0].dim])


def _taken(positions: np.ndarray, value: Value) -> Value:
    if isinstance(value, Group):
        return replace(value, items=tuple(value.items[position] for position in positions))
    return len(positions)


def with_indices_wrapped(draft: Draft, old: int, positions: np.ndarray) -> Draft | None:
    """The call with what may be indices into a dimension of size `old` pointing to the positions that are left."""
    wrapped: dict[Key, Operand] = {}
    for index, operand in draft.arguments.items():
        if operand.record.dtype in ("int32", "int64") and operand.size and not operand.is_blank:
            values = operand.bits
            inside = (-old <= values) & (values < old)
            moved = np.searchsorted(positions, values % old)
            moved = np.where(np.isin(values % old, positions), moved, values % len(positions))
            if (inside & (moved != values)).any():
                wrapped[index] = operand.holding(np.where(inside, moved, values).astype(values.dtype), operand.private)
    return draft.having(wrapped) if wrapped else None


def places_by_size(draft: Draft) -> dict[int, list[Place]]:
    """Each size over 1, the largest first."""
    found: defaultdict[int, list[Place]] = defaultdict(list)
    for index, operand in draft.arguments.items():
        for dim, size in enumerate(operand.shape):
            found[size].append(Dimension(index, dim))
    data: set[Path] = set()
    for path, value in draft.values():
        if isinstance(value, Group) and GROUPS[value.kind].is_sequence and not draft.outline.graph:
            if len(value.items) > _LONGEST_SHAPE:
                data.add(path)
            if path in data or value.kind == "list" or any(True for _ in tensors_in(value)):
                found[len(value.items)].append(Length(path))
        elif type(value) is int and not any(path[:length] in data for length in range(len(path))):
            found[value].append(Number(path))
    return {size: found[size] for size in sorted(found, reverse=True) if size > 1}


def axes_of(draft: Draft, size: int, places: list[Place]) -> list[Axis]:
    """The likeliest first."""
    numbers = tuple(place for place in places if isinstance(place, Number))
    others = [place for place in places if not isinstance(place, Number)]
    choices: Iterable[tuple[Place, ...]] = (
        group + extra for group in _groups(draft, others) for extra in (numbers, ()) if group
    )
    if size > _LARGEST_OPTION:
        choices = itertools.chain(choices, [numbers], ((number,) for number in numbers))
    distinct = dict.fromkeys(filter(None, itertools.islice(choices, 8 * _MOST_AXES)))
    return [Axis(group, size) for group in itertools.islice(distinct, _MOST_AXES)]


def _groups(draft: Draft, places: Sequence[Place]) -> Iterator[tuple[Place, ...]]:
    yield tuple(places)
    yield tuple(place for place in places if isinstance(place, Length))
    dimensions = [place for place in places if isinstance(place, Dimension)]
    from_start, from_end, by_tensor = (defaultdict[int, list[Place]](list) for _ in range(3))
    for place in dimensions:
        from_start[place.dim].append(place)
        from_end[place.dim - len(draft.operands[place.argument].shape)].append(place)
        by_tensor[place.argument].append(place)
    yield from map(tuple, (*from_end.values(), *from_start.values()))
    yield from ((place,) for place in places[: _MOST_AXES // 2])
    yield from itertools.islice(itertools.product(*by_tensor.values()), _MOST_AXES // 2)
    yield from itertools.combinations(dimensions, 2)
