"""Turns a walk through two runs into results: one for all calls of an op or a module at one place."""

from collections.abc import Iterator

from msgspec import Struct
from msgspec.structs import replace

from golden.judge.drift import limits
from golden.judge.drift.findings import Drift, ModuleDrift
from golden.judge.drift.tally import Fault, Key, Reading, Row, key_of
from golden.judge.drift.walk import FirstChange, Walk
from golden.judge.finding import IDENTICAL, Finding
from golden.judge.policy import Policy
from golden.judge.result import Result
from golden.judge.rules.load import Rule, Rules
from golden.judge.symptom import Symptom
from golden.model.events import Kind, Sketched
from golden.model.labels import Label
from golden.model.records import Call, Environment, Verdict
from golden.ops.lookup import row_of
from golden.ops.spec import Rounding
from golden.ops.unrecorded import COMPILE_OP

_TOLERANT = "--tolerant judges each module by its results alone"
_NO_BOUNDARY = "only one run compiles this function. Compile it in both or neither, or use `golden check` on that run"


class Verdicts(Struct, dict=True):
    walk: Walk
    names: tuple[str, str]
    environments: tuple[Environment, Environment]
    policy: Policy
    rules: Rules
    has_all_ops: bool = True  # False where either run kept only its modules

    def __post_init__(self) -> None:
        self.covered: set[Rule] = set()
        self.needed: set[Rule] = set()
        self.faults = list(_independent(sorted(self.walk.tally.faults, key=lambda fault: fault.moment)))

    def results(self) -> list[Result]:
        """In the order of running."""
        failures: dict[Key, Result] = {}
        for result, event in self._failures():
            failures.setdefault(key_of(event), result)
            self.walk.tally.row(event)
        rows = self.walk.tally.rows.items()
        found = ((failures.get(key) or self._passing(row), row) for key, row in rows)
        return [replace(result, has_backward=row.has_backward) for result, row in found if result]

    def _failures(self) -> Iterator[tuple[Result, Sketched]]:
        """The gravest first, since a row takes only one."""
        for fault in self.faults:
            yield self.of_fault(fault), fault.event
        if self.policy is not Policy.TOLERANT and (first := self.walk.other_dtype):
            finding = Finding(Verdict.DIFFERENT, f"it has {first.text}; {_TOLERANT}", symptom=Symptom.DTYPE)
            yield self._failing(first.event, finding, first.step), first.event
        for row in list(self.walk.tally.rows.values()):
            if row.lone and row.lone.op == COMPILE_OP and not row.lone.caller:
                yield self._failing(row.lone, Finding(Verdict.SKIPPED, _NO_BOUNDARY)), row.lone
            elif row.lone and row.only_in is not None and self._must_be_in_both(row, row.lone):
                reason = f"it is only in {self.names[row.only_in]}" + (f"; {_TOLERANT}" if row.lone.caller else "")
                yield (
                    self._failing(row.lone, Finding(Verdict.NEW if row.only_in else Verdict.MISSING, reason)),
                    row.lone,
                )
        if first := self.first_change_of_bits():
            reason = "it is the first call with other bits" + (", in what it is given" if first.text else "")
            finding = Finding(Verdict.EQUIVALENT, reason, symptom=Symptom.ROUNDING)
            yield self._failing(first.event, finding, first.step), first.event

    def first_change_of_bits(self) -> FirstChange | None:
        """None unless the policy wants the bits to hold there."""
        first, (ours, theirs) = self.walk.other_bits, self.environments
        if first is None or self.policy is Policy.TOLERANT or self.faults or self.walk.setups.found:
            return None
        if self.policy is Policy.EXACT:
            return first
        may_race = first.event.kind is not Kind.OP or row_of(first.event.op).unordered
        is_excused = (ours.device != "cpu" and may_race) or self.walk.other_dtype or self._is_compiled(first.event)
        return first if ours.hardware == theirs.hardware and not is_excused else None

    def _is_compiled(self, event: Sketched) -> bool:
        return any(not path or f"{event.caller}.".startswith(f"{path}.") for path in self.walk.opaque)

    def _must_be_in_both(self, row: Row, event: Sketched) -> bool:
        if self._is_compiled(event) or (event.kind is Kind.OP and not self.has_all_ops):
            return False
        if self.policy is not Policy.TOLERANT:
            return True
        if row.is_on_gradients and any(name == "optimizer" for name, _ in self.walk.tally.rows):
            return False  # such as clipping, in another form. The optimizer's gradients have been judged.
        only_moves = event.kind is Kind.OP and row_of(event.op).rounding is Rounding.EXACT
        return not event.caller and not only_moves

    def _passing(self, row: Row) -> Result | None:
        """None where nothing in the row was judged."""
        event = row.event
        if not self._is_judged(row):
            return None
        if row.is_same and not row.lone:
            return _result(event, IDENTICAL)
        reason = f"its largest error is {row.error:.2g}, " + (
            "within its limit" if row.is_judged else "inside a module"
        )
        if row.is_same and row.only_in is not None:
            reason = f"some of its calls are only in {self.names[row.only_in]}, inside a module"
        finding = Finding(Verdict.EQUIVALENT, reason, severity=min(row.excess, 1), symptom=Symptom.ROUNDING)
        return self._failing(event, finding) if self.policy is Policy.EXACT else _result(event, finding)

    def _is_judged(self, row: Row) -> bool:
        """By itself, or through the module round it."""
        if row.is_judged or (row.is_same and not row.lone and row.event.kind is Kind.OP):
            return True
        if row.event.kind is not Kind.OP and not row.lone:
            return False
        rows, path = self.walk.tally.rows, row.event.caller
        while path and (around := rows.get(("module", path))):
            if not around.lone or around.event.caller == path:
                return around.is_judged
            path = around.event.caller if len(around.event.caller) < len(path) else ""
        return False

    def of_fault(self, fault: Fault) -> Result:
        reading = fault.reading
        details = [f"This is in step {fault.step}, in the {'backward' if fault.is_backward else 'forward'} pass."]
        if fault.seen_at:
            details.append(f"It shows in what {fault.seen_at} is given.")
        reason = fault.reason or _reason(reading)
        finding = Finding(Verdict.DIFFERENT, reason, tuple(details), reading.excess, reading.symptom)
        if fault.is_backward:
            finding = replace(finding, label=Label.gradient(0, 0))
        return self._failing(fault.event, finding, fault.step, reading.error)

    def _failing(
        self, event: Sketched, finding: Finding, step: int | None = None, error: float | None = None
    ) -> Result:
        """It passes after all where a rule covers it. A sketch has no elements, so only `rtol` bounds an error."""
        slots = (*event.inputs.values(), *event.outputs.values())
        subject = event.id, Call(event.op), {slot.sketch.dtype for slot in slots}, self.environments[1]
        tolerances = [rule for rule in self.rules.tolerance if rule.covers(*subject)]
        known = [rule for rule in self.rules.known if rule.covers(*subject)]
        self.covered.update(tolerances, known)
        self.needed.update(known)
        is_about_values = finding.symptom in (Symptom.VALUES, Symptom.ROUNDING)
        excuses = [rule.reason for rule in tolerances[-1:] if is_about_values and (error or 0) <= rule.rtol]
        excuses += [
            rule.reason
            for rule in known
            if not is_about_values and rule.symptom == finding.symptom and (rule.message or "") in finding.reason
        ]
        return replace(
            _result(event, finding),
            failed=not excuses,
            call=event.op,
            excuse=next(iter(excuses), ""),
            step=step,
        )

    def drift(self, results: list[Result]) -> Drift:
        tally, ids = self.walk.tally, {result.id.rpartition("/")[0]: result.id for result in results}
        readings = {key: (reading, step, False) for key, (reading, step) in tally.modules.items()}
        at_fault = {}
        for fault in reversed(self.faults):
            if fault.event.module and self.of_fault(fault).failed:
                readings[fault.event.module, fault.is_backward] = fault.reading, fault.step, True
                at_fault[fault.event.module, fault.is_backward] = ids.get("/".join(key_of(fault.event)), "")
        modules = [
            ModuleDrift(
                *key,
                at_fault.get(key) or ids.get(f"module/{key[0]}") or ids.get(f"optimizer/{key[0]}", ""),
                step,
                reading.error,
                reading.drift,
                reading.error / reading.drift if reading.drift else 0.0,
                reading.allowed,
                is_at_fault,
            )
            for key, (reading, step, is_at_fault) in readings.items()
        ]
        return Drift(
            modules, tally.steps, self.walk.choices.found, self.walk.setups.found, tally.calls, tally.not_judged
        )


