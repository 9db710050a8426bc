import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from golden.judge.case import judge
from golden.model.records import Environment, Verdict
from golden.suite import bell, call, uniform, values

FLOATS = [torch.float64, torch.float32, torch.float16, torch.bfloat16]
EQUIVALENT, DIFFERENT = Verdict.EQUIVALENT, Verdict.DIFFERENT


def then(op, edit):
    return lambda *args, **kwargs: edit(op(*args, **kwargs))


def one_step_down(y):
    return torch.nextafter(y, torch.zeros_like(y))


def shortened(x):
    """As TF32 takes its inputs."""
    return ((x.view(torch.int32) + 0x1000) & ~0x1FFF).view(torch.float32)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("plain", [False, True])
def test_one_step_everywhere_passes_and_many_do_not(bench, dtype, plain):
    case = call(torch.exp, uniform(5000, dtype, -2, 2))
    scale = 1 + 64 * torch.finfo(dtype).eps

    assert bench.judge(case, then(torch.exp, one_step_down), plain=plain).verdict is EQUIVALENT
    assert bench.judge(case, then(torch.exp, lambda y: y * scale), plain=plain).verdict is DIFFERENT


def test_a_float16_result_that_went_through_bfloat16_is_named(bench):
    case = call(torch.flip, uniform(40, torch.float16, -2, 2, grad=True), [0])

    def narrowed(x, dims):
        flipped = x.flip(dims)
        flipped.register_hook(lambda gradient: gradient.bfloat16().half())
        return flipped

    finding = bench.judge(case, narrowed)
    faulty = bench.record(case, narrowed)

    assert finding.verdict is DIFFERENT and "lost its last bits" in finding.reason
    assert "Every replayed element is a bfloat16 number" in " ".join(finding.details)
    assert "Every recorded element" in " ".join(judge(faulty, bench.replay(faulty)).details)


def test_last_bits_that_cancel_or_are_lost_by_chance_are_no_sign_of_bfloat16(bench):
    def rounds_its_product(x, y, z):
        return x + y * z

    close = call(torch.addcmul, *(uniform(500, torch.float16, *ends) for ends in [(-97, -96), (9.8, 9.9), (9.8, 9.9)]))
    constant = call(F.silu, values([20 + 2**-6] * 100, torch.float16))

    assert bench.judge(close, rounds_its_product).verdict is EQUIVALENT
    assert bench.judge(constant, then(F.silu, lambda y: y.bfloat16().half())).verdict is EQUIVALENT


def test_small_errors_throughout_break_the_bound_on_the_mean(bench):
    case = call(torch.mean, uniform((500, 2), torch.float16, 1.5, 1.6), 1)

    def two_steps(y):
        return one_step_down(one_step_down(y))

    finding = bench.judge(case, then(torch.mean, two_steps))

    assert finding.verdict is DIFFERENT
    assert "mean error" in finding.reason
    assert "The recorded side is closer to float64" in finding.details[-1]
    assert bench.judge(case, then(torch.mean, one_step_down)).verdict is EQUIVALENT


def test_a_steep_function_gets_no_room_for_rounding_its_16_bit_input(bench):
    case = call(torch.exp, uniform(100, torch.bfloat16, 60, 80))

    assert bench.judge(case, then(torch.exp, lambda y: y * 1.1)).verdict is DIFFERENT


@settings(max_examples=20, deadline=None, derandomize=True, suppress_health_check=list(HealthCheck))
@given(st.integers(2, 20_000), st.sampled_from([0.0, 3.0]), st.sampled_from([1e-20, 1.0, 1e20]))
def test_a_sum_in_another_order_passes(bench, length, mean, scale):
    def one_by_one(x, dim):
        return torch.from_numpy(x.numpy().cumsum(dim)[:, -1].copy())

    case = call(torch.sum, bell((8, length), mean=mean * scale, std=scale), 1)

    assert bench.judge(case, one_by_one).verdict in (EQUIVALENT, Verdict.IDENTICAL)


def test_cancellation_in_an_elementwise_op_is_covered_at_every_element(bench):
    case = call(torch.add, uniform(200_000, "float32", 2.9, 3.1), uniform(200_000, "float32", -10.1, -9.9), alpha=0.3)

    assert bench.judge(case, lambda a, b, alpha: a + (b.double() * alpha).float()).verdict is EQUIVALENT


