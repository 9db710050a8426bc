"""A call while it is edited. Every edit gives a new draft, and none knows whether the op will take it."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from msgspec.structs import replace

from golden.model.geometry import may_overlap_itself
from golden.model.graphs import substituted, with_each_node
from golden.model.labels import Label
from golden.model.records import Backward, Call, Group, Node, Ref, Tensor, Value, tensors_in
from golden.model.surroundings import overlapping
from golden.shrinker.operand import Operand, settled
from golden.store.source import Sink, Source

# A list of what stays, so that no new field can carry a name out of a program.
_KEPT = ("modes", "random", "draws", "sampled", "sample_size", "seeded", "rounds_like", "compiler")


class Cotangent(NamedTuple):
    backward_pass: int
    label: Label


class InNode(NamedTuple):
    position: int  # among the nodes of a call's graph


Key = int | Cotangent  # a number is that of a tensor argument
# An argument's position or keyword, and then positions among items. That of a node's argument starts with the node.
Path = tuple[InNode | int | str, ...]


@dataclass(frozen=True, eq=False)
class Draft:
    outline: Call  # without tensors and cotangents
    operands: Mapping[Key, Operand]

    @classmethod
    def of(cls, call: Call, source: Source) -> "Draft":
        """The call without all that places it in its program or suite."""
        records: dict[Key, Tensor] = dict(enumerate(call.tensors))
        for number, backward in enumerate(call.backward):
            records |= {Cotangent(number, label): tensor for label, tensor in backward.cotangents.items()}
        passes = tuple(Backward(wanted=each.wanted, modes=each.modes) for each in call.backward)
        outline = Call(
            call.op, call.args, call.kwargs, backward=passes, **{name: getattr(call, name) for name in _KEPT}
        )
        if call.graph:
            outline = replace(outline, graph=with_each_node(call.graph, lambda node: replace(node, source="")))
        return cls(outline, {key: Operand.of(tensor, source) for key, tensor in records.items()})

    @property
    def arguments(self) -> dict[int, Operand]:
        return {key: self.operands[key] for key in sorted(key for key in self.operands if isinstance(key, int))}

    @property
    def size(self) -> int:
        return sum(operand.size for operand in self.arguments.values())

    @property
    def private_count(self) -> int:
        return sum(operand.private_count for operand in self.operands.values())

    def call(self, sink: Sink | None) -> Call:
        """The call to run. A sink gets its values."""
        tensors = {key: operand.tensor(sink) for key, operand in self.operands.items()}
        cotangents = {key: tensor for key, tensor in tensors.items() if isinstance(key, Cotangent)}
        passes = (
            replace(each, cotangents={key.label: cotangents[key] for key in cotangents if key.backward_pass == number})
            for number, each in enumerate(self.outline.backward)
        )
        return replace(self.outline, tensors=tuple(tensors[key] for key in self.arguments), backward=tuple(passes))

    def changed(self, **fields: object) -> "Draft":
        return Draft(replace(self.outline, **fields), self.operands)

    def having(self, operands: Mapping[Key, Operand]) -> "Draft":
        """With these in place of its own."""
        merged = {**self.operands, **operands}
        keys = list(merged)
        for group in overlapping([operand.geometry for operand in merged.values()]):
            members = [merged[keys[index]] for index in group]
            if all(member.size for member in members) and (members[1:] or _overlaps_itself(members[0])):
                merged.update(zip((keys[index] for index in group), settled(members), strict=True))
        return Draft(self.outline, merged)

    def with_passes(self, passes: Mapping[int, Backward]) -> "Draft":
        """With only these backward passes, given by their numbers so far."""
        kept = [number for number, each in passes.items() if each.wanted and self._has_cotangent(number)]
        operands: dict[Key, Operand] = {key: each for key, each in self.operands.items() if isinstance(key, int)}
        for key, operand in self.operands.items():
            if isinstance(key, Cotangent) and key.backward_pass in kept:
                number = kept.index(key.backward_pass)
                operands[Cotangent(number, key.label)] = operand if number == key.backward_pass else operand.moved()
        return Draft(replace(self.outline, backward=tuple(passes[number] for number in kept)), operands)

    def _has_cotangent(self, number: int) -> bool:
        return any(isinstance(key, Cotangent) and key.backward_pass == number for key in self.operands)

    def fitted(self, results: Mapping[Label, Tensor]) -> "Draft":
        """With cotangents that fit these results of its forward pass."""
        results = {Label.argument(key): operand.geometry for key, operand in self.arguments.items()} | dict(results)
        operands = {
            key: operand.fitted(results[key.label]) if isinstance(key, Cotangent) else operand
            for key, operand in self.operands.items()
            if isinstance(key, int) or (key.label in results and (operand.size or not results[key.label].size))
        }
        return Draft(self.outline, operands).with_passes(dict(enumerate(self.outline.backward)))

    def values(self) -> Iterator[tuple[Path, Value]]:
        """Every argument, and then the items inside it."""

        def inside(path: Path, value: Value) -> Iterator[tuple[Path, Value]]:
            yield path, value
            for position, item in enumerate(value.items if isinstance(value, Group) else ()):
                yield from inside((*path, position), item)

        owners: dict[Path, Call | Node] = {(): self.outline, **self._nodes()}
        for start, owner in owners.items():
            arguments: list[tuple[int | str, Value]] = [*enumerate(owner.args), *owner.kwargs.items()]
            for place, value in arguments:
                yield from inside((*start, place), value)

    def _nodes(self) -> dict[Path, Node]:
        graph = self.outline.graph
        return {(InNode(position),): node for position, node in enumerate(graph.nodes if graph else ())}

    def with_values(self, changes: Mapping[Path, Callable[[Value], Value]]) -> "Draft":
        """With each of these values changed. A tensor that no argument names any more goes."""

        def edited(path: Path, value: Value) -> Value:
            if isinstance(value, Group):
                value = replace(value, items=tuple(edited((*path, at), item) for at, item in enumerate(value.items)))
            return changes[path](value) if path in changes else value

        def arguments(start: Path, owner: Call | Node) -> dict[str, object]:
            return {
                "args": tuple(edited((*start, position), value) for position, value in enumerate(owner.args)),
                "kwargs": {key: edited((*start, key), value) for key, value in owner.kwargs.items()},
            }

        nodes = tuple(replace(node, **arguments(start, node)) for start, node in self._nodes().items())
        graph = self.outline.graph and replace(self.outline.graph, nodes=nodes)
        return self.changed(**arguments((), self.outline), graph=graph).pruned()

    def pruned(self) -> "Draft":
        """Without the tensors that no argument names."""
        used = sorted({index for value in self.outline.values() for index in tensors_in(value)})
        if len(used) == len(self.arguments):
            return self
        numbers = {old: new for new, old in enumerate(used)}
        operands: dict[Key, Operand] = {new: self.operands[old].moved() for old, new in numbers.items()}
        for key, operand in self.operands.items():
            if isinstance(key, Cotangent) and not key.label.is_argument:
                operands[key] = operand
            elif isinstance(key, Cotangent) and key.label.number in numbers:
                operands[key._replace(label=Label.argument(numbers[key.label.number]))] = operand
        references = {old: Ref(new) for old, new in numbers.items()}
        args = tuple(substituted(value, references) for value in self.outline.args)
        kwargs = {key: substituted(value, references) for key, value in self.outline.kwargs.items()}
        passes = (
            replace(each, wanted=tuple(numbers[old] for old in each.wanted if old in numbers))
            for each in self.outline.backward
        )
        return Draft(replace(self.outline, args=args, kwargs=kwargs), operands).with_passes(dict(enumerate(passes)))


def name_of(key: Key) -> str:
    if isinstance(key, int):
        return f"tensor argument {key}"
    return f"the cotangent of {key.label}" if key.label.number else "the cotangent"


def _overlaps_itself(operand: Operand) -> bool:
    return min(operand.layout.gaps, default=0) < 0 and may_overlap_itself(operand.geometry)
