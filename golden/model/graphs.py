"""Reads and edits a stored graph.

Its values are numbered: first its inputs, and then the result of each node. Inside it, `Ref(n)` stands for value `n`,
which may be a tensor, a size, or a tuple that a later node takes apart.
"""

from collections.abc import Callable, Iterator, Mapping

import msgspec
import xxhash
from msgspec.structs import replace

from golden.model.records import Call, Compiler, Graph, Group, Node, Ref, Value, tensors_in


def numbered(graph: Graph) -> Iterator[tuple[int, Node]]:
    """Each node, with the number of its result."""
    return enumerate(graph.nodes, len(graph.inputs))


def all_nodes(graph: Graph) -> Iterator[Node]:
    """Its nodes, and those of the graphs inside them."""
    for node in graph.nodes:
        yield node
        for part in node.graphs:
            yield from all_nodes(part)


def with_each_node(graph: Graph, edit: Callable[[Node], Node]) -> Graph:
    """The graph with each of `all_nodes` edited."""
    nodes = (
        edit(replace(node, graphs=tuple(with_each_node(part, edit) for part in node.graphs))) for node in graph.nodes
    )
    return replace(graph, nodes=tuple(nodes))


def values_used(node: Node) -> Iterator[int]:
    for value in (*node.args, *node.kwargs.values()):
        yield from tensors_in(value)


def substituted(value: Value, others: Mapping[int, Value]) -> Value:
    """The value with what `others` has for each number that it refers to."""
    if isinstance(value, Group):
        return Group(value.kind, tuple(substituted(item, others) for item in value.items))
    return others[value.index] if isinstance(value, Ref) else value


def rewired(node: Node, others: Mapping[int, Value]) -> Node:
    """The node with its arguments `substituted`."""
    kwargs = {key: substituted(value, others) for key, value in node.kwargs.items()}
    return replace(node, args=tuple(substituted(value, others) for value in node.args), kwargs=kwargs)


def as_call(node: Node) -> Call:
    """The node as a call without tensors, by which its op's row can be read."""
    return Call(node.op, node.args, node.kwargs)


def with_call(node: Node, call: Call) -> Node:
    """The reverse of `as_call`."""
    return replace(node, op=call.op, args=call.args, kwargs=call.kwargs)


def is_symbolic(call: Call) -> bool:
    """Whether its graph is compiled for other sizes or numbers too."""
    assert call.graph
    return any(each.symbolic for each in call.graph.inputs) or not all(isinstance(value, Ref) for value in call.args)


def key_of(graph: Graph, compiler: Compiler) -> str:
    """Equal for graphs that are alike and are compiled alike."""
    return xxhash.xxh3_128_hexdigest(msgspec.json.encode((graph, compiler)))
