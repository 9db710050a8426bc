"""Compiles stored graphs, each once, with a backend that the file or the user chose."""

from collections.abc import Hashable, Sequence
from typing import Any

import torch

from golden.errors import GoldenError, Unsupported
from golden.model.graphs import is_symbolic, key_of
from golden.model.records import Call, Compiler, Input
from golden.ops.graphs import BACKENDS, EAGER, INDUCTOR, OPTIONS
from golden_replay import compat_compiler
from golden_replay.bridge.functions import Function
from golden_replay.bridge.graphs import Builder

# Those that a recorded program gave to `torch.compile` as functions, for as long as it runs.
PROGRAMS_BACKENDS: dict[str, Function] = {}

_functions: dict[Hashable, Function] = {}


def check_backend(name: str) -> None:
    """Refuse a user's choice of a backend that does not exist."""
    if name not in BACKENDS and name not in torch.compiler.list_backends(exclude_tags=()):
        raise GoldenError(
            f"There is no backend {name!r}. Choose {INDUCTOR}, aot_eager or {EAGER}, "
            "or name the module that registers it with --import."
        )


def function_of(call: Call, kind: str, chosen: str | None) -> Function:
    """What runs a call's graph on this kind of device. `chosen` is the user's backend, in place of the call's own."""
    assert call.graph
    key = key_of(call.graph, call.compiler), is_symbolic(call), kind, chosen
    if key not in _functions:
        _functions[key] = _built(call, kind, chosen)
    return _functions[key]


def _built(call: Call, kind: str, chosen: str | None) -> Function:
    assert call.graph
    name = chosen or call.compiler.backend
    if name == EAGER:
        return Builder(kind).function(call.graph)
    compiled = torch.compile(
        Builder(kind).function(call.graph, _is_compiling),
        backend=chosen or _allowed_backend(call.compiler),
        options=_options(call.compiler) if name == INDUCTOR else None,
        dynamic=is_symbolic(call),
        fullgraph=True,
    )
    return _never_eager(compiled, call.graph.inputs if is_symbolic(call) else ())


def _allowed_backend(compiler: Compiler) -> str | Function:
    """A file may choose among some of torch's own, and among those that other modules have already registered."""
    name = compiler.backend
    if name in PROGRAMS_BACKENDS:
        return PROGRAMS_BACKENDS[name]
    if compiler.omitted:
        raise Unsupported(
            f"it was compiled with {', '.join(compiler.omitted)}, which a file may not set; "
            "--backend replays it without"
        )
    if name in BACKENDS or _is_imported(compat_compiler.registered_backends().get(name)):
        return name
    raise LookupError(
        f"the backend {name} is not known here; name the module that registers it with --import, or use --backend"
    )


def _is_imported(backend: Any) -> bool:
    owner = getattr(getattr(backend, "func", backend), "__module__", None) or "torch"
    return backend is not None and owner.partition(".")[0] != "torch"


def _options(compiler: Compiler) -> dict[str, Any]:
    known = OPTIONS & compat_compiler.inductor_settings().keys()
    return compat_compiler.without_caches({name: value for name, value in compiler.options.items() if name in known})


def _is_compiling() -> bool:
    return torch.compiler.is_compiling()


def _never_eager(compiled: Function, inputs: Sequence[Input]) -> Function:
    """`compiled` returns, after its outputs, whether dynamo traced it."""

    def run(*args: Any) -> tuple[Any, ...]:
        for value, each in zip(args, inputs, strict=False):
            if isinstance(value, torch.Tensor):
                compat_compiler.mark_sizes(value, each.symbolic)
        compat_compiler.begin_step()
        with compat_compiler.compiling_whole():
            *outputs, was_compiled = compiled(*args)
        if not was_compiled:
            raise RuntimeError("torch.compile ran the graph eagerly, as under TORCHDYNAMO_DISABLE=1")
        return tuple(outputs)

    return run
