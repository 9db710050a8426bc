"""One program is recorded and replayed, both while torch_npu is silent, as it is on every rank but the first."""

import pytest

import golden


@pytest.fixture(scope="module")
def recording(npu):
    npu.record("features.h5", "features.py", RANK="1")
    with golden.open(npu.folder / "features.h5") as opened:
        yield opened


@pytest.fixture(scope="module")
def verdicts(npu, recording):
    report = npu.replay("features.h5", "--exact", status=None, RANK="1")
    assert report["environment_changes"] == {}
    return {case["id"]: case["verdict"] for case in report["cases"]}


def cases_in(recording, function):
    return [case for case in recording if f"features.{function}/" in case.id]


def test_all_but_a_fallback_replays_with_the_same_bits(recording, verdicts):
    others = {case_id: verdict for case_id, verdict in verdicts.items() if verdict != "identical"}

    assert others == {case.id: "skipped" for case in cases_in(recording, "fallback")}


def test_each_fallback_to_the_cpu_is_skipped(recording):
    reasons = [case.outcome.skipped for case in cases_in(recording, "fallback")]

    assert reasons == ["aten::special_i1.out fell back to the CPU"] * 2


def test_draws_on_a_device_that_is_not_the_current_one_are_random(recording):
    assert [case.call.name for case in cases_in(recording, "second_device") if case.call.random] == ["rand", "dropout"]


def test_printing_a_tensor_and_asking_its_type_are_no_cases(recording):
    assert cases_in(recording, "bookkeeping") == []


def test_a_refusal_is_an_exception_whose_text_has_no_time_or_process(recording):
    messages = [case.outcome.raised.message for case in cases_in(recording, "refused") if case.outcome.raised]

    assert len(messages) == 2 and "EZ1001" in messages[1]
    assert not any("PID" in message for message in messages)


def test_unwritten_memory_in_a_format_holds_one_value(recording):
    output = cases_in(recording, "unwritten")[-1].outcome.tensors["out.0"]

    assert output.shape == (64, 64) and output.fill


def test_internal_formats_are_stored_only_where_the_program_moved_them(recording):
    before, off, on = (cases_in(recording, name)[-1].call for name in ("refused", "formats_off", "formats_on"))
    stored = [call.modes.flags.get("npu.internal_formats") for call in (before, off, on)]

    assert stored in ([None, None, True], [None, False, None])  # which is the default depends on the release
    assert on.tensors[0].npu_format == 29


def test_the_precision_mode_and_the_deterministic_level_are_stored(recording):
    flags = cases_in(recording, "settings")[-1].call.modes.flags

    assert flags["npu.precision_mode"] == "allow_fp32_to_fp16"
    assert flags.get("npu.deterministic_level") == (2 if flags.get("deterministic") else None)


def test_the_environment_has_the_versions_of_cann(recording):
    (environment,) = (each for each in recording.header.environments.values() if each.device == "npu")

    assert (environment.hardware, environment.facts["cann"]) == ("Ascend910B3", "8.5.0")


def test_a_reproducer_runs_with_its_format_and_flags(npu, recording):
    case = cases_in(recording, "formats_on")[-1]
    script = golden.repro(npu.folder / "features.h5", case.id, folder=npu.folder)

    assert "npu_format_cast" in script.read_text()
    npu.python(script)
