import pytest

from golden.judge.finding import Finding
from golden.judge.policy import Policy
from golden.judge.symptom import Symptom
from golden.judge.tensor import Side
from golden.model.labels import Label
from golden.model.records import Call, Environment, Group, Header, Modes, Outcome, Ref, Tensor, Verdict
from golden.ops.arithmetic import sums_in_any_order

SUITE = Header("suite")


@pytest.mark.parametrize(
    ("op", "changed", "device", "flags", "fails"),
    [
        ("torch.nn.functional.interpolate", ["grad.0.0"], "cuda", {}, False),
        ("torch.Tensor.index_add_", ["out.0"], "npu", {}, False),
        ("torch.conv2d", ["grad.0.0"], "cuda", {}, False),
        ("torch.nn.functional.interpolate", ["grad.0.0"], "cpu", {}, True),
        ("torch.nn.functional.interpolate", ["out.0", "grad.0.0"], "cuda", {}, True),
        ("torch.nn.functional.interpolate", ["grad.0.0"], "cuda", {"deterministic": 2}, True),
        ("torch.conv2d", ["grad.0.0"], "cuda", {"cuda.cudnn.deterministic": True}, True),
        ("torch.exp", ["grad.0.0"], "cuda", {}, True),
    ],
)
def test_on_one_chip_only_sums_in_no_fixed_order_may_round_another_way(op, changed, device, flags, fails):
    def run(others):
        tensors = {Label(label): Tensor("float32", (2,), f"{label in others:032x}") for label in ("out.0", "grad.0.0")}
        call = Call(op, modes=Modes(flags=flags))
        return Side(None, call, Outcome(tensors=tensors, stable=True), Environment(device, "one chip"))

    rounding, runs = Finding(Verdict.EQUIVALENT, symptom=Symptom.ROUNDING), (run([]), run(changed))

    assert Policy.DEFAULT.fails(rounding, *runs, SUITE) == fails
    assert Policy.EXACT.fails(rounding, *runs, SUITE) and Policy.DEFAULT.fails(Finding(Verdict.DIFFERENT), *runs, SUITE)


SLICE = Group("slice", (1, None, None))


@pytest.mark.parametrize(
    ("name", "copying", "summing"),
    [
        ("pad", ((1, 1), "constant"), ((1, 1), "reflect")),
        ("__getitem__", (Group("tuple", (SLICE, 0)),), (Group("tuple", (SLICE, Ref(1))),)),
        ("index_put_", (Ref(1), Ref(2)), (Ref(1), Ref(2), True)),
        ("put", (Ref(1), Ref(2), False), (Ref(1), Ref(2), True)),
    ],
)
def test_a_form_that_only_copies_is_no_sum(name, copying, summing):
    calls = [Call(f"torch.Tensor.{name}", (Ref(0), *args)) for args in (copying, summing)]

    assert [sums_in_any_order(call, Label.gradient(0, 0)) for call in calls] == [False, True]
