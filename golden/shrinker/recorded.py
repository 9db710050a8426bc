"""The right answer of an edited call, where it follows from the recorded one.

Another layout keeps every result, and an op that treats its elements or rows one by one keeps those that are left.
"""

import dataclasses
from functools import partial

import numpy as np
from msgspec.structs import replace

from golden.judge.tensor import Side
from golden.model.graphs import with_each_node
from golden.model.labels import Label
from golden.model.records import Call, Outcome, Reference, Tensor
from golden.ops.effects import asks_for_layout, reaches_outside
from golden.ops.lookup import spec_of
from golden.ops.rows import is_pointwise, rank_of_a_row, reduced_dims
from golden.shrinker.draft import Cotangent, Draft
from golden.shrinker.operand import Operand
from golden.store.memory import MemoryStore

Picks = tuple[np.ndarray, ...]  # positions along the first dimensions; the others stay whole


class _DoesNotFollow(Exception):
    pass


def recorded_answer(recorded: Side, draft: Draft, store: MemoryStore) -> Side | None:
    """None where it does not follow. `store` must reach the recorded tensors."""
    call, old = draft.call(store), recorded.call
    if not _asks_the_same(draft, call, old):
        return None
    if call.random or not recorded.outcome.tensors or _answers_by_layout(old):
        is_same = list(map(_geometry, call.all_tensors())) == list(map(_geometry, old.all_tensors()))
        return Side(store, call, recorded.outcome, recorded.environment) if is_same else None
    try:
        return Side(store, call, _outcome(recorded, draft, store), recorded.environment)
    except _DoesNotFollow:
        return None


def _asks_the_same(draft: Draft, call: Call, old: Call) -> bool:
    """Whether its values, arguments and modes are the recorded ones. The threads change no answer."""

    def question(each: Call) -> tuple[object, ...]:
        graph = each.graph and with_each_node(each.graph, partial(replace, source=""))
        shared = [tensor.storage for tensor in each.tensors]
        return each.op, graph, each.args, each.kwargs, replace(each.modes, threads=1), shared

    return question(call) == question(old) and all(
        each.is_recorded and not each.is_moved for each in draft.operands.values()
    )


def _answers_by_layout(call: Call) -> bool:
    is_shared = any(tensor.storage is not None for tensor in call.tensors)
    return (
        spec_of(call).view is not None
        or reaches_outside(call)
        or asks_for_layout(call)
        or is_shared
        or bool(call.graph)
    )


def _geometry(tensor: Tensor) -> Tensor:
    return replace(tensor, digest=None, fill=None, recipe=None, kept=True)


def _is_whole(picks: np.ndarray, size: int) -> bool:
    return np.array_equal(picks, np.arange(size))


def _outcome(recorded: Side, draft: Draft, store: MemoryStore) -> Outcome:
    old, before = recorded.call, recorded.outcome
    passes = draft.outline.backward
    labels = [
        label
        for label in before.tensors
        if not label.is_gradient
        or (label.backward_pass < len(passes) and label.number in passes[label.backward_pass].wanted)
    ]
    cuts = _cuts(old, draft)
    picks = {label: _picks_of(label, before.tensors[label], old, draft, cuts) for label in labels}
    for key, operand in draft.operands.items():
        if isinstance(key, Cotangent):
            _check_cotangent(operand, picks.get(key.label, ()), old.backward[key.backward_pass].cotangents[key.label])

    def cut(label: Label, tensor: Tensor, argument: int | None = None) -> Tensor:
        if tensor.sample or before.tensors[label].sample:
            if cuts or argument is not None:
                raise _DoesNotFollow
            return tensor
        part = Operand.of(tensor, store)
        for dim, positions in enumerate(picks[label]):
            part = part.taken(dim, positions)
        if argument is not None and part.shape == draft.operands[argument].shape:
            part = dataclasses.replace(part, layout=draft.operands[argument].layout)
        return part.tensor(store)

    shared = {label: share.argument for label, share in (before.shares or {}).items()}
    shared |= {label: label.number for label in labels if label.is_argument}
    return replace(
        before,
        tensors={label: cut(label, before.tensors[label], shared.get(label)) for label in labels},
        references={
            label: Reference(*(cut(label, tensor) for tensor in reference.all_tensors()))
            for label, reference in before.references.items()
            if label in labels
        },
        reruns=(),
        expected={},
        furthest={},
        sketches={},
    )


def _cuts(old: Call, draft: Draft) -> dict[int, list[int]]:
    """The dimensions that are cut, for each tensor argument that has any."""
    found = {
        index: [dim for dim, size in enumerate(old.tensors[index].shape) if not _is_whole(operand.picks[dim], size)]
        for index, operand in draft.arguments.items()
    }
    return {index: dims for index, dims in found.items() if dims}


def _picks_of(label: Label, result: Tensor, old: Call, draft: Draft, cuts: dict[int, list[int]]) -> Picks:
    if not cuts:
        return ()
    if is_pointwise(old):
        whole = _broadcast_picks(old, draft)
        if label.is_output and len(whole) == len(result.shape):
            return whole
        # The gradient of a tensor that is broadcast would be a sum over what was cut.
        if not label.is_output and old.tensors[label.number].shape == result.shape == _broadcast_shape(old):
            return whole
        raise _DoesNotFollow
    picks, rank = draft.operands[0].picks, len(old.tensors[0].shape)
    row, reduced = rank_of_a_row(old), reduced_dims(old)
    joined = reduced or range(0 if row is None else rank - row, rank)
    if cuts.keys() != {0} or set(cuts[0]) & set(joined) or (label.number and not label.is_output):
        raise _DoesNotFollow
    if not reduced:
        return picks[: rank - len(joined)]
    if result.shape == old.tensors[0].shape:
        return picks
    if len(result.shape) == rank:
        return tuple(np.arange(1) if dim in reduced else each for dim, each in enumerate(picks))
    return tuple(each for dim, each in enumerate(picks) if dim not in reduced)


def _broadcast_shape(call: Call) -> tuple[int, ...]:
    try:
        return np.broadcast_shapes(*(tensor.shape for tensor in call.tensors))
    except ValueError:  # as where `out=` is resized
        raise _DoesNotFollow from None


def _broadcast_picks(old: Call, draft: Draft) -> Picks:
    """What is left of the shape that the arguments broadcast to. All that span a dimension must keep the same."""
    shape, found = _broadcast_shape(old), dict[int, np.ndarray]()
    for index, operand in draft.arguments.items():
        for dim in range(-len(operand.shape), 0):
            spans = old.tensors[index].shape[dim] == shape[dim]
            if spans and not np.array_equal(found.setdefault(dim, operand.picks[dim]), operand.picks[dim]):
                raise _DoesNotFollow
    return tuple(found[dim] for dim in sorted(found))


def _check_cotangent(operand: Operand, picks: Picks, old: Tensor) -> None:
    wanted = (*picks, *map(np.arange, old.shape[len(picks) :]))
    if not all(map(np.array_equal, operand.picks, wanted)):
        raise _DoesNotFollow
