"""Calls that torch takes without a word and leaves undefined, where trying them would not show that, or not safely.

One thread repeats its bits although others could race. A kernel that checks nothing may spoil the heap and go on.
"""

import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch

from golden.model.dtypes import DTYPES
from golden.model.geometry import extent
from golden.ops.centring import centred_shape
from golden.ops.spec import Product, Sum
from golden_recorder.suites.edges.sample import Sample
from golden_replay.bridge.snapshot import DTYPE_NAMES

Arguments = Sequence[Any]
Keywords = dict[str, Any]

_NORMS = ("norm", "matrix_norm")
_SINGULAR = 8  # steps of the largest singular value, within which the smallest is only rounding


def applies(sample: Sample, args: Arguments, kwargs: Keywords) -> bool:
    name = sample.name.strip("_")
    if _lacks_variance(sample, args) or _interpolates_integers(sample) or _rounds_positions(sample, args):
        return True
    if _has_infinite_factor(sample, args, kwargs) or _scales_past_image(sample, args, kwargs):
        return True
    if _decomposes(sample) and not all(tensor.isfinite().all() for tensor in _tensors(args)):
        return True
    rule = _has_no_polynomial if "_polynomial_" in name else _RULES.get(name)
    return bool(rule and rule(args, kwargs)) or _leaves_integer_range(sample, args, kwargs)


def pivots_on_rounding(sample: Sample, args: Arguments, outputs: Sequence[torch.Tensor]) -> bool:
    """Whether it returns pivots or a status for a matrix that is singular, but only to within rounding."""
    has_choices = any(not DTYPES[DTYPE_NAMES[output.dtype]].eps for output in outputs) or sample.name.endswith("lu")
    matrices = _tensors(args)[0].detach() if sample.row.eliminates and has_choices else None
    if matrices is None or matrices.ndim < 2 or not matrices.numel() or not matrices.isfinite().all():
        return False
    values = torch.linalg.svdvals(matrices)
    return bool((values[..., -1] < values[..., 0] * _SINGULAR * DTYPES[sample.dtype].eps).any())


def has_pole_at_minus_zero(sample: Sample, gradients: Sequence[torch.Tensor]) -> bool:
    """A formula may or may not give an infinite slope the sign of the zero."""
    has_zeros = any(word.endswith("signed-zeros") for word in sample.words)
    return has_zeros and any(gradient.isinf().any() for gradient in gradients)


def _decomposes(sample: Sample) -> bool:
    """Whether it may need eigenvalues or singular values, or returns pivots. LAPACK has none for NaN or inf."""
    by_order = any(order in ("nuc", 2, -2) for order in sample.leaves.values() if type(order) in (int, float, str))
    by_name = re.search("eig|svd|pinv|lstsq|cond|matrix_rank|(^|_)lu$|(lu|ldl)_factor|lu_with_info", sample.name)
    return bool(by_name) or (sample.name in _NORMS and by_order)


def _lacks_variance(sample: Sample, args: Arguments) -> bool:
    """Whether a normalisation divides nothing but the rounding error of a mean by its epsilon."""
    if not sample.row.sums or not (shape := centred_shape(sample.call, args[0].shape)):
        return False
    groups = args[0].detach().reshape(shape).transpose(0, 1).flatten(1)
    if groups.shape[1] == 2 and args[0].requires_grad:  # two values become 1 and -1, whose gradient is all rounding
        return True
    return bool(((groups == groups[:, :1]).all(1) & (groups[:, 0] != 0) & groups[:, 0].isfinite()).any())


def _interpolates_integers(sample: Sample) -> bool:
    """No rule says how that rounds."""
    is_nearest = "nearest" in f"{sample.name} {sample.arguments.get('mode')}"
    return sample.row.interpolates and not is_nearest and not DTYPES[sample.dtype].eps


