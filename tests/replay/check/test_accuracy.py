"""The levels of accuracy catch what passes as rounding."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from golden.judge.numerics.errors import Errors
from golden.judge.numerics.tolerance import Tolerance
from golden.judge.symptom import Symptom
from golden.model.dtypes import DTYPES
from golden.suite import bell, call

NORM = call(F.rms_norm, bell((64, 512), "bfloat16"), [512], bell(512, "bfloat16", mean=1, std=0.1), 1e-6)
PRODUCT = call(torch.matmul, bell((64, 1024), "bfloat16"), bell((1024, 64), "bfloat16"))


def norm_in(dtype):
    def norm(op, x, shape, weight, eps):
        x = x.to(dtype)
        return (x * torch.rsqrt((x * x).mean(-1, keepdim=True) + eps) * weight).bfloat16()

    return norm


def product_in(dtype):
    def product(op, left, right, **_):
        pieces = zip(left.to(dtype).split(128, 1), right.to(dtype).split(128), strict=True)
        return sum(map(torch.mm, *zip(*pieces, strict=True))).bfloat16()

    return product


# The norm's few roundings make a little under twice the error of one, which L0 allows.
@pytest.mark.parametrize(
    ("planned", "kernel", "level"), [(NORM, norm_in, "L1"), (PRODUCT, product_in, "L0")], ids=["norm", "product"]
)
def test_a_kernel_with_no_float32_inside_fails_only_a_level(check, planned, kernel, level):
    assert not check(planned, kernel(torch.float32), accuracy="L2", in_suite=False).failed
    assert not check(planned, kernel(torch.bfloat16), in_suite=False).failed
    result = check(planned, kernel(torch.bfloat16), accuracy=level, in_suite=False)
    assert result.failed and result.finding.symptom is Symptom.ACCURACY


def test_a_float32_product_meets_the_strictest_level(check):
    assert not check(call(torch.matmul, bell((64, 1024)), bell((1024, 64))), accuracy="L2").failed


def test_the_ratios_follow_the_standards_definitions():
    exact = np.array([1.0, 2.0, 4.0, 1e-9])  # the last is a small value, which the standard leaves out
    trusted, tested = np.array([0.01, 0.01, 0.01, 0]), np.array([0.01, 0.08, 0.04, 5])
    errors = Errors()
    errors.add(trusted, tested, exact, np.zeros(4), Tolerance(DTYPES["float32"], 2.0**-23))
    assert errors.ratios(DTYPES["float32"]) == pytest.approx((4, 0.06 / 0.0175, np.sqrt(81 / 3)))


def test_a_trusted_side_that_is_exact_by_luck_counts_as_the_standards_least_error():
    errors = Errors()
    errors.add(np.zeros(1), np.full(1, 2.0**-7), np.ones(1), np.zeros(1), Tolerance(DTYPES["bfloat16"], 2.0**-7))
    assert errors.ratios(DTYPES["bfloat16"]) == (2, 2, 2)
