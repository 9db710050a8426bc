"""The error that torch's own way of computing a call explains: steps that each round, and sums in a narrow type."""

import dataclasses
import math
from collections.abc import Iterable

import numpy as np

from golden.errors import GoldenError
from golden.model.dtypes import DTYPES, DType
from golden.model.labels import FIRST_OUTPUT, Label
from golden.model.records import Call, Tensor
from golden.ops.arithmetic import is_elementwise, terms
from golden.ops.lookup import spec_of
from golden.ops.oracles import may_leave_range
from golden.ops.spec import OpSpec, Sum
from golden_replay.reference.perturb import peaks, widened
from golden_replay.reference.rounding import RoundedKernels
from golden_replay.reference.sensitivity import Arrays, WideCall, peak

_FLOAT32 = DTYPES["float32"]
_TINY, _HUGE = 2.0**-57, 2.0**57  # beyond these, a square or a sum of squares leaves its range
_NEAR_OVERFLOW = _FLOAT32.largest / 1024  # the terms of such a result may be larger than the result
WAYS = 4  # of rounding, which are tried together
_MARGIN = 3  # over the largest error of those ways, which are only a sample
_ELIMINATION_STEPS = 8  # a factorisation is exact for a matrix that is about so far from its own
_BLOWN_UP = 2.0**12  # far above what a move does to a result that is merely near zero
_MOST_TURNS = 2.0**20  # beyond so many, a float32 angle no longer tells one pole from the next
_POLE = 16  # far above what chance makes of two moves at one jump
_DRIFTING_TERMS = 32  # a running sum drifts by a step for every so many terms at most
_REPEATED_TERMS = 4  # the same, where they are all one number
_FEW_VALUES = 8
_MOST_SCATTERED = 2.0**-10  # of a scattered float32 sum, so that one which is kept in bfloat16 still fails
_MOST_LOST = 0.98  # of a sum, so that one which is left at zero still fails


def inner_roundings(wide: WideCall, exact: Arrays, eps: float, dtype: DType, ways: Iterable[int]) -> Arrays:
    """How far each value may move, beyond its own rounding, where every kernel inside the call rounds its result.

    That is without bound for a value that a step's overflow turns into NaN or inf.
    """
    largest, spec = _jumps(wide, exact, eps), spec_of(wide.call)
    # A forward pass in float16 can widen its steps, and should. Only a product hands on its result in float16.
    forward_range = dtype if spec.product else _FLOAT32
    for way in ways:
        try:
            with RoundedKernels(eps, dtype, forward_range, way):
                rounded = wide.values()
        except GoldenError:
            raise
        except Exception:  # a rounding left the op's domain
            continue
        for label, values in exact.items():
            if rounded[label].shape == values.shape:
                error = _beyond_rounding(rounded[label], values, dtype)
                np.fmax(largest[label], error, out=largest[label])
    if spec.eliminates:
        largest = {label: _throughout_each_matrix(moved, exact[label]) for label, moved in largest.items()}
    return {
        label: np.asarray(_MARGIN * moved + _rounded_inside(wide, label, exact[label], eps))
        for label, moved in largest.items()
    }


