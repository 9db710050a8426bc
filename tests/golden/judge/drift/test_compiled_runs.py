"""A light diff between runs of which one or both are compiled."""

from functools import partial

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

compiled = partial(torch.compile, backend="aot_eager")
both_ways = pytest.mark.parametrize("modules_only", [False, True])


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()


def test_a_compiled_module_is_judged_at_its_boundary_and_compiles_once(net, compare):
    graphs = []

    def with_block(model):
        model.blocks[1] = torch.compile(model.blocks[1], backend=lambda graph, _: graphs.append(graph) or graph.forward)
        return model

    right = with_block(net())
    assert compare(right.train_for, right.train_for, policy="exact").ok
    report = compare(net().train_for, right.train_for, policy="default")
    assert report.ok and len(graphs) == 1
    assert "module/Net.blocks.1/0" in {result.id for result in report.results}

    faulty = net()
    faulty.blocks[1].mlp[1] = nn.SiLU()
    assert [each.module for each in compare(net().train_for, with_block(faulty).train_for).failures] == ["Net.blocks.1"]


class OtherSlope(torch.autograd.Function):
    @staticmethod
    def forward(context, weight):
        return weight.clone()

    @staticmethod
    def backward(context, gradient):
        return gradient * 1.1


class LinearWithOtherSlope(nn.Linear):
    def forward(self, x):
        return functional.linear(x, OtherSlope.apply(self.weight), self.bias)


def with_compiled(model, part):
    if part == "forward":
        model.forward = compiled(model.forward)
    elif part == "wrapper":
        model.blocks[0] = compiled(model.blocks[0])
    else:
        model.get_submodule(part).compile(backend="aot_eager")
    return model


@pytest.mark.parametrize(
    ("part", "path"), [("", "Net"), ("forward", "Net"), ("blocks.0", "Net.blocks.0"), ("wrapper", "Net.blocks.0")]
)
@both_ways
def test_the_gradients_of_compiled_weights_are_held_against_eager_ones(net, compare, part, path, modules_only):
    eager, right, faulty = models = net(), net(), net()
    for model in models:
        model.head.weight = model.embed.weight
        model.embed.requires_grad_(part != "blocks.0")  # so that no gradient leaves the block
    faulty.blocks[0].mlp[0].__class__ = LinearWithOtherSlope

    report = compare(eager.train_for, with_compiled(right, part).train_for, "default", modules_only=modules_only)
    assert report.ok, str(report)
    assert [
        each.module
        for each in compare(eager.train_for, with_compiled(faulty, part).train_for, modules_only=modules_only).failures
    ] == [path]


def test_the_gradients_inside_a_reentrant_checkpoint_are_judged(net, compare):
    def checkpointed(model):
        head = model.head
        model.forward = lambda ids: head(checkpoint(model.blocks[0], model.embed(ids), use_reentrant=True))
        return model.train_for

    faulty = net()
    faulty.blocks[0].mlp[0].__class__ = LinearWithOtherSlope

    assert compare(checkpointed(net()), checkpointed(with_compiled(net(), "blocks.0"))).ok
    (failure,) = compare(checkpointed(net()), checkpointed(with_compiled(faulty, "blocks.0"))).failures
    assert failure.module == "Net.blocks.0"


@pytest.mark.parametrize(("momentum", "is_right"), [(0.1, True), (0.9, False)])
def test_the_buffers_that_compiled_code_writes_are_judged(compare, momentum, is_right):
    def run(momentum, wrap):
        torch.manual_seed(0)
        model = nn.Sequential(nn.Tanh(), wrap(nn.Sequential(nn.Linear(8, 8), nn.BatchNorm1d(8, momentum=momentum))))
        return partial(model, torch.randn(16, 8))

    assert compare(run(0.1, lambda module: module), run(momentum, compiled)).ok == is_right


@both_ways
def test_a_function_that_only_one_run_compiles_is_unjudged(net, compare, modules_only):
    model, ids = net(), torch.arange(24)[None]

    def run(loss):
        return lambda: loss(model(ids)).backward()

    (failure,) = compare(run(mean_square), run(compiled(mean_square)), modules_only=modules_only).failures

    assert failure.verdict.value == "skipped" and "only one run compiles" in failure.reason


def mean_square(y):
    return y.square().mean()


def test_a_function_that_both_runs_compile_excuses_nothing_beside_it(net, compare):
    def run(does_step):
        model = net()
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        return lambda: (compiled(mean_square)(model(torch.arange(24)[None])).backward(), does_step and optimizer.step())

    assert [failure.id for failure in compare(run(True), run(False)).failures] == ["optimizer/SGD/0"]


@both_ways
def test_a_function_round_a_model_is_judged_where_both_runs_compile_it(net, compare, modules_only):
    def run(model):
        return partial(compiled(lambda ids: model(ids)), torch.arange(24)[None])

    faulty = net()
    faulty.blocks[1].mlp[1] = nn.SiLU()

    assert compare(run(net()), run(net()), modules_only=modules_only).ok
    assert not compare(run(net()), run(faulty), modules_only=modules_only).ok


def test_a_compiled_optimizer_is_recorded_with_no_warning(recorded, recwarn):
    model = nn.Linear(8, 8)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)

    recorded(lambda: (model(torch.ones(8)).sum().backward(), compiled(lambda: optimizer.step())()))

    assert not [each for each in recwarn if "Dynamo does not know" in str(each.message)]
