"""A graph that a program has compiled, as capture keeps it between its runs."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain, count
from typing import Any

import torch
from torch import fx

from golden.errors import Unsupported
from golden.model.graphs import all_nodes, key_of
from golden.model.records import Compiler
from golden.ops.graphs import BACKENDS, IDLE_OPTION, INDUCTOR, OPTIONS, allocates, as_op_call
from golden.ops.lookup import written_tensors
from golden.store.graph_validation import Invalid, check_graph
from golden.support.privacy import scrub
from golden_recorder.capture.fx_graphs import State, translate
from golden_replay import compat, compat_compiler
from golden_replay.bridge.functions import Function
from golden_replay.bridge.modes import current_modes
from golden_replay.bridge.placement import device_kind
from golden_replay.execute.compilers import PROGRAMS_BACKENDS

GRAPH = "graph"  # the keyword under which capture is given a `GraphRun`


class CompiledGraph:
    """Made before the backend has seen dynamo's graph, which it may change. Raises Unsupported, with the reason."""

    def __init__(self, output: Any, module: fx.GraphModule, locate: Callable[[str, int], str]) -> None:
        examples = compat.tree_leaves([compat_compiler.example_of(node) for node in module.graph.nodes])
        modes = current_modes(device_kind([each for each in examples if isinstance(each, torch.Tensor)], ()))
        try:
            found = translate(module, State(modes.grad, modes.autocast), locate)
            check_graph(found.graph)
            self.compiler = _compiler_of(output, is_rewritten=found.is_rewritten)
        except Unsupported:
            raise
        except Invalid as error:
            raise Unsupported(f"it {error}") from None
        except Exception as error:
            raise Unsupported(scrub(f"{error!r:.200}")) from None
        self.graph, self._sources, self._numbers = found.graph, found.sources, found.numbers
        self.key = key_of(self.graph, self.compiler)
        self._reruns: dict[tuple[Any, ...], Function] = {}
        self.allocates = allocates(self.graph)
        self.may_write = any(written_tensors(as_op_call(node)) for node in all_nodes(self.graph))

    def arguments(self, given: Sequence[Any]) -> tuple[Any, ...]:
        """The stored graph's inputs, from dynamo's."""
        return tuple(
            source
            if isinstance(source, torch.Tensor)
            else given[source].item()
            if source in self._numbers
            else given[source]
            for source in self._sources
        )

    def again(self, compiled: Function, given: Sequence[Any]) -> Function | None:
        """What makes this run again on other tensors of the same layouts, with no compiling.

        None where the program's own function would still use some tensors of the program.
        """
        positions = [source for source in self._sources if isinstance(source, int)]
        if len(positions) < len(self._sources):
            return None
        places = {position: place for place, position in enumerate(positions) if position not in self._numbers}
        rest = [None if at in places else each for at, each in enumerate(given)]
        key = tuple(each.item() if isinstance(each, torch.Tensor) else each for each in rest)
        return self._reruns.setdefault(key, partial(_run_again, compiled, rest, places))


@dataclass(frozen=True)
class GraphRun:
    graph: CompiledGraph
    again: Callable[[], Function | None]  # see `CompiledGraph.again`


def _run_again(compiled: Function, given: Sequence[Any], places: dict[int, int], *args: Any) -> tuple[Any, ...]:
    compat_compiler.begin_step()
    with torch.set_grad_enabled(torch.is_grad_enabled()):  # which a graph may leave switched
        return tuple(compiled(*(args[places[at]] if at in places else each for at, each in enumerate(given))))


def _compiler_of(output: Any, *, is_rewritten: bool) -> Compiler:
    backend, given = compat_compiler.backend_of(output)
    name = _name_of(backend)
    settings = (compat_compiler.changed_inductor_settings() if name == INDUCTOR else {}) | given
    options = {key: value for key, value in settings.items() if key in OPTIONS and isinstance(value, int | float)}
    others = [key for key in settings if key not in options and not IDLE_OPTION.fullmatch(key)]
    omitted = (_plain(key) for key in others if key in given or callable(settings[key]))
    return Compiler(name, options, tuple(sorted(omitted)), is_rewritten or bool(others))


def _name_of(backend: Any) -> str:
    """The name under which it is registered. Any other function goes by its own, numbered if that is taken."""
    if isinstance(backend, str):
        return backend
    registered = compat_compiler.registered_backends()
    if name := next((name for name, known in registered.items() if known is backend), None):
        return _plain(name)
    function = getattr(backend, "func", backend)
    name = _plain(getattr(function, "__name__", type(function).__name__))
    names = chain([name], (f"{name}_{number}" for number in count(2)))
    free = (each for each in names if each not in BACKENDS and each not in registered)
    return next(each for each in free if PROGRAMS_BACKENDS.setdefault(each, backend) == backend)


def _plain(name: str) -> str:
    return re.sub(r"[^\w.-]", "", name, flags=re.ASCII)[:60] or "unnamed"
