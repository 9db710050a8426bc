"""`golden check` over the real torch_npu."""

import json

SUITE = """
import torch
from golden.suite import bell, call

def cases():
    yield call(torch.exp, bell((4, 9), torch.float16, layout="transposed", grad=True))
    yield call(torch.matmul, bell((8, 16)), bell((16, 8)))
    yield call(torch.add, bell(9, torch.int32, std=9), 3)
    yield call(torch.tanh, bell(9))
"""
# Only the NPU's kernel is wrong.
FAULT = """
import torch
import torch_npu

library = torch.library.Library("aten", "IMPL")
library.impl("tanh", lambda x: torch.tanh(x, out=torch.empty_like(x)) * 1.01, "PrivateUse1")
"""


def test_check_fails_only_the_npus_wrong_kernel_and_keeps_the_right_answer(npu):
    (npu.folder / "suite.py").write_text(SUITE)
    (npu.folder / "fault.py").write_text(FAULT)
    npu.golden("check", "--suite", "suite.py", "--device", "npu", "--import", "fault.py", "--json", "r.json", status=1)
    cases = json.loads((npu.folder / "r.json").read_text())["cases"]
    assert [(case["oracle"], case["failed"]) for case in cases] == [
        ("float64", False),
        ("float64", False),
        ("cpu", False),
        ("float64", True),
    ]
    assert npu.replay("suite.failures.h5")["ok"]
