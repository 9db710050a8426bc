"""The finding for one case."""

import math
from collections.abc import Iterator

import msgspec
import numpy as np
from msgspec.structs import replace

from golden.judge.answers.check import allow_other_answers
from golden.judge.effects import have_same_effects, judge_effects
from golden.judge.finding import IDENTICAL, Finding
from golden.judge.random import judge_draws
from golden.judge.symptom import Symptom
from golden.judge.tensor import Side, judge_form, judge_tensor, same_values
from golden.model.dtypes import DTYPES
from golden.model.labels import Label
from golden.model.records import Call, ErrorKind, Raised, Verdict
from golden.model.text import label_text, tensor_text, value_text
from golden.ops.effects import converted_tensors
from golden.ops.lookup import written_tensors

_RANKS = {verdict: rank for rank, verdict in enumerate(Verdict)}
OTHER_RANGES = "its seeded inputs have other ranges in the two recordings, so only a replay can judge it"


def badness(finding: Finding) -> tuple[int, float]:
    """Sorts the worst first."""
    return _RANKS[finding.verdict], -finding.severity


def inputs_differ(one: Call, other: Call) -> bool:
    """For two independent recordings, in which an early difference reaches every later call."""
    ours, theirs = list(one.all_tensors()), list(other.all_tensors())
    if len(ours) != len(theirs) or not all(a.blank or same_values(a, b) for a, b in zip(ours, theirs, strict=True)):
        return True
    return [value for value in (*one.args, *one.kwargs.values()) if type(value) in (int, float)] != [
        value for value in (*other.args, *other.kwargs.values()) if type(value) in (int, float)
    ]


def differ_only_in_ranges(one: Call, other: Call) -> bool:
    """For two seeded calls. Rounding in a program can move a value across the end of a range."""

    def form(call: Call) -> tuple[object, ...]:
        return call.args, call.kwargs, [(tensor.dtype, tensor.shape) for tensor in call.all_tensors()]

    return one.seeded and other.seeded and form(one) == form(other)


def differ_only_in_elements(recorded: Side, replayed: Side) -> bool:
    """Whether two runs are alike in all but the elements of some stored results. It reads no tensor."""
    before, after = recorded.outcome, replayed.outcome
    if recorded.call.random or replayed.call.random or after.reruns or before.tensors.keys() != after.tensors.keys():
        return False
    changed = [(ours, after.tensors[label]) for label, ours in before.tensors.items() if ours != after.tensors[label]]
    for ours, theirs in changed:
        if ours.sample or not (ours.digest and theirs.digest) or replace(theirs, digest=ours.digest) != ours:
            return False
    undone = replace(replayed, outcome=replace(after, tensors=before.tensors))
    return bool(changed) and judge(recorded, undone).verdict is Verdict.IDENTICAL


def judge(recorded: Side, replayed: Side, *, alpha: float = 0, drifted: bool = False) -> Finding:
    """Judge one side against another, which is a recording or any other expected side.

    `alpha` is the chance of a false alarm that a random case may take, and `drifted` says that the inputs differ.
    A kernel that disagrees with itself is judged on its worst run.
    """
    finding = judge_results(recorded, replayed, alpha=alpha, drifted=drifted)
    if finding.verdict is Verdict.ERROR or (have_same_effects(recorded, replayed) and not replayed.outcome.reruns):
        return finding
    # An effect comes first among equals, since a change of values may only follow from it.
    worst = min([*changed_effects(recorded, replayed), finding], key=badness)
    return worst if worst is finding else replace(worst, biases=finding.biases)


def changed_effects(recorded: Side, replayed: Side) -> Iterator[Finding]:
    """Those of every run of the second side."""
    if recorded.outcome.shares is None and not recorded.outcome.tensors:  # it may not have run
        return
    for outcome in (replayed.outcome, *replayed.outcome.reruns):
        if not (outcome.error or outcome.skipped or (outcome.raised and not outcome.raised.in_backward)):
            yield from judge_effects(
                recorded, replayed if outcome is replayed.outcome else replace(replayed, outcome=outcome)
            )


