import os

import pytest
import torch

from golden.model.records import Call, Outcome, Ref, Symbol, Tensor
from golden_replay.devices import environment_of, open_device
from golden_replay.devices.npu.chips import starts_with_internal_formats
from golden_replay.emulator import install

pytestmark = pytest.mark.usefixtures("emulated_npu")


def test_the_environment_says_emulated():
    environment = environment_of(open_device("npu"))

    assert environment.hardware.startswith("emulated Ascend910B3")
    assert environment.facts["cann"] == "emulated"
    assert environment.facts["npu.conv.hf32"] == "True"


def test_every_flag_starts_at_its_default_and_round_trips():
    others = {"npu.cube_math_type": "3", "npu.precision_mode": "allow_fp32_to_fp16", "npu.deterministic_level": 2}
    for name, flag in open_device("npu").flags().items():
        other = others.get(name, not flag.default)
        before = flag.get()
        flag.set(other)
        moved = flag.get()
        flag.set(before)

        assert (before, moved, flag.get()) == (flag.default, other, flag.default), name


def test_an_internal_format_is_switched_on_for_its_cast_only():
    npu = open_device("npu")

    assert npu.storage_format(npu.cast_format(npu.place(torch.ones(2, 2)), 29)) == 29
    assert npu.flags()["npu.internal_formats"].get() is False


def test_the_requested_format_is_kept_beside_the_actual():
    npu = open_device("npu")
    tensor = torch.ops.npu.npu_format_cast(torch.ones(2, 2).npu(), 29)

    assert (npu.requested_format(tensor), npu.storage_format(tensor)) == (29, 2)


@pytest.mark.parametrize(("shape", "notes"), [((4,), ("FRACTAL_NZ was not exercised: the NPU used ND",)), ((2, 2), ())])
def test_a_format_that_was_not_exercised_is_reported(shape, notes):
    npu = open_device("npu")
    call = Call("torch.exp", (Ref(0),), tensors=(Tensor("float32", shape, device="npu", npu_format=29),))

    assert npu.review(call, [npu.cast_format(torch.ones(shape).npu(), 29)], Outcome()).notes == notes


@pytest.mark.parametrize(("dtype", "skipped"), [("float32", True), ("float64", False)])
def test_a_case_that_loses_float64_is_skipped(dtype, skipped):
    call = Call(
        "torch.Tensor.to", (Ref(0), Symbol("dtype", "float64")), tensors=(Tensor("float16", (1,), device="npu"),)
    )
    outcome = Outcome(Ref(0), {"out.0": Tensor(dtype, (1,), device="npu")})

    assert bool(open_device("npu").review(call, [torch.ones(1).npu()], outcome).skipped) is skipped


def test_a_cpu_fallback_is_seen_every_time_though_torch_npu_warns_once():
    notices = [
        b"[W] Warning: CAUTION: The operator 'aten::special_xlog1py' is not currently supported "
        b"on the NPU backend and will fall back to run on the CPU. This may have performance implications.\n"
    ]

    def on_cpu(x, y):
        if notices:
            os.write(2, notices.pop())
        return torch.special.xlog1py(x.cpu(), y.cpu()).npu()

    def reasons(work):
        with open_device("npu").watch() as seen:
            work()
        return seen

    x = torch.ones(2).npu()
    with torch.library._scoped_library("aten", "IMPL") as library:
        library.impl("special_xlog1py", on_cpu, "PrivateUse1", allow_override=True)
        seen = [reasons(lambda: torch.special.xlog1py(x, x)) for _ in range(3)]

    assert seen == [["aten::special_xlog1py fell back to the CPU"]] * 3
    assert reasons(x.exp) == reasons(lambda: torch.special.xlog1py(torch.ones(2), 2)) == []


def test_a_kernel_that_chooses_the_cpu_is_seen():
    with open_device("npu").watch() as seen:
        os.write(2, b"Now this operator will fallback to run on the CPU and may have performance implications.\n")

    assert seen == ["a kernel fell back to the CPU"]


def test_an_older_chip_starts_at_its_own_defaults():
    install("Ascend910PremiumA")
    off_default = [name for name, flag in open_device("npu").flags().items() if flag.get() != flag.default]
    jit = not torch.npu.is_jit_compile_false()
    install()

    assert jit and not off_default


def test_watching_passes_standard_error_on(tmp_path):
    stderr = os.dup(2)
    with (tmp_path / "log").open("wb") as log:
        os.dup2(log.fileno(), 2)
        with open_device("npu").watch():
            os.write(2, b"from a kernel\n")
        os.dup2(stderr, 2)

    assert (tmp_path / "log").read_text() == "from a kernel\n"


@pytest.mark.parametrize(
    ("message", "fault"),
    [
        ("NPU function error: device error type 3, error code is 507015\nERR00100 PTA call acl api failed", True),
        ("The Inner error is reported as above. error code is 161002", True),
        ("NPU function error: call aclnnAdd failed, error code is 161002\nERR00100 PTA call acl api failed", False),
        ("call aclnnAdd failed, detail:EZ1001: self is not valid.\nERR01100 OPS call acl api failed", False),
        ("call aclnnCast failed, detail:EZ9999: Inner Error!\nERR01100 OPS call acl api failed", True),
        ("CANN error: CANN Inner Error. Please rectify the fault", True),
        ("dim out of range\nERR01001 OPS invalid parameter", False),
    ],
)
def test_a_device_error_is_told_from_a_refused_argument(message, fault):
    assert open_device("npu").is_fault(RuntimeError(message)) is fault


@pytest.mark.parametrize(
    ("chip", "releases", "starts_on"),
    [
        ("Ascend910B3", "2.5.1 2.6.0.post5 2.7.1 2.7.1.post2 2.8.0.post2 2.9.0 2.9.0+git1234", True),
        ("Ascend910B3", "2.7.1.post4 2.7.1.post11 2.8.0.post4 2.9.0.post2 2.9.1 2.10.0 2.13.0", False),
        ("Ascend910_9391", "2.5.1 2.13.0", False),
        ("Ascend910B", "2.5.1 2.13.0", True),
        ("Ascend310P3", "2.5.1 2.13.0", True),
    ],
)
def test_whether_internal_formats_start_on_depends_on_the_chip_and_the_release(chip, releases, starts_on):
    assert {starts_with_internal_formats(chip, release) for release in releases.split()} == {starts_on}
