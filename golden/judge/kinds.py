"""Which ops round, and how. Names are without namespace, and cover the in-place and foreach forms."""

from functools import cache

# They move or select values and compute none, so not even one step of rounding is allowed.
_EXACT = set(
    """
    getitem setitem alias as_strided as_tensor asarray atleast_1d atleast_2d atleast_3d bfloat16 block_diag
    broadcast_tensors broadcast_to cat chunk clone column_stack concat concatenate conj contiguous copy cpu cuda
    detach diag diag_embed diagonal double dstack embedding empty empty_like empty_strided expand expand_as eye fill
    flatten flip fliplr flipud float full full_like gather H half hstack imag index_copy index_fill index_select
    masked_fill masked_scatter masked_select mH movedim mT narrow new_empty new_full new_ones new_tensor new_zeros
    nextafter npu npu_format_cast ones ones_like permute pixel_shuffle pixel_unshuffle ravel real repeat
    repeat_interleave reshape reshape_as resize roll rot90 select split squeeze stack swapaxes T t take take_along_dim
    tensor tile to transpose tril triu type type_as unbind unflatten unsqueeze view view_as view_as_complex
    view_as_real vstack where zero zeros zeros_like ceil floor trunc sign
    """.split()
)

# Each output comes from the inputs at its own position, with no cancellation inside the formula.
_ELEMENTWISE = set(
    """
    abs acos acosh add addcdiv addcmul asin asinh atan atan2 atanh clamp clamp_max clamp_min clip cos cosh div divide
    erf erfc exp exp2 expm1 hypot ldexp leaky_relu log log10 log1p log2 maximum minimum mul multiply neg pow
    reciprocal relu rsqrt rsub sigmoid sin sinh sqrt square sub subtract tan tanh true_divide truediv rtruediv rdiv
    rpow
    """.split()
)


@cache
def _plain(name: str) -> str:
    return name.removeprefix("_foreach_").strip("_")


def is_exact(name: str, label: str) -> bool:
    """Gradients of such ops can still sum."""
    return _plain(name) in _EXACT and not label.startswith("grad.")


def is_elementwise(name: str) -> bool:
    return _plain(name) in _ELEMENTWISE
