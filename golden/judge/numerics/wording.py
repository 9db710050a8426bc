"""A comparison of two tensors in words."""

import math
from collections.abc import Iterator

import numpy as np

from golden.judge.numerics import terms
from golden.judge.numerics.blocks import TensorPair, distance_from
from golden.judge.numerics.totals import Number, Totals, Worst

PLAIN_BOUND = "There is no float64 result for this call, so the bound comes from the values alone."


def has_wider(pair: TensorPair) -> bool:
    """The reference of a float64 result is only one more result, so it cannot say which side is closer."""
    return pair.reference is not None and pair.tolerance.dtype.is_below_float64


def _is_plain(pair: TensorPair) -> bool:
    return not pair.reference and not pair.tolerance.exact and pair.tolerance.dtype.eps > 0


def sample(pair: TensorPair) -> str:
    return f"a sample of {pair.recorded.tensor.size * pair.repeats:,} of its {pair.whole.size:,} elements"


def reason(found: Totals, pair: TensorPair, what: str) -> str:
    if found.off and not found.is_tail:
        text = f"{found.off:,} of {found.size:,} elements of {what} {'is' if found.off == 1 else 'are'} off"
        text += _in_what_way(found, pair)
    elif found.mean_ratio > 1:
        text = f"{what} is off by a little throughout: {found.mean_ratio:.1f} times the bound on its mean error"
    elif found.bias_ratio > 1:
        moved = max(found.growth, found.shift, key=abs) / found.magnitude if found.magnitude else math.inf
        steps = terms.steps_text(abs(moved) / pair.tolerance.dtype.eps, pair.tolerance.dtype)
        text = f"{what} leans one way throughout, by {steps} on average, which rounding does not explain"
    elif found.is_narrowed:
        text = f"{what} has lost its last bits throughout"
    elif found.off:
        text = f"{what} has other bits; {found.off:,} of {found.size:,} elements lie in the tail just past tolerance"
    elif found.worst:
        bound = "a plain bound" if _is_plain(pair) else "its tolerance"
        text = f"{what} has other bits, at worst by {_amount(found, pair)} ({found.worst.ratio:.0%} of {bound})"
    else:
        text = f"{what} has other bits, only in the sign of zero"
    if pair.tolerance.shortened:
        text += f"; the tolerance is that of {pair.tolerance.shortened}, which was switched on"
    return text + (f"; judged on {sample(pair)}" if pair.whole.sample else "")


def _in_what_way(found: Totals, pair: TensorPair) -> str:
    """What follows the count of the elements that are off."""
    how, (where, is_filled) = terms.how(found.pattern, pair.tolerance.dtype), terms.where(found.pattern, pair)
    if how and is_filled:
        text = f": {where} {'is' if found.off == 1 else 'are'} {how}"
    elif how:
        text = f": {'it is' if found.off == 1 else 'all'} {how}" + (where and f", among {where}")
    else:
        text = "" if found.nonfinite else f", at worst by {_amount(found, pair)}"
        text += where and (f": {where}" if is_filled else f", all among {where}")
    is_said = found.pattern.value is not None and not np.isfinite(found.pattern.value)
    return text + (f"; NaN or inf does not match in {found.nonfinite:,}" if found.nonfinite and not is_said else "")


def _step(found: Totals, pair: TensorPair) -> float | None:
    """One step at the worst element. Steps say nothing of an integer, or of an error near the value's own size."""
    worst, eps = found.worst, pair.tolerance.dtype.eps
    if not (worst and eps):
        return None
    step = found.step_at(worst, pair.tolerance)
    return step if 2 * worst.distance * eps < step and 0 < step < math.inf else None


def _amount(found: Totals, pair: TensorPair) -> str:
    assert found.worst
    step, distance = _step(found, pair), found.worst.distance
    return terms.steps_text(distance / step, pair.tolerance.dtype) if step else f"{distance:.4g}"


def details(found: Totals, pair: TensorPair, devices: tuple[str, str], suspects: set[str]) -> Iterator[str]:
    """`suspects` are the sides that the float64 result cannot speak for."""
    worst = found.worst
    assert worst
    step = _step(found, pair)
    in_steps = f", which is {_amount(found, pair)}" if step else ""
    allowed = terms.figure(worst.allowed / step) if step else f"{worst.allowed:.3g}"
    index = list(pair.index(worst.position))
    yield f"worst at {index}: off by {worst.distance:.4g}{in_steps}; rounding allows {allowed}"
    yield from ("", *_table(worst, pair, *devices), "")
    if found.is_narrowed:
        side = "replayed" if found.replayed_narrowing.is_shown else "recorded"
        yield f"Every {side} element is a bfloat16 number, so that side rounds float16 to bfloat16."
    if has_wider(pair) and not pair.tolerance.against_oracle:
        yield from _closer_side(found, suspects)
    if _is_plain(pair):
        yield PLAIN_BOUND


def _closer_side(found: Totals, suspects: set[str]) -> Iterator[str]:
    if found.off and not found.is_tail:
        closer, side = max((found.recorded_closer, "recorded"), (found.replayed_closer, "replayed"))
        if not closer:
            return
        share = f"all {closer:,}" if closer == found.off else f"{closer:,} of the {found.off:,}"
        by = f" in {share}" if found.off > 1 else ""
    else:
        (less, side), (more, _) = sorted([(found.recorded_error, "recorded"), (found.replayed_error, "replayed")])
        by = f": {less / found.size:.3g} against {more / found.size:.3g} on average"
    if side in suspects:
        yield f"The float64 result comes from the {side} side's own kernels, so it cannot say which side is right."
    else:
        yield f"The {side} side is closer to float64{by}."


def _table(worst: Worst, pair: TensorPair, recorded_on: str, replayed_on: str) -> list[str]:
    dtype, exact = pair.tolerance.dtype, worst.exact if has_wider(pair) else None

    def row(name: str, value: Number) -> tuple[str, str, str]:
        text = f"{value:.{2 - math.floor(math.log10(dtype.eps))}g}" if dtype.eps else str(value)
        if exact is None or name == "float64":
            return name, text, ""
        with np.errstate(all="ignore"):
            return name, text, f"{distance_from(np.array(value), np.array(exact), dtype.largest):.3g}"

    against_oracle = pair.tolerance.against_oracle
    rows = [
        ("", "value", "" if exact is None else "distance from float64"),
        row("expected" if against_oracle else f"recorded ({recorded_on})", worst.recorded),
        row(f"{'found' if against_oracle else 'replayed'} ({replayed_on})", worst.replayed),
        *([] if exact is None else [row("float64", exact)]),
    ]
    widths = [max(len(cells[column]) for cells in rows) for column in (0, 1)]
    return [f"  {name:<{widths[0]}}    {value:>{widths[1]}}    {away}".rstrip() for name, value, away in rows]
