from pathlib import Path

import golden

PROGRAM = Path(__file__).with_name("programs") / "light.py"


def test_a_light_recording_on_an_npu_agrees_with_one_on_the_cpu(npu, cpu):
    for machine, device in ((cpu, "cpu"), (npu, "npu")):
        machine.golden("record", "--light", "-o", f"{device}.h5", PROGRAM, device)

    report = golden.diff(cpu.folder / "cpu.h5", npu.folder / "npu.h5", policy="tolerant")

    assert report.ok, str(report)
    assert report.replayed.header.device == "npu" and report.drift.calls
    assert not report.notes  # so the device passed its self-test
