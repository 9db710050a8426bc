import subprocess
import sys

import pytest

import golden

pytestmark = pytest.mark.slow

# Recording all of OpInfo takes long, so this suite is the real one on a few of its entries.
FEW = """
from golden_recorder.suites import database, opinfo

NAMES = {"exp", "where", "bitwise_and", "T", "nn.functional.embedding", "linalg.svd", "_foreach_add"}
everything = database.tables
database.tables = lambda: [[info for info in table if info.name in NAMES] for table in everything()]
cases = opinfo.cases
"""


def test_opinfo_records_real_ops_with_gradients_and_replays(golden_cli, write):
    golden_cli("record", "-o", "few.h5", "--suite", write("few.py", FEW), status=0)

    with golden.open("few.h5") as recording:
        cases = list(recording)
    exp = [case for case in cases if case.call.op == "torch.exp"]

    assert {case.call.name for case in cases} >= {
        "exp_",
        "where",
        "bitwise_and",
        "T",
        "embedding",
        "svd",
        "_foreach_add",
    }
    assert {case.call.tensors[0].dtype for case in exp} == {"float32", "float16", "bfloat16"}
    assert all("grad.0.0" in case.outcome.tensors for case in exp)
    assert not any(case.outcome.skipped or case.outcome.error for case in cases)
    golden_cli("replay", "few.h5", "--exact", status=0)


def test_opinfo_names_the_package_that_it_lacks():
    program = """
import sys, golden.errors
from golden_recorder.suites import opinfo
sys.modules["expecttest"] = None
try:
    next(opinfo.cases())
except golden.errors.GoldenError as error:
    print(error)
"""
    assert "pip install expecttest" in subprocess.check_output([sys.executable, "-c", program], text=True)
