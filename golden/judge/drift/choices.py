"""Where two runs chose differently, and whether drift explains that."""

from typing import Any

import numpy as np

from golden.judge.drift import limits
from golden.judge.drift.findings import Choice
from golden.judge.drift.measure import UNRELATED, Change, Changes
from golden.judge.drift.setups import Setups
from golden.judge.drift.tally import Reading, Tally
from golden.model.events import PICKED, Sketched
from golden.model.sketches import WIDTH
from golden.ops.drift import Trait, traits_of

_MOST_EXPERTS = 1024
_CHANCE_DRAWS = 3  # that may fall between the two runs' scores, however near those are


class Choices:
    def __init__(self, tally: Tally, setups: Setups) -> None:
        self._tally, self._setups = tally, setups
        self._found: dict[str, Choice] = {}
        self.is_pending = False  # a token, or a choice outside any module, has differed since the last outermost call

    @property
    def found(self) -> list[Choice]:
        """Choices on the way to a token are left out, and so are draws that led to nothing."""
        hidden = {"choice"} if "token" in self._found else set()
        hidden |= set() if self._setups.found else {"draw"}
        return [choice for kind, choice in self._found.items() if kind not in hidden]

    def judge(self, ours: Sketched, theirs: Sketched, given: Changes, made: Changes, chosen: Change) -> None:
        """An op has chosen otherwise. It is at fault unless the difference between its scores explains that."""
        scores = given.paired[0]
        if ours.draw:
            most = 0 if scores.is_same else _CHANCE_DRAWS + chosen.size * limits.limit(scores.error, Trait.AMPLIFIES)
            is_right = share_changed(ours, theirs, chosen) * chosen.size <= most
        else:
            picks = _picks_reading(given, made)
            is_right = not (picks and picks.is_beyond)
        if not is_right:
            reason = "it made another choice, which the difference between its scores does not explain"
            self._tally.blame(ours, Reading(UNRELATED, scores.error + scores.eps, limits.limit(0)), reason=reason)
        self.picked(ours, theirs, chosen.label, scores)

    def picked(self, ours: Sketched, theirs: Sketched, label: str, scores: Change | None) -> None:
        """Note a result of rounding, or of an earlier fault."""
        if not (what := _difference(ours, theirs, label)):
            return
        cause, why = self._earlier_cause() or ("rounding", _near_tie(ours, theirs, label, scores))
        self._add(_kind(ours), ours, what, cause, why)

    def drawn(self, ours: Sketched, theirs: Sketched, label: str | None) -> None:
        """Note a result of other random numbers."""
        kind = _kind(ours) if Trait.CHOOSES in traits_of(ours.op) else "mask" if ours.module else "draw"
        why = "The runs drew other random numbers, as other devices and other implementations do."
        why += " Turn dropout off to compare them." if kind == "mask" else ""
        if ours.draw and theirs.draw and ours.draw.seed != theirs.draw.seed:
            why = "The runs have other seeds. Give both the same, as --seed does."
            if kind != "draw":
                self._setups.add("seed", ours.id, self._tally.step, 1.0)
        elif kind == "mask":  # it hides nearly all that follows, so such a run must not pass
            self._setups.add("draws", ours.id, self._tally.step, 1.0)
        self._add(kind, ours, (label and _difference(ours, theirs, label)) or "other draws", "draws", why)

    def fed_back(self, ours: Sketched, theirs: Sketched, label: str) -> None:
        """Name the token that a module is given, where no single op chose it."""
        if earlier := self._found.get("choice"):
            what = _difference(ours, theirs, label, among="inputs") or earlier.what
            self._add("token", ours, what, earlier.cause, earlier.why)

    def _earlier_cause(self) -> tuple[str, str] | None:
        if setups := self._setups.found:
            return "setup", f"The runs' other {setups[0].noun} explain it."
        if faults := self._tally.faults:
            return "fault", f"The fault in {faults[0].event.module or faults[0].event.id} explains it."
        if any(choice.cause == "draws" and kind != "draw" for kind, choice in self._found.items()):
            return "draws", "The other random numbers that the runs drew before it explain it."
        return None

    def _add(self, kind: Any, event: Sketched, what: str, cause: Any, why: str) -> None:
        self.is_pending = self.is_pending or kind == "token" or (not event.caller and kind != "draw")
        self._found.setdefault(kind, Choice(kind, event.id, event.module, self._tally.step, what, cause, why))


