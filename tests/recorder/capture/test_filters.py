import pytest
import torch
from torch import nn

import golden


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(2, 2), nn.Tanh())
        self.head = nn.Linear(2, 1)

    def forward(self, x):
        return self.head(self.body(x))


@pytest.fixture
def ids(tmp_path):
    def record(program, **filters):
        with golden.record(tmp_path / "r.h5", force=True, **filters):
            program()
        with golden.open(tmp_path / "r.h5") as recording:
            return recording.ids

    return record


@pytest.fixture
def train():
    net, x = Net(), torch.ones(1, 2)
    optimizer = torch.optim.SGD(net.parameters(), 0.1)

    def train():
        for _ in range(3):
            net(x).backward()
            optimizer.step()

    return train


def test_ops_are_chosen_by_pattern(ids, train):
    assert ids(train, ops="tan*") == [f"tanh/Net.body.1/{count}" for count in range(3)]
    assert not any("linear" in case_id for case_id in ids(train, skip_ops=["linear"]))


def test_a_module_takes_in_those_inside_it(ids, train):
    assert ids(train, modules="body", steps=[0]) == ["linear/Net.body.0/0", "tanh/Net.body.1/0"]


def test_steps_follow_the_optimizer(ids, train):
    assert len(ids(train, ops="tanh", steps=[(1, 2)])) == 2


def test_a_program_can_count_its_own_steps(ids):
    def program():
        for op in (torch.zeros, torch.ones, torch.eye):
            op(2)
            golden.step()

    assert ids(program, steps=[1]) == ["ones/test_filters.program/0"]


def test_the_cap_counts_each_signature_apart(ids):
    assert len(ids(lambda: [torch.ones(size) for size in (1, 1, 1, 2, 2, 2)], max_per_signature=2)) == 4


def test_keywords_and_modes_are_part_of_a_signature_and_a_rate_is_not(ids, tmp_path):
    x = torch.ones(2, 2)

    def program():
        x.clamp(min=0), x.clamp(max=0), x.mm(x)
        with torch.autocast("cpu", torch.bfloat16):
            x.mm(x)
        for rate in (0.1, 0.2, 0.3):
            torch._foreach_mul([x], [rate])

    names = [case_id.partition("/")[0] for case_id in ids(program, max_per_signature=1)]
    with golden.open(tmp_path / "r.h5") as recording:
        assert names == ["clamp", "clamp", "mm", "mm", "_foreach_mul"] and recording.header.repeats == 2


def test_near_the_size_limit_only_new_signatures_are_kept(ids, tmp_path):
    def program():
        x = torch.linspace(0, 1, 10_000, requires_grad=True)
        for _ in range(100):  # their gradients come only when the limit is near
            x = x.sin()
        x.tanh().sum().backward()

    found = ids(program, max_size=1e6)
    with golden.open(tmp_path / "r.h5") as recording:
        sines = [case for case in recording if case.call.name == "sin"]
        assert len(sines) > 3 and recording.header.repeats == 100 - len(sines) and found[-2].startswith("tanh")
        assert all(case.call.backward for case in sines) and (tmp_path / "r.h5").stat().st_size < 1e6


def test_a_pattern_takes_in_the_kernel_that_runs_under_vmap(ids):
    assert len(ids(lambda: torch.vmap(torch.tanh)(torch.ones(2, 2)), ops="tanh")) == 1


def test_pause_and_resume(ids):
    def program():
        torch.zeros(1)
        golden.resume()
        torch.ones(1)
        golden.pause()
        torch.eye(1)

    assert ids(program, paused=True) == ["ones/test_filters.program/0"]


def test_an_id_does_not_move_when_another_op_is_added(ids):
    assert set(ids(lambda: torch.ones(2).exp())) < set(ids(lambda: torch.ones(2).sin().exp()))


def test_a_misspelt_option_names_the_right_ones(ids):
    with pytest.raises(TypeError, match="unexpected keyword argument 'opps'"):
        ids(print, opps="exp")


@pytest.mark.parametrize("limit", [{"max_per_signature": 1}, {"max_size": 1e6}], ids=["signature", "size"])
def test_a_signature_keeps_its_gradients_when_only_its_repeats_get_a_backward_pass(cases, tmp_path, limit):
    x = torch.linspace(0, 1, 10_000, requires_grad=True)

    def program():
        unused = [(x + float(step)).tanh().cos() for step in range(11, 30)]
        (x + 30.0).tanh().sum().backward()
        return unused

    found = cases(program, **limit)

    assert [case.call.name for case in found if case.call.backward] == ["add", "tanh", "sum"]
    assert len(found) < 30 and golden.replay(tmp_path / "r.h5", policy="exact", keep=False).ok


def test_a_call_on_lists_that_would_pass_the_size_limit_keeps_one_tensor_of_each_layout(cases, tmp_path):
    weights = [torch.nn.Parameter(torch.randn(size)) for size in (5000, 7, *[5000] * 20)]
    for weight in weights:
        weight.grad = torch.randn_like(weight)
    optimizer = torch.optim.AdamW(weights, fused=True)
    optimizer.step()

    (step,) = cases(optimizer.step, ops="_fused_adamw_", max_size=1e6)

    assert [step.call.tensors[item.index].shape for item in step.call.args[0].items] == [(5000,), (7,)]
    assert len(step.outcome.tensors) == 6 and golden.replay(tmp_path / "r.h5", policy="exact", keep=False).ok
    assert len(cases(optimizer.step, ops="_fused_adamw_")[0].call.args[0].items) == len(weights)
