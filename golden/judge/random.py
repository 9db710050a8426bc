"""Judges a random case by its exact rules and its fingerprint, from the two recordings alone."""

import math
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

import numpy as np
from msgspec.structs import replace

from golden.fingerprint import power, wording
from golden.fingerprint.format import Fingerprint, Rate, decode
from golden.fingerprint.significance import FingerprintComparison
from golden.judge.finding import IDENTICAL, Finding
from golden.judge.symptom import Symptom
from golden.model.records import Outcome, Verdict

T = TypeVar("T")
Read = Callable[[str], np.ndarray]

REMEMBERED = 4096


# Thousands of a program's calls share one fingerprint. Digests are the keys, so no file is held open.
_memory: dict[Hashable, Any] = {}


def judge_draws(recorded: Outcome, replayed: Outcome, read: Read, *, alpha: float, same_kind: bool) -> Finding:
    """The finding for a random case. `alpha` is the chance of a false alarm that this case may take."""
    if not (recorded.fingerprint and replayed.fingerprint):
        if not any(tensor.size for side in (recorded, replayed) for tensor in side.tensors.values()):
            return IDENTICAL
        return Finding(Verdict.SKIPPED, f"the {'replay' if recorded.fingerprint else 'recording'} has no fingerprint")
    old, new = recorded.fingerprint, replayed.fingerprint
    finding = _remembered(
        (old, new, alpha, same_kind), lambda: judge_fingerprints(decode(read(old)), decode(read(new)), alpha, same_kind)
    )
    if finding.verdict is Verdict.DIFFERENT:
        return finding
    counted = _rules(recorded, read)
    # Where the recording breaks a rule only its rate counts, and such a rule may hold in one run by luck.
    known = {*recorded.broken, *(name for name, rate in counted.items() if rate.hits)}
    changed = [f"now has {rule}" for rule in replayed.broken if rule not in known]
    changed += [f"no longer has {rule}" for rule in recorded.broken if rule not in {*replayed.broken, *counted}]
    if changed:
        return Finding(Verdict.DIFFERENT, f"the seeded run {changed[0]}", tuple(changed[1:]), 1.0, Symptom.DISTRIBUTION)
    if finding.verdict is not Verdict.EQUIVALENT:
        return finding
    if recorded.has_bits_of(replayed):
        return replace(finding, verdict=Verdict.IDENTICAL, reason=f"same draws and distribution; {finding.reason}")
    return replace(finding, reason=f"same distribution from other draws; {finding.reason}")


@np.errstate(all="ignore")  # margins and distributions meet infinities
def judge_fingerprints(recorded: Fingerprint, replayed: Fingerprint, alpha: float, same_kind: bool = True) -> Finding:
    """`different` with the evidence, `equivalent` with what could have been seen, or `skipped`."""
    comparison = FingerprintComparison(recorded, replayed, alpha, same_kind=same_kind)
    if changes := wording.arranged(list(comparison.changes())):
        headline = comparison.headline()
        details = wording.evidence(changes, comparison, recorded.textbook)
        severity = 1.0 if math.isinf(changes[0].log_p) or not headline else headline.distance()
        return Finding(Verdict.DIFFERENT, wording.sentence(changes[0]), details, severity, Symptom.DISTRIBUTION)
    detectable = power.detectable_change(comparison)
    if detectable is None:
        return Finding(Verdict.SKIPPED, "too few draws to see any change; record and replay with more --draws")
    return Finding(Verdict.EQUIVALENT, detectable, symptom=Symptom.DISTRIBUTION)


def broken_rules(outcome: Outcome, read: Read) -> list[str]:
    """The exact rules that a recording breaks by itself, such as "zeros: 3 in 16.8M"."""
    rules = _rules(outcome, read)
    counted = {name: f"{name}: {wording.count(rate)}" for name, rate in rules.items() if rate.exact and rate.hits}
    return [*counted.values(), *(rule for rule in outcome.broken if rule not in counted)]


def _rules(outcome: Outcome, read: Read) -> dict[str, Rate]:
    digest = outcome.fingerprint
    return _remembered(digest, lambda: decode(read(digest)).rules) if digest else {}


def _remembered(key: Hashable, compute: Callable[[], T]) -> T:
    if key not in _memory:
        if len(_memory) >= REMEMBERED:
            _memory.clear()
        _memory[key] = compute()
    return _memory[key]