def _independent(faults: list[Fault]) -> Iterator[Fault]:
    """The first fault, and any later one that is too large to follow from those before it through a cache.

    The gradients inside a module whose result was wrong are taken for a part of that fault.
    """
    level, blamed = 0.0, set[str]()
    for fault in faults:
        is_inside = any(f"{fault.event.module}.".startswith(f"{path}.") for path in blamed)
        is_larger = not limits.hides_all(limits.limit(level)) and fault.reading.error > limits.limit(level)
        if not level or (is_larger and not (is_inside and fault.is_backward)):
            level = max(level, fault.reading.error)
            blamed.add(fault.event.module)
            yield fault


def _result(event: Sketched, finding: Finding) -> Result:
    dtype = next((slot.sketch.dtype for slot in (*event.outputs.values(), *event.inputs.values())), "")
    return Result(event.id, event.op, finding, module=event.module, source=event.source, code=event.code, dtype=dtype)


def _reason(reading: Reading) -> str:
    if reading.symptom is Symptom.NONFINITE:
        return f"its {reading.what} has NaN, inf or huge values where the other run's has not"
    return (
        f"its {reading.what} is off by {reading.error:.2g}, where a drift of {reading.drift:.2g} "
        f"explains at most {reading.allowed:.2g}"
    )
