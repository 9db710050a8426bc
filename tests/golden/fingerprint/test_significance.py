import math
import re

import numpy as np
import pytest
import scipy.stats
from hypothesis import given, settings
from hypothesis import strategies as st

from golden.fingerprint.format import Fingerprint
from golden.fingerprint.significance import log_fisher
from golden.fingerprint.summaries import Summaries
from golden.fingerprint.views import Tally
from golden.judge.random import judge_fingerprints
from golden.model.records import Verdict

BFLOAT16 = 2.0**-7


def by_unit(draws, relative=2.0**-21):
    tally = Tally(draws.shape[1], relative=relative)
    tally.add(draws)
    return Fingerprint((tally.series(),))


def by_call(draws):
    summaries = Summaries()
    summaries.add(0, draws, 2.0**-23)
    return Fingerprint((summaries.series(len(draws)),), computed=True)


def differs(recorded, replayed, alpha=1e-6, same_kind=True):
    return judge_fingerprints(recorded, replayed, alpha, same_kind).verdict is Verdict.DIFFERENT


@settings(max_examples=200, derandomize=True, deadline=None)
@given(*[st.integers(0, 60)] * 2, *[st.integers(0, 100_000)] * 2)
def test_the_bound_is_never_below_fishers_exact_test_and_is_close_where_it_matters(a, c, b, d):
    exact = scipy.stats.hypergeom.logsf(a - 1, a + b + c + d, a + c, a + b) if a else 0.0

    bound = log_fisher(a, a + b, c, c + d)

    assert bound >= exact - 1e-6
    assert exact > -7 or bound < exact + 0.2


SAMPLERS = {
    "continuous": lambda rng, calls: by_unit(rng.standard_normal((calls, 40), np.float32)),
    "rare ones": lambda rng, calls: by_unit(rng.random((calls, 40)) < 0.03),
    "few integers": lambda rng, calls: by_unit(rng.poisson(np.linspace(0.1, 5, 40), (calls, 40))),
    "one draw for the whole call": lambda rng, calls: by_call(rng.standard_normal((calls, 1)) * np.arange(40)),
}


@pytest.mark.parametrize("name", SAMPLERS)
def test_alarms_come_no_more_often_than_a_loose_budget_promises(name):
    rng, alpha, trials = np.random.default_rng(1), 0.2, 150

    alarms = sum(differs(SAMPLERS[name](rng, 200), SAMPLERS[name](rng, 80), alpha) for _ in range(trials))

    assert alarms <= alpha * trials


def test_a_looser_budget_sees_a_smaller_change():
    rng = np.random.default_rng(2)
    recorded, replayed = (by_unit(rng.random((100, 1000)) < p) for p in (0.5, 0.512))

    assert differs(recorded, replayed, alpha=0.01)
    assert not differs(recorded, replayed, alpha=1e-12)


@pytest.mark.parametrize(
    ("summarise", "shape"), [(by_unit, (16, 4096)), (by_call, (200, 300))], ids=["by unit", "by call"]
)
@pytest.mark.parametrize("sampler", ["standard_normal", "standard_exponential", "random"])
def test_the_change_of_scale_that_a_pass_names_is_caught(summarise, shape, sampler):
    draw = getattr(np.random.default_rng(3), sampler)
    recorded = summarise(draw(shape, np.float32))
    reason = judge_fingerprints(recorded, summarise(draw(shape, np.float32)), 1e-6).reason
    change = float(re.fullmatch(r"would catch a (.*)% change of scale", reason)[1]) / 100

    factors = [1 + change, 1 / (1 + change)] * 5
    caught = sum(differs(recorded, summarise(draw(shape, np.float32) * np.float32(factor))) for factor in factors)

    assert caught >= 9
    assert change <= 0.1


def test_a_pile_of_equal_values_does_not_flatter_what_a_pass_names():
    rng = np.random.default_rng(8)
    draws = (np.maximum(rng.gamma(0.01, size=(16, 4096)), 2.0**-126).astype(np.float32) for _ in range(2))

    assert "scale" not in judge_fingerprints(*map(by_unit, draws), 1e-6).reason


def test_the_change_of_probability_that_a_pass_names_is_caught():
    rng = np.random.default_rng(4)
    recorded, again = (by_unit(rng.random((10, 5000)) < 0.5) for _ in range(2))
    change = float(re.search(r"change of (\S+)", judge_fingerprints(recorded, again, 1e-6).reason)[1])

    assert sum(differs(recorded, by_unit(rng.random((10, 5000)) < 0.5 + change)) for _ in range(20)) >= 19


def test_rounding_toward_zero_passes_only_across_kinds_of_device():
    def in_bfloat16(seed, rounding):
        bits = np.random.default_rng(seed).standard_exponential((32, 1 << 17), np.float32).view(np.uint32)
        return by_unit(((bits + np.uint32(rounding)) & np.uint32(0xFFFF0000)).view(np.float32), BFLOAT16)

    up, down = in_bfloat16(5, 0xFFFF), in_bfloat16(6, 0)

    assert differs(up, down, same_kind=True)
    assert not differs(up, down, same_kind=False)


def test_a_fixed_output_may_round_differently_but_not_move():
    fixed = np.tile(np.linspace(-1, 1, 50, dtype=np.float32), (100, 1))

    assert not differs(by_call(fixed), by_call(np.nextafter(fixed, np.float32(2))))
    assert differs(by_call(fixed), by_call(fixed + np.float32(0.01)))


@pytest.mark.parametrize("summarise", [by_unit, by_call])
def test_too_few_draws_are_skipped_and_not_passed(summarise):
    rng = np.random.default_rng(7)

    finding = judge_fingerprints(*(summarise(rng.random((8, 4))) for _ in range(2)), 1e-6)

    assert finding.verdict is Verdict.SKIPPED
    assert "--draws" in finding.reason


def test_the_bound_holds_at_the_size_of_a_soak():
    assert log_fisher(40, 5 * 10**10, 0, 5 * 10**10) == pytest.approx(40 * math.log(0.5), abs=0.01)
