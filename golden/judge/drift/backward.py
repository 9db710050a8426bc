"""Judges backward passes. There the cotangents are what a call is given, beside the drift of its forward pass."""

from collections import defaultdict
from collections.abc import Iterator

from msgspec.structs import replace

from golden.judge.drift import limits
from golden.judge.drift.forward import Forward
from golden.judge.drift.measure import Change, Changes, changes, pooled
from golden.judge.drift.scopes import Scope, worst
from golden.judge.drift.tally import Fault, Reading, Tally
from golden.judge.symptom import Symptom
from golden.model.events import Role, Sketched, is_inner
from golden.ops.drift import Trait, traits_of

_HIDDEN_GROWTH = 3  # of the drift in a compiled backward pass, which runs through the whole depth again
_WIDEST_ROW = 1024  # of a weight that is taken for a table, whose rows each sum a part of the batch


class Backward:
    def __init__(self, tally: Tally, forward: Forward, opaque: set[str]) -> None:
        """`opaque` gains the paths of the modules in which some run has compiled code."""
        self._tally, self._forward, self._opaque = tally, forward, opaque
        self._level = 0.0  # the largest error of a gradient in this step
        self._summed: float | None = None  # the same for those of weights, since an optimizer last took them
        self._suspects: dict[str, Sketched] = {}  # by module
        self._between: Fault | None = None  # the last fault that lay between two modules

    def begin_step(self) -> None:
        self._level, self._between = 0.0, None
        self._suspects.clear()

    def module(self, event: Sketched, given: Changes, made: Changes) -> None:
        if (scope := self._forward.finished.get(event.place)) is None:
            self._tally.not_judged += 1
            return
        self._receive(event, given)
        level = self._level if scope.has_called or not given.paired or given.has_unpaired else given.error
        suspect = self._suspects.pop(event.place, None)
        if (
            not scope.has_called and not scope.has_weights
        ):  # an activation's slope follows the absolute error of its input
            scope.traits |= Trait.AMPLIFIES
        made = self._judge_compiled(event, scope, made)
        self._judge(event, scope, level, given, made, suspect or event)
        if suspect and all(change.role is Role.WEIGHT for change in made.paired):  # so it can only show further on
            self._suspects[event.caller] = suspect

    def _judge_compiled(self, event: Sketched, scope: Scope, made: Changes) -> Changes:
        """Judge the weights of each compiled module as one. Returns the gradients that are this module's own."""
        own, compiled = [], defaultdict[str, list[Change]](list)
        for change in made.paired:
            holder = (event.place + change.label).rpartition(".")[0] if change.label.startswith(".") else None
            if holder and (path := self._compiled_round(holder)):
                compiled[path].append(change)
            elif not is_inner(change.label) or not scope.has_called:
                own.append(change)
        for path, weights in compiled.items():
            inner = self._forward.finished[path]
            assert inner.event
            reading, at = _compiled_reading(inner, self._level, weights), inner.event.sequel(is_backward=True)
            self._note_weights(reading, weights, self._level)
            if reading.is_beyond:
                self._tally.blame(at, reading, is_backward=True)
            self._tally.count(at, reading)
        return made._replace(paired=own)

    def _compiled_round(self, path: str) -> str | None:
        """The nearest module round this one that both runs have called, if either has compiled it."""
        while path and path not in self._forward.finished:
            path = path.rpartition(".")[0]
        return path if path in self._opaque else None

    def _note_weights(self, reading: Reading, weights: list[Change], level: float) -> None:
        self._tally.note_step(gradients=reading.error)
        self._summed = max(self._summed or 0.0, pooled(weights), level)

    def hand_over(self, update: Sketched, given: Changes) -> None:
        """Judge the gradients that an optimizer takes, which autograd has added up since their backward passes."""
        level, self._summed = self._summed, None
        gradients = [change for change in given.paired if change.label.startswith("grad.")]
        if level is not None and gradients:
            drift = max(level, self._level) + max(change.eps for change in gradients)
            reading = Reading(pooled(gradients), drift, limits.limit(drift, Trait.AMPLIFIES), "sum of gradients")
            if reading.is_beyond:
                self._tally.blame(update, reading)

    def lone_module(self, event: Sketched) -> None:
        """In the other run the module returned its input as it was, and so should leave its gradient alone."""
        passed_on = changes(event.inputs, event.outputs)
        if event.place in self._forward.finished and passed_on.error > limits.limit(self._level + passed_on.eps):
            self._suspects[event.caller] = event

    def op(self, event: Sketched, scope: Scope | None, given: Changes, made: Changes) -> None:
        """`scope` is the op's own, where it ran outside any module."""
        if scope:
            self._judge(event, scope, given.error, given, made, event)
            return
        if (scope := self._forward.finished.get(event.caller)) is None:
            return
        allowed = limits.limit(max(self._level, scope.drift))
        has_kinks = traits_of(event.op) & (Trait.KINKS | Trait.JUMPS)
        if has_kinks and all(each.error <= allowed + limits.crossings(scope.level, each.size) for each in made.paired):
            self._level = max(self._level, made.error)
        elif made.error > allowed >= given.error:
            self._suspects[event.caller] = event

    def _callers(self, event: Sketched) -> Iterator[Scope]:
        """From the innermost to the program itself."""
        seen = {event.place}
        while event.caller not in seen and (scope := self._forward.finished.get(event.caller)) and scope.event:
            yield scope
            seen.add(event.caller)
            event = scope.event
        yield self._forward.outside

    def _receive(self, event: Sketched, given: Changes) -> None:
        """Judge a module's cotangents, which the modules round it have made."""
        if (between := self._between) and between.event.module == event.place:
            self._between = None
            if given.error > between.reading.allowed:  # so it was there before this module's own pass began
                self._move_outward(between, event)
        if any(not change.is_same for change in given.paired):
            callers = list(self._callers(event))
            around = Scope(level=max(scope.level for scope in callers[:-1] or callers), eps=callers[0].eps)
            for scope in callers:
                around.traits |= scope.unseen & ~Trait.AMPLIFIES
            around.traits |= callers[0].traits & Trait.AMPLIFIES
            reading = worst([_reading(around, self._level, change, change.error) for change in given.paired])
            if reading and reading.is_beyond and callers[0].event:
                culprit = self._suspects.get(event.caller, callers[0].event)
                self._between = self._tally.blame(culprit, reading, is_backward=True, seen_at=event.place)
        self._suspects.pop(event.caller, None)
        self._level = max(self._level, given.error)

    def _move_outward(self, fault: Fault, event: Sketched) -> None:
        if caller := next(self._callers(event)).event:
            fault.event, fault.seen_at, self._between = self._suspects.get(event.caller, caller), event.place, fault

    def _judge(
        self, event: Sketched, scope: Scope, level: float, given: Changes, made: Changes, culprit: Sketched
    ) -> None:
        weights = [change for change in made.paired if change.role is Role.WEIGHT]
        others = [change for change in made.paired if change.role is not Role.WEIGHT]
        readings = [_reading(scope, level, change, change.error) for change in others]
        if weights:
            readings.append(_weights_reading(scope, level, weights, [*given.paired, *others]))
            self._note_weights(readings[-1], weights, level)
        if reading := worst(readings):
            if reading.is_beyond:
                self._tally.blame(culprit, reading, is_backward=True)
            self._tally.count(event, reading)
        self._level = max(self._level, *(change.error for change in others), 0.0)


