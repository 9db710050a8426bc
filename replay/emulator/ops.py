"""The `torch.ops.npu` ops that the emulator has: storage formats, and those that are a formula over torch's own."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from golden.model.npu_formats import BASE_FORMATS, BASE_OF, Format
from golden_replay.devices.npu.dispatch import operator_named
from golden_replay.emulator import runtime
from golden_replay.emulator.refusals import check_cast, checked


def _get_format(tensor: Tensor) -> int:
    if tensor.device.type != "npu":
        raise RuntimeError(f"Expected an NPU tensor, but got one on {tensor.device}")
    by_rank = {4: Format.NCHW, 5: Format.NCDHW}.get(tensor.dim(), Format.ND)
    return int(getattr(tensor.untyped_storage(), "npu_format", by_rank))


def _granted(tensor: Tensor, wanted: int) -> int:
    """The format that torch_npu gives a new tensor for which `wanted` is asked."""
    if wanted not in set(Format):
        raise RuntimeError(f"An NPU has no format {wanted}.")
    given = Format(wanted)
    if runtime.options["ALLOW_INTERNAL_FORMAT"] == "disable":
        given = BASE_OF.get(given, given)
    rank = tensor.dim()
    if given == Format.NCDHW and rank != 5:
        return Format.NCHW if rank == 4 else Format.ND
    if given == Format.ND and rank == 4:
        return Format.NCHW
    if rank == 0 or (given == Format.NCHW and rank != 4) or (given == Format.FRACTAL_NZ and rank < 2):
        return Format.ND
    return given


def _label(tensor: Tensor, requested: int, given: int) -> Tensor:
    """A format is only a label here: the bytes stay in torch's order."""
    vars(tensor.untyped_storage()).update(requested_format=requested, npu_format=given)
    return tensor


def _format_cast(tensor: Tensor, wanted: int | Tensor, *, in_place: bool = False, **repacking: int | None) -> Tensor:
    if any(dtype is not None for dtype in repacking.values()):
        raise NotImplementedError("The emulated NPU does not repack dtypes in a format cast")
    wanted = _get_format(wanted) if isinstance(wanted, Tensor) else wanted
    current = _get_format(tensor)
    if current == wanted or {current, wanted} <= BASE_FORMATS:
        return _label(tensor, wanted, wanted)
    given = _granted(tensor, wanted)
    check_cast(tensor.shape, Format(current), Format(given))
    return _label(tensor if in_place else tensor.clone(), wanted, given)


def _rms_norm(x: Tensor, gamma: Tensor, epsilon: float = 1e-6) -> tuple[Tensor, Tensor]:
    scale = torch.rsqrt(x.float().square().mean(list(range(-gamma.dim(), 0)), keepdim=True) + epsilon)
    return (x * scale * gamma).to(x.dtype), scale


def _add_rms_norm(x1: Tensor, x2: Tensor, gamma: Tensor, epsilon: float = 1e-6) -> tuple[Tensor, Tensor, Tensor]:
    total = x1 + x2
    return *_rms_norm(total, gamma, epsilon), total


def _swiglu(x: Tensor, dim: int = -1) -> Tensor:
    gate, value = x.float().chunk(2, dim)
    return (F.silu(gate) * value).to(x.dtype)


def _confusion_transpose(x: Tensor, perm: list[int], shape: list[int], transpose_first: bool) -> Tensor:
    moved = x.permute(perm).reshape(shape) if transpose_first else x.reshape(shape).permute(perm)
    return moved.clone(memory_format=torch.contiguous_format)


def _fast_gelu(x: Tensor) -> Tensor:
    return (x * torch.sigmoid(1.702 * x.float())).to(x.dtype)


def _slice(x: Tensor, offsets: list[int], size: list[int]) -> Tensor:
    return x[tuple(slice(start, start + length) for start, length in zip(offsets, size, strict=True))].clone()


def _extreme(find: Callable[..., Any], x: Tensor, dim: int, keepdim: bool = False) -> tuple[Tensor, Tensor]:
    values, indices = find(x, dim, keepdim)
    return values, indices.int()


