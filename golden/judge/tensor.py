"""The finding for one tensor of a case."""

import math
from dataclasses import dataclass

from golden.judge.finding import IDENTICAL, Bias, Finding
from golden.judge.numerics import wording
from golden.judge.numerics.blocks import StoredTensor, TensorPair
from golden.judge.numerics.precision import SHORTENED, shortened
from golden.judge.numerics.tolerance import Tolerance
from golden.judge.numerics.totals import Totals, compare
from golden.judge.symptom import Symptom
from golden.model.dtypes import DTYPES
from golden.model.geometry import stored_layout, strides_of
from golden.model.labels import Label
from golden.model.records import Call, Case, Environment, Outcome, Tensor, Verdict
from golden.model.text import label_text
from golden.ops import arithmetic
from golden.ops.lookup import spec_of
from golden.store.source import IndexedSource, Source

_UNKNOWN = Environment("unknown", "unknown")


@dataclass
class Side:
    """One side of a comparison."""

    source: Source
    call: Call
    outcome: Outcome
    environment: Environment

    def result(self, label: Label) -> StoredTensor:
        """An argument that this run left alone still has its value from before the call."""
        return StoredTensor(self.source, self.outcome.tensors.get(label) or self.call.tensors[label.number])


def side_of(recording: IndexedSource, case: Case) -> Side:
    return Side(
        recording, case.call, case.outcome, recording.header.environments.get(case.outcome.environment, _UNKNOWN)
    )


def same_values(one: Tensor, other: Tensor) -> bool:
    if one.contents != other.contents:
        return False
    if one.blank:
        steps = zip(one.shape, strides_of(one), strides_of(other), strict=True)
        return one.offset == other.offset and all(size == 1 or left == right for size, left, right in steps)
    return one.strides == other.strides or not one.digest or _walk(one) == _walk(other)


def _walk(tensor: Tensor) -> list[tuple[int, int]]:
    return [
        (dim, size)
        for dim, size in zip(*stored_layout(tensor.shape, tensor.strides), strict=True)
        if tensor.shape[dim] > 1
    ]


def tolerance_of(recorded: Side, replayed: Side, label: Label, drifted: bool = False) -> Tolerance:
    """Where the inputs had already drifted apart, no op is exact or free of cancellation."""
    call, tensor = recorded.call, recorded.result(label).tensor
    eps, gradient = arithmetic.dtype_eps(call, recorded.outcome, label, tensor.dtype), label.is_gradient
    modes = [shortened(run.call, run.environment, label) for run in (recorded, replayed)]
    mode = max(filter(None, modes), key=SHORTENED.__getitem__, default=None) if eps == DTYPES["float32"].eps else None
    devices = {recorded.environment.device, replayed.environment.device}
    spec, accelerated = spec_of(call), devices != {"cpu"}
    split_products = spec.splits_products and "cuda" in devices and tensor.dtype == "float32"
    adds_in_place = accelerated and arithmetic.sums_in_any_order(call, label) and not spec.product
    return Tolerance(
        DTYPES[tensor.dtype],
        SHORTENED[mode] if mode else eps,
        exact=arithmetic.is_exact(call, label) and not drifted,
        cancels=arithmetic.cancels(call, label) or drifted,
        rounds_once=arithmetic.rounds_once(call) and not gradient,
        gradient=gradient,
        rounds_often=spec.recurrent or adds_in_place,
        approximate=split_products or (accelerated and spec.iterative),
        shares_errors=gradient and spec.saves_results,
        terms=arithmetic.terms(call, label, tensor.size),
        shortened=mode,
    )


def pair_of(recorded: Side, replayed: Side, label: Label, drifted: bool = False) -> TensorPair:
    """Where the inputs had already drifted apart, a reference holds for neither side."""
    before, tolerance = recorded.result(label), tolerance_of(recorded, replayed, label, drifted)
    shape = (before.tensor.sample or before.tensor).shape
    references = [
        (run.source, reference)
        for run in (recorded, replayed)
        if (reference := run.outcome.references.get(label)) and reference.value.shape == shape
    ]
    usable = references and not drifted and not tolerance.exact
    return TensorPair(before, replayed.result(label), tolerance, references[0] if usable else None)


def judge_form(before: Tensor, after: Tensor, what: str, label: Label) -> Finding | None:
    if before.dtype != after.dtype:
        reason, symptom = f"{what} was {before.dtype} and is now {after.dtype}", Symptom.DTYPE
    elif before.shape != after.shape:
        reason, symptom = f"{what} had shape {list(before.shape)} and now has {list(after.shape)}", Symptom.SHAPE
    elif before.names and after.names and before.names != after.names:
        reason, symptom = f"{what} had dimensions {list(before.names)} and now has {list(after.names)}", Symptom.SHAPE
    else:
        return None
    return Finding(Verdict.DIFFERENT, reason, severity=math.inf, symptom=symptom, label=label)


def judge_tensor(recorded: Side, replayed: Side, label: Label, drifted: bool) -> Finding:
    before, after = recorded.result(label).tensor, replayed.result(label).tensor
    if same_values(before, after) and not (before.names and after.names):
        return IDENTICAL
    what = label_text(label, list(recorded.outcome.tensors))
    if changed := judge_form(before, after, what, label):
        return changed
    if same_values(before, after):
        return IDENTICAL
    if before.blank or after.blank:
        reason = f"{what} views other elements of its base"
        return Finding(Verdict.DIFFERENT, reason, severity=math.inf, symptom=Symptom.SHAPE, label=label)
    if (before.sample and before.sample.shape) != (after.sample and after.sample.shape):
        reason = f"{what} has other bits, and the two recordings do not hold the same sample of it"
        return Finding(Verdict.SKIPPED, reason, label=label)
    pair = pair_of(recorded, replayed, label, drifted)
    found = compare(pair)
    if found.changed:
        return _finding(found, pair, what, label, (recorded.environment.device, replayed.environment.device))
    if not before.sample:
        return IDENTICAL
    if _walk(before) == _walk(after):  # rounding would show in the sample too, so this may be a local fault
        return Finding(Verdict.SKIPPED, f"{what} has other bits, but only outside {wording.sample(pair)}", label=label)
    reason = f"{what} has another layout, and the same bits in {wording.sample(pair)}"
    return Finding(Verdict.EQUIVALENT, reason, symptom=Symptom.ROUNDING, label=label)


def _finding(found: Totals, pair: TensorPair, what: str, label: Label, devices: tuple[str, str]) -> Finding:
    different = found.off > 0 or found.mean_ratio > 1
    scale = found.magnitude if 0 < found.magnitude < math.inf else math.inf
    errors = (found.recorded_error / scale, found.replayed_error / scale) if wording.has_wider(pair) else None
    bias = Bias(label, found.size, found.shift / scale, found.growth / scale, math.sqrt(found.squares) / scale, errors)
    return Finding(
        Verdict.DIFFERENT if different else Verdict.EQUIVALENT,
        wording.reason(found, pair, what),
        tuple(wording.details(found, pair, *devices)) if different else (),
        max(found.worst.ratio if found.worst else 0, found.mean_ratio),
        Symptom.NONFINITE if found.nonfinite else Symptom.VALUES if different else Symptom.ROUNDING,
        label,
        found.largest,
        (bias,) if not different and math.isfinite(scale + bias.noise) else (),
    )
