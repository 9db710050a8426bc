"""Finds a weight that both runs use, and that gets a gradient in only one of them."""

from golden.judge.drift import limits
from golden.judge.drift.measure import UNRELATED, Slots
from golden.judge.drift.tally import Reading, Tally
from golden.model.events import Kind, Role, Sketched

_SIDES = ("first", "second")


class LostGradients:
    """It goes by the weights' names over a whole step, since a compiled module has those of the modules inside it."""

    def __init__(self, tally: Tally) -> None:
        self._tally = tally
        self._used: tuple[set[str], set[str]] = set(), set()
        self._reached: tuple[set[str], set[str]] = set(), set()
        self._suspects: dict[tuple[int, str], tuple[Sketched, int]] = {}  # by side and name, each with its moment

    def see(self, ours: Sketched | None, theirs: Sketched | None) -> None:
        for side, event in enumerate((ours, theirs)):
            if event is None or event.kind not in (Kind.ENTER, Kind.LEAVE):
                continue
            if not event.is_backward:
                self._used[side].update(_weights_among(event, event.inputs))
                continue
            for name, label in _weights_among(event, event.outputs).items():
                self._reached[side].add(name)
                if event.outputs[label].sketch.norm:
                    self._suspects.setdefault((side, name), (event, self._tally.moment))

    def settle(self, *, is_explained: bool) -> None:
        """At the end of a step. Another choice of experts explains it."""
        for (side, name), (event, moment) in () if is_explained else self._suspects.items():
            if name in self._used[1 - side] and name not in self._reached[1 - side]:
                reason = f"the weight {name} gets a gradient only in the {_SIDES[side]} run"
                fault = self._tally.blame(
                    event, Reading(UNRELATED, 0, limits.limit(0)), is_backward=True, reason=reason
                )
                fault.moment = moment
                break
        for names in (*self._used, *self._reached, self._suspects):
            names.clear()


def _weights_among(event: Sketched, slots: Slots) -> dict[str, str]:
    """Their labels by their names, without that of the outermost module's class."""
    path = event.place.partition(".")[2]
    return {(path + label).lstrip("."): label for label, slot in slots.items() if slot.role is Role.WEIGHT}