def _cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    return -(labels * logits.float().log_softmax(-1)).sum(-1).to(logits.dtype)


_REPACKING = "*, int? customize_dtype=None, int? input_dtype=None"

OPS: dict[str, Callable[..., Any]] = {
    "get_npu_format(Tensor self) -> int": _get_format,
    f"npu_format_cast(Tensor self, int acl_format, {_REPACKING}) -> Tensor": _format_cast,
    f"npu_format_cast.Tensor(Tensor self, Tensor dst, {_REPACKING}) -> Tensor": _format_cast,
    f"npu_format_cast_.acl_format(Tensor(a!) self, int acl_format, {_REPACKING}) -> Tensor(a!)": (
        lambda *args, **repacking: _format_cast(*args, in_place=True, **repacking)
    ),
    f"npu_format_cast_(Tensor(a!) self, Tensor src, {_REPACKING}) -> Tensor(a!)": lambda x, src: x.copy_(src),
    "npu_dtype_cast(Tensor self, ScalarType dtype) -> Tensor": lambda x, dtype: x.to(x.device, dtype),
    "fast_gelu(Tensor self) -> Tensor": _fast_gelu,
    "npu_fast_gelu(Tensor self) -> Tensor": _fast_gelu,
    "npu_gelu(Tensor self, *, str approximate='none') -> Tensor": F.gelu,
    "npu_mish(Tensor self) -> Tensor": F.mish,
    "npu_silu(Tensor self) -> Tensor": F.silu,
    "npu_silu_(Tensor(a!) self) -> Tensor(a!)": lambda x: F.silu(x, inplace=True),
    "npu_swiglu(Tensor self, int dim=-1) -> Tensor": _swiglu,
    "npu_rms_norm(Tensor self, Tensor gamma, float epsilon=1e-06) -> (Tensor, Tensor)": _rms_norm,
    "npu_add_rms_norm(Tensor x1, Tensor x2, Tensor gamma, float epsilon=1e-06) -> (Tensor, Tensor, Tensor)": (
        _add_rms_norm
    ),
    "npu_linear(Tensor input, Tensor weight, Tensor? bias=None) -> Tensor": F.linear,
    "npu_conv2d(Tensor input, Tensor weight, Tensor? bias, int[] stride, int[] padding, int[] dilation, int groups)"
    " -> Tensor": F.conv2d,
    "npu_bmmV2(Tensor self, Tensor mat2, int[] output_sizes) -> Tensor": (
        lambda a, b, sizes: (a @ b).reshape(sizes) if sizes else a @ b
    ),
    "npu_broadcast(Tensor self, int[] size) -> Tensor": torch.expand_copy,
    "npu_transpose(Tensor self, int[] perm, bool require_contiguous=True) -> Tensor": (
        lambda x, perm, require_contiguous=True: torch.permute_copy(x, perm)
    ),
    "npu_confusion_transpose(Tensor self, int[] perm, int[] shape, bool transpose_first) -> Tensor": (
        _confusion_transpose
    ),
    "npu_slice(Tensor self, int[] offsets, int[] size) -> Tensor": _slice,
    "npu_max.dim(Tensor self, int dim, bool keepdim=False) -> (Tensor, Tensor)": partial(_extreme, torch.max),
    "npu_min.dim(Tensor self, int dim, bool keepdim=False) -> (Tensor, Tensor)": partial(_extreme, torch.min),
    "npu_sort_v2(Tensor self, int dim=-1, bool descending=False) -> Tensor": lambda x, *order: x.sort(*order).values,
    "npu_softmax_cross_entropy_with_logits(Tensor self, Tensor labels) -> Tensor": _cross_entropy,
}


def register(npu: torch.library.Library) -> None:
    for schema, formula in OPS.items():
        npu.define(schema)
        op = operator_named(f"npu::{schema.partition('(')[0]}")
        npu.impl(op, partial(checked, op, formula), "CompositeImplicitAutograd")
