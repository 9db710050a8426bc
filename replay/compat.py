"""Every private name of torch that golden uses, so that a release which moves one needs a change in one place.

A name that is gone fails where it is called, so a replay needs only those that it uses. Capture cannot let a program
get that far, and calls `require_all` first.
"""

import ctypes
import importlib
from collections.abc import Container, Sequence
from typing import Any, NoReturn

import torch
import torch.utils._device
import torch.utils._python_dispatch

from golden.errors import GoldenError

_missing: list[str] = []


def optional(path: str) -> Any:
    """What `torch.<path>` names, or None."""
    found: Any = torch
    for name in path.split("."):
        found = getattr(found, name, None)
    return found


def required(path: str) -> Any:
    """What `torch.<path>` names, or else a function that says that it is gone."""
    if (found := optional(path)) is not None:
        return found
    _missing.append(path)
    return lambda *args, **kwargs: _refuse([path])


def require_all() -> None:
    """Raise a GoldenError if this torch lacks a required name."""
    if _missing:
        _refuse(_missing)


def _refuse(paths: list[str]) -> NoReturn:
    names = ", ".join(f"torch.{path}" for path in paths)
    raise GoldenError(
        f"golden needs {names}, which torch {torch.__version__} lacks. Upgrade golden, or use an older torch."
    )


# Ops and their schemas
OpOverload: Any = required("_ops.OpOverload")
OpOverloadPacket: Any = required("_ops.OpOverloadPacket")
op_bindings = required("_C._VariableFunctions")
nn_bindings = required("_C._nn")
dispatcher_op_names = required("_C._dispatch_get_all_op_names")
schemas_of = required("_C._jit_get_schemas_for_operator")
_allows_numbers_as_tensors = required("_C._should_allow_numbers_as_tensors")
standard_gamma = required("_standard_gamma")
standard_gamma_gradient = required("_standard_gamma_grad")
sample_dirichlet = required("_sample_dirichlet")


def schema_of(op: OpOverload) -> torch.FunctionSchema:
    return op._schema


def allows_numbers_as_tensors(op: OpOverload) -> bool:
    return _allows_numbers_as_tensors(op._opname)


# Tensors
Generator = required("_C.Generator")  # torch_npu can replace the public name
tensor_classes = required("_tensor_classes")
negative_view = required("_neg_view")
nested_tensor_of = required("_nested_tensor_from_tensor_list")
has_storage = required("_C._has_storage")
is_zero_tensor = required("Tensor._is_zerotensor")
_view_base = required("Tensor._base")
_version = required("Tensor._version")
no_torch_function = required("_C._disabled_torch_function_impl")
tree_leaves = required("utils._pytree.tree_leaves")
tree_map_only = required("utils._pytree.tree_map_only")


def base_of(view: torch.Tensor) -> torch.Tensor | None:
    """The tensor that autograd knows this one as a view of."""
    return _view_base.__get__(view)


def version_of(tensor: torch.Tensor) -> int:
    """It grows with each write that autograd sees."""
    return _version.__get__(tensor)


def _required_switch(name: str) -> ctypes.c_bool:
    """A flag of torch's C++ libraries that Python has no name for."""
    try:
        return ctypes.c_bool.in_dll(ctypes.CDLL(torch._C.__file__), name)
    except ValueError:
        _missing.append(f"_C.{name}")
        return ctypes.c_bool()


zero_fill = _required_switch("FLAGS_caffe2_cpu_allocator_do_zero_fill")  # the CPU's allocator clears what it hands out
junk_fill = _required_switch("FLAGS_caffe2_cpu_allocator_do_junk_fill")  # or fills it with float32 NaNs


# Modes
DisableTorchFunction = required("_C.DisableTorchFunction")
DisableTorchDispatch = required("_C._DisableTorchDispatch")
DisableAutocast = required("_C._DisableAutocast")
is_any_autocast_enabled = required("_C._is_any_autocast_enabled")
function_modes = required("overrides._get_current_function_mode_stack")
count_function_modes = required("_C._len_torch_function_stack")
push_function_mode = required("overrides._push_mode")
pop_function_mode = required("overrides._pop_mode")
count_dispatch_modes = required("_C._len_torch_dispatch_stack")
unfrozen_flags = required("backends.__allow_nonbracketed_mutation")
dispatch_modes = required("utils._python_dispatch._get_current_dispatch_mode_stack")
_TorchDispatchMode: Any = required("utils._python_dispatch.TorchDispatchMode")
plugin_backend_name = required("_C._get_privateuse1_backend_name")


