"""One random case against its exact rules and its textbook distribution."""

import math

import numpy as np

from golden.fingerprint import keys
from golden.fingerprint.format import Fingerprint, View, decode
from golden.fingerprint.textbook import ScipyDistribution, distribution_of
from golden.judge.finding import IDENTICAL, Finding
from golden.judge.numerics.tolerance import finite_or_zero
from golden.judge.random import broken_rules
from golden.judge.symptom import Symptom
from golden.judge.tensor import Side
from golden.model.dtypes import DTYPES
from golden.model.records import Verdict

_FINEST = 2.0**-23  # the chances that a sampler can tell apart, which starts from a uniform float32


@np.errstate(all="ignore")  # margins and distributions meet infinities
def judge_sampler(side: Side, alpha: float) -> Finding:
    """`alpha` is the chance of a false alarm that this case may take."""
    outcome = side.outcome
    if not outcome.fingerprint:  # it draws no element
        return IDENTICAL
    if broken := broken_rules(outcome, side.source.read):
        return Finding(Verdict.DIFFERENT, f"it has {broken[0]}", tuple(broken[1:]), math.inf, Symptom.DISTRIBUTION)
    fingerprint = decode(side.source.read(outcome.fingerprint))
    textbook, views = distribution_of(fingerprint.textbook), _views_of_values(fingerprint)
    if not textbook or not views:
        reason = "it keeps its exact rules; no textbook distribution is known for these arguments"
        return Finding(Verdict.EQUIVALENT, reason, symptom=Symptom.DISTRIBUTION)
    # A sampler may start from a uniform number in the result's own dtype, which has only so many values.
    resolution = max(_FINEST, *(DTYPES[tensor.dtype].eps for tensor in outcome.tensors.values()))
    for view in views:
        if misfit := _misfit(view, textbook, resolution, alpha / len(views)):
            return Finding(Verdict.DIFFERENT, misfit, severity=1, symptom=Symptom.DISTRIBUTION)
    reason = f"{sum(sum(view.counts) for view in views):,} draws fit {textbook.title}"
    return Finding(Verdict.EQUIVALENT, reason, symptom=Symptom.DISTRIBUTION)


def _views_of_values(fingerprint: Fingerprint) -> list[View]:
    return [series.views[keys.VALUES] for series in fingerprint.series if keys.VALUES in series.views]


def _misfit(view: View, textbook: ScipyDistribution, resolution: float, alpha: float) -> str | None:
    """Where the share of draws up to the end of a bin, or up to its start, is beyond what chance and rounding allow."""
    histogram = view.histogram()
    lowest, highest = (ends.astype(np.float64) for ends in histogram.ends())
    upto = np.cumsum(histogram.counts)
    edges = np.concatenate([highest, np.nextafter(lowest, -np.inf)])
    shares = np.concatenate([upto, upto - histogram.counts]) / histogram.total
    margins = view.relative * np.abs(finite_or_zero(edges)) + view.absolute
    least, most = (textbook.distribution.cdf(edges + side * margins) + side * resolution for side in (-1, 1))
    expected = np.clip(shares, least, most).clip(_FINEST, 1 - _FINEST)
    # Chernoff's bound on the log of the chance that a share lies this far out.
    divergence = sum(
        np.where(found > 0, found * np.log(found / chance), 0)
        for found, chance in ((shares, expected), (1 - shares, 1 - expected))
    )
    surprise = np.where((shares < least) | (shares > most), divergence, 0) * (histogram.total // view.overlap)
    at = int(np.nan_to_num(surprise).argmax())
    if not surprise[at] > math.log(2 * len(edges) / alpha):
        return None
    chance = float(textbook.distribution.cdf(edges[at]))
    return f"{shares[at]:.4%} of its draws are at most {edges[at]:.6g}, and {textbook.title} gives {chance:.4%}"
