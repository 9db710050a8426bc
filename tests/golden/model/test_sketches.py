import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from golden.judge.drift.measure import changes
from golden.model.events import Slot
from golden.model.sketches import PART, sketch_of, sketch_of_parts

CHANGES = {
    "noise": lambda x, random: x + random.normal(0, 0.01, x.shape),
    "scaled": lambda x, random: x * 1.01,
    "shifted": lambda x, random: x + 0.01,
    "negated": lambda x, random: -x,
    "rows swapped": lambda x, random: x[[1, 0, *range(2, len(x))]],
    "columns rolled": lambda x, random: np.roll(x, 1, 1),
    "one column": lambda x, random: x * (np.arange(x.shape[1]) != 3),
    "one element": lambda x, random: x + (np.arange(x.size) == random.integers(x.size)).reshape(x.shape),
}


def sketch(values, dtype="float32"):
    return sketch_of(np.ascontiguousarray(values, dtype).reshape(-1).view(np.uint8), dtype)


def change_between(first, second):
    return changes({"0": Slot(first, (first.size,))}, {"0": Slot(second, (second.size,))}).paired[0]


@pytest.mark.parametrize("kind", CHANGES)
@settings(max_examples=8, derandomize=True, deadline=None)
@given(rows=st.integers(40, 400), columns=st.sampled_from([32, 96, 256, 1000]), seed=st.integers(0, 99))
def test_the_distance_between_sketches_is_about_that_between_the_tensors(kind, rows, columns, seed):
    random = np.random.default_rng(seed)
    values = random.normal(size=(rows, columns))
    other = CHANGES[kind](values, random)

    found = change_between(sketch(values), sketch(other))

    assert not found.is_same
    assert 0.4 < found.distance / np.linalg.norm(other - values) < 2.5


def test_wild_elements_are_counted_and_leave_the_others_comparable():
    values = np.linspace(-1, 1, 200_000)
    masked = [np.where(values > 0.5, np.finfo(dtype).min, values) for dtype in ("float16", "float32")]
    values[[3, 150_000, 199_999]] = np.nan, np.inf, 1e30

    assert (sketch(values).wild, sketch(values).nans, sketch(values).infs) == (3, 1, 1)
    found = change_between(sketch(masked[0], "float16"), sketch(masked[1]))
    assert not found.is_wilder and 0 < found.error < 1e-3


def test_one_low_bit_changes_the_digest():
    values = np.linspace(1, 2, 1000)
    other = values.copy()
    other[500] = np.nextafter(other[500], 3)

    assert not change_between(sketch(values, "float64"), sketch(other, "float64")).is_same


@pytest.mark.parametrize("size", [10, 10_000])
def test_integers_are_compared_exactly_across_dtypes(size):
    ids = np.arange(size)
    other = np.where(ids == 7, 8, ids) * 1

    assert change_between(sketch(ids, "int64"), sketch(ids, "int32")).is_same
    assert change_between(sketch(ids, "int64"), sketch(other, "int64")).error == 1


@pytest.mark.parametrize("dtype", ["uint8", "float16", "float32", "float64", "complex128"])
@pytest.mark.parametrize("mask", [0, -1e4])
def test_a_sketch_made_in_parts_is_that_of_the_whole(dtype, mask):
    values = np.random.default_rng(0).uniform(1, 9, PART + 77)
    values[::3] = mask if dtype != "uint8" else 0
    raw = values.astype(dtype).view(np.uint8)
    whole = sketch_of(raw, dtype)

    parts = np.split(raw, range(PART, len(raw), PART))

    assert sketch_of_parts(lambda: parts, len(raw), whole.digest, dtype) == whole
