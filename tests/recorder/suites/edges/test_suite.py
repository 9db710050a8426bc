"""A few ops of the real suite, through the real command."""

import json
import re

import pytest

import golden

pytestmark = pytest.mark.slow

SELECTION = "log1p/ and not foreach or topk or addmv/"

# Each fault needs one kind of hard input.
FAULTS = """
import torch

library = torch.library.Library("aten", "IMPL")

def log1p(x):
    y = torch.log1p(x, out=torch.empty_like(x + 0.0))
    return y.masked_fill(x > 1e30, torch.inf) if x.dtype == torch.float32 else y

def topk(x, k, dim=-1, largest=True, sorted=True):
    if x.ndim and x.shape[dim] > 2**16 > k:
        x = x.narrow(dim, 0, 2**16)
    return tuple(torch.topk(x, k, dim, largest, sorted, out=(x.new_empty(0), x.new_empty(0, dtype=torch.int64))))

def addmv(x, matrix, vector, *, beta=1, alpha=1):
    if vector.stride(0) > 1:
        vector = vector.as_strided(vector.shape, [1])
    return torch.addmv(x, matrix, vector, beta=beta, alpha=alpha, out=x.new_empty(0))

for kernel in log1p, topk, addmv:
    library.impl(kernel.__name__, kernel, "CPU")
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory, golden_cli):
    folder = tmp_path_factory.mktemp("edges")
    golden_cli("record", "-o", "edges.h5", "--suite", "edges", "-k", SELECTION, cwd=folder, status=0)
    (folder / "faults.py").write_text(FAULTS)
    return folder


def test_an_op_gets_every_kind_of_variation_and_its_id_names_it(folder):
    with golden.open(folder / "edges.h5") as recording:
        words = {word for name in recording.ids if name.startswith("addmv/") for word in re.split("[/+]", name)}
        cases = list(recording)

    assert {case.call.name for case in cases} == {"log1p", "topk", "addmv"}
    assert words >= {"arg1-transposed", "arg2-offset", "out-sliced", "cotangent-expanded", "arg0-nan", "limits"}
    assert words >= {"size-0", "size-1031", "size-70001", "size-530003", "deterministic", "ties", "subnormal"}
    assert words >= {"arg1-single", "cotangent-nan"}
    assert {case.call.tensors[0].dtype for case in cases} >= {"bfloat16", "int8", "bool", "complex64"}
    assert not any(case.outcome.error or case.outcome.references for case in cases)
    # Some of torch's error samples ask for a dtype that has no kernel, which is a skip and no refusal to demand.
    skipped = [case for case in cases if case.outcome.skipped]
    assert all("/error/" in case.id and "NotImplementedError" in case.outcome.skipped for case in skipped)
    assert all(bool(case.outcome.raised or case.outcome.skipped) == ("/error/" in case.id) for case in cases)


def test_a_matrix_gets_long_rows_and_long_columns_with_nan_in_them(folder):
    with golden.open(folder / "edges.h5") as recording:
        calls = [recording[name].call for name in recording.ids if name.startswith("topk/size-1031+nan/")]

    found = {(call.tensors[0].shape.index(1031), call.args[2]) for call in calls if len(call.tensors[0].shape) == 2}
    assert found == {(0, 0), (0, -1), (1, 0), (1, -1)}


def test_no_cotangent_is_made_from_the_seed_of_an_argument(folder):
    with golden.open(folder / "edges.h5") as recording:
        for case in recording:
            cotangents = [tensor for backward in case.call.backward for tensor in backward.cotangents.values()]
            seeds = [
                {tensor.recipe.seed for tensor in side if tensor.recipe} for side in (cotangents, case.call.tensors)
            ]
            assert not seeds[0] & seeds[1]


def test_it_is_small_and_replays_bit_for_bit(folder, golden_cli):
    golden_cli("replay", "edges.h5", "--exact", cwd=folder, status=0)

    assert (folder / "edges.h5").stat().st_size < 3e6


def test_it_finds_faults_that_only_hard_inputs_show_and_names_their_triggers(folder, golden_cli):
    options = "--tolerant", "--import", "faults.py", "--json", "report.json"
    text = golden_cli("replay", "edges.h5", *options, cwd=folder, status=1).stdout
    cases = json.loads((folder / "report.json").read_text())["cases"]

    assert {case["op"] for case in cases if case["verdict"] == "different"} == {
        "torch.log1p",
        "torch.topk",
        "torch.addmv",
    }
    assert "where argument 2 is strided" in text


def test_an_ops_cases_depend_neither_on_the_selection_nor_on_the_kernels_under_test(folder, golden_cli):
    (folder / "refusing.py").write_text(FAULTS.replace("x = x.narrow(dim, 0, 2**16)", "raise RuntimeError"))
    golden_cli("record", "-o", "one.h5", "--suite", "edges", "-k", "topk", "--import", "refusing.py", cwd=folder)

    with golden.open(folder / "edges.h5") as all_three, golden.open(folder / "one.h5") as one:
        assert [(case.id, case.call.tensors) for case in all_three if case.call.name == "topk"] == [
            (case.id, case.call.tensors) for case in one
        ]
        assert any(case.outcome.raised and "/size-70001/" in case.id for case in one)
