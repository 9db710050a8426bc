"""Finds where two recordings of a program first part by more than rounding, in the order that things ran.

A case holds a call and also its gradients, which were computed much later, and in the reverse order of the calls.
"""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from golden.judge.recordings import Judging, PairJudge
from golden.judge.result import Result
from golden.judge.tensor import Side, side_of
from golden.model.records import Outcome, Verdict
from golden.store.reader import Recording
from golden.store.source import IndexedSource


class Moment(NamedTuple):
    """Sorts in the order of running."""

    last_begun: int  # the position of the last case that had begun
    is_backward: bool = False
    reversed_position: int = 0  # a backward pass takes the last call first


def first_divergence(
    results: Sequence[Result], recorded: Recording, replayed: IndexedSource, judging: Judging
) -> Result | None:
    pair_judge = PairJudge(judging, recorded, replayed)
    first: tuple[Moment, Result] | None = None
    for result in filter(_has_parted, results):
        position = recorded.positions[result.id]
        if first and first[0].last_begun < position:
            break  # this call and all further ones came later
        before, after = side_of(recorded, recorded[result.id]), side_of(replayed, replayed[result.id])
        moment = _when_it_parted(result, position, before, after, pair_judge)
        if first is None or moment < first[0]:
            first = moment, result
    # A call that only one run has is named where its module's results have parted.
    alone = (each for each in results if each.verdict in (Verdict.MISSING, Verdict.NEW) and each.finding.severity)
    return first[1] if first else next(alone, None)


def _has_parted(result: Result) -> bool:
    return result.verdict in (Verdict.DIFFERENT, Verdict.ERROR) and not result.excuse


def _when_it_parted(result: Result, position: int, before: Side, after: Side, pair_judge: PairJudge) -> Moment:
    """A finding names only the worst tensor, so what ran before that tensor's pass is judged again by itself."""
    label = result.finding.label
    worst = label.backward_pass + 1 if label and label.is_gradient else 0
    for passes in range(worst):
        if _has_parted(pair_judge.result(result.id, _up_to(passes, before), _up_to(passes, after))):
            worst = passes
            break
    if not 0 < worst <= len(before.call.backward):
        return Moment(position)
    return Moment(position + before.call.backward[worst - 1].lag, is_backward=True, reversed_position=-position)


def _up_to(passes: int, side: Side) -> Side:
    """A side as it was after so many backward passes."""

    def shortened(outcome: Outcome) -> Outcome:
        tensors = {
            label: tensor
            for label, tensor in outcome.tensors.items()
            if not label.is_gradient or label.backward_pass < passes
        }
        return replace(outcome, tensors=tensors, expected={}, reruns=tuple(map(shortened, outcome.reruns)))

    call = replace(side.call, backward=side.call.backward[:passes])
    return replace(side, call=call, outcome=shortened(side.outcome))
