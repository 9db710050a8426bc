"""Ops whose answer is not unique, and what must hold of any answer. Tolerance is tried first."""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np
from msgspec.structs import replace

from golden.judge.answers import factors, ties
from golden.judge.answers.answer import Answer, Broken
from golden.judge.finding import IDENTICAL, Finding
from golden.judge.tensor import Side
from golden.model.records import Call, Ref, Verdict
from golden.ops.kinds import argument


@dataclass(frozen=True)
class Ambiguity:
    outputs: tuple[int, ...]  # those that may change
    check: Callable[[Answer], None] | None = None  # raises `Broken`; None for a workspace, which may hold anything
    what: str = ""
    gradient: Callable[[Answer, np.ndarray], np.ndarray] | None = None  # what follows from the cotangent of output 0
    signed: dict[int, int] = field(default_factory=dict)  # output to the axis that numbers its vectors
    unless: Callable[[Call], bool] | None = None  # whether these arguments make the answer unique
    hidden: Callable[[Answer, str], None] | None = None  # checks a gradient, where only that shows the choice


def _is_stable(call: Call) -> bool:
    return argument(call, 3, "stable") is True


def _is_training(call: Call) -> bool:
    """It is the only flag of every overload."""
    return any(value is True for value in (*call.args, *call.kwargs.values()))


def _selection(picks: ties.Picks, *also: int, unless: Callable[[Call], bool] | None = None) -> Ambiguity:
    return Ambiguity((*also, picks.indices), picks.check, _TIES, picks.gradient, unless=unless)


def _factors(
    check: Callable[[Answer], None], outputs: tuple[int, ...], signed: dict[int, int] | None = None
) -> Ambiguity:
    return Ambiguity(outputs, check, "it gives other factors of the same matrix", signed=signed or {})


def _each(names: str, freedom: Ambiguity) -> dict[str, Ambiguity]:
    return dict.fromkeys(names.split(), freedom)


_TIES = "it picks other elements among ties"
_POOLING = Ambiguity((1,), ties.check_pooled, _TIES, ties.pooled_gradient)

FREEDOMS = {
    **_each("max min median nanmedian mode", _selection(ties.Picks(1))),
    **_each("cummax cummin", _selection(ties.Picks(1, running=True))),
    **_each("argmax argmin", _selection(ties.Picks(1, default=None, indices=0))),
    "kthvalue": _selection(ties.Picks(2)),
    "sort": _selection(ties.Picks(1), unless=_is_stable),
    "argsort": _selection(ties.Picks(1, indices=0), unless=_is_stable),
    "msort": Ambiguity((), what=_TIES, hidden=ties.check_sorted_gradient),
    "topk": _selection(ties.Picks(2), 0),  # unsorted, its values may come in any order
    **{
        f"{kind}max_pool{rank}d{end}": _POOLING
        for kind in ("", "adaptive_")
        for rank in "123"
        for end in ("", "_with_indices")
    },
    **_each("linalg_svd _linalg_svd", _factors(factors.check_svd, (0, 2), {0: -1, 2: -2})),
    "svd": _factors(factors.check_old_svd, (0, 2), {0: -1, 2: -1}),
    **_each("linalg_eigh _linalg_eigh", _factors(factors.check_eigh, (1,), {1: -1})),
    "linalg_eig": _factors(factors.check_eig, (0, 1)),
    "linalg_eigvals": Ambiguity((0,), factors.check_eigenvalues, "it gives the same eigenvalues in another order"),
    **_each("linalg_qr qr", _factors(factors.check_qr, (0, 1), {0: -1, 1: -2})),
    "geqrf": _factors(factors.check_reflectors, (0, 1)),
    "linalg_lu": _factors(factors.check_lu, (0, 1, 2)),
    **_each("linalg_lu_factor linalg_lu_factor_ex lu _lu_with_info", _factors(factors.check_packed_lu, (0, 1))),
    # What a kernel keeps for its own backward pass.
    **_each("log_sigmoid_forward _ctc_loss _thnn_fused_gru_cell", Ambiguity((1,))),
    **_each("_linalg_det _linalg_solve_ex", Ambiguity((1, 2))),
    "_linalg_slogdet": Ambiguity((2, 3)),
    "_thnn_fused_lstm_cell": Ambiguity((2,)),
    **_each("_embedding_bag _embedding_bag_forward_only embedding_bag", Ambiguity((1, 2, 3))),
    **_each("native_batch_norm _native_batch_norm_legit", Ambiguity((1, 2), unless=_is_training)),
    "_native_batch_norm_legit_no_training": Ambiguity((1, 2)),
    "_batch_norm_no_update": Ambiguity((1, 2, 3)),
    **_each("_batch_norm_with_update _batch_norm_impl_index cudnn_batch_norm mkldnn_rnn_layer", Ambiguity((3,))),
    "_cudnn_rnn": Ambiguity((3, 4)),
}


