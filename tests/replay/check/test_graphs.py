"""A graph is held against its eager run and float64. A faulty compiler is a function that runs in the graph's place."""

import pytest
import torch
import torch.nn.functional as F
from msgspec.structs import replace

import golden
from golden.judge.check import judge_examination
from golden.judge.recordings import Judging
from golden.model.labels import Label
from golden.model.records import Backward, Call, Case, Graph, Group, Input, Modes, Node, Ref
from golden.store.memory import MemoryStore
from golden.trials import Oracle
from golden_replay.bridge.snapshot import describe_arguments
from golden_replay.check.examiner import Examiner
from golden_replay.devices import device_named
from golden_replay.execute.target import Target

LAYERS, WIDTH = 12, 64


def checked(nodes, tensors, compiled, *, cotangent=None, modes=Modes(), random=False):  # noqa: B008
    """The result for a graph that returns its last node, where the compiler gives the function `compiled`."""
    store, count = MemoryStore(), len(tensors)
    graph = Graph((Input(),) * count, tuple(nodes), (Ref(count + len(nodes) - 1),))
    records = describe_arguments(tensors, store)
    call = Call("torch.compile", tuple(map(Ref, range(count))), {}, records, modes, graph=graph, random=random)
    if cotangent is not None:
        wanted = tuple(index for index, tensor in enumerate(tensors) if tensor.requires_grad)
        call = replace(call, backward=(Backward({Label.output(0): describe_arguments([cotangent], store)[0]}, wanted),))
    target = Target(device_named("cpu"), graph=lambda *args: (compiled(*args),))
    examination = Examiner(target, "cpu", 1 << 16, in_suite=False).examine(Case("graph/0", call), store)
    return judge_examination(Judging(), examination, in_program=True)[0].result


def drawn(*shape, seed=0, dtype=torch.float32):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(seed)).to(dtype)


def deep_nodes():
    """Those of `deep`."""
    for layer in range(LAYERS):
        x = Ref(0) if layer == 0 else Ref(1 + 4 * layer)
        yield Node("torch.nn.functional.layer_norm", (x, Group("tuple", (WIDTH,))))
        yield Node("operator.matmul", (Ref(2 + 4 * layer), Ref(1)))
        yield Node("torch.relu", (Ref(3 + 4 * layer),))
        yield Node("operator.add", (x, Ref(4 + 4 * layer)))


def deep(x, weight, scale=1.0):
    for _ in range(LAYERS):
        x = x + torch.relu(F.layer_norm(x, (WIDTH,)) * scale @ weight)
    return x


def check_deep(compiled, autocast, seed=0):
    tensors = [drawn(32, WIDTH, seed=seed).requires_grad_(), (drawn(WIDTH, WIDTH, seed=seed + 9) / 8).requires_grad_()]
    modes = Modes(autocast={"cpu": autocast} if autocast else {})
    return checked(list(deep_nodes()), tensors, compiled, cotangent=drawn(32, WIDTH, seed=seed + 5), modes=modes)


@pytest.mark.parametrize("autocast", [None, "bfloat16"])
@pytest.mark.parametrize("seed", range(3))
def test_a_compiler_may_skip_every_rounding(autocast, seed):
    result = check_deep(lambda x, weight: deep(x.double(), weight.double()).float(), autocast, seed)

    assert (result.verdict, result.failed) == ("equivalent", False)


@pytest.mark.parametrize(("autocast", "scale"), [(None, 1.0001), ("bfloat16", 1.03)])
def test_a_wrong_scale_in_each_layer_fails(autocast, scale):
    result = check_deep(lambda x, weight: deep(x, weight, scale), autocast)

    assert result.verdict == "different" and "the same graph run eagerly" in result.reason


def test_a_graph_in_float32_that_is_computed_in_bfloat16_fails():
    assert check_deep(lambda x, weight: deep(x, weight.bfloat16().float()), None).verdict == "different"


def test_a_wrong_gradient_fails_beside_a_right_output():
    def steeper(x, weight):
        return deep(x, weight + (weight - weight.detach()) * 0.01)

    assert "the gradient of tensor argument 1" in check_deep(steeper, None).reason


def test_a_lost_write_fails():
    nodes = [Node("torch.Tensor.mul_", (Ref(0), 2)), Node("torch.sin", (Ref(1),))]

    assert not checked(nodes, [drawn(8)], lambda x: x.mul_(2).sin()).failed
    assert "no longer changes tensor argument 0" in checked(nodes, [drawn(8)], lambda x: (x * 2).sin()).reason


def test_an_index_must_be_right_unless_a_rounding_chooses_it():
    nodes = [Node("operator.mul", (Ref(0), 0.3)), Node("torch.argmax", (Ref(1), 1))]
    x = torch.tensor([[1.0, 1.0 + 2**-23, 0.0], [0.0, 1.0, 0.5]])

    assert not any(checked(nodes, [x], lambda x, at=at: torch.tensor([at, 1])).failed for at in (0, 1))
    assert all(checked(nodes, [x], lambda x, wrong=wrong: torch.tensor(wrong)).failed for wrong in ([1, 2], [100, 1]))


def test_a_compiler_may_avoid_an_overflow_or_share_it_but_make_none():
    nodes = [Node("operator.mul", (Ref(0), Ref(0))), Node("torch.sqrt", (Ref(1),))]
    x = torch.tensor([300.0, 2.0], dtype=torch.float16)

    assert not checked(nodes, [x], lambda x: (x * x).sqrt()).failed
    assert not checked(nodes, [x], torch.abs).failed
    assert checked(nodes, [x], lambda x: (x * x * 2**15).sqrt()).failed


