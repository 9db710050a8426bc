"""`golden check` from the command line: a suite, a recording and a program, and the failures that it keeps."""

import json
import subprocess
import sys

import pytest

import golden

PROGRAM = """
import sys
import torch

library = torch.library.Library("aten", "IMPL")
if "faulty" in sys.argv:  # only this process has the fault, and only for large values
    library.impl("log1p", lambda x: torch.log(1 + x).masked_fill(x > 1e30, float("inf")), "CPU")
model = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.LayerNorm(8), torch.nn.Dropout(0.1)).bfloat16()
optimizer = torch.optim.AdamW(model.parameters())
data = torch.linspace(-1, 1, 400 * 8).view(400, 8).bfloat16()
for step in range(int(sys.argv[1])):
    model(data[step : step + 4]).square().mean().backward()
    optimizer.step()
    torch.ones(step + 1).cumsum(0)
    torch.full((4,), 1e31 if step == 20 else 1.0).log1p()
"""

# It multiplies in pieces, and rounds each piece's sum.
ROUNDED_SUMS = """
import torch

def mm(left, right):
    pieces = zip(left.split(128, 1), right.split(128))
    return sum(torch.bmm(one[None], other[None])[0] for one, other in pieces)

library = torch.library.Library("aten", "IMPL")
library.impl("mm", mm, "CPU")
"""
CRASH = """
import os
import torch

library = torch.library.Library("aten", "IMPL")
library.impl("cos", lambda x: os.abort(), "CPU")
"""
SUITE = "import torch\nfrom golden.suite import bell, call\ndef cases(): return "


def read(path):
    return json.loads(path.read_text())


def failures(report):
    return {case["id"]: case for case in report["cases"] if case["failed"]}


@pytest.fixture(scope="module")
def checked(faulty_run, golden_cli, tmp_path_factory):
    """A folder in which the small suite has been checked under its faults."""
    folder = tmp_path_factory.mktemp("checked")
    reports = "--json", "r.json", "--html", "r.html", "--markdown", "r.md", "--junit", "r.xml"
    faults = "--import", faulty_run / "faults.py"
    done = golden_cli("check", "--suite", faulty_run / "suite.py", *faults, *reports, cwd=folder, status=1)
    (folder / "check.txt").write_text(done.stdout)
    return folder


def test_a_suite_fails_where_the_kernels_are_wrong(checked):
    verdicts = {case_id: case["verdict"] for case_id, case in failures(read(checked / "r.json")).items()}
    wrong = {f"{op}/{dtype}-4x9": "different" for op in ("exp", "tanh") for dtype in ("float32", "float16")}
    assert verdicts == wrong | {"sin/float32-5": "error"}


def test_every_report_has_the_table_of_support(checked):
    support = {(row["op"], row["dtype"]): row for row in read(checked / "r.json")["support"]}
    assert support["exp", "float16"]["status"] == "differs"
    assert support["exp", "float16"]["steps"] == pytest.approx(10.2, rel=0.1)  # 1% in steps of 2^-10
    assert support["cos", "float32"]["status"] == "passes" and 0 < support["cos", "float32"]["steps"] < 2
    for name in ("check.txt", "r.md", "r.html"):
        assert "differs (8.4e+04)" in (checked / name).read_text()


def test_the_kept_failures_hold_the_right_answers(checked, faulty_run, golden_cli):
    kept = checked / "suite.failures.h5"
    with golden.open(kept) as recording:
        assert set(recording.ids) == set(failures(read(checked / "r.json")))
    golden_cli("show", kept, "exp/float32-4x9", status=0)
    assert golden.replay(kept, select="exp or tanh", keep=False).ok
    assert len(golden.replay(kept, imports=faulty_run / "faults.py", keep=False).failures) == 5


def test_a_kept_failure_has_a_reproducer(checked, faulty_run, tmp_path):
    script = golden.repro(checked / "suite.failures.h5", "exp/float32-4x9", folder=tmp_path)
    faults = f"faults = runpy.run_path({str(faulty_run / 'faults.py')!r})"
    code = f"import runpy; {faults}; runpy.run_path({str(script)!r}, run_name='__main__')"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.returncode == 1 and "Traceback" not in done.stderr, done.stdout + done.stderr


def test_a_recording_is_run_again_under_rules_and_in_shards(project, golden_cli):
    (project / "golden.toml").write_text('[[known]]\nop = "exp"\nmax_error = 0.1\nreason = "It is being fixed."\n')
    options = "--import", "faults.py", "-k", "exp/ or cos", "--shard", "1/2", "--json", "r.json"
    golden_cli("check", "good.h5", *options, status=0)
    cases = read(project / "r.json")["cases"]
    assert 0 < len(cases) < 3 and cases[0]["excuse"] == "It is being fixed."
    assert not list(project.glob("*.failures.h5"))


