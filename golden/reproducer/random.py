"""A script that repeats a random call, and compares how often things happen with the recorded fingerprint."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from golden.errors import GoldenError
from golden.fingerprint.format import Fingerprint, Rate, Series, View, decode
from golden.fingerprint.significance import FINE, Change, FingerprintComparison
from golden.fingerprint.summaries import SCALE
from golden.fingerprint.views import VALUES
from golden.judge.finding import Finding
from golden.judge.tensor import Side
from golden.model.dtypes import DTYPES
from golden.model.labels import FIRST_OUTPUT
from golden.model.records import Call, Symbol, Value
from golden.reproducer.inputs import Writer, variables
from golden.reproducer.literals import constant
from golden.reproducer.measures import SEED_RULES, Measures
from golden.reproducer.resized import as_drawn

_MOST_CHECKS = 4
_ALPHA = 1e-6
_BATCH = 1 << 22  # elements that the script holds at once
_MOST_CALLS = 40_000
_HITS = 20  # to expect of a rare event, so that a run with none is out of the question
_CUTS = (1e-4, 1e-3, 0.05, 0.5, 0.95, 0.999, 0.9999)


class Check(NamedTuple):
    title: str
    source: str
    recorded: Rate


@dataclass
class Experiment:
    series: Series
    checks: list[Check] = field(default_factory=list)
    calls: int = 0


class Draws:
    def __init__(self, writer: Writer, call: Call, before: Side, after: Side | None, finding: Finding | None) -> None:
        """`after` is given only where its distribution differs."""
        self.writer, self.call, self.before, self.after, self.finding = writer, call, before, after, finding
        self.fingerprint = _fingerprint(before)
        tensors = before.outcome.tensors
        self.out = tensors.get(FIRST_OUTPUT) or next(iter(tensors.values()))
        self.by_units = not any(SCALE in series.views for series in self.fingerprint.series)
        # Another kind of device may round a draw into the next bin.
        other_kind = after is None or after.environment.device != before.environment.device
        self.rounded = other_kind or self.fingerprint.computed

    def context(self) -> dict[str, object]:
        experiments = self._of_changes(_fingerprint(self.after)) if self.after else self._of_everything()
        if not experiments:
            seen = f" ({self.finding.reason})" if self.finding else ""
            raise GoldenError(
                f"No short script can measure this case{seen}. Choose another failing case, or send the recording."
            )
        return {"experiments": [self._written(each) for each in experiments]}

    def _drawn(self, series: Series) -> tuple[Call, dict[int, np.ndarray], Measures]:
        call, values = as_drawn(self.writer, self.call, self.out, series.size if series.resized else None)
        return call, values, Measures(call, self.fingerprint.textbook, DTYPES[self.out.dtype].eps, self.by_units)

    def _written(self, experiment: Experiment) -> dict[str, object]:
        series = experiment.series
        call, values, measures = self._drawn(series)
        work = max(series.size, 1 if series.resized else self.out.size)
        calls = min(max(experiment.calls, 2), _MOST_CALLS)
        batch = min(calls, max(_BATCH // work, 1 + (work < 1 << 26)))
        given = *call.args, *call.kwargs.values()
        return {
            "suffix": "_resized" * series.resized,
            "inputs": self.writer.inputs(call, "resized " * series.resized, values),
            "variables": variables(call),
            "call": self.writer.made(call),
            "generators": [self.writer.literals.value(value) for value in given if _is_generator(value)],
            "dtype": constant("dtype", self.out.dtype),
            "units": measures.units,
            "batch": batch,
            "batches": math.ceil(calls / batch),
            "checks": experiment.checks,
        }

    def _sizes(self) -> list[Series]:
        """A soak counts only rules at its own size, and so has no series for it."""
        series = list(self.fingerprint.series)
        return series if any(not each.resized for each in series) else [Series(self.out.size, 1), *series]

    def _of_changes(self, theirs: Fingerprint) -> list[Experiment]:
        """One size is enough for a changed view. A rule's count does not say at which size it broke."""
        assert self.after
        changes = list(FingerprintComparison(self.fingerprint, theirs, _ALPHA, not self.rounded).changes())
        changes.sort(key=lambda change: (change.log_p * (10 if change.name == VALUES else 1), change.name))
        rules = {change.name: change.replayed for change in changes if change.series is None}
        rules = dict.fromkeys(set(self.after.outcome.broken) - set(self.before.outcome.broken), Rate(1, 1)) | rules
        experiments = []
        for series in self._sizes():
            measures = self._drawn(series)[2]
            views = [_changed(change, measures, self.rounded) for change in changes if change.series == series]
            checks = [*self._rules(sorted(rules), measures), *filter(None, views)]
            counterpart = next((each for each in theirs.series if each.resized == series.resized), series)
            rarest = max((rate.trials / rate.hits for rate in rules.values() if rate.hits), default=0)
            calls = max(2 * counterpart.calls, math.ceil(_HITS * rarest / max(series.size, 1)))
            experiment = Experiment(series, checks[:_MOST_CHECKS], calls)
            if any(views):
                return [experiment]
            experiments += [experiment] * bool(checks)
        return experiments

    def _of_everything(self) -> list[Experiment]:
        """With no change to aim at: the rules, and the values at a few quantiles, at the size with the most draws."""
        series = max(self._sizes(), key=lambda each: each.size * each.calls)
        measures, name = self._drawn(series)[2], VALUES if self.by_units else SCALE
        # A whole call computes after it draws, and may add in another order each time.
        rules = [name for name, rate in self.fingerprint.rules.items() if rate.exact and self.by_units]
        checks = list(self._rules(rules, measures))
        if view := series.views.get(name):
            histogram = view.histogram()
            running, highest = np.cumsum(histogram.counts), histogram.ends()[1]
            for last in np.unique(np.searchsorted(running, np.array(_CUTS) * histogram.total)):
                rate = Rate(int(running[last]), histogram.total)
                interval = -math.inf, highest[last].item()
                checks.append(_interval(name, str(measures.view(name)), view, interval, rate, self.rounded))
        return [Experiment(series, checks, 2 * series.calls)] * bool(checks)

    def _rules(self, names: list[str], measures: Measures) -> Iterator[Check]:
        for name in names:
            recorded = self.fingerprint.rules.get(name)
            if recorded and (source := SEED_RULES.get(name) or measures.rate(name)):
                yield Check(name, f"count({source})", recorded)


