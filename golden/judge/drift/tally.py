"""What is kept while two runs are walked through: a row for each place, however long they are."""

from typing import NamedTuple

from msgspec import Struct, field
from msgspec.structs import asdict

from golden.judge.drift import limits
from golden.judge.drift.findings import StepDrift
from golden.judge.symptom import Symptom
from golden.model.events import Kind, Sketched

_MOST_STEPS = 256

Key = tuple[str, str]  # the first two parts of an id


def key_of(event: Sketched) -> Key:
    return event.name, event.place


class Reading(NamedTuple):
    """An error, beside the drift that went into it and the most that this explains."""

    error: float
    drift: float
    allowed: float
    what: str = "result"
    symptom: Symptom = Symptom.VALUES

    @property
    def excess(self) -> float:
        return self.error / self.allowed

    @property
    def is_beyond(self) -> bool:
        return self.error > self.allowed and not limits.hides_all(self.allowed)


Readings = dict[tuple[str, bool], tuple[Reading, int]]  # by path and direction, each with its step


class Fault(Struct):
    event: Sketched  # the call at fault: a module, or an op where one stands out
    reading: Reading
    step: int
    is_backward: bool
    moment: int  # counts the events before it
    seen_at: str = ""  # the module where it showed, if it lies between the calls of its own module
    last_op: Sketched | None = None  # the op at fault, or else the last that ran before the fault showed
    reason: str = ""  # where the figures do not say it


class Row(Struct):
    """All calls of one op or module at one place."""

    event: Sketched  # the first
    error: float = 0.0
    is_same: bool = True
    is_judged: bool = False
    has_backward: bool = False
    excess: float = 0.0  # the largest share of its limit that a call used
    only_in: int | None = None  # the side, where some call is in only one and nothing explains that
    lone: Sketched | None = None  # the first such call
    is_on_gradients: bool = False  # that call came between a backward pass and the end of its step


class _Steps(Struct):
    first: int
    last: int
    results: float = 0.0
    gradients: float = 0.0
    weights: float = 0.0


class Tally(Struct):
    step: int = 0
    moment: int = 0
    last_op: Sketched | None = None
    calls: int = 0
    not_judged: int = 0
    rows: dict[Key, Row] = field(default_factory=dict)
    faults: list[Fault] = field(default_factory=list)
    _nearest: Readings = field(default_factory=dict)
    _latest: Readings = field(default_factory=dict)
    _blamed: set[tuple[Key, bool]] = field(default_factory=set)
    _steps: list[_Steps] = field(default_factory=list)
    _stride: int = 1

    def row(self, event: Sketched) -> Row:
        key = key_of(event)
        return self.rows.get(key) or self.rows.setdefault(key, Row(event))

    def count(self, event: Sketched, reading: Reading) -> None:
        """Note a call that was held to a limit."""
        if limits.hides_all(reading.allowed):
            self.not_judged += 1
        else:
            self.calls += 1
            row = self.row(event)
            row.is_judged, row.excess = True, max(row.excess, reading.excess)
        if event.kind is not Kind.OP:
            self._note_module(event, reading)

    def _note_module(self, event: Sketched, reading: Reading) -> None:
        key, first = (event.place, event.is_backward), self.faults[0] if self.faults else None
        if key not in self._nearest or reading.excess > self._nearest[key][0].excess:
            self._nearest[key] = reading, self.step
        if first is None or (self.step, event.outer_call) == (first.step, first.event.outer_call):
            self._latest[key] = reading, self.step

    @property
    def modules(self) -> Readings:
        """Each module's call that came nearest to its limit, or else its call round the first fault."""
        return self._nearest | self._latest if self.faults else dict(self._nearest)

    def blame(
        self, event: Sketched, reading: Reading, *, is_backward: bool = False, seen_at: str = "", reason: str = ""
    ) -> Fault:
        """Keep the first fault of each row in each direction."""
        last_op = event if event.kind is Kind.OP else self.last_op
        fault = Fault(event, reading, self.step, is_backward, self.moment, seen_at, last_op, reason)
        if (key := (key_of(event), is_backward)) not in self._blamed:
            self._blamed.add(key)
            self.faults.append(fault)
        return fault

    def note_step(self, *, results: float = 0.0, gradients: float = 0.0, weights: float = 0.0) -> None:
        if not self._steps or not 0 <= self.step - self._steps[-1].first < self._stride:
            self._steps.append(_Steps(self.step, self.step))
        _absorb(self._steps[-1], _Steps(self.step, self.step, results, gradients, weights))
        if len(self._steps) > _MOST_STEPS:
            for earlier, later in zip(self._steps[::2], self._steps[1::2], strict=False):
                _absorb(earlier, later)
            self._steps, self._stride = self._steps[::2], 2 * self._stride

    @property
    def steps(self) -> list[StepDrift]:
        return [StepDrift(**asdict(steps)) for steps in self._steps]


def _absorb(earlier: _Steps, later: _Steps) -> None:
    earlier.last = later.last
    earlier.results = max(earlier.results, later.results)
    earlier.gradients = max(earlier.gradients, later.gradients)
    earlier.weights = max(earlier.weights, later.weights)
