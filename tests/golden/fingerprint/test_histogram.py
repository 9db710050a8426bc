import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from golden.fingerprint.format import view_of
from golden.fingerprint.histogram import Histogram

samples = st.sampled_from([np.float32, np.float64, np.int64]).flatmap(lambda dtype: arrays(dtype, st.integers(2, 80)))
quick = settings(max_examples=150, derandomize=True, deadline=None)


def contents(histogram):
    return histogram.shift, histogram.bins.tolist(), histogram.counts.tolist()


@quick
@given(samples, st.integers(2, 40), st.data())
def test_merging_two_parts_equals_counting_the_whole(values, limit, data):
    cut = data.draw(st.integers(1, len(values) - 1))

    merged = Histogram.of(values[:cut], limit).merged(Histogram.of(values[cut:], limit), limit)

    assert contents(merged) == contents(Histogram.of(values, limit))
    assert len(merged.bins) <= limit


@quick
@given(samples, st.integers(2, 40))
@example(np.concatenate([2.0 ** np.arange(-1000, 1000, 64), [1e300, -1e300, 0.0, -1e-300]]), 8)
def test_each_bin_counts_the_values_between_its_ends(values, limit):
    values = np.nan_to_num(values, posinf=np.inf, neginf=-np.inf)
    histogram = Histogram.of(values, max(limit, 8))
    lowest, highest = histogram.ends()

    inside = (values >= lowest[:, None]) & (values <= highest[:, None])

    assert inside.sum(axis=1).tolist() == histogram.counts.tolist()


@quick
@given(samples, st.integers(2, 40))
def test_a_histogram_survives_being_stored(values, limit):
    histogram = Histogram.of(values, limit)

    assert contents(view_of(histogram).histogram()) == contents(histogram)


def test_signs_of_zero_and_nan_payloads_make_no_difference():
    odd_nans = np.array([0xFFC00000, 0x7FC00001], np.uint32).view(np.float32)

    histogram = Histogram.of(np.concatenate([np.float32([0.0, -0.0]), odd_nans]), 8)

    assert histogram.counts.tolist() == [2, 2]


@pytest.mark.parametrize("centre", [0.0, 1e6])
def test_bins_follow_the_values_without_a_given_range(centre):
    values = centre + np.random.default_rng(0).standard_normal(100_000)

    assert Histogram.of(values, 512).counts.max() < 0.05 * len(values)
