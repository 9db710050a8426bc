"""What a diff says of a run as a whole: its set-up, its choices, its steps and its first NaN."""

import numpy as np
import pytest
import torch
from torch import nn

DETAILS = pytest.mark.parametrize("options", [{}, {"modules_only": True}], ids=["every op", "modules only"])
WAYS = pytest.mark.parametrize(
    "options", [{}, {"modules_only": True}, {"light": False}], ids=["every op", "modules only", "whole"]
)


def generating(model, pick=lambda scores: scores.argmax(-1, keepdim=True), seed=0):
    @torch.no_grad()
    def run():
        torch.manual_seed(seed)
        ids = torch.tensor([[3, 1, 4]])
        for _ in range(6):
            ids = torch.cat([ids, pick(model(ids)[:, -1].float())], 1)

    return run


def with_near_tie(model, nudge):
    """From the third token on, tokens 7 and 9 lead, a rounding error apart."""
    forward = model.head.forward

    def head(x):
        scores = forward(x)
        if x.shape[1] >= 5:
            scores[..., 7], scores[..., 9] = 5, 5 + nudge
        return scores

    model.head.forward = head
    return model


@WAYS
def test_a_token_that_rounding_changed_is_named_and_nothing_is_blamed(net, compare, options):
    runs = generating(with_near_tie(net(), -1e-6)), generating(with_near_tie(net(is_fused=True), 1e-6))

    report = compare(*runs, step_module="Net", **options)

    assert report.ok and report.first_divergence is None and report.not_judged
    [token] = report.drift.choices
    assert (token.kind, token.step, token.cause) == ("token", 2, "rounding")
    assert token.what == "7 in the first run and 9 in the second"
    assert "The first token that differs" in str(report) and "near tie" in str(report)


@DETAILS
def test_a_token_that_a_fault_changed_names_the_module(net, compare, options):
    report = compare(generating(net()), generating(net().plant("blocks.1", lambda y: -y)), **options)

    assert [result.module for result in report.failures] == ["Net.blocks.1"]
    assert [(choice.cause, choice.why) for choice in report.drift.choices] == [
        ("fault", "The fault in Net.blocks.1 explains it.")
    ]


WRONG_CHOICES = {
    "argmax": (lambda x: x.argmax(-1), lambda x, dim, keepdim=False: x.argmin(dim, keepdim)),
    "max.dim": (lambda x: x.max(-1), lambda x, dim, keepdim=False: (x.amax(dim, keepdim), x.argmin(dim, keepdim))),
    "multinomial": (lambda x: x.exp().multinomial(1), lambda x, *_: (torch.rand(1), x.argmin(-1, True))[1]),
}


@pytest.mark.filterwarnings("ignore:.*Overriding a previously registered kernel", "ignore:Warning only once")
@pytest.mark.parametrize("is_inside", [False, True])
@pytest.mark.parametrize(
    ("name", "light"), [("argmax", True), ("max.dim", True), ("max.dim", False), ("multinomial", True)]
)
def test_a_kernel_that_misses_the_best_scores_is_no_near_tie(compare, name, light, is_inside):
    choose, kernel = WRONG_CHOICES[name]
    scores, module = torch.arange(64 * 50.0).view(64, 50).sin(), nn.Identity()
    module.forward = choose

    def run(factor):
        torch.manual_seed(0)
        (module if is_inside else choose)(scores * factor)

    def faulty():
        with torch.library._scoped_library("aten", "IMPL") as library:
            library.impl(name, kernel, "CPU")
            run(1 + 2e-7)

    assert compare(lambda: run(1), lambda: run(1 + 2e-7), light=light).ok
    assert compare(lambda: run(1), faulty, light=light).first_divergence.id.startswith(name.partition(".")[0] + "/")


def test_sampling_with_other_seeds_is_another_set_up(net, compare):
    def sampling(seed):
        return generating(net(), lambda scores: scores.softmax(-1).multinomial(1), seed)

    report = compare(sampling(0), sampling(1))

    assert report.problems == ["The runs have other seeds."] and not report.failures
    assert [(choice.kind, choice.cause) for choice in report.drift.choices] == [("token", "draws")]
    assert compare(sampling(0), sampling(0)).ok


