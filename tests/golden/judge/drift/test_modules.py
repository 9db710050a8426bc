"""A light diff passes right pairs, and names the module that is at fault."""

import argparse
import json

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

import golden

DETAILS = pytest.mark.parametrize("options", [{}, {"modules_only": True}], ids=["every op", "modules only"])


def blamed(report):
    return [result.module for result in report.failures]


def test_the_same_run_twice_is_identical(net, compare):
    report = compare(net().train_for, net().train_for, policy="exact")

    assert report.ok and not report.not_judged
    assert {result.verdict.value for result in report.results} == {"identical"}
    assert {"module/Net.blocks.1.mlp/0", "gelu/Net.blocks.1.mlp.1/0"} <= {result.id for result in report.results}


@DETAILS
@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.bfloat16, torch.float16])
def test_another_implementation_and_dtype_passes(net, compare, dtype, options):
    report = compare(net().train_for, net(is_fused=True).to(dtype).train_for, **options)

    assert report.ok and report.first_divergence is None
    assert all(row.limit < 1 for row in report.drift.modules)
    assert {row.is_backward for row in report.drift.modules if row.error} == {False, True}


def test_autocast_in_one_run_passes(net, compare):
    assert compare(net().train_for, torch.autocast("cpu")(net(is_fused=True).train_for)).ok


def test_without_tolerant_other_ops_and_dtypes_fail_and_say_what_would_pass_them(net, compare):
    report = compare(net().train_for, net(is_fused=True).bfloat16().train_for, policy="default")

    assert {result.verdict.value for result in report.failures} == {"missing", "new", "different"}
    assert "--tolerant judges each module by its results" in str(report)


@DETAILS
@pytest.mark.parametrize(
    ("path", "fault"),
    [
        ("blocks.1.attention.qkv", {"change": lambda y: y * 1.001}),
        ("blocks.0.attention", {"change": lambda y: y.roll(1, 1)}),  # the module that it calls last is right
        ("blocks.0.mlp.0", {"change": lambda y: y.half().float()}),
        ("blocks.1", {"change": lambda y: -y}),
        ("blocks.0.mlp.3", {"change": lambda y: (y.data[0, 3, 5].add_(0.1), y)[1]}),  # no version counter moves
        ("blocks.1.norm", {"gradient": lambda g: g * 1.01}),
        ("blocks.1.mlp", {"gradient": lambda g: g * 1.01}),  # it first shows at the module that it calls last
        ("blocks.1.mlp.2", {"gradient": lambda g: g.flip(1)}),  # a right one has no backward pass
        ("embed", {"gradient": lambda g: g * 1.01}),  # it has only its weight's gradient
    ],
)
def test_the_module_at_fault_is_named_and_none_after_it(net, compare, path, fault, options):
    report = compare(net().train_for, net(is_fused=True).plant(path, **fault).train_for, **options)

    assert blamed(report) == [f"Net.{path}"] == [report.first_divergence.module]
    rows = [(row.module, row.is_backward) for row in report.drift.modules if row.at_fault]
    assert rows == [(f"Net.{path}", "gradient" in fault)]


def test_a_fault_between_two_modules_belongs_to_the_one_that_called_them(net, compare):
    faulty = net()
    faulty.blocks[1].attention.forward = lambda x: faulty.blocks[1].attention.out(
        faulty.blocks[1].attention.qkv(x)[..., :32]
    )

    first = compare(net().train_for, faulty.train_for).first_divergence

    assert first.module == "Net.blocks.1.attention"
    assert "It shows in what Net.blocks.1.attention.out is given." in first.finding.details


def test_the_op_at_fault_is_named_where_both_runs_have_it(net, compare):
    faulty = net()
    faulty.blocks[1].mlp[1].approximate = "tanh"

    first = compare(net().train_for, faulty.train_for).first_divergence

    assert (first.id, first.module) == ("gelu/Net.blocks.1.mlp.1/0", "Net.blocks.1.mlp.1")


def test_a_fault_shows_in_bfloat16_if_it_is_above_the_limit_that_the_report_gives(net, compare):
    right = compare(net().train_for, net().bfloat16().train_for)
    limit = next(row.limit for row in right.drift.modules if row.module == "Net.blocks.1.mlp.0")

    def scaled(factor):
        return compare(net().train_for, net().bfloat16().plant("blocks.1.mlp.0", lambda y: y * factor).train_for)

    assert blamed(scaled(1 + 1.5 * limit)) == ["Net.blocks.1.mlp.0"]
    assert scaled(1 + limit / 2).ok
    assert "How small a fault could show" in str(right)


