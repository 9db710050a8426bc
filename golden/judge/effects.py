"""What a call does besides giving values: the memory that it shares or spoils, and its outputs' devices and strides."""

import math
from collections.abc import Iterator

from golden.judge.finding import Finding
from golden.judge.symptom import Symptom
from golden.judge.tensor import Side
from golden.model.geometry import may_overlap_itself, steps_of, strides_of
from golden.model.labels import Label
from golden.model.records import Outcome, Share, Spoiler, Tensor, Verdict
from golden.model.text import label_text
from golden.ops import effects
from golden.ops.lookup import spec_of
from golden.ops.oracles import is_workspace
from golden.ops.spec import View

_LEAST = -1  # a severity below that of any other finding, since those can fail a case and this one rarely does
_SPOILED = {
    Spoiler.BACKWARD: ("its backward pass now writes to {}", Symptom.STRAY_WRITE),
    Spoiler.COTANGENT: ("its backward pass now writes to the cotangent of {}", Symptom.STRAY_WRITE),
    Spoiler.NEXT_CALL: ("{} is now in memory that the next call returns again", Symptom.ALIASING),
}


def judge_effects(recorded: Side, replayed: Side) -> Iterator[Finding]:
    """A finding for each effect that changed. An output whose dtype or shape changed is left to that finding."""
    before, after = recorded.outcome, replayed.outcome
    for index in sorted({*before.stray_writes} ^ {*after.stray_writes}):
        yield _stray_write(replayed, index)
    for label, spoiler in newly_spoiled(recorded, replayed):
        reason, symptom = _SPOILED[spoiler]
        what = _name(label, after) if label.is_output else f"tensor argument {label.number}"
        yield _changed(reason.format(what), symptom, label)
    for label, ours in before.tensors.items():
        theirs = after.tensors.get(label)
        if label.is_output and theirs and (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape):
            judges = _judge_device, _judge_sharing, _judge_overlap, _judge_strides
            found = (judge(recorded, replayed, label) for judge in judges)
            if finding := next(filter(None, found), None):
                yield finding


def have_same_effects(recorded: Side, replayed: Side) -> bool:
    """A quick test that holds for nearly every case of a passing run, which then needs no `judge_effects`."""
    before, after = recorded.outcome, replayed.outcome
    return (
        (before.shares, before.stray_writes, before.tensors) == (after.shares, after.stray_writes, after.tensors)
        and not (after.overlaps or after.spoiled)
        and recorded.environment.device == replayed.environment.device
        and not (recorded.call.tensors and recorded.call.tensors[0].blank)
    )


def _changed(reason: str, symptom: Symptom, label: Label) -> Finding:
    return Finding(Verdict.DIFFERENT, reason, severity=math.inf, symptom=symptom, label=label)


def _name(label: Label, outcome: Outcome) -> str:
    return label_text(label, outcome.tensors)


def _stray_write(replayed: Side, index: int) -> Finding:
    tense = "now" if index in replayed.outcome.stray_writes else "no longer"
    if any(tensor.untouched for tensor in replayed.call.tensors[index : index + 1]):
        reason = f"it {tense} changes elements of tensor argument {index} that its index does not name"
    else:
        reason = f"it {tense} writes to the memory beside the elements of tensor argument {index}"
    return _changed(reason, Symptom.STRAY_WRITE, Label.argument(index))


def newly_spoiled(recorded: Side, replayed: Side) -> Iterator[tuple[Label, Spoiler]]:
    """Where the first side was not watched, torch's ops must spoil nothing. Other ops may do so by design."""
    before = recorded.outcome.spoiled
    if before is None and not recorded.call.is_torch_op:
        return
    for label, spoilers in (replayed.outcome.spoiled or {}).items():
        known = (before or {}).get(label, ())
        is_scratch = is_workspace(recorded.call, label)
        for spoiler in spoilers:
            if spoiler not in known and not (is_scratch and spoiler is Spoiler.BACKWARD):
                yield label, spoiler


def expected_device(recorded: Side, replayed: Side, label: Label) -> str | None:
    """The kind of device on which the second side must leave an output. None where any will do."""
    source, target = recorded.environment.device, replayed.environment.device
    was = recorded.outcome.tensors[label].device
    if source == target:
        return was
    if source == "cpu":  # which says nothing about what an accelerator leaves on its host
        is_converted = label.number in effects.converted_tensors(replayed.outcome.returned)
        return target if not is_converted and effects.stays_on(replayed.call, label, target) else None
    if was == source:
        return target
    return was if any(tensor.device == source for tensor in recorded.call.tensors) else None


def _judge_device(recorded: Side, replayed: Side, label: Label) -> Finding | None:
    expected, found = expected_device(recorded, replayed, label), replayed.outcome.tensors[label].device
    if expected in (None, found):
        return None
    reason = f"{_name(label, recorded.outcome)} is on {found}, and belongs on {expected}"
    return _changed(reason, Symptom.DEVICE, label)


