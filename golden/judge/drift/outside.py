"""Judges what a program does outside any module: its data, its loss, its sampling and its optimizer."""

import math

import numpy as np

from golden.judge.drift import limits
from golden.judge.drift.choices import Choices, share_changed
from golden.judge.drift.forward import draws_differ
from golden.judge.drift.measure import NOISE, UNRELATED, Change, Changes, pooled
from golden.judge.drift.scopes import Scope, worst
from golden.judge.drift.setups import Setups
from golden.judge.drift.tally import Key, Reading, Tally, key_of
from golden.judge.symptom import Symptom
from golden.model.events import PICKED, Role, Sketched
from golden.ops.drift import Trait, traits_of
from golden.ops.lookup import row_of
from golden.ops.spec import Rounding, Sum

_NOISY_GRADIENT = 0.1  # an error from which a gradient is taken for one that is zero but for rounding
_SHORTEST_STRIDE = 0.7
_LEAST_UPDATE_ERROR = 0.02  # Adam takes a whole step for any gradient, however small


class Outside:
    def __init__(self, scope: Scope, tally: Tally, setups: Setups, choices: Choices, *, is_one_generator: bool) -> None:
        self._scope, self._tally, self._setups, self._choices = scope, tally, setups, choices
        self._is_one_generator = is_one_generator
        self.finished: dict[Key, Scope] = {}  # for the backward pass
        self.last: Scope | None = None  # that of the latest op
        self.has_gradients = False  # in this step. They come from no call, and may hold only noise.
        self.has_lone_ops = False  # since a module was last called
        self._has_modules = self._has_drawn = False
        self._gradient_drift = 0.0  # the largest so far, since an optimizer remembers

    def begin_step(self) -> None:
        self.finished.clear()
        self.has_gradients = self._has_drawn = False

    def is_fed_a_choice(self, ours: Sketched, theirs: Sketched, given: Changes) -> bool:
        """Check what the program gives to a module. True where that follows from a choice which differed."""
        if not self._has_modules:
            self._has_modules = True
            self._setups.forget_weights()
        arguments = (change for change in given.paired if change.role is not Role.WEIGHT)
        other = [(change.label, change.error) for change in arguments if self._is_other_data(change)]
        other += [(label, UNRELATED) for label in given.reshaped if ours.inputs[label].role is not Role.WEIGHT]
        is_pending, self._choices.is_pending, self.has_lone_ops = self._choices.is_pending, False, False
        if other and is_pending:
            self._choices.fed_back(ours, theirs, other[0][0])
            return True
        if other:
            self._setups.add("data", f"argument {other[0][0]} of {ours.place}", self._tally.step, other[0][1])
        return False

    def _is_other_data(self, change: Change) -> bool:
        if change.is_discrete:
            return bool(change.error)
        return change.error > limits.limit(self._scope.level + max(self._scope.eps, change.eps), Trait.AMPLIFIES)

    def op(self, ours: Sketched, theirs: Sketched, given: Changes, made: Changes, rounding: float) -> None:
        traits = traits_of(ours.op)
        self._check_data(ours, theirs, given, made)
        scope = self.last = self._scope_of(ours, given, made, rounding)
        results = [change for change in made.paired if change.label != PICKED]
        reading = worst([_reading(ours, scope, given, change) for change in results])
        if reading is None or Trait.LITERAL in traits or Trait.RECEIVES in traits:
            self._tally.not_judged += bool(made.reshaped)
            self._scope.level = max(self._scope.level, made.error if Trait.RECEIVES in traits else 0)
            return
        discrete = next((change for change in results if change.is_discrete and change.error), None)
        is_explained = False
        if draws_differ(ours, theirs, is_one_generator=self._is_one_generator) and (discrete or reading.is_beyond):
            self._choices.drawn(ours, theirs, discrete and discrete.label)
            is_explained = self._has_drawn = True
        elif discrete and given.paired and not given.paired[0].is_discrete:
            is_explained = self._is_choice(ours, theirs, given, made, discrete)
        if is_explained:
            scope.taint()
            reading = reading._replace(allowed=math.inf)
        elif reading.is_beyond:
            self._tally.blame(ours, reading)
        self._tally.count(ours, reading)
        self._remember(ours, scope, results)

    def _remember(self, event: Sketched, scope: Scope, results: list[Change]) -> None:
        for change in results:
            if change.size < limits.FEW and change.norm:
                scope.cancellation = max(scope.cancellation, scope.rms / change.rms)
            if not scope.is_tainted and not self.has_gradients and not change.is_discrete:
                self._scope.take(change)
                self._tally.note_step(results=change.error if not self._has_modules else 0)
        earlier = self.finished.get(key_of(event))
        if earlier is None or scope.drift * scope.cancellation > earlier.drift * earlier.cancellation:
            self.finished[key_of(event)] = scope

    def _check_data(self, event: Sketched, theirs: Sketched, given: Changes, made: Changes) -> None:
        step, is_literal = self._tally.step, Trait.LITERAL in traits_of(event.op) and not given.paired
        if self._choices.is_pending or self.has_gradients:
            return
        for change in made.paired if is_literal else given.paired:
            is_outside = is_literal or change.role is Role.UNSEEN or (self.has_lone_ops and not self._has_drawn)
            if change.role is Role.WEIGHT:
                if not self._has_modules:
                    self._setups.see_weights(f"{event.id}, argument ", (event, theirs), [change], step)
            elif (is_outside or (change.is_discrete and self._has_modules)) and self._is_other_data(change):
                name = event.id if is_literal else f"argument {change.label} of {event.id}"
                self._setups.add("data", name, step, change.error)

    def _scope_of(self, event: Sketched, given: Changes, made: Changes, rounding: float) -> Scope:
        """An op has no module round it to dilute a chance growth, so it gets the limit of one that amplifies."""
        traits = traits_of(event.op)
        jumps = Trait.JUMPS if Trait.DIVIDES in traits and len(given.paired) > 1 else Trait.NONE
        scope = Scope(event, eps=max(rounding, made.eps), traits=traits | jumps | Trait.AMPLIFIES)
        for change in given.paired:
            scope.take(change)
        if given.has_unpaired or any(change.is_masked for change in given.paired):
            scope.level = max(scope.level, self._scope.level)
        if Trait.AMPLIFIES in traits and scope.level:
            scope.level = min(scope.level * max(scope.rms, 1), max(scope.level, UNRELATED / 2))
        if given.reshaped:
            scope.taint()
        return scope

    def _is_choice(self, ours: Sketched, theirs: Sketched, given: Changes, made: Changes, discrete: Change) -> bool:
        """Whether a discrete result that differs is a choice, and has been judged as one."""
        scores = given.paired[0]
        if Trait.CHOOSES in traits_of(ours.op):
            self._choices.judge(ours, theirs, given, made, discrete)
            return True
        most = limits.crossings(given.error + given.eps, discrete.size)
        if is_right := not given.is_same and math.sqrt(share_changed(ours, theirs, discrete)) <= most:
            self._choices.picked(ours, theirs, discrete.label, scores)
        return is_right

    def update(self, ours: Sketched, theirs: Sketched, given: Changes, made: Changes) -> None:
        """Judge an optimizer's step as a whole, by how far it moved all the weights."""
        before = {change.label: change for change in given.paired}
        gradients = {change.label: before[key] for change in made.paired if (key := f"grad.{change.label}") in before}
        self._gradient_drift = max(self._gradient_drift, pooled(gradients.values()))
        self._tally.note_step(weights=pooled(made.paired))
        self._setups.see_update(ours, theirs, made)
        labels = [label for label, change in gradients.items() if change.error < _NOISY_GRADIENT and label in before]
        if not labels:
            self._tally.not_judged += bool(gradients)
            return
        moves = [[_move(event, label) for label in labels] for event in (ours, theirs)]
        first, second = map(np.concatenate, moves)
        size = max(float(np.linalg.norm(first)), float(np.linalg.norm(second)))
        weights = [before[label] for label in labels]
        rounding = math.hypot(*(change.eps * change.norm for change in weights)) / size if size else 0.0
        drift = self._gradient_drift + pooled(weights)
        allowed = limits.crossings(drift + NOISE, 2**62) + rounding + (_LEAST_UPDATE_ERROR if drift else 0)
        reading = Reading(float(np.linalg.norm(first - second)) / size if size else 0.0, drift + NOISE, allowed, "step")
        if not reading.is_beyond:
            alone = (_stride_reading(weight, a, b, reading.drift) for weight, a, b in zip(weights, *moves, strict=True))
            reading = next((each for each in alone if each.is_beyond), reading)
        if any(change.is_wilder for change in made.paired) and not any(change.is_wilder for change in given.paired):
            reading = reading._replace(error=UNRELATED, allowed=limits.limit(0), symptom=Symptom.NONFINITE)
        if reading.is_beyond:
            self._tally.blame(ours, reading)
        self._tally.count(ours, reading)


