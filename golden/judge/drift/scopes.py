"""What has entered a module so far, and so how much error its results may have."""

import math

from msgspec import Struct, field

from golden.judge.drift import limits
from golden.judge.drift.measure import UNRELATED, Change
from golden.judge.drift.tally import Reading
from golden.judge.symptom import Symptom
from golden.model.dtypes import FLOAT32_EPS
from golden.model.events import Sketched
from golden.ops.drift import Trait, traits_of


class Scope(Struct):
    """One call of a module that both runs have, or else the program outside any."""

    event: Sketched | None = None
    level: float = 0.0  # the largest error at its boundary, or at those of the modules that it has called
    eps: float = 0.0  # the coarsest rounding there
    error: float = 0.0  # that of its results
    rms: float = 0.0  # the largest typical size there
    size: int = 0  # the most elements there
    cancellation: float = 1.0  # by how much its result was smaller than that, where it has few elements
    traits: Trait = Trait.NONE  # of the ops that it has run itself
    unseen: Trait = Trait.NONE  # of those among them whose effect was not measured, in both runs
    has_weights: bool = False
    has_called: bool = False  # a module that both runs have
    suspect: Sketched | None = None  # the last op that took its error beyond the limit
    drew: set[int] = field(default_factory=set)  # the sides with a draw that has no partner
    casts: set[tuple[int, str]] = field(default_factory=set)  # by side, the narrower dtypes that it cast to

    @property
    def drift(self) -> float:
        return self.level + self.eps

    @property
    def is_tainted(self) -> bool:
        return self.level >= UNRELATED

    def taint(self) -> None:
        """After a discrete difference, nothing more can be said of this call."""
        self.level = max(self.level, UNRELATED)

    def allow_for(self, op: Sketched, *, is_measured: bool) -> None:
        """An op on integers alone has no drift to act on."""
        if not op.inputs or any(not slot.sketch.is_discrete for slot in op.inputs.values()):
            self.traits |= traits_of(op.op)
            self.unseen |= Trait.NONE if is_measured else traits_of(op.op)

    def take(self, change: Change) -> None:
        self.level, self.eps = max(self.level, change.error), max(self.eps, change.eps)
        self.rms, self.size = max(self.rms, change.rms), max(self.size, change.size)

    def _drift_for(self, change: Change) -> float:
        """A result that is smaller than the input may be a sum, whose rounding grows with its length."""
        summing = FLOAT32_EPS * math.sqrt(self.size / change.size) if change.size and change.eps else 0.0
        return self.level + max(self.eps, change.eps, summing)

    def allowed(self, change: Change) -> float:
        rows = change.rows / limits.GATED if self.has_called else change.rows
        allowed = limits.limit(self._drift_for(change), self.traits, rows)
        return allowed + limits.crossings(self.level, change.size) if Trait.JUMPS in self.traits else allowed

    def reading(self, change: Change) -> Reading:
        """For a tensor that the module has made. One that is small by chance or by selection has less to lose."""
        scale = self.rms * math.sqrt(change.size)
        if change.size >= limits.FEW:
            scale = 0.0 if self.has_weights or self.has_called else scale / limits.SELECTED
        symptom = Symptom.NONFINITE if change.is_wilder else Symptom.VALUES
        return Reading(change.against(scale), self._drift_for(change), self.allowed(change), "result", symptom)


def worst(readings: list[Reading]) -> Reading | None:
    return max(readings, key=lambda reading: (reading.is_beyond, reading.excess), default=None)
