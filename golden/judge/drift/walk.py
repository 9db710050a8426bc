"""Walks through two runs in the order that things ran, and hands each pair of events to what judges it."""

from collections.abc import Iterable
from typing import NamedTuple

from golden.judge.drift import limits
from golden.judge.drift.backward import Backward
from golden.judge.drift.choices import Choices
from golden.judge.drift.forward import Forward
from golden.judge.drift.lost import LostGradients
from golden.judge.drift.measure import Changes, changes
from golden.judge.drift.nonfinite import Nonfinite
from golden.judge.drift.outside import Outside
from golden.judge.drift.pairing import Pair, paired
from golden.judge.drift.setups import Setups
from golden.judge.drift.tally import Tally, key_of
from golden.model.events import Kind, Sketched, is_inner
from golden.model.labels import FIRST_OUTPUT
from golden.model.records import Call, Environment, Modes
from golden.ops.drift import Trait, traits_of
from golden.ops.precision import SHORTENED, shortened
from golden.ops.unrecorded import COMPILE_OP
from golden.store.light import Batch


class FirstChange(NamedTuple):
    """Where the runs first differ in some way that is no fault in itself."""

    event: Sketched
    step: int
    text: str = ""


class Walk:
    def __init__(
        self, environments: tuple[Environment, Environment], *, is_tolerant: bool, is_alone: bool = True
    ) -> None:
        self.tally, self.setups, self.nonfinite = Tally(), Setups(), Nonfinite()
        self.choices = Choices(self.tally, self.setups)
        self.other_bits: FirstChange | None = None
        self.other_dtype: FirstChange | None = None
        self.opaque: set[str] = set()  # the modules in which some run has compiled code
        self.seen_ops: dict[str, bool] | None = None  # if it is wanted: by id, whether a fault there could show
        self.has_pairs = False
        self.has_parted = False  # a token that differs has been fed back, so the runs do other work from there on
        self._environments, self._is_tolerant, self._is_alone = environments, is_tolerant, is_alone
        self._modes = [Modes(), Modes()]
        self._roundings: dict[tuple[int, str], float] = {}
        parts, alike = (self.tally, self.setups, self.choices), environments[0].hardware == environments[1].hardware
        self._forward = Forward(*parts, is_one_generator=alike)
        self._outside = Outside(self._forward.outside, *parts, is_one_generator=alike)
        self._backward = Backward(self.tally, self._forward, self.opaque)
        self._lost = LostGradients(self.tally)

    def through(self, first: Iterable[Batch], second: Iterable[Batch]) -> None:
        for pair in paired(first, second, self._see_batch):
            if pair.step != self.tally.step:
                self._end_step()
                self.setups.begins_late |= not self.tally.moment
                self.tally.step = pair.step
                for part in (self._forward, self._outside, self._backward):
                    part.begin_step()
            self.tally.moment += 1
            self.nonfinite.see(*pair)
            self._lost.see(pair.ours, pair.theirs)
            self._see(pair)
            for event in pair[1:]:
                if event and event.kind is Kind.OP:
                    self._note_op(event, is_paired=bool(pair.ours and pair.theirs))
        self._end_step()

    def _end_step(self) -> None:
        is_tainted = any(scope.is_tainted for scope in self._forward.finished.values())
        self._lost.settle(is_explained=self.has_parted or is_tainted)

    def _note_op(self, event: Sketched, *, is_paired: bool) -> None:
        self.tally.last_op = event
        if self.seen_ops is None:
            return
        if event.is_backward:
            scope = self._forward.finished.get(event.caller) or self._outside.finished.get(key_of(event))
        elif event.caller:
            scope = self._forward.running[-1] if self._forward.running else None
        else:
            scope = self._outside.last if is_paired else None
        if self.has_parted or (scope and limits.hides_all(limits.limit(scope.drift))):
            self.seen_ops[event.id] = False
        elif scope:
            self.seen_ops.setdefault(event.id, True)

    def _see_batch(self, side: int, call: Call) -> None:
        if call.modes.flags != self._modes[side].flags:
            self._modes[side] = call.modes
            self._roundings.clear()

    def _rounding(self, side: int, op: str) -> float:
        """That of the matrix units, where this run's flags let them round float32."""
        if Trait.MULTIPLIES not in traits_of(op):
            return 0.0
        if (side, op) not in self._roundings:
            name = shortened(Call(op, modes=self._modes[side]), self._environments[side], FIRST_OUTPUT)
            self._roundings[side, op] = SHORTENED[name] if name else 0.0
        return self._roundings[side, op]

    def _see(self, pair: Pair) -> None:
        _, ours, theirs = pair
        event = ours or theirs
        assert event
        if self.has_parted:
            self.tally.not_judged += event.kind is not Kind.ENTER and bool(ours)
            return
        is_inside = bool(event.caller and self._forward.running)
        for side, each in enumerate((ours, theirs)):
            if each and (each.is_opaque or (each.op == COMPILE_OP and (each.module or not (ours and theirs)))):
                self.opaque.add(each.module)
            if each and each.kind is Kind.OP and not each.is_backward and (is_inside or not each.caller):
                scope = self._forward.running[-1] if is_inside else self._forward.outside
                scope.allow_for(each, is_measured=bool(ours and theirs and ours.outputs and theirs.outputs))
                if is_inside:
                    self._forward.mention(side, each, self._rounding(side, each.op))
        if ours and theirs:
            self._see_both(ours, theirs)
        else:
            self._see_one(int(ours is None), event)

    def _see_one(self, side: int, event: Sketched) -> None:
        running = self._forward.running
        if event.is_backward:
            scope = self._forward.finished.get(event.caller)
            if event.kind is Kind.LEAVE:
                if event.place in self.opaque:  # the outermost module has its gradients too
                    return
                self._backward.lone_module(event)
        else:
            scope = running[-1] if running and event.caller else None
            if event.kind is Kind.OP and scope:
                self._forward.lone_op(side, event)
            self._outside.has_lone_ops |= not event.caller and bool(event.outputs)
        if event.kind is Kind.ENTER or (event.kind is Kind.OP and not event.outputs):
            return
        follows = scope.is_tainted if scope else self.choices.is_pending
        self.tally.not_judged += follows or not event.caller
        if not follows and not (row := self.tally.row(event)).lone:
            row.only_in, row.lone = side, event
            row.is_on_gradients = self._outside.has_gradients and event.kind is Kind.OP and not event.is_backward

    def _see_both(self, ours: Sketched, theirs: Sketched) -> None:
        self.has_pairs = True
        given, made = changes(ours.inputs, theirs.inputs), changes(ours.outputs, theirs.outputs)
        if given.paired or made.paired:
            self._note_changes(ours, theirs, given, made)
        if ours.is_backward:
            self.setups.has_gradients = self._outside.has_gradients = True
            self._see_backward(ours, given, made)
        elif ours.kind is Kind.ENTER:
            self._see_entry(ours, theirs, given)
        elif ours.kind is Kind.LEAVE:
            if not self.opaque:  # the buffers of inner modules have been judged there
                made = made._replace(paired=[change for change in made.paired if not is_inner(change.label)])
            self._forward.leave(ours, theirs, given, made, keeps_shapes=not self._is_tolerant)
        elif ours.kind is Kind.UPDATE:
            if self._is_alone:  # or else other processes have added their gradients, each with its own drift
                self._backward.hand_over(ours, given)
            self._outside.update(ours, theirs, given, made)
        elif not ours.caller:
            rounding = max(self._rounding(0, ours.op), self._rounding(1, theirs.op))
            self._outside.op(ours, theirs, given, made, rounding)
        elif self._forward.running:
            self._forward.op(ours, theirs, given, made)
        else:  # the recording began inside its module
            self.tally.not_judged += not made.is_same

    def _see_entry(self, ours: Sketched, theirs: Sketched, given: Changes) -> None:
        if ours.caller:
            has_other_ids = any(change.is_discrete and change.error for change in given.paired)
            self.has_parted = has_other_ids and self.choices.is_pending
        else:
            self.has_parted = self._outside.is_fed_a_choice(ours, theirs, given)
        if not self.has_parted:
            self._forward.enter(ours, theirs, given)

    def _see_backward(self, event: Sketched, given: Changes, made: Changes) -> None:
        if event.kind is Kind.LEAVE:
            self._backward.module(event, given, made)
        else:
            self._backward.op(event, None if event.caller else self._outside.finished.get(key_of(event)), given, made)

    def _note_changes(self, ours: Sketched, theirs: Sketched, given: Changes, made: Changes) -> None:
        row = self.tally.row(ours)
        row.error, row.is_same = max(row.error, made.error), row.is_same and made.is_same
        row.has_backward |= ours.is_backward
        if not self.other_bits and not (given.is_same and made.is_same) and not self._may_differ(ours, theirs, given):
            running = self._forward.running
            is_callers = not given.is_same and running and ours.caller and not ours.is_backward
            event = running[-1].event or ours if is_callers else ours
            self.other_bits = FirstChange(event, self.tally.step, "" if given.is_same or is_callers else "given")
        if not self.other_dtype and (given.eps or made.eps) and not (given.is_same and made.is_same):
            slots = ((slots, other) for slots, other in ((ours.inputs, theirs.inputs), (ours.outputs, theirs.outputs)))
            for first, second in ((slots[key], other[key]) for slots, other in slots for key in slots if key in other):
                if first.sketch.dtype != second.sketch.dtype:
                    text = f"{first.sketch.dtype} in the first run, and {second.sketch.dtype} in the second"
                    self.other_dtype = FirstChange(ours, self.tally.step, text)
                    break

    def _may_differ(self, ours: Sketched, theirs: Sketched, given: Changes) -> bool:
        """Whether it is a part of setting up, such as drawing weights that a checkpoint then replaces."""
        is_outside = ours.kind is Kind.OP and not ours.caller and not ours.is_backward
        return is_outside and (not given.is_same or ours.draw != theirs.draw)
