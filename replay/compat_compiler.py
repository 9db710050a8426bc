"""The private names of torch's compiler that golden uses. Importing it takes seconds, so each is looked up late."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from importlib import import_module
from types import FrameType
from typing import Any

import torch

from golden.model.records import Call

_UNLIMITED = 1 << 30
_WRAPPED_BACKENDS = ("_torchdynamo_orig_backend", "_torchdynamo_orig_callable", "backend_compile_fn", "__self__")


def module(name: str) -> Any:
    return import_module(f"torch.{name}")


def is_loaded() -> bool:
    return "torch._dynamo" in sys.modules


def running_seconds(call: Call) -> float:
    """A clock for the cost of a call, which stands still while it compiles."""
    if (call.is_torch_op and not call.graph) or not is_loaded():
        return time.perf_counter()
    return time.perf_counter() - module("_dynamo.utils").calculate_time_spent().get("total_wall_time", 0)


def count_graphs() -> int:
    return module("_dynamo.utils").counters["stats"]["unique_graphs"] if is_loaded() else 0


def is_compiling_in(frame: FrameType) -> bool:
    code = frame.f_code
    is_torchs = code.co_filename.startswith(torch.__path__[0])
    return is_torchs and code.co_name in ("compile", "_compile", "compile_fx_inner", "<module>")


# Backends and their options


def registered_backends() -> dict[str, Callable[..., Any]]:
    """Those that are loaded. Asking for any other imports the package that offers it."""
    return module("_dynamo.backends.registry")._COMPILER_FNS


def backend_of(output_graph: Any) -> tuple[Any, dict[str, Any]]:
    """The backend that is about to be given a graph, by name where it is inductor, and its options."""
    backend = output_graph.compiler_fn
    while inner := next(filter(None, (getattr(backend, name, None) for name in _WRAPPED_BACKENDS)), None):
        if isinstance(backend, torch._TorchCompileInductorWrapper | torch._TorchCompileWrapper):
            break
        backend = inner
    if isinstance(backend, torch._TorchCompileInductorWrapper):
        return backend.compiler_name, dict(backend.config)
    if isinstance(backend, torch._TorchCompileWrapper):
        return backend.compiler_fn, dict(backend.kwargs)
    return backend, {}


def inductor_settings() -> dict[str, Any]:
    return module("_inductor.config").get_config_copy()


def changed_inductor_settings() -> dict[str, Any]:
    """Those that the program has moved off their defaults."""
    config = module("_inductor.config")
    defaults = vars(config).get("_default") or {  # that is where torch 2.5 has them
        name: entry.default for name, entry in config._config.items() if not getattr(entry, "alias", None)
    }
    return {name: value for name, value in inductor_settings().items() if value != defaults.get(name, value)}


def without_caches(options: dict[str, Any]) -> dict[str, Any]:
    """Inductor's options, with its cache of graphs off. Its key holds no lowering that a module has replaced."""
    return options | {"fx_graph_cache": False}


@contextmanager
def compiling_whole() -> Iterator[None]:
    """Have dynamo trace all that a stored graph may hold, for any number of sizes, or else raise."""
    settings = module("_dynamo.config").patch(
        suppress_errors=False,
        capture_scalar_outputs=True,
        capture_dynamic_output_shape_ops=True,
        cache_size_limit=_UNLIMITED,
        accumulated_cache_size_limit=_UNLIMITED,
    )
    with settings:
        yield


def begin_step() -> None:
    """Let CUDA graphs, if there are any, reuse the memory of earlier results."""
    if "torch._inductor.cudagraph_trees" in sys.modules:
        torch.compiler.cudagraph_mark_step_begin()


def prepare_for_exit() -> None:
    """Load the modules that inductor imports and that Python refuses to load in an exit handler."""
    for name in ("thread", "process"):
        import_module(f"concurrent.futures.{name}")


def without_pools() -> AbstractContextManager[Any]:
    """Have inductor compile in this thread, since its pools take no work once Python is exiting."""
    return module("_inductor.config").patch(compile_threads=1) if is_loaded() else nullcontext()


def mark_sizes(tensor: torch.Tensor, symbolic: tuple[int, ...]) -> None:
    """Tell dynamo which of a tensor's sizes it must not take for constants."""
    dynamo = module("_dynamo")
    for dim in range(tensor.dim()):
        (dynamo.maybe_mark_dynamic if dim in symbolic else dynamo.mark_static)(tensor, dim)


# Dynamo's graphs


def example_of(node: torch.fx.Node) -> Any:
    """What a node gives, as fake tensors and symbolic numbers."""
    return node.meta.get("example_value", node.meta.get("val"))


def is_wrapped_number(placeholder: torch.fx.Node) -> bool:
    """Whether dynamo passes a Python float as this tensor."""
    return bool(getattr(placeholder.meta.get("grapharg"), "pass_arg_as_tensor", False))


def symbol_of(number: Any) -> Any:
    """The expression of a symbolic number, or None for one that is known. Reading it adds no guard."""
    is_symbolic = isinstance(number, torch.SymInt) and not number.node.expr.is_number
    return number.node.expr if is_symbolic else None


@contextmanager
def tracing_with_fakes() -> Iterator[None]:
    """For a trace beside the backend's. One that fails inside a transform must leave no level of it behind."""
    functorch, forward_ad, hooks = torch._C._functorch, torch.autograd.forward_ad, module("_C._autograd")
    with ExitStack() as stack:
        stack.enter_context(module("_guards").TracingContext.get().fake_mode)
        stack.enter_context(module("_dispatch.python").enable_python_dispatcher())
        depth, level = functorch.get_dynamic_layer_stack_depth(), forward_ad._current_level
        hooks_were_enabled = hooks._saved_tensors_hooks_is_enabled()
        try:
            yield
        finally:
            functorch.pop_dynamic_layer_stack_and_undo_to_depth(depth)
            while forward_ad._current_level > level:
                forward_ad.exit_dual_level()
            if hooks_were_enabled:
                hooks._saved_tensors_hooks_enable()


def trace_grad_mode(is_enabled: bool) -> None:
    """Add a node that switches gradients to the graph that is being traced."""
    graph = module("fx.experimental.proxy_tensor").get_proxy_mode().tracer.graph
    graph.call_function(torch._C._set_grad_enabled, (is_enabled,))


def traced(function: Callable[..., Any], *args: Any) -> torch.fx.GraphModule:
    """The ATen calls that a function makes."""
    return module("fx.experimental.proxy_tensor").make_fx(function)(*args)