@pytest.mark.parametrize("op", [torch.exp, lambda x: torch.softmax(x, 0)], ids=["exp", "softmax"])
def test_small_values_count_where_nothing_cancels(bench, op):
    x = uniform(100, "float32", -30, 0)
    case = call(torch.exp, x) if op is torch.exp else call(torch.softmax, x, 0)

    assert bench.judge(case, lambda x, *_: op(x).masked_fill(op(x) < 1e-10, 0)).verdict is DIFFERENT


@pytest.mark.parametrize("plain", [False, True])
def test_a_mask_does_not_hide_the_values_beside_it(bench, plain):
    scores = torch.randn(32, 32, generator=torch.Generator().manual_seed(0))
    case = call(torch.log_softmax, scores + torch.full((32, 32), -1e30).triu(1), 1)

    assert bench.judge(case, then(torch.log_softmax, lambda y: y + 0.01), plain=plain).verdict is DIFFERENT


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("factor, verdict", [(1, EQUIVALENT), (2, DIFFERENT)])
@pytest.mark.parametrize("shape", [(200, 50), (1, 5000)])
def test_a_gradient_may_follow_its_rounded_result(bench, shape, dtype, factor, verdict):
    class Other(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, dim):
            ctx.save_for_backward(x, y := one_step_down(torch.logsumexp(x, dim)))
            return y

        @staticmethod
        def backward(ctx, gradient):
            x, y = ctx.saved_tensors
            return factor * gradient[:, None] * (x - y[:, None]).exp(), None

    assert (
        bench.judge(call(torch.logsumexp, uniform(shape, dtype, -10, 10, grad=True), 1), Other.apply).verdict is verdict
    )


@pytest.mark.parametrize("target", [[1.0, 1, -1, 1], [-1.0, 0, -1, 1]])
def test_a_jump_in_the_op_widens_nothing(bench, target):
    op = F.hinge_embedding_loss
    case = call(op, uniform(4, "float32", 2, 3), values(target))

    assert bench.judge(case, then(op, lambda y: y * 1.001)).verdict is DIFFERENT


def test_a_reference_of_another_rank_widens_nothing(bench):
    singular = torch.outer(torch.tensor([0.1, 0.7, 0.3]), torch.tensor([0.9, 0.3, 0.7]))
    case = call(torch.linalg.pinv, singular)

    assert bench.judge(case, then(torch.linalg.pinv, lambda y: y * 1.001)).verdict is DIFFERENT
    assert bench.judge(case, then(torch.linalg.pinv, one_step_down)).verdict is EQUIVALENT


def test_moving_values_allows_no_rounding(bench):
    assert bench.judge(call(torch.flip, uniform(9), [0]), then(torch.flip, one_step_down)).verdict is DIFFERENT


@pytest.mark.parametrize("dtype", [torch.bool, torch.uint8, torch.int64])
def test_integers_and_booleans_are_exact(bench, dtype):
    largest = 1 if dtype is torch.bool else torch.iinfo(dtype).max
    case = call(torch.bitwise_or, values([largest, 0], dtype), values([0, 0], dtype))

    finding = bench.judge(case, then(torch.bitwise_or, lambda y: y ^ torch.tensor([1, 0], dtype=dtype)))

    how = "False" if dtype is torch.bool else "1 too low"
    assert (finding.verdict, finding.reason) == (DIFFERENT, f"1 of 2 elements of the output is off: element 0 is {how}")


def test_an_argument_may_change_only_in_the_payload_of_a_nan(bench):
    def touching(bits):
        def kernel(x):
            x.view(torch.int32)[0] ^= bits
            return torch.tensor([False, True])

        return kernel

    case = call(torch.isfinite, values([math.nan, 1.0]))

    assert bench.judge(case, touching(1)).verdict is Verdict.IDENTICAL
    assert bench.judge(case, touching(1 << 30)).symptom == "side-effect"


def test_nan_must_match_and_overflow_may_round_either_way(bench):
    edge = call(torch.mul, values([65504.0, 1.0], torch.float16), 1.0002)
    far = call(torch.mul, values([60000.0, 1.0], torch.float16), 1.0002)
    overflows = then(torch.mul, lambda y: y.masked_fill(y > 2, math.inf))

    assert bench.judge(edge, overflows).verdict is EQUIVALENT
    assert bench.judge(far, overflows).symptom == "nonfinite"
    assert bench.judge(call(torch.log, values([-1.0, 2.0])), then(torch.log, torch.nan_to_num)).symptom == "nonfinite"


