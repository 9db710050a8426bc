"""A recording, or one of its cases, as text."""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from golden.model import Case, Tensor
from golden.report.text import counted
from golden.selection import select
from golden.signature import call_text, label_text, tensor_text, value_text
from golden.store.reader import Recording


def result_text(case: Case) -> str:
    outcome = case.outcome
    if outcome.skipped or outcome.error:
        return f"skipped: {outcome.skipped}" if outcome.skipped else f"error: {str(outcome.error).splitlines()[0]}"
    if outcome.raised:
        return f"raises {outcome.raised.type}"
    return value_text(outcome.returned, list(outcome.tensors.values())) + " random" * case.call.random


def listing(recording: Recording, selection: str | None) -> Iterator[str]:
    header = recording.header
    yield f"{header.kind} {header.title}, {counted(len(recording), 'case')}" + (
        f", replayed from {header.origin.name}" if header.origin else ""
    )
    for environment in header.environments.values():
        yield f"on {environment.device} ({environment.hardware}), torch {environment.facts.get('torch')}"
    if header.incomplete:
        yield f"Incomplete: {header.incomplete}"
    yield from (f"Note: {note}" for note in header.notes)
    yield ""
    for case in map(recording.case, select(recording.ids, selection, recording.name)):
        yield f"{case.id}  {call_text(case.call)} -> {result_text(case)}"


def _tensor_lines(recording: Recording, title: str, tensor: Tensor) -> Iterator[str]:
    yield f"{title}: {tensor_text(tensor)} on {tensor.device}" + (
        f", strides {list(tensor.strides)}" if tensor.strides else ""
    )
    if tensor.size and not tensor.blank and (tensor.kept or tensor.recipe):
        yield "  " + np.array2string(recording.array(tensor), threshold=64, max_line_width=110, prefix="  ")


def inspection(recording: Recording, case: Case) -> Iterator[str]:
    call, outcome = case.call, case.outcome
    yield from (
        case.id,
        f"{call_text(call)} -> {result_text(case)}",
        f"{call.source}  {call.code}",
        f"{call.modes}",
        "",
    )
    for index, tensor in enumerate(call.tensors):
        yield from _tensor_lines(recording, f"tensor argument {index}", tensor)
    for label, tensor in outcome.tensors.items():
        yield from _tensor_lines(recording, label_text(label, list(outcome.tensors)), tensor)
    if outcome.raised:
        yield f"{outcome.raised.type}: {outcome.raised.message}"
    if outcome.error:
        yield outcome.error


def recorded_summary(recording: Recording) -> tuple[list[str], bool]:
    """What `golden record` says of the file that it wrote, and whether all is well."""
    remarks: Counter[str] = Counter()
    errors = []
    for case in recording:
        outcome = case.outcome
        if outcome.error:
            errors.append(f"error  {case.id}\n  {case.call.source}  {case.call.code}\n  {outcome.error}")
        remarks.update(outcome.notes)
        if outcome.skipped:
            remarks[f"skipped: {outcome.skipped}"] += 1
        if outcome.stable is False:
            remarks[f"{case.call.op} disagrees with itself from run to run, and is judged by tolerance"] += 1
        if outcome.fingerprint:
            from golden.judge.distribution import broken_rules

            remarks.update(
                f"{case.call.op} breaks a rule here: {rule}" for rule in broken_rules(outcome, recording.read)
            )
    header = recording.header
    emulated = any("emulated" in environment.hardware for environment in header.environments.values())
    device = "emulated " * emulated + header.device
    size = recording.path.stat().st_size / 1e6
    lines = [
        *errors,
        *(f"{counted(count, 'case')}: {remark}" for remark, count in remarks.most_common(20)),
        *(f"Note: {note}" for note in header.notes),
        *([f"The recording is incomplete: {header.incomplete}."] if header.incomplete else []),
        f"Recorded {counted(len(recording), 'case')} on {device} into {recording.name} ({size:,.1f} MB).",
    ]
    return lines, not errors and not header.incomplete
