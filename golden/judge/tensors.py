"""The finding for one tensor of a case, in words."""

import math
from dataclasses import dataclass

import numpy as np

from golden.dtypes import DTYPES
from golden.geometry import stored_layout, strides_of
from golden.judge.finding import IDENTICAL, Finding
from golden.judge.kinds import is_elementwise, is_exact
from golden.judge.tolerance import Tolerance
from golden.judge.values import Comparison, Number, Pair, Side, distance_from
from golden.model import Call, Environment, Outcome, Tensor, Verdict
from golden.signature import label_text
from golden.store.source import Source

PLAIN_BOUND = "There is no float64 result for this call, so the bound comes from the values alone."


@dataclass
class Run:
    """One side of a comparison."""

    source: Source
    call: Call
    outcome: Outcome
    environment: Environment

    def side(self, label: str) -> Side:
        """An argument that this run left alone still has its value from before the call."""
        return Side(self.source, self.outcome.tensors.get(label) or self.call.tensors[int(label[4:])])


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


def pair_of(recorded: Run, replayed: Run, label: str, drifted: bool) -> Pair:
    """Where the inputs had already drifted apart, a reference holds for neither side and no op is exact."""
    before, name = recorded.side(label), recorded.call.name
    dtype = DTYPES[before.tensor.dtype]
    holders = [run for run in (recorded, replayed) if label in run.outcome.references and not drifted]
    reference = next(
        (
            (run.source, run.outcome.references[label])
            for run in holders
            if run.outcome.references[label].value.shape == before.tensor.shape
        ),
        None,
    )
    coarse = [reference[1].precision] if reference else [dtype.name, *recorded.call.modes.autocast.values()]
    tolerance = Tolerance(
        dtype,
        max(DTYPES[name].eps for name in coarse),
        exact=is_exact(name, label) and not drifted,
        elementwise=is_elementwise(name) and not drifted,
        gradient=label.startswith("grad."),
        terms=reference[1].terms if reference else 1,
    )
    return Pair(before, replayed.side(label), tolerance, reference)


def judge_form(before: Tensor, after: Tensor, what: str, label: str) -> Finding | None:
    if before.dtype != after.dtype:
        return Finding(
            Verdict.DIFFERENT,
            f"{what} was {before.dtype} and is now {after.dtype}",
            severity=math.inf,
            symptom="dtype",
            label=label,
        )
    if before.shape != after.shape:
        reason = f"{what} had shape {list(before.shape)} and now has {list(after.shape)}"
        return Finding(Verdict.DIFFERENT, reason, severity=math.inf, symptom="shape", label=label)
    return None


def judge_tensor(recorded: Run, replayed: Run, label: str, drifted: bool) -> Finding:
    before, after = recorded.side(label).tensor, replayed.side(label).tensor
    if same_values(before, after):
        return IDENTICAL
    what = label_text(label, list(recorded.outcome.tensors))
    if changed := judge_form(before, after, what, label):
        return changed
    if before.blank or after.blank:
        return Finding(
            Verdict.DIFFERENT,
            f"{what} views other elements of its base",
            severity=math.inf,
            symptom="shape",
            label=label,
        )
    pair = pair_of(recorded, replayed, label, drifted)
    found = pair.compare()
    if not found.changed:
        return IDENTICAL
    scale = found.magnitude if 0 < found.magnitude < math.inf else math.inf
    plain = not pair.reference and not pair.tolerance.exact and pair.tolerance.dtype.eps > 0
    if found.off:
        share = f" ({found.off / found.size:.0%})" if found.off * 100 >= found.size else ""
        reason = f"{found.off:,} of {found.size:,} elements of {what} {'is' if found.off == 1 else 'are'} off{share}"
        reason += f"; NaN or inf does not match in {found.nonfinite:,}" if found.nonfinite else ""
        details = (
            *_details(found, pair, recorded.environment.device, replayed.environment.device),
            *[PLAIN_BOUND] * plain,
        )
    else:
        used = (
            f"{found.worst.ratio:.0%} of {'a plain bound' if plain else 'its tolerance'}"
            if found.worst
            else "only in the sign of zero"
        )
        reason, details = f"{what} has other bits, off by at most {found.largest:.3g} ({used})", ()
    return Finding(
        Verdict.DIFFERENT if found.off else Verdict.EQUIVALENT,
        reason,
        details,
        found.worst.ratio if found.worst else 0,
        "nonfinite" if found.nonfinite else "values" if found.off else "rounding",
        label,
        found.largest,
        found.shift / scale,
        (found.recorded_error / scale, found.replayed_error / scale) if pair.reference else None,
    )


def _number(value: Number, eps: float) -> str:
    return f"{value:.{2 - math.floor(math.log10(eps))}g}" if eps else str(value)


def _details(found: Comparison, pair: Pair, recorded_on: str, replayed_on: str) -> list[str]:
    worst, dtype = found.worst, pair.tolerance.dtype
    assert worst
    rows = [("", "value", "" if worst.exact is None else "distance from float64")]
    for name, value in ((f"recorded ({recorded_on})", worst.recorded), (f"replayed ({replayed_on})", worst.replayed)):
        with np.errstate(all="ignore"):
            away = (
                ""
                if worst.exact is None
                else f"{distance_from(np.array(value), np.array(worst.exact), dtype.largest):.3g}"
            )
        rows.append((name, _number(value, dtype.eps), away))
    if worst.exact is not None:
        rows.append(("float64", _number(worst.exact, dtype.eps), ""))
    widths = [max(len(row[column]) for row in rows) for column in (0, 1)]
    lines = [
        f"worst at {list(worst.index)}: off by {worst.distance:.4g}, allowed {worst.allowed:.3g}",
        "",
        *(f"  {name:<{widths[0]}}    {value:>{widths[1]}}    {away}".rstrip() for name, value, away in rows),
        "",
    ]
    closer, side = max((found.recorded_closer, "recorded"), (found.replayed_closer, "replayed"))
    if closer:
        share = f"all {closer:,}" if closer == found.off else f"{closer:,} of the {found.off:,}"
        lines.append(f"The {side} side is closer to float64{f' in {share}' if found.off > 1 else ''}.")
    return lines
