"""Each oracle finds its kind of fault, and passes torch's own kernels."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from golden.judge.numerics.tolerance import Tolerance
from golden.judge.symptom import Symptom
from golden.model.dtypes import DTYPES
from golden.model.records import Call, Outcome, Ref, Tensor, Verdict
from golden.ops.oracles import has_derivative
from golden.suite import bell, call, uniform, values
from golden.trials import Oracle
from golden_replay.check import lists

INTEGERS = np.arange(-17, 18).reshape(5, 7)
library = torch.library.Library("golden_check", "DEF")


def define(name, forward, backward=None):
    """An op that float64 runs too, so that its fault is shared."""
    library.define(f"{name}(Tensor x) -> Tensor")
    library.impl(name, forward, "CPU")
    if backward:
        torch.library.register_autograd(
            f"golden_check::{name}",
            lambda ctx, cotangent: backward(ctx.saved_tensors[0], cotangent),
            setup_context=lambda ctx, inputs, output: ctx.save_for_backward(*inputs),
            lib=library,
        )
    return getattr(torch.ops.golden_check, name)


def only_float32(x):
    if x.dtype != torch.float32:
        raise RuntimeError("expected float32")
    return x.exp()


HEALTHY = {
    "a sum that cancels": call(torch.matmul, bell((64, 300), grad=True), bell((300, 64), grad=True)),
    "an ill-conditioned solve": call(
        torch.linalg.solve, values(np.vander(np.linspace(1, 2, 6)), "float32"), bell((6, 6))
    ),
    "ties": call(torch.topk, values(INTEGERS % 3, "bfloat16", grad=True), 3),
    "a median among ties": call(torch.median, values(np.ones(5), "float32", grad=True)),
    "corners": call(torch.relu, values([-1.0, 0, 0, 2], "float32", grad=True)),
    "signs of singular vectors": call(torch.linalg.svd, bell((5, 5), grad=True)),
    "a symmetric gradient": call(torch.linalg.cholesky, values(np.eye(4) + 0.1, "float32", grad=True)),
    "an eps that follows the dtype": call(F.rms_norm, bell((4, 32), std=1e-4), [32]),
    "a limit that follows the dtype": call(torch.nan_to_num, values([np.inf, 1], "float16")),
    "a scalar that the dtype cannot hold": call(torch.gt, values([0.1, 0.3], "bfloat16"), 0.1),
    "a resized out=": call(torch.exp, bell(9), out=torch.empty(0)),
    "an overflow": call(torch.exp, values([12, 100], "float16")),
    "an infinite real part": call(torch.add, values([complex(np.inf, 0.3)] * 9, "complex64"), 0.1j),
    "a scalar that overflows": call(torch.add, values([-np.inf, 1], "float16"), 70001.0),
    "integers that float32 rounds": call(torch.cos, values([2**40 + 1, 2**31 - 1])),
    "mixed dtypes": call(torch.atan2, bell(50, grad=True), bell(50, "float64", grad=True)),
    "positions in a long row": call(F.interpolate, bell((1, 1, 5000)), scale_factor=1.7, mode="linear"),
    "a scalar that overflows into NaN": call(torch.remainder, 70001.0, values([1, 3], "float16")),
    "integers that wrap before a quotient": call(torch.trapezoid, values([200, 100, 250], "uint8")),
    "a transform of large integers": call(torch.fft.rfft, values([2**31 - 1, 3, -(2**31), 5, 7, 1], "int32")),
    "a norm over two values": call(F.layer_norm, uniform((300, 2), low=990, high=1010), [2], bell(2)),
    "a norm over two positions": call(F.group_norm, uniform((50, 3, 2), low=-9, high=9), 3, bell(3)),
    "a nuclear norm without full rank": call(torch.linalg.norm, values(np.ones((5, 5)), "float32", grad=True), "nuc"),
    "the zeros of a polynomial": call(torch.special.chebyshev_polynomial_u, 0, values(np.arange(10))),
    "an angle past its dtype's digits": call(torch.sinc, values([-17024, -18048], "bfloat16")),
    "a transform of booleans": call(torch.fft.ifft, values(np.ones(7001, bool))),
    "a pseudoinverse of another rank": call(torch.pinverse, values(np.full((3, 2), 0.75), "float32", grad=True)),
    "bins in 16 bits": call(torch.histc, uniform(3000, "bfloat16", -10, 0), 100, -10, 0),
    "a steep function near overflow": call(torch.special.erfcx, uniform(200, low=-9.35, high=-9.2)),
    "a variance below its bound": call(F.gaussian_nll_loss, bell(9), bell(9), uniform(9, low=0.1, grad=True), eps=2.0),
    "equal bounds": call(torch.clamp, *(values([1, 2], "float32", grad=True) for _ in range(3))),
    "complex numbers": call(torch.sin, bell(9, "complex64", grad=True)),
    "a correlation of constants": call(
        torch.corrcoef, values(np.repeat(np.linspace(-390, 397, 12), 8).reshape(12, 8), "float32")
    ),
    "a loss that is nearly zero": call(F.cross_entropy, values([[9, -1, -5]], "float16", grad=True), values([0])),
    "a mean that is kept in 16 bits": call(
        F.batch_norm,
        uniform((3, 2, 12), "float16", 990, 1010),
        None,
        None,
        uniform(2, "float16", 50, 90),
        training=True,
    ),
    "a bound that is rounded": call(torch.logit, values([0.8, 0.5], "bfloat16", grad=True), 0.2),
    "a rounded exponent near overflow": call(torch.logspace, 67, 1.2, 67),
    "a running sum of one term": call(torch.norm, values(np.full(3072, 1.1 + 1.3j), "complex64"), 1.5),
    "poles that no angle tells apart": call(torch.polygamma, 1, uniform(4000, "bfloat16", -5e15, -1e14)),
    "a period as long as the step": call(
        torch.sin, values(np.full(3, (4 * np.pi + 0.001) * 2**17), "float64", grad=True)
    ),
    "singular values that meet": call(torch.linalg.norm, values(np.zeros((5, 5)), "float32", grad=True), -2),
    "a pseudoinverse of large equal numbers": call(torch.pinverse, values(np.full((8, 64), 90 + 400j), "complex64")),
    "a gate that is nearly open": call(F.glu, uniform((2000, 2), low=-400, high=400, grad=True)),
    "a gradient that gathers in one place": call(torch.cummax, uniform(4000, grad=True), 0).cotangents("single"),
    "cubic weights in 16 bits": call(
        F.grid_sample,
        bell((2, 3, 5, 5), "float16", grad=True),
        uniform((2, 9, 9, 2), "float16", -2, 2, grad=True),
        "bicubic",
        "border",
        False,
    ),
}


def healthy(name):
    if name == "cubic weights in 16 bits" and torch.__version__ < "2.6":
        pytest.skip("this torch has no such kernel")
    return HEALTHY[name]


@pytest.mark.parametrize("name", HEALTHY)
def test_correct_kernels_pass(check, name):
    result = check(healthy(name))
    assert result.verdict in (Verdict.IDENTICAL, Verdict.EQUIVALENT), result.reason


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_one_wrong_element_fails_against_float64(check, dtype):
    result = check(call(torch.tanh, bell(1000, dtype)), lambda op, x, **_: op(x).index_fill(0, torch.tensor([7]), 2))
    assert result.failed and result.oracle is Oracle.FLOAT64
    assert result.reason.startswith("against float64, 1 of 1,000 elements of the output is off: element 7 is ")


SLIGHTLY_WRONG = {
    "a mean that is kept in 16 bits": lambda result: result + 14,
    "a rounded exponent near overflow": lambda result: result * 1.0002,
    "a running sum of one term": lambda result: result * 1.001,
    "a gate that is nearly open": lambda result: result.detach() + (result - result.detach()) * 1.001,
    "a gradient that gathers in one place": lambda result: (
        result[0].detach() + (result[0] - result[0].detach()) * 1.001,
        result[1],
    ),
    "cubic weights in 16 bits": lambda result: result * 1.03,
}


@pytest.mark.parametrize("name", SLIGHTLY_WRONG)
def test_slack_does_not_cover_a_small_fault(check, name):
    result = check(healthy(name), lambda op, *args, **kwargs: SLIGHTLY_WRONG[name](op(*args, **kwargs)), in_suite=False)
    assert result.failed and result.finding.symptom is Symptom.VALUES


def test_a_nan_that_no_rounding_removes_must_stay(check):
    planned = call(torch.mm, values([[np.nan, 1], [2, 3]], "float32"), bell((2, 2)))
    assert not check(planned).failed and check(planned, lambda op, x, y, **_: op(x.nan_to_num(), y)).failed


def test_an_early_overflow_fails(check):
    def squares_in_float16(op, x, shape):
        return x * torch.rsqrt((x * x).mean(-1, keepdim=True))

    result = check(call(F.rms_norm, values(np.full(4, 300), "float16"), [4]), squares_in_float16)
    assert result.failed and result.verdict is Verdict.DIFFERENT


def test_squares_beyond_float32_excuse_only_the_values_that_they_reach(check):
    planned = call(torch.linalg.vector_norm, values([[1e30, 1e30], [3, 4], [1e-30, 2]], "float32"), dim=1)
    assert check(planned).finding.symptom is Symptom.ACCURACY and not check(planned).failed
    for row in (1, 2):
        assert check(planned, lambda op, x, row=row, **_: op(x, dim=1).index_fill(0, torch.tensor([row]), 9)).failed


def test_a_norm_with_a_large_mean_still_fails_for_a_variance_in_one_pass(check):
    def one_pass(op, x, shape):
        mean = x.mean(-1, keepdim=True)
        return (x - mean) * torch.rsqrt((x * x).mean(-1, keepdim=True) - mean * mean + 1e-5)

    planned = call(F.layer_norm, uniform((8, 64), low=990, high=1010), [64])
    assert not check(planned).failed and check(planned, one_pass).failed


def test_a_well_conditioned_matrix_gets_none_of_a_singular_ones_slack(check):
    def spoils_the_first(op, matrices, **_):
        return op(matrices) * torch.tensor([1.001, 1, 1, 1])[:, None, None]

    planned = call(torch.linalg.inv, values([[[2, 1], [1, 3]]] * 3 + [[[1, 1], [1, 1 + 2**-20]]], "float32"))
    assert not check(planned).failed and check(planned, spoils_the_first).failed


def test_an_overflow_that_a_plain_function_could_avoid_fails_however_large_the_result(check):
    assert check(call(torch.cosh, values([89], "float32")), lambda op, x, **_: (x.exp() + (-x).exp()) / 2).failed


def test_a_result_near_the_largest_float64_keeps_its_tolerance():
    largest = np.full(1, np.finfo(np.float64).max)
    with np.errstate(over="ignore"):
        allowed = Tolerance(DTYPES["float64"], 2.0**-52, cancels=False).referenced(largest, largest, 0)
    assert 8 * 2.0**-52 <= allowed[0] / largest[0] < 32 * 2.0**-52


def test_a_mask_excuses_nothing(check):
    mask = values(np.triu(np.full((8, 8), -3e38), 1), "float32")
    planned = call(F.scaled_dot_product_attention, *(bell((1, 2, 8, 16), grad=True) for _ in range(3)), mask)
    assert not check(planned).failed
    assert check(planned, lambda op, *args, **_: op(*args) * 1.001).failed


def test_the_drift_of_a_long_running_sum_passes_and_a_lost_part_fails(check):
    planned = call(torch.linalg.vector_norm, bell(1 << 20))
    running = check(planned, lambda op, x: torch.tensor(np.sqrt(np.cumsum(x.numpy() ** 2)[-1])), in_suite=False)
    assert running.finding.symptom is Symptom.ACCURACY and not running.failed
    assert check(planned, lambda op, x: op(x[: -1 << 15]), in_suite=False).failed


def test_a_buffer_that_is_left_unwritten_fails(check):
    planned = call(torch.mean, bell((2, 3), "bfloat16"), 0, out=uniform(3, "bfloat16"))
    assert check(planned, lambda op, x, dim, out: op(x, dim)).failed


def test_a_selection_is_held_to_float64_too(check):
    result = check(call(torch.isnan, values([1, np.nan], "float16")), lambda op, x: torch.zeros(2, dtype=torch.bool))
    assert result.failed and result.oracle is Oracle.FLOAT64


def test_integers_are_held_to_other_layouts_and_counted_apart(check):
    def ignores_strides(op, x, *args, **kwargs):
        return op(x.as_strided(x.shape, (7, 1)), *args, **kwargs)

    planned = call(torch.mul, values(INTEGERS, layout="transposed"), 3)
    assert check(planned).oracle.is_own_kernel and not check(planned).failed
    result = check(planned, ignores_strides)
    assert result.failed and result.oracle is Oracle.LAYOUT


def test_dense_integers_are_tried_at_an_offset(check):
    result = check(
        call(torch.Tensor.flip, values(INTEGERS), 0), lambda op, x, dim: op(x.as_strided(x.shape, x.stride(), 0), dim)
    )
    assert result.failed and result.oracle is Oracle.LAYOUT


def test_a_form_with_out_that_adds_to_its_buffer_fails(check):
    def accumulates(op, *args, out=None):
        return op(*args) if out is None else out.add_(op(*args))

    result = check(call(torch.exp, bell(9)), accumulates)
    assert result.failed and result.oracle is Oracle.OUT and "out=" in result.call


def test_a_wrong_form_in_place_fails_a_suite_and_not_a_program_that_never_uses_it(check):
    def skips_the_last(op, x, **kwargs):
        return op(x, **kwargs) if op is not torch.Tensor.exp_ else (x[:-1].exp_(), x)[1]

    assert check(call(torch.exp, bell(9)), skips_the_last).oracle is Oracle.IN_PLACE
    assert not check(call(torch.exp, bell(9)), skips_the_last, in_suite=False).failed


def test_a_wrong_derivative_fails_though_float64_shares_it(check):
    right = define("right_cube", lambda x: x**3, lambda x, cotangent: 3 * x**2 * cotangent)
    wrong = define("wrong_cube", lambda x: x**3, lambda x, cotangent: 3 * x * x.abs() * cotangent)
    assert not check(call(right, bell(40, grad=True))).failed
    result = check(call(wrong, bell(40, grad=True)))
    assert result.failed and result.oracle is Oracle.DIFFERENCES


def test_what_no_oracle_covers_is_skipped_and_fails_a_program(check):
    planned = call(define("only_float32", only_float32), bell(9))
    result = check(planned)
    assert (result.verdict, result.failed) == (Verdict.SKIPPED, False) and "does not run in float64" in result.reason
    assert check(planned, in_suite=False).failed


def test_an_op_whose_scales_exist_only_in_float32_is_held_to_float64(check):
    def forgets_the_flag(op, gradients, found, scale):
        return op(gradients, found.clone(), scale)

    gradients, zero, scale = [bell(9), values([1, np.inf], "float32")], values(0, "float32"), values(0.3, "float32")
    planned = call(torch._amp_foreach_non_finite_check_and_unscale_, gradients, zero, scale)
    result = check(planned, in_suite=False)
    assert result.oracle is Oracle.FLOAT64 and not result.failed
    assert check(planned, forgets_the_flag, in_suite=False).failed
    assert check(
        planned, lambda op, gradients, found, scale: op(gradients, found, scale * 1.001), in_suite=False
    ).failed


def test_the_update_of_a_loss_scale_is_held_to_its_own_kernel(check):
    planned = call(
        torch._amp_update_scale_, values(8, "float32"), values(0, "int32"), values(1, "float32"), 2.0, 0.5, 9
    )
    result = check(planned, in_suite=False)
    assert result.oracle.is_own_kernel and not result.failed


def test_exceptions_are_held_to_what_the_suite_says(check):
    planned = call(torch.sum, bell(3), dim=4)
    assert not check(planned.raises()).failed
    assert check(planned).verdict is Verdict.ERROR
    assert check(planned.raises(None)).verdict is Verdict.SKIPPED
    assert check(planned.raises(), lambda op, x, dim: x.sum()).verdict is Verdict.DIFFERENT


def test_a_gradient_that_is_summed_in_16_bits_is_listed_and_fails_only_a_level(check):
    planned = call(F.embedding, values(np.zeros(4000, int)), bell((3, 16), "bfloat16", grad=True))
    result = check(planned)
    assert (result.verdict, result.finding.symptom, result.failed) == (Verdict.EQUIVALENT, Symptom.ACCURACY, False)
    assert check(planned, accuracy="L0").failed
    assert check(planned, lambda op, index, weight: op(index, weight.detach() + 0 * weight)).failed


def test_a_rare_tokens_gradient_gets_none_of_a_frequent_ones_slack(check):
    def spoils_the_rare_token(op, index, weight):
        scaled = weight * torch.tensor([[1], [1.5]], dtype=torch.bfloat16)
        return op(index, weight.detach() + (scaled - scaled.detach()))

    planned = call(F.embedding, values([0] * 4000 + [1]), bell((2, 16), "bfloat16", grad=True))
    assert not check(planned).failed and check(planned, spoils_the_rare_token).failed


def test_a_large_list_is_judged_tensor_by_tensor(check, monkeypatch):
    def spoils_the_last(op, tensors, scalar):
        op(tensors, scalar)
        tensors[-1][3] = 0

    monkeypatch.setattr(lists, "_LARGE", 100)
    planned = call(torch._foreach_mul_, [bell(70), bell(80), bell(90)], 0.3)
    assert not check(planned).failed
    result = check(planned, spoils_the_last)
    assert result.failed and result.call == "torch._foreach_mul_([float32[90]], 0.3)"


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_sampler_is_held_to_its_textbook_distribution(check, dtype):
    planned = call(torch.Tensor.exponential_, uniform(4096, dtype), 2.0)
    assert check(planned).oracle is Oracle.TEXTBOOK and not check(planned).failed
    result = check(planned, lambda op, x, rate: op(x, rate * 1.15))
    assert result.failed and "scipy.stats.expon" in result.reason


def test_a_sampler_is_held_to_its_exact_rules(check):
    result = check(call(torch.rand, 4096), lambda op, *size, **_: op(*size).index_fill_(0, torch.tensor([0]), 1.5))
    assert result.failed and result.finding.symptom is Symptom.DISTRIBUTION


def times(factor):
    return lambda op, *args, **kwargs: op(*args, **kwargs).mul_(factor)


LONG = 1 << 18
SPARSE = np.where(np.arange(LONG) % 1031 == 7, np.sin(np.arange(LONG)), 0)
# Each needs no slack, though a call of the same op or kind does.
NEEDS_NO_SLACK = {
    "a 16-bit logspace": (call(torch.logspace, 0, 20, 21, dtype=torch.bfloat16), times(0.9)),
    "the mean of a layer norm": (call(F.layer_norm, bell((16, 256), "bfloat16", mean=100), [256]), times(1.05)),
    "a sparse sum": (call(torch.linalg.vector_norm, values(SPARSE, "float32")), times(1.005)),
    "a masked sum": (call(torch.dot, values(SPARSE != 0, "float32"), uniform(LONG, low=0, high=1)), times(1.005)),
    "a scattered sum into zeros": (
        call(torch.index_add, bell(LONG), 0, values(np.arange(99)), bell(99), out=torch.zeros(LONG)),
        times(1.0005),
    ),
    "a count": (
        call(torch.scatter_add, bell(1), 0, values(np.zeros(LONG, int)), values(np.ones(LONG), "float32")),
        times(0.99),
    ),
    "the logarithms of attention": (
        call(torch.ops.aten._scaled_dot_product_flash_attention_for_cpu, *[bell((1, 2, 128, 32), "bfloat16")] * 3),
        lambda op, *args: (op(*args)[0], op(*args)[1] + 0.03),
    ),
}


@pytest.mark.parametrize("name", NEEDS_NO_SLACK)
def test_slack_goes_only_where_it_is_needed(check, name):
    planned, fault = NEEDS_NO_SLACK[name]
    assert not check(planned, in_suite=False).failed and check(planned, fault, in_suite=False).failed


def test_the_gradient_of_a_clamped_logit_is_held_to_its_slopes():
    planned = Call("torch.logit", (Ref(0), 1e-6), tensors=(Tensor("float32", (50,), fill="0000003f", grad="leaf"),))
    assert has_derivative(planned, Outcome())
