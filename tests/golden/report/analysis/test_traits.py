import numpy as np
import pytest

from golden.report.analysis import traits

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
