"""Judges the forward passes of modules.

A module is judged at boundaries only: what it returns, and what it hands to the modules that it calls. An op inside it
may cancel or amplify to no effect, so ops only say what to allow for, and which of them to name.
"""

import math

from golden.judge.drift import limits
from golden.judge.drift.choices import Choices, share_changed
from golden.judge.drift.measure import Change, Changes, changes, pooled
from golden.judge.drift.scopes import Scope, worst
from golden.judge.drift.setups import Setups
from golden.judge.drift.tally import Reading, Tally
from golden.judge.symptom import Symptom
from golden.model.dtypes import DTYPES
from golden.model.events import Role, Sketched
from golden.ops.drift import Trait, handling_of, traits_of

_ALL_TRAITS = Trait.KINKS | Trait.AMPLIFIES  # of a module that neither run could see into


def eps_of(dtype: str) -> float:
    return DTYPES[dtype].eps if dtype in DTYPES else 0.0


def draws_differ(ours: Sketched, theirs: Sketched, *, is_one_generator: bool) -> bool:
    """Whether both drew, and may have drawn other numbers."""
    if not (ours.draw and theirs.draw):
        return False
    if Trait.CHOOSES in traits_of(ours.op) and not changes(ours.inputs, theirs.inputs).is_same:
        return ours.draw.state != theirs.draw.state  # other scores explain as much as another kernel would
    dtypes = [[slot.sketch.dtype for slot in event.outputs.values()] for event in (ours, theirs)]
    return ours.draw.state != theirs.draw.state or not is_one_generator or dtypes[0] != dtypes[1]


