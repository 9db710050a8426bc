"""What torch expects of an accelerator and the CPU has no kernel for: autocast, and fused recurrent cells."""

from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload
from torch.utils._pytree import tree_leaves, tree_map_only

from golden_replay.devices.npu.dispatch import operator_named, unrecorded, with_tensor_operands

# torch_npu's autocast follows CUDA's. Of the ops that it covers, those in neither set run in float32.
_LOWERED = {
    *("_convolution", "convolution", "conv_tbc", "prelu", "linear", "einsum", "scaled_dot_product_attention"),
    *(f"conv{kind}{rank}d" for kind in ("", "_transpose") for rank in (1, 2, 3)),
    *("addmm", "addmv", "addr", "addbmm", "baddbmm", "matmul", "mm", "mv", "bmm", "chain_matmul"),
    *("linalg_multi_dot", "linalg_vecdot", "lstm_cell", "gru_cell", "rnn_tanh_cell", "rnn_relu_cell"),
    *("_thnn_fused_lstm_cell", "_thnn_fused_gru_cell"),
}
_WIDENED = {
    *("addcdiv", "addcmul", "atan2", "bilinear", "cross", "dot", "vdot"),
    *("grid_sampler", "index_put", "tensordot", "scatter_add"),
}
_AUTOCAST = torch._C.DispatchKeySet(torch._C.DispatchKey.AutocastPrivateUse1)  # type: ignore[attr-defined]


def _is_eligible(value: object) -> bool:
    halves_and_single = (torch.float16, torch.bfloat16, torch.float32)
    return isinstance(value, Tensor) and value.device.type == "npu" and value.dtype in halves_and_single


@unrecorded
def _autocast(op: OpOverload, *args: Any, **kwargs: Any) -> Any:
    low = torch.get_autocast_dtype("npu")
    all_low = all(value.dtype == low for value in tree_leaves(args) if _is_eligible(value))
    dtype = low if op._opname in _LOWERED or (op._opname in _WIDENED and all_low) else torch.float32
    with torch._C._ExcludeDispatchKeyGuard(_AUTOCAST):
        cast = tree_map_only(_is_eligible, lambda tensor: tensor.to(dtype), args)
        return op(*with_tensor_operands(op, cast), **kwargs)


def _biased(gates: Tensor, bias: Tensor | None) -> Tensor:
    return gates if bias is None else gates + bias


@unrecorded
def _lstm_cell(
    from_input: Tensor, from_hidden: Tensor, cell: Tensor, bias: Tensor | None = None, hidden_bias: Tensor | None = None
) -> tuple[Tensor, Tensor, Tensor]:
    enter, forget, candidate, leave = (_biased(from_input, bias) + _biased(from_hidden, hidden_bias)).chunk(4, 1)
    enter, forget, candidate, leave = gates = enter.sigmoid(), forget.sigmoid(), candidate.tanh(), leave.sigmoid()
    cell = forget * cell + enter * candidate
    return leave * cell.tanh(), cell, torch.cat(gates, 1)


@unrecorded
def _gru_cell(
    from_input: Tensor,
    from_hidden: Tensor,
    state: Tensor,
    bias: Tensor | None = None,
    hidden_bias: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    ours, theirs = _biased(from_input, bias).chunk(3, 1), _biased(from_hidden, hidden_bias).chunk(3, 1)
    reset, update = (ours[0] + theirs[0]).sigmoid(), (ours[1] + theirs[1]).sigmoid()
    candidate = (ours[2] + reset * theirs[2]).tanh()
    return candidate + update * (state - candidate), torch.cat([reset, update, candidate, state, theirs[2]], 1)


def register(aten: torch.library.Library, everything: torch.library.Library) -> None:
    everything.fallback(torch.library.fallthrough_kernel, "AutocastPrivateUse1")
    for name in torch._C._dispatch_get_registrations_for_dispatch_key("AutocastCUDA"):
        if name.startswith("aten::"):
            op = operator_named(name)
            aten.impl(op, partial(_autocast, op), "AutocastPrivateUse1")
    for key in ("PrivateUse1", "AutogradPrivateUse1"):  # autograd then follows the formulas
        aten.impl("_thnn_fused_lstm_cell", _lstm_cell, key)
        aten.impl("_thnn_fused_gru_cell", _gru_cell, key)
