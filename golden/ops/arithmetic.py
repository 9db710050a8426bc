"""What an op's row means for the rounding of one result of a call."""

import math

import numpy as np

from golden.model.dtypes import DTYPES, FLOAT32_EPS
from golden.model.labels import Label
from golden.model.records import Call, Group, Outcome, Ref, Value
from golden.ops.lookup import argument, spec_of, with_argument
from golden.ops.spec import Normalised, Product, Rounding, Sum, Unordered

ORDINARY = 8.0  # formulas such as gelu's cancel among numbers up to this size, however small their results are
_SHORT_SIDE = 8  # up to this length, an image's positions round by less than its values may
_LOST_TERMS = 16  # in a long sum that one term dominates, about one in so many terms costs a whole `eps`


def is_exact(call: Call, label: Label) -> bool:
    return spec_of(call).rounding is Rounding.EXACT and not label.is_gradient


def is_elementwise(call: Call) -> bool:
    return spec_of(call).rounding in (Rounding.ONCE, Rounding.ELEMENTWISE)


def cancels(call: Call, label: Label) -> bool:
    """Whether a small element of this result may be the difference of large numbers inside the formula."""
    return label.is_gradient or spec_of(call).rounding in (Rounding.GENERAL, Rounding.EXACT)


def rounds_once(call: Call) -> bool:
    """Whether no kernel has cause to round an input or a partial result. Some round a scalar to the tensors' dtype."""
    return (
        spec_of(call).rounding is Rounding.ONCE
        and all(map(_is_tensors, call.values()))
        and len({tensor.dtype for tensor in call.tensors}) == 1
    )


def is_accurate_everywhere(call: Call) -> bool:
    """Whether correct kernels stay accurate however sensitive the op is to its input, as `sin` does at large angles."""
    operands = len(call.args) + len(call.kwargs.keys() - {"out"})
    return (rounds_once(call) and operands == 1) or spec_of(call).normalised is not None


def shares_a_product(call: Call) -> bool:
    """Whether it scales a single number, so that all of its results inherit the rounding of that product."""
    is_scaled = spec_of(call).basic and call.kwargs.get("alpha", 1) != 1
    return is_scaled and any(tensor.size == 1 for tensor in call.tensors[1:])


def may_race(call: Call) -> bool:
    """Whether a correct kernel can have cause to give other bits from one run to the next."""
    spec = spec_of(call)
    return spec.unordered is not None or not (spec.product or is_elementwise(call))


def _is_tensors(value: Value) -> bool:
    return isinstance(value, Ref) or (isinstance(value, Group) and all(isinstance(item, Ref) for item in value.items))


def sums_in_any_order(call: Call, label: Label) -> bool:
    unordered = spec_of(call).unordered
    return unordered is Unordered.RESULTS or (unordered is Unordered.GRADIENTS and label.is_gradient)


def overlaps_patches(call: Call, label: Label) -> bool:
    """Whether this is a transposed convolution's result, to which a kernel may add each patch where it lies."""
    spec = spec_of(call)
    return spec.product is Product.CONV and spec.unordered is Unordered.RESULTS and label.is_output


def sums_narrowly(call: Call, label: Label) -> bool:
    """Whether torch's own 16-bit kernels add each term to the result where it lies, and so round at every term."""
    return (label.is_gradient and label.number in spec_of(call).narrow_gradients) or scatters_terms(call, label)


def scatters_terms(call: Call, label: Label) -> bool:
    """Whether it adds each term to the element that an index or a position names."""
    spec = spec_of(call)
    return sums_in_any_order(call, label) and not (spec.product or spec.sums)


def with_its_own_eps(call: Call) -> Call:
    """The call with a default that follows its dtype written out, so that it holds in float64 too."""
    name = spec_of(call).eps_parameter
    if not name or not call.tensors or argument(call, name) is not None:
        return call
    eps = min(DTYPES[call.tensors[0].dtype].eps, FLOAT32_EPS)
    return with_argument(call, name, eps)