def _reading(scope: Scope, level: float, change: Change, error: float, what: str = "gradient") -> Reading:
    """`scope` is the forward pass, and `level` the error of the cotangents."""
    drift = max(level, scope.level * scope.cancellation) + max(scope.eps, change.eps)
    allowed = limits.limit(drift, scope.traits, change.rows)
    if scope.traits & (Trait.KINKS | Trait.JUMPS):
        allowed += limits.crossings(scope.level, change.size)
    return Reading(error, drift, allowed, what, Symptom.NONFINITE if change.is_wilder else Symptom.VALUES)


def _weights_reading(scope: Scope, level: float, weights: list[Change], flowing: list[Change]) -> Reading:
    """Their gradients are sums over the batch, in which most may cancel and a few features may outweigh the rest."""
    error = pooled(weights, flowing[0].norm if flowing else 0.0)
    coarsest = max(weights, key=lambda change: (change.is_wilder, change.eps))
    sizes = [change.size for change in flowing or weights]
    summed = replace(scope, traits=scope.traits | Trait.AMPLIFIES)
    reading = _reading(summed, level, coarsest._replace(size=min(sizes)), error, "weights' gradient")
    if Trait.SUMS_NARROWLY not in scope.traits:
        return reading
    terms = max(sizes) / min(min(change.size for change in weights), _WIDEST_ROW)
    return reading._replace(allowed=reading.allowed + limits.narrow_sum(max(scope.eps, coarsest.eps), terms))


def _compiled_reading(scope: Scope, level: float, weights: list[Change]) -> Reading:
    """The drift inside compiled code shows only in its results, and its largest weight stands for its tensors."""
    inside = replace(scope, level=max(scope.level, _HIDDEN_GROWTH * scope.error), traits=scope.traits | Trait.AMPLIFIES)
    coarsest = max(weights, key=lambda change: (change.is_wilder, change.eps))
    largest = coarsest._replace(size=max(change.size for change in weights))
    reading = _reading(inside, level, largest, pooled(weights), "weights' gradient")
    if Trait.KINKS not in scope.traits:
        return reading
    return reading._replace(allowed=reading.allowed + limits.crossings(inside.level, largest.size))  # in many layers
