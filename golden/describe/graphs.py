"""A compiled graph as text."""

from collections.abc import Iterator

from golden.model.graphs import numbered, substituted
from golden.model.records import Call, Graph, Symbol, Value
from golden.model.text import value_text


def graph_lines(call: Call) -> Iterator[str]:
    """Its compiler and its nodes, with `%n` for the graph's value `n`. None for a call without a graph."""
    if call.graph:
        options = "".join(f", {name}={value}" for name, value in call.compiler.options.items())
        yield f"a graph of {len(call.graph.inputs)} inputs, compiled with {call.compiler.backend}{options}:"
        yield from _node_lines(call.graph, "  ")
        yield ""


def _node_lines(graph: Graph, indent: str) -> Iterator[str]:
    count = len(graph.inputs) + len(graph.nodes)
    names: dict[int, Value] = {number: Symbol("dtype", f"%{number}") for number in range(count)}  # it reads as its name

    def text(value: Value) -> str:
        return value_text(substituted(value, names), ())

    for number, node in numbered(graph):
        arguments = [*map(text, node.args), *(f"{key}={text(value)}" for key, value in node.kwargs.items())]
        yield f"{indent}%{number} = {node.op}({', '.join(arguments)})  {node.source}".rstrip()
        for part in node.graphs:
            yield from _node_lines(part, indent + "    ")
    yield f"{indent}return {', '.join(map(text, graph.outputs))}"
