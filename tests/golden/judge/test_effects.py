"""What a suite's call does besides giving values, on kernels that change one effect."""

import itertools

import numpy as np
import pytest
import torch
from msgspec.structs import replace
from torch import Tensor

from golden.judge.case import judge
from golden.judge.policy import Policy
from golden.judge.rules.apply import RuleBook
from golden.judge.rules.load import KnownDifference, Rules
from golden.judge.symptom import Symptom
from golden.model.records import Environment, Header, Verdict
from golden.suite import LAYOUTS, call, uniform

X = uniform((4, 6))


def seen(finding):
    return finding.verdict.value, finding.symptom.value


def transposed(y):
    return y.t().contiguous().t()


def beside(x, distance):
    """The element at this distance from the first of `x`."""
    return x.as_strided([], [], x.storage_offset() + distance)


@pytest.mark.parametrize(
    ("planned", "kernel", "reason"),
    [
        (call(Tensor.t, X), lambda x: x.t().clone(), "was a view of tensor argument 0 and is now in memory of its own"),
        (call(torch.real, uniform(5, "complex64")), lambda x: x.real.clone(), "is now in memory of its own"),
        (call(Tensor.__getitem__, X, 1), lambda x, key: x[key].clone(), "is now in memory of its own"),
        (call(torch.split, X, 2), lambda x, size: (x[:2], x[2:].clone()), "output 1 was a view"),
        (call(Tensor.mul_, X, 1), lambda x, factor: x * factor, "is now in memory of its own"),
        (call(torch.clone, X), lambda x: torch.from_numpy(x.numpy()), "is now a view of tensor argument 0"),
        (call(torch.cat, [X]), lambda xs: xs[0], "is now a view of tensor argument 0"),
        (call(Tensor.to, X, torch.float32, copy=True), lambda x, dtype, copy: x, "is now a view"),
        (call(torch.select, torch.ones(3, 4), 0, 2), lambda x, dim, index: x[1], "began 32 bytes into"),
        (call(torch.diagonal, torch.ones(3, 3)), lambda x: x[0], "had strides [4] and now has [1]"),
    ],
)
def test_a_change_of_shared_memory_is_different(bench, planned, kernel, reason):
    finding = bench.judge(planned, kernel)

    assert seen(finding) == ("different", "aliasing") and reason in finding.reason


@pytest.mark.parametrize(
    ("planned", "kernel"),
    [
        (call(torch.reshape, X, (-1,)), lambda x, shape: x.reshape(shape).clone()),
        (call(torch.einsum, "ij->ji", X), lambda formula, x: x.t().clone()),
        (call(torch.nn.functional.dropout, X, 0.5, False), lambda x, p, training: x.clone()),
    ],
)
def test_either_passes_where_torch_promises_neither_a_view_nor_a_copy(bench, planned, kernel):
    assert bench.judge(planned, kernel).verdict is Verdict.IDENTICAL


@pytest.mark.parametrize(
    ("planned", "kernel", "verdict"),
    [
        (call(Tensor.t, X), lambda x: x.t().clone(), Verdict.DIFFERENT),
        (call(torch.clone, X), lambda x: x, Verdict.DIFFERENT),
        (call(Tensor.t, X), None, Verdict.IDENTICAL),
        (call(Tensor.__getitem__, X, True), None, Verdict.IDENTICAL),
        (call(Tensor.__getitem__, X, (slice(None), (0, 1))), None, Verdict.IDENTICAL),
        (call(torch.clone, X), None, Verdict.IDENTICAL),
    ],
)
def test_a_recording_that_does_not_say_what_was_shared_is_held_to_the_ops_promise(bench, planned, kernel, verdict):
    recorded = bench.record(planned)
    recorded.outcome = replace(recorded.outcome, shares=None)

    assert judge(recorded, bench.replay(recorded, kernel)).verdict is verdict


