"""What two runs were given that differs: their weights, their data or their random numbers."""

from collections import deque
from typing import Literal

from msgspec.structs import replace

from golden.judge.drift import limits
from golden.judge.drift.findings import SetupChange
from golden.judge.drift.measure import NOISE, Change, Changes, pooled
from golden.model.events import Sketched

_ROUNDINGS = 1.0  # of the coarser dtype, which one cast stays well within
_INITIALISATION = 10 * NOISE  # two machines compute the same initial weights to about this
_BEYOND_TRAINING = 0.5  # where a recording begins late, weights have drifted already
_MOST_WEIGHTS = 100_000  # a program without modules names its weights anew in each call
_OPTIMIZERS = 4  # whose latest steps are remembered

Errors = dict[tuple[int, bytes], float]  # of a weight, by a side and its digest there


class Setups:
    def __init__(self) -> None:
        self._found: dict[str, SetupChange] = {}
        self._weights: dict[str, Errors] = {}  # by name, as each was last seen
        self._updates: deque[Errors] = deque(maxlen=_OPTIMIZERS)
        self._trained_drift = 0.0
        self.has_gradients = False
        self.begins_late = False

    def add(self, kind: Literal["weights", "data", "seed", "draws"], name: str, step: int, error: float) -> None:
        earlier = self._found.get(kind)
        change = replace(earlier, count=earlier.count + 1) if earlier else SetupChange(kind, name, step, error)
        self._found[kind] = change

    def see_update(self, ours: Sketched, theirs: Sketched, made: Changes) -> None:
        errors: Errors = {}
        for change in made.paired:
            for key in enumerate(event.outputs[change.label].sketch.digest for event in (ours, theirs)):
                errors[key] = max(errors.get(key, 0.0), change.error)
        self._updates.append(errors)
        self._trained_drift = max(self._trained_drift, pooled(made.paired))

    def see_buffers(self, events: tuple[Sketched, Sketched], written: list[Change]) -> None:
        for change in written:
            keys = enumerate(event.outputs[change.label].sketch.digest for event in events)
            self._weights[events[0].place + change.label] = dict.fromkeys(keys, change.error)

    def see_weights(self, owner: str, events: tuple[Sketched, Sketched], weights: list[Change], step: int) -> None:
        """A weight that either run has kept since it was last seen must have the error that it had then."""
        for change in weights:
            name = owner + change.label
            keys = list(enumerate(event.inputs[change.label].sketch.digest for event in events))
            last = self._weights.get(name)
            if last is not None or len(self._weights) < _MOST_WEIGHTS:
                self._weights[name] = dict.fromkeys(keys, change.error)
            if change.is_same:
                continue
            if known := [errors[key] for errors in (last or {}, *self._updates) for key in keys if key in errors]:
                is_other = change.error > limits.limit(max(known) + change.eps)
            else:
                is_other = self._is_other_at_first(change, weights)
            if is_other:
                self.add("weights", name, step, change.error)

    def _is_other_at_first(self, change: Change, weights: list[Change]) -> bool:
        if self.begins_late:
            return change.error > _BEYOND_TRAINING
        if self._updates:  # it may be an average of trained ones
            return min(change.error, pooled(weights)) > limits.limit(self._trained_drift + change.eps)
        return not self.has_gradients and change.error > _ROUNDINGS * change.eps + _INITIALISATION

    def forget_weights(self) -> None:
        """Those that ops used before any module ran may since have been loaded from a checkpoint."""
        self._found.pop("weights", None)

    @property
    def found(self) -> list[SetupChange]:
        return list(self._found.values())