@pytest.mark.parametrize("dtype", [torch.complex64, torch.complex128])
def test_complex_numbers_are_judged_by_their_distance(bench, dtype):
    case = call(torch.exp, uniform(500, dtype, -8, 8, grad=True))

    assert bench.judge(case, lambda z: torch.exp(z / 2) ** 2).verdict is EQUIVALENT
    assert bench.judge(case, then(torch.exp, lambda z: z * (1 + 1000j * torch.finfo(dtype).eps))).verdict is DIFFERENT


def test_float64_names_no_closer_side(bench):
    finding = bench.judge(call(torch.exp, uniform(9, torch.float64)), then(torch.exp, lambda y: y.float().double()))

    assert finding.verdict is DIFFERENT
    assert "float64" not in "".join(finding.details).replace("steps of float64", "")


def test_the_plain_bound_says_that_it_was_used(bench):
    case = call(torch.exp, uniform(9))

    assert "plain bound" in bench.judge(case, then(torch.exp, one_step_down), plain=True).reason
    assert "no float64 result" in bench.judge(case, then(torch.exp, torch.neg), plain=True).details[-1]


MATMUL = call(torch.matmul, bell((64, 300)), bell((300, 64)))
CONV = call(F.conv2d, bell((2, 8, 9, 9)), bell((8, 8, 3, 3)))


@pytest.mark.parametrize(
    "case, device, facts, flags, mode",
    [
        (MATMUL, "cuda", {"cuda.matmul.tf32": "True"}, {}, None),
        (MATMUL, "cuda", {"cuda.matmul.tf32": "False"}, {"cuda.matmul.tf32": True}, "TF32"),
        (MATMUL, "cuda", {"cuda.conv.tf32": "True"}, {}, None),
        (MATMUL, "cuda", {"matmul_precision": "high"}, {}, None),
        (MATMUL, "cuda", {}, {"matmul_precision": "high"}, "TF32"),
        (MATMUL, "cpu", {"mkldnn.matmul_precision": "bf16"}, {}, None),
        (MATMUL, "cpu", {}, {"mkldnn.matmul_precision": "bf16"}, "bfloat16"),
        (MATMUL, "npu", {"mkldnn.matmul_precision": "bf16"}, {}, None),
        (CONV, "npu", {"npu.conv.hf32": "True"}, {}, "HF32"),
        (CONV, "npu", {"npu.conv.hf32": "True"}, {"npu.conv.hf32": False}, None),
    ],
)
def test_shortened_inputs_pass_only_where_they_were_switched_on(bench, case, device, facts, flags, mode):
    def kernel(a, b):
        return case.function(shortened(a), shortened(b))

    finding = bench.judge(case, kernel, Environment(device, "there", facts), flags=flags)

    assert finding.verdict is (EQUIVALENT if mode else DIFFERENT)
    assert (f"that of {mode}" in finding.reason) == bool(mode)


def test_tf32_widens_no_other_op(bench):
    there = Environment("cuda", "there", {"cuda.matmul.tf32": "True", "cuda.conv.tf32": "True"})

    assert bench.judge(call(torch.sum, bell((9, 30)), 1), then(torch.sum, shortened), there).verdict is DIFFERENT


def test_autocast_widens_products_and_nothing_else(bench):
    autocast = {"cpu": "bfloat16"}
    linear = call(F.linear, bell((16, 64), grad=True), bell((8, 64), grad=True))

    def rounded_once(x, weight):
        with torch.autocast("cpu", enabled=False):
            return F.linear(x, weight).bfloat16()

    assert bench.judge(linear, rounded_once, autocast=autocast).verdict is EQUIVALENT
    softmax = call(torch.softmax, bell((9, 30)), 1)
    assert bench.judge(softmax, then(torch.softmax, shortened), autocast=autocast).verdict is DIFFERENT


def test_an_op_that_the_target_lacks_is_an_error_of_its_own_kind(bench):
    def lacking(x):
        raise NotImplementedError("Could not run 'aten::exp' with arguments from the 'X' backend")

    finding = bench.judge(call(torch.exp, uniform(3)), lacking)

    assert (finding.verdict, finding.symptom) == (Verdict.ERROR, "unimplemented")