def _rounds_positions(sample: Sample, args: Arguments) -> bool:
    """Whether it works out positions in a dtype so coarse, for its image, that rounding picks the pixels."""
    if not sample.name.startswith(("fractional_", "grid_sample")):
        return False
    side, eps = max(args[0].shape[2:], default=0), DTYPES[sample.dtype].eps
    if not sample.row.interpolates:
        return side * side * eps > 1 / 16  # any of a pool's many windows may move
    return bool((args[1].detach().double().abs().clamp(min=1) * side * eps > 1 / 2).any())


def _scales_past_image(sample: Sample, args: Arguments, kwargs: Keywords) -> bool:
    """Whether its scales, which a kernel trusts, put some of its output's positions beyond its input."""
    scales = [value for name, value in kwargs.items() if name.startswith("scales")] if sample.row.interpolates else []
    sides = zip(scales, kwargs.get("output_size") or (), args[0].shape[2:], strict=False) if scales else ()
    return any(scale and scale > 0 and size / scale > side + 1 for scale, size, side in sides)


def _has_infinite_factor(sample: Sample, args: Arguments, kwargs: Keywords) -> bool:
    """Whether the way that a kernel arranges its formula decides between inf, NaN and a number.

    A convolution may or may not multiply by the zeros that pad its input, or that fill the gaps of a dilation. A
    normalisation may fold its weights into its statistics, and an optimizer has two ways to blend a state.
    """
    row = sample.row
    if row.product is Product.CONV:
        is_padded = kwargs.get("padding") not in (None, 0, "valid")
        spacings = ("dilation", "stride") if "transpose" in sample.name else ("dilation",)
        has_gaps = any(np.max(kwargs.get(name, 1)) > 1 for name in spacings)
        return not all(tensor.isfinite().all() for tensor in args[0 if has_gaps else 1 if is_padded else 2 : 2])
    if row.sums is Sum.CHANNEL or row.writes == "*":
        return any(tensor.isinf().any() for tensor in _tensors([*args, *kwargs.values()]))
    return False


def _repeats(indices: np.ndarray, axis: int = 0) -> bool:
    """Whether two writes go to one place, so that either may come last."""
    return bool(indices.ndim and (np.diff(np.sort(indices, axis), axis=axis) == 0).any())


def _wrapped(index: torch.Tensor, size: int) -> np.ndarray:
    return index.numpy() % max(size, 1)


def _scatters_twice(args: Arguments, kwargs: Keywords) -> bool:
    _, dim, index, *source = args
    return "reduce" not in kwargs and any(map(torch.is_tensor, source)) and _repeats(index.numpy(), dim)


def _copies_twice(args: Arguments, kwargs: Keywords) -> bool:
    return _repeats(args[2].numpy().ravel())


def _puts_twice(args: Arguments, kwargs: Keywords) -> bool:
    accumulates = kwargs.get("accumulate") or any(args[3:])
    return not accumulates and _repeats(_wrapped(args[1], args[0].numel()).ravel())


def _assigns_twice(args: Arguments, kwargs: Keywords) -> bool:
    if kwargs.get("accumulate") or any(args[3:]) or not torch.is_tensor(args[2]):
        return False
    places = torch.arange(args[0].numel()).view(args[0].shape)
    return _repeats(places[args[1]].numpy().ravel())


def _unpools_twice(rank: int, args: Arguments, kwargs: Keywords) -> bool:
    return _repeats(args[1].flatten(-rank).numpy(), -1)


def _is_unsorted(values: torch.Tensor) -> bool:
    values = values.detach().double()
    return bool(values.isnan().any() or (values.ndim and (values[..., 1:] < values[..., :-1]).any()))


def _searches_unsorted(args: Arguments, kwargs: Keywords) -> bool:
    sorter = kwargs.get("sorter")
    return _is_unsorted(args[0] if sorter is None else args[0].gather(-1, sorter))


def _has_unsorted_bags(args: Arguments, kwargs: Keywords) -> bool:
    offsets = kwargs.get("offsets", args[2] if len(args) > 2 else None)
    if offsets is None:
        return False
    ends_early = kwargs.get("include_last_offset") and offsets[-1] != len(args[0])
    return bool(ends_early) or _is_unsorted(offsets)


