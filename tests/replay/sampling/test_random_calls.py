"""Real calls through the engine, with faults planted around torch's own functions."""

import copy
import itertools
import tracemalloc
from functools import partial
from unittest import mock

import pytest
import torch
import torch.nn.functional as F
from msgspec.structs import replace
from torch import Tensor

from golden.fingerprint import keys
from golden.fingerprint.format import MAX_BYTES, decode
from golden.judge.random import broken_rules, judge_draws
from golden.model import records
from golden.model.labels import FIRST_OUTPUT
from golden.model.records import Call, Ref, Verdict
from golden.ops.dropout import without_dropout
from golden.ops.lookup import row_of
from golden.ops.random_ops import RANDOM
from golden.store.memory import MemoryStore
from golden.suite import bell, call, uniform, values
from golden_recorder.suites import core_random, random
from golden_recorder.suites.plan import plan_calls
from golden_replay.devices import device_named
from golden_replay.engine import Engine
from golden_replay.execute.runner import Runner
from golden_replay.execute.target import Target
from golden_replay.sampling import cases as random_cases
from golden_replay.sampling.cases import RandomCalls, probe_of
from golden_replay.sampling.draws import SUITE_DRAWS, affordable

DRAWS = 1 << 18
SHAPE = (37, 53)


class Bench:
    def plan(self, *planned):
        self.store = MemoryStore()
        self.runner = Runner(self.store, self.store, Target(device_named("cpu")))
        return list(plan_calls(planned, self.store, str))

    def run(self, case, kernel=None, stream=0, draws=DRAWS, golden=None):
        """`kernel` stands in for the op, and is given the real one first."""
        target = Target(self.runner.device, kernel and (lambda real: partial(kernel, real)))
        runner, seed = Runner(self.store, self.store, target), random_cases._seed
        with mock.patch.object(random_cases, "_seed", lambda data: seed(data) + 5000 * stream):
            case = replace(case, call=runner.run(case.call, keep=False).call)
            return RandomCalls(runner, draws).run(case, golden)

    def judge(self, case, kernel=None, recorded_with=None, draws=DRAWS):
        recorded, replayed = self.run(case, recorded_with, 0, draws), self.run(case, kernel, 1, draws)
        return judge_draws(recorded, replayed, self.store.read, alpha=1e-8, same_kind=True)


@pytest.fixture
def bench():
    return Bench()