def test_a_recurrent_layer_may_round_its_state_another_way(bench):
    def by_hand(x, state, weights, *settings, gain=1):
        outputs, hidden = [], state[0]
        for step in x:
            (xr, xz, xn), (hr, hz, hn) = ((v @ w.T).chunk(3, 1) for v, w in zip((step, hidden), weights, strict=True))
            update = (xz + hz).sigmoid()
            hidden = (1 - update) * (xn + (xr + hr).sigmoid() * hn).tanh() * gain + update * hidden
            outputs.append(hidden)
        return torch.stack(outputs), hidden[None]

    x, state, *weights = (bell(shape, torch.bfloat16) for shape in [(6, 40, 8), (1, 40, 8), (24, 8), (24, 8)])
    case = call(torch.gru, x, state, weights, False, 1, 0.0, False, False, False)

    assert bench.judge(case, by_hand).verdict is EQUIVALENT
    assert bench.judge(case, lambda *args: by_hand(*args, gain=1.1)).verdict is DIFFERENT


@pytest.mark.parametrize(
    ("training", "victim", "verdict"), [(True, 0, EQUIVALENT), (False, 0, DIFFERENT), (True, 2, DIFFERENT)]
)
def test_only_running_statistics_in_training_may_be_rounded_by_an_update_of_zero(bench, training, victim, verdict):
    def kernel(x, *tensors, **options):
        result = F.batch_norm(x, *tensors, **options)
        tensors[victim].copy_(one_step_down(tensors[victim]))
        return result

    case = call(F.batch_norm, bell((4, 3)), bell(3), uniform(3, low=0.5), bell(3), training=training, momentum=0.0)

    assert bench.judge(case, kernel).verdict is verdict


def test_float32_attention_on_cuda_may_lose_two_more_bits(bench):
    op, cuda = F.scaled_dot_product_attention, Environment("cuda", "there")
    case = call(op, bell((1, 2, 5, 8)), bell((1, 2, 5, 8)), uniform((1, 2, 5, 8), low=0.9))

    def verdict(steps, **options):
        return bench.judge(case, then(op, lambda y: y * (1 + steps * 2.0**-23)), **options).verdict

    assert (verdict(40), verdict(40, environment=cuda), verdict(400, environment=cuda)) == (
        DIFFERENT,
        EQUIVALENT,
        DIFFERENT,
    )


def test_an_interpolation_may_round_its_positions_but_not_move_them(bench):
    def shifted(by):
        def kernel(x, size, mode):
            places = ((torch.arange(size) + 0.5).double() * (x.shape[2] / size) - 0.5 + by).clamp(0, x.shape[2] - 1)
            return torch.from_numpy(np.interp(places, np.arange(x.shape[2]), x[0, 0])).float()[None, None]

        return kernel

    case = call(torch.nn.functional.interpolate, uniform((1, 1, 500)), 851, mode="linear")

    assert bench.judge(case, shifted(0)).verdict is Verdict.EQUIVALENT
    assert bench.judge(case, shifted(0.01)).verdict is Verdict.DIFFERENT


def test_cubic_weights_may_round_but_not_change(bench):
    case = call(F.interpolate, uniform((2, 2, 2, 2), low=-9, high=9), (8199, 2), mode="bicubic", align_corners=True)

    def off_by(steps):
        return bench.judge(case, then(F.interpolate, lambda y: y + 9 * steps * 2.0**-23)).verdict

    assert (off_by(6), off_by(60)) == (EQUIVALENT, DIFFERENT)


def test_a_transposed_convolution_may_round_at_each_patch(bench):
    case = call(F.conv_transpose1d, uniform((1, 2, 50), "bfloat16", 0.5, 1), uniform((2, 2, 8), "bfloat16", 0.5, 1))

    def scaled(steps):
        def edit(y):
            y[0, 0, 20] *= 1 + steps * 2.0**-7
            return y

        return bench.judge(case, then(F.conv_transpose1d, edit)).verdict

    assert (scaled(3.5), scaled(9)) == (EQUIVALENT, DIFFERENT)


def test_a_scaled_number_may_be_rounded_once_for_all_elements(bench):
    def rounds_the_product(x, y, alpha):
        return x - (y.float() * alpha * (1 + 2.0**-11)).half()

    case = call(torch.sub, uniform(30_000, "float16", 3.3, 3.6), values([0.97], "float16"), alpha=3.14)

    assert bench.judge(case, rounds_the_product).verdict is EQUIVALENT
    assert bench.judge(case, lambda x, y, alpha: x - y * (alpha * 1.005)).verdict is DIFFERENT
