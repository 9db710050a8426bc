"""What was not judged never counts as passed."""

import json
from pathlib import Path

import numpy as np
import pytest

import golden
from golden.describe.summaries import recorded_summary
from golden.model.records import Outcome

X = np.linspace(1, 2, 12, dtype=np.float32)
JUDGED = {"exp": ("torch.exp", X, X)}


def skipped(op, reason="sparse tensors are not recorded"):
    return op, X, Outcome(skipped=reason)


@pytest.mark.parametrize(
    ("kind", "op", "passes"),
    [("program", "torch.mul", False), ("program", "torch.distributed.all_reduce", True), ("suite", "torch.mul", True)],
)
def test_only_a_programs_skipped_arithmetic_fails(forge, kind, op, passes):
    path = forge("a.h5", JUDGED | {"skip": skipped(op)}, kind)

    report = golden.diff(path, path, policy="tolerant")

    assert (report.ok, report.not_judged) == (passes, 1)
    assert bool(recorded_summary(Path(path)).rules) != passes
    assert golden.diff(path, path, select="not skip").ok


@pytest.mark.parametrize(
    "ops", [["torch.mul"], ["torch.Tensor.__getitem__", "kernels.f"], ["a.b", "a.c", "a.d", "a.e"]]
)
@pytest.mark.parametrize("reason", ["it is sparse", 'a "quoted" \\ 算子 \U0001f600\nand more'])
def test_the_rules_that_record_and_the_report_print_pass_those_skips_and_no_other(forge, ops, reason):
    cases = JUDGED | {op: skipped(op, reason) for op in ops}
    path, other = forge("a.h5", cases, "program"), forge("b.h5", cases | {"more": skipped(ops[0], "why")}, "program")
    _, *rules = recorded_summary(Path(path)).rules
    assert "\n".join(rules) in str(golden.diff(path, path))

    Path("golden.toml").write_text("\n".join(rules), encoding="utf-8")

    assert str(golden.diff(path, path)).endswith(f"{len(ops)} call{'s' if ops[1:] else ''} not judged; passed")
    assert [result.id for result in golden.diff(other, other).failures] == ["more"]


def test_every_format_says_how_much_was_not_judged(forge):
    path = forge("a.h5", JUDGED | {"sum": skipped("torch.distributed.all_reduce")}, "program", repeats=40)

    report = golden.diff(path, path, json="r.json", junit="r.xml", markdown="r.md", html="r.html")

    last_line = "2 cases: 1 identical, 1 skipped; 41 calls not judged; passed"
    assert str(report).endswith(last_line) and last_line in Path("r.xml").read_text()
    assert Path("r.md").read_text().startswith("### golden: passed, 41 calls not judged")
    assert "1 case passed, 41 calls not judged</h1>" in Path("r.html").read_text()
    assert json.loads(Path("r.json").read_text()).items() >= {"not_judged": 41, "repeats": 40}.items()
    assert "Left out on purpose: 40 repeats of a recorded signature" in recorded_summary(Path(path)).lines


@pytest.mark.parametrize(("before", "after", "passes"), [(0, 1, False), (1, 0, False), (1, 139, False), (3, 3, True)])
def test_a_program_that_ends_with_another_status_fails_though_its_calls_agree(forge, before, after, passes):
    paths = forge("a.h5", JUDGED, "program", status=before), forge("b.h5", JUDGED, "program", status=after)

    report = golden.diff(*paths)

    assert (report.ok, report.failures) == (passes, [])
    assert passes or report.problems == [f"The program ended with status {before} in a.h5, and {after} in b.h5."]