def test_a_nan_in_the_place_of_a_masks_infinity_fails():
    nodes = [Node("torch.log", (Ref(0),))]

    assert checked(nodes, [torch.tensor([0.0, 2.0])], lambda x: x.log() * x / x).failed


@pytest.mark.filterwarnings("ignore")
def test_a_fault_that_eager_code_shares_fails_against_float64():
    def kernel(x):
        right = torch.erf(x, out=torch.empty_like(x))
        return right if x.dtype == torch.float64 else right * 1.001

    with torch.library._scoped_library("aten", "IMPL") as library:
        library.impl("erf", kernel, "CPU")
        result = checked([Node("torch.erf", (Ref(0),))], [drawn(64)], torch.erf)

    assert result.failed and "against float64" in result.reason


@pytest.mark.parametrize(("chance", "fails"), [(0.25, False), (0.4, True)])
def test_a_graph_that_draws_is_judged_by_its_distribution(chance, fails):
    def with_other_draws(x):
        return x * (torch.rand_like(x) >= chance) / (1 - chance)

    nodes = [Node("torch.nn.functional.dropout", (Ref(0), 0.25))]

    assert checked(nodes, [drawn(512)], with_other_draws, random=True).failed == fails


def test_a_programs_literals_are_judged_and_its_allocations_are_no_cases(write):
    write("main.py", "import torch; torch.empty(3); torch.tensor([[4, 250]], dtype=torch.uint8)")

    (result,) = golden.check("main.py").results

    assert (result.verdict, result.oracle) == ("identical", Oracle.FLOAT64)


@pytest.mark.parametrize(
    ("node", "right", "wrong"),
    [
        (Node("torch.nn.functional.hardtanh", (Ref(0),)), F.hardtanh, lambda x: x.where(x <= 1, 1)),
        (Node("torch.max", (Ref(0),)), torch.max, lambda x: x.max(0).values),
    ],
)
def test_the_gradient_at_an_exact_corner_or_tie_is_judged(node, right, wrong):
    x = torch.tensor([1.0, 0.5, 1.0]).requires_grad_()
    cotangent = torch.ones_like(right(x))

    assert [checked([node], [x], each, cotangent=cotangent).failed for each in (right, wrong)] == [False, True]


def test_a_buffer_that_is_left_unwritten_fails():
    nodes = [Node("torch.zeros_like", (Ref(0),)), Node("operator.add", (Ref(0), Ref(1)))]

    assert checked(nodes, [drawn(8)], lambda x: x + torch.empty_like(x)).failed


def test_another_rule_for_halves_fails():
    x = torch.arange(1000.5, 1064)

    assert checked([Node("torch.round", (Ref(0),))], [x], lambda x: (x + 0.5).floor()).failed


@pytest.mark.parametrize(("near", "verdict"), [(40, "equivalent"), (0, "different")])
def test_a_gradient_may_have_a_tail_of_errors_but_no_wrong_element(near, verdict):
    def with_errors(errors):
        def compiled(x):
            x = x.view_as(x)
            x.register_hook(lambda gradient: gradient * (1 + errors))
            return x * 0.3

        ones = torch.ones(1 << 14)
        return checked([Node("torch.mul", (Ref(0), 0.3))], [ones.clone().requires_grad_()], compiled, cotangent=ones)

    errors = torch.zeros(1 << 14)
    errors[7] = 0.01
    allowed = 0.01 / with_errors(errors).finding.severity
    errors[7], errors[100 : 100 + near] = 1.5 * allowed, 0.75 * allowed

    assert with_errors(errors).verdict == verdict


@pytest.mark.emulator
def test_a_compilers_bug_fails_on_a_device_though_the_cpu_has_it_too(write):
    write(
        "backend.py",
        """
        import torch

        @torch._dynamo.register_backend
        def too_large(graph, inputs):
            return lambda *args: [result * 1.5 for result in graph(*args)]
        """,
    )
    with golden.record("graph.h5"):
        torch.compile(lambda x: x.sin() + 1, backend="eager")(drawn(50))

    report = golden.check(
        "graph.h5", device="npu", emulated_chip="Ascend910B3", imports=["backend.py"], backend="too_large"
    )

    assert [result.op for result in report.failures] == ["torch.compile"]


REFUSALS = []


@torch.library.custom_op("checked::picky_sin", mutates_args=())
def picky_sin(x: torch.Tensor) -> torch.Tensor:
    if REFUSALS:
        raise RuntimeError(REFUSALS.pop())
    return x.sin()


@pytest.mark.parametrize(("refusals", "gain", "fails"), [(1, 1, False), (1, 1.01, True), (2, 1, True)])
def test_float64_alone_judges_a_graph_that_only_the_devices_eager_kernels_refuse(refusals, gain, fails):
    """The first run of the op stands for the device, and the later ones for the CPU."""
    REFUSALS[:] = ["mixed dtypes"] * refusals

    result = checked([Node("torch.ops.checked.picky_sin.default", (Ref(0),))], [drawn(50)], lambda x: x.sin() * gain)

    assert result.failed == fails and result.oracle is (Oracle.FLOAT64 if refusals == 1 else Oracle.EAGER)
