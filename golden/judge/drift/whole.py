"""Allows for drift between two whole recordings of a program.

A case whose inputs are the same in both keeps its verdict, which is stricter than any that sketches can give. Where
the inputs already differed, a difference fails only if the drift does not explain it.
"""

from contextlib import closing

from msgspec.structs import replace

from golden.judge.drift.findings import Drift
from golden.judge.drift.from_cases import batches_of, is_autograds_sum
from golden.judge.drift.verdicts import Verdicts
from golden.judge.drift.walk import Walk
from golden.judge.finding import Finding
from golden.judge.policy import Policy
from golden.judge.recordings import UNREAD, Judging, judge_again
from golden.judge.result import Result
from golden.judge.symptom import Symptom
from golden.model.records import Environment, Verdict
from golden.model.sketches import Sketch
from golden.ops.drift import handling_of
from golden.store.reader import Recording
from golden.store.source import IndexedSource

_OF_VALUES = (Symptom.VALUES, Symptom.NONFINITE)
_OF_FORM = (Symptom.SHAPE, Symptom.DTYPE, Symptom.ALIASING)  # where `to` has nothing to do, it returns its argument
_WITHIN = Finding(Verdict.EQUIVALENT, "its inputs had drifted, and that explains its results", symptom=Symptom.ROUNDING)
_INSIDE = Finding(Verdict.EQUIVALENT, "the runs make other calls here, inside a module whose results agree")
_HIDDEN = Finding(Verdict.SKIPPED, "its inputs had drifted so far that no fault of its own could show")


def _is_open_to_drift(result: Result, policy: Policy) -> bool:
    """Whether it fails in a way that two right runs could."""
    return result.failed and policy is not Policy.EXACT and (_has_drifted(result) or _is_other_call(result, policy))


def _has_drifted(result: Result) -> bool:
    return result.drifted and result.verdict is Verdict.DIFFERENT and result.finding.symptom in _OF_VALUES


def _is_other_call(result: Result, policy: Policy) -> bool:
    is_unlike = result.verdict in (Verdict.MISSING, Verdict.NEW) or result.finding.symptom in _OF_FORM
    is_unlike = is_unlike or (result.finding.symptom is Symptom.SIDE_EFFECT and handling_of(result.op).may_cast)
    return policy is Policy.TOLERANT and is_unlike and (result.drifted or result.verdict is not Verdict.DIFFERENT)


def bits_should_hold(environments: tuple[Environment, Environment], policy: Policy) -> bool:
    """The first failure then stands even where drift explains it, so no case may be left unread."""
    return policy is Policy.DEFAULT and environments[0].hardware == environments[1].hardware


def allow_for_drift(
    results: list[Result],
    sides: tuple[Recording, IndexedSource],
    environments: tuple[Environment, Environment],
    judging: Judging,
) -> tuple[list[Result], Drift | None]:
    """The results anew. The drift is followed only if some case fails in a way that two right runs could."""
    results = _read_until_one_fails([_with_other_arguments(result, sides) for result in results], sides, judging)
    if not any(_is_open_to_drift(result, judging.policy) for result in results):
        return results, None
    walk = Walk(environments, is_tolerant=True)
    seen_ops = walk.seen_ops = dict[str, bool]()
    sketches: dict[object, Sketch] = {}
    walk.through(*(batches_of(side, sketches) for side in sides))
    verdicts = Verdicts(walk, (sides[0].name, sides[1].name), environments, judging.policy, judging.rules)
    at_fault = {fault.last_op.id: verdicts.of_fault(fault) for fault in reversed(verdicts.faults) if fault.last_op}
    # Other draws hide nearly everything, and `replay` can judge what they hide. So those cases go on failing.
    has_cause = verdicts.faults or walk.setups.found or all(each.cause != "draws" for each in walk.choices.found)
    unread = (result.id for result in results if result.finding == UNREAD)
    in_doubt = [case for case in unread if case in at_fault or not (is_autograds_sum(case) or seen_ops.get(case))]
    read = {result.id: result for result in judge_again(*sides, judging, in_doubt)}
    results = [read.get(result.id, result) for result in results]

    def judged(result: Result) -> Result:
        if (fault := at_fault.get(result.id)) and fault.failed and not result.excuse:
            if result.failed and not _is_open_to_drift(result, judging.policy):
                return result
            finding = replace(fault.finding, label=result.finding.label, also=result.finding.also)
            if result.verdict in (Verdict.MISSING, Verdict.NEW):
                details = (result.reason, *finding.details)
                finding = replace(finding, verdict=result.verdict, details=details)
            return replace(result, finding=finding, failed=True, module=fault.module, call=result.call or result.op)
        is_sum = is_autograds_sum(result.id)  # the gradients that it adds up are judged where they are used
        is_judged = is_sum or seen_ops.get(result.id)
        if is_judged is False and has_cause and result.failed and (result.drifted or not result.finding.label):
            return replace(result, finding=_HIDDEN, failed=False) if _may_follow(result) else result
        if not is_judged or not _is_open_to_drift(result, judging.policy):
            return result
        if _has_drifted(result):
            return replace(result, finding=_WITHIN, failed=False)
        return replace(result, finding=_INSIDE, failed=False) if result.module or result.drifted or is_sum else result

    first = next(position for position, result in enumerate(results) if result.failed)
    strict, results = results[first], list(map(judged, results))
    if bits_should_hold(environments, judging.policy) and not any(result.failed for result in results):
        results[first] = strict
    drift = verdicts.drift([])
    ids = {result.module: result.id for result in results} | {each.module: key for key, each in at_fault.items()}
    rows = [replace(row, id=ids.get(row.module, "")) for row in drift.modules]
    return results, replace(drift, modules=rows, not_judged=0)


def _read_until_one_fails(
    results: list[Result], sides: tuple[Recording, IndexedSource], judging: Judging
) -> list[Result]:
    """Once the drift must be followed, it settles the unread cases in a fraction of the time."""
    if any(_is_open_to_drift(result, judging.policy) for result in results if result.finding != UNREAD):
        return results
    unread, read = [result.id for result in results if result.finding == UNREAD], {}
    with closing(judge_again(*sides, judging, unread)) as again:
        for result in again:
            read[result.id] = result
            if _is_open_to_drift(result, judging.policy):
                break
    return [read.get(result.id, result) for result in results]


def _with_other_arguments(result: Result, sides: tuple[IndexedSource, IndexedSource]) -> Result:
    """A call that asks for another dtype has other inputs, though its tensors and numbers are the same."""
    if result.drifted or not result.failed or result.finding.symptom not in _OF_FORM:
        return result
    ours, theirs = (side[result.id].call for side in sides)
    asked = [(call.args, call.kwargs, call.modes.autocast, call.modes.default_dtype) for call in (ours, theirs)]
    return replace(result, drifted=asked[0] != asked[1])


def _may_follow(result: Result) -> bool:
    return result.verdict in (Verdict.MISSING, Verdict.NEW) or result.finding.symptom in (*_OF_VALUES, *_OF_FORM)
