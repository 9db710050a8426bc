import copy
import io
import random
import unittest

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch.overrides import TorchFunctionMode

from golden.errors import GoldenError
from golden_replay.emulator import install

pytestmark = pytest.mark.usefixtures("emulated_npu")


class Seen(TorchFunctionMode):
    def __init__(self):
        self.names = []

    def __torch_function__(self, func, types, args=(), kwargs=None):
        self.names.append(func.__name__)
        return func(*args, **(kwargs or {}))


def test_any_chain_of_views_and_writes_leaves_the_cpus_bits():
    steps = [
        lambda x: x.transpose(0, -1),
        lambda x: x[..., ::2],
        lambda x: x.unsqueeze(1),
        lambda x: x.reshape(-1, 1),
        lambda x: x.mul_(1.5),
        lambda x: x.copysign_(-1),
        lambda x: torch.tanh(x, out=x),
        lambda x: x.logsumexp(0, keepdim=True),
        lambda x: x.masked_fill_(x > 0, 2),
    ]
    for seed in range(50):
        torch.manual_seed(seed)
        base = torch.randn(4, 6)
        moved = base.npu()
        ours, theirs = base, moved
        for step in random.Random(seed).choices(steps, k=6):
            ours, theirs = step(ours), step(theirs)

        assert theirs.is_npu and theirs.stride() == ours.stride()
        assert torch.equal(theirs.cpu(), ours) and torch.equal(moved.cpu(), base)


def test_an_out_tensor_is_resized_and_returned():
    out = torch.empty(0, device="npu")

    assert torch.add(torch.ones(300, device="npu"), 1, out=out) is out
    assert out.tolist() == [2] * 300


def test_lazy_conjugation_survives():
    assert torch.tensor([1 + 2j]).npu().conj().cpu().item() == 1 - 2j


def test_tensors_can_be_copied_saved_and_loaded():
    original, file = torch.arange(3.0).npu(), io.BytesIO()
    torch.save(original, file)
    copies = copy.deepcopy(original), torch.load(io.BytesIO(file.getvalue()))
    original.zero_()

    assert [(each.device.type, each.tolist()) for each in copies] == [("npu", [0, 1, 2])] * 2


def test_a_parameter_keeps_its_identity_when_it_moves():
    layer = torch.nn.Linear(2, 2)
    weight, before = layer.weight, layer.weight.tolist()
    layer.npu()(torch.ones(2).npu()).sum().backward()

    assert layer.weight is weight and weight.grad.is_npu
    assert layer.cpu().weight.tolist() == before


def test_mixing_devices_fails_as_on_hardware():
    with pytest.raises(RuntimeError, match="same device"):
        torch.ones(2).npu() + torch.ones(2)
    with pytest.raises(RuntimeError, match="no npu:1"):
        torch.ones(2).to("npu:1")


@pytest.mark.parametrize("layer", ["LSTM", "GRU", "RNN"])
def test_recurrent_layers_match_the_cpu_forward_and_backward(layer):
    def run(module, x):
        output = module(x)[0]
        return [output, *torch.autograd.grad(output.square().sum(), list(module.parameters()))]

    module, x = getattr(torch.nn, layer)(3, 4), torch.randn(5, 2, 3)

    torch.testing.assert_close(run(copy.deepcopy(module).npu(), x.npu()), run(module, x), check_device=False)


def test_autocast_lowers_products_and_keeps_reductions_wide():
    x = torch.ones(2, 2, device="npu")
    with torch.autocast("npu", torch.bfloat16):
        product = x @ x
        dtypes = product.dtype, product.softmax(0).dtype, (x.cpu() @ x.cpu()).dtype

    assert dtypes == (torch.bfloat16, torch.float32, torch.float32)


def test_halves_work_where_the_cpu_has_no_kernel():
    x = torch.randn(1, 1, 4, 4, 4).half()

    assert torch.equal(F.avg_pool3d(x.npu(), 2).cpu(), F.avg_pool3d(x.float(), 2).half())


def test_halves_round_once_in_place():
    x, y = torch.randn(2, 1000).bfloat16()
    moved = x.npu()
    torch._foreach_add_([moved], [y.npu()], alpha=5.0)

    assert torch.equal(moved.cpu(), x.float().add(y.float(), alpha=5.0).bfloat16())


