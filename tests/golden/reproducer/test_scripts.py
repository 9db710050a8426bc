import ast
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import golden
from golden.errors import GoldenError
from golden.model.flags import FLAGS
from golden.model.records import Call, Modes, Outcome, Raised, Ref, Symbol, Tensor
from golden.reproducer.inputs import Writer
from golden.reproducer.literals import Literals, is_named_by_script
from golden.reproducer.script import write_repro
from golden_replay.bridge import functions
from golden_replay.devices import device_named

pytestmark = pytest.mark.slow

SAMPLES = Path(__file__).parents[1] / "samples"
X = np.linspace(1, 2, 12, dtype=np.float32)


def run_scripts(scripts, setup="", device="cpu"):
    """The exit status and the output of each script, by the same keys."""
    command = [sys.executable, SAMPLES / "run_scripts.py", setup, device, *scripts.values()]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    found = json.loads(done.stdout)
    return {key: tuple(found[str(script)]) for key, script in scripts.items()}


def script_for(case, recorded="old.h5", against=None):
    with golden.open(recorded) as old, golden.open(against or recorded) as new:
        return write_repro(old, case, Path("repro"), new if against else None)


@pytest.fixture(scope="module")
def runs(drawn):
    """Every case's script, alone and aimed at its failure, each run with sound kernels and with faulty ones."""
    report, scripts = golden.diff(drawn / "good.h5", drawn / "bad.h5"), {}
    with golden.open(drawn / "good.h5") as good, golden.open(drawn / "bad.h5") as bad:
        for result in report.results:
            scripts[result.id, "alone"] = write_repro(good, result.id, drawn, None)
            if result.failed:
                scripts[result.id, "aimed"] = write_repro(good, result.id, drawn, bad)
    failing = {key: script for key, script in scripts.items() if (key[0], "aimed") in scripts}
    return run_scripts(scripts), run_scripts(failing, SAMPLES / "faults.py")


def test_every_script_passes_on_sound_kernels(runs):
    assert len(runs[0]) > 60
    assert {key: text for key, (status, text) in runs[0].items() if status} == {}


def test_every_failure_is_reproduced(runs):
    assert [case for (case, kind), (status, _) in runs[1].items() if kind == "aimed" and status != 1] == []


@pytest.mark.parametrize(
    ("op", "says"),
    [
        ("tanh", "elements of the output are off"),  # bfloat16
        ("cos", "elements of the output are off"),  # strides
        ("sinh", "elements of the output are off"),  # alignment
        ("atan2", "elements of the output are off"),  # overlap
        ("log1p", "recorded  nan\n  now       0.0"),
        ("sigmoid", "of the gradient of tensor argument 0 are off"),
        ("ceil", "was torch.float32[6, 10] and is now torch.float64[6, 10]"),
        ("floor", "of tensor argument 0 after the call are off"),
        ("sqrt", "RuntimeError: the kernel is broken"),
        ("cumsum", "and now returns"),
        ("cumprod", "and now raises ('ValueError', 'no such dimension')"),
        ("exponential_", "values from"),
        ("bernoulli", "ones where p is 0: 0 in"),
        ("multinomial", "picks of zero weight: 0 in"),
        ("dropout", "values from"),
    ],
)
@pytest.mark.parametrize("kind", ["alone", "aimed"])
def test_a_script_says_what_differs(runs, op, says, kind):
    found = [run for (case, its_kind), run in runs[1].items() if case.startswith(f"{op}/") and its_kind == kind]

    assert found and all(status == 1 and says in text for status, text in found), found


def test_a_change_within_tolerance_counts_only_where_it_failed_the_replay(runs):
    statuses = {kind: status for (case, kind), (status, _) in runs[1].items() if case.startswith("erf/")}

    assert statuses == {"alone": 0, "aimed": 1}


@pytest.mark.emulator
def test_a_script_runs_on_the_emulated_npu_in_the_recorded_format(write, golden_cli):
    suite = """
        import torch
        from golden.suite import call, uniform

        def cases():
            yield call(torch.exp, uniform((32, 32), torch.float16, npu_format=29))
    """
    setup = """
        import torch
        from golden_replay import emulator

        emulator.install()
        import torch_npu
        exp, torch.exp = torch.exp, lambda x: print("format", int(torch_npu.get_npu_format(x))) or exp(x)
    """
    golden_cli("record", "-o", "old.h5", "--suite", write("suite.py", suite), status=0)
    with golden.open("old.h5") as recording:
        script = script_for(recording.ids[0])

    status, text = run_scripts({0: script}, write("setup.py", setup), "npu")[0]

    assert status == 0 and "on npu" in text and "format 29" in text, text


