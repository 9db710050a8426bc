"""Judges a random case by its exact rules and its fingerprint, from the two recordings alone."""

import math
from collections import OrderedDict
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from golden.fingerprint import power, wording
from golden.fingerprint.format import Fingerprint, decode
from golden.fingerprint.significance import Comparison
from golden.judge.finding import Finding
from golden.model import Outcome, Verdict

Read = Callable[[str], np.ndarray]

SYMPTOM = "distribution"
REMEMBERED = 4096


class Compared(NamedTuple):
    finding: Finding  # `equivalent` where nothing changed
    rated: frozenset[str]  # rules that the recorded fingerprint breaks, so that only their rate counts
    counted: frozenset[str]  # every rule that it counts


# Thousands of a program's calls share one fingerprint.
_compared: OrderedDict[tuple[str, str, float, bool], Compared] = OrderedDict()


def judge_draws(recorded: Outcome, replayed: Outcome, read: Read, *, alpha: float, same_kind: bool) -> Finding:
    """`alpha` is the chance of a false alarm that this case may take."""
    same_bits = _bits(recorded) == _bits(replayed)
    compared = Compared(_unjudged(recorded, replayed), frozenset(), frozenset())
    if recorded.fingerprint and replayed.fingerprint:
        key = recorded.fingerprint, replayed.fingerprint, alpha, same_kind
        if key not in _compared:
            _compared[key] = _compare(decode(read(key[0])), decode(read(key[1])), alpha, same_kind)
            if len(_compared) > REMEMBERED:
                _compared.popitem(last=False)
        compared = _compared[key]
    finding = compared.finding
    if finding.verdict is Verdict.DIFFERENT:
        return finding
    # A rule that the fingerprint counts may hold in one run by luck, so only the others can be seen to be mended.
    changed = [f"now has {rule}" for rule in replayed.broken if rule not in {*recorded.broken, *compared.rated}]
    changed += [
        f"no longer has {rule}" for rule in recorded.broken if rule not in {*replayed.broken, *compared.counted}
    ]
    if changed:
        return Finding(Verdict.DIFFERENT, f"the seeded run {changed[0]}", tuple(changed[1:]), 1.0, SYMPTOM)
    if finding.verdict is not Verdict.EQUIVALENT:
        return finding
    if same_bits:
        return replace(finding, verdict=Verdict.IDENTICAL, reason=f"same draws and distribution; {finding.reason}")
    return replace(finding, reason=f"same distribution from other draws; {finding.reason}")


def judge_fingerprints(recorded: Fingerprint, replayed: Fingerprint, alpha: float, same_kind: bool = True) -> Finding:
    """`different` with the evidence, `equivalent` with what could have been seen, or `skipped`."""
    comparison = Comparison(recorded, replayed, alpha, same_kind)
    if changes := wording.arranged(list(comparison.changes())):
        headline = comparison.headline()
        details = wording.evidence(changes, comparison, recorded.textbook)
        severity = 1.0 if math.isinf(changes[0].log_p) or not headline else headline.distance()
        return Finding(Verdict.DIFFERENT, wording.sentence(changes[0]), details, severity, SYMPTOM)
    sight = power.sight(comparison)
    if sight is None:
        return Finding(Verdict.SKIPPED, "too few draws to see any change; record and replay with more --draws")
    return Finding(Verdict.EQUIVALENT, sight, symptom=SYMPTOM)


def broken_rules(outcome: Outcome, read: Read) -> list[str]:
    """The exact rules that a recording breaks by itself, such as "zeros: 3 in 16.8M"."""
    rules = decode(read(outcome.fingerprint)).rules if outcome.fingerprint else {}
    counted = {name: f"{name}: {wording.count(rate)}" for name, rate in rules.items() if rate.exact and rate.hits}
    return [*counted.values(), *(rule for rule in outcome.broken if rule not in counted)]


def value_histograms(
    recorded: Outcome, replayed: Outcome, read: Read
) -> tuple[np.ndarray, np.ndarray, np.ndarray] | None:
    """Edges, recorded counts and replayed counts of the finite values, as `numpy.histogram` lays them out.

    Bins are uneven, and the two sides' totals differ. For an op that is judged call by call, the values are each
    call's root mean square.
    """
    if not (recorded.fingerprint and replayed.fingerprint):
        return None
    pair = Comparison(decode(read(recorded.fingerprint)), decode(read(replayed.fingerprint)), 1.0, True).headline()
    if pair is None:
        return None
    lowest, highest = (ends.astype(np.float64) for ends in pair.pooled.ends())
    finite = np.isfinite(lowest) & np.isfinite(highest)
    if not finite.any():
        return None
    lowest, highest = lowest[finite], highest[finite]
    # A last bin of one value gets the width of the step before it.
    end = highest[-1] if highest[-1] > lowest[-1] else lowest[-1] + (np.diff(lowest)[-1] if len(lowest) > 1 else 1)
    return np.append(lowest, end), pair.counts[0][finite], pair.counts[1][finite]


def _bits(outcome: Outcome) -> dict[str, tuple[object, ...]]:
    return {label: tensor.contents for label, tensor in outcome.tensors.items()}


def _compare(recorded: Fingerprint, replayed: Fingerprint, alpha: float, same_kind: bool) -> Compared:
    rated = frozenset(name for name, rate in recorded.rules.items() if rate.hits)
    return Compared(judge_fingerprints(recorded, replayed, alpha, same_kind), rated, frozenset(recorded.rules))


def _unjudged(recorded: Outcome, replayed: Outcome) -> Finding:
    """The finding where a side has no fingerprint."""
    if recorded.tensors and not any(tensor.size for tensor in recorded.tensors.values()):
        return Finding(Verdict.EQUIVALENT, "there are no values")
    side, outcome = ("replay", replayed) if recorded.fingerprint else ("recording", recorded)
    return Finding(Verdict.SKIPPED, f"the {side} has no fingerprint", outcome.notes)
