"""The finding for one tensor of a case."""

import math

from msgspec import Struct

from golden.judge.finding import IDENTICAL, Bias, Finding
from golden.judge.numerics import sketched, wording
from golden.judge.numerics.blocks import StoredTensor, TensorPair
from golden.judge.numerics.graphs import graph_tolerance
from golden.judge.numerics.tolerance import Tolerance
from golden.judge.numerics.totals import Totals, compare
from golden.judge.symptom import Symptom
from golden.model.dtypes import DTYPES, FLOAT32_EPS
from golden.model.geometry import stored_layout, strides_of
from golden.model.labels import Label
from golden.model.records import Call, Case, Environment, Outcome, Tensor, Verdict
from golden.model.text import label_text
from golden.ops import arithmetic
from golden.ops.lookup import spec_of
from golden.ops.precision import SHORTENED, as_asked, shortened
from golden.ops.spec import Rows, Sum
from golden.store.source import IndexedSource, Source

_ENOUGH_ELEMENTS = 16
_OWN_ERRORS = 2  # another kernel may be so many times as far from float64 as the recorded one
_UNRELATED = 0.25  # where the recorded side is further off than this, float64 answers another question
_SEE_ALL = "A reproducer has only the sample. `golden check` on this case names the element, and keeps all of them."
_UNKNOWN = Environment("unknown", "unknown")


class Side(Struct):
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
    if call.graph:
        return graph_tolerance(call, recorded.outcome, label, tensor, against_oracle=recorded.environment.is_oracle)
    eps, gradient = arithmetic.dtype_eps(call, recorded.outcome, label, tensor.dtype), label.is_gradient
    # The recording says what was asked for. The stack under test may add only its device's documented defaults.
    modes = [shortened(call, found, label) for found in (recorded.environment, as_asked(replayed.environment))]
    mode = max(filter(None, modes), key=SHORTENED.__getitem__, default=None) if eps == FLOAT32_EPS else None
    devices = {recorded.environment.device, replayed.environment.device}
    spec, accelerated = spec_of(call), devices != {"cpu"}
    split_products = spec.splits_products and "cuda" in devices and tensor.dtype == "float32"
    adds_in_place = accelerated and arithmetic.sums_in_any_order(call, label) and not spec.product
    is_wide_and_real = eps <= FLOAT32_EPS and not DTYPES[tensor.dtype].is_complex
    return Tolerance(
        DTYPES[tensor.dtype],
        SHORTENED[mode] if mode else eps,
        exact=arithmetic.is_exact(call, label) and not drifted,
        cancels=arithmetic.cancels(call, label) or drifted,
        rounds_once=arithmetic.rounds_once(call) and not gradient,
        gradient=gradient,
        rounds_often=spec.recurrent or adds_in_place or arithmetic.overlaps_patches(call, label),
        approximate=split_products or (accelerated and spec.iterative),
        shares_errors=(gradient and spec.saves_results) or arithmetic.shares_a_product(call) or drifted,
        capped=_is_capped(recorded, label, tensor, SHORTENED[mode] if mode else eps),
        unbiased=spec.basic and is_wide_and_real and not (gradient or drifted),
        against_oracle=recorded.environment.is_oracle,
        rounds_inputs=bool(mode or call.modes.autocast) or eps > DTYPES[tensor.dtype].eps,
        interpolates=arithmetic.rounded_side(call) > 0,
        terms=arithmetic.terms(call, label, tensor.size),
        exponentials=arithmetic.exponentials(call),
        logarithms=arithmetic.logarithms(call, label),
        shortened=mode,
    )


