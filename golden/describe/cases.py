"""A recording, or one of its cases, as text."""

from collections.abc import Iterator

import numpy as np
from msgspec.structs import asdict

from golden.describe import light
from golden.describe.graphs import graph_lines
from golden.judge.accuracy import far_from_float64
from golden.judge.tensor import side_of
from golden.model.dtypes import DTYPES
from golden.model.records import Case, Tensor, Way
from golden.model.text import call_text, label_text, tensor_text, value_text
from golden.store.reader import Recording
from golden.store.sets import member_path
from golden.support.selection import select
from golden.support.wording import counted, repeats_text

_MOST_ELEMENTS = 1 << 26


def result_text(case: Case) -> str:
    outcome = case.outcome
    if outcome.skipped or outcome.error:
        return f"skipped: {outcome.skipped}" if outcome.skipped else f"error: {str(outcome.error).splitlines()[0]}"
    if outcome.raised:
        return f"raises {outcome.raised.type}"
    returned = value_text(outcome.returned, list(outcome.tensors.values()))
    return f"{returned} random" if case.call.random else returned


def listing(recording: Recording, selection: str | None, *, with_values: bool = False) -> Iterator[str]:
    """The lines that list a recording. They change only with a result or the environment, so they suit `git diff`."""
    header = recording.header
    origin = f", replayed from {header.origin.name}" if header.origin else ""
    kind = header.kind if header.way is Way.WHOLE else f"{header.way.value} {header.kind}"
    size = "" if header.way is Way.LIGHT else f", {counted(len(recording), 'case')}"
    yield f"{kind} {header.title}{size}{origin}"
    for environment in header.environments.values():
        yield f"on {environment.device} ({environment.hardware}), torch {environment.facts.get('torch')}"
        yield from (f"  {name}: {fact}" for name, fact in sorted(environment.facts.items()) if with_values)
    yield from (f"with {member_path(recording.path, member).name}" for member in header.members if not with_values)
    if header.incomplete:
        yield f"Incomplete: {header.incomplete}"
    if header.repeats:
        yield f"Left out on purpose: {repeats_text(header.repeats)}"
    yield from (f"Note: {note}" for note in header.notes)
    yield ""
    if header.way is Way.LIGHT:
        yield from light.listing(recording, selection, with_values=with_values)
        return
    for case in map(recording.case, select(recording.ids, selection, recording.name)):
        yield f"{case.id}  {call_text(case.call)} -> {result_text(case)}"
        if with_values:
            yield from _value_lines(recording, case)


def _value_lines(recording: Recording, case: Case) -> Iterator[str]:
    if inputs := [_bits(tensor) for tensor in case.call.all_tensors()]:
        yield f"  inputs {' '.join(inputs)}"
    for label, tensor in case.outcome.tensors.items():
        yield f"  {label} {_bits(tensor)} {_first_values(recording, tensor)}".rstrip()
    if case.outcome.raised:
        yield f"  {case.outcome.raised.message!r}"
    if case.outcome.fingerprint:
        yield f"  fingerprint {case.outcome.fingerprint[:12]}"


def _bits(tensor: Tensor) -> str:
    return (tensor.digest or tensor.fill or "-")[:12]


def _first_values(recording: Recording, tensor: Tensor) -> str:
    if not _has_values(tensor):
        return ""
    raw = next(recording.pieces(tensor.digest)) if tensor.digest and not tensor.recipe else recording.stored(tensor)
    dtype = DTYPES[tensor.dtype]
    first = " ".join(map(str, dtype.values(raw[: 4 * dtype.itemsize])))
    return f"{first} ..." if tensor.size > 4 else first


def _has_values(tensor: Tensor) -> bool:
    return bool(tensor.size and not tensor.blank and (tensor.kept or tensor.recipe))


def _tensor_lines(recording: Recording, title: str, tensor: Tensor) -> Iterator[str]:
    yield f"{title}: {tensor_text(tensor)} on {tensor.device}" + (
        f", strides {list(tensor.strides)}" if tensor.strides else ""
    )
    if _has_values(tensor) and tensor.size <= _MOST_ELEMENTS:
        yield "  " + np.array2string(recording.array(tensor), threshold=64, max_line_width=110, prefix="  ")


def inspection(recording: Recording, case_id: str) -> Iterator[str]:
    if recording.header.way is Way.LIGHT:
        yield from light.inspection(recording, case_id)
        return
    case = recording[case_id]
    call, outcome = case.call, case.outcome
    yield from (
        case.id,
        f"{call_text(call)} -> {result_text(case)}",
        f"{call.source}  {call.code}",
        ", ".join(
            f"{name.replace('_', ' ')}: {value}"
            for name, value in asdict(call.modes).items()
            if value not in (None, {})
        ),
        "",
    )
    yield from graph_lines(call)
    for index, tensor in enumerate(call.tensors):
        yield from _tensor_lines(recording, f"tensor argument {index}", tensor)
    for number, backward in enumerate(call.backward):
        for label, tensor in backward.cotangents.items():
            title = f"the cotangent of {label_text(label, list(outcome.tensors))} in backward pass {number}"
            yield from _tensor_lines(recording, title, tensor)
    for label, tensor in outcome.tensors.items():
        yield from _tensor_lines(recording, label_text(label, list(outcome.tensors)), tensor)
    if outcome.references:
        yield f"Against float64: {far_from_float64(side_of(recording, case)) or 'within tolerance, or close to it'}."
    if outcome.raised:
        yield f"{outcome.raised.type}: {outcome.raised.message}"
    if outcome.error:
        yield outcome.error
