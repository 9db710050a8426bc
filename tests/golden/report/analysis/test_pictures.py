import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from golden.report.analysis import pictures

X = np.linspace(1, 2, 12, dtype=np.float32)


def picture_of(diff, recorded, replayed, op="torch.exp"):
    return diff({"a": (op, X, recorded, replayed)}, html="r.html").pictures["a"]


@pytest.mark.parametrize("order", [(0, 1, 2), (2, 0, 1)])
def test_the_map_puts_an_error_where_it_lies_whatever_the_layout(diff, order):
    recorded = np.ones([(4, 8, 5000)[dim] for dim in order], np.float32).transpose(np.argsort(order))
    replayed = recorded.copy(order="K")
    replayed[2, 3, 4999], replayed[0, 1, 0] = 2, np.nan

    picture = picture_of(diff, recorded, replayed)

    rows = np.array(list(picture["map"]["levels"])).reshape(32, -1)
    assert {tuple(at): rows[tuple(at)] for at in np.argwhere(rows != "0")} == {(19, 63): "4", (1, 0): "5"}
    assert (picture["errors"]["same"], picture["errors"]["nonfinite"]) == (recorded.size - 2, 1)


def test_an_expanded_tensor_counts_each_element_that_it_stands_for(diff):
    picture = picture_of(
        diff, *(np.broadcast_to(row, (5, 12)) for row in (X, np.where(np.arange(12) == 3, np.float32(9), X)))
    )

    assert (picture["errors"]["same"], sum(picture["errors"]["counts"])) == (55, 5)
    assert sum(picture["values"]["recorded"]) == 60 and picture["map"]["levels"] == "000400000000"


def test_one_far_value_shows_without_squeezing_the_rest_into_one_bar(diff):
    recorded = np.random.default_rng(0).normal(size=100_000).astype(np.float32)
    replayed = recorded.copy()
    replayed[5] = 1e6

    values = picture_of(diff, recorded, replayed)["values"]

    assert (values["recorded"][-1], values["replayed"][-1]) == (0, 1)
    assert np.count_nonzero(values["recorded"]) > 10


@st.composite
def unequal_arrays(draw):
    dtype = draw(st.sampled_from(["float16", "float32", "float64", "complex64", "int64", "uint8", "bool"]))
    shape = draw(arrays.array_shapes(min_dims=0, max_dims=3, max_side=9))
    return draw(arrays.arrays(dtype, shape)), draw(arrays.arrays(dtype, shape))


@settings(max_examples=50, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(unequal_arrays())
def test_pictures_count_every_element_once(diff, sides):
    report = diff({"a": ("torch.exp", X, *sides)}, html="r.html")

    for picture in report.pictures.values():
        errors, values = picture["errors"], picture["values"]
        assert errors["same"] + errors["nonfinite"] + sum(errors["counts"]) == sides[0].size
        for index, side in enumerate(("recorded", "replayed") if values else ()):
            assert sum(values[side]) + values["nonfinite"][index] == sides[0].size
    assert bool(report.pictures) != report.ok


def test_every_group_gets_pictures_before_a_large_one_uses_them_up(diff, monkeypatch):
    monkeypatch.setattr(pictures, "MOST_CASES", 4)
    cases = {f"exp/{n}": ("torch.exp", X, X, X * 9) for n in range(10)} | {"sin": ("torch.sin", X, X, X * 2)}

    assert list(diff(cases, html="r.html").pictures) == ["exp/0", "sin", "exp/1", "exp/2"]
    assert not diff(cases).pictures
