"""What an op's row means for the oracles that can judge a call."""

from collections.abc import Iterator

import numpy as np

from golden.model.dtypes import DTYPES
from golden.model.labels import Label
from golden.model.records import Call, Group, Outcome, Tensor, Value
from golden.ops.arithmetic import is_exact
from golden.ops.lookup import spec_of
from golden.ops.spec import Access, Rounding, Rows


def rounds(call: Call, label: Label, result: Tensor) -> bool:
    """Whether correct kernels may give this result other bits."""
    return bool(DTYPES[result.dtype].eps) and not is_exact(call, label) and not is_workspace(call, label)


def computes(call: Call) -> bool:
    """Whether it does more than move or select values."""
    return spec_of(call).rounding is not Rounding.EXACT


def may_leave_range(call: Call, label: Label) -> bool:
    """Whether a correct kernel's inner products and sums may overflow, though the result is within range."""
    spec = spec_of(call)
    is_plain = spec.rounding is Rounding.ONCE or (spec.rows is Rows.ELEMENTS and len(call.tensors) == 1)
    takes_masks = spec.normalised is not None or spec.attends  # huge values are its daily input
    return not takes_masks and (label.is_gradient or not is_plain)


def is_workspace(call: Call, label: Label) -> bool:
    """Whether the kernel keeps this output for its own backward pass."""
    ambiguity = spec_of(call).ambiguity
    return bool(ambiguity and not ambiguity.check and label.is_output and label.number in ambiguity.outputs)


def has_float64_twin(call: Call, label: Label, result: Tensor) -> bool:
    """Whether the same call in float64 gives the right value of this result."""
    spec = spec_of(call)
    is_unwritten = spec.uninitialised or spec.access is Access.GROWS_STORAGE
    if not result.size or result.blank or is_unwritten or spec.follows_dtype or is_workspace(call, label):
        return False
    if rounds(call, label, result):
        return True
    # Moving, selecting and comparing floats is the same in any type that holds them and the call's scalars.
    floats = {tensor.dtype for tensor in (*call.tensors, result) if DTYPES[tensor.dtype].eps}
    selects = not computes(call) or spec.ambiguity is not None
    if not selects or len(floats) != 1 or any(tensor.blank for tensor in call.tensors):
        return False
    dtype = DTYPES[floats.pop()]
    if dtype.itemsize == 1:
        return False
    integers = [tensor for tensor in call.tensors if not DTYPES[tensor.dtype].eps]
    if integers and not DTYPES[result.dtype].eps and not spec.ambiguity:  # they are rounded before they are compared
        return False
    with np.errstate(all="ignore"):
        scalars = np.array(list(_numbers(*call.values())), np.float64)
        return DTYPES[result.dtype].eps > 0 or np.array_equal(dtype.values(dtype.rounded(scalars)), scalars)


def _numbers(*values: Value) -> Iterator[float]:
    for value in values:
        if isinstance(value, Group):
            yield from _numbers(*value.items)
        elif isinstance(value, int | float):
            yield value


def has_derivative(call: Call, outcome: Outcome) -> bool:
    """Whether its gradients should be the slopes of its float64 forward pass."""
    spec = spec_of(call)
    has_free_factors = spec.ambiguity is not None and bool(spec.ambiguity.signed)
    floats = {tensor.dtype for tensor in (*call.tensors, *outcome.tensors.values()) if DTYPES[tensor.dtype].eps}
    casts = not computes(call) and len(floats) > 1
    overlaps = any(tensor.storage is not None or tensor.blank for tensor in call.tensors)
    is_sampled = any(tensor.sample for tensor in outcome.tensors.values())
    return not (
        spec.defines_gradient or spec.rounds_then_chooses or has_free_factors or casts or overlaps or is_sampled
    )
