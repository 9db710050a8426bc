from pathlib import Path

SHIPPED = Path(__file__).parents[2] / "data" / "core.h5"
FEW_DRAWS = ("--draws", "16384")
NO_QUEUE = {"TASK_QUEUE_ENABLE": "0"}  # its threads spin, which doubles the time. The other tests keep it.


def with_verdict(report, *verdicts):
    return {case["id"]: case["reason"] for case in report["cases"] if case["verdict"] in verdicts}


def test_an_npus_own_recording_of_core_passes_at_once(npu):
    npu.golden("record", "-o", "core.h5", "--suite", "core", "--device", "npu", "--jobs", "1", *FEW_DRAWS, **NO_QUEUE)
    report = npu.replay("core.h5", *FEW_DRAWS, **NO_QUEUE)
    skipped = with_verdict(report, "skipped")

    assert report["counts"]["identical"] == len(report["cases"]) - len(skipped)
    assert len(skipped) == 5 and all("returns without checking" in reason for reason in skipped.values())


def test_the_shipped_recording_replays_with_no_error(npu):
    report = npu.replay(SHIPPED, "--device", "npu", "-o", "new.h5", *FEW_DRAWS, status=1, **NO_QUEUE)

    assert with_verdict(report, "error", "skipped", "missing") == {}
    assert report["counts"]["identical"] > 400
    assert report["environment_changes"]["cann"][1] == "8.5.0"
