"""The aclnn kernels, through which torch_npu runs most ops.

A signature has a letter for each of a kernel's inputs, then `>` and one for each output. With no output, the kernel
writes its first input.

    T tensor   L tensors   s scalar   S scalars   a integers   i integer   b bool   t dtype   c text
    f float    d double    _ not used   R an output tensor that the kernel resizes
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from standin import draws

aten = torch.ops.aten


@dataclass(frozen=True)
class Kernel:
    signature: str
    compute: Callable[..., Any]
    accepts: Callable[..., bool] = lambda *inputs: True  # what CANN checks before it launches, on shapes and numbers


def _has_dims(x: Tensor, dims: list[int], *rest: object) -> bool:
    rank = max(x.dim(), 1)
    return all(-rank <= dim < rank for dim in dims) and len({dim % rank for dim in dims}) == len(dims)


def _reduction(reduce: Callable[..., Tensor]) -> Kernel:
    return Kernel("Ta_>T", lambda x, dims: reduce(x, dims or list(range(x.dim()))), _has_dims)


def _typed_reduction(reduce: Callable[..., Tensor]) -> Kernel:
    return Kernel("Ta_t>T", lambda x, dims, dtype: reduce(x, dims or None, dtype=dtype), _has_dims)


def _scaled(op: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda x, y, alpha: op(x, y) if alpha == 1 else op(x, y, alpha=alpha)


def _indices(tensors: list[Tensor]) -> list[Tensor | None]:
    """An empty tensor stands for a dimension that is not indexed."""
    return [index if index is not None and index.numel() else None for index in tensors]


def _layer_norm_backward(grad: Tensor, x: Tensor, shape: list[int], *saved: Tensor) -> tuple[Tensor, ...]:
    return aten.native_layer_norm_backward(grad, x, shape, *saved, [True] * 3)


_UNARY = "Abs Ceil Cos Exp Floor Log Neg Reciprocal Relu Round Rsqrt Sigmoid Sin Sqrt Tanh".split()
_COMPARISONS = "Eq Ge Gt Le Lt Ne".split()
_ROUNDING = (None, "trunc", "floor")

# Each of these has a form that writes its first input, too.
_ELEMENTWISE: dict[str, tuple[str, Callable[..., Tensor]]] = {
    **{name: ("T", getattr(torch, name.lower())) for name in _UNARY},
    **{f"{name}Scalar": ("Ts", getattr(torch, name.lower())) for name in _COMPARISONS},
    **{f"{name}Tensor": ("TT", getattr(torch, name.lower())) for name in _COMPARISONS},
    "Add": ("TTs", _scaled(torch.add)),
    "Adds": ("Tss", _scaled(torch.add)),
    "AddV3": ("sTs", _scaled(torch.add)),
    "Addcdiv": ("TTTs", lambda x, a, b, value: x.addcdiv(a, b, value=value)),
    "Addcmul": ("TTTs", lambda x, a, b, value: x.addcmul(a, b, value=value)),
    "BitwiseAndScalar": ("Ts", torch.bitwise_and),
    "BitwiseAndTensor": ("TT", torch.bitwise_and),
    "BitwiseNot": ("T", torch.bitwise_not),
    "BitwiseOrTensor": ("TT", torch.bitwise_or),
    "BitwiseXorTensor": ("TT", torch.bitwise_xor),
    "Clamp": ("Tss", torch.clamp),
    "ClampMax": ("Ts", torch.clamp_max),
    "ClampMin": ("Ts", torch.clamp_min),
    "Div": ("TT", torch.div),
    "Divs": ("Ts", torch.div),
    "DivMod": ("TTi", lambda x, y, mode: x.div(y, rounding_mode=_ROUNDING[mode & 3])),
    "DivMods": ("Tsi", lambda x, y, mode: x.div(y, rounding_mode=_ROUNDING[mode & 3])),
    "Lerps": ("TTs", torch.lerp),
    "LogicalAnd": ("TT", torch.logical_and),
    "LogicalNot": ("T", torch.logical_not),
    "LogicalOr": ("TT", torch.logical_or),
    "Mul": ("TT", torch.mul),
    "Muls": ("Ts", torch.mul),
    "PowTensorScalar": ("Ts", torch.pow),
    "RemainderTensorScalar": ("Ts", torch.remainder),
    "Sub": ("TTs", _scaled(torch.sub)),
    "Subs": ("Tss", _scaled(torch.sub)),
    "Tril": ("Ti", torch.tril),
    "Triu": ("Ti", torch.triu),
}

KERNELS: dict[str, Kernel] = {
    **{name: Kernel(f"{inputs}>T", compute) for name, (inputs, compute) in _ELEMENTWISE.items()},
    **{f"Inplace{name}": Kernel(f"{inputs}>", compute) for name, (inputs, compute) in _ELEMENTWISE.items()},
    "IsFinite": Kernel("T>T", torch.isfinite),
    "IsInf": Kernel("T>T", torch.isinf),
    "Maximum": Kernel("TT>T", torch.maximum),
    "Minimum": Kernel("TT>T", torch.minimum),
    "Rsubs": Kernel("Tss>T", lambda x, y, alpha: torch.rsub(x, y, alpha=alpha)),
    "SWhere": Kernel("TTT>T", torch.where),
    # Making and moving
    "Arange": Kernel("sss>T", lambda *bounds: torch.arange(*bounds, dtype=torch.float64)),
    "Cast": Kernel("T_>T", lambda x: x),
    "Cat": Kernel("Li>T", torch.cat),
    "Complex": Kernel("TT>T", torch.complex),
    "Flip": Kernel("Ta>T", torch.flip),
    "Gather": Kernel("TiT>T", torch.gather),
    "Index": Kernel("TL>T", lambda x, indices: aten.index(x, _indices(indices))),
    "IndexPutImpl": Kernel("TLTb_>", lambda x, indices, *rest: aten.index_put(x, _indices(indices), *rest)),
    "IndexSelect": Kernel("TiT>T", torch.index_select),
    "InplaceExp": Kernel("T>", torch.exp, lambda x: x.is_floating_point() or x.is_complex()),
    "InplaceCopy": Kernel("TT>", lambda x, source: source.expand_as(x)),
    "InplaceFillScalar": Kernel("Ts>", lambda x, value: value),
    "InplaceFillTensor": Kernel("TT>", lambda x, value: value),
    "InplaceMaskedFillScalar": Kernel("TTs>", torch.masked_fill),
    "InplaceMaskedFillTensor": Kernel("TTT>", torch.masked_fill),
    "InplaceOne": Kernel("T>", lambda x: 1),
    "InplaceZero": Kernel("T>", lambda x: 0),
    "MaskedSelect": Kernel("TT>R", torch.masked_select),
    "Nonzero": Kernel("T>R", torch.nonzero),
    "Repeat": Kernel("Ta>T", Tensor.repeat),
    "ScatterAdd": Kernel("TiTT>T", torch.scatter_add),
    "Stack": Kernel("Li>T", torch.stack),
    # Reductions
    "All": _reduction(torch.all),
    "Amax": _reduction(torch.amax),
    "Amin": _reduction(torch.amin),
    "Any": _reduction(torch.any),
    "ArgMax": Kernel("Ti_>T", torch.argmax),
    "Cumsum": Kernel("Tit>T", lambda x, dim, dtype: x.cumsum(dim, dtype=dtype)),
    "Equal": Kernel("TT>T", torch.equal),
    "LinalgVectorNorm": Kernel(
        "Tsa_t>T", lambda x, p, dims, dtype: torch.linalg.vector_norm(x.to(dtype), p, dims or None)
    ),
    "LogSumExp": _reduction(torch.logsumexp),
    "Max": Kernel("T>T", torch.max),
    "MaxDim": Kernel("Ti_>TT", torch.max),
    "Mean": _typed_reduction(torch.mean),
    "Min": Kernel("T>T", torch.min),
    "Norm": Kernel("Tsa_>T", lambda x, p, dims: torch.linalg.vector_norm(x, p, dims or None)),
    "ReduceSum": _typed_reduction(torch.sum),
    "Sort": Kernel("T_ib>TT", lambda x, dim, descending: x.sort(stable=True, dim=dim, descending=descending)),
    "Topk": Kernel("Tiibb>TT", torch.topk),
    # Layers and losses
    "Addmm": Kernel("TTTss>T_", lambda x, a, b, beta, alpha: x.addmm(a, b, beta=beta, alpha=alpha)),
    "BatchMatMul": Kernel("TT>T_", torch.matmul),
    "Embedding": Kernel("TT>T", torch.embedding),
    "EmbeddingDenseBackward": Kernel("TTiib>T", aten.embedding_dense_backward),
    "Gelu": Kernel("T>T", aten.gelu),
    "GeluV2": Kernel("Ti>T", lambda x, tanh: aten.gelu(x, approximate="tanh" if tanh else "none")),
    "GeluBackward": Kernel("TT>T", aten.gelu_backward),
    "GeluBackwardV2": Kernel("TTc>T", lambda grad, x, form: aten.gelu_backward(grad, x, approximate=form)),
    "LayerNorm": Kernel("TaTTd>TTT", torch.native_layer_norm),
    "LayerNormBackward": Kernel("TTaTTTT_>TTT", _layer_norm_backward),
    "LogSoftmax": Kernel("Ti>T", torch.log_softmax),
    "LogSoftmaxBackward": Kernel("TTi>T", lambda grad, y, dim: aten._log_softmax_backward_data(grad, y, dim, y.dtype)),
    "Matmul": Kernel("TT>T_", torch.matmul),
    "Mm": Kernel("TT>T_", torch.mm),
    "MseLoss": Kernel("TTi>T", aten.mse_loss),
    "MseLossBackward": Kernel("TTTi>T", aten.mse_loss_backward),
    "NLLLoss": Kernel("TTTii>TT", aten.nll_loss_forward),
    "NLLLossBackward": Kernel("TTTTiiT>T", aten.nll_loss_backward),
    "SigmoidBackward": Kernel("TT>T", aten.sigmoid_backward),
    "Silu": Kernel("T>T", aten.silu),
    "SiluBackward": Kernel("TT>T", aten.silu_backward),
    "Softmax": Kernel("Ti>T", torch.softmax),
    "SoftmaxBackward": Kernel("TTi>T", lambda grad, y, dim: aten._softmax_backward_data(grad, y, dim, y.dtype)),
    "TanhBackward": Kernel("TT>T", aten.tanh_backward),
    "ThresholdBackward": Kernel("TTs>T", aten.threshold_backward),
    # Optimizers
    "ForeachAddListV2": Kernel("LLs>L", lambda xs, ys, alpha: torch._foreach_add(xs, ys, alpha=alpha)),
    "ForeachAddScalarV2": Kernel("Ls>L", torch._foreach_add),
    "ForeachAddcdivScalarList": Kernel("LLLT>L", lambda *lists: torch._foreach_addcdiv(*lists[:3], lists[3].tolist())),
    "ForeachAddcmulScalarV2": Kernel("LLLs>L", torch._foreach_addcmul),
    "ForeachCopy": Kernel("L>L", lambda sources: sources),
    "ForeachDivScalarList": Kernel("LS>L", torch._foreach_div),
    "ForeachLerpScalar": Kernel("LLs>L", torch._foreach_lerp),
    "ForeachMulScalarV2": Kernel("Ls>L", torch._foreach_mul),
    "ForeachNorm": Kernel("Ls>L", torch._foreach_norm),
    "ForeachSqrt": Kernel("L>L", torch._foreach_sqrt),
    "ForeachZeroInplace": Kernel("L>", lambda xs: [0] * len(xs)),
    # Draws
    "DropoutDoMask": Kernel("TTd>T", draws.apply_mask),
    "DropoutGenMaskV2": Kernel("adii_>T", draws.dropout_mask),
    "InplaceBernoulli": Kernel("Tsii>", draws.bernoulli, lambda x, chance, *seed: 0 <= chance <= 1),
    "InplaceBernoulliTensor": Kernel("TTii>", draws.bernoulli),
    "InplaceNormal": Kernel("Tffii>", draws.normal),
    "InplaceRandom": Kernel("Tiiii>", draws.integers),
    "InplaceUniform": Kernel("Tddii>", draws.uniform),
    "Multinomial": Kernel("Tibii>T", draws.multinomial, lambda x, count, again, *seed: again or count <= x.shape[-1]),
    "Randperm": Kernel("iii>T", draws.permutation),
}
