"""Ops whose answer is not unique, and what must hold of any answer. Tolerance is tried first."""

import math
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from golden.judge.answers import factors, ties
from golden.judge.answers.answer import Answer, Broken
from golden.judge.finding import IDENTICAL, Finding
from golden.judge.symptom import CHANGES_OF_FORM, Symptom
from golden.judge.tensor import Side
from golden.model.labels import Label
from golden.model.records import Ref, Verdict
from golden.ops.lookup import argument, spec_of
from golden.ops.spec import Ambiguity


class Check(Struct, frozen=True):
    """What must hold of one kind of answer. Its functions raise `Broken`."""

    what: str  # the reason of a finding that passes it
    answer: Callable[[Answer], None] | None = None
    gradient: Callable[[Answer, np.ndarray], np.ndarray] | None = None  # what follows from the cotangent of output 0
    hidden: Callable[[Answer, Label], None] | None = None  # checks a gradient, where only that shows the choice

    def passed(self, label: Label, severity: float = 0) -> Finding:
        """The finding for a result that is another valid answer."""
        return Finding(Verdict.EQUIVALENT, self.what, severity=severity, symptom=Symptom.ANSWER, label=label)


_TIES = "it picks other elements among ties"
_FACTORS = "it gives other factors of the same matrix"


def _among_ties(picks: ties.Picks) -> Check:
    return Check(_TIES, picks.check, picks.gradient)


# By `Ambiguity.check`.
CHECKS = {
    "picks": _among_ties(ties.Picks()),
    "running picks": _among_ties(ties.Picks(running=True)),
    "indices": _among_ties(ties.Picks(indices=0)),
    "flat indices": _among_ties(ties.Picks(default=None, indices=0)),
    "sorted gradient": Check(_TIES, hidden=ties.check_sorted_gradient),
    "windows": Check(_TIES, partial(ties.check_pooled, ties.fixed_window), ties.pooled_gradient),
    "adaptive windows": Check(_TIES, partial(ties.check_pooled, ties.adaptive_window), ties.pooled_gradient),
    "svd": Check(_FACTORS, factors.check_svd),
    "old svd": Check(_FACTORS, factors.check_old_svd),
    "eigh": Check(_FACTORS, factors.check_eigh),
    "eig": Check(_FACTORS, factors.check_eig),
    "eigenvalues": Check("it gives the same eigenvalues in another order", factors.check_eigenvalues),
    "qr": Check(_FACTORS, factors.check_qr),
    "reflectors": Check(_FACTORS, factors.check_reflectors),
    "lu": Check(_FACTORS, factors.check_lu),
    "packed lu": Check(_FACTORS, factors.check_packed_lu),
}
_WORKSPACE = Check("an output that is only the kernel's workspace changed")


def allow_other_answers(findings: dict[Label, Finding], recorded: Side, replayed: Side) -> dict[Label, Finding]:
    """The findings by label, with those that only show another valid answer made equivalent."""
    ambiguity = spec_of(recorded.call).ambiguity
    if ambiguity is None:
        return findings
    check = CHECKS[ambiguity.check] if ambiguity.check else _WORKSPACE
    if check.hidden:
        return _allow_hidden_choices(findings, check, recorded, replayed)
    free = map(Label.output, ambiguity.outputs)
    changed = [label for label in free if findings.get(label, IDENTICAL).verdict is Verdict.DIFFERENT]
    if not changed:
        return findings
    if check.answer is None:
        return findings | {label: check.passed(label) for label in changed}
    if not _is_checkable(findings, recorded, replayed):
        return findings
    answer = Answer(recorded, replayed)
    try:
        with np.errstate(all="ignore"):
            check.answer(answer)
    except Broken as broken:
        reason = f"{findings[changed[0]].reason}; it is no other valid answer, since {broken}"
        return findings | {changed[0]: replace(findings[changed[0]], reason=reason)}
    except (ValueError, LookupError, TypeError):  # arguments that no real call has, so the case stays different
        return findings
    allowed = {label: check.passed(label, severity=1) for label in changed}
    for label, finding in findings.items():
        if label.is_gradient and (check.gradient or finding.verdict is Verdict.DIFFERENT):
            allowed[label] = _judge_gradient(label, finding, ambiguity, check, answer)
    return findings | allowed


def _allow_hidden_choices(
    findings: dict[Label, Finding], check: Check, recorded: Side, replayed: Side
) -> dict[Label, Finding]:
    assert check.hidden
    if not _is_checkable(findings, recorded, replayed):
        return findings
    allowed = {}
    for label, finding in findings.items():
        if label.is_gradient and finding.verdict is Verdict.DIFFERENT:
            with suppress(Broken, ValueError):
                check.hidden(Answer(recorded, replayed), label)
                allowed[label] = check.passed(label, severity=1)
    return findings | allowed


def _is_checkable(findings: dict[Label, Finding], recorded: Side, replayed: Side) -> bool:
    tensors = [*replayed.call.tensors, *recorded.outcome.tensors.values(), *replayed.outcome.tensors.values()]
    return (
        isinstance(argument(replayed.call, "input"), Ref)
        and all(finding.symptom not in CHANGES_OF_FORM for finding in findings.values())
        and not any(tensor.blank or tensor.sample for tensor in tensors)
    )


def _judge_gradient(label: Label, finding: Finding, ambiguity: Ambiguity, check: Check, answer: Answer) -> Finding:
    """A gradient follows the answer that was given."""
    if check.gradient:
        cotangent = answer.cotangent(label)
        expected, reach = check.gradient(answer, cotangent), check.gradient(answer, np.abs(cotangent))
        found = answer.replayed.result(label).array()
        with np.errstate(all="ignore"):
            close = np.abs(found - expected) <= answer.steps(label) * reach
        if np.all(close | (found == expected) | (np.isnan(found) & np.isnan(expected))):
            return check.passed(label)
        reason = "the gradient does not flow to the elements that it picked"
        return Finding(Verdict.DIFFERENT, reason, severity=math.inf, symptom=Symptom.VALUES, label=label)
    if ambiguity.signed and answer.cotangents_differ:  # the replay gave each vector's cotangent that vector's sign
        return finding
    return Finding(Verdict.SKIPPED, f"{check.what}, and their gradient cannot be compared with the recorded one")
