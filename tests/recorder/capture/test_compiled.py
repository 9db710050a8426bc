"""Compiled code is recorded as it runs, and replays from the file. One program is shared, since dynamo is slow."""

import warnings

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint

import golden
from golden.model.graphs import all_nodes


def compiled(function, **options):
    return torch.compile(function, backend="aot_eager", **options)


class Steeper(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x * x

    @staticmethod
    def backward(ctx, gradient):
        return gradient * ctx.saved_tensors[0] * 7


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.norm = nn.Linear(4, 4), nn.BatchNorm1d(4)

    def forward(self, x):
        x = self.norm(self.first(x))
        torch._dynamo.graph_break()
        return between_graphs(x).softmax(-1)


@torch.compiler.disable
def between_graphs(x):
    return x.erf()


def switches(x, count):
    with torch.autocast("cpu", torch.bfloat16):
        product = x @ x.T
    with torch.no_grad():
        scale = x.amax()
    return Steeper.apply(checkpoint(torch.sin, x, use_reentrant=False) * scale), product.flatten()[:count]


def transforms(x):
    def loss(row):
        with torch.no_grad():
            scale = row.sum()
        return (row.tanh() * scale).sum()

    return torch.vmap(torch.func.grad(loss))(x) + torch.vmap(loss)(x)[:, None]


def draws(x):
    return F.dropout(x, 0.25) + torch.randn_like(x), x.exp()


def writes(x, y):
    x[1] += y
    doubled = x * 2
    return doubled, doubled.contiguous(), x.t()


def program():
    """Returns every tensor that it computes, and how many graphs dynamo made for it."""
    torch._dynamo.reset()
    torch.manual_seed(0)
    graphs, kept = torch._dynamo.utils.counters["stats"]["unique_graphs"], []

    def run(function, *args):
        results = function(*args)
        results = results if isinstance(results, tuple) else (results,)
        if results[0].requires_grad:
            (results[0] * torch.linspace(1, 2, results[0].shape[-1])).sum().backward()
        kept.extend([*results, *(arg.grad for arg in args if getattr(arg, "grad", None) is not None)])

    net = Net()
    optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
    model, step, of_any_size = compiled(net), compiled(optimizer.step), compiled(switches, dynamic=True)
    for rows in (3, 5):
        run(model, torch.randn(8, 4))
        step()
        run(of_any_size, torch.randn(rows, 4, requires_grad=True), rows + 4)
    run(compiled(transforms), torch.randn(3, 4, requires_grad=True))
    run(compiled(draws), torch.randn(64, requires_grad=True))
    run(compiled(writes), torch.randn(3, 4), torch.randn(4))
    return [*kept, *net.parameters()], torch._dynamo.utils.counters["stats"]["unique_graphs"] - graphs


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    path = tmp_path_factory.mktemp("compiled") / "r.h5"
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        with golden.record(path, draws=2**16):
            results = program()
    with golden.open(path) as recording:
        return path, {case.id: case for case in recording}, results


def graph_of(recorded, name):
    return recorded[1][f"compile/test_compiled.{name}"]


@pytest.mark.filterwarnings("ignore")
def test_the_program_computes_the_same_bits_with_as_many_graphs(recorded):
    (tensors, graphs), (plain, plain_graphs) = recorded[2], program()

    assert graphs == plain_graphs
    assert all(torch.equal(one, other) for one, other in zip(tensors, plain, strict=True))


def test_each_run_of_a_graph_is_a_case_at_its_place_and_so_is_what_runs_between_graphs(recorded):
    cases = recorded[1]

    assert {*(f"compile/Net/{number}" for number in range(4)), "erf/Net/0", "erf/Net/1"} <= cases.keys()
    assert [case_id for case_id, case in cases.items() if case.outcome.skipped] == []


def test_a_case_holds_its_graphs_writes_and_gradients(recorded):
    labels = recorded[1]["compile/Net/0"].outcome.tensors
    step = graph_of(recorded, "program/0").outcome.tensors

    assert [sum(label.is_argument for label in labels), sum(label.is_gradient for label in labels)] == [3, 4]
    assert step and all(label.is_argument for label in step)


def test_runs_with_other_sizes_share_one_graph_whose_nodes_have_their_own_modes(recorded):
    first, second = (graph_of(recorded, f"switches/{number}").call for number in range(2))
    modes = {node.op: (node.grad, node.autocast) for node in all_nodes(first.graph)}

    assert (
        first.graph == second.graph
        and first.graph.inputs[0].symbolic == (0, 1)
        and (first.args[1], second.args[1]) == (7, 9)
    )
    assert modes["operator.matmul"] == (None, {"cpu": "bfloat16"}) and modes["torch.Tensor.amax"] == (False, None)


def test_a_graph_that_draws_has_a_fingerprint_and_a_case_without_its_draws(recorded):
    drawing, plain = graph_of(recorded, "draws/0"), graph_of(recorded, "draws/0/no-draws")

    assert drawing.call.random and drawing.outcome.fingerprint
    assert not plain.call.random and len(plain.call.tensors) == 2 and "grad.0.0" in plain.outcome.tensors


def test_a_replay_compiles_each_distinct_graph_once_with_a_backend_from_an_import(recorded, write):
    write(
        "counting.py",
        """
        import torch

        @torch._dynamo.register_backend
        def counting(graph, inputs):
            with open("compiled.txt", "a") as log:
                log.write(".")
            return graph.forward
        """,
    )
    path, cases, _ = recorded

    report = golden.replay(path, select="compile/", backend="counting", imports="counting.py", draws=2**16, keep=False)

    assert report.ok and len(report.results) == sum(case.call.graph is not None for case in cases.values())
    with open("compiled.txt") as log:
        assert len(log.read()) == len({repr(case.call.graph) for case in cases.values() if case.call.graph})


def test_an_eager_replay_judges_other_bits_against_float64(recorded, write):
    write(
        "faults.py",
        """
        import torch

        library = torch.library.Library("aten", "IMPL")

        def plant(name, factor):
            def kernel(x):
                right = getattr(torch, name)(x, out=torch.empty_like(x))
                return right if x.dtype == torch.float64 else right * factor
            library.impl(name, kernel, "CPU")

        plant("tanh", 1 + 2**-23)
        plant("sin", 1.001)
        """,
    )

    report = golden.replay(
        recorded[0], select="compile/ and not draws", backend="eager", imports="faults.py", keep=False
    )

    assert {
        result.id.removeprefix("compile/test_compiled."): result.verdict
        for result in report.results
        if result.verdict != "identical"
    } == {
        "transforms/0": "equivalent",
        "switches/0": "different",
        "switches/1": "different",
    }
    assert len(report.failures) == 2


def test_code_that_ran_before_a_block_is_recorded_in_it_and_not_compiled_again_after_it(cases):
    function, x = torch.compile(lambda x: x.tan(), backend="eager"), torch.ones(2)
    function(x)

    first = cases(lambda: function(x))
    graphs = torch._dynamo.utils.counters["stats"]["unique_graphs"]
    function(x)

    assert [case.call.op for case in (*first, *cases(lambda: function(x)))] == ["torch.compile"] * 2
    assert torch._dynamo.utils.counters["stats"]["unique_graphs"] == graphs


def test_a_graph_that_cannot_be_stored_is_skipped_with_the_reason(cases):
    @torch.compiler.allow_in_graph
    def hidden(x):
        return Steeper.apply(x)

    x = torch.ones(2, requires_grad=True)
    (case,) = cases(lambda: torch.compile(lambda x: hidden(x), backend="eager")(x))

    assert "a custom function whose backward pass dynamo does not show" in case.outcome.skipped


def test_the_programs_own_modes_hold_across_a_graph_break(cases):
    def broken(x):
        with torch.device("cpu"):
            x = x + torch.ones(2)
            torch._dynamo.graph_break()
            return x * torch.ones(2)

    x = torch.ones(2)
    found = cases(lambda: torch.compile(broken, backend="eager")(x).neg())

    assert found[-1].call.name == "neg" and not any(case.outcome.skipped for case in found)
    assert torch._C._len_torch_function_stack() == 0


def test_a_light_diff_names_the_graph_that_wrote_other_values(tmp_path):
    def record(name, factor):
        def scaling(graph, inputs):
            return lambda x: (graph(x), x.mul_(factor))[0]

        torch._dynamo.reset()
        update, x = torch.compile(lambda x: x.add_(1).sum(), backend=scaling), torch.linspace(0, 1, 64)
        with golden.record(tmp_path / name, light=True):
            update(x)
        return tmp_path / name

    report = golden.diff(record("a.h5", 1), record("b.h5", 1.1))

    assert [(result.id.partition("/")[0], result.verdict) for result in report.results] == [("compile", "different")]


def test_backends_of_one_name_are_told_apart(cases):
    def make():
        def twin(graph, inputs):
            return graph.forward

        return twin

    functions = [torch.compile(lambda x: x.sin(), backend=make()), torch.compile(lambda x: x.cos(), backend=make())]
    x = torch.ones(2)

    assert [case.call.compiler.backend for case in cases(lambda: [each(x) for each in functions])] == ["twin", "twin_2"]
