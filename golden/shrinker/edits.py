"""The edits that take one trait from a call: a gradient, a mode, an argument, a layout or a dtype."""

import dataclasses
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from msgspec.structs import replace

from golden.model.dtypes import DTYPES
from golden.model.geometry import steps_of
from golden.model.records import Modes, Ref, Symbol, Value
from golden.model.surroundings import overlapping
from golden.model.text import layout_of, value_text
from golden.shrinker.draft import Draft, InNode, Key, Path, name_of
from golden.shrinker.operand import Layout, Operand
from golden.shrinker.search import Answer, Search

_ALIGNMENT = 64
_PLAIN_NUMBERS = (0.0, 0.5, 1.0, 2.0)
_MOST_UNSAMPLED = 1 << 25  # elements of the arguments
_FEWER_DRAWS = (1 << 14, 1 << 18, 1 << 22)


class Edit(NamedTuple):
    draft: Draft
    need: str = ""  # what the failure needs, if this call passes
    spared: str = ""  # what it does not need, if this call fails


def simplify(search: Search, edits_of: Callable[[Draft], Iterator[Edit]]) -> list[str]:
    """Make every edit that keeps the failure, and return what the others show it to need."""
    while True:
        needs = []
        for edit in edits_of(search.draft):
            answer = search.attempt(edit.draft, edit.spared)
            if answer is Answer.FAILS:
                break
            if answer is Answer.PASSES and edit.need:
                needs.append(edit.need)
        else:
            return list(dict.fromkeys(needs))


def lighten(search: Search) -> None:
    """The few edits that make every later trial cheaper."""
    call = search.draft.outline
    if call.backward:
        search.attempt(search.draft.with_passes({}), "a backward pass")
    for edit in _sampling(search.draft):
        search.attempt(edit.draft)
    if call.random:
        fewer = (draws for draws in _FEWER_DRAWS if not call.draws or draws < call.draws)
        any(search.adopts(search.draft.changed(draws=draws)) for draws in fewer)


def call_edits(draft: Draft) -> Iterator[Edit]:
    yield from _sampling(draft)
    yield from _gradients(draft)
    yield from _modes(draft)
    if not draft.outline.graph:
        yield from _arguments(draft)
    yield from _numbers(draft)
    yield from _sharing(draft)
    for key, operand in draft.operands.items():
        for simpler, trait, spared in (*_layouts(operand), *_marks(operand)):
            yield Edit(draft.having({key: simpler}), trait and f"{name_of(key)} {trait}", spared)
    yield from _dtypes(draft)
    yield from _ranks(draft)


def _sampling(draft: Draft) -> Iterator[Edit]:
    """Whole results in place of their samples."""
    if (draft.outline.sampled or draft.outline.seeded) and draft.size <= _MOST_UNSAMPLED:
        yield Edit(draft.changed(sampled=False, sample_size=None, seeded=False))


def _gradients(draft: Draft) -> Iterator[Edit]:
    passes = dict(enumerate(draft.outline.backward))
    if passes:
        yield Edit(draft.with_passes({}), "a backward pass", "a backward pass")
    for number, backward in passes.items():
        if len(passes) > 1:
            others = {other: each for other, each in passes.items() if other != number}
            yield Edit(draft.with_passes(others), f"backward pass {number}", "several backward passes")
        if backward.modes:
            edited = draft.with_passes(passes | {number: replace(backward, modes=None)})
            yield Edit(edited, "the modes of its backward pass")
        for index in backward.wanted if len(backward.wanted) > 1 else ():
            fewer = replace(backward, wanted=tuple(other for other in backward.wanted if other != index))
            yield Edit(draft.with_passes(passes | {number: fewer}), f"the gradient of {name_of(index)}")
    wanted = {index for backward in passes.values() for index in backward.wanted}
    for index, operand in draft.arguments.items():
        if operand.record.grad and index not in wanted:
            yield Edit(draft.having({index: operand.changed(grad=None)}), f"{name_of(index)} to require a gradient")
        elif operand.record.grad == "inner":
            yield Edit(draft.having({index: operand.changed(grad="leaf")}), f"{name_of(index)} to be no leaf")


def _modes(draft: Draft) -> Iterator[Edit]:
    modes, plain = draft.outline.modes, Modes()
    words = {
        "threads": f"{modes.threads} threads",
        "autocast": "autocast",
        "inference": "inference mode",
        "grad": "no_grad",
        "default_dtype": f"{modes.default_dtype} as the default dtype",
    }
    for name, text in words.items():
        if getattr(modes, name) != getattr(plain, name):
            yield Edit(draft.changed(modes=replace(modes, **{name: getattr(plain, name)})), text, text)
    for name, value in modes.flags.items():
        flags, text = {other: each for other, each in modes.flags.items() if other != name}, f"{name}={value}"
        yield Edit(draft.changed(modes=replace(modes, flags=flags)), f"the flag {text}", f"the flag {text}")


def argument_name(path: Path) -> str:
    if isinstance(path[0], InNode):
        return f"{argument_name(path[1:])} of node {path[0].position}"
    name = f"argument {path[0]}" if isinstance(path[0], int) else str(path[0])
    return name + "".join(f"[{position}]" for position in path[1:])