class Experts(nn.Module):
    def __init__(self, nudge):
        super().__init__()
        torch.manual_seed(0)
        self.nudge, self.router = nudge, nn.Linear(16, 4)
        self.experts = nn.ModuleList(nn.Linear(16, 16) for _ in range(4))

    def forward(self, x):
        scores = self.router(x)
        scores[5, 1], scores[5, 2] = 3, 3 + self.nudge
        chosen, mixed = scores.topk(1).indices[:, 0], torch.zeros_like(x)
        for number, expert in enumerate(self.experts):
            mixed[chosen == number] = expert(x[chosen == number])
        return mixed


@DETAILS
def test_an_expert_that_rounding_changed_is_named_and_a_later_fault_still_shows(compare, options):
    def run(nudge, factor=1):
        model, last = nn.Sequential(Experts(nudge), nn.Linear(16, 16)), nn.Softplus(beta=factor)
        x = torch.randn(40, 16)
        return lambda: (model(x).sum().backward(), last(x))

    report = compare(run(-1e-6), run(1e-6), **options)

    assert report.ok
    [expert] = report.drift.choices
    assert (expert.kind, expert.module, expert.cause) == ("expert", "Sequential.0", "rounding")
    assert "1 in the first run and 2 in the second, at [5, 0]" in expert.what
    assert compare(run(-1e-6), run(1e-6, factor=2), **options).first_divergence.module == "Softplus"


@DETAILS
def test_other_dropout_masks_fail_as_a_set_up_and_nothing_is_blamed(net, compare, options):
    def run(draws_before):
        model = net()
        model.blocks[1].mlp[2].p = 0.1
        return lambda: (torch.manual_seed(0), torch.rand(draws_before), model.train_for())

    report = compare(run(1), run(2), **options)

    assert (report.failures, report.problems) == ([], ["The runs have other dropout masks."])
    assert [(each.kind, each.module, each.cause) for each in report.drift.choices] == [
        ("mask", "Net.blocks.1.mlp.2", "draws")
    ]


def test_dropout_in_only_one_run_is_a_fault(net, compare):
    training = net()
    training.blocks[1].mlp[2].p = 0.1

    assert compare(net().train_for, training.train_for).first_divergence.module == "Net.blocks.1.mlp.2"


@WAYS
def test_other_weights_are_named_and_no_kernel_is_blamed(net, compare, options):
    other = net()
    with torch.no_grad():
        other.blocks[1].mlp[0].weight.mul_(1.01)

    report = compare(net().train_for, other.train_for, **options)

    assert (report.ok, report.failures, report.problems) == (False, [], ["The runs have other weights."])
    assert "Other weights: Net.blocks.1.mlp.0" in str(report)


@DETAILS
def test_other_data_is_named_and_no_kernel_is_blamed(net, compare, options):
    model, ids = net(), torch.arange(48).view(2, 24)
    other = ids.clone()
    other[1, 7] = 0

    report = compare(lambda: model.train_for(ids=ids), lambda: model.train_for(ids=other), **options)

    assert (report.ok, report.failures, report.problems) == (False, [], ["The runs have other data."])


def test_random_weights_that_a_checkpoint_replaces_are_no_other_set_up(net, compare):
    state = net().state_dict()

    def run(seed):
        model = net(seed=seed)
        model.load_state_dict(state)
        model.train_for()

    report = compare(lambda: run(1), lambda: run(2), policy="default")

    assert report.ok and not report.drift.choices


def training(model, steps=8, kind=torch.optim.AdamW, **settings):
    return lambda: model.train_for(steps, optimizer=kind(model.parameters(), **{"lr": 0.01} | settings))


@DETAILS
def test_the_error_of_each_step_is_given_and_another_right_optimizer_passes(net, compare, options):
    report = compare(training(net()), training(net(is_fused=True), fused=True), **options)

    assert report.ok
    assert [row.first for row in report.drift.steps] == list(range(8))
    assert 0 < report.drift.steps[0].weights < report.drift.steps[-1].weights < 0.01
    assert "Largest error by step" in str(report)


@DETAILS
def test_an_optimizer_that_takes_other_steps_is_at_fault(net, compare, options):
    report = compare(training(net()), training(net(is_fused=True), lr=0.011), **options)

    assert [result.id for result in report.failures] == ["optimizer/AdamW/0"]


