"""Says what changed in a distribution: which view, which interval, both rates, and which side is closer to theory."""

import math
from collections.abc import Iterable

import numpy as np
from msgspec.structs import replace

from golden.fingerprint.format import NamedDistribution, Rate
from golden.fingerprint.keys import QUARTERS, VALUES, ZEROS
from golden.fingerprint.significance import Change, FingerprintComparison
from golden.fingerprint.textbook import ScipyDistribution, distribution_of

FURTHER_VIEWS = 3
_RARE = 1000
HEAD_STARTS = {ZEROS: 11, VALUES: 10}  # factors on the strength of evidence


def arranged(changes: list[Change]) -> list[Change]:
    """One change for each view: rules first, then by strength of evidence, with a head start for the plainest views."""

    def rank(change: Change) -> tuple[bool, float]:
        rare_zeros = change.name == ZEROS and min(change.recorded.hits, change.replayed.hits) < 100
        return change.series is not None, change.log_p * (20 if rare_zeros else HEAD_STARTS.get(change.name, 1))

    first: dict[str, Change] = {}
    for change in sorted(changes, key=rank):
        first.setdefault(change.name, _smaller_part(change))
    if ZEROS in first and VALUES in first and first[VALUES].replayed == first[ZEROS].replayed:
        del first[VALUES]  # the bin of zero
    return list(first.values())


def _smaller_part(change: Change) -> Change:
    """The change as the rarer of an interval and its outside, since 0.01% against 0 reads better than 99.99%."""
    if (
        change.interval is None
        or change.interval[0] == change.interval[1]
        or 2 * change.recorded.hits < change.recorded.trials
    ):
        return change
    old, new = (Rate(rate.trials - rate.hits, rate.trials) for rate in (change.recorded, change.replayed))
    return replace(change, recorded=old, replayed=new, outside=True)


def _short(number: int) -> str:
    for unit, size in (("G", 10**9), ("M", 10**6)):
        if number >= size:
            return f"{number / size:.1f}{unit}"
    return f"{number:,}"


def count(rate: Rate) -> str:
    return _in_one_unit(rate)[0]


def _in_one_unit(*rates: Rate) -> list[str]:
    """Rare events as counts, where those can be compared at a glance, and all else as shares."""
    for form, counts in (
        ("{} in {}", [rate.hits for rate in rates]),
        ("all but {} in {}", [rate.trials - rate.hits for rate in rates]),
    ):
        trials = {_short(rate.trials) for rate, number in zip(rates, counts, strict=True) if number}
        if max(counts) < _RARE and len(trials) <= 1:
            texts = (form.format(number, _short(rate.trials)) for rate, number in zip(rates, counts, strict=True))
            return [text.replace("all but 0 in", "all of") for text in texts]
    return [f"{_percent(rate)} of {_short(rate.trials)}" for rate in rates]


def _percent(rate: Rate) -> str:
    """With four digits, or with as many as keep it apart from 100%."""
    nines = int(math.log10(rate.trials / (rate.trials - rate.hits or rate.trials)))
    share = 100 * rate.hits / rate.trials
    return np.format_float_positional(share, max(4, nines + 2), fractional=False, trim="-") + "%"


def rates(change: Change) -> list[str]:
    """The recorded and the replayed rate."""
    return _in_one_unit(change.recorded, change.replayed)


def subject(change: Change) -> str:
    """The view and its interval in words. An end such as 1.9999999 is written as 2, which must not seem included."""
    if change.interval is None:
        return change.name
    low, high = change.interval
    first, last = (f"{end:.6g}" if isinstance(end, float) else str(end) for end in (low, high))
    is_open_below, is_open_above = type(low)(first) < low, type(high)(last) > high
    if math.isnan(low):
        span = "other than NaN" if change.outside else "NaN"
    elif low == high:
        span = f"equal to {first}"
    elif low == -math.inf:
        inside, outside = ("below {}", "from {} up") if is_open_above else ("up to {}", "above {}")
        span = (outside if change.outside else inside).format(last)
    elif not math.isfinite(high):
        inside, outside = ("above {}", "up to {}") if is_open_below else ("from {} up", "below {}")
        span = (outside if change.outside else inside).format(first)
    elif is_open_below and is_open_above:
        span = f"{'not strictly' if change.outside else 'strictly'} between {first} and {last}"
    else:
        span = f"{'outside' if change.outside else 'from'} {first} to {last}"
    return f"{change.name}{'' if change.name == VALUES else ','} {span}"


def sentence(change: Change, lead: Change | None = None) -> str:
    """What changed, with both rates. It names the size of resized calls, unless the `lead` sentence has."""
    series = None if lead and lead.series is change.series else change.series
    where = f" (in calls resized to {series.size:,} draws)" if series and series.resized else ""
    return f"{subject(change)}: {', now '.join(rates(change))}{where}"


def named_in(reason: str, changes: Iterable[Change]) -> Change | None:
    """The change whose sentence ends a finding's reason."""
    named = (change for change in map(_smaller_part, changes) if reason.endswith(sentence(change)))
    return max(named, key=lambda change: len(sentence(change)), default=None)


def evidence(
    changes: list[Change], comparison: FingerprintComparison, textbook: NamedDistribution | None
) -> tuple[str, ...]:
    """The lines under `sentence(changes[0])`."""
    lead, *others = changes
    if any(change.name == VALUES for change in changes[:2]):  # then each part of them has changed too
        others = [change for change in others if change.name not in QUARTERS]
    lines = [f"also {sentence(change, lead)}" for change in others[:FURTHER_VIEWS]]
    if len(changes) > 1 + len(lines):
        lines.append(f"views that changed in all: {len(changes)}")
    if math.isfinite(lead.log_p):
        lines.append(f"p-value below 1e{max(-300, math.ceil(lead.log_p / math.log(10)))}")
    pair, theory = comparison.headline(), distribution_of(textbook)
    if pair:
        lines.append(f"KS distance between the two: {pair.distance():.2g}")
    if pair and theory:
        old, new = theory.distances(pair)
        lines.append(f"KS distance from {theory.title}: {old:.2g} recorded, {new:.2g} replayed")
    if theory and (closer := _closer(changes, theory)):
        lines.append(closer)
    return tuple(lines)


def _closer(changes: list[Change], theory: ScipyDistribution) -> str | None:
    """Which side is closer to theory in the first change that it covers, since a tail hardly moves the KS distance."""
    for change in changes:
        if (chance := theory.chance(change)) is not None:
            old, new = (abs(rate.hits / rate.trials - chance) for rate in (change.recorded, change.replayed))
            side = "recorded" if old < new else "replayed"
            return (
                f"The {side} side is closer to {theory.title}, which gives {100 * chance:.4g}% for {subject(change)}."
            )
    return None
