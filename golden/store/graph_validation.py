"""What a stored graph must satisfy. A compiler writes source from it, so its words are held to plain ones."""

import keyword
from collections.abc import Iterable

from golden.model.dtypes import DTYPES
from golden.model.graphs import numbered
from golden.model.records import Call, Compiler, Graph, Group, Node, Ref, Symbol, Value
from golden.model.values import GROUPS, SYMBOLS
from golden.ops import graphs
from golden.ops.unrecorded import COMPILE_OP
from golden.store import limits


class Invalid(ValueError):
    """The message completes "this case ..."."""


def check_graph_call(call: Call) -> None:
    """For a call whose tensors and arguments are valid."""
    assert call.graph
    if call.op != COMPILE_OP or call.kwargs or len(call.args) != len(call.graph.inputs):
        raise Invalid("has a graph that does not fit its op or its arguments")
    for value, each in zip(call.args, call.graph.inputs, strict=True):
        if not (isinstance(value, Ref | int | float) or (isinstance(value, Symbol) and value.kind == "float")):
            raise Invalid("gives a graph something other than tensors and numbers")
        dims = len(call.tensors[value.index].shape) if isinstance(value, Ref) else 0
        if not all(0 <= dim < dims for dim in each.symbolic):
            raise Invalid("has a symbolic size that its tensor lacks")
    check_graph(call.graph)
    _check_compiler(call.compiler)


def check_graph(graph: Graph, depth: int = 0) -> None:
    if depth > limits.MAX_GRAPH_DEPTH:
        raise Invalid(f"nests graphs more than {limits.MAX_GRAPH_DEPTH} deep")
    for number, node in numbered(graph):
        _check_node(node, number)
        for part in node.graphs:
            check_graph(part, depth + 1)
    _check_values(graph.outputs, len(graph.inputs) + len(graph.nodes))


def _check_node(node: Node, number: int) -> None:
    if not node.op.strip("_."):
        raise Invalid("has a node that names no op")
    for name in node.kwargs:
        if not graphs.KEYWORD.fullmatch(name) or (keyword.iskeyword(name) or name == graphs.POINTER_KEYWORD):
            raise Invalid(f"has a node with the keyword {name!r:.40}")
    _check_values((*node.args, *node.kwargs.values()), number)
    for kind, dtype in (node.autocast or {}).items():
        if not SYMBOLS["generator"].holds(kind) or dtype not in DTYPES:
            raise Invalid("has a node under an unknown autocast")
    if not graphs.has_fitting_parts(node):
        raise Invalid("has a node whose graphs do not fit it")


def _check_values(values: Iterable[Value], known: int, depth: int = 0) -> None:
    for value in values:
        if type(value) is Ref:
            if not 0 <= value.index < known:
                raise Invalid("has a node that uses a value before it is made")
        elif type(value) is Group:
            is_whole = value.kind in graphs.GROUP_KINDS and GROUPS[value.kind].holds(len(value.items))
            if not is_whole or depth == limits.MAX_NESTING:
                raise Invalid(f"has a node with a {value.kind!r:.40} that a graph may not hold")
            _check_values(value.items, known, depth + 1)
        elif type(value) is Symbol:
            if not (value.kind in graphs.SYMBOL_KINDS and SYMBOLS[value.kind].holds(value.name)):
                raise Invalid(f"has a node with a {value.kind!r:.40} that a graph may not hold")
        elif type(value) is str and not graphs.TEXT.fullmatch(value):
            raise Invalid("has a node with text that a graph may not hold")


def _check_compiler(compiler: Compiler) -> None:
    if not all(map(graphs.BACKEND_NAME.fullmatch, (compiler.backend, *compiler.omitted))):
        raise Invalid("names a backend or an option that cannot exist")
    if refused := sorted(compiler.options.keys() - graphs.OPTIONS):
        raise Invalid(f"sets the compiler's option {refused[0]!r:.60}, which a file may not")
