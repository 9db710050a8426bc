"""What a script checks besides values: shared memory, the memory round arguments, devices and strides."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from golden.judge.effects import expected_device
from golden.judge.finding import Finding
from golden.judge.symptom import Symptom
from golden.judge.tensor import Side
from golden.model.geometry import steps_of
from golden.model.labels import Label
from golden.model.records import Call, Outcome
from golden.model.surroundings import overlapping, pattern_of
from golden.model.text import label_text
from golden.ops.effects import converted_tensors, reaches_outside
from golden.ops.lookup import spec_of
from golden.ops.spec import View
from golden.reproducer.inputs import has_room_round


class Check(NamedTuple):
    name: str
    source: str
    recorded: object


def effect_checks(
    call: Call, before: Side, after: Side | None, finding: Finding | None, paths: Mapping[Label, str]
) -> Iterator[Check]:
    """For the effect that changed. With no second run, for all that must hold on any device."""
    if after is None or finding is None:
        yield from _surroundings(call, before.outcome)
        is_free = spec_of(call).view is View.MAYBE or any(True for _ in converted_tensors(*call.values()))
        if call.tensors and before.outcome.shares is not None and not is_free:
            yield from (_sharing(call, before.outcome, label, path) for label, path in paths.items())
    elif finding.symptom is Symptom.STRAY_WRITE:
        yield from _surroundings(call, before.outcome)
    elif finding.label and finding.label in paths:
        label = finding.label
        name, path = label_text(label, before.outcome.tensors), paths[label]
        if finding.symptom is Symptom.DEVICE:
            kind = "'cpu'" if expected_device(before, after, label) == "cpu" else "device.type"
            yield Check(f"whether {name} is on the right device", f"{path}.device.type == {kind}", True)
        if finding.symptom is Symptom.ALIASING:
            yield _sharing(call, before.outcome, label, path)
        is_view = label in (before.outcome.shares or {})
        if finding.symptom is Symptom.STRIDES or (finding.symptom is Symptom.ALIASING and is_view):
            steps = f"[s for n, s in zip({path}.shape, {path}.stride()) if n > 1]"
            yield Check(f"the strides of {name}", steps, list(steps_of(before.outcome.tensors[label])))


def _sharing(call: Call, outcome: Outcome, label: Label, path: str) -> Check:
    name = label_text(label, outcome.tensors)
    place = f"place_in([{', '.join(f'x{index}' for index in range(len(call.tensors)))}], {path})"
    if outcome.shares is None:
        return Check(f"whether {name} is a view", f"{place} is not None", spec_of(call).view is not View.NEVER)
    share = outcome.shares.get(label)
    return Check(f"the argument and the byte at which {name} lies", place, share and (share.argument, share.offset))


def _surroundings(call: Call, outcome: Outcome) -> Iterator[Check]:
    if reaches_outside(call):
        return
    for indices in overlapping(call.tensors):
        members = [call.tensors[index] for index in indices]
        left = [outcome.tensors.get(Label.argument(index), call.tensors[index]) for index in indices]
        is_resized = any((a.shape, a.strides) != (b.shape, b.strides) for a, b in zip(members, left, strict=True))
        is_plain = not any(tensor.blank or tensor.conj or tensor.neg or tensor.names for tensor in members)
        if is_plain and not is_resized and has_room_round(members):
            source = f"writes_beside([{', '.join(f'x{index}' for index in indices)}], {pattern_of(members):#x})"
            yield Check(
                f"whether it writes beside tensor argument {indices[0]}", source, indices[0] in outcome.stray_writes
            )
