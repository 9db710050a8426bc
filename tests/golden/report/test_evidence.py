import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from golden.model.records import Call, Ref, Symbol
from golden.report.analysis import pictures, traits

X = np.linspace(1, 2, 12, dtype=np.float32)


def grid(diff, fails, repeats=3):
    cases = {}
    for dtype in ("float16", "float32", "float64"):
        for layout in ("plain", "transposed"):
            for size in (4, 8, 80, 160)[: 1 + repeats]:
                x = np.linspace(1, 2, size * 3).astype(dtype).reshape(size, 3)
                x = x.T if layout == "transposed" else x
                cases[f"{dtype}/{layout}/{size}"] = ("torch.exp", x, x, -x if fails(dtype, layout, size) else x)
    (group,) = diff(cases).groups
    return group.apart


@pytest.mark.parametrize(
    ("fails", "apart"),
    [
        (lambda dtype, layout, size: dtype == "float16", ("only float16",)),
        (lambda dtype, layout, size: dtype != "float64", ("only float16 and float32",)),
        (lambda dtype, layout, size: layout == "transposed", ("only non-contiguous inputs",)),
        (lambda dtype, layout, size: size > 8, ("only tensors of 240 elements or more",)),
        (lambda dtype, layout, size: True, ("every case of this op",)),
        (lambda dtype, layout, size: (dtype, size) == ("float16", 4), ()),  # two may share a dtype by chance
    ],
)
def test_a_group_says_what_sets_it_apart(diff, fails, apart):
    assert grid(diff, fails) == apart


def test_a_group_of_many_dtypes_names_the_one_that_it_spares(diff):
    dtypes = ["float16", "float32", "float64", "complex64"] * 4
    cases = {
        f"{n}": ("torch.exp", X.astype(dtype), X, X if dtype == "float16" else -X) for n, dtype in enumerate(dtypes)
    }

    assert diff(cases).groups[0].apart == ("never float16",)


def test_two_traits_together_can_set_a_group_apart(diff):
    cases = {}
    for number in range(120):
        x = np.ones((2 + number, 2), ["float16", "float32", "float64"][number % 3])
        x = x.T if number % 2 else x
        cases[str(number)] = ("torch.exp", x, x, -x if number % 6 == 3 else x)

    assert diff(cases).groups[0].apart == ("only float16", "only non-contiguous inputs")


def test_a_trait_found_in_a_sample_says_so(diff, monkeypatch):
    monkeypatch.setattr(traits, "SAMPLE", 5)

    assert grid(diff, lambda dtype, *_: dtype == "float16") == ("only float16 in a sample of 5",)


def with_value(value):
    return np.where(np.arange(12) == 3, np.float32(value), X)


MASK = Call("torch.masked_fill", (Ref(0), Symbol("float", "-inf")))
SPREADS = ("torch.neg", with_value("nan"), with_value("nan"), with_value("nan"))


@pytest.mark.parametrize(
    ("recorded", "replayed", "what", "where"),
    [
        (X, with_value("nan"), "NaN in the output", "the second recording only"),
        (with_value("inf"), X, "inf in the output", "the first recording only"),
        (with_value("nan"), with_value("nan"), "NaN in the output", "both recordings"),
    ],
)
def test_the_first_call_that_made_a_nan_is_named_and_a_mask_is_not(diff, recorded, replayed, what, where):
    cases = {
        "mask": (MASK, X, with_value("-inf"), with_value("-inf")),
        "passes it on": ("torch.neg", with_value("-inf"), with_value("inf"), with_value("inf")),
        "origin": ("torch.log", X, recorded, replayed),
        "later": ("torch.sqrt", X, recorded, replayed),
        "spreads": SPREADS,
    }

    report = diff(cases, "program")

    assert [(found.id, found.what, found.where) for found in report.first_nonfinite] == [("origin", what, where)]
    assert f"made a NaN or inf:\n  origin\n  model.py:2  y = f(x)\n  {what}, in {where}" in str(report)


def test_a_nan_late_in_a_long_passing_program_is_found(diff):
    cases = {f"fine/{number}": ("torch.exp", X, X, X) for number in range(400)}
    cases |= {"origin": ("torch.log", X, with_value("nan"), with_value("nan")), "spreads": SPREADS}

    assert diff(cases, "program").first_nonfinite[0].id == "origin"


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
    picture = picture_of(diff, *(np.broadcast_to(row, (5, 12)) for row in (X, with_value(9))))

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
