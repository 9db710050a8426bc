"""The views of an op whose elements may depend on each other in any way.

Only whole calls are then independent, so each call is reduced to a few numbers and those are counted. A number that
sums up many elements varies little, which keeps most of the power that counting elements would have.
"""

import numpy as np

from golden.fingerprint import keys
from golden.fingerprint.format import Series, view_of
from golden.fingerprint.histogram import Histogram
from golden.fingerprint.views import FEW_BINS, GROUP, duplicates, scattered

# Sums and products that are correct differ by more than a step of float32: TF32 and HF32 keep 10 bits.
LEAST_ROUNDING = 2.0**-10
SHARE_MARGIN = 0.01
DETAILED_OUTPUTS = 2  # the others get only the first few views
ELEMENT_STEPS = 4  # one element keeps all the rounding of the steps that made it, where a mean loses most


class Summaries:
    def __init__(self) -> None:
        self.histograms: dict[str, Histogram] = {}
        self.margins: dict[str, tuple[float, float]] = {}
        self.previous: dict[int, np.ndarray] = {}

    def add(self, output: int, draws: np.ndarray, eps: float) -> None:
        """Count one output of a batch of calls, a row each. `eps` is its precision, and zero for integers."""
        size = draws.shape[1]
        rounding = max(eps, LEAST_ROUNDING) if eps else 1e-6
        finite = np.isfinite(draws)
        x = np.where(finite, draws, 0).astype(np.float64)
        unit = float(np.abs(x).max()) or 1.0  # so that squares neither overflow nor vanish
        x /= unit
        power = np.einsum("ij,ij->i", x, x) / size
        typical = unit * float(np.median(np.sqrt(power)))

        def count(name: str, numbers: np.ndarray, relative: float, absolute: float) -> None:
            self.count(keys.in_output(name, output), numbers, relative, absolute)

        def value(name: str, numbers: np.ndarray, steps: int = 1) -> None:
            count(name, unit * numbers, rounding, steps * rounding * typical)

        def likeness(name: str, a: np.ndarray, b: np.ndarray, scale: np.ndarray) -> None:
            product = np.einsum("ij,ij->i", a, b) / a.shape[1] / np.maximum(scale, 1e-300)
            count(name, product, 0.0, 2 * rounding)

        count(keys.CALL_SCALE, unit * np.sqrt(power), rounding, 0.0)
        value(keys.CALL_MEAN, x.mean(axis=1))
        count(keys.CALL_ZEROS, (draws == 0).mean(axis=1), 0.0, eps)
        count(keys.CALL_NONFINITE, 1 - finite.mean(axis=1), 0.0, 0.0)
        if output >= DETAILED_OUTPUTS:
            return
        if output in self.previous and self.previous[output].shape[1] == size:
            x_pair = np.concatenate([self.previous.pop(output), x * unit]) / unit
        else:
            x_pair = x
        if len(x_pair) % 2:
            self.previous[output] = x_pair[-1:] * unit
        if len(x_pair) > 1:
            first, second = x_pair[:-1:2], x_pair[1::2]
            likeness(keys.CALL_LIKENESS, first, second, np.einsum("ij,ij->i", first, first) / size)
        if size == 1:
            return
        ordered = np.sort(x, axis=1)
        for name, quantile in keys.CALL_QUANTILES.items():
            value(name, ordered[:, round(quantile * (size - 1))], ELEMENT_STEPS)
        value(keys.CALL_FIRST, x[:, 0], ELEMENT_STEPS)
        value(keys.CALL_LAST, x[:, -1], ELEMENT_STEPS)
        value(keys.CALL_TREND, x[:, size // 2 :].mean(axis=1) - x[:, : size // 2].mean(axis=1))
        likeness(keys.NEIGHBOUR_LIKENESS, x[:, 1:], x[:, :-1], power)
        repeated = duplicates(draws[:, scattered(size, min(size, GROUP))]).mean(axis=1)
        # Whether two elements that no draw touches are equal is a matter of rounding.
        has_undrawn = len(draws) >= 8 and np.count_nonzero((draws == draws[0]).all(axis=0) & (draws[0] != 0)) > 1
        by_rounding = eps**0.5 + 2 / size if eps and has_undrawn else 0
        count(keys.CALL_DUPLICATES, repeated, 0.0, max(SHARE_MARGIN, by_rounding))

    def count(self, name: str, numbers: np.ndarray, relative: float, absolute: float) -> None:
        """Count one number for each call, which rounding may move by the given margins."""
        histogram = Histogram.of(numbers.astype(np.float64), FEW_BINS)
        known = self.histograms.get(name)
        self.histograms[name] = known.merged(histogram, FEW_BINS) if known else histogram
        self.margins[name] = relative, max(absolute, self.margins.get(name, (0.0, 0.0))[1])

    def series(self, calls: int) -> Series:
        views = {name: view_of(histogram, 1, *self.margins[name]) for name, histogram in self.histograms.items()}
        return Series(1, calls, views=views)
