"""Says which side is closer to the textbook distribution. That is no oracle, since real samplers have known flaws."""

import math
from typing import Any

import numpy as np

from golden.fingerprint import keys
from golden.fingerprint.format import NamedDistribution
from golden.fingerprint.significance import Change, HistogramPair
from golden.support import slow

# The names that a recording may ask scipy for, with the number of arguments.
ARITY = {
    "bernoulli": 1,
    "binom": 2,
    "cauchy": 2,
    "expon": 2,
    "gamma": 1,
    "geom": 1,
    "lognorm": 3,
    "norm": 2,
    "poisson": 1,
    "randint": 2,
    "truncnorm": 4,
    "uniform": 2,
}


class ScipyDistribution:
    def __init__(self, textbook: NamedDistribution) -> None:
        self.title = f"scipy.stats.{textbook.name}({', '.join(f'{arg:.6g}' for arg in textbook.args)})"
        self.distribution: Any = getattr(slow.stats, textbook.name)(*textbook.args)
        self.discrete = hasattr(self.distribution, "pmf")

    def distances(self, pair: HistogramPair) -> list[float]:
        """Each side's Kolmogorov-Smirnov distance from this distribution."""
        expected = np.nan_to_num(self.distribution.cdf(pair.pooled.ends()[1].astype(np.float64)), nan=1.0)
        return [float(np.abs(np.cumsum(counts) / counts.sum() - expected).max()) for counts in pair.counts]

    def chance(self, change: Change) -> float | None:
        """The rate that this distribution gives to what changed. None where it says nothing about that view."""
        if change.name == keys.ZEROS:
            return float(self.distribution.pmf(0)) if self.discrete else 0.0
        is_extreme = change.name in (keys.BLOCK_LARGEST, keys.BLOCK_SMALLEST)
        if change.interval is None or not (is_extreme or keys.is_part_of_values(change.name)):
            return None
        low, high = change.interval
        ends = np.array([math.ceil(low) - 1 if self.discrete and math.isfinite(low) else low, high], np.float64)
        if change.name == keys.BLOCK_SMALLEST:
            below = 1 - self.distribution.sf(ends) ** keys.BLOCK
        else:
            below = self.distribution.cdf(ends) ** (keys.BLOCK if change.name == keys.BLOCK_LARGEST else 1)
        inside = float(np.nan_to_num(below[1] - below[0]))
        return 1 - inside if change.outside else inside


def distribution_of(textbook: NamedDistribution | None) -> ScipyDistribution | None:
    """The distribution that a fingerprint names. None where there is none, as for a normal with no deviation."""
    arity = textbook and ARITY.get(textbook.name)
    if textbook is None or arity != len(textbook.args):
        return None
    found = ScipyDistribution(textbook)
    return None if np.isnan(found.distribution.support()).any() else found
