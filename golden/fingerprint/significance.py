"""Finds where two fingerprints differ by more than chance allows.

Each test asks whether one side has too many draws in an interval, by Fisher's exact test. The budget is divided evenly
among views, and a view's share among its intervals and the two directions, so the tests may depend on each other.
"""

import math
from collections.abc import Iterator
from functools import cached_property

import numpy as np
from msgspec import Struct

from golden.fingerprint import keys
from golden.fingerprint.format import MAX_BINS, Fingerprint, Rate, Series, View
from golden.fingerprint.histogram import Histogram

CUTS = np.array(
    [1e-5, 1e-4, 1e-3, 0.01, 0.03, 0.07, *np.linspace(0.14, 0.86, 9), 0.93, 0.97, 0.99, 0.999, 0.9999, 0.99999]
)
FINE = 2.0**-20  # a margin this small hides nothing, so it always applies


def log_fisher(hits: int, trials: int, other_hits: int, other_trials: int) -> float:
    """The log of a close upper bound on the chance that the first side gets this many of the hits, or more."""
    a, b, c, d = hits, trials - hits, other_hits, other_trials - other_hits
    if a * d <= b * c:
        return 0.0
    margins = sum(math.lgamma(n + 1) for n in (a + b, c + d, a + c, b + d))
    log_mass = margins - sum(math.lgamma(n + 1) for n in (a, b, c, d, a + b + c + d))
    # The hypergeometric terms fall ever faster, so a geometric series bounds their sum.
    return min(0.0, log_mass + math.log((a + 1) * (d + 1) / ((a + 1) * (d + 1) - b * c)))


def strongest_excess(
    hits: np.ndarray, trials: int, others: np.ndarray, other_trials: int, overlap: int
) -> tuple[int, float]:
    """Which of several counts most exceeds its counterpart, and the log of its p-value.

    Where one draw affects `overlap` items, they are worth that many times fewer independent ones.
    """
    n, m = trials // overlap, other_trials // overlap
    if not (n and m):
        return 0, 0.0
    a, c = np.floor(hits * (n / trials)), np.minimum(np.ceil(others * (m / other_trials)), m)
    cells = np.stack([a, n - a, c, m - c])
    expected = np.stack([(a + c) * n, (n + m - a - c) * n, (a + c) * m, (n + m - a - c) * m]) / (n + m)
    likelihood = (cells * np.log(np.maximum(cells, 1e-300) / np.maximum(expected, 1e-300))).sum(axis=0)
    best = int(np.argmax(np.where(a * m > c * n, likelihood, -1.0)))
    return best, log_fisher(int(a[best]), n, int(c[best]), m)


class Change(Struct, frozen=True):
    name: str
    series: Series | None  # None for a rule
    recorded: Rate
    replayed: Rate
    log_p: float
    interval: tuple[float, float] | None = None  # infinite where it is open
    outside: bool = False  # the rates are of what lies outside the interval