class DispatchMode(_TorchDispatchMode if isinstance(_TorchDispatchMode, type) else object):  # type: ignore[misc]
    """A dispatch mode that does not import dynamo at its first call, which takes seconds."""

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False


def default_device() -> torch.device | None:
    """The device of `with torch.device(...)`. The public getter makes a tensor there to answer."""
    return torch.utils._device.CURRENT_DEVICE


# Autograd
_run_backward = required("autograd.graph._engine_run_backward")
next_node_number = required("autograd._get_sequence_nr")
backward_pass_id = required("_C._current_graph_task_id")
running_node = required("_C._current_autograd_node")
after_backward_pass = required("autograd.Variable._execution_engine.queue_callback")
top_saved_tensors_hooks = optional("_C._autograd._top_saved_tensors_default_hooks")  # from torch 2.8
required("autograd.forward_ad._current_level")
required("autograd._engine_run_backward")  # capture patches it


def differentiate(
    outputs: Sequence[torch.Tensor],
    cotangents: Sequence[torch.Tensor],
    inputs: Sequence[torch.Tensor],
    *,
    keep_graph: bool = False,
) -> Sequence[torch.Tensor | None]:
    """`torch.autograd.grad`, without the 0.3 s in which that imports sympy to compare two shapes.

    An input that the outputs do not depend on gets None. Compiled code may refuse to keep its graph.
    """
    return _run_backward(
        tuple(outputs),
        tuple(cotangents),
        keep_graph=keep_graph,
        create_graph=False,
        inputs=tuple(inputs),
        allow_unreachable=True,
        accumulate_grad=False,
    )


def node_number(node: Any) -> int:
    """Each thread numbers the nodes of its graphs as it makes them."""
    return node._sequence_nr()


def in_forward_mode() -> bool:
    return torch.autograd.forward_ad._current_level >= 0


# Transforms and tracers
is_transform_wrapper = required("_C._functorch.is_functorch_wrapped_tensor")
is_batched_gradient = required("_C._functorch.is_legacy_batchedtensor")
in_transform = required("_C._are_functorch_transforms_active")
_dispatch_mode_at = required("_C._get_dispatch_mode")
_FAKE = required("_C._TorchDispatchModeKey.FAKE")
set_frame_compiler = required("_C._dynamo.eval_frame.set_eval_frame")  # returns the one before
jit_tracing_state = required("_C._get_tracing_state")
dynamo_tracing_context = required("_guards.TracingContext.try_get")


def fake_mode() -> Any:
    """The mode under which tensors have no values, if it is on."""
    return _dispatch_mode_at(_FAKE)


# Modules and data
LoaderIterator = optional("utils.data.dataloader._MultiProcessingDataLoaderIter")
required("utils.data.dataloader._MultiProcessingDataLoaderIter._next_data")  # capture patches it
module_call = required("nn.Module._call_impl")


def load_compilers_prims() -> None:
    """Dynamo writes ops such as `prims.fma` into its graphs, and they exist only once this module has been imported."""
    importlib.import_module("torch._inductor.inductor_prims")


def uncompiled(module: torch.nn.Module) -> torch.nn.Module:
    """The module that `torch.compile` has wrapped, or else this one."""
    return module._modules.get("_orig_mod", module)  # type: ignore[return-value]


def is_compiled(module: torch.nn.Module) -> bool:
    """By `torch.compile` or by TorchScript."""
    if isinstance(module, torch.jit.ScriptModule):
        return True
    return module._compiled_call_impl is not None or "_orig_mod" in module._modules


def own_tensors(module: torch.nn.Module) -> tuple[tuple[str, torch.Tensor | None], ...]:
    """Its parameters and buffers by name, twenty times faster than the public methods give them."""
    return *module._parameters.items(), *module._buffers.items()


def own_buffers(module: torch.nn.Module) -> dict[str, torch.Tensor | None]:
    return module._buffers


def has_children(module: torch.nn.Module) -> bool:
    return bool(module._modules)


def local_part(tensor: torch.Tensor) -> torch.Tensor:
    """What this process holds of a DTensor. Any other tensor is its own."""
    return getattr(tensor, "_local_tensor", tensor)


def loader_progress(iterator: Any) -> tuple[int, int, Container[int]]:
    """The numbers of the first batch still to come, of the next to ask workers for, and of all that are awaited."""
    return iterator._rcvd_idx, iterator._send_idx, iterator._task_info
