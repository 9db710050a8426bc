import pytest
import torch
import torch.nn.functional as F
from msgspec.structs import replace

from golden.judge.case import judge
from golden.model.records import Verdict
from golden.suite import bell, call, values

TIED = [[1.0, 3, 3, 0, 1, 3], [2, 2, 5, 2, 5, 0]]


def tied(grad=True):
    return values(TIED, grad=grad)


def from_the_end(op):
    """The same op, with ties going to the other end of the last dimension."""

    def kernel(x, *args, **kwargs):
        found = op(x.flip(-1), *args, **kwargs)
        if isinstance(found, torch.Tensor):
            return x.shape[-1] - 1 - found
        return found[0], x.shape[-1] - 1 - found[1]

    return kernel


SELECTIONS = [
    call(torch.max, tied(), 1),
    call(torch.max, tied(), dim=-1, keepdim=True),
    call(torch.median, tied(), 1),
    call(torch.kthvalue, tied(), 3),
    call(torch.sort, tied(), descending=True),
    call(torch.topk, tied(), 2),
    call(torch.argsort, tied(False)),
    call(torch.argmax, tied(False), 1),
]


@pytest.mark.parametrize("case", SELECTIONS, ids=lambda case: case.function.__name__)
def test_another_choice_among_ties_passes_and_a_wrong_index_does_not(bench, case):
    def wrong(*args, **kwargs):
        found = case.function(*args, **kwargs)
        return found * 0 + 3 if isinstance(found, torch.Tensor) else (found[0], found[1] * 0 + 5)

    finding = bench.judge(case, from_the_end(case.function))

    assert (finding.verdict, finding.symptom) == (Verdict.EQUIVALENT, "answer")
    assert bench.judge(case, wrong).verdict is Verdict.DIFFERENT


def test_a_stable_sort_has_one_answer(bench):
    assert bench.judge(call(torch.sort, tied(), stable=True), from_the_end(torch.sort)).verdict is Verdict.DIFFERENT


def test_topk_may_not_pick_one_element_twice(bench):
    def twice(x, k):
        found = torch.topk(x, k)
        return found.values, found.indices[:, :1].repeat(1, k)

    assert "twice" in bench.judge(call(torch.topk, tied(), 2), twice).reason


@pytest.mark.parametrize("ordered, verdict", [(False, Verdict.EQUIVALENT), (True, Verdict.DIFFERENT)])
def test_topk_may_change_its_order_only_where_it_is_unsorted(bench, ordered, verdict):
    def backwards(*args, **kwargs):
        return tuple(part.flip(-1) for part in torch.topk(*args, **kwargs))

    assert bench.judge(call(torch.topk, bell((3, 9), grad=True), 4, sorted=ordered), backwards).verdict is verdict


def test_a_gradient_must_follow_the_index_that_was_returned(bench):
    def inconsistent(x, dim):
        return torch.max(x, dim).values, from_the_end(torch.max)(x, dim)[1]

    assert "gradient" in bench.judge(call(torch.max, tied(), 1), inconsistent).reason


@pytest.mark.parametrize("indices, verdict", [([0, 0, 0], Verdict.EQUIVALENT), ([1, 1, 2], Verdict.DIFFERENT)])
def test_a_running_maximum_may_not_look_ahead(bench, indices, verdict):
    def kernel(x, dim):
        return x[indices], torch.tensor(indices)

    assert bench.judge(call(torch.cummax, values([1.0, 1, 1], grad=True), 0), kernel).verdict is verdict


@pytest.mark.parametrize("op, size", [(F.max_pool2d, 2), (F.adaptive_max_pool2d, (1, 2))])
@pytest.mark.parametrize("indices, verdict", [([5, 3], Verdict.EQUIVALENT), ([2, 3], Verdict.DIFFERENT)])
def test_pooling_may_pick_any_tie_inside_its_window(bench, op, size, indices, verdict):
    def kernel(x, *args, **kwargs):
        return x.flatten()[indices].view(1, 1, 2), torch.tensor([[indices]])

    case = call(op, values(torch.ones(1, 2, 4), grad=True), size, return_indices=True)

    assert bench.judge(case, kernel).verdict is verdict


def signs(count):
    return torch.tensor([-1.0, 1] * count)[:count]


def columns(matrix):
    return matrix * signs(matrix.shape[-1])


def rows(matrix):
    return columns(matrix.mT).mT


def same(matrix):
    return matrix


def edited(op, edits):
    return lambda *args, **kwargs: tuple(edit(part) for edit, part in zip(edits, op(*args, **kwargs), strict=True))


FACTORINGS = [
    (call(torch.linalg.svd, bell((2, 5, 3), grad=True)), (columns, same, rows)),
    (call(torch.linalg.svd, bell((3, 5), grad=True), full_matrices=False), (columns, same, rows)),
    (call(torch.linalg.svd, bell((4, 4), torch.complex64)), (lambda u: u * 1j, same, lambda vh: vh * -1j)),
    (call(torch.svd, bell((40, 30), grad=True)), (columns, same, columns)),
    (call(torch.linalg.eigh, bell((2, 4, 4), grad=True), UPLO="U"), (same, columns)),
    (call(torch.linalg.qr, bell((5, 3), grad=True)), (columns, rows)),
    (call(torch.linalg.qr, bell((5, 3)), mode="r"), (same, rows)),
    (call(torch.linalg.eig, bell((2, 5, 5))), (lambda w: w.flip(-1), lambda v: v.flip(-1) * 1j)),
]


