"""The whole path, through the command line: a torch_npu test becomes a golden, and meets a faulty NPU."""

import json

import pytest

import golden

pytestmark = [pytest.mark.slow, pytest.mark.emulator]

OP_TEST = """
import numpy as np, torch, torch_npu
from torch_npu.testing.common_utils import create_common_tensor
from torch_npu.testing.testcase import TestCase, run_tests

class TestOps(TestCase):
    def test_ops(self):
        host, moved = create_common_tensor([np.float32, 29, (4, 8)], -1, 1)
        self.assertRtolEqual(host.tanh(), moved.tanh())
        moved.erfinv(), moved.erfinv(), moved.cos(), moved.sin(), moved.double()
        torch_npu.npu_swiglu(moved), moved.exponential_()  # they take no internal format, and this one was ignored
        moved.requires_grad_().sigmoid().sum().backward()

run_tests()
"""

FAULTS = """
import os, torch
state = {"warned": False, "spoilt": False}

def erfinv(x):
    if not state["warned"]:
        os.write(2, b"CAUTION: The operator 'aten::erfinv' is not supported and will fall back to run on the CPU.")
    state["warned"] = True
    return x.cpu().erfinv().npu()

def cos(x):
    state["spoilt"] = True
    raise RuntimeError("The Inner error is reported as above.")

def sin(x):  # after a launch error, a real NPU drops later launches
    return torch.zeros_like(x) if state["spoilt"] else x.cpu().sin().npu()

library = torch.library.Library("aten", "IMPL")
for kernel in (erfinv, cos, sin):
    library.impl(kernel.__name__, kernel, "PrivateUse1", allow_override=True)
"""


def test_an_op_test_becomes_a_golden_for_the_npu_and_the_cpu(golden_cli, tmp_path, monkeypatch):
    def not_identical(*options):
        golden_cli("replay", "ops.h5", "--jobs", "1", "--json", "report.json", *options, status=1)
        cases = json.loads((tmp_path / "report.json").read_text())["cases"]
        return sorted(
            (case["id"].partition("/")[0], case["verdict"]) for case in cases if case["verdict"] != "identical"
        )

    monkeypatch.chdir(tmp_path)
    (tmp_path / "test_ops.py").write_text(OP_TEST)
    (tmp_path / "faults.py").write_text(FAULTS)
    golden_cli("record", "-o", "ops.h5", "--emulate-npu", "test_ops.py")

    assert not_identical("--device", "cpu") == [
        ("double", "skipped"),
        ("exponential_", "equivalent"),
        ("npu_swiglu", "skipped"),
    ]
    assert not_identical("--emulate-npu", "--import", "faults.py") == [
        ("cos", "error"),
        ("double", "skipped"),
        ("erfinv", "skipped"),
        ("erfinv", "skipped"),
    ]


CAPTURING = """
import torch, torch_npu

x = torch.ones(3).npu()
torch.npu.is_current_stream_capturing = lambda: True
wait, torch.npu.synchronize = torch.npu.synchronize, lambda: print("the capture is spoilt")
x.exp(), torch.ones(3, device="npu"), torch.ones(3).npu()
torch.npu.is_current_stream_capturing, torch.npu.synchronize = lambda: False, wait
x.cos()
"""

REFUSING = """
import torch
from golden.suite import call, uniform

cases = lambda: [call(torch.cos, uniform(3)).raises(), call(torch.sin, uniform(3))]
"""


def test_nothing_waits_for_a_device_that_is_capturing_a_graph(golden_cli, write):
    assert not golden_cli("record", "-o", "g.h5", "--emulate-npu", write("graph.py", CAPTURING), status=0).stdout

    with golden.open("g.h5") as recording:
        skipped = [case.call.name for case in recording if "captured into" in (case.outcome.skipped or "")]
        assert skipped == ["exp", "ones", "npu"] and recording.case(len(recording) - 1).outcome.tensors


def test_a_fault_in_place_of_an_exception_is_skipped_and_spoils_no_other_case(write):
    suite, faults = write("refusing.py", REFUSING), write("faults.py", FAULTS)
    path = golden.record_suite("r.h5", suite, imports=[faults], emulated_chip="Ascend910B3")

    assert [result.verdict for result in golden.replay(path, device="cpu").results] == ["skipped", "identical"]