def test_a_crash_costs_one_case(write):
    write("crash.py", CRASH)
    write("suite.py", SUITE + "[call(op, bell(3)) for op in (torch.cos, torch.sin)]")
    report = golden.check(suite="suite.py", imports="crash.py")
    assert [(result.op, result.failed) for result in report.results] == [("torch.cos", True), ("torch.sin", False)]


@pytest.mark.slow
def test_a_program_gives_no_more_cases_as_it_runs_longer(write):
    write("train.py", PROGRAM)
    short, long = (golden.check(["train.py", steps]) for steps in ("40", "63"))
    assert short.ok and long.ok, str(short)
    assert len(long.results) == len(short.results) and long.repeats > short.repeats
    assert "held only to their own kernel" in str(short).splitlines()[-1]


def test_a_programs_own_results_are_judged_and_so_is_the_first_repeat_that_makes_an_inf(write, golden_cli, tmp_path):
    write("train.py", PROGRAM)
    golden_cli("check", "--op", "log1p", "--json", "r.json", "-o", "kept.h5", "train.py", 30, "faulty", status=1)
    (case,) = failures(read(tmp_path / "r.json")).values()
    assert case["symptom"] == "nonfinite" and case["commands"]["repro"].startswith("golden repro kept.h5 log1p/")


def test_a_precision_that_an_imported_backend_lowers_widens_no_tolerance(write):
    backend = """
        import torch

        def mm(left, right):
            if left.dtype == torch.float32:
                left, right = left.bfloat16().float(), right.bfloat16().float()
            return torch.mm(left, right, out=left.new_empty(0))

        torch.set_float32_matmul_precision("medium")
        library = torch.library.Library("aten", "IMPL")
        library.impl("mm", mm, "CPU")
        """
    program = write("product.py", "import torch\nx = torch.linspace(-1, 2, 1024).view(32, 32)\ntorch.mm(x, x)")
    assert [result.op for result in golden.check(program, imports=write("backend.py", backend)).failures] == [
        "torch.mm"
    ]


def test_a_program_that_fails_fails_its_check(write):
    report = golden.check(write("dies.py", "import torch\ntorch.ones(3).exp()\nraise SystemExit(3)"))
    assert not report.failures and report.problems == ["dies.py failed with status 3, so it may have stopped early."]


@pytest.mark.emulator
def test_torchs_own_bug_fails_no_other_device(write):
    write(
        "suite.py",
        """
        import torch
        from golden.suite import bell, call

        @torch.library.custom_op("checked::twice", mutates_args=())
        def twice(x: torch.Tensor) -> torch.Tensor:
            return x + x

        twice.register_autograd(lambda ctx, cotangent: 3 * cotangent)

        def cases():
            yield call(torch.ops.checked.twice, bell(5, grad=True))
            yield call(torch.mul, bell(5, "int32", std=9), 3)
        """,
    )
    shared, integers = golden.check(suite="suite.py", emulated_chip="Ascend910B3").results
    assert not shared.failed and shared.verdict == "skipped" and "torch's own bug" in shared.reason
    assert integers.verdict == "identical" and integers.oracle.name == "CPU"


def test_replay_and_diff_give_the_ratios_and_gate_on_them_only_when_asked(write, golden_cli, tmp_path):
    write("rounded.py", ROUNDED_SUMS)
    write("suite.py", SUITE + "[call(torch.mm, bell((64, 1024), 'bfloat16'), bell((1024, 64), 'bfloat16'))]")
    golden.record_suite("good.h5", "suite.py")
    assert golden.replay("good.h5", output="new.h5", imports="rounded.py", policy="tolerant", json="r.json").ok
    (errors,) = read(tmp_path / "r.json")["cases"][0]["errors"].values()
    assert errors["ratios"]["rms"] > 2 and abs(errors["bias"]) < 1e-3
    assert "L0 allows" in golden_cli("diff", "good.h5", "new.h5", "--tolerant", "--accuracy", "L0", status=1).stdout


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ([], "Say what to check"),
        (["--suite", "core", "good.h5"], "Say what to check"),
        (["--suite", "core", "--op", "exp"], "filters are for programs"),
        (["good.h5", "other.h5"], "takes no arguments"),
        (["good.h5", "-o", "good.h5"], "also an input"),
        (["--suite", "core", "-o", "good.h5"], "--force"),
        (["absent.py"], "There is no script"),
    ],
)
def test_bad_options_get_a_clear_error(project, golden_cli, args, message):
    assert message in golden_cli("check", *args, status=2).stderr
