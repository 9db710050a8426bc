"""An NPU takes 16-bit floats for more ops than the CPU does, and works on them in float32."""

import re
from collections.abc import Collection
from typing import Any

import torch
from torch._ops import OpOverload
from torch.utils._pytree import tree_leaves, tree_map_only

# Their CPU kernels round to 16 bits along the way, by more than torch_npu's tests allow.
_ROUNDS_MIDWAY = re.compile(r"^_foreach_(add|sub|lerp)|conv(?!ert)|_norm_backward|grid_sampler|cross_entropy|upsample")
_NO_KERNEL = re.compile(r"not implemented for '(Half|BFloat16)'")


def run_on_cpu(op: OpOverload, args: list[Any], kwargs: dict[str, Any], written: Collection[torch.Tensor]) -> Any:
    if _ROUNDS_MIDWAY.search(op._opname) and (half := _only_half(args, kwargs)):
        return _in_float32(op, args, kwargs, written, half)
    try:
        return op(*args, **kwargs)
    except RuntimeError as error:
        if _NO_KERNEL.search(str(error)) and (half := _only_half(args, kwargs)):
            return _in_float32(op, args, kwargs, written, half)
        raise


def _only_half(args: list[Any], kwargs: dict[str, Any]) -> torch.dtype | None:
    """The 16-bit dtype of all floating arguments. Where they are mixed, only the kernel knows its results' dtypes."""
    tensors = [value for value in tree_leaves((args, kwargs)) if isinstance(value, torch.Tensor)]
    dtypes = {tensor.dtype for tensor in tensors if tensor.is_floating_point()}
    return dtypes.pop() if dtypes in ({torch.float16}, {torch.bfloat16}) else None


def _in_float32(
    op: OpOverload, args: list[Any], kwargs: dict[str, Any], written: Collection[torch.Tensor], half: torch.dtype
) -> Any:
    wide: dict[int, torch.Tensor] = {}

    def widen(tensor: torch.Tensor) -> torch.Tensor:
        return wide.setdefault(id(tensor), tensor.float() if tensor.dtype == half else tensor)

    def narrow(tensor: torch.Tensor) -> torch.Tensor:
        return originals.get(id(tensor), tensor.to(half) if tensor.dtype == torch.float32 else tensor)

    wide_args, wide_kwargs = tree_map_only(torch.Tensor, widen, (args, kwargs))
    result = op(*wide_args, **wide_kwargs)
    originals = {id(wide[id(tensor)]): tensor for tensor in written}
    for tensor in written:
        if tensor.shape != wide[id(tensor)].shape:
            tensor.resize_(wide[id(tensor)].shape)
        tensor.copy_(wide[id(tensor)])
    return tree_map_only(torch.Tensor, narrow, result)