def _is_capped(recorded: Side, label: Label, tensor: Tensor, eps: float) -> bool:
    """Whether a side that is close to float64 throughout is so by merit, which any correct kernel must match.

    It may be so by luck where there are few elements or they share one error. A fused multiply-add is exact where
    another correct kernel cancels, and a narrow type may hold partial results. An oracle shows nothing of kernels.
    """
    call = recorded.call
    if eps < FLOAT32_EPS or (label.is_gradient and spec_of(call).saves_results):
        return False
    if arithmetic.is_accurate_everywhere(call):
        return True
    spec = spec_of(call)
    may_fuse = arithmetic.is_elementwise(call) or spec.basic
    shares_a_mean = spec.sums is Sum.CHANNEL or spec.rows is Rows.NORMALIZED_SHAPE  # exact by luck for a constant input
    return (
        eps == FLOAT32_EPS
        and tensor.size >= _ENOUGH_ELEMENTS
        and not (may_fuse or shares_a_mean or recorded.environment.is_oracle)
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
    return TensorPair(
        before, replayed.result(label), tolerance, references[0] if usable else None, _operand(recorded, label)
    )


def _operand(side: Side, label: Label) -> StoredTensor | None:
    """The tensor among whose numbers the formula for this result cancels, where the op's row says that there is one."""
    call, result = side.call, side.result(label).tensor
    if not spec_of(call).cancels_input or not call.tensors or result.sample:
        return None
    given = [call.tensors[0]]
    if label.is_gradient:
        passes = call.backward[label.backward_pass :]
        given = list(passes[0].cotangents.values()) if passes else []
    usable = (tensor for tensor in given if tensor.shape == result.shape and not tensor.blank)
    return next((StoredTensor(side.source, tensor) for tensor in usable), None)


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
        finding = _finding(found, pair, what, label, recorded, replayed)
        if before.sample and recorded.call.seeded and finding.verdict is Verdict.EQUIVALENT:
            return _off_outside_sample(recorded, replayed, pair, what, label) or finding
        return finding
    if not before.sample:
        return IDENTICAL
    return _judge_outside_sample(recorded, replayed, pair, what, label)


def _off_outside_sample(recorded: Side, replayed: Side, pair: TensorPair, what: str, label: Label) -> Finding | None:
    """None where every element is as close to float64 as rounding, or the recorded side's own error, explains."""
    error, sample = replayed.outcome.furthest.get(label), wording.sample(pair)
    own = recorded.outcome.furthest.get(label, 0) if recorded.call.seeded else 0
    if error is None or own > _UNRELATED:
        reason = f"{what} has other bits, and float64 cannot judge the elements outside {sample}"
        return Finding(Verdict.SKIPPED, reason, label=label)
    if error <= (limit := max(pair.tolerance.gross, _OWN_ERRORS * own)):
        return _off_its_sketch(recorded, replayed, pair, what, label)
    reason = f"{what} is far from float64 in some element outside {sample}"
    details = f"off by {error:.3g} of its magnitude; rounding allows {limit:.3g}", _SEE_ALL
    return Finding(Verdict.DIFFERENT, reason, details, error / limit, Symptom.VALUES, label)


def _off_its_sketch(recorded: Side, replayed: Side, pair: TensorPair, what: str, label: Label) -> Finding | None:
    """Being close to float64 shows nothing where float64 has changed in the same way."""
    before, after = recorded.outcome.sketches.get(label), replayed.outcome.sketches.get(label)
    if before is None or after is None:
        return None
    distance, limit = sketched.distance(before, after, pair), sketched.allowed_distance(recorded.call, pair)
    if distance <= limit:
        return None
    reason = f"{what} has changed outside {wording.sample(pair)}, and so has its float64 result"
    detail = f"its sketch moved by {distance:.3g} of its norm; rounding allows {limit:.3g}"
    if distance == math.inf:
        detail = f"it had {before.wild} NaN, infinite or huge elements, and now has {after.wild}"
    return Finding(Verdict.DIFFERENT, reason, (detail,), distance / limit, Symptom.VALUES, label)


def _judge_outside_sample(recorded: Side, replayed: Side, pair: TensorPair, what: str, label: Label) -> Finding:
    """For a result whose digest changed, while its sample has the same values."""
    before, after = recorded.result(label).tensor, replayed.result(label).tensor
    sample, tolerance = wording.sample(pair), pair.tolerance
    error, is_comparable = replayed.outcome.furthest.get(label), _walk(before) == _walk(after)
    verdict, severity, needs_float64 = Verdict.EQUIVALENT, 0.0, error is not None or recorded.call.seeded
    if recorded.environment.is_oracle:
        reason = f"has the expected bits in {sample}"
    elif before.sample != after.sample and not recorded.call.seeded:
        reason = f"has the same values in {sample}, with other signs of zero or other NaNs"
    elif is_comparable and before.sample == after.sample and _must_keep_bits(recorded.call, before, label, tolerance):
        verdict, severity, reason = Verdict.DIFFERENT, math.inf, f"has other values outside {sample}"
    elif needs_float64 and (off := _off_outside_sample(recorded, replayed, pair, what, label)):
        return off
    elif error is not None:
        reason = f"has other bits only outside {sample}, and every element is close to float64"
    elif not is_comparable:
        reason = f"has another layout, and the same bits in {sample}"
    else:
        return Finding(Verdict.SKIPPED, f"{what} has other bits, but only outside {sample}", label=label)
    symptom = Symptom.VALUES if verdict is Verdict.DIFFERENT else Symptom.ROUNDING
    return Finding(verdict, f"{what} {reason}", severity=severity, symptom=symptom, label=label)


def _must_keep_bits(call: Call, result: Tensor, label: Label, tolerance: Tolerance) -> bool:
    """Whether nothing is rounded, no other answer is valid, and no NaN or zero can come out with other bits."""
    ambiguity = spec_of(call).ambiguity
    if ambiguity and label.number in ambiguity.outputs:
        return False
    is_ordinary = not any(tensor.recipe and tensor.recipe.specials for tensor in call.tensors)
    return not DTYPES[result.dtype].eps or (tolerance.exact and is_ordinary)


def _finding(found: Totals, pair: TensorPair, what: str, label: Label, recorded: Side, replayed: Side) -> Finding:
    different = found.is_different
    return Finding(
        Verdict.DIFFERENT if different else Verdict.EQUIVALENT,
        wording.reason(found, pair, what),
        _details(found, pair, label, recorded, replayed) if different else (),
        max(found.worst.ratio if found.worst else 0, found.mean_ratio, found.bias_ratio),
        Symptom.NONFINITE if found.nonfinite else Symptom.VALUES if different else Symptom.ROUNDING,
        label,
        found.largest,
        _biases(found, pair, label),
    )


def _biases(found: Totals, pair: TensorPair, label: Label) -> tuple[Bias, ...]:
    """One, unless the tensor has no scale to measure by."""
    scale, noise, dtype = found.magnitude, math.sqrt(found.squares), pair.tolerance.dtype
    if not 0 < scale + noise < math.inf or not scale:
        return ()
    means = found.shift / scale, found.growth / scale, noise / scale
    if wording.has_wider(pair):
        errors = found.recorded_error / scale, found.replayed_error / scale
        return (Bias(label, found.size, *means, errors, found.errors.steps, found.errors.ratios(dtype)),)
    steps = 0.0
    if found.worst and math.isfinite(found.worst.distance):
        steps = found.worst.distance / found.step_at(found.worst, pair.tolerance)
    return (Bias(label, found.size, *means, steps=steps),)


def _details(found: Totals, pair: TensorPair, label: Label, recorded: Side, replayed: Side) -> tuple[str, ...]:
    devices = recorded.environment.device, replayed.environment.device
    lines = list(wording.details(found, pair, devices, _suspects(recorded, replayed, label)))
    if not pair.tolerance.shortened and (mode := shortened(replayed.call, replayed.environment, label)):
        lines.append(f"The replayed side switched {mode} products on, which the recording never asked for.")
    return tuple(lines)


def _suspects(recorded: Side, replayed: Side, label: Label) -> set[str]:
    """The sides that the float64 result cannot speak for, since it may share a fault with them."""
    sides = {"recorded": recorded, "replayed": replayed}
    makers = {name: side for name, side in sides.items() if label in side.outcome.references}
    if len(makers) == 2:
        ours, theirs = (StoredTensor(side.source, side.outcome.references[label].value) for side in makers.values())
        return set() if _agree(ours, theirs, recorded.result(label).tensor.dtype) else set(sides)
    # A device has kernels of its own, but it shares torch's composite ops and derivative formulas with its CPU.
    same_torch = recorded.environment.facts.get("torch") == replayed.environment.facts.get("torch")
    return {name for name, side in makers.items() if _computes_on_cpu(side.environment) or not same_torch}


def _agree(one: StoredTensor, other: StoredTensor, dtype: str) -> bool:
    """Whether two float64 results are the same, as far as a result in this dtype could tell."""
    if one.tensor.contents[:2] != other.tensor.contents[:2]:
        return False
    tolerance = Tolerance(DTYPES[one.tensor.dtype], min(DTYPES[dtype].eps, FLOAT32_EPS) / 64)
    return same_values(one.tensor, other.tensor) or not compare(TensorPair(one, other, tolerance, None)).off


def _computes_on_cpu(environment: Environment) -> bool:
    return environment.device == "cpu" or environment.hardware.startswith("emulated ")
