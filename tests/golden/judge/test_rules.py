from pathlib import Path

import numpy as np
import pytest
import torch

import golden
from golden import GoldenError
from golden.judge.rules.load import find_rules
from golden.judge.rules.spelling import names_device, names_op
from golden.model.records import Environment, Outcome, Raised

EXP32, EXP16, TANH = "exp/float32-4x9", "exp/float16-4x9", {"tanh/float32-4x9", "tanh/float16-4x9"}


@pytest.fixture
def passes(project):
    """The cases that a rule turns from failing to passing."""

    def passes(kind, body):
        before = golden.diff("good.h5", "bad.h5").failures
        (project / "golden.toml").write_text(f'[[{kind}]]\nreason = "why"\n{body}')
        after = golden.diff("good.h5", "bad.h5").failures
        (project / "golden.toml").unlink()
        return {result.id for result in before} - {result.id for result in after}

    return passes


@pytest.mark.parametrize(
    ("kind", "body", "expected"),
    [
        ("tolerance", 'op = "exp"\nrtol = 0.02\natol = 0', {EXP32, EXP16}),
        ("tolerance", 'op = "exp"\nrtol = 0.005\natol = 0', set()),
        ("tolerance", 'op = "exp"\ndtype = "float16"\nrtol = 0.02\natol = 0', {EXP16}),
        ("tolerance", 'op = "exp"\ndevice = "npu"\nrtol = 0.02\natol = 0', set()),
        ("tolerance", 'op = "tanh"\nrtol = 1e9\natol = 1e9', set()),
        ("known", 'case = "exp/float32*"\nmax_error = 0.1', {EXP32}),
        ("known", 'op = "exp"\nmax_error = 0.001', set()),
        ("known", 'op = "tanh"\nmax_error = 1e30', set()),
        ("known", 'symptom = "nonfinite"', TANH),
        ("known", 'symptom = "rounding"', {"cos/float32-5"}),
        ("known", 'symptom = "exception"\nmessage = "is broken"', {"sin/float32-5"}),
        ("known", 'symptom = "exception"\nmessage = "something else"', set()),
    ],
)
def test_a_rule_passes_what_it_states_and_no_more(passes, kind, body, expected):
    assert passes(kind, body) == expected


def test_a_tolerance_can_also_tighten(project):
    (project / "golden.toml").write_text('[[tolerance]]\nop = "cos"\nrtol = 0\natol = 0\nreason = "a table"')

    assert golden.diff("good.h5", "bad.h5", select="cos", policy="tolerant").counts["different"] == 1


def test_a_known_difference_that_now_passes_is_reported(project):
    (project / "pyproject.toml").write_text(
        '[[tool.golden.known]]\nop = "exp"\nmax_error = 0.1\nreason = "vendor bug 12"'
    )

    assert not golden.diff("good.h5", "bad.h5").stale_rules
    assert "vendor bug 12" in str(golden.diff("good.h5", "good.h5"))


CLEAN = '[[known]]\nop = "exp"\ndtype = "float16"\ndevice = "npu"\nmax_error = 1\nreason = "已知"\n'


@pytest.mark.parametrize(
    "saved",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("float16", "Float16"),
        CLEAN.replace("float16", "torch.half").replace("npu", "NPU:0"),
        CLEAN.replace("[[known]]", "[known]"),
        CLEAN.replace("[[known]]", "[[tool.golden.known]]"),
    ],
)
def test_rules_as_people_save_and_type_them_read_the_same(tmp_path, saved):
    (tmp_path / "clean.toml").write_bytes(CLEAN.encode())
    (tmp_path / "saved.toml").write_bytes(saved.encode())

    assert find_rules(tmp_path / "saved.toml") == find_rules(tmp_path / "clean.toml")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (CLEAN.replace("max_error", "max_eror"), "Did you mean 'max_error'"),
        (CLEAN.replace("known", "knwon"), "Did you mean 'known'"),
        (CLEAN.replace("float16", "flaot16"), "Did you mean 'float16'"),
        (CLEAN.replace("max_error = 1\n", ""), "state its bound"),
        (CLEAN.replace("= 1", "= inf"), "max_error"),
        (CLEAN.replace('reason = "已知"', ""), "reason"),
        (CLEAN.replace("max_error = 1", 'symptom = "error"'), "add `message`"),
        ("[[known]", "not valid TOML"),
    ],
)
def test_a_wrong_rule_names_its_cause(tmp_path, text, cause):
    (tmp_path / "golden.toml").write_bytes(text.encode())
    with pytest.raises(GoldenError, match=cause):
        find_rules(tmp_path / "golden.toml")


