"""Each scenario runs with and without the recorder. All go into one recording, which is replayed once."""

import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint

import golden

SCENARIOS = {}


def scenario(*ops, gradients=(), skipped=0):
    """The ops that must be among its cases, those that must have gradients, and how many cases are skipped."""

    def register(function):
        SCENARIOS[function.__name__] = function, ops, gradients, skipped
        return function

    return register


def leaf(*shape, dtype=torch.float32):
    return torch.randn(shape).to(dtype).requires_grad_()


def grads(loss, *inputs):
    return list(torch.autograd.grad(loss.sum(), inputs))


@scenario(
    "torch.exp",
    "torch.Tensor.add",
    "torch.Tensor.__getitem__",
    "torch.Tensor.mT",
    "torch.Tensor.__rsub__",
    "torch.mm",
    "torch.Tensor.item",
)
def spellings():
    x = torch.randn(3, 3)
    return [
        torch.exp(x),
        x + 1,
        x[1:, ::2],
        x.mT,
        1 - x,
        torch.mm(x, x),
        x[x > 0],
        x[[0, 2], None],
        x**2,
        torch.tensor(x[0, 0].item()),
    ]


@scenario("torch.Tensor.mul_", "torch.add", "torch.Tensor.__setitem__", "torch.sort")
def writes():
    x, out, values, order = torch.randn(4, 4), torch.empty(0), torch.empty(4, 4), torch.empty(4, 4, dtype=torch.long)
    x[1:].mul_(2)
    x[0, 1] = float("inf")
    torch.add(x, x.T, out=out)
    torch.sort(x, out=(values, order))
    return [x, out, values, order]


@scenario("torch.Tensor.copy_", "torch.Tensor.as_strided", "torch.Tensor.resize_")
def aliasing():
    x = torch.arange(40.0)
    x[:10].copy_(x[20:30])
    torch.add(x[::2], x[1::2], out=x[::2])
    grown = torch.arange(3.0).resize_(8)
    return [x, x[5:8].as_strided((3, 3), (2, 1), 20), x.unfold(0, 5, 2).sum(1), x[:3].expand(4, 3).cumsum(0), grown[:3]]


@scenario("torch.tensor", "torch.full", "torch.Tensor.to")
def odd_values():
    z = torch.randn(3, dtype=torch.complex64)
    return [
        torch.tensor(np.arange(6, dtype=np.int16).reshape(2, 3)),
        torch.tensor(np.float32(1.5)),
        torch.tensor(range(3)),
        torch.asarray(torch.arange(9, dtype=torch.uint8).untyped_storage()[3:7], dtype=torch.uint8),
        torch.full((2,), float("nan")).nan_to_num(),
        torch.zeros(2, dtype=float),
        z.conj() * (1 + 2j),
        z.conj().imag + 1,
        torch.ones(2).to(torch.float8_e4m3fn).float(),
        torch.ones(0, 3).sum(0),
        torch.ones(2).type(torch.DoubleTensor),
        torch.einsum("i,j->ij", z, z),
    ]


@scenario("torch.ops.aten.mul.Tensor", "torch.ops.aten.sin")
def dispatcher_ops():
    return [torch.ops.aten.mul.Tensor(torch.ones(2), torch.ones(2)), torch.ops.aten.sin(torch.ones(2))]


@scenario(
    "torch._foreach_mul_", "torch._fused_adamw_", "torch.nn.functional.batch_norm", gradients=["batch_norm", "conv2d"]
)
def optimizers():
    results = []
    for options in ({"foreach": True}, {"fused": True}):
        net = nn.Sequential(nn.Conv2d(2, 3, 2), nn.BatchNorm2d(3))
        optimizer = torch.optim.AdamW(net.parameters(), **options)
        net(torch.randn(2, 2, 4, 4)).square().sum().backward()
        optimizer.step()
        results += net.state_dict().values()
    return results


