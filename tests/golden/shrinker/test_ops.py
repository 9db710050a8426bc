import re
from pathlib import Path

import numpy as np
import pytest

import golden
from golden.api.shrink import workers_for, write_result
from golden.errors import GoldenError
from golden.judge.symptom import Symptom
from golden.model.text import call_text
from golden.options import DEFAULT_CHIP, Setup
from golden.report.formats.commands import commands
from golden.shrinker.oracles import Checks, Recorded
from golden.shrinker.result import summary
from golden.shrinker.shrink import shrink_case

HERE = Path(__file__).parent
FAULTY = Setup("cpu", imports=(str(HERE / "faults.py"),), draws=1 << 12)


@pytest.fixture(scope="module")
def recording(tmp_path_factory):
    path = tmp_path_factory.mktemp("shrink") / "program.h5"
    golden.record_program(path, [HERE / "program.py"], skip_ops="rand*", draws=FAULTY.draws)
    with golden.open(path) as opened:
        yield opened


@pytest.fixture(scope="module")
def workers(recording):
    with workers_for(recording, FAULTY) as started:
        yield started


@pytest.fixture
def shrunk(recording, workers):
    """Shrinks the program's call of an op."""

    def shrunk(op, seconds=100):
        return shrink_case(recording, next(case for case in recording if case.call.name == op), workers, seconds)

    return shrunk


def input_and_answer(found):
    expected = found.search.best.expected
    return [expected.source.array(each) for each in (*expected.call.tensors, *expected.outcome.tensors.values())]


def at_least(size, dimension="the last dimension", argument=0):
    return f"{dimension} of tensor argument {argument} to be at least {size}"


@pytest.mark.parametrize(
    ("op", "call", "needs"),
    [
        ("tanh", "float32[2,2] transposed", ["tensor argument 0 transposed", at_least(2, "dimension 0"), at_least(2)]),
        ("cos", "float32[101]", ["the last dimension of tensor argument 0 to be odd and at least 101"]),
        ("sinh", "float32[1]", ["a value like 20 in tensor argument 0"]),
        ("acos", "float32[262145]", [at_least("262,145")]),
        ("mm", "float32[1,5], float32[5,1]", ["tensor argument 1 to start inside its storage", at_least(5)]),
        ("erf", "bfloat16[1]", ["bfloat16, since float32 passes"]),
        ("softplus", "float32[2] grad", ["a backward pass", "the cotangent expanded", at_least(2)]),
        ("index_select", "float32[1], 0, int64[2]", [at_least(2, argument=1)]),
        ("cat", "[float32[1], float32[0]]", ["the length of argument 0 to be at least 2"]),
    ],
)
def test_a_call_shrinks_to_its_trigger_and_names_it(shrunk, op, call, needs):
    found = shrunk(op)

    assert call_text(found.search.best.expected.call).endswith(f"{op}({call})")
    assert found.needs == needs


def test_an_exception_stays_the_same_one_though_its_message_names_other_sizes(shrunk):
    best = shrunk("log1p").search.best

    assert best.finding.symptom is Symptom.EXCEPTION and "no tiling" in best.finding.reason
    assert best.draft.size in (41, 42)


def test_a_crash_shrinks_and_gets_the_right_answer(shrunk):
    found = shrunk("atan")
    best = found.search.best

    assert "exited with status 9" in best.finding.reason and best.draft.size == 1
    assert found.needs == ["tensor argument 0 to start inside its storage"]
    x, y = input_and_answer(found)
    assert y == pytest.approx(np.arctan(x))


def test_a_broken_sampler_shrinks(shrunk):
    best = shrunk("exponential_").search.best

    assert best.finding.symptom is Symptom.DISTRIBUTION and best.draft.size == 1