def test_on_one_machine_the_first_other_bit_fails_by_default(net, compare):
    faulty = net().plant("blocks.1.norm", lambda y: y * (1 + 2**-22))

    report = compare(net().train_for, faulty.train_for, policy="default")

    assert [(result.module, result.verdict.value) for result in report.failures] == [
        ("Net.blocks.1.norm", "equivalent")
    ]


@DETAILS
def test_a_gradient_that_jumps_at_a_kink_is_no_fault(compare, options):
    def run(shift):
        model, x = nn.Sequential(nn.Identity(), nn.ReLU()), torch.linspace(-1, 1, 1001) + shift
        return lambda: model(x.requires_grad_()).sum().backward()

    report = compare(run(1e-7), run(-1e-7), **options)

    assert report.ok
    assert max(row.error for row in report.drift.modules if row.is_backward) > 0.01


@pytest.mark.parametrize("use_reentrant", [False, True])
def test_a_checkpoint_changes_no_path_and_hides_no_gradient(net, compare, use_reentrant):
    def checkpointed(model):
        block = model.blocks[1]
        block.forward = lambda x: checkpoint(type(block).forward, block, x, use_reentrant=use_reentrant)
        return model

    faulty = checkpointed(net().plant("blocks.1.norm", gradient=lambda g: g * 1.1))

    assert compare(net().train_for, checkpointed(net()).train_for).ok
    assert blamed(compare(net().train_for, faulty.train_for)) == ["Net.blocks.1.norm"]


@pytest.mark.slow
def test_a_loss_outside_any_module_is_judged(net, compare):
    def run(smoothing):
        model, ids = net(), torch.arange(24)[None]
        return lambda: functional.cross_entropy(model(ids)[0], ids[0], label_smoothing=smoothing).backward()

    assert compare(run(0), run(0.1)).first_divergence.id.startswith("cross_entropy/")


def test_a_run_that_stops_early_fails_even_when_tolerant(net, compare):
    model = net()

    report = compare(lambda: model.train_for(2), lambda: model.train_for(1))

    assert "module/Net/1" in [result.id for result in report.failures if result.verdict.value == "missing"]


def test_a_rule_excuses_an_error_within_its_rtol(net, recorded, write):
    paths = recorded(net().train_for), recorded(net().plant("head", lambda y: y * 1.01).train_for)
    rule = '[[tolerance]]\ncase = "module/Net.head/*"\nrtol = {}\natol = 0\nreason = "it is quantised"'

    assert golden.diff(*paths, policy="tolerant", rules=write("wide.toml", rule.format(0.02))).ok
    assert not golden.diff(*paths, policy="tolerant", rules=write("narrow.toml", rule.format(0.005))).ok


def test_every_format_gives_the_fault_and_the_next_command(net, recorded, tmp_path):
    paths = recorded(net().train_for), recorded(net().plant("blocks.1.norm", lambda y: y * 2).train_for)
    files = {name: tmp_path / f"report.{name}" for name in ("json", "junit", "markdown", "html")}

    report = golden.diff(*paths, policy="tolerant", **files)

    assert "golden check --module blocks.1.norm --steps 0" in str(report)
    assert all("Net.blocks.1.norm" in path.read_text() for path in files.values())
    found = json.loads(files["json"].read_text())
    case = next(case for case in found["cases"] if case["id"] == found["first_divergence"])
    assert (case["module"], case["commands"]) == ("Net.blocks.1.norm", {})
    assert [row["id"] for row in found["drift"]["modules"] if row["at_fault"]] == [case["id"]]


@DETAILS
def test_a_buffer_that_a_module_updates_wrongly_is_a_fault(compare, options):
    x = torch.linspace(-3, 5, 800).view(100, 8)

    def run(momentum, dtype):
        return lambda: nn.Sequential(nn.BatchNorm1d(8, momentum=momentum)).to(dtype)(x.to(dtype))

    assert compare(run(0.1, torch.float32), run(0.1, torch.bfloat16), **options).ok
    assert blamed(compare(run(0.1, torch.float32), run(0.11, torch.float32), **options)) == ["Sequential.0"]


def module_of(function):
    module = nn.Identity()
    module.forward = function
    return module


SCORES, HIDDEN = torch.arange(512.0).view(16, 32).sin(), torch.arange(32) > 29


@pytest.mark.parametrize("light", [True, False])
@pytest.mark.parametrize("mask", [-1e4, -1e9, -torch.inf])
def test_a_mask_does_not_drown_the_scores_beside_it(compare, mask, light):
    def run(factor):
        return lambda: module_of(lambda x: (x * factor).masked_fill(HIDDEN, mask))(SCORES)

    assert compare(run(1), run(1 + 2e-7), light=light).ok
    assert not compare(run(1), run(1.01), light=light).ok