@scenario(gradients=["linear"])
def autocast_with_a_shared_weight():
    x, weight = leaf(4, 8), leaf(8, 8)
    with torch.autocast("cpu", torch.bfloat16):
        y = F.linear(F.linear(x, weight), weight)
    return [y, *grads(y, x, weight)]


@scenario(gradients=["mul_", "__setitem__", "relu"])
def in_place_on_views():
    x, value = leaf(4, 4), leaf(4)
    y = x * 1
    y[1:, ::2].mul_(3)
    y[0] = value
    return grads(F.relu(y, inplace=True).square(), x, value)


@scenario(gradients=["mul", "lstm", "multi_head_attention_forward", "split", "max"])
def many_paths():
    x = leaf(3, 2, 4)
    hidden, (last, _) = nn.LSTM(4, 4)(x * x)
    attended, weights = nn.MultiheadAttention(4, 2)(hidden, hidden, hidden)
    return grads(attended.split(1)[1].max(1).values.sum() + weights.square().sum() + last.sum(), x)


@scenario(gradients=["tanh", "layer_norm"])
def repeated_and_second_order():
    x, weight = leaf(3, 4), leaf(4)
    y = F.layer_norm(torch.tanh(x), [4], weight).square().sum()
    (only_weight,) = torch.autograd.grad(y, weight, retain_graph=True)
    (first,) = torch.autograd.grad(y, x, create_graph=True)
    return [only_weight, first, *grads(first.square(), x, weight)]


@scenario(
    "torch.ops.aten.softplus_backward.default",
    "torch.ops.aten.sigmoid_backward.default",  # only the second pass runs it
    gradients=["softplus", "softplus_backward"],
)
def gradient_penalty():
    x, critic = leaf(3, 2, 4, 4), nn.Sequential(nn.Conv2d(2, 4, 2), nn.GroupNorm(2, 4), nn.Softplus(), nn.SiLU())
    score = checkpoint(torch.sin, critic(x), use_reentrant=False).cumprod(1).prod(-1).sum()
    (slope,) = torch.autograd.grad(score, x, create_graph=True)
    (slope.flatten(1).norm(dim=1) - 1).square().mean().backward()
    return [slope, x.grad, critic[0].weight.grad]


@scenario("torch.ops.aten.sinh.default", "torch.ops.aten.cosh.default")
def third_order():
    x = leaf(4)
    derivative = Cube.apply(x).cosh()
    for _ in range(2):
        (derivative,) = torch.autograd.grad(derivative.sum(), x, create_graph=True)
    return grads(derivative, x)


@scenario(gradients=["embedding"], skipped=1)
def sparse_gradient():
    table = leaf(5, 3)
    return [grads(F.embedding(torch.tensor([1, 1, 3]), table, sparse=True), table)[0].to_dense()]


@scenario(gradients=["linear", "batch_norm", "sin"])
def saved_tensors_that_change():
    x, weight, norm = leaf(4, 3), leaf(3, 3), nn.BatchNorm1d(3)
    loss = F.linear(x, weight).square().sum() + norm.eval()(x).square().sum() + norm.train()(x * 5 + 3).sum()
    weight.data.clamp_(-0.1, 0.1)
    with torch.autograd.graph.saved_tensors_hooks(torch.Tensor.bfloat16, torch.Tensor.float):
        loss = loss + x.sin().exp().sum()
    return grads(loss, x, weight, norm.weight)


@scenario("torch.nn.functional.unfold", "torch.Tensor.new")
def namesakes():
    return [F.unfold(torch.arange(2.0**18).view(1, 4, 256, 256), 2, stride=64), torch.ones(2).new(data=[1.0, 2.0])]