@pytest.mark.parametrize("dtype", [torch.float16, torch.float64, torch.complex128, torch.int8, torch.bool])
@pytest.mark.parametrize("distance", [-1, 1, 5])
def test_a_zero_before_between_or_after_the_elements_is_a_stray_write(bench, dtype, distance):
    view = torch.ones(16, dtype=dtype)[4:9:2]

    finding = bench.judge(call(torch.clone, view), lambda x: (beside(x, distance).zero_(), x.clone())[1])

    assert seen(finding) == ("different", "stray-write")


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_may_be_written_in_place(bench, layout):
    recorded = bench.record(call(Tensor.zero_, uniform((3, 4, 2, 5), layout=layout)))

    assert recorded.outcome.tensors and recorded.outcome.stray_writes == ()


def test_views_that_interleave_may_each_be_written(bench):
    rng = np.random.default_rng(0)
    for _ in range(25):
        base = torch.ones(6, 8, dtype=[torch.float32, torch.int16][rng.integers(2)])
        views = [base[rng.integers(3) :: rng.integers(1, 3), rng.integers(4) :: rng.integers(1, 4)] for _ in range(3)]
        recorded = bench.record(call(torch._foreach_zero_, views))

        assert recorded.outcome.tensors and recorded.outcome.stray_writes == ()


def test_a_backward_pass_that_writes_beside_an_input_is_a_stray_write(bench):
    def kernel(x):
        y = x.exp()
        y.register_hook(lambda gradient: beside(x.data, 1).zero_() * 0 + gradient)
        return y

    assert seen(bench.judge(call(torch.exp, uniform(4, layout="sliced", grad=True)), kernel))[1] == "stray-write"


def exp_that_zeroes(victim):
    """A sound `exp`, whose backward pass then wipes its "input", its "output" or its "cotangent"."""

    class Exp(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x, y := x.exp())
            return y

        @staticmethod
        def backward(ctx, cotangent):
            x, y = ctx.saved_tensors
            gradient = cotangent * y
            {"input": x, "output": y, "cotangent": cotangent}[victim].data.zero_()
            return gradient

    return Exp.apply


EXP = call(torch.exp, uniform(8, grad=True))


@pytest.mark.parametrize(
    ("victim", "words"),
    [("input", "to tensor argument 0"), ("output", "to the output"), ("cotangent", "to the cotangent of the output")],
)
def test_a_backward_pass_may_write_only_what_the_recorded_one_wrote(bench, victim, words):
    kernel, other = exp_that_zeroes(victim), exp_that_zeroes("output" if victim == "input" else "input")
    finding, recorded = bench.judge(EXP, kernel), bench.record(EXP, kernel)

    assert seen(finding) == ("different", "stray-write") and words in finding.reason
    assert judge(recorded, bench.replay(recorded, kernel)).verdict is Verdict.IDENTICAL
    assert judge(recorded, bench.replay(recorded)).verdict is Verdict.IDENTICAL
    assert seen(judge(recorded, bench.replay(recorded, other))) == ("different", "stray-write")


@pytest.mark.parametrize(("op", "verdict"), [("torch.exp", "different"), ("torch.ops.theirs.exp", "identical")])
def test_where_the_recorded_side_was_not_watched_only_torchs_ops_must_spoil_nothing(bench, op, verdict):
    recorded = bench.record(EXP)
    replayed = bench.replay(recorded, exp_that_zeroes("input"))
    recorded.call, recorded.outcome = replace(recorded.call, op=op), replace(recorded.outcome, spoiled=None)

    assert judge(recorded, replayed).verdict.value == verdict