def _judge_sharing(recorded: Side, replayed: Side, label: Label) -> Finding | None:
    before, after, what = recorded.outcome.shares, replayed.outcome.shares, _name(label, recorded.outcome)
    now = after.get(label) if after else None
    was = before.get(label) if before else None
    if recorded.outcome.tensors[label].blank and not (was or now) and None not in (before, after):
        return Finding(Verdict.SKIPPED, f"only the geometry of {what} was recorded, and this backend makes a copy")
    if after is None or not recorded.outcome.tensors[label].size:
        return None
    converted = set(effects.converted_tensors(*recorded.call.values()))
    if converted and (before is None or any(share and share.argument in converted for share in (was, now))):
        return None
    if before is None:
        reason = _broken_promise(replayed, now)
    elif was and now:
        reason = _moved_view(recorded, replayed, label, was, now)
    elif was == now or _may_view_or_copy(recorded, replayed):
        reason = None
    else:
        reason = f"was {_place(was)} and is now {_place(now)}"
    return _changed(f"{what} {reason}", Symptom.ALIASING, label) if reason else None


def _may_view_or_copy(recorded: Side, replayed: Side) -> bool:
    """An op of which nothing is known may choose by the layout of its inputs."""
    view = spec_of(recorded.call).view
    return view is View.MAYBE or (view is None and not _have_one_layout(recorded, replayed))


def _place(share: Share | None) -> str:
    return f"a view of tensor argument {share.argument}" if share else "in memory of its own"


def _broken_promise(replayed: Side, now: Share | None) -> str | None:
    """For a recording that does not say what its outputs shared."""
    view, viewed = spec_of(replayed.call).view, effects.viewed_tensor(replayed.call)
    if view in (View.ALWAYS, View.WITH_VALUES) and viewed is not None and not now:
        return f"is {_place(now)}, and should be {_place(Share(viewed))}"
    if view is View.NEVER and now and "out" not in replayed.call.kwargs:
        return f"is {_place(now)}, and should be {_place(None)}"
    return None


def _moved_view(recorded: Side, replayed: Side, label: Label, was: Share, now: Share) -> str | None:
    if not _have_one_layout(recorded, replayed):  # two runs of a program may hand it tensors that lie otherwise
        return None
    if was.argument != now.argument:
        return f"was {_place(was)} and is now {_place(now)}"
    if was.offset != now.offset:
        return f"began {was.offset:,} bytes into tensor argument {was.argument}, and now begins at {now.offset:,}"
    ours, theirs = recorded.outcome.tensors[label], replayed.outcome.tensors[label]
    # The strides of a tensor that `out=` resizes are the kernel's choice, as for a new one.
    if spec_of(recorded.call).view not in (None, View.NEVER) and steps_of(ours) != steps_of(theirs):
        return f"is {_place(now)} that {_strides_text(ours, theirs)}"
    return None


def _have_one_layout(recorded: Side, replayed: Side) -> bool:
    """Whether both sides were given tensors with the same strides and overlaps."""
    ours, theirs = (
        [(tensor.dtype, tensor.shape, steps_of(tensor), tensor.storage) for tensor in side.call.tensors]
        for side in (recorded, replayed)
    )
    return ours == theirs


def _judge_overlap(recorded: Side, replayed: Side, label: Label) -> Finding | None:
    """A write to one element of an output that has memory of its own must reach no other element."""
    before, after, what = recorded.outcome, replayed.outcome, _name(label, recorded.outcome)
    if label in (after.shares or {}) or is_workspace(recorded.call, label):
        return None
    if label in after.overlaps and before.shares is not None:
        other = Label.output(after.overlaps[label])
        shared = {*before.shares, *before.overlaps, *map(Label.output, before.overlaps.values())}
        if not {label, other} <= shared and not is_workspace(recorded.call, other):
            return _changed(f"{what} now shares memory with {_name(other, before)}", Symptom.ALIASING, label)
    ours, theirs = before.tensors[label], after.tensors[label]
    may_be_view = after.shares is None and _may_view_or_copy(recorded, replayed)
    if may_overlap_itself(theirs) and not (may_overlap_itself(ours) or may_be_view):
        reason = f"elements of {what} now share memory: it {_strides_text(ours, theirs)}"
        return _changed(reason, Symptom.ALIASING, label)
    return None


def _judge_strides(recorded: Side, replayed: Side, label: Label) -> Finding | None:
    ours, theirs = recorded.outcome.tensors[label], replayed.outcome.tensors[label]
    if steps_of(ours) == steps_of(theirs):
        return None
    reason = f"{_name(label, recorded.outcome)} {_strides_text(ours, theirs)}"
    if _is_layout_promised(recorded, replayed):
        return _changed(f"{reason}, though the call asks for a layout", Symptom.STRIDES, label)
    return Finding(Verdict.EQUIVALENT, reason, severity=_LEAST, symptom=Symptom.STRIDES, label=label)


def _is_layout_promised(recorded: Side, replayed: Side) -> bool:
    if spec_of(recorded.call).fixes_layout:
        return True
    if not effects.asks_for_layout(recorded.call) or not _have_one_layout(recorded, replayed):
        return False
    # `to` returns a tensor that is already on its device as it is, in whatever layout.
    moved = recorded.environment.device != replayed.environment.device
    return not (moved and spec_of(recorded.call).view is View.MAYBE)


def _strides_text(ours: Tensor, theirs: Tensor) -> str:
    return f"had strides {list(strides_of(ours))} and now has {list(strides_of(theirs))}"
