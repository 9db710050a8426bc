import pytest
import torch

import golden
from golden import GoldenError
from golden.judge.rules.load import find_rules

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