def _renorms_twice(args: Arguments, kwargs: Keywords) -> bool:
    """`max_norm` writes into the weights, whose elements must then not share memory."""
    return kwargs.get("max_norm") is not None and 0 in args[1].stride()


def _overruns_segments(args: Arguments, kwargs: Keywords) -> bool:
    """Its kernel trusts the lengths and offsets that it is given."""
    data, axis, offsets = args[0], kwargs.get("axis", 0), kwargs.get("offsets")
    ends = kwargs["lengths"].cumsum(-1) if offsets is None else offsets
    fits = ends.shape[:-1] == data.shape[:axis] and ends.numel() and (ends[..., -1] == data.shape[axis]).all()
    return not fits or _is_unsorted(ends) or bool((ends < 0).any())


def _reads_past_a_repeat(args: Arguments, kwargs: Keywords) -> bool:
    """The CPU takes a stride of 0 along `dim` for 1. What lies past the end seldom wins, so a trial may not show it."""
    dim = kwargs.get("dim", args[1] if len(args) > 1 else None)
    return dim is not None and args[0].ndim > 0 and args[0].stride(dim) == 0


def _lacks_layers(args: Arguments, kwargs: Keywords) -> bool:
    """torch.nn checks that a recurrent op's states and weights fit its options, and the op itself does not."""
    steps, states, weights, has_biases, layers, _, _, is_bidirectional, batch_first = args
    parts, batch = layers * (1 + is_bidirectional), steps.shape[0 if batch_first else 1]
    has_states = all(state.shape[:2] == (parts, batch) for state in _tensors([states]))
    return not has_states or len(weights) != parts * (4 if has_biases else 2)


def _has_unlike_batches(args: Arguments, kwargs: Keywords) -> bool:
    """Only the public attention checks that its queries, keys and values fit together."""
    query, key, value = (tensor.shape for tensor in args[:3])
    return key[:-1] != value[:-1] or query[0] != key[0] or bool(key[1] and query[1] % key[1])


def _leaves_gamma_domain(args: Arguments, kwargs: Keywords) -> bool:
    order = args[1] if len(args) > 1 else kwargs["p"]
    return bool((args[0].detach().double() <= (order - 1) / 2).any())


def _loses_logarithms(steps: torch.Tensor) -> bool:
    """Whether a gradient is the exponential of running sums that are too large for that, or have too few digits."""
    if not steps.requires_grad or not steps.numel():
        return False
    eps = torch.finfo(steps.dtype).eps
    return bool(steps.detach().exp().isinf().any() or len(steps) ** 1.5 * steps.detach().abs().max() * eps > 1 / 16)


def _is_outside(indices: torch.Tensor, low: int, high: int) -> bool:
    return bool(((indices < low) | (indices > high)).any())


def _has_odd_pivots(args: Arguments, kwargs: Keywords) -> bool:
    *batch, rows, columns = args[0].shape
    return args[1].shape != (*batch, min(rows, columns)) or _is_outside(args[1], 1, rows)


def _has_odd_statistics(args: Arguments, kwargs: Keywords) -> bool:
    """Only the public batch norm checks that it has one of each for every channel."""
    lacks_some = any(value is None for value in args[3:5]) and not any(value is True for value in args)
    return lacks_some or any(tensor.shape != args[0].shape[1:2] for tensor in _tensors(args[1:]))


def _counts_up_for_ever(args: Arguments, kwargs: Keywords) -> bool:
    """Its series takes a step for each whole number between a negative argument and zero."""
    values = _tensors(args)[0].detach().double()
    return bool(((values < -1e6) & (values.frac() != 0) & values.isfinite()).any())


def _has_no_polynomial(args: Arguments, kwargs: Keywords) -> bool:
    """Its recurrence loses digits with each degree, and returns a variable that it never set if it starts from NaN."""
    x, degree = (torch.as_tensor(value).detach().double().abs() for value in args)
    return not ((degree <= 16).all() and ((x < 1e30) | (x.isnan() & (degree < 2))).all())


