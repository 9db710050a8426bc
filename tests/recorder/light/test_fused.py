"""Without a GPU, `TRITON_INTERPRET=1` runs these on Triton's interpreter."""

import os

import numpy as np
import pytest
import torch

from golden.model.sketches import PIECE, sketch_of
from golden_recorder.light.self_test import passes_self_test, reducer_for
from golden_replay.devices import device_named

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
if DEVICE == "cpu" and not os.environ.get("TRITON_INTERPRET"):
    pytest.skip("needs a CUDA GPU", allow_module_level=True)
fused = pytest.importorskip("golden_recorder.light.fused")

DTYPES = torch.float32, torch.float16, torch.bfloat16
CHANGES = {
    "plain": lambda x: x,
    "loud": lambda x: x * 3000,
    "zeros": torch.zeros_like,
    "nan and inf": lambda x: x.masked_fill(x > 2, torch.nan).masked_fill(x < -2, -torch.inf),
    "mask": lambda x: x.masked_fill(x < 0, torch.finfo(x.dtype).min),
    "mild mask in its second half": lambda x: x.masked_fill(torch.arange(len(x)) > len(x) // 2, -1e4),
    "mild mask beside a large value": lambda x: torch.cat([x.new_tensor([600]), x.masked_fill(x < 0, -1e4)]),
}


@pytest.fixture(scope="module")
def reducer():
    return fused.FusedReducer(device_named(DEVICE))


def sketched(reducer, *tensors):
    started = [reducer.start(tensor) for tensor in tensors]
    reducer.fetch()
    return [pending.sketch for pending in started]


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("size", [1, 40, 4096, 2 * PIECE + 3 * PIECE // 2 + 1])
@pytest.mark.parametrize("dtype", DTYPES)
def test_the_kernel_gives_the_sketches_that_the_host_does(reducer, dtype, size, change):
    tensor = CHANGES[change](torch.randn(size, generator=torch.Generator().manual_seed(size)).to(dtype))
    misaligned = torch.cat([tensor[:1], tensor]).to(DEVICE)[1:]

    found, again = sketched(reducer, tensor.to(DEVICE), misaligned)

    right = sketch_of(tensor.view(torch.uint8).numpy(), found.dtype)
    assert found.digest == again.digest
    for each in (found, again):
        assert (each.wild, each.nans, each.infs, each.lows) == (right.wild, right.nans, right.infs, right.lows)
        assert (each.size, each.norm) == (right.size, pytest.approx(right.norm, rel=1e-4))
        assert np.linalg.norm(each.numbers - right.numbers) <= 2e-6 * right.norm


@pytest.mark.parametrize("dtype", DTYPES)
def test_the_digest_notices_one_bit_two_signs_and_a_swap(reducer, dtype):
    tensor = torch.linspace(0, 3, 20_000).to(DEVICE, dtype)
    changed = [tensor.clone() for _ in range(4)]
    changed[0].view(torch.int16)[-2] ^= 1
    changed[1][[5000, 9000]] *= -1
    changed[2][[61, 61 * 300]] = tensor[[61 * 300, 61]]
    changed[3][0] = -0.0

    assert len({sketch.digest for sketch in sketched(reducer, tensor, *changed)}) == 5


def test_more_tensors_than_slots_keep_their_own_sketches(monkeypatch):
    monkeypatch.setattr(fused, "_SLOTS", 3)
    tensors = [torch.full((4,), float(number), device=DEVICE) for number in range(8)]

    found = sketched(fused.FusedReducer(device_named(DEVICE)), *tensors)

    assert [sketch.norm for sketch in found] == [2 * number for number in range(8)]


def test_a_gpu_gets_the_kernel(reducer):
    assert passes_self_test(reducer)
    assert isinstance(reducer_for(device_named(DEVICE)), fused.FusedReducer) == (DEVICE == "cuda")
