"""Which ops round, and how. Names are without namespace, and cover the in-place and foreach forms."""

import math
import re
from functools import cache

from golden.model.records import Call, Group, Ref, Value

# They move or select values and compute none, so not even one step of rounding is allowed.
_EXACT = set(
    """
    getitem setitem alias alias_copy as_strided as_strided_copy as_strided_scatter as_tensor asarray atleast_1d
    atleast_2d atleast_3d bfloat16 block_diag broadcast_tensors broadcast_to cartesian_prod cat cdouble cfloat chalf
    chunk clone column_stack combinations concat concatenate conj conj_physical constant_pad_nd contiguous copy cpu
    cuda detach diag diag_embed diagflat diagonal diagonal_copy diagonal_scatter double dsplit dstack embedding empty
    empty_like empty_permuted empty_strided expand expand_as expand_copy eye fill flatten flip fliplr flipud float
    full full_like gather H half hsplit hstack imag index_copy index_fill index_select masked_fill masked_scatter
    masked_select meshgrid mH movedim mT narrow narrow_copy new_empty new_empty_strided new_full new_ones new_tensor
    new_zeros npu npu_format_cast ones ones_like pad permute permute_copy pixel_shuffle pixel_unshuffle
    channel_shuffle positive ravel real repeat repeat_interleave reshape reshape_as resize resize_as resolve_conj
    resolve_neg roll rot90 select select_scatter slice_scatter split split_with_sizes split_with_sizes_copy squeeze
    squeeze_copy stack swapaxes T t t_copy take take_along_dim tensor tensor_split tile to transpose transpose_copy
    tril triu type type_as unbind unbind_copy unflatten unfold unfold_copy unsafe_chunk unsafe_split unsqueeze
    unsqueeze_copy view view_as view_as_complex view_as_real view_copy vsplit vstack where zero zeros zeros_like

    amax amin aminmax cummax cummin fmax fmin kthvalue max maximum median min minimum mode msort nanmedian sort topk
    max_pool1d max_pool2d max_pool3d max_pool1d_with_indices max_pool2d_with_indices max_pool3d_with_indices
    ceil copysign floor frexp heaviside nan_to_num neg nextafter relu relu6 sign trunc
    """.split()
)

# Each output comes from the inputs at its own position, with no cancellation inside the formula.
_ONE_ROUNDING = set(
    """
    abs acos acosh add asin asinh atan atan2 atanh clamp clamp_max clamp_min clip cos cosh div divide erf erfc exp
    exp2 expm1 hypot log log10 log1p log2 mul multiply pow reciprocal rsqrt rsub sigmoid sin sinh sqrt square sub
    subtract tan tanh true_divide truediv
    """.split()
)
_ELEMENTWISE = _ONE_ROUNDING | set("addcdiv addcmul ldexp leaky_relu radd rdiv rmul rpow rtruediv".split())

# Nothing cancels in their forward pass either, so their smallest results are as accurate as their largest.
_NO_CANCELLATION = set("cumprod norm prod safe_softmax softmax softmin vector_norm".split())

# Their first argument is reduced along `dim`, which is their second.
_REDUCTIONS = {"logsumexp", "mean", "nanmean", "nansum", "prod", "sum"}

# They sum products, on matrix units where there are any. Autocast lowers them, and TF32 and HF32 apply to them.
_PRODUCTS = {
    "matmul": re.compile(
        r"r?matmul|(add|b|addb|baddb)?mm|(add)?mv|(bi)?linear|einsum|tensordot|inner|chain_matmul|multi_dot|cdist"
        r"|matrix_(power|exp)|affine_grid|cov|corrcoef|.*attention.*|transformer_encoder_layer_fwd|(lstm|gru|rnn_.*)_cell"
    ),
    "conv": re.compile(r"(.*_)?conv(\dd|olution|_).*"),
    "rnn": re.compile(r"lstm|gru|rnn_tanh|rnn_relu|(cudnn|mkldnn)_rnn.*"),
}

# Every output depends on a sum along one whole dimension, or over a whole channel.
_ALONG_A_DIMENSION = re.compile(r".*softm(ax|in).*|.*cum(sum|prod).*|i?[rh]?fft[2n]?|.*(layer|rms)_norm.*|normalize")
_OVER_A_CHANNEL = re.compile(r".*(batch|group|instance)_norm.*")