def test_the_result_keeps_no_name_line_or_value_of_the_program(shrunk, recording, tmp_path):
    original = next(case for case in recording if case.call.name == "tanh")
    assert "Secret" in original.id and "hidden" in original.call.code

    write_result(shrunk("tanh"), tmp_path / "small.h5", FAULTY, "cpu")

    with golden.open(tmp_path / "small.h5") as small:
        (case,) = small
        assert not re.search("Secret|hidden|program", repr((case, small.header)))
        assert not np.isin(small.array(case.call.tensors[0]), recording.array(original.call.tensors[0])).any()


def test_when_time_runs_out_it_says_so_and_counts_the_values_that_are_left(shrunk, tmp_path):
    found = shrunk("sinh", seconds=0)

    text = str(
        summary(found, Path("small.h5"), write_result(found, tmp_path / "small.h5", FAULTY, "cpu"), is_confirmed=True)
    )

    assert "The time ran out" in text and "hold 20,000 values of the recording" in text


def test_a_case_that_passes_is_refused(shrunk):
    with pytest.raises(GoldenError, match=r"does not fail here.*--import"):
        shrunk("asin")


def test_where_no_oracle_agrees_with_the_recording_its_own_answer_is_cut(forge, workers):
    x = np.linspace(1, 2, 600, dtype=np.float32).reshape(20, 30)
    y = np.exp(x)
    y[13, 17] = 99
    forge("old.h5", {"a": ("torch.exp", x, y)})

    with golden.open("old.h5") as old:
        found = shrink_case(old, old["a"], workers, 100)
        values = input_and_answer(found)

    assert isinstance(found.oracle, Recorded) and [each.item() for each in values] == [x[13, 17], 99]
    text = str(summary(found, Path("s.h5"), write_result(found, Path("s.h5"), FAULTY, "cpu"), is_confirmed=True))
    assert "the recording may be the wrong side" in text and "right answer" not in text


def test_a_failure_that_a_check_kept_shrinks_with_the_command_that_it_printed(project, golden_cli):
    printed = golden_cli("check", "good.h5", "-k", "exp/float32", "--import", "faults.py", status=1).stdout
    (command,) = (line.split()[4:] for line in printed.splitlines() if "golden shrink" in line)

    text = golden_cli(*command, status=0).stdout

    assert "torch.exp(float32[1])" in text and "has 1 of 36 elements" in text and "new process" not in text
    script = golden.repro("exp.small.h5", "exp/shrunk")
    assert "np.array([0.5], 'float32')" in script.read_text() and not script.with_suffix(".npz").exists()


def test_the_printed_command_repeats_how_the_replay_was_run(diff):
    x = np.ones(3, np.float32)
    report = diff({"-a b": ("torch.Tensor.__add__", x, x, 2 * x)})
    report.setup = Setup("npu:1,npu:2", ("my kernels.py",), backend="b", emulated_chip=DEFAULT_CHIP, timeout=5)

    assert commands(report, report.results[0])["shrink"] == (
        "golden shrink old.h5 -o add.small.h5 --device npu:1 --emulate-npu --import 'my kernels.py' --backend b "
        "--timeout 5 -- '-a b'"
    )


def test_a_fault_that_the_recording_holds_too_is_shrunk_against_float64(forge, workers):
    x = np.linspace(1, 2, 600, dtype=np.float32)
    forge("old.h5", {"a": ("torch.expm1", x, np.expm1(x) + 1)})

    with golden.open("old.h5") as old:
        found = shrink_case(old, old["a"], workers, 100)
        x, y = input_and_answer(found)

    assert isinstance(found.oracle, Checks) and x.size == 1 and y == pytest.approx(np.expm1(x))


@pytest.mark.parametrize(
    ("case", "output", "options", "says"),
    [
        ("nothing", "small.h5", {}, "has no case"),
        ("cos/float32-5", "good.h5", {"force": True}, "is also an input"),
        ("cos/float32-5", "suite.py", {}, "--force"),
        ("cos/float32-5", "small.h5", {"time_limit": 0}, "above 0"),
    ],
)
def test_bad_input_is_refused_before_any_work(project, case, output, options, says):
    with pytest.raises(GoldenError, match=says):
        golden.shrink("good.h5", case, output, **options)