@pytest.mark.parametrize(
    ("changed", "is_known"),
    [
        (lambda x: (x.double(), x * 2), True),
        (lambda x: (x.half(), x * 2), False),
        (lambda x: ((x * -9).double(), x * 2), False),
        (lambda x: (x.double(), x * -9), False),
    ],
)
def test_a_known_change_of_form_hides_no_other(write, changed, is_known):
    write("golden.toml", '[[known]]\nsymptom = "dtype"\nmessage = "now float64"\nreason = "why"')
    for name, function in {"a.h5": lambda x: (x + 0, x * 2), "b.h5": changed}.items():
        with golden.record(name):
            golden.op(function, name="rules.pair")(torch.arange(3.0))

    assert golden.diff("a.h5", "b.h5").ok == is_known


def test_accept_takes_neither_what_a_rule_passes_nor_what_was_not_selected(project):
    (project / "golden.toml").write_text('[[known]]\nop = "exp"\nmax_error = 0.1\nreason = "vendor bug"')

    assert golden.accept("good.h5", "bad.h5", select="float16").taken == ["tanh/float16-4x9"]


GELU = "torch.nn.functional.gelu"


@pytest.mark.parametrize(
    ("op", "spellings", "others"),
    [
        (
            GELU,
            "GELU F.gelu aten::gelu aten.gelu.default torch.nn.GELU nn.GELU() torch.gelu F.*",
            "relu gelu_ F.r* my.gelu",
        ),
        ("torch.nn.functional.layer_norm", "nn.LayerNorm torch.ops.aten.layer_norm *NORM", "norm torch.Tensor.*"),
        ("torch.Tensor.add_", "torch.add_ aten::add_.Tensor Tensor.add_", "add torch.add F.*"),
        ("torch.linalg.norm", "norm aten::linalg_norm linalg.norm", "torch.norm aten::norm"),
        ("torch.ops.npu.npu_rms_norm.default", "torch_npu.npu_rms_norm npu::npu_rms_norm", "rms_norm"),
        ("torch.ops.mine.gelu", "mine::gelu mine.gelu", "aten::gelu F.gelu"),
        ("kernels.gelu", "gelu Kernels.GELU", "F.gelu aten::gelu torch.gelu"),
    ],
)
def test_a_rule_covers_its_op_however_it_is_spelt_and_no_other(op, spellings, others):
    assert [pattern for pattern in f"{spellings} {others}".split() if names_op(pattern, op)] == spellings.split()


@pytest.mark.parametrize(("pattern", "covers"), [("ascend910*", True), ("ascend910b3", True), ("ascend310*", False)])
def test_a_rule_for_a_chip_covers_its_emulation(pattern, covers):
    for hardware in ("Ascend910B3", "emulated Ascend910B3 on some CPU"):
        assert names_device(pattern, Environment("npu", hardware)) == covers


def test_a_rule_that_matches_no_case_is_reported_unless_it_is_for_other_devices_or_cases(project):
    scopes = ['op = "epx"', 'case = "exp/float99*"', 'op = "exp"', 'op = "epx"\ndevice = "npu"']
    (project / "golden.toml").write_text(
        "".join(f'[[tolerance]]\n{scope}\nrtol = 0\natol = 0\nreason = "why"\n' for scope in scopes)
    )

    report = golden.diff("good.h5", "good.h5")

    assert report.unmatched_rules == ["op epx: why", "case exp/float99*: why"]
    assert "Rules that match no case:\n  op epx: why" in str(report)
    assert golden.diff("good.h5", "good.h5", select="tanh").unmatched_rules == []


def test_a_rule_can_name_an_exception_in_other_words(diff):
    x, before, after = np.ones(1), *(Outcome(raised=Raised("ValueError", words)) for words in ("bad", "wrong"))
    cases = {"a": ("torch.exp", x, before, after)}
    assert not diff(cases, policy="exact").ok

    Path("golden.toml").write_text('[[known]]\nsymptom = "wording"\nreason = "why"')

    assert diff(cases, policy="exact").ok


def test_a_failure_beyond_a_rules_bound_names_that_rule(project):
    (project / "golden.toml").write_text('[[known]]\nop = "exp"\nmax_error = 0.001\nreason = "a coarse table"')

    assert "does not allow this difference (op exp: a coarse table)" in str(golden.diff("good.h5", "bad.h5"))