def judge_results(recorded: Side, replayed: Side, *, alpha: float = 0, drifted: bool = False) -> Finding:
    """As `judge`, for what the call returns, raises and leaves in its arguments."""
    finding = _judge_once(recorded, replayed, alpha, drifted)
    for rerun in replayed.outcome.reruns:
        first = replayed.outcome
        rerun = replace(rerun, references=first.references, furthest=first.furthest, sketches=first.sketches)
        again = replace(replayed, outcome=rerun)
        finding = min(finding, _judge_once(recorded, again, alpha, drifted), key=badness)
    if replayed.outcome.reruns and recorded.outcome.stable and finding.verdict is Verdict.EQUIVALENT:
        return replace(finding, reason=f"{finding.reason}; it now disagrees with itself from run to run")
    return finding


def _judge_once(recorded: Side, replayed: Side, alpha: float, drifted: bool) -> Finding:
    before, after = recorded.outcome, replayed.outcome
    if after.error:
        reason, *details = after.error.splitlines()
        symptom = Symptom.UNIMPLEMENTED if after.error_kind is ErrorKind.MISSING_KERNEL else Symptom.ERROR
        return Finding(Verdict.ERROR, reason, tuple(details), symptom=symptom)
    if skipped := before.skipped or after.skipped:
        return Finding(Verdict.SKIPPED, skipped)
    if before.error:
        return Finding(Verdict.NEW, f"it runs now, but has no recorded result: {before.error.splitlines()[0]}")
    if drifted and differ_only_in_ranges(recorded.call, replayed.call):
        return Finding(Verdict.SKIPPED, OTHER_RANGES)
    returns_same = msgspec.json.encode(before.returned) == msgspec.json.encode(after.returned)  # since 1 == 1.0 == True
    is_random = recorded.call.random or replayed.call.random
    if returns_same and not is_random and before.tensors == after.tensors:  # as in nearly every case of a passing run
        return _judge_exceptions(before.raised, after.raised)
    findings = [_judge_exceptions(before.raised, after.raised)]
    if findings[0].verdict in (Verdict.ERROR, Verdict.DIFFERENT):
        return findings[0]
    if not returns_same:
        findings.append(_judge_returned(recorded, replayed, drifted))
        if findings[-1].verdict is Verdict.DIFFERENT:
            return findings[-1]
    if is_random:
        return min(*findings, _judge_random(recorded, replayed, alpha), key=badness)
    if before.tensors == after.tensors:
        return min(findings, key=badness)
    by_label = {label: _judge_label(recorded, replayed, label, drifted) for label in _labels(recorded, replayed)}
    by_label = allow_other_answers(by_label, recorded, replayed)
    findings += by_label.values()
    worst, biases = min(findings, key=badness), tuple(drift for finding in findings for drift in finding.biases)
    also = tuple(label for label, each in by_label.items() if each.verdict is worst.verdict and each is not worst)
    return replace(worst, biases=biases, also=also) if also or biases != worst.biases else worst


def _labels(recorded: Side, replayed: Side) -> list[Label]:
    """The results to judge. An in-place op returns its argument, which is judged once.

    A tensor that only holds the values of an array or a nested tensor is a copy on one side, so no write reaches it.
    """
    copies = set(converted_tensors(*recorded.call.values()))
    ours, theirs = recorded.outcome.tensors, replayed.outcome.tensors
    returned = [(ours.get(label), theirs.get(label)) for label in map(Label.output, range(3)) if label in ours]
    return [
        label
        for label in ours | theirs
        if not label.is_argument
        or (label.number not in copies and (ours.get(label), theirs.get(label)) not in returned)
    ]


def _exception_text(raised: Raised) -> str:
    return f"{raised.type}: {raised.message.partition(chr(10))[0][:300]}"


