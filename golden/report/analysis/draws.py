"""The pictures of a random case: the measure that its reason names, and that measure's two rates."""

import math

import numpy as np

from golden.fingerprint import wording
from golden.fingerprint.format import decode
from golden.fingerprint.significance import Change, FingerprintComparison, HistogramPair
from golden.judge.tensor import Side
from golden.report.analysis.histograms import Axis, Picture

_HALVES = np.array([-0.5, 0.5])  # a whole number's bar reaches so far


def pictures_of_draws(before: Side, after: Side, reason: str) -> Picture:
    if not (before.outcome.fingerprint and after.outcome.fingerprint):
        return {}
    recorded, replayed = (decode(side.source.read(str(side.outcome.fingerprint))) for side in (before, after))
    # The widest budget finds every change that the judge can have named.
    same_kind = before.environment.device == after.environment.device
    comparison = FingerprintComparison(recorded, replayed, 1.0, same_kind=same_kind)
    change = wording.named_in(reason, comparison.changes())
    found: Picture = {"rates": _rates(change)} if change else {}
    marked = change if change and change.interval else None
    for name, series, pair in comparison.views:
        if (name == marked.name and series is marked.series) if marked else pair is comparison.headline():
            found["values"] = _overlay(name, pair, marked)
    return found


def _rates(change: Change) -> Picture:
    shares = [rate.hits / rate.trials for rate in (change.recorded, change.replayed)]
    return {"title": wording.subject(change), "shares": shares, "texts": wording.rates(change)}


def _overlay(name: str, pair: HistogramPair, marked: Change | None) -> Picture | None:
    """A fingerprint's bins are uneven and wider than ours in the tails, so each is spread evenly over its width."""
    ends = np.stack(pair.pooled.ends(), axis=1).astype(np.float64)
    finite = np.isfinite(ends).all(axis=1)
    if not finite.any():
        return None
    reach = _HALVES if pair.pooled.kind == "int64" else np.zeros(2)
    axis = Axis(ends[finite].ravel(), pair.pooled.counts[finite].repeat(2), margin=reach[1])
    places = axis.place(ends[finite] + reach).ravel()

    def bars(counts: np.ndarray) -> np.ndarray:
        running = np.append(0, np.cumsum(counts))
        inner = np.interp(axis.edges[1:-1], places, running.repeat(2)[1:-1]).round()
        return np.diff(inner, prepend=0, append=running[-1])

    picture = axis.picture([bars(side[finite]) for side in pair.counts], [side[~finite].sum() for side in pair.counts])
    picture |= {"title": f"Distribution of the {name}", "unit": name, "shares": True}
    if marked and marked.interval and not math.isnan(marked.interval[0]):
        interval = np.array([marked.interval[0], np.nan_to_num(marked.interval[1], nan=np.inf, posinf=np.inf)], float)
        low, high = axis.place(interval + (_HALVES if axis.whole else reach))
        spans = [(-np.inf, low), (high, np.inf)] if marked.outside else [(low, high)]
        drawn = [span for span in spans if np.isfinite(span).any()]
        picture["marks"] = np.clip(drawn, axis.edges[0], axis.edges[-1]).tolist()
    return picture
