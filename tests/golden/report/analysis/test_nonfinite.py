import numpy as np
import pytest
import torch

import golden
from golden.model.records import Call, Ref, Symbol

X = np.linspace(1, 2, 12, dtype=np.float32)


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


def test_a_nan_from_seeded_inputs_is_not_laid_to_the_program(tmp_path):
    stored = torch.linspace(-2, 2, 384).sin().view(torch.uint8)
    with golden.record(path := tmp_path / "seeded.h5", seeded=True):
        stored.view(torch.float32)

    assert not golden.diff(path, path).first_nonfinite
