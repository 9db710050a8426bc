import pytest

import golden


def cases_of(path):
    with golden.open(path) as recording:
        return list(recording)


@pytest.fixture(scope="module")
def on_the_cpu(cpu):
    cpu.record("cpu.h5", "train.py", "nothing")
    return cases_of(cpu.folder / "cpu.h5")


@pytest.fixture(scope="module", params=["torch", "torch_npu"], ids="{} first".format)
def ported(request, npu):
    path = npu.folder / f"{request.param}.h5"
    done = npu.record(path, "train.py", request.param)
    assert "after aclFinalize" not in done.stderr
    return path


def test_a_ported_program_has_the_cases_that_it_has_on_a_cpu(ported, on_the_cpu):
    def apart_from_transfers(cases):
        kept = (case for case in cases if case.call.name != "to" or "float16" in case.call.code)
        return [(case.id, case.call.op, case.call.source, case.call.random) for case in kept]

    cases = cases_of(ported)

    assert apart_from_transfers(cases) == apart_from_transfers(on_the_cpu)
    assert {"to", "new_zeros", "rand", "dropout"} <= {case.call.name for case in cases}
    assert [(case.id, case.outcome.skipped) for case in cases if case.outcome.skipped or case.outcome.error] == []


def test_a_ported_program_replays_on_the_cpu(ported, cpu):
    report = cpu.replay(ported, "--device", "cpu")

    assert {case["verdict"] for case in report["cases"]} == {"identical", "equivalent"}


def test_a_test_in_torch_npus_style_records_and_replays_on_the_cpu(npu, cpu):
    npu.record("ops.h5", "harness.py")
    report = cpu.replay("ops.h5", "--device", "cpu")

    ids = {case["id"] for case in report["cases"]}

    assert {"npu_format_cast/harness.test_exp/0", "multinomial/harness.test_multinomial/0"} <= ids
    assert {case["verdict"] for case in report["cases"]} == {"identical", "equivalent"}
