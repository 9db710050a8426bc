from pathlib import Path

import golden

PROGRAM = Path(__file__).with_name("programs") / "train.py"


def test_a_light_recording_on_an_npu_agrees_with_one_on_the_cpu(npu, cpu):
    for machine, name, first in ((cpu, "cpu.h5", "nothing"), (npu, "npu.h5", "torch_npu")):
        machine.golden("record", "--light", "-o", name, PROGRAM, first)

    report = golden.diff(cpu.folder / "cpu.h5", npu.folder / "npu.h5", policy="tolerant")

    assert report.ok, str(report)
    assert report.replayed.header.device == "npu" and report.drift.calls
    assert not report.notes  # so the device passed its self-test