@pytest.mark.parametrize(
    ("dtype", "op", "args"),
    [
        *((torch.bool, Tensor.fill_, [value]) for value in (True, False)),
        *((dtype, Tensor.fill_, [value]) for dtype, value in ((torch.uint8, 0xBD), (torch.int8, -67))),
        *(
            (dtype, op, [bound])
            for dtype in (torch.float16, torch.bfloat16, torch.float32, torch.float64, torch.int8, torch.int64)
            for op, bound in ((Tensor.clamp_min_, -100), (Tensor.clamp_max_, 100))
        ),
        (torch.uint8, Tensor.clamp_min_, [1]),
        (torch.uint8, Tensor.clamp_max_, [254]),
        (torch.uint8, Tensor.sign_, []),
        (torch.int32, Tensor.bitwise_or_, [1]),
        (torch.float32, Tensor.abs_, []),
        (torch.float32, Tensor.floor_, []),
    ],
)
def test_an_overrun_of_one_element_shows_whatever_the_op_leaves_unchanged(bench, dtype, op, args):
    recorded = bench.record(call(op, torch.ones(8, dtype=dtype)[:5], *args))

    finding = judge(recorded, bench.replay(recorded, lambda x, *args: (op(beside(x, 5), *args), op(x, *args))[1]))

    assert recorded.outcome.stray_writes == () and seen(finding) == ("different", "stray-write")


TWO_ABS = call(torch._foreach_abs, [torch.zeros(4), torch.zeros(4)])
REPEAT = call(Tensor.repeat, torch.ones(1), 4, 3)
BUFFER = torch.empty(2, 4, 6)


@pytest.mark.parametrize(
    ("planned", "kernel", "reason"),
    [
        (TWO_ABS, lambda xs: tuple(torch.zeros(4).expand(2, 4)), "output 1 now shares memory with output 0"),
        (TWO_ABS, lambda xs: ((y := torch.zeros(7))[3:], y[:4]), "output 0 now shares memory with output 1"),
        (REPEAT, lambda x, *sizes: x.clone().expand(sizes), "elements of the output now share memory"),
        (REPEAT, lambda x, *sizes: torch.ones(33).as_strided(sizes, (8, 4)), "elements of the output now share memory"),
        (call(torch.exp, X), lambda x: torch.exp(x, out=BUFFER[1]), "the next call returns again"),
        (call(torch.zeros, 4, 6), lambda *sizes: BUFFER[0].zero_(), "the next call returns again"),
    ],
)
def test_an_output_must_have_memory_of_its_own_if_the_recorded_one_had(bench, planned, kernel, reason):
    finding, recorded = bench.judge(planned, kernel), bench.record(planned, kernel)

    assert seen(finding) == ("different", "aliasing") and reason in finding.reason
    assert judge(recorded, bench.replay(recorded, kernel)).verdict is Verdict.IDENTICAL


def test_the_second_call_does_not_hide_a_kernel_that_is_wrong_every_other_time(bench):
    def alternating():
        errors = itertools.cycle([0, 1])
        return lambda x: x.exp() + next(errors)

    assert bench.record(call(torch.exp, X), alternating()).outcome.stable is False
    assert seen(bench.judge(call(torch.exp, X), alternating())) == ("different", "values")


@pytest.mark.parametrize("dim", [0, 1])
def test_outputs_may_be_separate_parts_of_one_buffer(bench, dim):
    finding = bench.judge(TWO_ABS, lambda xs: torch.stack(xs, dim).unbind(dim))

    assert finding.verdict in (Verdict.IDENTICAL, Verdict.EQUIVALENT)


@pytest.mark.parametrize("start", [1, 16, 1024, 1 << 20])
def test_an_ignored_offset_shows_even_among_equal_values(bench, start):
    planned = call(torch.exp, torch.zeros(start + 8)[start:])

    finding = bench.judge(planned, lambda x: x.as_strided(x.shape, x.stride(), 0).exp())

    assert seen(finding) == ("different", "values")


def test_nothing_of_the_memory_round_an_argument_is_stored(bench):
    base = torch.tensor(list(b"secret before ... secret after"), dtype=torch.uint8)

    recorded = bench.record(call(torch.neg, base[13:18]))

    stored = b"".join(recorded.source.read(digest).tobytes() for digest, _ in recorded.source.case(0).blobs())
    assert b" ... " in stored and b"secret" not in stored