def test_a_fault_that_begins_late_is_named_with_its_step(net, compare):
    calls = iter(range(100))
    faulty = net().plant("blocks.0.norm", lambda y: y * 1.1 if next(calls) >= 5 else y)

    report = compare(training(net()), training(faulty))

    assert report.first_divergence.id == "module/Net.blocks.0.norm/5"
    assert "--module blocks.0.norm --steps 5" in str(report)
    assert {row.step for row in report.drift.modules} == {5}
    assert (report.drift.modules[0].module, report.drift.modules[0].error) == ("Net.embed", 0)


@DETAILS
@pytest.mark.parametrize("value", [torch.nan, torch.inf])
def test_the_first_nan_or_inf_is_named_though_masks_came_before_it(net, compare, value, options):
    faulty = (
        net().bfloat16().plant("blocks.1.mlp.0", lambda y: y.index_put((torch.tensor(0),) * 3, y.new_tensor(value)))
    )

    report = compare(net().train_for, faulty.train_for, **options)

    [found] = report.first_nonfinite
    assert (found.id, found.where) == ("module/Net.blocks.1.mlp.0/0", "the second recording only")
    assert [(result.id, result.finding.symptom.value) for result in report.failures] == [(found.id, "nonfinite")]


def test_a_nan_that_both_runs_make_is_named_and_fails_neither(compare):
    report = compare(lambda: torch.arange(-1.0, 3).log().sum(), lambda: torch.arange(-1.0, 3).log().sum())

    assert report.ok
    assert [(found.id.partition("/")[0], found.where) for found in report.first_nonfinite] == [
        ("log", "both recordings")
    ]


def test_gradients_that_change_on_their_way_to_the_optimizer_are_a_fault(net, compare):
    faulty = net()
    faulty.head.weight.register_post_accumulate_grad_hook(lambda weight: (weight.grad.mul_(2), None)[1])

    report = compare(training(net(), 1), training(faulty, 1))

    assert [result.id for result in report.failures] == ["optimizer/AdamW/0"]
    assert "its sum of gradients is off" in report.failures[0].reason


def test_a_weight_that_gets_a_gradient_in_only_one_run_is_a_fault(net, compare):
    faulty = net()
    layer = faulty.blocks[0].mlp[0]
    layer.forward = lambda x: nn.functional.linear(x, layer.weight.detach(), layer.bias)

    first = compare(net().train_for, faulty.train_for).first_divergence

    assert first.reason == "the weight blocks.0.mlp.0.weight gets a gradient only in the first run"


def test_a_weight_that_one_run_writes_between_steps_is_named(net, compare):
    def run(model, factor):
        step = training(model, 1)
        return lambda: (step(), model.head.weight.data[:8].mul_(factor), step())

    report = compare(run(net(), 1), run(net(is_fused=True), 0))

    assert [(change.name, change.step) for change in report.drift.setup] == [("Net.head.weight", 1)]


def test_other_weights_of_a_model_that_first_runs_after_training_are_named(net, compare):
    def run(factor):
        step, teacher = training(net(), 1), net(seed=1)
        teacher.head.weight.data.mul_(factor)
        return lambda: (step(), teacher(torch.arange(9)[None]))

    assert compare(run(1), run(1.05)).problems == ["The runs have other weights."]


def test_an_input_that_is_refilled_through_numpy_is_read_again(compare):
    def run(last):
        module, values = nn.Tanh(), np.ones(100, np.float32)
        x = torch.from_numpy(values)
        return lambda: (module(x), values.fill(last), module(x))

    report = compare(run(2), run(3))

    assert (report.failures, report.problems) == ([], ["The runs have other data."])


def test_an_optimizer_that_leaves_one_small_weight_out_is_at_fault(net, compare):
    def run(model, rate):
        rest = [weight for weight in model.parameters() if weight is not model.small]
        optimizer = torch.optim.SGD([{"params": rest}, {"params": [model.small], "lr": rate}], lr=0.1)
        return lambda: model.train_for(optimizer=optimizer)

    models = net(), net(is_fused=True)
    for model in models:
        model.small = nn.Parameter(torch.zeros(1))
        model.head.register_forward_pre_hook(lambda _, args, model=model: args[0] + model.small / 100)

    assert "its step for weight" in compare(run(models[0], 0.1), run(models[1], 0)).first_divergence.reason


def test_gradients_may_be_clipped_in_another_form(net, compare):
    def run(foreach):
        model = net()
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        return lambda: (
            model.train_for(),
            nn.utils.clip_grad_norm_(model.parameters(), 0.1, foreach=foreach),
            optimizer.step(),
        )

    assert compare(run(False), run(True)).ok
