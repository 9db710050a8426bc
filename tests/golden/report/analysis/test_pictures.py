import re

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from msgspec.structs import replace

from golden.model.records import Call, Outcome, Ref, Tensor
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

    assert (picture["errors"]["same"], sum(picture["errors"]["off"])) == (55, 5)
    assert sum(picture["values"]["recorded"]) == 60 and picture["map"]["levels"] == "000400000000"


def test_one_far_value_shows_without_squeezing_the_rest_into_one_bar(diff):
    recorded = np.random.default_rng(0).normal(size=100_000).astype(np.float32)
    replayed = recorded.copy()
    replayed[5] = 1e6

    values = picture_of(diff, recorded, replayed)["values"]

    assert (values["recorded"][-1], values["replayed"][-1]) == (0, 1)
    assert np.count_nonzero(values["recorded"]) > 10


@st.composite
def changed_arrays(draw):
    """Two arrays in any layout, with some elements alike, some a step apart, and some unrelated."""
    dtype = draw(st.sampled_from(["float16", "float32", "float64", "complex64", "int64", "uint8", "bool"]))
    shape = draw(arrays.array_shapes(min_dims=0, max_dims=3, max_side=9))
    recorded, other = draw(arrays.arrays(dtype, shape)), draw(arrays.arrays(dtype, shape))
    with np.errstate(all="ignore"):
        near = np.nextafter(recorded, other) if dtype.startswith("float") else recorded
    choice = draw(arrays.arrays("int8", shape, elements=st.integers(0, 2), fill=st.nothing()))
    sides = recorded, np.asarray(np.choose(choice, [recorded, near, other]))
    arrange = draw(st.sampled_from([np.asarray, np.transpose, lambda side: np.broadcast_to(side, (3, *shape))]))
    return [arrange(side) for side in sides]


def numbers_in(pattern, text):
    found = re.search(pattern, text)
    return found and [int(number.replace(",", "")) for number in found.groups()]


@settings(max_examples=80, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(changed_arrays(), st.sampled_from(["torch.exp", "torch.neg"]))
def test_the_counts_in_a_tensors_pictures_add_up_to_those_in_its_reason(diff, sides, op):
    report = diff({"a": (op, X, *sides)}, html="r.html")
    if report.ok:
        return
    reason, (errors, grid, values) = report.results[0].reason, report.pictures["a"].values()

    off, size = numbers_in(r"([\d,]+) of ([\d,]+) elements", reason) or (0, sides[0].size)
    assert sum(errors["off"]) + errors["nonfinite"] == off
    assert errors["same"] + sum(errors["within"]) + off == size == sides[0].size
    if said := numbers_in(r"does not match in ([\d,]+)", reason):
        assert [errors["nonfinite"]] == said
    if grid["cell"] == (1, 1):
        assert len(re.findall("[2-5]", grid["levels"])) * grid["repeats"] == off
    for index, side in enumerate(("recorded", "replayed") if values else ()):
        assert sum(values[side]) + values["nonfinite"][index] == size


SAMPLERS = {
    "few integers": lambda random, size: random.integers(-3, 9, size),
    "many integers": lambda random, size: random.integers(0, 4099, size),
    "halves": lambda random, size: random.random(size).astype(np.float16).astype(np.float32),
    "long tails": lambda random, size: random.standard_cauchy(size),
    "coins": lambda random, size: (random.random(size) < 0.5).astype(np.float32),
}
FAULTS = {
    "the top": lambda draws, some: np.where(some, draws.max(), draws),
    "the bottom": lambda draws, some: np.where(some, draws.min(), draws),
    "zeros": lambda draws, some: np.where(some, 0, draws),
    "clipped": lambda draws, some: np.minimum(draws, np.sort(draws)[len(draws) // 3]),
    "NaN": lambda draws, some: np.where(some, np.nan if draws.dtype.kind == "f" else 1, draws),
    "repeats": lambda draws, some: draws[::2].repeat(2),
}


@settings(max_examples=30, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(st.sampled_from(list(SAMPLERS)), st.sampled_from(list(FAULTS)), st.integers(0, 99), st.sampled_from([20, 60]))
def test_the_counts_in_the_pictures_of_draws_add_up_to_those_in_their_reason(diff_draws, sampler, fault, seed, calls):
    random = np.random.default_rng(seed)
    recorded, sound = SAMPLERS[sampler](random, 20_000), SAMPLERS[sampler](random, calls * 500)
    report = diff_draws(recorded, FAULTS[fault](sound, random.random(len(sound)) < 0.2).astype(sound.dtype))
    rates, values = report.pictures["a"].values()

    assert report.results[0].reason == f"{rates['title']}: {', now '.join(rates['texts'])}"
    edges = np.linspace(values["low"], values["high"], len(values["recorded"]) + 1)
    for index, side in enumerate(("recorded", "replayed")):
        counts, nonfinite = np.array(values[side]), values["nonfinite"][index]
        assert counts.min() >= 0
        if "marks" not in values:  # then the values stand beside a rate that has no range
            assert counts.sum() + nonfinite == (len(recorded), len(sound))[index]
            continue
        (trials,) = numbers_in(r"([\d,]+)$", rates["texts"][index])
        inside = sum(counts[(edges[:-1] >= low) & (edges[1:] <= high)].sum() for low, high in values["marks"])
        touching = sum(counts[(edges[1:] >= low) & (edges[:-1] <= high)].sum() for low, high in values["marks"])
        assert counts.sum() + nonfinite == trials
        assert inside <= round(rates["shares"][index] * trials) <= touching + nonfinite


def test_the_pictures_show_the_run_that_the_reason_speaks_of(diff):
    def filled(value):
        return Outcome(Ref(0), {"out.0": Tensor("float32", (12,), fill=np.float32(value).tobytes().hex())})

    flaky = replace(filled(1), reruns=(filled(0),))
    report = diff({"a": (Call("torch.exp", (Ref(0),)), X, filled(1), flaky)}, html="r.html")

    assert report.results[0].reason == "12 of 12 elements of the output are off: all zero"
    assert sum(report.pictures["a"]["errors"]["off"]) == 12


def test_every_group_gets_pictures_before_a_large_one_uses_them_up(diff, monkeypatch):
    monkeypatch.setattr(pictures, "MOST_CASES", 4)
    cases = {f"exp/{n}": ("torch.exp", X, X, X * 9) for n in range(10)} | {"sin": ("torch.sin", X, X, X * 2)}

    assert list(diff(cases, html="r.html").pictures) == ["exp/0", "sin", "exp/1", "exp/2"]
    assert not diff(cases).pictures