def test_other_strides_fail_only_under_exact(bench):
    recorded = bench.record(call(torch.exp, X))
    replayed = bench.replay(recorded, lambda x: transposed(x.exp()))

    finding = judge(recorded, replayed)

    assert seen(finding) == ("equivalent", "strides")
    assert [policy for policy in Policy if policy.fails(finding, recorded, replayed, Header("suite"))] == [Policy.EXACT]


def test_other_strides_do_not_hide_other_bits(bench):
    finding = bench.judge(call(torch.exp, X), lambda x: transposed(torch.nextafter(x.exp(), x * 0)))

    assert seen(finding) == ("equivalent", "rounding")


@pytest.mark.parametrize(
    ("planned", "kernel"),
    [
        (call(Tensor.contiguous, uniform((4, 6), layout="transposed")), lambda x: x),
        (call(torch.empty_strided, (4, 6), (1, 4)), lambda shape, strides: torch.empty(shape)),
        (call(torch.clone, X, memory_format=torch.preserve_format), lambda x, **_: transposed(x)),
        (call(torch.zeros_like, uniform((2, 3, 4, 5)), memory_format=torch.channels_last), lambda x, **_: x * 0 + 0),
    ],
)
def test_other_strides_are_different_where_a_layout_is_promised(bench, planned, kernel):
    assert seen(bench.judge(planned, kernel)) == ("different", "strides")


def moved(side, kind, *, output):
    """The side as if it had run on this kind of device, and left its output on that one."""
    tensors = tuple(replace(tensor, device=kind) for tensor in side.call.tensors)
    results = {label: replace(tensor, device=output) for label, tensor in side.outcome.tensors.items()}
    call, outcome = replace(side.call, tensors=tensors), replace(side.outcome, tensors=results)
    return replace(side, call=call, outcome=outcome, environment=Environment(kind, kind))


@pytest.mark.parametrize(
    ("op", "before", "after", "passes"),
    [
        (torch.exp, ("cpu", "cpu"), ("npu", "npu"), True),
        (torch.exp, ("cpu", "cpu"), ("npu", "cpu"), False),
        (torch.exp, ("cuda", "cuda"), ("npu", "npu"), True),
        (torch.exp, ("cuda", "cuda"), ("npu", "cpu"), False),
        (torch.exp, ("npu", "npu"), ("cpu", "cpu"), True),
        (Tensor.cpu, ("cpu", "cpu"), ("npu", "cpu"), True),
        (Tensor.cpu, ("cuda", "cpu"), ("npu", "cpu"), True),
        (Tensor.cpu, ("cuda", "cpu"), ("npu", "npu"), False),
    ],
)
def test_an_output_must_follow_its_call_to_another_device(bench, op, before, after, passes):
    side = bench.record(call(op, X))

    finding = judge(*(moved(side, kind, output=output) for kind, output in (before, after)))

    assert seen(finding) == (("identical", "") if passes else ("different", "device"))


@pytest.mark.parametrize(
    ("kernel", "passes"),
    [
        (lambda x: x.t().clone(), True),
        (lambda x: x.t() + 1, False),
        (lambda x: (beside(x, 1).zero_(), x.t().clone())[1], False),
    ],
    ids=["alone", "with other values", "with a stray write"],
)
def test_a_rule_on_one_effect_hides_no_other_change(bench, kernel, passes):
    recorded = bench.record(call(Tensor.t, uniform((4, 6), layout="sliced")))
    replayed = bench.replay(recorded, kernel)
    book = RuleBook(Rules(known=(KnownDifference(reason="no views", symptom=Symptom.ALIASING),)), 0)

    _, failed, _ = book.apply("t/0", judge(recorded, replayed), True, recorded, replayed, exact=False)

    assert failed is not passes