def test_a_result_that_is_stored_as_a_sample_is_drawn_and_reproduced(write, golden_cli):
    suite = """
        import torch
        from golden.suite import call, uniform

        def cases():
            yield call(torch.tanh, uniform((1100, 1000), torch.bfloat16)).sampled()
    """
    golden_cli("record", "-o", "old.h5", "--suite", write("suite.py", suite), status=0)
    report = golden.replay("old.h5", output="new.h5", imports=[str(SAMPLES / "faults.py")], html="r.html")
    ((case, picture),) = report.pictures.items()

    status, text = run_scripts({0: script_for(case, against="new.h5")}, SAMPLES / "faults.py")[0]

    assert (picture["values"]["title"], picture["map"]["shape"]) == ("Values of a sample of the output", (1100, 1000))
    assert status == 1 and "of 1,048,576 elements of the output are off" in text


def test_hostile_text_stays_text_in_a_script_that_runs_by_itself(hostile):
    report, text, _ = hostile
    script = script_for(text, report.recorded.name, report.results_path)
    constants = [node.value for node in ast.walk(ast.parse(script.read_bytes())) if isinstance(node, ast.Constant)]

    done = subprocess.run([sys.executable, script], capture_output=True, text=True)

    assert done.returncode == 0 and repr(text) in done.stdout and text in constants
    assert script.name.isascii() and not Path("pwned").exists()


def test_hostile_arguments_flags_and_messages_stay_literals(forge, hostile):
    text = hostile[1]
    call = Call("torch.exp", (Ref(0), text), {text: text, "from": 1}, modes=Modes(flags={text: text, "mkldnn": text}))
    forge("old.h5", {"a": (call, X, Outcome(raised=Raised(text, text))), "user": (text, X, X)})

    for case in ("a", "user"):
        nodes = list(ast.walk(ast.parse(script_for(case).read_bytes())))
        assert not any("alert" in getattr(node, "id", "") + getattr(node, "attr", "") for node in nodes)
        assert any("alert" in str(node.value) for node in nodes if isinstance(node, ast.Constant))


def test_a_users_function_is_named_by_whoever_runs_the_script(forge):
    forge("old.h5", {"a": ("os.system", X, np.exp(X))})
    script = script_for("a")

    done = subprocess.run([sys.executable, script, "--function", "torch.exp"], capture_output=True, text=True)

    assert done.returncode == 0 and "result = function(x0)" in script.read_text()


@pytest.mark.parametrize(
    "op",
    [
        "torch.load",
        "torch.save",
        "torch.from_file",
        "torch.hub.load",
        "torch.os.system",
        "torch.ops.aten.from_file",
        "torch.ops.aten.add.__class__",
        "torch.Tensor.__class__",
        "torch._import_dotted_name",
        "torch.exp\nimport os",
        "torch.exp(print(1)) or torch.exp",
        "torch.lambda",
        "torch._reshape_alias_copy",
    ],
)
def test_a_name_that_is_no_op_never_becomes_code(forge, op):
    forge("old.h5", {"a": (op, X, X)})

    try:
        source = script_for("a").read_text()
    except GoldenError as error:
        assert "no script may use" in str(error) and not Path("repro").exists()
    else:
        assert op.startswith("torch.ops.") and "result = function(x0)" in source


def test_a_symbol_that_is_no_constant_never_becomes_code():
    for kind in ("dtype", "layout", "memory_format", "type", "other"):
        with pytest.raises(GoldenError):
            Literals("cpu").value(Symbol(kind, "os.system"))


def test_every_op_and_flag_that_can_be_recorded_can_be_written():
    assert [name for name in functions._functions() if not is_named_by_script(name)] == []
    flags = device_named("cpu").flags()
    before = {name: flag.get() for name, flag in flags.items()}  # all first, since one flag can move another
    for name, value in before.items():
        exec(FLAGS[name].statement(value), {"torch": torch})
    assert {name: flag.get() for name, flag in flags.items()} == before


def test_what_ran_on_the_cpu_beside_an_accelerator_stays_there():
    tensors = tuple(Tensor("float32", (0,), device=device) for device in ("npu", "cpu"))

    on_npu, on_cpu = Writer(None, "npu").inputs(Call("torch.add", tensors=tensors))

    assert on_npu.endswith("device=device)") and on_cpu.endswith("device='cpu')")


def test_a_second_script_leaves_the_first_alone(forge):
    x = np.linspace(1, 2, 4000, dtype=np.float32)
    forge("old.h5", {"a": ("torch.exp", x, x)})
    first = script_for("a")
    first.write_text("# my notes")

    second = script_for("a")

    assert first.read_text() == "# my notes" and second != first and second.with_suffix(".npz").exists()


def test_a_skipped_case_has_no_script(forge):
    forge("old.h5", {"a": ("torch.exp", X, Outcome(skipped="it is sparse"))})

    with pytest.raises(GoldenError, match="it is sparse"):
        script_for("a")


def test_what_torch_wants_on_the_cpu_stays_there():
    tensors = (Tensor("float32", (0,)), Tensor("int64", (0,)))

    data, lengths = Writer(None, "cpu").inputs(Call("torch._pack_padded_sequence", (Ref(0), Ref(1)), tensors=tensors))

    assert data.endswith("device=device)") and lengths.endswith("device='cpu')")
