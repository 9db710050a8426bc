"""Applies users' rules to a finding."""

from collections.abc import Iterator

import numpy as np
from msgspec.structs import replace

from golden.judge.case import changed_effects, judge, judge_results
from golden.judge.finding import Finding
from golden.judge.numerics.blocks import Block
from golden.judge.numerics.tolerance import finite_or_zero
from golden.judge.rules.load import KnownDifference, Rule, Rules, ToleranceRule
from golden.judge.symptom import CHANGES_OF_FORM, EFFECTS, Symptom
from golden.judge.tensor import Side, pair_of, same_values
from golden.model.dtypes import DTYPES
from golden.model.labels import Label
from golden.model.records import Call, Environment, Outcome, Verdict

_ABOUT_VALUES = (Symptom.VALUES, Symptom.ROUNDING)


class RuleBook:
    """Applies rules case by case, and remembers which of them were of use."""

    def __init__(self, rules: Rules, alpha: float) -> None:
        self._rules, self._alpha = rules, alpha
        self.covered: set[Rule] = set()  # the rules that covered a case
        self.needed: set[Rule] = set()  # the known differences that covered a failing one

    def covers(self, case_id: str, before: Side, after: Side) -> bool:
        subject = _subject(case_id, before, after)
        return any(rule.covers(*subject) for rule in (*self._rules.tolerance, *self._rules.known))

    def apply(
        self, case_id: str, finding: Finding, failed: bool, before: Side, after: Side, *, exact: bool
    ) -> tuple[Finding, bool, str]:
        """The finding, whether it still fails, and the reason of the rule that let it pass."""
        if not self._rules.tolerance and not self._rules.known:
            return finding, failed, ""
        subject, excuse = _subject(case_id, before, after), ""
        tolerances = [rule for rule in self._rules.tolerance if rule.covers(*subject)]
        if tolerances and finding.symptom in _ABOUT_VALUES and _has_elements(finding, before, after):
            rule, was_failing = tolerances[-1], failed
            finding = _by_tolerance(rule, finding, before, after)
            failed = exact or finding.verdict is Verdict.DIFFERENT
            excuse = rule.reason if was_failing and not failed else ""
        known = [rule for rule in self._rules.known if rule.covers(*subject)]
        self.covered.update(tolerances, known)
        if failed:
            self.needed.update(known)
            if match := self._known(known, finding, before, after):
                return finding, False, match.reason
            exceeded = (f"A rule covers this case, but does not allow this difference ({rule})." for rule in known)
            finding = replace(finding, details=(*finding.details, *exceeded))
        return finding, failed, excuse

    def _known(
        self, rules: list[KnownDifference], finding: Finding, before: Side, after: Side
    ) -> KnownDifference | None:
        match = next((rule for rule in rules if _is_known(rule, finding, before, after)), None)
        if match and finding.symptom in EFFECTS:
            return match if self._holds_apart_from_effects(rules, before, after) else None
        if not match or not finding.label or finding.symptom not in CHANGES_OF_FORM:
            return match
        # A change of form outranks all else in its case, so what remains without it is judged in turn.
        rest = _without(finding.label, before, after)
        if rest.outcome == after.outcome:
            return None
        remaining = judge(before, rest, alpha=self._alpha)
        holds = remaining.verdict in (Verdict.IDENTICAL, Verdict.EQUIVALENT)
        return match if holds or self._known(rules, remaining, before, rest) else None

    def _holds_apart_from_effects(self, rules: list[KnownDifference], before: Side, after: Side) -> bool:
        """Whether every changed effect is known, and the results hold or are known too."""
        changed = (each for each in changed_effects(before, after) if each.verdict is not Verdict.EQUIVALENT)
        if not all(any(_is_known(rule, each, before, after) for rule in rules) for each in changed):
            return False
        remaining = judge_results(before, after, alpha=self._alpha)
        holds = remaining.verdict in (Verdict.IDENTICAL, Verdict.EQUIVALENT)
        return holds or self._known(rules, remaining, before, after) is not None


def _subject(case_id: str, before: Side, after: Side) -> tuple[str, Call, set[str], Environment]:
    dtypes = {tensor.dtype for tensor in (*before.call.tensors, *before.outcome.tensors.values())}
    return case_id, before.call, dtypes, after.environment


