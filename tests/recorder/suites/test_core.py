from pathlib import Path

import golden
from golden.store.journal import Journal
from golden_recorder.suites.plan import plan

SHIPPED = Path(__file__).parents[3] / "data" / "core.h5"
FROM_A_GPU = SHIPPED.with_name("core.h100.h5")

# Faults of the kinds that real backends have had, each in a kernel that is otherwise right.
FAULTS = """
import torch

library = torch.library.Library("aten", "IMPL")

def wraps_at_16_bits(x):
    y = torch.exp(x, out=torch.empty_like(x))
    if x.dtype != torch.float64 and x.dim() == 1 and len(x) > 2**16:
        y[2**16 :] = y[: len(x) - 2**16].clone()
    return y

def drops_the_tail(x, dim, keepdim=False):
    if x.dtype != torch.float64 and x.dim() == 2 and dim == [1] and x.shape[1] > 2**16:
        x = x[:, :-1]
    return torch.logsumexp(x, dim, keepdim, out=x.new_empty(0))

library.impl("exp", wraps_at_16_bits, "CPU")
library.impl("logsumexp", drops_the_tail, "CPU")
"""


def test_the_shipped_recording_is_of_the_present_suite(tmp_path):
    with golden.open(SHIPPED) as recording:
        assert recording.ids == [case.id for case in plan("core", Journal(tmp_path / "plan"))]
        assert not any(case.outcome.skipped or case.outcome.error for case in recording)


def test_the_shipped_recording_passes_with_scalar_kernels(golden_cli, tmp_path):
    scalar = {"ATEN_CPU_CAPABILITY": "default"}
    done = golden_cli("replay", SHIPPED, "--tolerant", "-o", tmp_path / "new.h5", env=scalar, status=0)

    assert "identical" in done.stdout


def test_faults_past_16_bits_of_index_are_caught_in_every_dtype(write):
    report = golden.replay(SHIPPED, select="65573", policy="tolerant", imports=write("faults.py", FAULTS), keep=False)
    caught = {(result.op, result.id.partition("float")[2][:2], "bfloat" in result.id) for result in report.failures}

    assert len(caught) == 6 and {result.verdict for result in report.failures} == {"different"}


def test_a_real_gpu_differs_only_where_it_distorts_16_bit_weights():
    report = golden.diff(FROM_A_GPU, SHIPPED)

    assert [(result.id, result.verdict) for result in report.results if result.failed] == [
        (f"multinomial/{dtype}-4099/4099/True", "different") for dtype in ("float16", "bfloat16")
    ]
    assert report.counts["equivalent"] > 200 and report.counts["skipped"] == 4
