"""What the nodes of dynamo's graphs mean where they are no ops. They go by their last names, which releases keep."""

import re
from enum import Enum, auto


class Role(Enum):
    GRAD = auto()  # It switches gradients on or off.
    INFERENCE = auto()
    AUTOCAST = auto()
    EXIT = auto()  # It leaves the mode that another node entered.
    IDLE = auto()  # It changes no value.
    KERNELS = auto()  # It chooses among kernels that differ only in their rounding.
    NUMBER = auto()  # It reads a tensor's only value.
    RENAMED = auto()  # It does to its first argument what an op does.
    BODY = auto()  # It calls a graph once.
    CONDITION = auto()
    CUSTOM_FUNCTION = auto()


_OPS = {
    **dict.fromkeys(("data", "_get_data_attr"), "torch.Tensor.detach"),
    "shape": "torch.Tensor.size",
    "ndim": "torch.Tensor.dim",
    **dict.fromkeys(("_check", "_assert_scalar.default"), "torch._check"),
}
_NAMES = {
    Role.GRAD: "_set_grad_enabled",
    Role.INFERENCE: "_enter_inference_mode",
    Role.AUTOCAST: "_enter_autocast",
    Role.EXIT: "_exit_autocast _exit_inference_mode",
    Role.IDLE: """
        _log_api_usage_once lazy_load_decompositions FunctionCtx _saved_tensors_hooks_disable
        _saved_tensors_hooks_enable
        _assert _assert_async _assert_async.msg _assert_tensor_metadata.default _check_is_size
        is_same_size.default _has_same_storage_numel.default
        sym_constrain_range.default sym_constrain_range_for_size.default
        _record_function_enter_new _record_function_enter_new.default _record_function_exit._RecordFunction
        """,
    Role.KERNELS: """
        _sdpa_kernel _backend_from_string _set_sdp_use_flash _set_sdp_use_math _set_sdp_use_mem_efficient
        _set_sdp_use_cudnn
        """,
    Role.NUMBER: "item",
    Role.RENAMED: " ".join(_OPS),
    Role.BODY: "tag_activation_checkpoint wrap invoke_subgraph",
    Role.CONDITION: "cond",
    Role.CUSTOM_FUNCTION: "autograd_function_apply",
}
_ROLES = {name: role for role, names in _NAMES.items() for name in names.split()}
_HOLDS_GRAPHS = (Role.BODY, Role.CONDITION, Role.CUSTOM_FUNCTION)
_OPENS = re.compile(r"_\w+_increment_nesting|_enter_dual_level")
_CLOSES = re.compile(r"_\w+_decrement_nesting|_exit_dual_level")


def _last_name(name: str) -> str:
    """With its overload, for an op of the dispatcher."""
    parts = name.split(".")
    return ".".join(parts[3:]) if parts[1:2] == ["_ops"] and parts[3:] else parts[-1]


def role_of(name: str) -> Role | None:
    """`name` is a function's module and its own name."""
    role = _ROLES.get(_last_name(name)) if name.startswith("torch.") else None
    return None if role in _HOLDS_GRAPHS and not re.search("higher_order|autograd_function", name) else role


def op_for(name: str) -> str:
    return _OPS[_last_name(name)]


def change_of_level(name: str) -> int:
    """1 where a function of this name opens a transform, and -1 where it closes one."""
    return 1 if _OPENS.fullmatch(name) else -1 if _CLOSES.fullmatch(name) else 0
