"""A stored graph as a function that Python can run and dynamo can trace. Its ops resolve through the allowlist."""

import math
import operator
from collections.abc import Callable
from functools import reduce
from typing import Any

import torch
from torch import fx

from golden.model.graphs import numbered
from golden.model.records import Graph, Node, Value
from golden.ops import graphs
from golden.ops.allowlist import is_property
from golden_replay.bridge import functions
from golden_replay.bridge.functions import Function
from golden_replay.bridge.snapshot import TORCH_DTYPES
from golden_replay.bridge.values import decode

Wrap = Callable[[Node, Function], Function]  # gives what to call in the place of a node's op

_MODULES: dict[str, Any] = {"math": math, "operator": operator, "torch": torch}
_METHOD = "torch.Tensor."


def resolve(op: str) -> Function:
    """The function of a node's op. Raises LookupError, with the reason, for one that is not allowed or not here."""
    if op not in graphs.HELPERS:
        return functions.resolve(op)
    module, *names = op.split(".")
    try:
        return reduce(getattr, names, _MODULES[module])
    except AttributeError:
        raise LookupError(f"torch {torch.__version__} has no {op}") from None


def each_its_own(outputs: tuple[Any, ...]) -> tuple[Any, ...]:
    """A graph's outputs with a view for each tensor that comes again, as one backend gives and another does not."""
    firsts = {id(output): place for place, output in reversed(list(enumerate(outputs)))}
    return tuple(
        output.view_as(output) if isinstance(output, torch.Tensor) and firsts[id(output)] != place else output
        for place, output in enumerate(outputs)
    )


class Builder:
    """Builds graphs that run on one kind of device."""

    def __init__(self, kind: str, wrap: Wrap | None = None) -> None:
        self._kind, self._wrap = kind, wrap

    def function(self, graph: Graph, *extras: Callable[[], Any]) -> Function:
        """It returns a tuple of the outputs, and then of what each of `extras` gives."""
        built = fx.Graph()
        values: list[Any] = [built.placeholder(f"input_{number}") for number in range(len(graph.inputs))]
        for number, node in numbered(graph):
            args = tuple(_decoded(value, values) for value in node.args)
            kwargs = {key: _decoded(value, values) for key, value in node.kwargs.items() if not node.graphs}
            values.append(self._add(built, node, args, kwargs, f"value_{number}"))
        built.output((*(_decoded(value, values) for value in graph.outputs), *map(built.call_function, extras)))
        return _unbound(type(fx.GraphModule(torch.nn.Module(), built)).forward)

    def _add(self, built: fx.Graph, node: Node, args: tuple[Any, ...], kwargs: dict[str, Any], name: str) -> fx.Node:
        function = self._of_parts(node) if node.graphs else _op_of(node)
        if self._wrap and not node.graphs:
            function = _plain(self._wrap(node, function))
        if node.grad is not None:
            function = _with_grad(function, node.grad)
        if node.autocast is not None:
            for kind in sorted({self._kind, *node.autocast}):
                function = _with_autocast(function, kind, TORCH_DTYPES.get(node.autocast.get(kind, "")))
        return built.create_node("call_function", function, args, kwargs, name)

    def _of_parts(self, node: Node) -> Function:
        first, second = map(self.function, node.graphs)
        if node.op == graphs.CONDITION:
            return _condition(first, second)
        count, constant = graphs.outputs_of_custom_function(node)
        return _custom_function(first, second, count, constant)


def _decoded(value: Value, values: list[Any]) -> Any:
    return decode(value, values, [])


def _op_of(node: Node) -> Function:
    """fx writes a function of torch into its source by the name that the function claims, so each gets a closure."""
    function, name = resolve(node.op), node.op.removeprefix(_METHOD)
    if is_property(node.op):
        return _property(name)
    if node.op.startswith(_METHOD):
        return _method(name)
    return function if node.op in graphs.OPERATORS else _plain(function)


def _unbound(forward: Function) -> Function:
    """A module's `forward` that never uses the module. It gets code of its own, where dynamo keeps its work."""

    def graph(*args: Any) -> Any:
        return forward(None, *args)

    graph.__code__ = graph.__code__.replace()
    return graph


def _plain(function: Function) -> Function:
    def call(*args: Any, **kwargs: Any) -> Any:
        return function(*args, **kwargs)

    return call


def _method(name: str) -> Function:
    def method(tensor: torch.Tensor, /, *args: Any, **kwargs: Any) -> Any:
        if not isinstance(tensor, torch.Tensor):
            raise TypeError(f"{name} needs a tensor")
        return getattr(tensor, name)(*args, **kwargs)

    return method


def _property(name: str) -> Function:
    def read(tensor: torch.Tensor) -> Any:
        return getattr(tensor, name)

    return read


def _with_grad(function: Function, is_enabled: bool) -> Function:
    def with_grad(*args: Any, **kwargs: Any) -> Any:
        with torch.set_grad_enabled(is_enabled):
            return function(*args, **kwargs)

    return with_grad


def _with_autocast(function: Function, kind: str, dtype: torch.dtype | None) -> Function:
    def with_autocast(*args: Any, **kwargs: Any) -> Any:
        with torch.autocast(kind, dtype, enabled=dtype is not None):
            return function(*args, **kwargs)

    return with_autocast


def _condition(if_true: Function, if_false: Function) -> Function:
    def condition(predicate: Any, *operands: Any) -> Any:
        if torch.compiler.is_compiling():
            return torch.cond(predicate, if_true, if_false, operands)
        return if_true(*operands) if predicate else if_false(*operands)  # since `torch.cond` would compile them

    return condition


def _custom_function(forward: Function, backward: Function, count: int, constant: tuple[int, ...]) -> Function:
    class Custom(torch.autograd.Function):
        @staticmethod
        def forward(ctx: Any, *args: Any) -> Any:
            results = forward(*args)
            ctx.saved = results[count:]
            if constant:
                ctx.mark_non_differentiable(*[results[number] for number in constant])
            return results[:count]

        @staticmethod
        def backward(ctx: Any, *cotangents: Any) -> Any:
            return backward(*cotangents, *ctx.saved)

    def custom(*args: Any) -> Any:
        return Custom.apply(*args)

    return custom