def test_the_device_has_its_own_repeatable_stream():
    torch.manual_seed(1)
    first, on_cpu = torch.rand(8, device="npu").cpu(), torch.rand(8)
    torch.manual_seed(1)

    assert torch.equal(torch.rand(8), on_cpu) and not torch.equal(first, on_cpu)
    assert torch.equal(torch.rand(8, device="npu").cpu(), first)


def test_a_generator_can_live_on_the_device():
    first, second = (torch.Generator("npu").manual_seed(3) for _ in range(2))

    assert first.device.type == "npu" and isinstance(torch.default_generator, torch.Generator)
    assert torch.equal(*(torch.rand(4, device="npu", generator=each) for each in (first, second)))


@pytest.mark.parametrize(
    ("allow", "shape", "asked", "given"),
    [
        (False, (2, 2), 29, 2),
        (True, (2, 2), 29, 29),
        (True, (2,), 29, 2),
        (False, (1, 2, 2, 2), 3, 0),
        (False, (2,), 0, 0),
    ],
)
def test_format_casts_follow_torch_npus_rules(allow, shape, asked, given):
    import torch_npu

    torch.npu.config.allow_internal_format = allow
    cast = torch_npu.npu_format_cast(torch.ones(shape).npu(), asked)
    torch.npu.config.allow_internal_format = False

    assert torch_npu.get_npu_format(cast) == given


def test_a_mode_sees_the_programs_calls_and_none_of_the_emulators():
    import torch_npu
    from torch_npu.testing.testcase import TestCase

    x = torch.ones(2, 2)
    with Seen() as seen:
        y = torch_npu.npu_silu(torch_npu.npu_format_cast(x.npu(), 29)).exp()
        TestCase().assertRtolEqual(y, y)
        TestCase().assertEqual(y, y)

    assert seen.names == ["npu", "npu_format_cast", "npu_silu", "exp"]


def test_a_missing_custom_op_says_where_to_record_it():
    import torch_npu

    with pytest.raises(AttributeError, match="real NPU"):
        torch_npu.npu_nms_rotated  # noqa: B018


@pytest.mark.parametrize(
    ("method", "x", "y"),
    [
        ("assertRtolEqual", np.ones(9), np.ones(9) * 1.001),
        ("assertRtolEqual", np.ones(9), np.ones(9, np.float32)),
        ("assertRtolEqual", np.ones(9), np.ones(8)),
        ("assertRtolEqual", np.array([np.nan]), np.array([1.0])),
        ("assertRtolEqual", np.array([np.inf]), np.array([1.0])),
        ("assertRtolEqual", np.array([True]), np.array([False])),
        ("assertEqual", [np.ones(2)], [np.ones(2) + 1e-3]),
        ("assertEqual", {"a": 1}, {"a": 2}),
        ("assertNotEqual", np.ones(2), np.ones(2)),
    ],
)
def test_the_harness_rejects_a_mismatch(method, x, y):
    from torch_npu.testing.testcase import TestCase

    with pytest.raises(AssertionError):
        getattr(TestCase(), method)(x, y)


def test_an_op_test_in_torch_npus_style_runs():
    from torch_npu.testing.common_utils import SupportedDevices, create_common_tensor
    from torch_npu.testing.decorator import Dtypes, instantiate_tests
    from torch_npu.testing.testcase import TestCase

    @instantiate_tests
    class Tanh(TestCase):
        @SupportedDevices(["Ascend910B"])
        @Dtypes(torch.float16, torch.float32)
        def test_values(self, dtype):
            host, moved = create_common_tensor([np.float32, 3, (2, 3)], -1, 1)
            self.assertRtolEqual(host.tanh().to(dtype), moved.to(dtype).tanh())

        @SupportedDevices(["Ascend310P"])
        def test_other_chip(self):
            self.fail()

    result = unittest.defaultTestLoader.loadTestsFromTestCase(Tanh).run(unittest.TestResult())

    assert (result.testsRun, len(result.skipped), result.errors + result.failures) == (3, 1, [])


def test_another_chip_can_be_chosen():
    install("Ascend310P3")
    chip = torch.npu.get_device_name(0), torch.npu.utils.is_support_inf_nan()
    install()

    assert chip == ("Ascend310P3", False)
    with pytest.raises(GoldenError, match="not the name of an Ascend chip"):
        install("H100")
