import numpy as np
import pytest

from golden.model.records import Call, Ref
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
        (lambda dtype, layout, size: layout == "transposed", ("only where argument 0 is non-contiguous",)),
        (lambda dtype, layout, size: size > 8, ("only where argument 0 has 240 elements or more",)),
        (lambda dtype, layout, size: True, ("every case of this op",)),
        (lambda dtype, layout, size: (dtype, size) == ("float16", 4), ()),  # two may share a dtype by chance
    ],
)
def test_a_group_says_what_sets_it_apart(diff, fails, apart):
    assert grid(diff, fails) == apart


def test_a_group_of_many_dtypes_names_them(diff):
    dtypes = ["float16", "float32", "float64", "complex64"] * 4
    cases = {
        f"{n}": ("torch.exp", X.astype(dtype), X, X if dtype == "float16" else -X) for n, dtype in enumerate(dtypes)
    }

    assert diff(cases).groups[0].apart == ("only complex64, float32 and float64",)


def test_two_clauses_that_passing_cases_share_one_by_one_are_one_trait(diff):
    cases = {}
    for number in range(120):
        x = np.ones((2 + number, 2), ["float16", "float32", "float64"][number % 3])
        x = x.T if number % 2 else x
        cases[str(number)] = ("torch.exp", x, x, -x if number % 6 == 3 else x)

    assert diff(cases).groups[0].apart == ("only float16, where argument 0 is non-contiguous",)


def test_a_trait_found_in_a_sample_says_so(diff, monkeypatch):
    monkeypatch.setattr(traits, "SAMPLE", 5)

    assert grid(diff, lambda dtype, *_: dtype == "float16") == ("only float16, in a sample of the cases",)


def test_a_trait_that_one_passing_case_shares_is_not_named_even_if_the_first_sample_misses_it(diff, monkeypatch):
    monkeypatch.setattr(traits, "SAMPLE", 8)
    half = X.astype(np.float16)
    cases = {f"fails/{n}": ("torch.exp", half, X, -X) for n in range(8)}
    cases |= {f"passes/{n}": ("torch.exp", half if n == 1 else X, X, X) for n in range(200)}

    (group,) = diff(cases).groups
    assert (group.subject, group.apart) == ("torch.exp in float16", ())


def test_the_h100s_multinomial_is_set_apart_by_its_dtypes_and_its_length(h100):
    different, skipped = h100[0].groups

    assert different.apart == ("only bfloat16 and float16, where argument 0 is over 1,024 long in dimension -1",)
    assert skipped.apart == ()


def test_a_trait_of_a_program_can_be_its_step(diff):
    cases = {f"{n}": (Call("torch.exp", (Ref(0),), step=n), X, X, X if n < 3 else -X) for n in range(6)}

    assert diff(cases, "program").groups[0].apart == ("only from step 3 on",)


def test_unusual_cases_that_pass_narrow_a_trait_and_do_not_end_it(diff):
    half = X.astype(np.float16)
    cases = {f"fails/{n}": ("torch.exp", half[n:].reshape(-1, 1), X, -X) for n in range(4)}
    cases |= {
        name: ("torch.exp", x, X, X)
        for name, x in {"wide": X, "turned": half.reshape(3, 4).T, "nan": half[:, None] * np.nan}.items()
    }

    assert diff(cases).groups[0].apart == ("only float16, where argument 0 holds no NaN or inf and is contiguous",)
