"""What a script checks besides values: shared memory, the memory round arguments, devices and strides."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from golden.judge.effects import expected_device, newly_spoiled
from golden.judge.finding import Finding
from golden.judge.symptom import Symptom
from golden.judge.tensor import Side
from golden.model.geometry import may_overlap_itself, steps_of
from golden.model.labels import Label
from golden.model.records import Call, Outcome, Spoiler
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


def stray_pattern(before: Side, after: Side | None) -> int:
    """The number of the pattern on which either run made a stray write."""
    return (after and after.outcome.stray_pattern) or before.outcome.stray_pattern


def spoiled_by(spoiler: Spoiler, before: Side, after: Side | None) -> list[Label]:
    """The results that only the second run spoils in this way."""
    return [label for label, how in newly_spoiled(before, after) if how is spoiler] if after else []


def apart(name: str, path: str, other: str) -> Check:
    return Check(f"whether {name} has memory of its own", f"place_in([{other}], {path}) is None", True)


def effect_checks(
    call: Call, before: Side, after: Side | None, finding: Finding | None, paths: Mapping[Label, str]
) -> Iterator[Check]:
    """For the effect that changed. With no second run, for all that must hold on any device."""
    if after is None or finding is None:
        yield from _surroundings(call, before.outcome, stray_pattern(before, after))
        is_free = spec_of(call).view is View.MAYBE or any(True for _ in converted_tensors(*call.values()))
        if call.tensors and before.outcome.shares is not None and not is_free:
            yield from (_sharing(call, before.outcome, label, path) for label, path in paths.items())
    elif finding.symptom is Symptom.STRAY_WRITE:
        yield from _surroundings(call, before.outcome, stray_pattern(before, after))
    elif finding.label and finding.label in paths:
        label = finding.label
        name, path = label_text(label, before.outcome.tensors), paths[label]
        if finding.symptom is Symptom.DEVICE:
            kind = "'cpu'" if expected_device(before, after, label) == "cpu" else "device.type"
            yield Check(f"whether {name} is on the right device", f"{path}.device.type == {kind}", True)
        if finding.symptom is Symptom.ALIASING:
            yield _sharing(call, before.outcome, label, path)
            if label in after.outcome.overlaps and (other := paths.get(Label.output(after.outcome.overlaps[label]))):
                yield apart(name, path, other)
        is_view, theirs = label in (before.outcome.shares or {}), after.outcome.tensors.get(label)
        rests_on_strides = is_view or (theirs and may_overlap_itself(theirs))
        if finding.symptom is Symptom.STRIDES or (finding.symptom is Symptom.ALIASING and rests_on_strides):
            steps = f"[s for n, s in zip({path}.shape, {path}.stride()) if n > 1]"
            yield Check(f"the strides of {name}", steps, list(steps_of(before.outcome.tensors[label])))


def _sharing(call: Call, outcome: Outcome, label: Label, path: str) -> Check:
    name = label_text(label, outcome.tensors)
    place = f"place_in([{', '.join(f'x{index}' for index in range(len(call.tensors)))}], {path})"
    if outcome.shares is None:
        return Check(f"whether {name} is a view", f"{place} is not None", spec_of(call).view is not View.NEVER)
    share = outcome.shares.get(label)
    return Check(f"the argument and the byte at which {name} lies", place, share and (share.argument, share.offset))


def _surroundings(call: Call, outcome: Outcome, pattern: int) -> Iterator[Check]:
    if reaches_outside(call):
        return
    for indices in overlapping(call.tensors):
        members = [call.tensors[index] for index in indices]
        left = [outcome.tensors.get(Label.argument(index), call.tensors[index]) for index in indices]
        is_resized = any((a.shape, a.strides) != (b.shape, b.strides) for a, b in zip(members, left, strict=True))
        is_plain = not any(tensor.blank or tensor.conj or tensor.neg or tensor.names for tensor in members)
        if is_plain and not is_resized and has_room_round(members):
            names = ", ".join(f"x{index}" for index in indices)
            source = f"writes_beside([{names}], {pattern_of(members, pattern):#x})"
            yield Check(
                f"whether it writes beside tensor argument {indices[0]}", source, indices[0] in outcome.stray_writes
            )