def _rounded_inside(wide: WideCall, label: Label, exact: np.ndarray, eps: float) -> np.ndarray:
    """What a kernel loses by keeping an exponent in float32, or a mean or a weight in the call's dtype."""
    spec = spec_of(wide.call)
    if spec.exponentiates:
        exponents = np.log(np.abs(exact).clip(_FLOAT32.tiny, _FLOAT32.largest))
        return _MARGIN * min(eps, _FLOAT32.eps) * np.abs(exponents).max() * np.abs(exact)
    if spec.gates and label.is_gradient:
        cotangent = wide.arrays[-1]
        dim = next(dim for dim, size in enumerate(exact.shape) if size != cotangent.shape[dim])
        products = np.nan_to_num(np.abs(np.split(widened(wide.arrays[0]), 2, dim)[0] * cotangent), posinf=0)
        return np.concatenate([np.zeros(products.shape), eps * products], dim)
    if spec.cubic and spec.rounds_by_range:
        image, cotangent = wide.arrays[0], wide.arrays[-1]
        if label.is_gradient and label.number:  # the slopes of the weights cancel where pixels are alike
            slopes = peak(image) * peak(cotangent) * max(image.shape[2:])
            return np.asarray(_MARGIN * eps * slopes * math.sqrt(image.shape[1]))
        return np.asarray(_MARGIN * eps * peak(exact))
    keeps_means = spec.sums is Sum.CHANNEL and label == FIRST_OUTPUT
    return eps * wide.scaled_means(exact.shape) / 2 if keeps_means else np.zeros(())


def _jumps(wide: WideCall, exact: Arrays, eps: float) -> Arrays:
    """How far each value may move where a rounding inside a kernel takes it over an edge."""
    spec = spec_of(wide.call)
    step = (_ELIMINATION_STEPS if spec.eliminates else 2) * eps
    if not (spec.rounds_then_chooses or spec.rounds_bounds or spec.eliminates):  # a nearly singular matrix jumps too
        return {label: np.zeros(values.shape) for label, values in exact.items()}
    jumps = _largest_moves(wide, exact, step)
    if spec.eliminates:  # only at a singular matrix does a smaller move make a larger change
        for label, moved in _largest_moves(wide, exact, step / _BLOWN_UP).items():
            usual = peaks(np.fmax(jumps[label], np.abs(exact[label])), by_matrix=True)
            np.copyto(jumps[label], np.inf, where=peaks(moved, by_matrix=True) > _POLE * usual)
    return jumps


def _largest_moves(wide: WideCall, exact: Arrays, step: float) -> Arrays:
    largest = {label: np.zeros(values.shape) for label, values in exact.items()}
    for moved in wide.moved(step):
        for label, values in exact.items():
            if moved[label].shape == values.shape:
                np.fmax(largest[label], np.abs(moved[label] - values), out=largest[label])
    return largest


def _finite_by_chance(wide: WideCall, exact: Arrays, eps: float) -> Arrays:
    """Which values a rounding takes to or from NaN and inf, as where equal terms cancel or a position picks a NaN."""
    found = {label: np.zeros(values.shape, bool) for label, values in exact.items()}
    if _mixes(spec_of(wide.call)) and not all(np.isfinite(values).all() for values in exact.values()):
        for moved in wide.moved(2 * eps):
            for label, values in exact.items():
                found[label] |= np.isfinite(moved[label]) != np.isfinite(values)
    return found


def _mixes(spec: OpSpec) -> bool:
    """Whether each result is a weighted sum of many inputs, as in a product or a transform."""
    return spec.product is not None or spec.interpolates or spec.sums is Sum.DIMENSION


def _throughout_each_matrix(errors: np.ndarray, exact: np.ndarray) -> np.ndarray:
    """A factorisation is accurate by the norm of a matrix. One that a rounding blows up has no digit right."""
    worst = peaks(errors, by_matrix=True)
    return np.where(worst > np.maximum(peaks(exact, by_matrix=True), _BLOWN_UP), np.inf, np.fmax(errors, worst))


def integer_steps(promoted: np.ndarray, given: np.ndarray, dtype: DType) -> np.ndarray:
    """For floats that are computed from integers. The op's first steps may stay integers, and wrap or truncate."""
    return _MARGIN * _beyond_rounding(given, promoted, dtype)


def _beyond_rounding(found: np.ndarray, exact: np.ndarray, dtype: DType) -> np.ndarray:
    step = np.ldexp(dtype.eps, np.frexp(np.fmax(np.abs(exact), dtype.tiny))[1] - 1)
    error = np.abs(found - exact) - (2 * step if dtype.is_complex else step)
    is_same = (found == exact) | (np.isnan(found) & np.isnan(exact))
    overflows = np.isinf(found) & (np.abs(exact) > dtype.largest)
    return np.where(is_same | overflows, 0, np.nan_to_num(error, nan=np.inf, posinf=np.inf))


