"""Finds the first call that made a NaN or an inf, from the counts in its sketches."""

from typing import NamedTuple

from golden.judge.drift.measure import Slots
from golden.model.events import Kind, Sketched
from golden.ops.lookup import row_of
from golden.ops.spec import Rounding


class Made(NamedTuple):
    event: Sketched
    what: str  # "NaN in the output"
    sides: tuple[int, ...]
    step: int


def _among(slots: Slots) -> set[str]:
    sketches = [slot.sketch for slot in slots.values() if slot.sketch.wild]
    return {name for sketch in sketches for name, count in (("NaN", sketch.nans), ("inf", sketch.infs)) if count}


class Nonfinite:
    def __init__(self) -> None:
        self._given: dict[tuple[int, str], set[str]] = {}  # by side and path, to each module that is running
        self._in_both: Made | None = None
        self._in_one: Made | None = None

    @property
    def first(self) -> Made | None:
        """One that only one run made comes before an earlier one that both did."""
        return self._in_one or self._in_both

    def see(self, step: int, ours: Sketched | None, theirs: Sketched | None) -> None:
        if self._in_one:
            return
        events = [(side, event) for side, event in enumerate((ours, theirs)) if event]
        if not (made := [(side, event, what) for side, event in events if (what := self._made(side, event))]):
            return
        found = Made(made[0][1], made[0][2], tuple(side for side, *_ in made), step)
        if len(made) < len(events):
            self._in_one = found
        elif len(events) == 2 or "NaN" in found.what:  # an inf that one implementation alone has is likely a mask
            self._in_both = self._in_both or found

    def _made(self, side: int, event: Sketched) -> str:
        if event.kind is Kind.ENTER:
            self._given[side, event.place] = _among(event.inputs)
        if not (found := _among(event.outputs)):
            return ""
        given = _among(event.inputs)
        if event.kind is Kind.LEAVE and not event.is_backward:
            given |= self._given.get((side, event.place), set())
        elif event.kind is Kind.OP and row_of(event.op).rounding is Rounding.EXACT and not event.rounds_to:
            given.add("inf")  # it fills a mask
        if "NaN" in given or not found - given:
            return ""
        return f"{' and '.join(sorted(found - given))} in the {'gradient' if event.is_backward else 'output'}"