def _judge_exceptions(before: Raised | None, after: Raised | None) -> Finding:
    if before == after:
        return IDENTICAL
    if before is None:
        assert after
        return Finding(Verdict.ERROR, f"it now raises {_exception_text(after)}", symptom=Symptom.EXCEPTION)
    if after is None:
        reason = f"it now returns, and used to raise {_exception_text(before)}"
        return Finding(Verdict.DIFFERENT, reason, severity=math.inf, symptom=Symptom.EXCEPTION)
    details = f"recorded: {_exception_text(before)}", f"replayed: {_exception_text(after)}"
    if (before.type, before.in_backward) == (after.type, after.in_backward):
        return Finding(Verdict.EQUIVALENT, f"it raises {after.type} in other words", details, symptom=Symptom.WORDING)
    return Finding(
        Verdict.DIFFERENT, f"it raised {before.type} and now raises {after.type}", details, math.inf, Symptom.EXCEPTION
    )


def _judge_returned(recorded: Side, replayed: Side, drifted: bool) -> Finding:
    before, after = recorded.outcome.returned, replayed.outcome.returned
    if drifted and isinstance(before, float) and isinstance(after, float) and recorded.call.tensors:
        # `item` hands on a rounding difference that an earlier call made.
        allowed = 64 * DTYPES[recorded.call.tensors[0].dtype].eps
        if math.isclose(before, after, rel_tol=allowed):
            return Finding(
                Verdict.EQUIVALENT, f"it returned {before} and now returns {after}", symptom=Symptom.ROUNDING
            )
    texts = [
        value_text(run.outcome.returned, list(run.outcome.tensors.values()), tensor_text)
        for run in (recorded, replayed)
    ]
    return Finding(
        Verdict.DIFFERENT, "it returned {} and now returns {}".format(*texts), severity=math.inf, symptom=Symptom.VALUES
    )


def _judge_label(recorded: Side, replayed: Side, label: Label, drifted: bool) -> Finding:
    in_before, in_after = label in recorded.outcome.tensors, label in replayed.outcome.tensors
    if in_before and in_after:
        return judge_tensor(recorded, replayed, label, drifted)
    if not label.is_argument or label.number >= min(len(recorded.call.tensors), len(replayed.call.tensors)):
        reason = f"{label_text(label)} {'is no longer' if in_before else 'is now'} produced"
        return Finding(Verdict.DIFFERENT, reason, severity=math.inf, symptom=Symptom.SIDE_EFFECT, label=label)
    finding = judge_tensor(recorded, replayed, label, drifted)
    if finding.verdict is Verdict.IDENTICAL:
        return finding  # only a NaN's payload moved, as it may in a transfer
    may_write = in_before or recorded.call.graph or label.number in written_tensors(recorded.call)
    if may_write and finding.verdict is not Verdict.DIFFERENT:
        return finding  # an update so small that one side rounded it away
    reason = f"it {'no longer changes' if in_before else 'now changes'} tensor argument {label.number}"
    details = (finding.reason, *finding.details) if finding.reason else ()
    return replace(
        finding,
        verdict=Verdict.DIFFERENT,
        reason=reason,
        details=details,
        severity=math.inf,
        symptom=Symptom.SIDE_EFFECT,
        label=label,
    )


def _judge_random(recorded: Side, replayed: Side, alpha: float) -> Finding:
    before, after = recorded.outcome, replayed.outcome
    if recorded.call.random != replayed.call.random:
        reason = "it no longer draws random numbers" if recorded.call.random else "it now draws random numbers"
        return Finding(Verdict.DIFFERENT, reason, severity=math.inf, symptom=Symptom.DISTRIBUTION)
    for label in before.tensors.keys() & after.tensors.keys():
        if changed := judge_form(
            before.tensors[label], after.tensors[label], label_text(label, list(before.tensors)), label
        ):
            return changed
    for label in before.tensors.keys() ^ after.tensors.keys():
        # A draw can leave an in-place op's own argument as it was by chance, and no other.
        if not (label.is_argument and label.number in written_tensors(recorded.call)):
            reason = (
                f"{label_text(label)} {'is no longer' if label in before.tensors else 'is now'} produced or changed"
            )
            return Finding(Verdict.DIFFERENT, reason, severity=math.inf, symptom=Symptom.SIDE_EFFECT, label=label)

    def read(digest: str) -> np.ndarray:
        return (recorded if digest == before.fingerprint else replayed).source.read(digest)

    same_kind = recorded.environment.device == replayed.environment.device
    return judge_draws(before, after, read, alpha=alpha, same_kind=same_kind)
