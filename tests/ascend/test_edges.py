"""A part of the edges suite over the real torch_npu."""

import pytest

import golden

# The stand-in has kernels for few ops, and a real chip lacks the rarer dtypes.
SELECTION = "sigmoid/ and not (hard or log or foreach or complex or float8 or uint or float64 or 530003)"

FAULT = """
import torch
import torch_npu

def sigmoid(x):
    x = x.as_strided(x.shape, x.stride(), 0)
    return torch.sigmoid(x, out=torch.empty(x.shape, dtype=(x * 1.0).dtype, device=x.device))

library = torch.library.Library("aten", "IMPL")
library.impl("sigmoid", sigmoid, "PrivateUse1")
"""


@pytest.fixture(scope="module")
def recorded(npu):
    npu.golden("record", "-o", "edges.h5", "--suite", "edges", "-k", SELECTION, "--device", "npu")
    with golden.open(npu.folder / "edges.h5") as recording:
        return list(recording)


def test_what_is_recorded_on_the_npu_passes_on_the_cpu(recorded, cpu):
    assert len(recorded) > 80 and not any(case.outcome.skipped for case in recorded)
    assert {tensor.device for case in recorded for tensor in case.outcome.tensors.values()} == {"npu"}
    assert cpu.replay("edges.h5", "--device", "cpu")["ok"]


def test_a_kernel_that_ignores_the_storage_offset_is_found(recorded, npu):
    (npu.folder / "fault.py").write_text(FAULT)
    report = npu.replay("edges.h5", "--tolerant", "--import", "fault.py", status=1)

    assert any("/arg0-offset/" in case["id"] for case in report["cases"] if case["verdict"] == "different")
