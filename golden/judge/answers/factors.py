"""What must hold of a matrix's factors, whatever their signs, order and pivots.

A stable factorisation is exact for a matrix within a few roundings of the one given, so residuals are bounded
against that matrix's norm.
"""

import math

import numpy as np

from golden.judge.answers.answer import Answer, require
from golden.ops.lookup import argument
from golden.support import slow

_SLACK = 2


def _adjoint(matrices: np.ndarray) -> np.ndarray:
    return matrices.conj().swapaxes(-1, -2)


def _norm(matrices: np.ndarray) -> np.ndarray:
    return np.linalg.norm(matrices, axis=(-2, -1))


def _rounding(answer: Answer) -> float:
    return _SLACK * answer.steps() * math.sqrt(max(answer.input.shape[-2:]))


def _require_close(answer: Answer, found: np.ndarray, wanted: np.ndarray, otherwise: str) -> None:
    require((_norm(found - wanted) <= _rounding(answer) * _norm(wanted)).all(), otherwise)


def _require_orthonormal(answer: Answer, columns: np.ndarray) -> None:
    _require_close(answer, _adjoint(columns) @ columns, np.eye(columns.shape[-1]), "its vectors are not orthonormal")


def _require_product(answer: Answer, product: np.ndarray) -> None:
    _require_close(answer, product, answer.input, "its factors do not multiply to the input")


def _check_singular(answer: Answer, left: np.ndarray, right: np.ndarray) -> None:
    values = answer.new(1)
    count = values.shape[-1]
    _require_orthonormal(answer, left)
    _require_orthonormal(answer, right)
    _require_product(answer, left[..., :count] * values[..., None, :] @ _adjoint(right[..., :count]))


def check_svd(answer: Answer) -> None:
    _check_singular(answer, answer.new(0), _adjoint(answer.new(2)))


def check_old_svd(answer: Answer) -> None:
    _check_singular(answer, answer.new(0), answer.new(2))


def check_eigh(answer: Answer) -> None:
    upper = str(argument(answer.call, "UPLO", default="L")).upper() == "U"
    half = np.tril(_adjoint(answer.input) if upper else answer.input, -1)
    matrix = half + _adjoint(half) + answer.input.real * np.eye(half.shape[-1])
    values, vectors = answer.new(0), answer.new(1)
    _require_orthonormal(answer, vectors)
    _require_close(answer, vectors * values[..., None, :] @ _adjoint(vectors), matrix, "they are not its eigenvectors")


def check_eigenvalues(answer: Answer) -> None:
    """Rounding moves an eigenvalue by its condition number, and never by more than it moves a double one."""
    size, old, new = answer.input.shape[-1], answer.old(0), answer.new(0)
    require(np.isfinite(answer.input).all() and np.isfinite(old + new).all(), "an eigenvalue is not finite")
    for matrix, before, after in zip(
        answer.input.reshape(-1, size, size), old.reshape(-1, size), new.reshape(-1, size), strict=True
    ):
        gaps = np.abs(before[:, None] - after)
        moved = min(_rounding(answer) * np.linalg.cond(np.linalg.eig(matrix)[1]), math.sqrt(_rounding(answer)))
        paired = slow.optimize.linear_sum_assignment(gaps)
        require(gaps[paired].max() <= moved * np.linalg.norm(matrix, 2), "its eigenvalues changed")


def check_eig(answer: Answer) -> None:
    check_eigenvalues(answer)
    values, vectors = answer.new(0), answer.new(1)
    require((np.abs(np.linalg.norm(vectors, axis=-2) - 1) <= _rounding(answer)).all(), "a vector's length is not 1")
    residual = _norm(answer.input @ vectors - vectors * values[..., None, :])
    require((residual <= _rounding(answer) * _norm(answer.input)).all(), "they are not its eigenvectors")
    before, after = (np.linalg.matrix_rank(side, math.sqrt(_rounding(answer))) for side in (answer.old(1), vectors))
    require(np.all(after >= before), "it repeats an eigenvector")


def check_qr(answer: Answer) -> None:
    q, r = answer.new(0), answer.new(1)
    require(not np.tril(r, -1).any(), "R is not triangular")
    if q.ndim < 2:  # mode="r"
        _require_close(answer, _adjoint(r) @ r, _adjoint(answer.input) @ answer.input, "R does not fit the input")
    else:
        _require_orthonormal(answer, q)
        _require_product(answer, q @ r)


def check_reflectors(answer: Answer) -> None:
    packed, scales = answer.new(0), answer.new(1)
    reflectors, product = np.tril(packed, -1) + np.eye(*packed.shape[-2:]), np.triu(packed)
    for column in reversed(range(scales.shape[-1])):
        vector = reflectors[..., column : column + 1]
        product = product - scales[..., column, None, None] * vector * (_adjoint(vector) @ product)
    _require_product(answer, product)
    r = np.triu(packed)
    _require_close(answer, _adjoint(r) @ r, _adjoint(answer.input) @ answer.input, "R does not fit the input")


def _require_lu(answer: Answer, lower: np.ndarray, upper: np.ndarray, permuted: np.ndarray) -> None:
    bound = _rounding(answer) * _norm(np.abs(lower) @ np.abs(upper))
    require((_norm(lower @ upper - permuted) <= bound).all(), "its factors do not multiply to the input")
    # A complex pivot is chosen by the sum of its parts.
    largest = math.sqrt(2) if np.iscomplexobj(lower) else 1
    require((np.abs(lower) <= largest + _rounding(answer)).all(), "a pivot is not the largest in its column")


def check_lu(answer: Answer) -> None:
    order, lower, upper = map(answer.new, range(3))
    require(not np.array_equal(order, answer.old(0)), "the pivots are the same")
    is_permutation = np.isin(order, (0, 1)).all() and (order.sum(-1) == 1).all() and (order.sum(-2) == 1).all()
    require(is_permutation, "P is not a permutation")
    require(
        (np.triu(lower) == np.eye(*lower.shape[-2:])).all() and not np.tril(upper, -1).any(),
        "a factor is not triangular",
    )
    _require_lu(answer, lower, upper, _adjoint(order) @ answer.input)


def check_packed_lu(answer: Answer) -> None:
    packed, pivots = answer.new(0), answer.new(1)
    require(not np.array_equal(pivots, answer.old(1)), "the pivots are the same")
    rows, count = packed.shape[-2], pivots.shape[-1]
    require(((pivots >= 1) & (pivots <= rows)).all(), "a pivot is out of range")
    permuted = answer.input.copy()
    for *batch, row in np.ndindex(pivots.shape):
        matrix, other = permuted[tuple(batch)], pivots[(*batch, row)] - 1
        matrix[[row, other]] = matrix[[other, row]]
    lower = np.tril(packed, -1)[..., :count] + np.eye(rows, count)
    _require_lu(answer, lower, np.triu(packed)[..., :count, :], permuted)
