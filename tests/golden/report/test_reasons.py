import numpy as np
import pytest

from golden.fingerprint import wording
from golden.fingerprint.format import Rate
from golden.fingerprint.significance import Change

X = np.linspace(1, 2, 1031, dtype=np.float32)
TABLE = np.linspace(1, 2, 6 * 40, dtype=np.float32).reshape(6, 40)
NOISE = np.random.default_rng(0).normal(size=1031).astype(np.float32)
HALF = X.astype(np.float16)
LONG = np.linspace(1, 2, 300_000, dtype=np.float32).reshape(3, -1)


def with_(array, index, value):
    changed = array.copy(order="K")
    changed[index] = value
    return changed


def finding_of(diff, recorded, replayed):
    return diff({"a": ("torch.exp", recorded, recorded, replayed)}).results[0].finding


REASONS = {
    ": all 1.0% too large": (X, X * 1.01),
    ": all 1.0% too small": (-X, -X * 0.99),
    ": all about 1.0% too large": (HALF, (X * 1.01).astype(np.float16)),
    ": all 3 times too large": (X, X * 3),
    ": all 1.0% to 2.0% too large": (X, X * (1 + X / 100)),
    ": all of the wrong sign": (X, -X),
    ": all 0.5 too high": (NOISE, NOISE + 0.5),
    ": all 1 too low": (np.arange(9), np.arange(9) - 1),
    ": all 255 too high": (np.zeros(3, np.uint8), np.full(3, 255, np.uint8)),
    ": all NaN": (X, with_(X, np.s_[::2], np.nan)),
    ": all equal to 1.5": (NOISE * 9, np.minimum(NOISE * 9, 1.5)),
    ": elements 1,024 to 1,030 are zero": (X, with_(X, np.s_[1024:], 0)),
    ": element 7 is -inf": (X, with_(X, 7, -np.inf)),
    ": element [1, 0] is True": (np.eye(2, dtype=bool), np.tri(2, dtype=bool)),
    ": elements [:, 32:40] are zero": (TABLE, with_(TABLE, np.s_[:, 32:], 0)),
    ": elements [39, 1:3] are zero": (TABLE.T, with_(TABLE.T, np.s_[39, 1:3], 0)),
    ": elements [2, :] are zero": (LONG, with_(LONG, 2, 0)),
    ": elements [:, 3] are zero": tuple(np.broadcast_to(row, (5, 1031)) for row in (X, with_(X, 3, 0))),
    ": all zero, among elements 1,024 to 1,030": (X, with_(X, np.s_[1024::2], 0)),
    ": all zero": (LONG, with_(LONG, np.s_[:, ::2], 0)),
    ", at worst by 64 steps of float16: elements 0 to 1": (HALF, with_(HALF, np.s_[:2], [1.0625, 0.96875])),
    "; NaN or inf does not match in 1": (X, with_(X, [0, 900], [np.nan, 5])),
}


@pytest.mark.parametrize("ending", REASONS)
def test_a_reason_says_in_plain_terms_how_the_elements_are_off(diff, ending):
    assert finding_of(diff, *REASONS[ending]).reason.partition(" off")[2] == ending


def test_one_element_in_a_later_block_ends_a_pattern(diff):
    reason = finding_of(diff, LONG, with_(LONG * 1.01, (2, -1), 1.9)).reason

    assert reason == "300,000 of 300,000 elements of the output are off, at worst by 420,000 steps of float32"


def test_the_worst_error_and_its_bound_come_in_steps_unless_it_exceeds_the_value(diff):
    ones = np.ones(4, np.float16)
    near, far = (finding_of(diff, ones, with_(ones, 2, value)).details[0] for value in (1.0625, 9))

    assert near.startswith("worst at [2]: off by 0.0625, which is 64 steps of float16; rounding allows ")
    assert float(near.split()[-1]) == pytest.approx(float(far.split()[-1]) * 1024, rel=0.05)
    assert far.startswith("worst at [2]: off by 8; ")


@pytest.mark.parametrize(
    ("recorded", "replayed", "text"),
    [
        (Rate(316, 381_207), Rate(5287, 381_207), "0.08289% of 381,207, now 1.387% of 381,207"),
        (Rate(25, 131_136), Rate(920, 131_136), "25 in 131,136, now 920 in 131,136"),
        (Rate(400, 1 << 24), Rate(400, 1 << 22), "0.002384% of 16.8M, now 0.009537% of 4.2M"),
        (Rate(0, 1 << 24), Rate(1, 1 << 22), "0 in 16.8M, now 1 in 4.2M"),
        (Rate(5000, 5000), Rate(4990, 5000), "all of 5,000, now all but 10 in 5,000"),
        (Rate(999_999, 10**6), Rate(500_000, 10**6), "99.9999% of 1.0M, now 50% of 1.0M"),
    ],
)
def test_two_rates_come_in_the_same_unit(recorded, replayed, text):
    assert wording.sentence(Change("zeros", None, recorded, replayed, 0)) == f"zeros: {text}"