def test_every_row_passes_on_another_stream_and_breaks_no_rule(bench):
    rows = set()
    for case in bench.plan(*random.cases()):
        if "float16" in case.id or not bench.runner.run(case.call, seed=0, keep=False).drew:
            continue
        recorded, replayed = (bench.run(case, stream=stream, draws=DRAWS // 2 + 8) for stream in (0, 1))
        finding = judge_draws(recorded, replayed, bench.store.read, alpha=1e-8, same_kind=True)
        assert (case.id, finding.verdict, broken_rules(recorded, bench.store.read)) == (case.id, Verdict.EQUIVALENT, [])
        assert max(len(bench.store.read(side.fingerprint)) for side in (recorded, replayed)) <= MAX_BYTES
        assert len(bench.store.read(recorded.fingerprint)) <= MAX_BYTES
        rows.add(row_of(case.call.op).sampling)

    assert rows == {None, *(row.sampling for row in RANDOM)}


def test_the_core_suite_raises_exactly_where_it_says(bench):
    for case in bench.plan(*core_random.cases()):
        assert (case.id, bool(bench.runner.run(case.call, keep=False).outcome.raised)) == (case.id, case.call.raises)


def after(change):
    def kernel(op, *args, **kwargs):
        out = op(*args, **kwargs)
        change(out.view(-1))
        return out

    return kernel


def skips_the_tail(op, x):
    op(x.view(-1)[:-3])
    return x


def forked(op, *args):
    with torch.random.fork_rng(devices=[]):
        return op(*args)


def with_period(length):
    return after(lambda x: x.copy_(x[torch.arange(len(x)) % length]))


def with_own_generator(op, *args, **kwargs):
    generator = torch.Generator()
    generator.seed()
    return op(*args, generator=generator)


def rejects_large(op, x):
    if x.numel() > 1 << 16:
        raise RuntimeError("too large")
    return op(x)


X, CHANCES = uniform(SHAPE), uniform(SHAPE, "float32", 0, 1)
EXPONENTIAL, NORMAL, COIN = call(Tensor.exponential_, X), call(Tensor.normal_, X), call(Tensor.bernoulli_, X)
WEIGHTS = values([[0.0, 1, 2, 3, 0, 5]] * 3)
FAULTS = {
    "scale": (EXPONENTIAL, after(lambda x: x.mul_(1.05)), "values "),
    "one zero": (EXPONENTIAL, after(lambda x: x[70_000:70_001].zero_()), "zeros: 0 in"),
    "unwritten tail": (EXPONENTIAL, skips_the_tail, "NaNs: 0 in"),
    "last value halved": (NORMAL, after(lambda x: x[-1:].abs_().add_(3)), "last value"),
    "clipped tail": (NORMAL, after(lambda x: x.clamp_(max=3.2)), "largest of each 1024"),
    "coarse source": (NORMAL, after(lambda x: x.mul_(4096).floor_().add_(0.5).div_(4096)), "duplicates"),
    "period": (NORMAL, with_period(65536), "65536 apart"),
    "odd period of coins": (COIN, with_period(10_007), "repeated runs"),
    "equal rows": (COIN, lambda op, x: x.copy_(op(x)[:1].clone().expand_as(x)), "apart"),
    "generator stands still": (COIN, forked, "second calls that repeat the first"),
    "seed ignored": (COIN, with_own_generator, "equal seeds that give other draws"),
    "generator ignored": (
        call(Tensor.normal_, X, generator=torch.Generator()),
        lambda op, x, generator: op(x),
        "calls that ignore their generator",
    ),
    "fails when large": (NORMAL, rejects_large, "errors when the call is resized"),
    "p permuted": (call(torch.bernoulli, CHANCES), lambda op, p: op(p.flip(0)), "values where p is"),
    "std scaled under wide means": (
        call(torch.normal, uniform(SHAPE, "float32", -1000, 1000), 1.0),
        lambda op, mean, std: op(mean, std * 1.05),
        "values ",
    ),
    "upper bound": (call(torch.rand, SHAPE), after(lambda x: x[:1].fill_(1)), "values at the upper bound"),
    "top included": (call(torch.randint, 9, SHAPE), lambda op, top, size: op(top + 1, size), "values out of range"),
    "zero weight": (call(torch.multinomial, WEIGHTS, 2), lambda op, w, n: op(w + 0.01, n), "picks of zero weight"),
    "replaces": (call(torch.multinomial, WEIGHTS, 2), lambda op, w, n: op(w, n, True), "repeats without replacement"),
    "one cycle": (call(torch.randperm, 9), after(lambda x: x.scatter_(0, x.clone(), x.roll(1))), "fixed points"),
    "dropout unscaled": (call(F.dropout, X, 0.1), after(lambda x: x.mul_(0.9)), "neither dropped nor scaled"),
    "elements for channels": (
        call(F.dropout2d, uniform((4, 6, 3, 3)), 0.5),
        lambda op, x, p: F.dropout(x, p),
        "channels dropped in part",
    ),
}


@pytest.mark.parametrize("name", FAULTS)
def test_a_planted_fault_is_caught_by_the_view_or_rule_meant_for_it(bench, name):
    planned, kernel, evidence = FAULTS[name]

    finding = bench.judge(*bench.plan(planned), kernel)

    assert finding.verdict is Verdict.DIFFERENT
    assert evidence in "\n".join((finding.reason, *finding.details))


def redrawn_backward(op, x, *args, **kwargs):
    """The right output, with the gradient of another draw."""
    other = op(x, *args, **kwargs)
    return op(x.detach(), *args, **kwargs) + (other - other.detach())


@pytest.mark.parametrize(
    ("op", "args"),
    [
        (F.dropout, (0.3,)),
        (F.dropout1d, (0.3,)),
        (F.alpha_dropout, (0.3, True)),
        (F.rrelu, (0.1, 0.4, True)),
        (F.gumbel_softmax, ()),
    ],
)
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_gradient_must_follow_the_draw_of_its_own_run(bench, op, args, dtype):
    (case,) = bench.plan(call(op, bell(SHAPE, dtype, grad=True), *args))

    assert bench.run(case, draws=1).broken == ()
    assert bench.run(case, redrawn_backward, draws=1).broken == (keys.GRADIENT_OFF_DRAW,)


def test_attention_whose_backward_pass_draws_again_is_different(bench):
    def redrawn(op, *args, **kwargs):
        other = op(*args, **kwargs)
        return op(*args, **kwargs).detach() + (other - other.detach())

    inputs = [bell((1, 2, 9, 4), grad=True) for _ in range(3)]
    (case,) = bench.plan(call(F.scaled_dot_product_attention, *inputs, dropout_p=0.2))

    assert bench.judge(case, redrawn).reason.startswith("fit of gradient 2 to the draw of its own call")


@torch.library.custom_op("random_tests::dropout", mutates_args=())
def drop_rows(x: Tensor, scale: float) -> Tensor:
    """It has the name of an op in the table, and rows that hang together."""
    return (x + torch.randn_like(x)) * (torch.rand(len(x), 1) < 0.5) * scale


def test_an_unknown_op_with_dependent_elements_passes_until_its_scale_changes(bench):
    (case,) = bench.plan(call(torch.ops.random_tests.dropout, uniform((4, 500)), 1.0))

    assert bench.judge(case, draws=1 << 20).verdict is Verdict.EQUIVALENT
    assert bench.judge(case, lambda op, x, scale: op(x, 1.05), draws=1 << 20).verdict is Verdict.DIFFERENT


def test_zeros_in_the_input_of_dropout_neither_hide_the_mask_nor_break_a_rule(bench):
    (case,) = bench.plan(call(F.dropout2d, values(torch.eye(9).expand(2, 3, 9, 9), grad=True), 0.5))

    assert bench.run(case).broken == ()
    assert bench.judge(case, lambda op, x, p: op(x, 0.48) * (0.52 / 0.5)).verdict is Verdict.DIFFERENT


def test_calls_with_one_stand_in_share_a_fingerprint_and_keep_their_own_rules(bench):
    first, second = bench.plan(*(call(torch.bernoulli, values([p] * 500)) for p in (0.5, 0.0)))
    second = replace(second, call=replace(second.call, stand_in=first.call))
    calls = RandomCalls(bench.runner, DRAWS)

    outcomes = [calls.run(case, None) for case in (second, first)]

    assert outcomes[0].fingerprint == outcomes[1].fingerprint == bench.run(first).fingerprint
    assert len(calls.drawn) == 1
    assert bench.run(second, lambda op, p: op(p + 0.2), draws=1).broken == ("ones where p is 0",)


def test_a_call_whose_parameter_is_its_own_output_is_drawn_from_that_parameter(bench):
    p = uniform(SHAPE, "float32", 0, 1)

    assert bench.judge(*bench.plan(call(Tensor.bernoulli_, p, p))).verdict is Verdict.EQUIVALENT


def test_too_few_draws_skip_the_case(bench):
    assert bench.judge(*bench.plan(call(torch.randn, 4)), draws=20).verdict is Verdict.SKIPPED


def test_a_call_that_cannot_be_repeated_is_skipped_when_recording_and_an_error_in_replay(bench):
    def tires():
        calls = itertools.count()
        return lambda op, x: op(x) if next(calls) < 4 else op(x, -1)

    (case,) = bench.plan(EXPONENTIAL)

    assert "repeatedly" in bench.run(case, tires()).skipped
    assert "repeatedly" in bench.run(case, tires(), golden=bench.run(case)).error


@pytest.mark.parametrize("planned", [NORMAL, call(torch.nn.init.orthogonal_, X)], ids=["by unit", "by call"])
@pytest.mark.parametrize(("seconds", "draws"), [(1e-4, 1 << 24), (0.1, 1 << 14), (100, 1 << 12)])
def test_a_slow_device_gets_fewer_draws(bench, monkeypatch, planned, seconds, draws):
    (case,) = bench.plan(planned)
    monkeypatch.setattr("timeit.repeat", lambda function, **_: [seconds])

    assert draws <= affordable(case.call, probe_of(bench.runner, case.call), 1 << 24) <= min(2 * draws, 1 << 24)


def test_memory_does_not_grow_with_draws(bench):
    (case,) = bench.plan(NORMAL)
    peaks = []
    for draws in (1 << 22, 1 << 25):
        tracemalloc.start()
        bench.run(case, draws=draws)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()

    assert peaks[1] < 1.25 * peaks[0]


def test_a_soak_counts_one_zero_among_all_its_draws_and_keeps_only_counts(bench):
    size, calls = 1 << 20, itertools.count()
    (case,) = bench.plan(call(torch.rand, size).draws(SUITE_DRAWS + size))

    outcome = bench.run(case, after(lambda x: len(x) == size and next(calls) == 15 and x[5].fill_(1)))

    fingerprint = decode(bench.store.read(outcome.fingerprint))
    assert fingerprint.rules["values at the upper bound"].hits == 1
    assert fingerprint.rules["values at the upper bound"].trials > SUITE_DRAWS + size
    assert [series.resized for series in fingerprint.series] == [True]


@pytest.mark.parametrize(
    ("op", "args", "kwargs", "changed"),
    [
        ("torch.nn.functional.scaled_dot_product_attention", (0, 0, 0), {"dropout_p": 0.1}, {"dropout_p": 0.0}),
        ("torch.nn.functional.scaled_dot_product_attention", (0, 0, 0, None, 0.1), {}, (0, 0, 0, None, 0.0)),
        ("torch.lstm", (0, 0, 0, True, 2, 0.3, True), {}, (0, 0, 0, True, 2, 0.0, True)),
        ("torch.gru", (0, Ref(0), 0, 0, True, 2, 0.3, True), {}, (0, Ref(0), 0, 0, True, 2, 0.0, True)),
        ("torch.ops.npu.npu_fusion_attention", (), {"keep_prob": 0.9}, {"keep_prob": 1.0}),
        ("torch.nn.functional.scaled_dot_product_attention", (0, 0, 0), {}, None),
        ("torch.nn.functional.dropout", (0, 0.5), {}, None),
    ],
)
def test_inner_dropout_can_be_turned_off(op, args, kwargs, changed):
    call = Call(op, args, kwargs, (records.Tensor("int64", (2,)),))  # batch sizes, which mark a packed sequence
    expected = changed and (replace(call, kwargs=changed) if isinstance(changed, dict) else replace(call, args=changed))

    assert without_dropout(replace(call, random=True, stand_in=Call(op))) == expected


@pytest.mark.parametrize(
    ("kind", "moved", "verdict"),
    [("xpu", 10, Verdict.EQUIVALENT), ("xpu", 1000, Verdict.DIFFERENT), ("cpu", 10, Verdict.DIFFERENT)],
)
def test_a_few_picks_may_move_under_one_seed_on_an_accelerator(bench, kind, moved, verdict):
    unseeded = torch.Generator()

    def kernel(op, weights, count, replacement):
        picks = op(weights, count, replacement)
        picks[..., :moved] = op(weights, moved, replacement, generator=unseeded)
        return picks

    (case,) = bench.plan(call(torch.multinomial, uniform(70001, low=0.5), 70001, True))
    bench.runner.device = copy.copy(bench.runner.device)
    bench.runner.device.kind = kind

    assert bench.judge(case, kernel).verdict is verdict


@pytest.mark.parametrize(("dtype", "copies"), [(torch.float32, 1), (torch.bfloat16, 4)])
def test_lanes_that_share_a_draw_in_a_whole_call_are_different(bench, dtype, copies):
    def kernel(count):
        def draw(op, x, scale):
            out = torch.randn_like(x)
            out[40 : 40 + count] = out[10 : 10 + count]
            return out

        return draw

    (case,) = bench.plan(call(torch.ops.random_tests.dropout, uniform(64, dtype), 1.0))

    assert "duplicates" in bench.judge(case, kernel(copies), kernel(0), draws=1 << 22).reason


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_the_undrawn_elements_of_a_whole_call_may_round_another_way(bench, dtype):
    step = torch.finfo(dtype).eps

    def kernel(shift):
        fixed = torch.tensor([0.01 + shift, 0.5, 0.5 + shift, -1, 1, 0.7, -0.7, 1.5], dtype=dtype)
        return lambda op, x, scale: torch.cat([fixed, torch.randn(8, dtype=dtype)])

    (case,) = bench.plan(call(torch.ops.random_tests.dropout, uniform(16, dtype), 1.0))

    assert bench.judge(case, kernel(2 * step), kernel(0), draws=1 << 20).verdict is Verdict.EQUIVALENT
    assert bench.judge(case, kernel(32 * step), kernel(0), draws=1 << 20).verdict is Verdict.DIFFERENT


def test_a_fingerprint_sends_back_cotangents_in_the_recorded_layout(bench):
    def kernel(op, *args, **kwargs):
        out = op(*args, **kwargs)
        out.register_hook(lambda cotangent: seen.add(cotangent.stride()))
        return out

    inputs = [bell((2, 2, 9, 4), grad=True) for _ in range(3)]
    (case,) = bench.plan(call(F.scaled_dot_product_attention, *inputs, dropout_p=0.2))
    (backward,), seen = bench.runner.run(case.call, keep=False).call.backward, set()
    cotangents = {FIRST_OUTPUT: replace(backward.cotangents["out.0"], strides=(72, 4, 8, 1))}

    bench.run(replace(case, call=replace(case.call, backward=(replace(backward, cotangents=cotangents),))), kernel)

    assert seen == {(72, 4, 8, 1)}


def test_a_suites_call_gets_a_suites_draws_whether_or_not_it_may_raise(bench, monkeypatch):
    monkeypatch.setattr(random_cases, "DRAWS", 1 << 20)
    monkeypatch.setattr(random_cases, "SUITE_DRAWS", 1 << 21)
    (case,) = bench.plan(call(torch.rand, 1 << 17).raises(None))
    case = replace(case, call=replace(case.call, source="suite.py:3"))
    recorded = Engine(bench.runner, "cpu", None).record(case)
    other_draws = replace(recorded, outcome=replace(recorded.outcome, tensors={}))

    def draws(case):
        series = decode(bench.store.read(case.outcome.fingerprint)).series[0]
        return series.size * series.calls

    assert draws(recorded) == 1 << 21
    assert draws(Engine(bench.runner, "cpu", None, replays_suite=True).replay(other_draws)) == draws(recorded)