def _kind(event: Sketched) -> str:
    traits = traits_of(event.op)
    if Trait.CHOOSES not in traits:
        return "mask" if event.caller else "choice"
    scores = next(iter(event.inputs.values()), None)
    if event.caller and scores and scores.shape and scores.shape[-1] <= _MOST_EXPERTS and not event.draw:
        return "expert"
    return "token" if Trait.PICKS_ONE in traits else "choice"


def share_changed(ours: Sketched, theirs: Sketched, change: Change) -> float:
    """Of a discrete result's elements. For one that is not kept whole it is an estimate, which suits a mask."""
    first, second = ours.outputs[change.label].sketch, theirs.outputs[change.label].sketch
    if first.is_whole:
        return float((first.numbers != second.numbers).mean())
    distance = float(np.linalg.norm(first.numbers - second.numbers))
    return distance**2 / max(change.size, first.norm**2)


def _picks_reading(given: Changes, made: Changes) -> Reading | None:
    """Right choices from nearly equal scores pick nearly equal scores, whichever of them each takes."""
    picked = next((change for change in made.paired if change.label == PICKED), None)
    if picked is None or not given.paired:
        return None
    scores = given.paired[0]
    drift = 0.0 if scores.is_same else scores.error + scores.eps
    error = picked.against(scores.rms * picked.size**0.5)
    return Reading(error, drift + scores.eps, limits.limit(drift, Trait.AMPLIFIES), "choice")


def _difference(ours: Sketched, theirs: Sketched, label: str, among: str = "outputs") -> str:
    """Empty where the two chose the same in another order."""
    slots = [getattr(event, among)[label] for event in (ours, theirs)]
    if not all(slot.sketch.is_whole for slot in slots) or slots[0].sketch.size != slots[1].sketch.size:
        return "other values, too many to keep"
    first, second = (slot.sketch.numbers for slot in slots)
    shape = slots[0].shape if np.prod(slots[0].shape) == len(first) else (len(first),)
    if _kind(ours) == "expert" and len(shape) > 1:
        first, second = (np.sort(values.reshape(shape)).reshape(-1) for values in (first, second))
    if not len(places := np.flatnonzero(first != second)):
        return ""
    text = f"{first[places[0]]} in the first run and {second[places[0]]} in the second"
    if len(first) == 1:
        return text
    position = ", ".join(map(str, np.unravel_index(places[0], shape)))
    return f"{text}, at [{position}]; {len(places):,} of {len(first):,} differ"


def _near_tie(ours: Sketched, theirs: Sketched, label: str, scores: Change | None) -> str:
    if scores is None or scores.is_same:
        return "It is a tie: both runs had the same scores, and either choice is right."
    drift = f"The scores differ by {scores.error:.2g}, which rounding explains"
    if ours.draw:
        return f"It is a near tie. {drift}, and the same draw fell between them."
    picks = [event.outputs[PICKED].sketch for event in (ours, theirs) if PICKED in event.outputs]
    first, second = ours.outputs[label].sketch, theirs.outputs[label].sketch
    if len(picks) < 2 or not picks[0].size == picks[1].size == first.size == second.size <= WIDTH:
        return f"It is a near tie. {drift}."
    at = int(np.argmax(first.numbers != second.numbers))
    return f"It is a near tie. {drift}, and those chosen are {picks[0].numbers[at]:.6g} and {picks[1].numbers[at]:.6g}."
