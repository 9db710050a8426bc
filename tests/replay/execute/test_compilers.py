"""A replay compiles a stored graph, with no backend or option that a file may not choose, and never runs it eagerly."""

import pytest
import torch
from msgspec.structs import replace

import golden
from golden.errors import GoldenError
from golden.model.records import Call, Compiler, Graph, Input, Node, Ref, Symbol
from golden.ops.retarget import retarget
from golden.store.memory import MemoryStore
from golden_replay.bridge.snapshot import describe_arguments
from golden_replay.devices import device_named
from golden_replay.execute.compilers import check_backend
from golden_replay.execute.runner import Runner
from golden_replay.execute.target import Target

STORE = MemoryStore()


def graph_call(node, compiler=Compiler("eager")):  # noqa: B008
    tensors = describe_arguments([torch.arange(3.0)], STORE)
    return Call("torch.compile", (Ref(0),), {}, tensors, graph=Graph((Input(),), (node,), (Ref(1),)), compiler=compiler)


def outcome_of(call, backend=None):
    return Runner(STORE, STORE, Target(device_named("cpu"), backend=backend)).run(call).outcome


SINE = Node("torch.sin", (Ref(0),))


@pytest.mark.parametrize("op", ["torch.load", "os.system", "operator.attrgetter", "math.factorial", "torch.compile"])
def test_a_node_resolves_through_the_allowlist(op):
    assert op in outcome_of(graph_call(Node(op, ("x",)))).error


def test_a_tensors_method_is_called_on_nothing_else():
    assert "needs a tensor" in outcome_of(graph_call(Node("torch.Tensor.split", ("a b",)))).raised.message


@pytest.mark.parametrize("backend", ["dynamo_minifier_backend", "tvm", "torchair"])
def test_a_file_chooses_no_backend_beyond_the_plain_ones_and_those_that_were_imported(backend):
    torch.compiler.list_backends()  # which loads all of torch's own

    assert "--import" in outcome_of(graph_call(SINE, Compiler(backend))).error


def test_a_graph_that_had_options_which_a_file_may_not_hold_runs_only_on_a_chosen_backend():
    call = graph_call(SINE, Compiler("inductor", omitted=("post_grad_custom_post_pass",)))

    assert "post_grad_custom_post_pass" in outcome_of(call).skipped
    assert outcome_of(call, "eager").tensors and outcome_of(call, "eager").backend == "eager"


def test_a_fall_back_to_eager_code_is_no_result(monkeypatch):
    monkeypatch.setenv("TORCHDYNAMO_DISABLE", "1")

    outcome = outcome_of(graph_call(Node("torch.tan", (Ref(0),)), Compiler("aot_eager")))

    assert "ran the graph eagerly" in outcome.raised.message


def test_a_graph_moves_to_another_device_with_its_nodes():
    node = Node("torch.ones", (3,), {"device": Symbol("device", "cuda:1")}, autocast={"cuda": "float16"})
    call = graph_call(node)
    call = replace(call, tensors=(replace(call.tensors[0], device="cuda"),))

    (moved,) = retarget(call, "cuda", "npu:0").graph.nodes

    assert (moved.kwargs["device"].name, moved.autocast) == ("npu:0", {"npu": "float16"})


def test_an_unknown_backend_is_refused():
    with pytest.raises(GoldenError, match="no backend 'inducter'"):
        check_backend("inducter")


@pytest.mark.slow
def test_a_wrong_lowering_shows_through_a_warm_cache_and_compiling_is_no_hang(write, monkeypatch):
    """With inductor, round a user's op in training too, whose backward pass is given its saved tensors for good."""
    monkeypatch.setenv("TORCHINDUCTOR_COMPILE_THREADS", "1")
    write(
        "kernels.py",
        """
        import golden, torch

        compiled = torch.compile(lambda x, y: (x @ y).cos() @ y)
        fused = golden.op(lambda x, y: compiled(x, y), name="kernels.fused")
        """,
    )
    write(
        "main.py",
        """
        import torch, kernels

        x, y = (torch.linspace(0, 1, 16).view(4, 4).requires_grad_() for _ in range(2))
        for function in (kernels.compiled, kernels.fused):
            function(x, y).sum().backward()
        """,
    )
    write(
        "wrong.py",
        """
        import torch
        from torch._inductor.lowering import lowerings

        lowerings[torch.ops.aten.sin.default] = lowerings[torch.ops.aten.cos.default]
        """,
    )
    path, _ = golden.record_program("r.h5", ["main.py"], ops=["compile", "fused"])

    report = golden.replay(path, imports=["kernels.py", "wrong.py"], timeout=1, keep=False)

    assert [(result.verdict, "the gradient" in result.reason) for result in report.results] == [("different", True)] * 2


def test_a_compiled_optimizer_replays_in_a_worker_that_has_not_loaded_the_compiler(tmp_path):
    weight = torch.nn.Parameter(torch.linspace(-1, 1, 8))
    optimizer, weight.grad = torch.optim.AdamW([weight]), torch.linspace(1, 2, 8)
    with golden.record(path := tmp_path / "adam.h5"):
        torch.compile(lambda: optimizer.step(), backend="aot_eager")()

    report = golden.replay(path)

    assert report.ok and any(result.id.startswith("compile/") for result in report.results), str(report)