@pytest.mark.parametrize(
    "case, edits", FACTORINGS, ids=lambda value: getattr(getattr(value, "function", 0), "__name__", "")
)
def test_other_signs_pass_with_their_gradients_and_spoilt_factors_do_not(bench, case, edits):
    finding = bench.judge(case, edited(case.function, edits))
    spoilt = [*edits[:-1], lambda part: edits[-1](part) * 1.0001]

    assert (finding.verdict, finding.symptom) == (Verdict.EQUIVALENT, "answer")
    assert bench.judge(case, edited(case.function, spoilt)).verdict is Verdict.DIFFERENT


def test_one_factor_may_not_change_sign_alone(bench):
    finding = bench.judge(call(torch.linalg.svd, bell((4, 4))), edited(torch.linalg.svd, (columns, same, same)))

    assert "do not multiply to the input" in finding.reason


def test_other_signs_do_not_excuse_a_wrong_gradient(bench):
    def kernel(x):
        return edited(torch.linalg.qr, (columns, rows))(x.detach() + 1.01 * (x - x.detach()))

    finding = bench.judge(call(torch.linalg.qr, bell((4, 4), grad=True)), kernel)

    assert (finding.verdict, finding.label) == (Verdict.DIFFERENT, "grad.0.0")


def test_a_replay_with_other_signs_can_serve_as_a_golden(bench):
    recorded = bench.record(call(torch.linalg.qr, bell((4, 4), grad=True)))
    accepted = bench.replay(recorded, edited(torch.linalg.qr, (columns, rows)))

    assert judge(accepted, bench.replay(accepted)).verdict is Verdict.EQUIVALENT


def test_eigenvalues_may_come_in_any_order(bench):
    case = call(torch.linalg.eigvals, bell((5, 5)))

    assert bench.judge(case, lambda x: torch.linalg.eigvals(x).flip(0)).verdict is Verdict.EQUIVALENT
    assert bench.judge(case, lambda x: torch.linalg.eigvals(x)[[0, 0, 2, 3, 4]]).verdict is Verdict.DIFFERENT


@pytest.mark.parametrize("first, verdict", [(-2.0, Verdict.EQUIVALENT), (1.0, Verdict.DIFFERENT)])
def test_another_pivot_must_be_as_large(bench, first, verdict):
    def factors(x):
        lower = x[1, 0] / x[0, 0]
        return torch.tensor([[x[0, 0], x[0, 1]], [lower, x[1, 1] - lower * x[0, 1]]])

    def packed(x):
        return factors(x.flip(0)), torch.tensor([2, 2], dtype=torch.int32)

    def unpacked(x):
        return torch.lu_unpack(*packed(x))

    matrix = values([[2.0, 1], [first, 3]])

    assert bench.judge(call(torch.linalg.lu_factor, matrix), packed).verdict is verdict
    assert bench.judge(call(torch.linalg.lu, matrix), unpacked).verdict is verdict


@pytest.mark.parametrize("scale, verdict", [(1.0, Verdict.EQUIVALENT), (1.01, Verdict.DIFFERENT)])
def test_a_reflector_may_point_either_way(bench, scale, verdict):
    def kernel(x):  # it takes (3, 4) to (5, 0), where LAPACK takes it to (-5, 0)
        return torch.tensor([[5.0], [-2.0]]), torch.tensor([0.4 * scale])

    assert bench.judge(call(torch.geqrf, values([[3.0], [4.0]])), kernel).verdict is verdict


@pytest.mark.parametrize("training, verdict", [(False, Verdict.EQUIVALENT), (True, Verdict.DIFFERENT)])
def test_a_workspace_may_hold_anything(bench, training, verdict):
    def kernel(*args):
        return torch.native_batch_norm(*args)[0], torch.ones(3), torch.ones(3)

    case = call(torch.native_batch_norm, bell((4, 3)), None, None, torch.zeros(3), torch.ones(3), training, 0.1, 1e-5)

    assert bench.judge(case, kernel).verdict is verdict


def test_arguments_that_no_real_call_has_leave_a_case_different(bench):
    recorded = bench.record(call(torch.sort, tied(), dim=-1))
    runs = recorded, bench.replay(recorded, from_the_end(torch.sort))
    forged = [replace(run, call=replace(run.call, kwargs={"dim": 9})) for run in runs]

    assert judge(*forged).verdict is Verdict.DIFFERENT


def test_a_sort_without_indices_may_swap_the_gradients_of_equal_inputs_only(bench):
    def of_the_neighbour(x):
        return x.msort().detach() + (x - x.detach()).roll(1, 0)

    case = call(torch.msort, values(list(zip(*TIED, strict=True)), grad=True))

    assert bench.judge(case, lambda x: x.flip(0).msort()).symptom == "answer"
    assert bench.judge(case, of_the_neighbour).verdict is Verdict.DIFFERENT
