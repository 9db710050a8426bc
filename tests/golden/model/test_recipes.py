import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from golden.model.dtypes import DTYPES
from golden.model.recipes import generate
from golden.model.records import Call, Case, Recipe, Tensor
from golden.store.validation import Invalid, check_case


def values(recipe, dtype, count):
    return DTYPES[dtype].values(generate(recipe, dtype, count))


@settings(max_examples=30, derandomize=True)
@given(st.integers(1, 100_000), st.integers(0, 2**63))
def test_distinct_values_never_repeat(count, seed):
    assert np.array_equal(np.sort(values(Recipe("distinct", seed, 0, count), "int64", count)), np.arange(count))
    assert len(np.unique(values(Recipe("distinct", seed, -8, 8), "float32", count))) == count


def test_rising_values_are_sorted_across_pieces():
    found = values(Recipe("rising", 0, 0, 50), "int32", 70_000)

    assert (found[0], found[-1]) == (0, 49) and (np.diff(found) >= 0).all()


@settings(max_examples=30, derandomize=True, deadline=None)
@given(st.integers(1, 70_000), st.integers(1, 80_000), st.sampled_from(["float32", "bfloat16"]))
def test_special_values_are_counted_back_from_the_last_and_leave_the_others_alone(count, every, dtype):
    plain = values(Recipe("uniform", 3, -1, 1), dtype, count)
    found = values(Recipe("uniform", 3, -1, 1, ("inf", "-inf"), every), dtype, count)

    assert np.flatnonzero(found != plain).tolist() == list(range(count - 1, -1, -every))[::-1]


@settings(max_examples=30, derandomize=True, deadline=None)
@given(st.integers(1, 70_000), st.floats(0, 1))
def test_shuffled_booleans_have_an_exact_count(size, share):
    count = int(share * size)

    assert values(Recipe("shuffled", 1, count / size, count / size + 1), "bool", size).sum() == count


@settings(max_examples=30, derandomize=True, deadline=None)
@given(st.integers(1, 200), st.integers(0, 100))
def test_special_values_can_lie_above_or_on_the_diagonal_of_each_matrix(rows, more):
    shape = rows, rows + more

    def marked(place):
        return values(Recipe("uniform", 0, 0, 0, ("1",), 1, place, shape), "bool", 3 * rows * shape[1]).reshape(
            3, *shape
        )

    assert (marked("above") == ~np.tri(*shape, more, bool)).all() and (marked("diagonal") == np.eye(*shape, more)).all()


@pytest.mark.parametrize("matrix", [(), (0, 4), (2, 2, 2), (2, 2**70)])
def test_a_file_cannot_hold_impossible_matrices(matrix):
    recipe = Recipe("uniform", 0, 0, 1, ("1",), 1, "above", matrix)

    with pytest.raises(Invalid, match="impossible matrices"):
        check_case(Case("id", Call("torch.abs", tensors=(Tensor("int8", (4,), "0" * 32, recipe=recipe, kept=False),))))


def test_special_integers_keep_every_bit():
    assert set(values(Recipe("uniform", 0, 0, 1, (str(2**63 - 1), "-3")), "int64", 64)) == {2**63 - 1, -3}


def test_the_newer_kinds_of_recipe_never_change():
    assert values(Recipe("distinct", 5, 0, 10), "int8", 5).tolist() == [5, 2, 9, 6, 3]
    assert values(Recipe("rising", 5, 0, 8, ("7", "9"), 3), "int8", 8).tolist() == [0, 7, 2, 3, 9, 5, 6, 9]


@pytest.mark.parametrize("fields", [{"specials": ("nan",)}, {"specials": ("300",)}, {"specials": ("x",)}, {"every": 0}])
def test_a_file_cannot_hold_special_values_that_do_not_fit(fields):
    tensor = Tensor("int8", (4,), "0" * 32, recipe=Recipe("uniform", 0, 0, 1, **fields), kept=False)

    with pytest.raises(Invalid, match="special value"):
        check_case(Case("id", Call("torch.abs", tensors=(tensor,))))
