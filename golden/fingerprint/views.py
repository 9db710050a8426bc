"""The views of a sampler whose units are independent. Draws stream through, so memory does not grow with them."""

import math
from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np

from golden.fingerprint import keys
from golden.fingerprint.format import MAX_BINS, Rate, Series, view_of
from golden.fingerprint.histogram import Histogram
from golden.fingerprint.keys import BLOCK

FEW_BINS = 48
PARAMETER_GROUPS = 6
# Correct float32 samplers differ in their last bits. In groups this small and this few, a 23-bit source repeats
# itself about 8 times in all and a 19-bit one about 128 times, so only the second stands out.
GROUP, GROUPS = 2048, 32
RUN = 48  # so many coin flips in a row are as unlikely to recur as one float is


def scattered(size: int, count: int) -> np.ndarray:
    """Distinct positions with no common stride, in a mixed order. The legacy generator never changes its stream."""
    generator = np.random.RandomState(0)
    gap = size // count
    return generator.permutation(np.arange(count) * gap + generator.randint(gap, size=count, dtype=np.int64))


def duplicates(groups: np.ndarray) -> np.ndarray:
    """Along the last axis, marks all but one of each set of equal values."""
    ordered = np.sort(groups, axis=-1)
    return ordered[..., 1:] == ordered[..., :-1]