class Forward:
    def __init__(self, tally: Tally, setups: Setups, choices: Choices, *, is_one_generator: bool) -> None:
        self._tally, self._setups, self._choices = tally, setups, choices
        self._is_one_generator = is_one_generator
        self.outside = Scope()
        self.running: list[Scope] = []
        self.finished: dict[str, Scope] = {}  # by path, for the backward pass

    def begin_step(self) -> None:
        self.running.clear()
        self.finished.clear()

    def enter(self, ours: Sketched, theirs: Sketched, given: Changes) -> None:
        if not ours.caller:
            self.running.clear()  # of calls that raised
        self._return_to(ours.caller)
        caller = self.running[-1] if self.running else None
        scope = Scope(ours, eps=max(given.eps, eps_of(ours.rounds_to), eps_of(theirs.rounds_to)))
        if ours.is_opaque and theirs.is_opaque:
            scope.traits = scope.unseen = _ALL_TRAITS
        arguments = [change for change in given.paired if change.role is not Role.WEIGHT]
        if caller:
            caller.has_called = True
            self._hand_over(caller, arguments, ours.place)
        for change in arguments:
            scope.take(change)
        self._take_weights(scope, (ours, theirs), given)
        if given.has_unpaired or given.reshaped or not arguments:
            around = caller or self.outside
            scope.level, scope.eps = max(scope.level, around.level), max(scope.eps, around.eps)
        if given.reshaped and not caller:
            scope.taint()
        self.running.append(scope)

    def _return_to(self, path: str) -> Scope | None:
        """Drop the calls that a running module has made and that never returned."""
        for depth, scope in reversed(list(enumerate(self.running))):
            if scope.event and scope.event.place == path:
                del self.running[depth + 1 :]
                return scope
        return None

    def _hand_over(self, scope: Scope, tensors: list[Change], receiver: str) -> None:
        """Judge what a module has made for another call."""
        for change in tensors:
            if change.role is Role.KEPT:
                scope.take(change)
        reading = worst([scope.reading(change) for change in tensors if not change.is_same])
        if reading and reading.is_beyond and scope.event:
            self._tally.blame(scope.suspect or scope.event, reading, seen_at=receiver)
        for change in tensors:
            scope.take(change)
        scope.suspect = None

    def _take_weights(self, scope: Scope, events: tuple[Sketched, Sketched], given: Changes) -> None:
        assert scope.event
        weights = [change for change in given.paired if change.role is Role.WEIGHT]
        self._setups.see_weights(scope.event.place, events, weights, self._tally.step)
        scope.level, scope.has_weights = max(scope.level, pooled(weights)), scope.has_weights or bool(weights)

    def leave(self, ours: Sketched, theirs: Sketched, given: Changes, made: Changes, *, keeps_shapes: bool) -> None:
        if (scope := self._return_to(ours.place)) is None:
            self._tally.not_judged += 1
            return
        self._take_weights(scope, (ours, theirs), given)
        self._see_lone_draws(scope, ours, theirs)
        buffers = [change for change in made.paired if change.role is Role.WEIGHT]
        made = made._replace(
            paired=[change for change in made.paired if change.role is not Role.WEIGHT],
            reshaped=[label for label in made.reshaped if ours.outputs[label].role is not Role.WEIGHT],
        )
        readings = [scope.reading(change) for change in made.paired]
        if buffers:
            self._setups.see_buffers((ours, theirs), buffers)
            error = pooled(buffers, scope.rms * math.sqrt(max(change.size for change in buffers)))  # a mean cancels
            readings.append(Reading(error, scope.drift, limits.limit(scope.drift, Trait.AMPLIFIES), "buffer"))
        reading = worst(readings)
        if made.reshaped and not scope.is_tainted and (keeps_shapes or not ours.caller):
            shapes = [list(event.outputs[made.reshaped[0]].shape) for event in (ours, theirs)]
            reason = f"its result has the shape {shapes[0]} in the first run, and {shapes[1]} in the second"
            self._tally.blame(ours, Reading(1, scope.drift, limits.limit(0), symptom=Symptom.SHAPE), reason=reason)
        elif reading and reading.is_beyond:
            self._tally.blame(scope.suspect or ours, reading)
        if reading:
            self._tally.count(ours, reading)
        elif ours.outputs or theirs.outputs:
            self._tally.not_judged += 1
        self.running.pop()
        caller = self.running[-1] if self.running else self.outside
        for change in made.paired:
            if change.size < limits.FEW and change.norm and len(made.paired) == 1:
                scope.cancellation = max(scope.cancellation, scope.rms / change.rms)
            caller.take(change)
        if made.reshaped and scope.is_tainted:
            caller.taint()
        if not self.running:
            self._tally.note_step(results=made.error)
        scope.error = made.error
        self._finish(ours.place, scope)

    def _finish(self, path: str, scope: Scope) -> None:
        if earlier := self.finished.get(path):
            scope.level, scope.eps = max(scope.level, earlier.level), max(scope.eps, earlier.eps)
            scope.error = max(scope.error, earlier.error)
            scope.cancellation = max(scope.cancellation, earlier.cancellation)
            scope.traits, scope.unseen = scope.traits | earlier.traits, scope.unseen | earlier.unseen
        self.finished[path] = scope

    def _see_lone_draws(self, scope: Scope, ours: Sketched, theirs: Sketched) -> None:
        """Compiled code draws in its own way."""
        scope.drew.update(side for side, event in enumerate((ours, theirs)) if event.draw)
        is_same = ours.draw and not draws_differ(ours, theirs, is_one_generator=self._is_one_generator) and theirs.draw
        if len(scope.drew) == 2 and not is_same:
            self._choices.drawn(ours, theirs, None)
            scope.taint()

    def mention(self, side: int, event: Sketched, rounding: float) -> None:
        """Allow for the roundings of an op of one run. `rounding` is that of the matrix units."""
        scope = self.running[-1]
        scope.eps = max(scope.eps, rounding)
        if event.rounds_to:  # a cast that only one run makes is what the diff is there to find
            scope.casts.add((side, event.rounds_to))
            if (1 - side, event.rounds_to) in scope.casts:
                scope.eps = max(scope.eps, eps_of(event.rounds_to))
                scope.traits |= Trait.NONE if eps_of(event.rounds_to) else Trait.JUMPS

    def lone_op(self, side: int, event: Sketched) -> None:
        scope = self.running[-1]
        if event.draw:
            scope.drew.add(side)
            if len(scope.drew) == 2:
                self._choices.drawn(event, event, None)
                scope.taint()
        if any(slot.role is Role.KEPT and not slot.sketch.is_discrete for slot in event.inputs.values()):
            scope.level = max(scope.level, self.outside.level)

    def op(self, ours: Sketched, theirs: Sketched, given: Changes, made: Changes) -> None:
        scope, traits = self.running[-1], traits_of(ours.op)
        for change in given.paired:
            if change.role is Role.KEPT or (change.role is Role.WEIGHT and len(ours.inputs[change.label].shape) > 1):
                scope.take(change)
        is_beyond = any(change.error > scope.allowed(change) for change in made.paired)
        discrete = next((change for change in made.paired if change.is_discrete and change.error), None)
        floats = [change for change in given.paired if not change.is_discrete]
        if draws_differ(ours, theirs, is_one_generator=self._is_one_generator) and (is_beyond or not made.paired):
            self._hand_over(scope, floats, ours.id)
            self._choices.drawn(ours, theirs, discrete and discrete.label)
            scope.taint()
        elif Trait.RECEIVES in traits:  # what comes back may hold the fault of another process
            self._hand_over(scope, floats, ours.id)
            for change in made.paired:
                scope.take(change)
            if not made.paired and not handling_of(ours.op).is_waited_for:
                scope.taint()
        elif scope.is_tainted:
            return
        elif discrete and floats and (Trait.CHOOSES in traits or not all(change.is_same for change in floats)):
            self._choose(scope, ours, theirs, given, made, discrete)
        elif is_beyond and all(change.error <= scope.allowed(change) for change in given.paired):
            scope.suspect = ours
        # What it writes into an argument or a cache leaves the module, as a result does.
        if written := [change._replace(role=Role.MADE) for change in made.paired if change.role is Role.KEPT]:
            self._hand_over(scope, written, "")

    def _choose(
        self, scope: Scope, ours: Sketched, theirs: Sketched, given: Changes, made: Changes, discrete: Change
    ) -> None:
        """Numbers have become a choice or a mask, which differs."""
        floats = [change for change in given.paired if not change.is_discrete]
        if Trait.CHOOSES in traits_of(ours.op):
            self._hand_over(scope, floats, ours.id)
            self._choices.judge(ours, theirs, given, made, discrete)
            scope.taint()
        elif math.sqrt(share_changed(ours, theirs, discrete)) > limits.crossings(scope.drift, discrete.size):
            scope.suspect = ours
        else:  # its trait allows for the elements that crossed
            self._choices.picked(ours, theirs, discrete.label, floats[0])