def out_of_range(wide: WideCall, exact: Arrays, eps: float, dtype: DType) -> Arrays:
    """Inf for each value that a float32 kernel may lose to overflow or underflow, NaN where any NaN or inf will do.

    The first are the values that rest on an input whose square is outside float32's range. Any value that a huge input
    reaches does, which a NaN in its place shows. A tiny input counts only where a zero in its place would show.
    """
    sizes = [np.abs(widened(array)) if array.dtype.kind not in "biu" else np.zeros(()) for array in wide.arrays]
    huge = _changed(wide, exact, [np.isfinite(size) & (size > _HUGE) for size in sizes], np.nan)
    tiny = _changed(wide, exact, [(size > 0) & (size < _TINY) for size in sizes], 0)
    spec, is_finite = spec_of(wide.call), all(np.isfinite(size).all() for size in sizes)
    by_chance, found = _finite_by_chance(wide, exact, eps), {}
    for label, values in exact.items():
        is_swamped = spec.eliminates and not (is_finite and np.abs(values).max() < _HUGE and not tiny[label].any())
        overflows = ~(np.abs(values) <= min(dtype.largest, _NEAR_OVERFLOW))
        is_lost = huge[label] | tiny[label] | is_swamped | (overflows & (dtype.itemsize == 1))  # float8 may saturate
        # A transform or a product turns an inf into NaN or leaves it, by the order of its terms.
        is_any_nonfinite = (is_finite or _mixes(spec)) & overflows
        if not may_leave_range(wide.call, label):  # but a weight that underflows turns an infinite value into NaN
            is_lost, is_any_nonfinite = np.zeros((), bool), spec.attends & np.isinf(values)
        if spec.reflects:
            is_lost = is_lost | (wide.arrays[0] < -_MOST_TURNS)
        found[label] = np.where(is_lost | by_chance[label], np.inf, np.where(is_any_nonfinite, np.nan, 0))
    return found


def _changed(wide: WideCall, exact: Arrays, chosen: list[np.ndarray], substitute: float) -> Arrays:
    """Which values change by more than a rounding when the chosen inputs are replaced."""
    if not any(mask.any() for mask in chosen):
        return dict.fromkeys(exact, np.zeros((), bool))
    pairs = zip(chosen, wide.arrays, strict=True)
    arrays = [np.where(mask, substitute, widened(array)) if mask.any() else array for mask, array in pairs]
    try:
        found = dataclasses.replace(wide, arrays=arrays).values()
        return {label: ~np.isclose(found[label], exact[label], _FLOAT32.eps, 0, equal_nan=True) for label in exact}
    except GoldenError:
        raise
    except Exception:  # as a factorisation refuses NaN, in which every input reaches every value
        return dict.fromkeys(exact, np.ones((), bool))


def mixed_dtypes(call: Call, result: Tensor, exact: np.ndarray, sensitivity: np.ndarray) -> np.ndarray:
    """The roundings of a step that sees only the narrowest of several floating inputs, and so stays in its dtype."""
    given = {DTYPES[tensor.dtype].eps for tensor in call.tensors} - {0}
    if max(given, default=0) <= DTYPES[result.dtype].eps:
        return np.zeros(exact.shape)
    if len(given) == 1:  # attention's float32 logarithms rest on 16-bit weights
        return np.full(exact.shape, max(given) if spec_of(call).attends else 0)
    reach = np.nan_to_num(np.abs(exact) + sensitivity, posinf=0)
    return _MARGIN * max(given) * (reach + np.median(reach))