def _reads_unset_values(args: Arguments, kwargs: Keywords) -> bool:
    """The CPU's vectorised step of SGD does, in 16-bit types."""
    return args[0][0].element_size() == 2 or _has_unlike_states(args, kwargs)


def _has_unlike_states(args: Arguments, kwargs: Keywords) -> bool:
    """A fused optimizer walks the memory of a parameter, its gradient and its states side by side."""
    *lists, last = (value for value in args if value)
    for first, *others in zip(*lists, *([last] if last[0].ndim else []), strict=True):
        form = first.shape, first.stride(), first.dtype
        is_dense = extent(first.shape, first.stride()) == first.numel() and 0 not in first.stride()
        if not is_dense or any((other.shape, other.stride(), other.dtype) != form for other in others):
            return True
    return False


_RULES: dict[str, Callable[[Arguments, Keywords], bool]] = {
    "scatter": _scatters_twice,
    "index_copy": _copies_twice,
    "put": _puts_twice,
    "index_put": _assigns_twice,
    "setitem": _assigns_twice,
    **{f"max_unpool{rank}d": partial(_unpools_twice, rank) for rank in (1, 2, 3)},
    **dict.fromkeys(("median", "nanmedian"), _reads_past_a_repeat),
    "searchsorted": _searches_unsorted,
    "bucketize": lambda args, kwargs: _is_unsorted(args[1]),
    "segment_reduce": _overruns_segments,
    **dict.fromkeys(("lstm", "gru", "rnn_tanh"), _lacks_layers),
    "ldl_solve": lambda args, kwargs: _is_outside(args[1], 1, args[0].shape[-1]),
    "lu_unpack": _has_odd_pivots,
    **dict.fromkeys(("native_batch_norm", "native_batch_norm_legit", "batch_norm_with_update"), _has_odd_statistics),
    "scaled_dot_product_flash_attention_for_cpu": _has_unlike_batches,
    **dict.fromkeys(("mvlgamma", "multigammaln", "special_multigammaln"), _leaves_gamma_domain),
    "polygamma": _counts_up_for_ever,
    **dict.fromkeys(("fused_adam", "fused_adamw", "fused_adagrad"), _has_unlike_states),
    "fused_sgd": _reads_unset_values,
    "lstsq": lambda args, kwargs: kwargs.get("driver") in (None, "gelsy"),  # it starts from pivots that nothing wrote
    "ctc_loss": lambda args, kwargs: _is_outside(args[1], 0, args[0].shape[-1] - 1) or _loses_logarithms(args[0]),
    "embedding_bag": lambda args, kwargs: _has_unsorted_bags(args, kwargs) or _renorms_twice(args, kwargs),
}

_CASTS = {"byte": torch.uint8, "char": torch.int8, "short": torch.int16, "int": torch.int32, "long": torch.int64}


def _leaves_integer_range(sample: Sample, args: Arguments, kwargs: Keywords) -> bool:
    """Whether it converts a float to an integer type that cannot hold it."""
    values = [*args, *kwargs.values()]
    targets = [value for value in (*values, _CASTS.get(sample.name)) if isinstance(value, torch.dtype)]
    if sample.name in ("copy_", "_foreach_copy_", "__setitem__", "to", "type_as"):
        targets += [tensor.dtype for tensor in _tensors(values)]
    ranges = [torch.iinfo(dtype) for dtype in targets if "int" in DTYPE_NAMES[dtype]]
    if not ranges:
        return False
    floats = [tensor.detach() for tensor in _tensors(values) if DTYPES[DTYPE_NAMES[tensor.dtype]].eps]
    floats += [torch.tensor(value) for value in values if isinstance(value, float)]
    reals = [(tensor.real if tensor.is_complex() else tensor).double() for tensor in floats]
    return any(not ((limits.min <= real) & (real < limits.max)).all() for real in reals for limits in ranges)


def _tensors(values: Arguments) -> list[torch.Tensor]:
    items = (item for value in values for item in (value if isinstance(value, list | tuple) else [value]))
    return [item for item in items if isinstance(item, torch.Tensor)]