class Tally:
    """Counts the draws of one series. Each call has `size` units, laid out with the given strides."""

    def __init__(
        self,
        size: int,
        strides: Sequence[int] = (),
        parameters: Mapping[str, np.ndarray] = {},
        *,
        bins: int = MAX_BINS,
        overlap: int = 1,
        relative: float = 0.0,
        absolute: float = 0.0,
    ) -> None:
        self.size, self.bins, self.overlap, self.relative, self.absolute = size, bins, overlap, relative, absolute
        self.lags = sorted(lag for lag in {*strides, *(1 << power for power in range(21))} if 0 < lag < size)
        self.groups = {
            label: members for name, values in parameters.items() for label, members in _groups(name, values).items()
        }
        self.histograms: dict[str, Histogram] = {}
        self.rates: dict[str, Rate] = {}
        self.margins: dict[str, float] = {}
        self.calls = self.batches = 0
        self.previous: np.ndarray | None = None

    def add(self, draws: np.ndarray, derived: Mapping[str, np.ndarray] = {}) -> None:
        """Count a batch with one row for each call. `derived` holds further values for each unit."""
        self._count_values(draws)
        for name, values in derived.items():
            self._count(name, values, 2 * FEW_BINS)
        for name, members in self.groups.items():
            self._count(name, draws.take(members, axis=1))
        if self.batches % 4 == 0:  # faults of order are gross, so a part of the draws shows them
            self._count_order(draws)
        self._count_repeats(draws)
        self.calls += len(draws)
        self.batches += 1

    def series(self, resized: bool = False) -> Series:
        views = {
            name: view_of(histogram, self.overlap, self.relative, self.margins.get(name, self.absolute))
            if histogram.kind != "int64"
            else view_of(histogram, self.overlap)
            for name, histogram in self.histograms.items()
        }
        return Series(self.size, self.calls, resized, views, self.rates)

    def _count_values(self, draws: np.ndarray) -> None:
        parts = np.array_split(draws, 4, axis=1) if self.size >= 4 else [draws]
        for quarter, part in zip(keys.QUARTERS, parts, strict=False):
            histogram = Histogram.of(part, self.bins, self._shift(keys.VALUES))
            self._merge(keys.VALUES, histogram, self.bins)
            if len(parts) > 1:
                self._merge(quarter, histogram, FEW_BINS)
        self._rate(keys.ZEROS, draws == 0)
        if self.size > 1:
            self._count(keys.FIRST_VALUE, draws[:, 0])
            self._count(keys.LAST_VALUE, draws[:, -1])
        if self.size > 16:
            self._count(keys.LAST_16_VALUES, draws[:, -16:])
        if self.size >= BLOCK and draws.dtype != bool:
            # Extremes span few octaves, so their bins are far finer than those of the values' tails.
            blocks = draws[:, : self.size // BLOCK * BLOCK].reshape(len(draws), -1, BLOCK)
            self._count(keys.BLOCK_LARGEST, blocks.max(axis=2), self.bins // 2)
            self._count(keys.BLOCK_SMALLEST, blocks.min(axis=2), self.bins // 2)

    def _count_order(self, draws: np.ndarray) -> None:
        if self.size < 2:
            return
        draws = draws[:, : 1 << 21]
        rising = draws[:, 1:] > draws[:, :-1]
        self._rate(keys.RISES, rising, 2)
        for lag in self.lags:
            self._rate(keys.equal_values(lag), draws[:, lag:] == draws[:, :-lag], 2)
            if draws.dtype != bool:
                self._rate(keys.same_steps(lag), rising[:, lag:] == rising[:, :-lag], 4)
        if draws.dtype.kind == "f":
            name = keys.NEIGHBOUR_DIFFERENCES
            with np.errstate(invalid="ignore", over="ignore"):
                self._count(name, np.abs(draws[:, 1::2] - draws[:, :-1:2]), 2 * FEW_BINS)
                if name not in self.margins:
                    typical = float(np.median(np.nan_to_num(np.abs(draws[:, :BLOCK]), posinf=0)))
                    self.margins[name] = 2 * (self.absolute + self.relative * typical)

    def _count_repeats(self, draws: np.ndarray) -> None:
        pairs = [(draws[1:], draws[:-1])] + ([] if self.previous is None else [(draws[:1], self.previous)])
        for later, earlier in pairs:
            self._rate(keys.AS_IN_LAST_CALL, later == earlier, 2)
        self.previous = draws[-1:].copy()
        if self.size >= GROUP and draws.dtype != bool:
            for call in draws[: self._calls_wanted(len(self._sample))]:
                self._rate(keys.DUPLICATES, duplicates(call[self._sample]), 2)
        if self.size >= 1 << 16:
            for call in draws[: self._calls_wanted(4)]:
                runs = np.ascontiguousarray(call[self._run_starts[:, None] + np.arange(RUN)])
                self._rate(keys.REPEATED_RUNS, duplicates(runs.view(f"S{RUN * runs.itemsize}")[:, 0]), 2)

    def _calls_wanted(self, groups_per_call: int) -> int:
        return max(0, math.ceil(GROUPS / groups_per_call) - self.calls)

    @cached_property
    def _sample(self) -> np.ndarray:
        return scattered(self.size, GROUP * min(GROUPS, self.size // GROUP)).reshape(-1, GROUP)

    @cached_property
    def _run_starts(self) -> np.ndarray:
        """Runs that never overlap, at uneven distances so that some lie a whole period apart, whatever it is."""
        count = min(GROUP, self.size // (RUN + 16))
        return np.sort(scattered(self.size - count * RUN, count)) + np.arange(count) * RUN

    def _shift(self, name: str) -> int:
        return self.histograms[name].shift if name in self.histograms else 0

    def _count(self, name: str, values: np.ndarray, limit: int = FEW_BINS) -> None:
        self._merge(name, Histogram.of(values, limit, self._shift(name)), limit)

    def _merge(self, name: str, histogram: Histogram, limit: int) -> None:
        known = self.histograms.get(name)
        self.histograms[name] = known.merged(histogram, limit) if known else histogram.reduced(limit)

    def _rate(self, name: str, hits: np.ndarray, overlap: int = 1) -> None:
        if hits.size:
            known = self.rates.get(name)
            before, trials = (known.hits, known.trials) if known else (0, 0)
            self.rates[name] = Rate(before + int(np.count_nonzero(hits)), trials + hits.size, overlap * self.overlap)


def _groups(name: str, values: np.ndarray) -> dict[str, np.ndarray]:
    """The units by quantile of a parameter. Equal parameters stay together."""
    ordered = np.sort(values)
    if ordered[0] == ordered[-1]:
        return {}
    tops = np.unique(ordered[np.arange(1, PARAMETER_GROUPS + 1) * (len(values) - 1) // PARAMETER_GROUPS])
    if len(tops) == 1:  # nearly all have the highest value
        tops = np.unique(ordered)[-2:]
    places = np.searchsorted(tops, values)
    groups = (np.flatnonzero(places == place) for place in range(len(tops)))
    return {keys.values_where(name, values[group].min(), values[group].max()): group for group in groups}
