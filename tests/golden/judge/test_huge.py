import tracemalloc
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st

from golden.judge.case import judge
from golden.model.recipes import sample_positions
from golden.model.records import Call, Ref, Tensor, Verdict
from golden.ops.named_dims import by_position
from golden.store.validation import check_case
from golden.suite import bell, call, uniform
from golden_replay.execute import runner
from golden_replay.reference import float64, slices, whole


@pytest.fixture(autouse=True)
def small_limits(monkeypatch):
    monkeypatch.setattr(runner, "SAMPLE", 256)
    for module in (slices, float64):
        monkeypatch.setattr(module, "SLICE", 25)


@settings(max_examples=50, derandomize=True)
@given(st.integers(257, 2**40))
def test_a_sample_rises_and_holds_both_ends(size):
    positions = sample_positions(size, 256)

    assert len(positions) == 256 and (np.diff(positions) > 0).all()
    assert list(positions[:16]) == list(range(16)) and list(positions[-16:]) == list(range(size - 16, size))


def test_sample_positions_never_change():
    assert sample_positions(2**31 + 5, 16)[[1, 8, 14]].tolist() == [99729302, 1074990499, 2021569435]


def zeroed_at(*index):
    def kernel(x):
        y = torch.exp(x)
        y[index] = 0
        return y

    return kernel


def test_a_huge_output_is_stored_as_its_digest_and_a_sample(bench):
    output = bench.record(call(torch.exp, uniform((50, 100))).sampled()).outcome.tensors["out.0"]

    assert (output.kept, output.shape, output.sample.shape) == (False, (50, 100), (256,))


@pytest.mark.parametrize("layout", ["contiguous", "transposed"])
def test_a_verdict_on_a_sample_says_so_and_names_the_real_index(bench, layout):
    case = call(torch.exp, uniform((50, 100), torch.bfloat16, layout=layout)).sampled()
    finding = bench.judge(case, zeroed_at(49, 98))
    rounded = bench.judge(case, lambda x: torch.nextafter(x.exp(), x.exp() * 0))

    assert finding.verdict is Verdict.DIFFERENT and finding.details[0].startswith("worst at [49, 98]")
    assert rounded.verdict is Verdict.EQUIVALENT and "a sample of 256 of its 5,000 elements" in rounded.reason


def test_a_huge_gradient_that_torch_keeps_no_memory_for_is_sampled(bench):
    gradient = bench.record(call(torch.sgn, uniform(5000, grad=True)).sampled()).outcome.tensors["grad.0.0"]

    assert gradient.sample.fill == "00000000"


def test_a_huge_output_that_is_now_constant_is_different(bench):
    recorded = bench.record(call(torch.exp, uniform(5000)).sampled())
    replayed = bench.replay(recorded, torch.zeros_like)

    check_case(replayed.source.case(0))
    assert judge(recorded, replayed).verdict is Verdict.DIFFERENT


def test_repeated_elements_are_compared_once_and_all_counted(bench):
    def rows(first):
        return lambda x: torch.tensor([first, 2.0]).expand(2**36, 2)

    recorded = bench.record(call(torch.clone, uniform(2)), rows(1.0))

    finding = judge(recorded, bench.replay(recorded, rows(1.5)))

    assert finding.reason.startswith(f"{2**36:,} of {2**37:,} elements")


OUTSIDE = min(set(range(5000)) - set(sample_positions(5000, 256)))


def changed_outside(op, change):
    def kernel(x):
        y = op(x)
        y[OUTSIDE] = change(y[OUTSIDE])
        return y

    return kernel


@pytest.mark.parametrize(
    ("op", "change", "verdict"),
    [
        (torch.exp, lambda y: y * 1.001, Verdict.DIFFERENT),
        (torch.exp, lambda y: y * torch.nan, Verdict.DIFFERENT),
        (torch.exp, lambda y: y.nextafter(y * 2), Verdict.EQUIVALENT),
        (torch.neg, lambda y: y.nextafter(y * 2), Verdict.DIFFERENT),
        (torch.signbit, lambda y: ~y, Verdict.DIFFERENT),
    ],
)
def test_a_change_outside_the_sample_is_judged_too(bench, op, change, verdict):
    assert bench.judge(call(op, uniform(5000)).sampled(), changed_outside(op, change)).verdict is verdict


