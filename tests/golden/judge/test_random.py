import subprocess
import sys

import numpy as np
import pytest
from msgspec.structs import replace

from golden.fingerprint.format import Fingerprint, NamedDistribution, Rate, encode
from golden.fingerprint.views import Tally
from golden.judge.random import broken_rules, judge_draws
from golden.model.records import Outcome, Tensor, Verdict
from golden.store.blobs import digest_of

BLOBS = {}
SIZE = 1 << 18


def read(digest):
    return np.frombuffer(BLOBS[digest], np.uint8)


def outcome(seed, change=lambda x: x, zeros=0, exact=True):
    tally = Tally(SIZE, relative=2.0**-21)
    tally.add(change(np.random.default_rng(seed).standard_exponential((1, SIZE), np.float32)))
    rules = {"zeros": Rate(zeros, 16_800_000, exact=exact)}
    blob = encode(Fingerprint((tally.series(),), rules, NamedDistribution("expon", (0.0, 1.0))))
    BLOBS[digest_of(blob)] = blob
    return Outcome(tensors={"out.0": Tensor("float32", (9,), f"{seed:032x}")}, fingerprint=digest_of(blob))


def judged(recorded, replayed):
    return judge_draws(recorded, replayed, read, alpha=1e-6, same_kind=True)


def test_the_same_draws_are_identical_and_another_stream_is_equivalent():
    assert judged(outcome(1), outcome(1)).verdict is Verdict.IDENTICAL
    assert judged(outcome(1), outcome(2)).verdict is Verdict.EQUIVALENT
    assert judged(outcome(1), outcome(2)).reason.endswith("would catch a 3% change of scale")


def test_the_same_seeded_draws_do_not_excuse_another_distribution():
    assert judged(outcome(1), outcome(1, lambda x: x * 1.1)).verdict is Verdict.DIFFERENT


@pytest.mark.parametrize("closer", ["recorded", "replayed"])
def test_a_difference_names_the_interval_the_rates_and_the_closer_side(closer):
    sound, clipped = outcome(1), outcome(2, lambda x: np.minimum(x, np.float32(7)))

    finding = judged(sound, clipped) if closer == "recorded" else judged(clipped, sound)

    assert finding.reason.startswith("values from 7.25 up: ")
    assert ("now 0 in 262,144" if closer == "recorded" else ": 0 in 262,144, now") in finding.reason
    assert any(line.startswith("KS distance between the two: 0.00") for line in finding.details)
    assert finding.details[-1].startswith(f"The {closer} side is closer to scipy.stats.expon(0, 1), which gives 0.071")


def test_one_break_of_an_exact_rule_is_a_difference():
    assert judged(outcome(1), outcome(2, zeros=1)).reason == "zeros: 0 in 16.8M, now 1 in 16.8M"


def test_a_rule_that_the_dtype_does_not_guarantee_is_judged_by_its_rate():
    assert judged(outcome(1, exact=False), outcome(2, zeros=3)).verdict is Verdict.EQUIVALENT
    assert judged(outcome(1, exact=False), outcome(2, zeros=60)).verdict is Verdict.DIFFERENT


def test_a_rule_that_the_recording_breaks_is_named_and_judged_by_its_rate():
    recorded = outcome(1, zeros=200)

    assert broken_rules(recorded, read) == ["zeros: 200 in 16.8M"]
    assert judged(recorded, replace(outcome(2, zeros=230), broken=("zeros",))).verdict is Verdict.EQUIVALENT
    assert judged(recorded, outcome(2, zeros=600)).verdict is Verdict.DIFFERENT
    assert judged(recorded, outcome(2)).verdict is Verdict.DIFFERENT


def test_a_rule_that_only_the_seeded_run_checks_differs_when_it_breaks_and_when_it_is_mended():
    sound, faulty = outcome(1), replace(outcome(1), broken=("a stray gradient",))

    assert judged(sound, faulty).reason == "the seeded run now has a stray gradient"
    assert judged(faulty, sound).reason == "the seeded run no longer has a stray gradient"
    assert judged(faulty, faulty).verdict is Verdict.IDENTICAL


def test_equal_draws_without_a_fingerprint_are_not_a_pass():
    assert judged(outcome(1), replace(outcome(1), fingerprint=None)).verdict is Verdict.SKIPPED


def test_a_pass_needs_neither_scipy_nor_torch():
    program = """
import sys, numpy as np
from golden.fingerprint.format import decode
from golden.judge.random import judge_fingerprints
fingerprint = decode(sys.stdin.buffer.read())
print(judge_fingerprints(fingerprint, fingerprint, 1e-6).verdict.value, {"scipy", "torch"} & set(sys.modules))
"""
    run = subprocess.run([sys.executable, "-c", program], input=BLOBS[outcome(1).fingerprint], capture_output=True)

    assert run.stdout.split() == [b"equivalent", b"set()"]


def test_a_pile_at_a_round_number_is_not_said_to_lie_above_it():
    def bounded(top):
        return lambda x: np.where(x < 2, x, top(x)).astype(np.float32)

    finding = judged(outcome(1, bounded(lambda x: 2)), outcome(2, bounded(lambda x: x % 2)))

    assert "above 2" not in finding.reason and finding.reason.startswith("values from 2 ")
