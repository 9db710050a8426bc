"""Takes the draws out of a graph, so that its arithmetic can be judged value by value."""

from typing import Any

import torch
from msgspec.structs import replace

from golden.errors import Unsupported
from golden.model.graphs import numbered, rewired, substituted, with_each_node
from golden.model.records import Call, Graph, Input, Node, Ref, Value
from golden.ops.graphs import as_op_call, without_nodes_dropout
from golden.ops.lookup import is_in_place, may_draw
from golden_replay.bridge.functions import Function
from golden_replay.bridge.graphs import Builder
from golden_replay.bridge.snapshot import describe_arguments, generator_states
from golden_replay.execute.runner import Runner
from golden_replay.execute.target import Target

WITHOUT_DRAWS = "/no-draws"  # ends the id of the case that `without_draws` gives


def without_draws(runner: Runner, call: Call, seed: int) -> Call:
    """The call with its dropout off, and with one eager draw of each other sampler as a further input."""
    assert call.graph
    graph = with_each_node(call.graph, without_nodes_dropout)
    call = replace(call, graph=graph, random=False, stand_in=None, draws=None)
    drawn = _draws_of(runner, call, seed)
    first = len(call.tensors)
    is_symbolic = any(each.symbolic for each in graph.inputs)
    inputs = [Input(tuple(range(tensor.dim())) if is_symbolic else ()) for tensor in drawn.values()]
    return replace(
        call,
        graph=_with_inputs(graph, dict(zip(drawn, inputs, strict=True))),
        args=(*call.args, *map(Ref, range(first, first + len(drawn)))),
        tensors=(*call.tensors, *describe_arguments(list(drawn.values()), runner.sink)),
    )


def _draws_of(runner: Runner, call: Call, seed: int) -> dict[int, torch.Tensor]:
    """What each node that draws gives in one eager run, by the number of its value."""
    assert call.graph
    device, drawn = runner.device, {}
    numbers = {id(node): number for number, node in numbered(call.graph)}
    results: list[tuple[Node, Any]] = []

    def watched(node: Node, function: Function) -> Function:
        def watch(*args: Any, **kwargs: Any) -> Any:
            before, result = generator_states(device), function(*args, **kwargs)
            if generator_states(device) != before:
                results.append((node, result.detach().clone() if isinstance(result, torch.Tensor) else None))
            return result

        return watch if may_draw(as_op_call(node).op) else function

    function = Builder(device.kind, watched).function(call.graph)
    live = Runner(runner.source, runner.sink, Target(device, graph=function)).rebuild(call)
    device.seed(seed)
    with runner.modes(call.modes):
        live.make()
    for node, result in results:
        if result is None or id(node) not in numbers:
            raise Unsupported(f"the draws of {node.op} cannot be taken out of it")
        drawn[numbers[id(node)]] = result
    return drawn


def _with_inputs(graph: Graph, replaced: dict[int, Input]) -> Graph:
    """The graph with a copy of a new input in the place of each of these nodes."""
    count = len(graph.inputs)
    values: dict[int, Value] = {number: Ref(number) for number in range(count)}
    values |= {number: Ref(number + len(replaced)) for number, _ in numbered(graph)}
    given = {number: Ref(count + place) for place, number in enumerate(replaced)}
    nodes = []
    for number, node in numbered(graph):
        node = rewired(node, values)
        if number in given:
            op, args = ("torch.Tensor.copy_", node.args[:1]) if is_in_place(as_op_call(node)) else ("torch.clone", ())
            node = replace(node, op=op, args=(*args, given[number]), kwargs={})
        nodes.append(node)
    outputs = tuple(substituted(value, values) for value in graph.outputs)
    return Graph((*graph.inputs, *replaced.values()), tuple(nodes), outputs)