def test_a_change_outside_the_sample_that_float64_cannot_judge_is_no_pass(bench, monkeypatch):
    monkeypatch.setattr(whole, "_MOST_ELEMENTS", 100)

    assert bench.judge(call(torch.exp, uniform(5000)).sampled(), zeroed_at(OUTSIDE)).verdict is Verdict.SKIPPED


@pytest.mark.parametrize(
    "case",
    [
        call(torch.logsumexp, bell((3, 9, 5, 21), layout="transposed"), dim=[2], keepdim=True),
        call(torch.logsumexp, bell((3, 9, 5, 21)), [1, -2, 3]),
        call(torch.sum, bell((30, 50))),
        call(torch.mean, bell((30, 50)), 0, out=uniform(0)),
        call(torch.add, bell((30, 50)), bell(50), alpha=2, out=uniform(0)),
        call(torch.Tensor.mul_, bell((30, 50)), 3),
        call(torch.softmax, bell((30, 50)), 1),
    ],
    ids=lambda case: case.function.__name__,
)
@pytest.mark.parametrize("sampled", [False, True])
def test_a_reference_in_slices_matches_the_result(bench, case, sampled):
    run = bench.record(case.sampled() if sampled else case)
    output = run.outcome.tensors["out.0"]

    found = run.source.array(run.outcome.references["out.0"].value)

    np.testing.assert_allclose(found, run.source.array(output.sample or output), atol=1e-4)


@pytest.mark.parametrize(
    "case",
    [
        call(F.gelu, bell((3, 10, 50), grad=True, layout="transposed")),
        call(torch.mul, bell((30, 50), grad=True), bell((30, 50), grad=True)),
        call(torch.log_softmax, bell((6, 5, 7, 9), grad=True), 2),
        call(F.layer_norm, bell((30, 5, 10), grad=True), (5, 10), bell((5, 10))),
        call(F.linear, bell((3, 10, 30), grad=True), bell((30, 30)), bell(30)),
        call(F.linear, bell((30, 30), grad=True), bell((30, 30), grad=True)),  # whole, for the weight's gradient
    ],
    ids=lambda case: case.function.__name__,
)
def test_references_by_rows_match_the_results_and_gradients(bench, case):
    run = bench.record(case)

    assert run.outcome.references.keys() == run.outcome.tensors.keys() > {"out.0"}
    for label, reference in run.outcome.references.items():
        np.testing.assert_allclose(run.source.array(reference.value), run.result(label).array(), atol=1e-4)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("arguments", [(torch.tanh,), (F.gelu,), (torch.softmax, 1)], ids=["tanh", "gelu", "softmax"])
def test_a_large_reference_takes_a_few_times_the_memory_of_its_result(bench, monkeypatch, arguments, dtype):
    for module in (slices, float64):
        monkeypatch.setattr(module, "SLICE", 1 << 12)
    op, *rest = arguments
    run = bench.record(call(op, torch.linspace(-3, 3, 1 << 18).view(-1, 64).to(dtype), *rest))
    discard = SimpleNamespace(put=lambda raw, digest: digest)

    tracemalloc.start()
    assert float64.references(run.call, run.outcome, run.source, discard, "cpu")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()

    assert peak < 20 << 18  # bytes an element: float64 alone would take 8 for each of five copies


def test_named_dimensions_give_what_their_positions_give(bench):
    named = bench.record(call(torch.logsumexp, uniform((2, 3, 4), names=("A", "B", "C")), dim=["C", "A"]))

    expected = torch.logsumexp(torch.tensor(named.source.array(named.call.tensors[0])), [2, 0])

    assert named.call.tensors[0].names == ("A", "B", "C")
    np.testing.assert_array_equal(named.result("out.0").array(), expected)
    assert "out.0" in named.outcome.references


def test_aligning_by_name_becomes_a_permutation():
    tensor = Tensor("float32", (2, 3, 4), names=("A", "B", "C"))

    found = by_position(Call("torch.Tensor.align_to", (Ref(0), "C", "..."), tensors=(tensor,)))

    assert (found.op, found.args[1].items) == ("torch.Tensor.permute", (2, 0, 1))