class HistogramPair:
    """One view from both sides, in common bins."""

    def __init__(self, recorded: View, replayed: View, *, rounded: bool, piles: bool = False) -> None:
        """With `piles`, many draws may be one value, which rounding can carry into the next bin together."""
        self._views, self._piles = (recorded, replayed), piles
        self.totals = [sum(view.counts) for view in self._views]
        self.overlap = max(recorded.overlap, replayed.overlap)
        self.step = recorded.relative
        self.relative = self.absolute = 0.0
        if recorded.kind != "int64" and (rounded or recorded.relative <= FINE):
            self.relative, self.absolute = recorded.relative, recorded.absolute

    @cached_property
    def sides(self) -> list[Histogram]:
        return [view.histogram() for view in self._views]

    @cached_property
    def pooled(self) -> Histogram:
        """Bins and intervals depend on the pooled draws alone, which Fisher's test takes as given."""
        return self.sides[0].merged(self.sides[1], MAX_BINS)

    @cached_property
    def counts(self) -> list[np.ndarray]:
        return [side.counts_in(self.pooled) for side in self.sides]

    @cached_property
    def intervals(self) -> tuple[np.ndarray, np.ndarray]:
        """First and last bins: each bin, each prefix, each suffix, and each span between two quantiles."""
        every = np.arange(len(self.pooled.bins))
        cuts = np.unique(np.searchsorted(np.cumsum(self.pooled.counts), CUTS * self.pooled.total))
        lower, upper = np.triu_indices(len(cuts), 1)
        first = np.concatenate([every, np.zeros_like(every), every, cuts[lower] + 1])
        return first, np.concatenate([every, every, np.full_like(every, every[-1]), cuts[upper]])

    @property
    def tests(self) -> int:
        return 2 * len(self.intervals[0])

    def inside(self, counts: np.ndarray) -> np.ndarray:
        first, last = self.intervals
        running = np.concatenate([[0], np.cumsum(counts)])
        return running[last + 1] - running[first]

    def near(self, side: Histogram, inside: np.ndarray) -> np.ndarray:
        """The draws in each interval, and those that rounding may have moved out of it."""
        if not (self.relative or self.absolute):
            return inside
        lowest, highest = self.pooled.ends()
        first, last = self.intervals
        below = side.below(lowest - self._margin(lowest), whole=self._piles)
        upto = side.below(highest + self._margin(highest), inclusive=True, whole=self._piles)
        return np.maximum(inside, upto[last] - below[first])

    def _margin(self, values: np.ndarray) -> np.ndarray:
        return self.relative * np.abs(np.nan_to_num(values, posinf=0, neginf=0)) + self.absolute

    def strongest(self) -> tuple[int, float]:
        """The interval that differs most, and the log of its p-value."""
        inside = [self.inside(counts) for counts in self.counts]
        found = (
            strongest_excess(
                inside[a], self.totals[a], self.near(self.sides[b], inside[b]), self.totals[b], self.overlap
            )
            for a, b in ((0, 1), (1, 0))
        )
        return min(found, key=lambda excess: excess[1])

    def change(self, name: str, series: Series, alpha: float) -> Change | None:
        index, log_p = self.strongest()
        if log_p > math.log(alpha / self.tests):
            return None
        first, last = (int(ends[index]) for ends in self.intervals)
        lowest, highest = self.pooled.ends()
        low, high = lowest[first].item(), highest[last].item()
        if first < last:
            low, high = (low if first else -math.inf), (high if last < len(highest) - 1 else math.inf)
        old, new = (Rate(int(counts[first : last + 1].sum()), int(counts.sum())) for counts in self.counts)
        return Change(name, series, old, new, log_p, (low, high))

    def distance(self) -> float:
        """The Kolmogorov-Smirnov distance, at the edges of the bins."""
        old, new = (np.cumsum(counts) / counts.sum() for counts in self.counts)
        return float(np.abs(old - new).max())


class FingerprintComparison:
    """Everything that two fingerprints both hold, with `alpha` divided among it."""

    def __init__(self, recorded: Fingerprint, replayed: Fingerprint, alpha: float, *, same_kind: bool) -> None:
        rounded = recorded.computed or not same_kind
        self.views: list[tuple[str, Series, HistogramPair]] = []
        self.rates: list[tuple[str, Series | None, Rate, Rate]] = [
            (name, None, rate, replayed.rules[name]) for name, rate in recorded.rules.items() if name in replayed.rules
        ]
        counterparts = {(series.size, series.resized): series for series in replayed.series}
        for old in recorded.series:
            new = counterparts.get((old.size, old.resized), Series(0, 0))
            self.rates += [(name, old, rate, new.rates[name]) for name, rate in old.rates.items() if name in new.rates]
            self.views += [
                (name, old, HistogramPair(view, new.views[name], rounded=rounded, piles=keys.can_repeat_a_value(name)))
                for name, view in old.views.items()
                if name in new.views and view.kind == new.views[name].kind
            ]
        self.equal = recorded == replayed
        self.share = alpha / max(1, len(self.views) + len(self.rates))

    def headline(self) -> HistogramPair | None:
        """The view of the values that rests on the most draws."""
        pairs = (pair for name, _, pair in self.views if name in (keys.VALUES, keys.CALL_SCALE))
        return max(pairs, key=lambda pair: min(pair.totals), default=None)

    def changes(self) -> Iterator[Change]:
        if self.equal:
            return
        for name, series, old, new in self.rates:
            log_p = -math.inf if old.exact and new.hits and not old.hits else _log_p_of_rates(old, new)
            if log_p <= math.log(self.share / 2):
                yield Change(name, series, old, new, log_p)
        for name, series, pair in self.views:
            if change := pair.change(name, series, self.share):
                yield change


def _log_p_of_rates(old: Rate, new: Rate) -> float:
    k = max(old.overlap, new.overlap)
    return min(
        log_fisher(a.hits // k, a.trials // k, min(math.ceil(b.hits / k), b.trials // k), b.trials // k)
        for a, b in ((old, new), (new, old))
    )
