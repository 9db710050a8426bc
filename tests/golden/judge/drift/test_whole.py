"""Two whole recordings get the same treatment of drift as two light ones."""

import pytest
import torch

import golden
from golden.judge.policy import Policy
from golden.judge.recordings import UNREAD, Judging, PairJudge, judge_recordings


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_two_right_implementations_pass(net, compare, dtype):
    def training(model):
        return lambda: model.train_for(2, optimizer=torch.optim.SGD(model.parameters(), 0.01, momentum=0.9))

    report = compare(training(net()), training(net(is_fused=True).to(dtype)), light=False)

    assert report.ok, str(report)
    assert any(row.error for row in report.drift.modules)


def test_other_ops_still_fail_without_tolerant(net, compare):
    report = compare(net().train_for, net(is_fused=True).train_for, policy="default", light=False)

    assert {"missing", "new"} <= {result.verdict.value for result in report.failures}


def test_a_faulty_op_on_drifted_inputs_is_the_only_failure(net, compare):
    faulty = net(is_fused=True)
    faulty.blocks[1].mlp[1].approximate = "tanh"

    report = compare(net().train_for, faulty.train_for, light=False)

    assert [result.id for result in report.failures] == ["gelu/Net.blocks.1.mlp.1/0"] == [report.first_divergence.id]


def test_an_op_that_only_one_run_has_fails_where_its_module_does_not_agree(net, compare):
    faulty = net(is_fused=True)
    norm = faulty.blocks[1].norm
    norm.forward = lambda x: type(norm).forward(norm, x) * 1.01

    report = compare(net().train_for, faulty.train_for, light=False)

    assert [(result.id, result.module) for result in report.failures] == [
        ("mul/Net.blocks.1.norm/0", "Net.blocks.1.norm")
    ]


@pytest.mark.parametrize("fault", [{"change": lambda y: y * 1.01}, {"gradient": lambda g: g * 1.01}])
def test_a_fault_that_no_recorded_op_made_is_laid_to_the_module_round_it(net, compare, fault):
    report = compare(net().train_for, net(is_fused=True).plant("blocks.1.mlp.0", **fault).train_for, light=False)

    assert [result.module for result in report.failures] == ["Net.blocks.1.mlp"]


@pytest.mark.parametrize("fault", [{}, {"change": lambda y: y * 1.01}, {"gradient": lambda g: g * float("nan")}])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_leaving_elements_unread_changes_no_verdict(net, compare, monkeypatch, fault, dtype):
    def results():
        other = net(is_fused=True).to(dtype)
        other = other.plant("blocks.1.mlp.0", **fault) if fault else other
        return compare(net().to(dtype).train_for, other.train_for, light=False).results

    quick = results()
    monkeypatch.setattr(PairJudge, "_can_wait", lambda *sides: False)
    thorough = results()

    assert [(each.id, each.failed) for each in quick] == [(each.id, each.failed) for each in thorough]
    assert [each for each in quick if each.failed] == [each for each in thorough if each.failed]
    assert UNREAD not in [each.finding for each in quick]
    measured = [sum(bool(each.finding.largest) for each in found) for found in (quick, thorough)]
    assert fault or measured[0] < measured[1]


def test_an_op_with_several_right_answers_is_never_left_unread(recorded):
    x = torch.linspace(1, 2, 16).reshape(4, 4) + torch.eye(4)
    paths = [recorded(lambda y=y: (y.tanh(), torch.linalg.lu(y)), light=False) for y in (x, x * 1.001)]

    with golden.open(paths[0]) as ours, golden.open(paths[1]) as theirs:
        results = judge_recordings(ours, theirs, Judging(policy=Policy.TOLERANT, leaves_drift=True)).results

    assert [result.finding == UNREAD for result in results] == [True, False]


def test_where_bits_should_hold_the_first_case_that_differs_is_the_one_that_fails(compare):
    graph = torch.compile(lambda x: (x * 2).sin(), backend="aot_eager", dynamic=True)
    x = torch.linspace(-2, 2, 1024).reshape(32, 32)
    near = x + 1e-4 * x.flip(0).cos()

    report = compare(lambda: graph(x).tanh().exp(), lambda: graph(near).tanh().exp(), policy="default", light=False)

    assert report.failures[0].id.startswith("compile/")
