"""What a comparison that found nothing could have found."""

import math
from bisect import bisect_left

import numpy as np
from msgspec.structs import replace

from golden.fingerprint import keys
from golden.fingerprint.significance import FingerprintComparison, HistogramPair, log_fisher, strongest_excess

SCALES = (0.001, 0.002, 0.003, 0.005, 0.007, 0.01, 0.015, 0.02, 0.03, 0.05, 0.07, 0.1, 0.15, 0.2, 0.3, 0.5)
BLIND = 0.5  # where only a larger change would show, a fair coin and one that never falls heads look alike
SURE = 1.65  # standard deviations past the threshold, at which a change is caught 19 times in 20


def detectable_change(comparison: FingerprintComparison) -> str | None:
    """The smallest change that would have been caught, in words. None where hardly any would."""
    pair, alpha = comparison.headline(), comparison.share
    if pair is None:
        return None
    probability = least_probability(pair, alpha)
    if any(name == keys.CALL_SCALE for name, _, _ in comparison.views):
        # Summaries of whole calls vary so little that a small change can set all of one side apart from the other.
        old, new = pair.totals
        if log_fisher(old, old, 0, new) > math.log(alpha / pair.tests):
            return None
        fallback = "would catch a change that shows in every call"
    elif probability > BLIND:
        return None
    else:
        fallback = f"would catch a change of {probability:.2g} in a probability"
    scale = least_scale(pair, alpha) if pair.step else None
    return f"would catch a {100 * scale:g}% change of scale" if scale else fallback


def _deviations(pair: HistogramPair, alpha: float) -> float:
    """How far a count must be expected to move."""
    return math.sqrt(2 * math.log(pair.tests / alpha)) + SURE


def least_probability(pair: HistogramPair, alpha: float) -> float:
    """The change in the chance of lying below some value that would be caught, wherever that value is."""
    return _deviations(pair, alpha) * 0.5 * math.sqrt(pair.overlap * sum(1 / total for total in pair.totals))


def least_scale(pair: HistogramPair, alpha: float) -> float | None:
    """The relative change of scale that would be caught, by testing the counts that it would be expected to give."""
    old_total, new_total = pair.totals
    lowest, highest = pair.pooled.ends()
    first, last = pair.intervals
    old = pair.inside(pair.counts[0])
    near = pair.near(pair.sides[0], old)
    piled = _piled(pair.counts[0], lowest, highest)
    spread, staying = replace(pair.pooled, counts=pair.counts[0] - piled), pair.inside(piled)

    def caught(change: float) -> bool:
        below, upto = spread.below(lowest / (1 + change)), spread.below(highest / (1 + change), inclusive=True)
        new = (staying + upto[last] - below[first]) * new_total / old_total
        rounding = (near - old) * new_total / old_total
        excess = strongest_excess(new, new_total, near, old_total, pair.overlap)[1]
        shortfall = strongest_excess(old, old_total, np.minimum(new + rounding, new_total), new_total, pair.overlap)[1]
        return min(excess, shortfall) <= -(_deviations(pair, alpha) ** 2) / 2

    scales = [scale for scale in SCALES if scale > pair.step]
    found = bisect_left(scales, True, key=lambda scale: caught(scale) and caught(-scale / (1 + scale)))
    return scales[found] if found < len(scales) else None


def _piled(counts: np.ndarray, lowest: np.ndarray, highest: np.ndarray) -> np.ndarray:
    """The draws that a change of scale may not move: infinities, and one value repeated in a wide bin."""
    around = np.pad(counts, 1)
    wide = highest - lowest > SCALES[0] * np.abs(lowest)
    piled = np.where(wide, np.maximum(0, counts - 2 * np.maximum(around[:-2], around[2:])), 0)
    return np.where(np.isfinite(lowest), piled, counts)
