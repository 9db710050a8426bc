import json
import zlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from golden.errors import DamagedError
from golden.fingerprint.format import MAX_BYTES, Fingerprint, NamedDistribution, Series, decode, encode, view_of
from golden.fingerprint.histogram import Histogram
from golden.fingerprint.views import Tally
from golden.judge.random import judge_fingerprints
from golden.model.records import Verdict

VIEW = {"kind": "float32", "shift": 20, "steps": [1016, 1, 2], "counts": [5000, 3000, 2000], "relative": 1e-7}


def blob(textbook=None, **view):
    series = {"size": 10, "calls": 1000, "views": {"values": VIEW | view}}
    return zlib.compress(json.dumps({"series": [series], "textbook": textbook}).encode())


def test_a_fingerprint_is_plain_json_under_zlib():
    histogram = decode(blob()).series[0].views["values"].histogram()

    assert histogram.ends()[0].tolist() == [1.0, 1.125, 1.375]
    assert json.loads(zlib.decompress(encode(decode(blob()))))["series"][0]["views"]["values"] == VIEW


def test_many_fine_views_are_coarsened_to_fit():
    rng = np.random.default_rng(0)
    views = {f"view {n}": view_of(Histogram.of(rng.random(50_000) + 1, 512)) for n in range(60)}

    stored = encode(Fingerprint((Series(1, 1, views=views),)))

    assert len(stored) <= MAX_BYTES
    assert [sum(view.counts) for view in decode(stored).series[0].views.values()] == [50_000] * 60


def test_extreme_values_can_be_stored_and_judged():
    tally = Tally(4, relative=2.0**-50)
    tally.add(np.tile([np.inf, -np.inf, 1.7e308, np.nan], (500, 1)))
    fingerprint = decode(encode(Fingerprint((tally.series(),))))

    assert judge_fingerprints(fingerprint, fingerprint, 1e-6).verdict is Verdict.EQUIVALENT


@pytest.mark.parametrize(
    "damaged",
    [
        b"",
        b"not zlib",
        blob()[:-9],
        zlib.compress(b" " * 5_000_000 + b"{}"),
        zlib.compress(b'{"extra":' + b"[" * 100_000),
        zlib.compress(b'{"rules": {"zeros": {"hits": 2, "trials": 1}}}'),
        zlib.compress(b'{"rules": {"\\u001b[2J": {"hits": 0, "trials": 1}}}'),
        blob(counts=[1, 2]),
        blob(counts=[0, 0, 0]),
        blob(steps=[5, 0, 1]),
        blob(steps=[1 << 40, 1, 1]),
        blob(shift=40),
        blob(overlap=0),
        blob(relative=-1),
    ],
    ids=lambda damaged: str(len(damaged)),
)
def test_damaged_bytes_are_refused(damaged):
    with pytest.raises(DamagedError, match="fingerprint"):
        decode(damaged)


def test_a_recording_cannot_name_any_function_of_scipy():
    recorded = decode(blob(textbook={"name": "test", "args": []}))

    finding = judge_fingerprints(recorded, decode(blob(counts=[2000, 3000, 5000])), 1e-6)

    assert recorded.textbook == NamedDistribution("test", ())
    assert finding.verdict is Verdict.DIFFERENT
    assert "scipy" not in " ".join(finding.details)


numbers = st.integers(1, 1 << 50) | st.integers(1, 20)
margins = st.floats(0, allow_infinity=False)
views = st.fixed_dictionaries(
    {
        "kind": st.sampled_from(["int64", "float32", "float64"]),
        "shift": st.integers(0, 63),
        "steps": st.tuples(st.integers(-2048, 2048) | st.just(-1), st.integers(1, 3)),
        "counts": st.tuples(numbers, numbers),
        "overlap": numbers,
        "relative": margins,
        "absolute": margins,
    }
)
laws = st.fixed_dictionaries(
    {"name": st.sampled_from(["norm", "randint", "binom"]), "args": st.tuples(*[st.floats(-1e300, 1e300)] * 2)}
)


@pytest.mark.filterwarnings("error")
@settings(max_examples=150, derandomize=True, deadline=None)
@given(views, views, laws, st.booleans())
def test_any_fingerprint_that_decodes_gets_a_verdict(first, second, law, same_kind):
    try:
        recorded, replayed = decode(blob(law, **first)), decode(blob(**second | {"kind": first["kind"]}))
    except DamagedError:
        return
    assert judge_fingerprints(recorded, replayed, 1e-6, same_kind).reason
