"""The tolerance allows what correct kernels do at the sizes of real models, and no more."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from golden.model.records import Verdict
from golden.suite import bell, call, uniform

EQUIVALENT, DIFFERENT = Verdict.EQUIVALENT, Verdict.DIFFERENT


def randn(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(1))


def in_float64(op):
    return lambda x, *args, **kwargs: op(x.double(), *args, **kwargs).to(x.dtype)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("op", [torch.sin, torch.cos])
def test_a_function_must_stay_accurate_at_large_angles(bench, op, dtype):
    case = call(op, uniform(300, dtype, 3e6, 4e6))

    assert bench.judge(case, lambda x: op(x.float().fmod(2 * torch.pi)).to(dtype)).verdict is DIFFERENT
    assert bench.judge(case, in_float64(op)).verdict in (EQUIVALENT, Verdict.IDENTICAL)


@pytest.mark.parametrize(
    ("op", "naive"),
    [
        (torch.log_softmax, lambda x, dim: x - x.logsumexp(dim, keepdim=True)),
        (torch.softmax, lambda x, dim: (x - x.logsumexp(dim, keepdim=True)).exp()),
    ],
)
def test_the_softmax_family_must_ignore_a_common_offset(bench, op, naive):
    case = call(op, randn(2, 3) + 3e4, 1)

    assert bench.judge(case, naive).verdict is DIFFERENT
    assert bench.judge(case, in_float64(op)).verdict in (EQUIVALENT, Verdict.IDENTICAL)


def test_a_side_far_further_from_float64_than_the_other_is_a_change(bench):
    case = call(torch.var, randn(40, 64) + 1e5, 1)

    def rounded_mean(x, dim):
        return (x - x.mean(dim, keepdim=True) * (1 + 2.0**-21)).square().sum(dim) / 63

    assert bench.judge(case, rounded_mean).verdict is DIFFERENT


@pytest.mark.parametrize("plain", [False, True])
def test_a_lost_weight_decay_is_a_steady_bias(bench, plain):
    case = call(torch.Tensor.mul_, bell(500), 1 - 1e-6)

    finding = bench.judge(case, lambda x, factor: x.mul_(1 + 2.0**-23), plain=plain)

    assert finding.verdict is DIFFERENT and "leans one way" in finding.reason
    assert bench.judge(case, lambda x, factor: x.sub_(x * 1e-6), plain=plain).verdict is EQUIVALENT


@pytest.mark.parametrize("plain", [False, True])
def test_gelu_may_cancel_in_its_negative_tail_and_may_not_take_the_tanh_form(bench, plain):
    case = call(F.gelu, uniform(5000, low=-6, high=-2, grad=True))

    assert bench.judge(case, in_float64(F.gelu), plain=plain).verdict is EQUIVALENT
    assert bench.judge(case, lambda x: F.gelu(x, approximate="tanh"), plain=plain).verdict is DIFFERENT


def test_gelu_of_tiny_values_keeps_its_relative_accuracy(bench):
    assert bench.judge(call(F.gelu, bell(500, std=1e-4)), lambda x: F.gelu(x) * 1.0001).verdict is DIFFERENT


class RunningSum(torch.autograd.Function):
    """A cross entropy that adds its exponentials one by one in eight lanes, as a kernel without vectors does."""

    @staticmethod
    def forward(ctx, logits, target, gain):
        shifted = logits - logits.amax(1, keepdim=True)
        lanes = np.cumsum(shifted.exp().view(len(logits), -1, 8).numpy(), 1)[:, -1]
        logs = shifted - torch.from_numpy(lanes).sum(1, keepdim=True).log()
        ctx.gradient = gain * (logs.exp() - F.one_hot(target, logits.shape[1]))
        return F.nll_loss(logs, target, reduction="sum")

    @staticmethod
    def backward(ctx, cotangent):
        return cotangent * ctx.gradient, None, None


@pytest.mark.parametrize(("gain", "verdict"), [(1, EQUIVALENT), (1.02, DIFFERENT)])
def test_a_long_sum_of_exponentials_may_drop_its_smallest_terms(bench, gain, verdict):
    logits = 2 * randn(4, 32000)
    logits[:, 9] += 17
    case = call(F.cross_entropy, logits.requires_grad_(), torch.full((4,), 9), reduction="sum")

    assert bench.judge(case, lambda x, target, reduction: RunningSum.apply(x, target, gain)).verdict is verdict


PRODUCT = call(torch.mm, bell((256, 64)), bell((64, 256)))


def off_by(errors):
    """The product with these errors, in about the unit of its tolerance."""
    return lambda a, b: torch.mm(a, b) + errors * 2.0**-23 * 260


def test_rounding_errors_that_thin_out_may_reach_a_little_past_the_tolerance(bench):
    finding = bench.judge(PRODUCT, off_by(0.2 * randn(256, 256)))

    assert finding.verdict is EQUIVALENT and "in the tail" in finding.reason


@pytest.mark.parametrize("place", [(9, 9), 200, (slice(None), -1)], ids=["element", "row", "tail"])
@pytest.mark.parametrize("size", [2, 30])
def test_a_wrong_element_row_or_tail_is_no_such_tail(bench, place, size):
    errors = 0.03 * randn(256, 256)
    errors[place] = size

    assert bench.judge(PRODUCT, off_by(errors)).verdict is DIFFERENT


def test_a_far_element_does_not_hide_in_such_a_tail(bench):
    errors = 0.2 * randn(256, 256)
    errors[9, 9] = 30

    assert bench.judge(PRODUCT, off_by(errors)).verdict is DIFFERENT


@pytest.mark.parametrize(("gain", "verdict"), [(1, EQUIVALENT), (1.001, DIFFERENT)])
def test_fused_attention_passes_against_a_plain_one(bench, gain, verdict):
    query, key, value = (randn(3, 2, 4, 40, 64) * torch.logspace(-1, 1, 64)).unbind()
    tensors = [tensor.clone().requires_grad_() for tensor in (query / 8, key / 8, value)]
    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):

        def fused(query, *others, **options):
            query.register_hook(lambda gradient: gradient * gain)
            return torch.ops.aten._scaled_dot_product_flash_attention_for_cpu(query.clone(), *others, **options)[0]

        assert bench.judge(call(F.scaled_dot_product_attention, *tensors, is_causal=True), fused).verdict is verdict


def test_large_angles_count_in_every_form_of_a_function(bench):
    angles = uniform(8, low=1e5, high=2e5)

    def coarse(x, out=None):
        return torch.cos(x.fmod(2 * torch.pi), out=out)

    assert bench.judge(call(torch.cos, angles, out=uniform(8)), coarse).verdict is DIFFERENT
    lists = call(torch._foreach_cos, [angles, uniform(9, low=1e5, high=2e5)])
    assert bench.judge(lists, lambda tensors: tuple(map(coarse, tensors))).verdict is DIFFERENT


def test_a_norm_may_round_the_mean_of_a_blank_image(bench):
    images = randn(2, 3, 8, 8)
    images[0] = 0.75

    def rounded_mean(x):
        centred = x - x.mean((2, 3), keepdim=True) * (1 + 2.0**-22)
        return centred * (centred.square().mean((2, 3), keepdim=True) + 1e-5).rsqrt()

    assert bench.judge(call(F.instance_norm, images), rounded_mean).verdict is EQUIVALENT