def _is_generator(value: Value) -> bool:
    return isinstance(value, Symbol) and value.kind == "generator"


def _fingerprint(run: Side) -> Fingerprint:
    assert run.outcome.fingerprint
    return decode(run.source.read(run.outcome.fingerprint))


def _changed(change: Change, measures: Measures, rounded: bool) -> Check | None:
    assert change.series
    if change.interval is None:
        source = measures.rate(change.name)
        return Check(change.name, f"count({source})", change.recorded) if source else None
    source, view = measures.view(change.name), change.series.views[change.name]
    return _interval(change.name, source, view, change.interval, change.recorded, rounded) if source else None


def _interval(name: str, source: str, view: View, interval: tuple[float, float], rate: Rate, rounded: bool) -> Check:
    """A span that ends in NaN is open at the top, since a histogram sorts NaN above inf."""
    low, high = interval
    rate = Rate(rate.hits, rate.trials, view.overlap)
    if math.isnan(low):
        return Check(f"{name}, NaN", f"count(np.isnan({source}))", rate)
    high = math.inf if math.isnan(high) else high
    words = [source, *(repr(end) if math.isfinite(end) else f"float('{end}')" for end in (low, high))]
    if view.kind != "int64" and (rounded or view.relative <= FINE) and (view.relative or view.absolute):
        words += [repr(view.relative), repr(view.absolute)]
    return Check(f"{name} from {low:.6g} to {high:.6g}", f"count_within({', '.join(words)})", rate)