def _stride_reading(weight: Change, first: np.ndarray, second: np.ndarray, drift: float) -> Reading:
    """One weight may move in another direction where its gradient is near zero, but it moves about as far."""
    shorter, longer = sorted(float(np.linalg.norm(move)) for move in (first, second))
    error, rounding = (1 - shorter / longer, weight.eps * weight.norm / longer) if longer else (0.0, 0.0)
    return Reading(error, drift, _SHORTEST_STRIDE + rounding + limits.limit(drift), f"step for weight {weight.label}")


def _move(update: Sketched, label: str) -> np.ndarray:
    """The sketch of how one weight moved, since sketches are linear."""
    before, after = update.inputs[label].sketch.numbers, update.outputs[label].sketch.numbers
    return after.astype(np.float64) - before if len(before) == len(after) else after


def _reading(event: Sketched, scope: Scope, given: Changes, change: Change) -> Reading:
    """An op's error is measured against the size that its result would have if nothing had cancelled."""
    row, scale = row_of(event.op), 0.0
    if row.sums is Sum.REDUCED or row.product:
        scale = min(max((each.norm for each in given.paired), default=0), scope.rms * 8 * math.sqrt(change.size))
    elif row.rounding is not Rounding.EXACT or not given.is_same:
        scale = scope.rms * math.sqrt(change.size)
    reading = scope.reading(change)
    # The bound keeps a call in sight that rightly makes its result small, as a product with a small number does.
    return reading._replace(error=min(reading.error, change.against(min(scale, 1e3 * change.norm or scale))))