class Cube(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x.pow(3)

    @staticmethod
    def backward(ctx, gradient):
        return 3 * torch.square(*ctx.saved_tensors) * gradient


@scenario("torch.Tensor.pow", "torch.square")
def custom_function():
    x = leaf(5)
    return grads(Cube.apply(x), x)


def checkpointed(reentrant):
    x, block = leaf(4, 4), nn.Sequential(nn.Linear(4, 4), nn.Dropout(0.5), nn.GELU())
    checkpoint(block, x, use_reentrant=reentrant).sum().backward()
    return [x.grad, block[0].weight.grad]


@scenario(gradients=["linear", "gelu", "dropout"])
def reentrant_checkpoint():
    return checkpointed(True)


@scenario(gradients=["linear", "gelu", "dropout"])
def saved_tensor_checkpoint():
    return checkpointed(False)


@scenario("torch._transformer_encoder_layer_fwd")
def transformer_with_padding():
    encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), 2).eval()
    padding = torch.tensor([[False, False, True], [False, False, False]])
    with torch.no_grad():
        return [encoder(torch.randn(2, 3, 8), src_key_padding_mask=padding)]


@scenario("torch.erf")
def threads():
    x, results = torch.randn(4), []
    thread = threading.Thread(target=lambda: results.append(torch.erf(x)))
    thread.start()
    thread.join()
    return results


@scenario("torch.nn.functional.scaled_dot_product_attention")
def modes():
    x = torch.randn(1, 2, 40, 8)
    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH), torch.inference_mode():
        attended = F.scaled_dot_product_attention(x, x, x).clone()
    torch.set_default_dtype(torch.float64)
    try:
        return [attended, torch.arange(3) / 7]
    finally:
        torch.set_default_dtype(torch.float32)


@scenario("torch.Tensor.view", "torch.Tensor.add_", skipped=1)
def exceptions():
    with pytest.raises(RuntimeError):
        torch.ones(3).view(2)
    with pytest.raises(RuntimeError):
        leaf(2).add_(1)
    with pytest.raises(RuntimeError):
        leaf(2)[0].sub_(1)  # only because it views a leaf, which no file can say
    return []


@scenario("torch.Tensor.to_sparse", skipped=2)
def what_has_no_plain_storage():
    return [torch.eye(2).to_sparse().to_dense()]


@scenario("torch.ops.aten.mm.default", "torch.ops.aten.pow.Tensor_Scalar", gradients=["tanh", "mm"])
def vmap_and_a_backward_pass_through_it():
    x, weight = torch.randn(5, 4), leaf(4, 3)
    y = torch.vmap(lambda row: torch.tanh(row @ weight) + torch.rand(3), randomness="different")(x)
    return [y, torch.vmap(torch.vmap(lambda value: value**3))(x), *grads(y, weight)]


@scenario(
    "torch.ops.aten.gelu_backward.default", "torch.ops.aten.cos.default", "torch.ops.aten.sigmoid_backward.default"
)
def other_transforms():
    net, x = nn.Sequential(nn.Linear(4, 4), nn.GELU(), nn.LayerNorm(4)), torch.randn(3, 4)

    def loss(weights, row):
        return torch.func.functional_call(net, weights, row).square().sum()

    per_sample = torch.vmap(torch.func.grad(loss), (None, 0))(dict(net.named_parameters()), x)
    _, pull_back = torch.func.vjp(torch.sigmoid, x)
    return [*per_sample.values(), *pull_back(x), torch.func.hessian(lambda row: row.sin().sum())(x[0])]


@scenario("torch.ops.aten.diagonal.default", "torch.ops.aten.unfold.default", gradients=["diagonal"])
def views_under_transforms():
    x = leaf(2, 3, 3)
    y = torch.vmap(lambda matrix: matrix.diagonal(1).mul(2) + matrix.T.reshape(-1).unfold(0, 2, 2)[1])(x)
    return [y, *grads(y, x), torch.func.grad(lambda row: row[1:].expand(2, -1).sum())(torch.randn(3))]


@scenario("torch.ops.aten.cos.default")
def forward_mode():
    with torch.autograd.forward_ad.dual_level():
        dual = torch.autograd.forward_ad.make_dual(torch.randn(3), torch.ones(3))
        return list(torch.autograd.forward_ad.unpack_dual(dual.sin()))


