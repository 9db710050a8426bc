import json
import os
import pty
import subprocess
import sys
from pathlib import Path

import h5py
import pytest
import torch

import golden


def verdicts(path):
    return {case["id"]: case["verdict"] for case in json.loads(Path(path).read_text())["cases"]}


def test_each_fault_gets_its_verdict(faulty_run):
    assert verdicts(faulty_run / "r.json") == {
        "exp/float32-4x9": "different",
        "tanh/float32-4x9": "different",
        "exp/float16-4x9": "different",
        "tanh/float16-4x9": "different",
        "cos/float32-5": "equivalent",
        "sin/float32-5": "error",
        "argmax/float32-5": "identical",
        "logsumexp/float32-4x9/dim:5": "identical",
    }


@pytest.fixture
def without_torch(tmp_path):
    (tmp_path / "blocked").mkdir()
    (tmp_path / "blocked" / "sitecustomize.py").write_text("import sys; sys.modules['torch'] = None")
    return {"PYTHONPATH": str(tmp_path / "blocked")}


def test_diff_without_torch_gives_the_report_that_replay_gave(project, golden_cli, without_torch):
    diff = golden_cli("diff", "good.h5", "bad.h5", "--json", "d.json", env=without_torch, status=1)

    # Only a replay knows what it imported, which its shrink commands repeat.
    text, data = ((project / name).read_text().replace(" --import faults.py", "") for name in ("replay.txt", "r.json"))
    assert (diff.stdout, (project / "d.json").read_text()) == (text, data)


def test_show_needs_no_torch_and_replay_says_that_it_does(project, golden_cli, without_torch):
    assert (
        "torch.exp(float16[4,9]) -> float16[4,9]" in golden_cli("show", "good.h5", env=without_torch, status=0).stdout
    )
    assert (
        "IndexError" in golden_cli("show", "good.h5", "logsumexp/float32-4x9/dim:5", env=without_torch, status=0).stdout
    )
    assert "need torch" in golden_cli("replay", "good.h5", env=without_torch, status=2).stderr


@pytest.mark.parametrize(("flags", "status"), [([], 1), (["--exact"], 1), (["--tolerant"], 0)])
def test_other_bits_fail_on_the_same_hardware_unless_tolerated(project, golden_cli, flags, status):
    assert "1 equivalent" in golden_cli("diff", "good.h5", "bad.h5", "-k", "cos", *flags, status=status).stdout


def test_the_text_form_changes_only_where_results_do(project, golden_cli):
    golden_cli("record", "-o", "again.h5", "--suite", "suite.py", "--jobs", 2, status=0)
    good, again, bad = (
        golden_cli("show", "--text", name, status=0).stdout for name in ("good.h5", "again.h5", "bad.h5")
    )

    assert good == again
    assert len([line for line in set(bad.splitlines()) - set(good.splitlines()) if "out.0" in line]) == 5


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("replay absent.h5 -o bad.h5", "No such file"),
        ("replay empty.h5 -o bad.h5", "is empty"),
        ("replay cut.h5 -o bad.h5", "cut short"),
        ("replay suite.py -o bad.h5", "not a golden recording"),
        ("diff good.h5 foreign.h5", "not a golden recording"),
        ("replay good.h5 -o bad.h5 --device quantum", "no device 'quantum'"),
        ("replay good.h5 -o bad.h5 -k nothing", "matches no case"),
        ("diff good.h5 bad.h5 -k nothing", "matches no case"),
        ("diff good.h5 bad.h5 -k (", "not an expression"),
        ("diff good.h5 bad.h5 --exact --tolerant", "contradict"),
        ("diff good.h5 bad.h5 --json good.h5", "would replace a recording"),
        ("replay good.h5 -o good.h5 --force", "also an input"),
        ("replay bad.h5 -o good.h5", "--force"),
        ("replay good.h5 -o bad.h5 --import absent.py", "no file absent.py"),
        ("replay good.h5 --shard 3/2", "no shard"),
        ("record -o good.h5 --suite core", "--force"),
        ("record -o good.h5 --force idle.py", "Nothing was recorded"),
        ("record -o good.h5 --force absent.py", "no script"),
        ("record -o good.h5 --force --suite kore", "no suite"),
        ("record -o good.h5 --force --suite suite.py -k nothing", "matches no case"),
        ("record -o good.h5 --force --suite typo.py", "typo.py failed at line 2"),
        ("record -o good.h5 --force", "Say what to record"),
        ("show good.h5 exp", "no case 'exp'"),
    ],
)
def test_what_cannot_be_done_exits_2_with_one_message_and_touches_nothing(project, golden_cli, command, cause):
    (project / "empty.h5").touch()
    (project / "cut.h5").write_bytes((project / "good.h5").read_bytes()[:3000])
    (project / "idle.py").write_text("print('no torch here')")
    (project / "typo.py").write_text("def cases():\n    yield undefined")
    h5py.File(project / "foreign.h5", "w").close()

    def files():
        return {
            path.name: path.is_file() and path.read_bytes() for path in project.iterdir() if path.name != "__pycache__"
        }

    before, done = files(), golden_cli(*command.split(), status=2)

    assert cause in done.stderr and len(done.stderr.splitlines()) == 1
    assert files() == before


def test_a_suite_call_that_raises_unannounced_is_an_error(write, golden_cli):
    write("s.py", "import torch\nfrom golden.suite import *\ndef cases():\n    yield call(torch.exp, uniform(2), 5)")

    assert ".raises()" in golden_cli("record", "-o", "s.h5", "--suite", "s.py", status=1).stdout


def test_progress_shows_on_a_terminal_only(project, golden_cli):
    reader, terminal = pty.openpty()
    command = [sys.executable, "-m", "golden", "diff", "good.h5", "bad.h5"]
    subprocess.run(command, stdout=subprocess.DEVNULL, stderr=terminal, env=os.environ | {"TERM": "xterm"})

    assert b"Comparing" in os.read(reader, 65536)
    assert golden_cli("diff", "good.h5", "bad.h5").stderr == ""


@pytest.mark.emulator
def test_device_in_a_path_stands_for_the_chip(project, golden_cli):
    golden_cli(
        "record",
        "-o",
        "{device}.h5",
        "--suite",
        "suite.py",
        "--emulate-npu",
        "--emulated-chip",
        "Ascend310P3",
        status=0,
    )

    assert [path.name for path in project.glob("*ascend310p3*.h5")]
    assert "ascend910b3" in golden_cli("replay", "{device}.h5", "--emulate-npu", status=2).stderr


def test_show_prints_the_cotangent_that_reached_a_case(write, golden_cli):
    x = torch.zeros(2, requires_grad=True)
    with golden.record("a.h5", ops="exp"):
        x.exp().backward(torch.tensor([3.0, 5.0]))
    with golden.open("a.h5") as recording:
        shown = golden_cli("show", "a.h5", recording.ids[0], status=0).stdout

    assert "the cotangent of the output in backward pass 0: float32[2] on cpu\n  [3. 5.]" in shown
