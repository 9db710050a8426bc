"""Splits a large call on lists of tensors into one call for each place in the lists."""

from collections.abc import Iterator
from typing import NamedTuple

from msgspec.structs import replace

from golden.model.labels import Label
from golden.model.records import Call, Group, Outcome, Ref, Value, tensors_in
from golden.ops.lookup import spec_of, works_on_lists

_LARGE = 1 << 20  # elements. A smaller call stays whole, so that a failure that needs the whole list is kept with it.


class Part(NamedTuple):
    call: Call
    labels: dict[Label, Label]  # from those of the whole call to its own

    def of(self, outcome: Outcome) -> Outcome:
        """Its share of what the whole call did."""
        tensors = {self.labels[label]: tensor for label, tensor in outcome.tensors.items() if label in self.labels}
        returned = Group(outcome.returned.kind, (Ref(0),)) if isinstance(outcome.returned, Group) else None
        strays = (self.labels.get(Label.argument(index)) for index in outcome.stray_writes)
        return replace(
            outcome,
            returned=returned,
            tensors=tensors,
            shares=None,
            stray_writes=tuple(label.number for label in strays if label),
            overlaps={},
            spoiled={self.labels[label]: how for label, how in (outcome.spoiled or {}).items() if label in self.labels},
            reruns=tuple(map(self.of, outcome.reruns)),
        )


def parts_of(call: Call) -> Iterator[Part]:
    """None, unless the call is large and treats each place in its lists by itself."""
    lengths = {len(value.items) for value in call.values() if isinstance(value, Group) and value.items}
    is_large = sum(tensor.size for tensor in call.tensors) > _LARGE
    takes_lists = works_on_lists(call) or spec_of(call).writes == "*"
    has_packed_scalars = bool(spec_of(call).host_parameter) and isinstance(call.args[-1], Ref)
    if takes_lists and is_large and len(lengths) == 1 and not (call.backward or has_packed_scalars):
        yield from (_part(call, place) for place in range(lengths.pop()))


def _part(call: Call, place: int) -> Part:
    def narrowed(value: Value) -> Value:
        return Group(value.kind, value.items[place : place + 1]) if isinstance(value, Group) else value

    used = list(dict.fromkeys(index for value in call.values() for index in tensors_in(narrowed(value))))

    def renumbered(value: Value) -> Value:
        if isinstance(value, Group):
            return Group(value.kind, tuple(map(renumbered, value.items)))
        return Ref(used.index(value.index)) if isinstance(value, Ref) else value

    part = replace(
        call,
        args=tuple(renumbered(narrowed(value)) for value in call.args),
        kwargs={key: renumbered(narrowed(value)) for key, value in call.kwargs.items()},
        tensors=tuple(call.tensors[index] for index in used),
    )
    labels = {Label.argument(index): Label.argument(number) for number, index in enumerate(used)}
    return Part(part, labels | {Label.output(place): Label.output(0)})
