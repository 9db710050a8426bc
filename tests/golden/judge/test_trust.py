"""The stack under test neither widens its own tolerance nor speaks for itself."""

from contextlib import contextmanager

import pytest
import torch
from msgspec.structs import replace

from golden.judge.case import judge
from golden.judge.policy import Policy
from golden.model.records import Environment, Header, Verdict
from golden.suite import bell, call, uniform
from golden_replay.reference import sensitivity

MM = call(torch.mm, uniform((16, 32), low=0), uniform((32, 16), low=1, high=2))
TANH = call(torch.tanh, uniform(100))


@pytest.fixture
def in_float64_too(monkeypatch):
    @contextmanager
    def planted(kernel):
        with monkeypatch.context() as patch:
            patch.setattr(sensitivity, "resolve", lambda op: kernel)
            yield kernel

    return planted


def as_a_program(recorded):
    """A program's recording holds no reference, and ran each call once."""
    (case,) = recorded.source.cases
    outcome = replace(case.outcome, references={}, stable=None)
    recorded.source.cases[0] = replace(case, outcome=outcome)
    return replace(recorded, outcome=outcome)


def noisy(op, size):
    generator = torch.Generator().manual_seed(0)

    def kernel(*args):
        y = op(*args)
        return y * (1 + size * (2 * torch.rand(y.shape, generator=generator, dtype=y.dtype) - 1))

    return kernel


@pytest.mark.parametrize("size", [5e-3, 1e-4])
@pytest.mark.parametrize("case", [MM, TANH, call(torch.var, bell((9, 30)), 1)], ids=["mm", "tanh", "var"])
def test_noise_in_the_float64_kernel_is_no_sensitivity(bench, in_float64_too, case, size):
    recorded = as_a_program(bench.record(case))
    with in_float64_too(noisy(case.function, size)) as kernel:
        assert judge(recorded, bench.replay(recorded, kernel)).verdict is Verdict.DIFFERENT


@pytest.mark.parametrize(
    ("case", "fails"), [(MM, True), (TANH, True), (call(torch.sum, uniform((99, 9), low=0), 1), False)]
)
def test_noise_excuses_other_bits_only_where_a_correct_kernel_may_race(bench, case, fails):
    recorded = as_a_program(bench.record(case))
    replayed = bench.replay(recorded, noisy(case.function, 2e-7))
    finding = judge(recorded, replayed)

    assert (finding.verdict, Policy.DEFAULT.fails(finding, recorded, replayed, Header("program"))) == (
        Verdict.EQUIVALENT,
        fails,
    )


def test_a_precision_that_only_the_replay_switched_on_is_named(bench):
    there = Environment("cpu", "there", {"matmul_precision": "medium"})

    finding = bench.judge(MM, lambda a, b: torch.mm(a.bfloat16().float(), b), there)

    assert finding.verdict is Verdict.DIFFERENT and "never asked for" in finding.details[-1]


def too_large(x):
    return torch.tanh(x) * 1.05


def test_float64_from_a_faulty_side_does_not_speak_for_it(bench, in_float64_too):
    program = as_a_program(bench.record(TANH))
    with in_float64_too(too_large):
        faulty, replayed = bench.record(TANH, too_large), bench.replay(program, too_large)

    for finding in (judge(program, replayed), judge(faulty, bench.replay(faulty))):
        assert finding.verdict is Verdict.DIFFERENT
        assert "cannot say which side is right" in finding.details[-1]


def test_float64_speaks_where_both_sides_give_it_or_against_its_own_side(bench):
    faulty, program = bench.record(TANH, too_large), as_a_program(bench.record(TANH))

    assert "The replayed side is closer" in judge(faulty, bench.replay(faulty)).details[-1]
    assert "The recorded side is closer" in judge(program, bench.replay(program, too_large)).details[-1]


def test_a_float64_kernel_that_shares_a_loss_of_accuracy_hides_nothing(bench, in_float64_too):
    def coarse_sin(x):
        return torch.sin(x.fmod(torch.tensor(2 * torch.pi, dtype=torch.float32).item()))

    recorded = as_a_program(bench.record(call(torch.sin, uniform(500, low=1e5, high=2e5))))
    with in_float64_too(coarse_sin):
        assert judge(recorded, bench.replay(recorded, coarse_sin)).verdict is Verdict.DIFFERENT


@pytest.mark.parametrize(("gain", "verdict"), [(1 + 2.0**-7, Verdict.EQUIVALENT), (1.03, Verdict.DIFFERENT)])
@pytest.mark.parametrize("wide", [lambda a, b: 1 / 0, lambda a, b: 1e6 * torch.mm(a, b)], ids=["raises", "unrelated"])
def test_a_broken_float64_kernel_does_not_let_a_steady_error_pass(bench, in_float64_too, wide, gain, verdict):
    recorded = as_a_program(bench.record(call(torch.mm, bell((16, 32), "bfloat16"), bell((32, 16), "bfloat16"))))
    with in_float64_too(wide):
        assert judge(recorded, bench.replay(recorded, lambda a, b: torch.mm(a, b) * gain)).verdict is verdict


def test_errors_of_both_signs_do_not_pass_for_want_of_float64(bench, in_float64_too):
    recorded = as_a_program(bench.record(call(torch.mm, bell((16, 32), "bfloat16"), bell((32, 16), "bfloat16"))))
    gains = torch.tensor([0.96, 1.04], dtype=torch.bfloat16).repeat(8)
    with in_float64_too(lambda a, b: 1 / 0):
        assert judge(recorded, bench.replay(recorded, lambda a, b: torch.mm(a, b) * gains)).verdict is Verdict.DIFFERENT