@scenario("torch.ops.aten.tanh_backward.default")
def batched_cotangents():
    return [torch.autograd.functional.jacobian(torch.tanh, torch.randn(3), vectorize=True)]


@scenario("torch.Tensor.add_")
def accumulated_gradients():
    weight = leaf(4)
    for scale in (1, 2):
        hidden = weight * scale
        (hidden.sin() + hidden.cos() + hidden).sum().backward()
    return [weight.grad]


@scenario("torch.nn.init.uniform_", "torch.Tensor.type")
def legacy_constructors():
    class Named:
        def __init__(self, *sizes):
            self.sizes = sizes

    class Mixed(torch.Tensor, Named):
        pass

    made = [nn.init.uniform_(kind(2, 3)) for kind in (torch.Tensor, torch.DoubleTensor)]
    return [*made, torch.LongTensor([2, 3]).type(torch.FloatTensor), torch.Tensor(Mixed(2, 1).sizes)]


@scenario("torch.randn", "torch.multinomial")
def own_generator():
    generator = torch.Generator().manual_seed(5)
    return [torch.randn(5, generator=generator), torch.multinomial(torch.ones(4), 2, generator=generator)]


@scenario("torch.Tensor.index_copy_", "torch.Tensor.scatter_")
def large_cache():
    cache, row = torch.arange(2.0**20).view(64, -1), torch.ones(2**14)
    for step in range(3):
        cache[step] = row
        cache.index_copy_(0, torch.tensor([step + 8]), row[None])
        cache[torch.tensor([step + 16])] = 2.0
        cache.scatter_(0, torch.tensor([[step + 24]]), 3.0)
    return [cache[5, ::2] + cache.T[::2, 8]]


def run(function):
    torch.manual_seed(0)
    results = function()
    with torch._C.DisableTorchFunction():
        return [result.detach().clone() for result in results], torch.get_rng_state()


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    path, results = tmp_path_factory.mktemp("capture") / "all.h5", {}
    with pytest.MonkeyPatch.context() as patch, golden.record(path, draws=2**16):
        for name, (function, *_) in SCENARIOS.items():
            patch.setenv("PYTEST_CURRENT_TEST", f"<{name}> (call)")
            results[name] = run(function)
    with golden.open(path) as recording:
        cases = list(recording)
    return results, cases, {result.id: result for result in golden.replay(path, keep=False, draws=2**16).results}


