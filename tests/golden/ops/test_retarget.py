import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from golden.errors import Unsupported
from golden.model.records import Backward, Call, Modes, Ref, Symbol, Tensor
from golden.ops.retarget import retarget

X, Y = Ref(0), Ref(1)


def on(kind, dtype="float32", **fields):
    return Tensor(dtype, (2, 2), device=kind, **fields)


def kinds(call):
    return [tensor.device for tensor in call.all_tensors()]


def test_inputs_cotangents_and_stand_ins_all_move():
    inner = Call("torch.bernoulli", (X,), tensors=(on("cpu"),))
    call = Call(
        "torch.bernoulli", (X,), tensors=(on("cpu"),), backward=(Backward({"out.0": on("cpu")}),), stand_in=inner
    )

    assert kinds(retarget(call, "cpu", "cuda:1")) == ["cuda"] * 3


def test_factories_in_a_cpu_recording_run_on_the_target():
    assert retarget(Call("torch.ones", (3,)), "cpu", "cuda:1").modes.default_device == "cuda"  # made current
    assert retarget(Call("torch.normal", (0, 1)), "cpu", "npu").kwargs == {"device": Symbol("device", "npu")}


def test_what_ran_on_the_cpu_beside_an_accelerator_stays_there():
    call = Call("torch.exp", (X,), tensors=(on("cpu"),))

    assert retarget(call, "npu", "cuda") == call


@pytest.mark.parametrize(
    "call",
    [
        Call("torch.Tensor.npu", (X,), {"device": None}, (on("cpu"),)),
        Call("torch.Tensor.npu", (X, 1), tensors=(on("cpu"),)),
        Call("torch.Tensor.to", (X, "npu:0"), tensors=(on("cpu"),)),
        Call("torch.Tensor.to", (X, 0), tensors=(on("cpu"),)),
        Call("torch.Tensor.to", (X, Symbol("device", "npu")), tensors=(on("cpu"),)),
    ],
)
def test_every_spelling_of_a_transfer_follows(call):
    moved = retarget(call, "npu", "cuda:1")

    assert (moved.op, moved.args, kinds(moved)) == ("torch.Tensor.to", (X, Symbol("device", "cuda:1")), ["cpu"])


def test_a_legacy_tensor_type_follows():
    moved = retarget(Call("torch.Tensor.type", (X, "torch.cuda.HalfTensor"), tensors=(on("cuda"),)), "cuda", "cpu")

    assert moved.args == (X, Symbol("device", "cpu"), Symbol("dtype", "float16"))


def test_text_that_only_looks_like_a_device_is_left_alone():
    assert retarget(Call("torch.einsum", ("cpu", X), tensors=(on("cpu"),)), "cpu", "npu").args == ("cpu", X)


def test_another_index_of_the_same_kind_is_used():
    moved = retarget(Call("torch.ones", (3,), {"device": "cuda:3"}), "cuda", "cuda:0")

    assert moved.kwargs == {"device": Symbol("device", "cuda:0")}


def test_a_format_cast_becomes_a_copy_elsewhere():
    call = Call("torch.ops.npu.npu_format_cast", (X, 29), tensors=(on("npu", npu_format=3),))
    moved = retarget(call, "npu", "cpu")

    assert (moved.op, moved.args, moved.tensors) == ("torch.clone", (X,), (on("cpu"),))


@pytest.mark.parametrize(("asked", "flags"), [(29, {"npu.internal_formats": True}), (2, {})])
def test_internal_formats_are_on_only_for_cases_that_ask(asked, flags):
    exp = Call("torch.exp", (X,), tensors=(on("npu", npu_format=asked),))
    cast = Call("torch.ops.npu.npu_format_cast", (X, asked), tensors=(on("npu"),))

    assert [retarget(call, "npu", "npu").modes.flags for call in (exp, cast)] == [flags, flags]


def test_autocast_follows_the_device():
    call = Call("torch.mm", (X, X), tensors=(on("cuda"),), modes=Modes(autocast={"cuda": "float16", "cpu": "bfloat16"}))

    assert retarget(call, "cuda", "cpu").modes.autocast == {"cpu": "float16"}


@pytest.mark.parametrize(
    ("op", "second", "expected"),
    [
        ("torch._pack_padded_sequence", "int64", "cpu"),
        ("torch.tensor_split", "int64", "cpu"),
        ("torch.gru", "int64", "cpu"),
        ("torch.gru", "float32", "npu"),
    ],
)
def test_arguments_that_torch_wants_on_the_cpu_stay(op, second, expected):
    call = Call(op, (X, Y), tensors=(on("cpu"), on("cpu", second)))

    assert kinds(retarget(call, "cpu", "npu")) == ["npu", expected]


@pytest.mark.parametrize(
    ("op", "source"),
    [("torch.ops.npu.npu_swiglu", "npu"), ("torch.cudnn_convolution", "cuda"), ("torch.mkldnn_max_pool2d", "cpu")],
)
def test_a_backends_own_op_runs_only_there(op, source):
    call = Call(op, (X,), tensors=(on(source),))

    assert retarget(call, source, source) == call
    with pytest.raises(Unsupported, match=f"only on {source}"):
        retarget(call, source, "xpu")


@settings(derandomize=True, max_examples=50)
@given(st.lists(st.sampled_from(["cpu", "npu"]), min_size=1, max_size=4), st.booleans())
def test_moving_between_accelerators_and_back_changes_nothing(places, names_device):
    kwargs = {"device": Symbol("device", "npu")} if names_device else {}
    call = Call("torch.cat", tuple(map(Ref, range(len(places)))), kwargs, tuple(map(on, places)))
    there = retarget(call, "npu", "cuda")

    assert "npu" not in repr(there).replace("npu_format", "")
    assert retarget(there, "cuda", "npu") == call