def rounded_side(call: Call) -> int:
    """The longest side of an image in which rounded positions matter, and 0 for any other call."""
    spec = spec_of(call)
    longest = max(call.tensors[0].shape[2:], default=0) if spec.interpolates and call.tensors else 0
    return longest if longest > _SHORT_SIDE else _SHORT_SIDE if spec.cubic else 0  # cubic weights round as much


def terms(call: Call, label: Label, size: int) -> int:
    """About how many inputs feed one element of a result of this size."""
    spec, inputs = spec_of(call), list(call.tensors)
    if label.is_gradient and label.backward_pass < len(call.backward):
        inputs = [tensor for place, tensor in enumerate(inputs) if place != label.number or len(inputs) == 1]
        inputs += call.backward[label.backward_pass].cotangents.values()
    if not inputs or not size or (is_elementwise(call) and not label.is_gradient):
        return 1
    first, *others = sorted(inputs, key=lambda tensor: -tensor.size)
    count = first.size / size
    if others and spec.product:  # [m, k] by [k, n] gives [m, n]
        count = max(count, min(math.sqrt(first.size * others[0].size / size), others[0].size))
    elif spec.sums is Sum.CHANNEL and len(first.shape) > 1:
        count = max(count, first.size / max(first.shape[1], 1))
    elif spec.sums is Sum.SHARED and len(call.tensors) > 1:
        count = max(count, call.tensors[0].size / max(call.tensors[1].size, 1))
    elif spec.sums is Sum.DIMENSION:
        count = max(count, max(first.shape, default=1))
    elif side := rounded_side(call):  # a position is off by as much as a sum of so many terms would be
        count = max(count, (8 * side) ** 2)
    return max(1, round(count))


def dtype_eps(call: Call, outcome: Outcome, label: Label, dtype: str) -> float:
    """A gradient passes through the outputs' dtypes. `out=` and autocast hide the dtype that was computed in."""
    names = [dtype]
    if label.is_gradient:
        names += (tensor.dtype for key, tensor in outcome.tensors.items() if key.is_output)
    if spec_of(call).product and DTYPES[dtype].eps >= FLOAT32_EPS:
        names += call.modes.autocast.values()
    if "out" in call.kwargs and len(call.tensors) > 1:
        inputs = [tensor.dtype for tensor in call.tensors[:-1] if DTYPES[tensor.dtype].eps]
        names += sorted(inputs, key=lambda name: DTYPES[name].eps)[:1]
    if call.modes.autocast and spec_of(call).widens_last_step:
        names += (tensor.dtype for tensor in call.tensors[:1])
    return max(DTYPES[name].eps for name in names)


def exponentials(call: Call) -> int:
    """How many exponentials an op of the softmax family adds up for each row, and 0 for any other op."""
    if not spec_of(call).normalised or not call.tensors or not (shape := call.tensors[0].shape):
        return 0
    given = argument(call, "dim", default=min(1, len(shape) - 1))  # a loss has its classes there
    dims = given.items if isinstance(given, Group) else (given,)
    return math.prod(shape[dim % len(shape)] for dim in dims if isinstance(dim, int))


def lost_share(eps: float, count: int) -> float:
    """The share of a sum of so many exponentials that a kernel may lose. It keeps the sum in float32 at least."""
    return min(eps, FLOAT32_EPS) * count / _LOST_TERMS


def logarithms(call: Call, label: Label) -> int:
    """How many logarithms of such sums one element of this result adds up."""
    if spec_of(call).normalised is not Normalised.LOGARITHMS or label.is_gradient or not exponentials(call):
        return 0
    return call.tensors[0].size // exponentials(call) if argument(call, "reduction") == "sum" else 1


def unmasked(scale: float, sizes: np.ndarray) -> float:
    """Masks such as -1e9 would lift a tensor's scale until nothing could fail, so its smaller values cap it."""
    if scale <= ORDINARY:
        return scale
    few = sizes[:: len(sizes) // 512 | 1]
    few = few[few > 0]
    return min(scale, max(ORDINARY, 64 * float(np.partition(few, len(few) // 4)[len(few) // 4]))) if len(few) else scale