def repeat_terms(arrays: Iterable[np.ndarray]) -> bool:
    """Whether a sum over these takes the same terms again and again."""
    floats = [array for array in arrays if array.dtype.kind not in "biu" and array.size > _FEW_VALUES]
    return bool(floats) and all(map(_has_few_values, floats))


def _has_few_values(array: np.ndarray) -> bool:
    sample = np.unique(array.flat[:: array.size // 1024 | 1])
    return len(sample) <= _FEW_VALUES and len(np.unique(array)) <= _FEW_VALUES


def running_sums(call: Call, label: Label, exact: np.ndarray, sensitivity: np.ndarray, *, repeats: bool) -> np.ndarray:
    """The drift of a float32 sum that takes its terms one after another, where they are alike and so round alike."""
    spec, reach = spec_of(call), np.nan_to_num(np.abs(exact) + sensitivity, posinf=0)
    if spec.lost_steps:
        return spec.lost_steps * _FLOAT32.eps * (reach + min(reach.max(), 1))
    if spec.sums is Sum.REDUCED or not call.tensors or is_elementwise(call):  # torch takes those sums in pairs
        return np.zeros(exact.shape)
    shape, count = call.tensors[0].shape, terms(call, label, exact.size)
    if label.is_gradient and call.backward[0].cotangents:  # it starts from the sums of the forward pass
        count = max(count, terms(call, FIRST_OUTPUT, next(iter(call.backward[0].cotangents.values())).size))
    if spec.sums is Sum.DIMENSION:  # a transform may pad its input to any length
        count = max(count, exact.size // max(call.tensors[0].size, 1))
    slack = count // (_REPEATED_TERMS if repeats or spec.repeats_terms else _DRIFTING_TERMS) * _FLOAT32.eps * reach
    if spec.eliminates:
        slack += max(shape[-2:], default=0) * _FLOAT32.eps * (reach + np.median(reach))
    if spec.interpolates:
        slack += 2 * max(shape[2:], default=0) * _FLOAT32.eps * reach.max()
    return slack


def scattered_sums(sizes: np.ndarray, source: np.ndarray, eps: float) -> np.ndarray:
    """The error of adding up terms of these `sizes` from a `source`, any number of which may meet."""
    repeats = np.fmin(sizes / peak(source), source.size) / _REPEATED_TERMS if repeat_terms([source]) else 0
    return np.nan_to_num(sizes * (eps / 2 + np.fmin(eps * repeats, _MOST_SCATTERED)), posinf=0)


def sizes_of_terms(wide: WideCall, exact: Arrays) -> Arrays:
    """The sum of the magnitudes of each value's terms, for an op that only adds up its inputs or its cotangents."""
    count = len(wide.call.tensors)
    sizes = [np.abs(array) if array.dtype.kind not in "biu" else array for array in wide.arrays]
    of_results = dataclasses.replace(wide, arrays=sizes).values()
    of_gradients = dataclasses.replace(wide, arrays=[*wide.arrays[:count], *sizes[count:]]).values()
    return {label: np.asarray(np.abs((of_gradients if label.is_gradient else of_results)[label])) for label in exact}


def narrow_sums(call: Call, exact: np.ndarray, sensitivity: np.ndarray, sizes: np.ndarray, eps: float) -> np.ndarray:
    """The error of adding up terms of these `sizes` in a 16-bit dtype.

    Terms of mixed signs lose about a step each. Terms of one sign lose more, since the sum outgrows them. There are as
    many of those as the square of the value over its sensitivity.
    """
    if spec_of(call).sums is Sum.DIMENSION:  # a weight's gradient, which has a term with either sign for each row
        sizes = math.sqrt(call.tensors[0].size / exact.size) * sensitivity
    of_one_sign = np.fmin((np.abs(exact) / sensitivity) ** 2, max(tensor.size for tensor in call.all_tensors()))
    return np.nan_to_num(2 * eps * sizes + np.fmin(eps * of_one_sign, _MOST_LOST) * np.abs(exact), posinf=0)