def _without(label: Label, before: Side, after: Side) -> Side:
    """The second side as it would be if this result had not changed."""

    def undone(outcome: Outcome) -> Outcome:
        tensors = {key: tensor for key, tensor in outcome.tensors.items() if key != label}
        recorded = {label: before.outcome.tensors[label]} if label in before.outcome.tensors else {}
        return replace(outcome, tensors=tensors | recorded, reruns=tuple(map(undone, outcome.reruns)))

    return replace(after, outcome=undone(after.outcome))


def _keeps_its_values(label: Label, before: Side, after: Side, max_error: float | None) -> bool:
    """Whether a result in another dtype or shape has the same values, as far as the two can be compared."""
    sides = before.result(label), after.result(label)
    if sides[0].tensor.size != sides[1].tensor.size or not all(
        side.tensor.kept and not side.tensor.blank for side in sides
    ):
        return True
    ours, theirs = (side.array().reshape(-1) + 0.0 for side in sides)
    steps = 8 * max(DTYPES[side.tensor.dtype].eps for side in sides)
    return bool(np.allclose(theirs, ours, rtol=steps, atol=max_error or 0, equal_nan=True))


def _blocks(before: Side, after: Side) -> Iterator[tuple[bool, Block]]:
    """Every block of every tensor that changed, in every run, and whether its dtype rounds."""
    for outcome in (after.outcome, *after.outcome.reruns):
        run = replace(after, outcome=replace(outcome, references=after.outcome.references))
        for label in before.outcome.tensors | outcome.tensors:
            tensor = before.result(label).tensor
            if not same_values(tensor, run.result(label).tensor):
                with np.errstate(all="ignore"):
                    yield from ((DTYPES[tensor.dtype].eps > 0, block) for block in pair_of(before, run, label).blocks())


def _by_tolerance(rule: ToleranceRule, finding: Finding, before: Side, after: Side) -> Finding:
    """Judge the values again, by a rule's tolerance in place of the computed one. Integers stay exact."""
    off = 0
    for rounds, block in _blocks(before, after):
        allowed = rule.atol + rule.rtol * finite_or_zero(np.abs(block.recorded)) if rounds else 0
        off += int(np.count_nonzero(block.distance > allowed))
    bounds = f"a rule's rtol {rule.rtol:g} and atol {rule.atol:g}"
    if off:
        reason = f"{off:,} elements are beyond {bounds}"
        return replace(
            finding,
            verdict=Verdict.DIFFERENT,
            reason=reason,
            details=(finding.reason, *finding.details),
            symptom=Symptom.VALUES,
        )
    return replace(
        finding,
        verdict=Verdict.EQUIVALENT,
        reason=f"it has other bits, within {bounds}",
        details=(),
        symptom=Symptom.ROUNDING,
    )


def _is_known(rule: KnownDifference, finding: Finding, before: Side, after: Side) -> bool:
    symptom = Symptom.SKIPPED if finding.verdict is Verdict.SKIPPED else finding.symptom
    if rule.symptom != symptom and (rule.symptom, symptom) != _ABOUT_VALUES:
        return False
    if rule.message and rule.message not in finding.reason:
        return False
    if finding.label and symptom in (Symptom.SHAPE, Symptom.DTYPE):
        return _keeps_its_values(finding.label, before, after, rule.max_error)
    if symptom not in (*_ABOUT_VALUES, Symptom.NONFINITE):
        return True
    if not _has_elements(finding, before, after):
        return False
    # The rule names one difference. Any other element of any result must still hold.
    return all(
        (
            (block.distance <= np.maximum(block.allowed, rule.max_error or 0))
            | (np.isinf(block.distance) & (symptom is Symptom.NONFINITE))
        ).all()
        for _, block in _blocks(before, after)
    )


def _has_elements(finding: Finding, before: Side, after: Side) -> bool:
    """Whether the two sides can be compared element by element."""
    forms = [
        {label: (tensor.dtype, tensor.shape) for label, tensor in run.outcome.tensors.items()}
        for run in (before, after)
    ]
    return bool(finding.label) and not before.call.random and forms[0] == forms[1]
