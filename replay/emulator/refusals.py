"""What torch_npu turns down on every chip, before any kernel runs. The tests hold this against the real one."""

from functools import cache, partial
from typing import Any

import torch
from torch._ops import OpOverload
from torch.utils._pytree import tree_leaves

from golden.model.npu_formats import BASE_OF, Format, holds, is_internal
from golden_replay.devices.npu.dispatch import unrecorded
from golden_replay.emulator.generators import is_for_the_cpu

# These have only an aclnn kernel, which takes no internal format. A name with no overload stands for all of them.
_BASE_FORMATS_ONLY = frozenset(
    """
    _chunk_cat _fft_c2c _fft_c2r _fft_r2c _fused_adam_ _fused_adamw_ _fused_sgd_ _upsample_bicubic2d_aa
    _upsample_bilinear2d_aa _upsample_nearest_exact1d _upsample_nearest_exact2d _upsample_nearest_exact3d
    adaptive_max_pool3d aminmax.default angle bitwise_left_shift bitwise_right_shift bucketize exponential_ isin
    linalg_cholesky_ex linalg_solve_triangular logit logit_ nansum npu_gelu npu_swiglu reflection_pad3d
    replication_pad3d scaled_dot_product_attention scatter_reduce scatter_reduce_ signbit sort.stable
    """.split()
)
_ROW_MAJOR_ONLY = ("_to_copy", "contiguous", "empty")
_CHANNELS_LAST = (torch.channels_last, torch.channels_last_3d)
# torch would break these up before the emulator's kernels see them.
_COMPOSITES = (torch.ops.aten.contiguous.default, torch.ops.aten.scaled_dot_product_attention.default)


@cache
def _needs_base_formats(op: OpOverload) -> bool:
    names = {op._opname, f"{op._opname}.{op._overloadname}"}
    return op._opname.startswith("_foreach_") or bool(names & _BASE_FORMATS_ONLY)


def _is_in_internal_format(value: object) -> bool:
    if not isinstance(value, torch.Tensor) or value.device.type != "npu" or value._is_zerotensor():
        return False
    return is_internal(getattr(value.untyped_storage(), "npu_format", None))


def check_call(op: OpOverload, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    if _needs_base_formats(op) and any(map(_is_in_internal_format, tree_leaves((args, kwargs)))):
        raise RuntimeError(f"On an NPU, {op._opname} does not support a tensor in an internal format.")
    if op._opname in _ROW_MAJOR_ONLY and kwargs.get("memory_format") in _CHANNELS_LAST:
        raise RuntimeError(f"On an NPU, {op._opname} does not support {kwargs['memory_format']}.")
    if any(map(is_for_the_cpu, (*args, *kwargs.values()))):
        raise RuntimeError("Expected a 'npu' device type for generator but found 'cpu'")


def check_cast(shape: torch.Size, current: Format, given: Format) -> None:
    if not holds(given, shape):
        raise RuntimeError(f"{given} cannot hold a tensor of shape {tuple(shape)}.")
    if is_internal(current) and is_internal(given) and BASE_OF[current] != BASE_OF[given]:
        raise RuntimeError(f"An NPU cannot cast from {current} to {given}.")


@unrecorded
def checked(op: OpOverload, kernel: Any, *args: Any, **kwargs: Any) -> Any:
    check_call(op, args, kwargs)
    return kernel(*args, **kwargs)


def register(aten: torch.library.Library) -> None:
    for op in _COMPOSITES:
        composite = partial(op._op_dk, torch._C.DispatchKey.CompositeImplicitAutograd)
        for key in ("PrivateUse1", "AutogradPrivateUse1"):
            aten.impl(op, partial(checked, op, composite), key)
