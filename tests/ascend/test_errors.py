import pytest

import golden

SUITE = """
import torch
from golden.suite import call, uniform

def cases():
    for op in (torch.tanh, torch.sigmoid, torch.special.i1, torch.floor, torch.cos, torch.sin, torch.sqrt, torch.exp):
        yield call(op, uniform(8, torch.float32, 0, 1))
    yield call(torch.logsumexp, uniform((2, 3)), [0, 0]).raises()
    yield call(torch.exp, uniform((2, 3, 5, 4, 19), npu_format=3))
"""
ERRORS = "Tanh:refuse,Sigmoid:dtype,Floor:plan,Cos:launch,Sqrt:stream"
# Each would hide a fallback or the kind of an error, if it reached a worker.
QUIET = {"TORCH_NPU_DISABLED_WARNING": "1", "TORCH_NPU_WARNING_DISABLE": "1", "TORCH_NPU_COMPACT_ERROR_OUTPUT": "1"}


@pytest.fixture(scope="module")
def results(npu, cpu):
    (cpu.folder / "suite.py").write_text(SUITE)
    cpu.golden("record", "-o", "suite.h5", "--suite", "suite.py", "--jobs", "1")
    report = npu.replay("suite.h5", "--device", "npu:1", "-o", "new.h5", status=1, STANDIN_ERRORS=ERRORS, **QUIET)
    return {case["id"].removesuffix("/float32-8"): (case["verdict"], case["reason"]) for case in report["cases"]}


@pytest.mark.parametrize(
    ("op", "verdict", "reason"),
    [
        ("tanh", "error", "it now raises RuntimeError"),
        ("sigmoid", "error", "not implemented here"),
        ("i1", "skipped", "fell back to the CPU"),
        ("floor", "error", "device error"),
        ("cos", "error", "device error"),
        ("sqrt", "error", "device error"),
    ],
)
def test_each_kind_of_error_is_told_from_the_others(results, op, verdict, reason):
    assert results[op][0] == verdict and reason in results[op][1]


def test_the_case_after_a_fault_gets_a_sound_device(results):
    assert results["sin"][0] == results["exp"][0] == "identical"


def test_a_refusal_passes_where_the_recording_raised(results):
    assert results["logsumexp/float32-2x3/0+0"][0] == "equivalent"


def test_a_format_with_no_room_for_a_shape_is_left_out_with_a_note(npu, results):
    with golden.open(npu.folder / "new.h5") as new:
        outcome = new["exp/float32-2x3x5x4x19-format3"].outcome

    assert outcome.tensors and outcome.notes == ("NC1HWC0 was not exercised: the NPU used NCDHW",)


def test_a_fault_in_a_program_is_never_its_expected_exception_even_in_compact_words(npu):
    npu.record("faults.h5", "faults.py", status=None, STANDIN_ERRORS="Sqrt:stream", **QUIET)
    with golden.open(npu.folder / "faults.h5") as recording:
        outcomes = {case.call.name: case.outcome for case in recording}

    assert outcomes["cos"].tensors and not any(outcome.raised for outcome in outcomes.values())
    assert outcomes["sqrt"].skipped.startswith("device error")