@pytest.mark.parametrize("name", SCENARIOS)
def test_recording_changes_no_bit_and_no_generator(recorded, name):
    torch.testing.assert_close(recorded[0][name], run(SCENARIOS[name][0]), rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("name", SCENARIOS)
def test_every_call_is_recorded_and_replays_identically(recorded, name):
    _, ops, gradients, skipped = SCENARIOS[name]
    cases = [case for case in recorded[1] if f"<{name}>" in case.id]
    others = {case.id: recorded[2][case.id].reason for case in cases if recorded[2][case.id].verdict != "identical"}

    assert set(ops) <= {case.call.op for case in cases}
    assert set(gradients) <= {
        case.call.name for case in cases if any("grad" in label for label in case.outcome.tensors)
    }
    assert len(others) == skipped, others
    assert {case.id for case in cases if recorded[2][case.id].failed} == {
        case.id for case in cases if case.outcome.skipped
    }


def test_the_cotangent_is_the_one_that_reached_the_call(tmp_path):
    x = leaf(3)
    with golden.record(tmp_path / "r.h5"):
        (x.sin() * torch.tensor([1.0, 2.0, 3.0])).sum().backward()

    with golden.open(tmp_path / "r.h5") as recording:
        case = next(case for case in recording if case.call.name == "sin")
        assert recording.array(case.call.backward[0].cotangents["out.0"]).tolist() == [1, 2, 3]
        assert recording.array(case.outcome.tensors["grad.0.0"]).tolist() == x.grad.tolist()


def test_writes_into_a_large_tensor_are_stored_by_their_region(tmp_path):
    cache = torch.randn(256, 2**14)
    with golden.record(tmp_path / "r.h5"):
        for step in range(4):
            cache[step] = cache[step + 1] * 2
            cache.index_fill_(0, torch.tensor([step + 100]), 1)

    assert (tmp_path / "r.h5").stat().st_size < cache.nbytes / 4


def test_unwritten_memory_is_the_same_in_every_recording(tmp_path):
    for name, garbage in (("a.h5", 1.0), ("b.h5", 2.0)):
        torch.full((1000,), garbage)
        with golden.record(tmp_path / name):
            buffer = torch.empty(1000)
            buffer[0] = 1
            nn.Embedding(10, 100, device="meta").to_empty(device="cpu").double()

    assert golden.diff(tmp_path / "a.h5", tmp_path / "b.h5", policy="exact").ok


def test_a_pool_thread_serves_a_later_recording(tmp_path):
    with ThreadPoolExecutor(1) as pool:
        for name in ("a.h5", "b.h5"):
            with golden.record(tmp_path / name):
                pool.submit(torch.ones, 1).result()

    assert golden.diff(tmp_path / "a.h5", tmp_path / "b.h5").counts["identical"] == 1


def test_a_reference_judges_the_result_that_the_program_got(tmp_path):
    gains = iter([7])
    tuned = golden.op(lambda x: x * next(gains, 2), reference=lambda x: x * 2, name="kernels.tuned")
    with golden.record(tmp_path / "r.h5"):
        tuned(torch.arange(3.0))

    assert [result.op for result in golden.diff(tmp_path / "r.h5", tmp_path / "r.h5").failures] == ["kernels.tuned"]


def test_a_failing_block_does_not_replace_a_golden(tmp_path):
    with golden.record(tmp_path / "r.h5"):
        torch.ones(1).exp()
    with pytest.raises(IndexError), golden.record(tmp_path / "r.h5", force=True):
        torch.ones(1)[3]

    with golden.open(tmp_path / "r.h5") as kept, golden.open(tmp_path / "r.failed.h5") as failed:
        assert kept.ids[-1].startswith("exp/") and "failed with status 1" in failed.header.notes[-1]


def test_warnings_point_at_the_program(tmp_path):
    with warnings.catch_warnings(record=True) as caught, golden.record(tmp_path / "r.h5"):
        warnings.simplefilter("always")
        torch.ones(1).std()
        F.softmax(torch.ones(2))

    assert [warning.filename for warning in caught] == [__file__] * 2


def test_metadata_reads_and_meta_tensors_are_not_cases(tmp_path):
    x = torch.ones(2, 3)
    with golden.record(tmp_path / "r.h5"), torch.no_grad():
        facts = x.shape, x.size(0), x.is_contiguous(), len(x), x.data_ptr(), x.type(), repr(x), x.tolist()
        torch.empty(3, device="meta").exp()
        with torch.device("meta"):
            nn.Linear(2, 2)
        x.neg()

    with golden.open(tmp_path / "r.h5") as recording:
        assert facts[0] == (2, 3) and [case.call.op for case in recording] == ["torch.Tensor.neg"]


def test_torch_is_left_as_it_was(tmp_path):
    def state():
        return (
            torch.compile,
            ["__call__" in vars(type(kind)) for kind in (torch.Tensor, torch.FloatTensor)],
            type(torch.overrides),
            threading.Thread._bootstrap_inner,
            torch._C._len_torch_function_stack(),
        )

    before = state()
    with pytest.raises(ZeroDivisionError), golden.record(tmp_path / "r.h5"):
        torch.ones(1)
        raise ZeroDivisionError

    with golden.open(tmp_path / "r.h5") as recording:
        assert state() == before and len(recording) == 1 and recording.header.status == 1