def ambiguity_of(call: Call) -> Ambiguity | None:
    freedom = FREEDOMS.get(f"linalg_{call.name}" if call.op.startswith("torch.linalg.") else call.name)
    return None if freedom and freedom.unless and freedom.unless(call) else freedom


def allow_other_answers(findings: dict[str, Finding], recorded: Side, replayed: Side) -> dict[str, Finding]:
    """The findings by label, with those that only show another valid answer made equivalent."""
    freedom = ambiguity_of(recorded.call)
    if freedom is None:
        return findings
    if freedom.hidden:
        return _allow_hidden_choices(findings, freedom, recorded, replayed)
    free = [f"out.{index}" for index in freedom.outputs]
    changed = [label for label in free if findings.get(label, IDENTICAL).verdict is Verdict.DIFFERENT]
    if not changed:
        return findings
    if freedom.check is None:
        reason = "an output that is only the kernel's workspace changed"
        return findings | {
            label: Finding(Verdict.EQUIVALENT, reason, symptom="answer", label=label) for label in changed
        }
    if not _is_checkable(findings, recorded, replayed):
        return findings
    answer = Answer(recorded, replayed)
    try:
        with np.errstate(all="ignore"):
            freedom.check(answer)
    except Broken as broken:
        reason = f"{findings[changed[0]].reason}; it is no other valid answer, since {broken}"
        return findings | {changed[0]: replace(findings[changed[0]], reason=reason)}
    except (ValueError, LookupError, TypeError):  # arguments that no real call has, so the case stays different
        return findings
    allowed = {
        label: Finding(Verdict.EQUIVALENT, freedom.what, severity=1, symptom="answer", label=label) for label in changed
    }
    for label, finding in findings.items():
        if label.startswith("grad.") and (freedom.gradient or finding.verdict is Verdict.DIFFERENT):
            allowed[label] = _judge_gradient(label, finding, freedom, answer)
    return findings | allowed


def _allow_hidden_choices(
    findings: dict[str, Finding], freedom: Ambiguity, recorded: Side, replayed: Side
) -> dict[str, Finding]:
    assert freedom.hidden
    if not _is_checkable(findings, recorded, replayed):
        return findings
    allowed = {}
    for label, finding in findings.items():
        if label.startswith("grad.") and finding.verdict is Verdict.DIFFERENT:
            with suppress(Broken, ValueError):
                freedom.hidden(Answer(recorded, replayed), label)
                allowed[label] = Finding(Verdict.EQUIVALENT, freedom.what, severity=1, symptom="answer", label=label)
    return findings | allowed


def _is_checkable(findings: dict[str, Finding], recorded: Side, replayed: Side) -> bool:
    tensors = [*replayed.call.tensors, *recorded.outcome.tensors.values(), *replayed.outcome.tensors.values()]
    return (
        isinstance(argument(replayed.call, 0, "input", "self", "A"), Ref)
        and all(finding.symptom not in ("shape", "dtype", "side-effect") for finding in findings.values())
        and not any(tensor.blank or tensor.sample for tensor in tensors)
    )


def _judge_gradient(label: str, finding: Finding, freedom: Ambiguity, answer: Answer) -> Finding:
    """A gradient follows the answer that was given."""
    if freedom.gradient:
        cotangent = answer.cotangent(label)
        expected, reach = freedom.gradient(answer, cotangent), freedom.gradient(answer, np.abs(cotangent))
        found = answer.replayed.result(label).array()
        with np.errstate(all="ignore"):
            close = np.abs(found - expected) <= answer.steps(label) * reach
        if np.all(close | (found == expected) | (np.isnan(found) & np.isnan(expected))):
            return Finding(Verdict.EQUIVALENT, freedom.what, symptom="answer", label=label)
        reason = "the gradient does not flow to the elements that it picked"
        return Finding(Verdict.DIFFERENT, reason, severity=math.inf, symptom="values", label=label)
    if freedom.signed and answer.cotangents_differ:  # the replay gave each vector's cotangent that vector's sign
        return finding
    return Finding(Verdict.SKIPPED, f"{freedom.what}, and their gradient cannot be compared with the recorded one")
