"""What two runs were given that differs: their weights, their data or their seeds."""

from typing import Literal

from msgspec.structs import replace

from golden.judge.drift.findings import SetupChange
from golden.judge.drift.measure import NOISE, Change

_ROUNDINGS = 1.0  # of the coarser dtype, which one cast stays well within
_INITIALISATION = 10 * NOISE  # two machines compute the same initial weights to about this
_BEYOND_TRAINING = 0.5  # where a recording begins late, weights have drifted already
_MOST_WEIGHTS = 100_000  # a program without modules names its weights anew in each call


class Setups:
    def __init__(self) -> None:
        self._found: dict[str, SetupChange] = {}
        self._weights: set[str] = set()
        self.have_trained = False  # so that a weight which is seen for the first time may have drifted

    def add(self, kind: Literal["weights", "data", "seed"], name: str, step: int, error: float) -> None:
        earlier = self._found.get(kind)
        self._found[kind] = (
            replace(earlier, count=earlier.count + 1) if earlier else SetupChange(kind, name, step, error)
        )

    def see_weight(self, name: str, change: Change, step: int) -> None:
        if name in self._weights or self.have_trained or len(self._weights) == _MOST_WEIGHTS:
            return
        self._weights.add(name)
        if change.error > (_BEYOND_TRAINING if step else _ROUNDINGS * change.eps + _INITIALISATION):
            self.add("weights", name, step, change.error)

    def forget_weights(self) -> None:
        """Those that ops used before any module ran may since have been loaded from a checkpoint."""
        self._found.pop("weights", None)

    @property
    def found(self) -> list[SetupChange]:
        return list(self._found.values())
