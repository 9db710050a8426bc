"""A recorded program, replayed on kernels that spoil one effect each."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import golden
from golden.reproducer.script import write_repro

SAMPLES = Path(__file__).parents[1] / "samples"
FAULTS = SAMPLES / "effect_faults.py"
SPOILED = [
    ("_foreach_abs", "aliasing"),
    ("clamp_", "stray-write"),
    ("clone", "aliasing"),
    ("diagonal", "aliasing"),
    ("erf", "aliasing"),
    ("erfinv", "values"),
    ("hardswish", "stray-write"),
    ("index_copy_", "stray-write"),
    ("narrow", "aliasing"),
    ("repeat", "aliasing"),
    ("silu", "stray-write"),
    *[("tanh_", "stray-write")] * 3,
    ("unfold", "aliasing"),
]


def failures(report):
    return sorted((result.id.partition("/")[0], result.finding.symptom.value) for result in report.failures)


@pytest.fixture(scope="module")
def folder(tmp_path_factory, golden_cli):
    """With good.h5, a recording on the CPU, and bad.h5, its replay under the faults."""
    folder = tmp_path_factory.mktemp("effects")
    golden_cli("record", "-o", "good.h5", SAMPLES / "effects.py", "cpu", cwd=folder, status=0)
    golden_cli("replay", "good.h5", "-o", "bad.h5", "--import", FAULTS, cwd=folder, status=1)
    return folder


def test_sound_kernels_keep_every_effect(folder, tmp_path):
    report = golden.replay(folder / "good.h5", output=tmp_path / "new.h5", policy="exact")

    assert report.ok and report.counts["identical"] == len(report.results)


def test_each_spoiled_effect_fails_its_own_case_and_strides_only_under_exact(folder):
    files = folder / "good.h5", folder / "bad.h5"

    assert failures(golden.diff(*files)) == SPOILED
    assert failures(golden.diff(*files, policy="exact")) == sorted([*SPOILED, ("sin", "strides")])


def test_an_indexed_write_stores_little_of_its_destination(folder):
    with golden.open(folder / "good.h5") as recording:
        (case,) = (case for case in recording if case.call.name == "scatter_")
        destination = recording.array(case.call.tensors[0])

    assert (destination != 0).sum() == 6
    assert sum(stop - start for start, stop in case.call.tensors[0].untouched) == destination.size - 6


@pytest.mark.emulator
@pytest.mark.slow
@pytest.mark.parametrize("recorded_on", ["cpu", "npu"])
def test_the_emulated_npu_keeps_every_effect_until_one_is_spoiled(folder, tmp_path, golden_cli, recorded_on):
    good = tmp_path / "good.h5"
    if recorded_on == "npu":
        golden_cli("record", "-o", good, "--emulate-npu", SAMPLES / "effects.py", "npu", status=0)
        golden_cli("replay", good, "--device", "cpu", status=0)
    else:
        shutil.copy(folder / "good.h5", good)
    replay = "replay", good, "--device", "npu", "--emulate-npu"

    golden_cli(*replay, status=0)
    golden_cli(*replay, "-o", tmp_path / "bad.h5", "--import", FAULTS, status=1)

    assert failures(golden.diff(good, tmp_path / "bad.h5")) == sorted([*SPOILED, ("cos", "device")])


def run_scripts(scripts, setup):
    command = [sys.executable, SAMPLES / "run_scripts.py", setup, "cpu", *scripts]
    found = json.loads(subprocess.run(command, capture_output=True, text=True, check=True).stdout)
    return [found[str(script)] for script in scripts]


def test_a_reproducer_shows_each_effect(folder, tmp_path):
    report = golden.diff(folder / "good.h5", folder / "bad.h5", policy="exact")
    with golden.open(folder / "good.h5") as good, golden.open(folder / "bad.h5") as bad:
        aimed = [write_repro(good, result.id, tmp_path, bad) for result in report.failures]
        alone = {case_id: write_repro(good, case_id, tmp_path, None) for case_id in good.ids}
    # A script that has no second run to aim at makes one call on one pattern, and watches only views and surroundings.
    needs_aim = ("_foreach_abs", "clamp_", "erf", "hardswish", "repeat", "silu", "sin")
    must_hold = [alone[result.id] for result in report.failures if result.id.partition("/")[0] not in needs_aim]

    assert [text for status, text in run_scripts([*aimed, *alone.values()], "") if status] == []
    spoiled = run_scripts([*aimed, *must_hold], FAULTS)
    assert [text for status, text in spoiled if status != 1 or "Traceback" in text] == []


def test_a_rule_passes_the_effect_that_it_names(folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("golden.toml").write_text('[[known]]\nsymptom = "aliasing"\nreason = "no views here"')

    report = golden.diff(folder / "good.h5", folder / "bad.h5")

    assert failures(report) == [each for each in SPOILED if each[1] != "aliasing"]


@pytest.mark.filterwarnings("ignore:.*nested tensors")
def test_what_is_rebuilt_from_a_copy_raises_no_alarm(tmp_path):
    nested, array = torch.nested.nested_tensor([torch.ones(2, 3), torch.ones(4, 3)]), np.arange(4.0)
    with golden.record(tmp_path / "r.h5"):
        nested.transpose(1, 2)
        nested.mul_(2)
        torch.as_tensor(array)

    assert golden.replay(tmp_path / "r.h5", policy="exact").counts["identical"] == 3


def test_an_op_whose_row_depends_on_its_tensors_is_recorded(tmp_path):
    layer, x = torch.nn.GRU(2, 2), torch.ones(3, 1, 2)
    with golden.record(tmp_path / "r.h5", ops="gru"):
        layer(x)

    with golden.open(tmp_path / "r.h5") as recording:
        assert [(case.call.name, case.outcome.skipped) for case in recording] == [("gru", None)]