def _arguments(draft: Draft) -> Iterator[Edit]:
    call, tensors = draft.outline, [operand.geometry for operand in draft.arguments.values()]
    for key, value in call.kwargs.items():
        text = f"{key}=" if isinstance(value, Ref) else f"{key}={value_text(value, tensors)}"
        rest = {other: each for other, each in call.kwargs.items() if other != key}
        yield Edit(draft.changed(kwargs=rest).pruned(), text, f"{key}=")
    if len(call.args) > 1:
        last = (len(call.args) - 1,)
        yield Edit(draft.changed(args=call.args[:-1]).pruned(), f"{argument_name(last)} to be given")
    for path, value in draft.values():
        if isinstance(value, Ref) and path != (0,) and len(path) == 1 and isinstance(path[0], int):
            yield Edit(draft.with_values({path: lambda _: None}), f"{name_of(value.index)} to be given")


def _numbers(draft: Draft) -> Iterator[Edit]:
    for path, value in draft.values():
        if isinstance(value, float) and value not in _PLAIN_NUMBERS:
            yield Edit(draft.with_values({path: lambda _: 0.5}), f"a value like {value:g} for {argument_name(path)}")


def _sharing(draft: Draft) -> Iterator[Edit]:
    for group in overlapping([operand.geometry for operand in draft.arguments.values()]):
        members = {index: draft.operands[index] for index in group}
        if members[group[0]].record.storage is not None:
            apart: dict[Key, Operand] = {
                index: operand.changed(storage=None, offset=operand.record.offset % _ALIGNMENT)
                for index, operand in members.items()
            }
            names = " and ".join(map(str, group))
            yield Edit(draft.having(apart), f"tensor arguments {names} to share memory", "shared memory")


def _layouts(operand: Operand) -> Iterator[tuple[Operand, str, str]]:
    """Each is a simpler operand, the trait that it lacks, and that trait as a noun."""
    layout, plain = operand.layout, Layout.plain(len(operand.shape))
    dense = operand.laid_out(dataclasses.replace(layout, gaps=plain.gaps, expanded=plain.expanded))
    order = layout_of(replace(dense.geometry, offset=0)) or "transposed"
    changed = partial(dataclasses.replace, layout)
    simpler = [
        (changed(expanded=plain.expanded), "expanded", "an expanded tensor"),
        (changed(gaps=plain.gaps), "with gaps or overlaps between its elements", "gaps between elements"),
        (changed(order=plain.order), order, f"a {order} tensor"),
        (changed(gaps=tuple(min(gap, 1) for gap in layout.gaps)), "with gaps of more than one element", ""),
    ]
    for each, trait, noun in simpler:
        other = operand.laid_out(each)
        if steps_of(other.geometry) != steps_of(operand.geometry):
            yield other, trait, noun
        elif other.geometry.strides != operand.geometry.strides:
            yield other, "with these strides in its dimensions of one element", ""


def _marks(operand: Operand) -> Iterator[tuple[Operand, str, str]]:
    """The same for what its record says besides strides."""
    record = operand.record
    if record.storage is None:
        if record.offset:
            aligned = operand.changed(offset=0, lead=min(record.lead, 1) * _ALIGNMENT)
            yield aligned, f"to start off a boundary of {_ALIGNMENT} bytes", "a misaligned tensor"
        elif record.lead:
            yield operand.changed(lead=0), "to start inside its storage", "a storage offset"
        if record.lead > (least := record.offset or _ALIGNMENT):
            yield operand.changed(lead=least), "", ""
    if record.trail:
        yield operand.changed(trail=0), "to end inside its storage", ""
    if record.trail > _ALIGNMENT:
        yield operand.changed(trail=_ALIGNMENT), "", ""
    if record.conj or record.neg:
        yield operand.changed(conj=False, neg=False), "conjugated or negated lazily", "a lazy change of sign"
    if record.names:
        yield operand.changed(names=None), "with named dimensions", "named dimensions"
    if record.npu_format is not None:
        text = f"NPU format {record.npu_format}"
        yield operand.changed(npu_format=None, actual_format=None), f"in {text}", text


def _dtypes(draft: Draft) -> Iterator[Edit]:
    """Each narrow float type to float32."""
    for name in dict.fromkeys(operand.record.dtype for operand in draft.arguments.values()):
        if DTYPES[name].eps and DTYPES[name].itemsize < 4:
            narrow = {key: operand for key, operand in draft.operands.items() if operand.record.dtype == name}
            named = {path: _float32 for path, value in draft.values() if value == Symbol("dtype", name)}
            widened = draft.having({key: operand.converted("float32") for key, operand in narrow.items()})
            yield Edit(widened.with_values(named), f"{name}, since float32 passes", name)


def _float32(dtype: Value) -> Value:
    return Symbol("dtype", "float32")


def _ranks(draft: Draft) -> Iterator[Edit]:
    """One dimension fewer in the arguments that have the most, down to one."""
    rank = max((len(operand.shape) for operand in draft.arguments.values()), default=0)
    widest = {key: operand for key, operand in draft.arguments.items() if len(operand.shape) == rank}
    for dim in range(rank if rank > 1 else 0):
        if all(operand.shape[dim] == 1 for operand in widest.values()):
            yield Edit(draft.having({key: operand.squeezed(dim) for key, operand in widest.items()}))