def test_masks_of_any_size_agree_but_not_with_the_other_infinity(compare):
    def run(dtype, mask):
        return lambda: module_of(lambda x: x.masked_fill(HIDDEN, mask))(SCORES.to(dtype))

    assert compare(run(torch.float32, -1e9), run(torch.float16, -1e4)).ok
    assert not compare(run(torch.float32, -torch.inf), run(torch.float32, torch.inf)).ok


def test_a_wrong_write_into_a_cache_is_a_fault(compare):
    def run(factor):
        cache = torch.zeros(16, 32)
        return lambda: module_of(lambda x: (cache.copy_(x * factor), x + 1)[1])(SCORES)

    assert blamed(compare(run(1), run(1.3))) == ["Identity"]


@pytest.mark.parametrize("wrap", [lambda x: torch.distributions.Normal(x, 1), lambda x: argparse.Namespace(y=x)])
def test_the_tensors_in_an_object_that_a_module_returns_are_its_results(compare, wrap):
    def run(factor):
        return lambda: module_of(lambda x: wrap(x * factor))(SCORES)

    assert blamed(compare(run(1), run(1.5))) == ["Identity"]


def test_the_kernels_of_a_module_under_vmap_are_judged(compare):
    def run(factor):
        return lambda: torch.vmap(module_of(lambda x: x * factor))(SCORES)

    assert compare(run(1), run(3)).first_divergence.id.startswith("mul/")


def mixed_training(model, scale=None):
    """Under float16 autocast, with a scale that doubles at each step, if one is given."""
    scaler = torch.amp.GradScaler("cpu", init_scale=scale or 1, growth_interval=1, enabled=bool(scale))
    optimizer, ids = torch.optim.AdamW(model.parameters()), torch.arange(48).view(2, 24) * 7 % 50

    def train():
        for _ in range(3):
            with torch.autocast("cpu", torch.float16, enabled=bool(scale)):
                scores = model(ids)
            scaler.scale(functional.cross_entropy(scores.flatten(0, 1).float(), ids.flatten())).backward()
            scaler.unscale_(optimizer)
            nn.utils.clip_grad_norm_(model.parameters(), 1)
            scaler.step(optimizer)
            scaler.update()
            optimizer.zero_grad()

    return train


@pytest.mark.parametrize("modules_only", [False, True])
@pytest.mark.parametrize("scale", [None, 64])
def test_the_runs_may_scale_their_losses_differently(net, compare, scale, modules_only):
    report = compare(mixed_training(net(), scale), mixed_training(net(), 1024), modules_only=modules_only)

    assert report.ok and 0 < report.drift.steps[-1].gradients < 0.01, str(report)


def test_a_wrong_gradient_shows_under_a_scaled_loss(net, compare):
    faulty = net().plant("blocks.1.mlp.0", gradient=lambda g: g * 1.25)

    report = compare(mixed_training(net()), mixed_training(faulty, 1024))

    assert report.first_divergence.module == "Net.blocks.1.mlp.0"


def test_a_scale_that_is_wrongly_taken_out_fails(net, compare, monkeypatch):
    right = torch._amp_foreach_non_finite_check_and_unscale_

    def wrong(gradients, found, inverse):
        with torch._C.DisableTorchFunction():
            right(gradients, found, inverse / 64)

    monkeypatch.setattr(torch, "_amp_foreach_non_finite_check_and_unscale_", wrong)

    assert not compare(mixed_training(net()), mixed_training(net(), 1024)).ok


@pytest.mark.parametrize(("rows", "is_right"), [(1, True), (64, False)])
def test_one_token_may_drift_further_than_many_together(compare, rows, is_right):
    """The drift of 1% lies in a feature that the layer amplifies, as it does now and then in a long generation."""

    class Drifting(nn.Module):
        def forward(self, x):
            return (x + self.shift).bfloat16()

    def run(shift):
        model = nn.Sequential(Drifting(), nn.Linear(100, 100, bias=False, dtype=torch.bfloat16))
        model[0].shift = torch.zeros(100).index_fill(0, torch.tensor(0), shift)
        model[1].weight.data = torch.eye(100).bfloat16()
        model[1].weight.data[0, 0] = 12
        return lambda: model(torch.ones(rows, 100).index_fill(1, torch.tensor(0), 0))

    assert compare(run(0), run(0.1), modules_only=True).ok == is_right
