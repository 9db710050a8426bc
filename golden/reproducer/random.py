"""A script that repeats a random call as it was recorded, and compares how often things happen with its fingerprint."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from golden.errors import GoldenError
from golden.fingerprint import keys
from golden.fingerprint.format import Fingerprint, Rate, Series, View, decode
from golden.fingerprint.significance import FINE, Change, FingerprintComparison
from golden.judge.finding import Finding
from golden.judge.tensor import Side
from golden.model.dtypes import DTYPES
from golden.model.labels import FIRST_OUTPUT
from golden.model.records import Call, Symbol, Value
from golden.ops.lookup import spec_of
from golden.reproducer.inputs import Writer, variables
from golden.reproducer.literals import constant
from golden.reproducer.measures import RATES, VIEWS, rule_sources

_MOST_CHECKS = 4
_ALPHA = 1e-6
_BATCH = 1 << 22  # elements that the script holds at once
_HUGE = 1 << 26  # elements, of which it holds one call's only
_MOST_CALLS = 500_000
_MOST_UNAIMED_CALLS = 10_000
_HITS = 20  # to expect of a rare event, so that a run with none is out of the question
_DEVIATIONS = 12  # by which a changed count is to move; the script fails at 6
_CUTS = (1e-4, 1e-3, 0.05, 0.5, 0.95, 0.999, 0.9999)


class Check(NamedTuple):
    title: str
    source: str
    recorded: Rate
    calls: int  # how many it needs


class Draws:
    """`after` is given only where its distribution differs."""

    def __init__(self, writer: Writer, call: Call, before: Side, after: Side | None, finding: Finding | None) -> None:
        self.writer, self.before, self.after, self.finding = writer, before, after, finding
        self.call = replace(call, tensors=tuple(replace(tensor, grad=None) for tensor in call.tensors), backward=())
        self.fingerprint = _fingerprint(before)
        tensors = before.outcome.tensors
        self.out = tensors.get(FIRST_OUTPUT) or next(iter(tensors.values()))
        by_call = any(keys.CALL_SCALE in series.views for series in self.fingerprint.series)
        self.sampling = None if by_call else spec_of(call).sampling
        self.units = self.sampling.units if self.sampling else "draws"
        self.rules = rule_sources(call, self.fingerprint.textbook, DTYPES[self.out.dtype].eps)
        # A soak counts only rules at its own size, and so has no series for it.
        self.series = next((each for each in self.fingerprint.series if not each.resized), Series(self.out.size, 1))
        # Another kind of device may round a draw into the next bin.
        other_kind = after is None or after.environment.device != before.environment.device
        self.rounded = other_kind or self.fingerprint.computed

    def context(self) -> dict[str, object]:
        if self.after:
            checks = [check for check in self._of_changes(self.after) if check.calls <= _MOST_CALLS][:_MOST_CHECKS]
        else:
            checks = list(self._of_everything())
        if not checks:
            seen = f" ({self.finding.reason})" if self.finding else ""
            raise GoldenError(
                f"No short script can measure this case{seen}. Choose another failing case, such as a larger call of "
                "the same op, or send the recording."
            )
        calls = max(2, *(check.calls for check in checks))
        batch = min(calls, max(_BATCH // self.out.size, 2 if self.out.size < _HUGE else 1))
        return {
            "inputs": self.writer.inputs(self.call, self._neutral_input()),
            "variables": variables(self.call),
            "call": self.writer.made(self.call),
            "generators": [self.writer.literals.value(value) for value in self.call.values() if _is_generator(value)],
            "dtype": constant("dtype", self.out.dtype),
            "units": self.units or "draws",
            "unit_length": max(1, self.out.size // self.series.size) if self.sampling else 1,
            "batch": batch,
            "batches": math.ceil(calls / batch),
            "checks": checks,
        }

    def _neutral_input(self) -> dict[int, np.ndarray]:
        """The constant that the fingerprint was drawn on, in place of the first tensor's values."""
        if not self.sampling or self.sampling.neutral is None:
            return {}
        first = self.call.tensors[0]
        dtype = DTYPES[first.dtype]
        return {0: np.full(first.shape, self.sampling.neutral, dtype.numpy).view(dtype.native)}

    def _of_changes(self, after: Side) -> Iterator[Check]:
        """Broken rules first, then what changed at the recorded size, and last what changed at the other size."""
        changes = list(
            FingerprintComparison(self.fingerprint, _fingerprint(after), _ALPHA, same_kind=not self.rounded).changes()
        )
        broken = dict.fromkeys(set(after.outcome.broken) - set(self.before.outcome.broken), Rate(1, 1))
        broken |= {change.name: change.replayed for change in changes if change.series is None}
        for name, now in sorted(broken.items()):
            if name in self.rules and (recorded := self.fingerprint.rules.get(name)):
                yield Check(name, f"count({self.rules[name]})", recorded, self._calls_to_show(recorded, now))
        changes.sort(key=lambda change: (change.series != self.series, change.name != keys.VALUES, change.log_p))
        seen = set()
        for change in changes:
            if change.name not in seen and (check := self._changed(change)):
                seen.add(change.name)
                yield check

    def _changed(self, change: Change) -> Check | None:
        if not (self.units and change.series and self._speaks_for_call(change.series, change.name)):
            return None
        calls = self._calls_to_show(change.recorded, change.replayed, change.name)
        if change.name in RATES:
            return Check(change.name, f"count({RATES[change.name]})", change.recorded, calls)
        if change.name not in VIEWS or change.interval is None:
            return None
        return self._interval(change.name, change.series.views[change.name], change.interval, change.recorded, calls)

    def _speaks_for_call(self, series: Series, name: str) -> bool:
        """Draws at another size count too where every unit has one distribution, whatever the size."""
        return not series.resized or (self.fingerprint.textbook is not None and name in (keys.VALUES, keys.ZEROS))

    def _calls_to_show(self, recorded: Rate, now: Rate, name: str = keys.VALUES) -> int:
        """How many calls tell the second rate from the first."""
        old, new = recorded.hits / recorded.trials, now.hits / now.trials
        if recorded.exact and not recorded.hits:
            trials = _HITS / new
        else:
            trials = max(_HITS, _DEVIATIONS**2 * max(old * (1 - old), new * (1 - new)) / ((old - new) ** 2 or 1))
        return math.ceil(trials / (self.series.size if name in (keys.VALUES, keys.ZEROS) else 1))

    def _of_everything(self) -> Iterator[Check]:
        """With no change to aim at: the exact rules, and the values at a few quantiles."""
        name = keys.VALUES if self.sampling else keys.CALL_SCALE
        usable = [each for each in self.fingerprint.series if self._speaks_for_call(each, name)]
        richest = max(usable, key=lambda each: each.size * each.calls, default=self.series)
        calls = min(2 * richest.size * richest.calls // self.series.size, _MOST_UNAIMED_CALLS)
        # A whole call computes after it draws, and may add in another order each time.
        for rule, recorded in self.fingerprint.rules.items():
            if self.sampling and recorded.exact and rule in self.rules:
                yield Check(rule, f"count({self.rules[rule]})", recorded, calls)
        if self.units and (view := richest.views.get(name)):
            histogram = view.histogram()
            running, highest = np.cumsum(histogram.counts), histogram.ends()[1]
            for last in np.unique(np.searchsorted(running, np.array(_CUTS) * histogram.total)):
                below = Rate(int(running[last]), histogram.total)
                yield self._interval(name, view, (-math.inf, highest[last].item()), below, calls)

    def _interval(self, name: str, view: View, interval: tuple[float, float], rate: Rate, calls: int) -> Check:
        """Counts a view's values in an interval. One that ends in NaN is open at the top, since NaN sorts above inf."""
        (low, high), rate = interval, Rate(rate.hits, rate.trials, view.overlap)
        if math.isnan(low):
            return Check(f"{name}, NaN", f"count(np.isnan({VIEWS[name]}))", rate, calls)
        high = math.inf if math.isnan(high) else high
        words = [VIEWS[name], *(repr(end) if math.isfinite(end) else f"float('{end}')" for end in (low, high))]
        if view.kind != "int64" and (self.rounded or view.relative <= FINE) and (view.relative or view.absolute):
            words += [repr(view.relative), repr(view.absolute)]
        return Check(f"{name} from {low:.6g} to {high:.6g}", f"count_within({', '.join(words)})", rate, calls)


def _is_generator(value: Value) -> bool:
    return isinstance(value, Symbol) and value.kind == "generator"


def _fingerprint(side: Side) -> Fingerprint:
    assert side.outcome.fingerprint
    return decode(side.source.read(side.outcome.fingerprint))