# Their gradients are smooth functions of results or statistics that the forward pass has rounded. An op that finds
# its elements by comparing with a saved result, such as amax, must not be here: any move would break the comparison.
_SAVES_ROUNDED = re.compile(
    r".*softm(ax|in).*|.*(batch|group|instance|layer|rms)_norm.*|.*attention.*|log(cum)?sumexp|(lstm|gru|rnn_).*"
    r"|ctc_loss|.*cross_entropy(_loss)?|cosine_similarity|corrcoef|cov|[cs]?elu|expm1|sigmoid|expit|tanh(shrink)?"
    r"|(special_)?(i0e|i1e?|erfcx)"
)


# Solvers that iterate until their error is a few roundings, as cuSOLVER's do.
_ITERATIVE = {"svd", "svdvals", "pinv", "pinverse"}


@cache
def plain(name: str) -> str:
    return name.removeprefix("_foreach_").strip("_").removeprefix("linalg_")


def is_exact(name: str, label: str) -> bool:
    """Gradients of such ops can still sum."""
    return plain(name) in _EXACT and not label.startswith("grad.")


def is_elementwise(name: str) -> bool:
    return plain(name) in _ELEMENTWISE


def cancels(name: str, label: str) -> bool:
    """Whether a small element of this result may be the difference of large numbers inside the formula."""
    return label.startswith("grad.") or not (is_elementwise(name) or plain(name) in _NO_CANCELLATION)


def is_reduction(name: str) -> bool:
    return name in _REDUCTIONS


def is_recurrent(name: str) -> bool:
    """Whether it rounds a state at every step and layer."""
    return name in ("lstm", "gru", "rnn_tanh", "rnn_relu")


def is_iterative(name: str) -> bool:
    return plain(name) in _ITERATIVE


def saves_rounded_results(name: str) -> bool:
    return bool(_SAVES_ROUNDED.fullmatch(plain(name)))


def rounds_once(call: Call) -> bool:
    """Whether no kernel has cause to round an input or a partial result. Some round a scalar to the tensors' dtype."""
    return (
        plain(call.name) in _ONE_ROUNDING
        and all(map(_is_tensors, (*call.args, *call.kwargs.values())))
        and len({tensor.dtype for tensor in call.tensors}) == 1
    )


def _is_tensors(value: Value) -> bool:
    return isinstance(value, Ref) or (isinstance(value, Group) and all(isinstance(item, Ref) for item in value.items))


@cache
def product_kind(name: str) -> str | None:
    return next((kind for kind, pattern in _PRODUCTS.items() if pattern.fullmatch(plain(name))), None)


def terms(call: Call, label: str, size: int) -> int:
    """About how many inputs feed one element of a result of this size."""
    inputs = list(call.tensors)
    match label.split("."):
        case ["grad", number, index] if int(number) < len(call.backward):
            inputs = [tensor for place, tensor in enumerate(inputs) if place != int(index) or len(inputs) == 1]
            inputs += call.backward[int(number)].cotangents.values()
    if not inputs or not size or (plain(call.name) in _ELEMENTWISE and not label.startswith("grad.")):
        return 1
    first, *others = sorted(inputs, key=lambda tensor: -tensor.size)
    count, longest = first.size / size, max(first.shape, default=1)
    if others and product_kind(call.name):  # [m, k] by [k, n] gives [m, n]
        count = max(count, min(math.sqrt(first.size * others[0].size / size), others[0].size))
    elif _OVER_A_CHANNEL.fullmatch(plain(call.name)) and len(first.shape) > 1:
        count = max(count, first.size / max(first.shape[1], 1))
    elif _ALONG_A_DIMENSION.fullmatch(plain(call.name)):
        count = max(count, longest)
    return max(1, round(count))


def argument(call: Call, position: int, *keywords: str, default: Value = None) -> Value:
    """One that may be given by position or by keyword."""
    if position < len(call.args):
        return call.args[position]
    return next((call.kwargs[keyword] for keyword in keywords if keyword in call.kwargs), default)
