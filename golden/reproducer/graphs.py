"""A stored graph as a plain Python function. In its source, `xN` is the graph's value N."""

import re
from collections.abc import Iterator

from golden.errors import GoldenError
from golden.model.graphs import all_nodes, as_call, is_symbolic, numbered
from golden.model.records import Call, Graph, Node, Ref
from golden.ops import allowlist
from golden.ops.graphs import BACKENDS, CONDITION, HELPERS, INDUCTOR, outputs_of_custom_function
from golden.reproducer.literals import Literals, constant, indented

NAME = "graph"
_METHOD = "torch.Tensor."
_MIXED_NAMESPACES = ("torch", "torch.Tensor", "torch._VF", "torch._C._nn")  # they hold more than ops
_SIGNS = "add + sub - mul * truediv / floordiv // mod % matmul @ eq == ne != lt < le <= gt > ge >= and_ & or_ | xor ^"
_INFIX = {f"operator.{name}": sign for name, sign in re.findall(r"(\S+) (\S+)", _SIGNS)}


def definitions(graph: Graph, literals: Literals, name: str = NAME) -> list[list[str]]:
    """The functions and classes that it needs, and then its own function."""
    found, body = [], []
    for number, node in numbered(graph):
        part = f"{name}_{number}"
        if node.graphs:
            found += _parts(node, literals, part)
        statement = f"x{number} = {_of_parts(node, literals, part) if node.graphs else _expression(node, literals)}"
        managers = ", ".join(_managers(node, literals))
        body += [f"with {managers}:", *indented([statement])] if managers else [statement]
    inputs = ", ".join(f"x{number}" for number in range(len(graph.inputs)))
    outputs = [literals.value(value) for value in graph.outputs]
    returned = f"({outputs[0]},)" if len(outputs) == 1 else f"({', '.join(outputs)})"
    return [*found, [f"def {name}({inputs}):", *indented([*body, f"return {returned}"])]]


def _expression(node: Node, literals: Literals) -> str:
    op, call = node.op, as_call(node)
    if op not in HELPERS and (not allowlist.may_be_source(op) or allowlist.BOOKKEEPING.fullmatch(call.name)):
        raise GoldenError(
            f"The graph calls {op!r:.100}, which no script may name. Use the recording with golden replay."
        )
    words = literals.arguments(call)
    is_on_value = bool(node.args) and isinstance(node.args[0], Ref)
    if op in _INFIX and len(node.args) == len(words) == 2:
        return f" {_INFIX[op]} ".join(words)
    if allowlist.is_property(op) and is_on_value:
        return f"{words[0]}.{call.name}"
    if op.startswith(_METHOD) and is_on_value:
        return f"{words[0]}.{call.name}({', '.join(words[1:])})"
    return f"{op}({', '.join(words)})"


def _managers(node: Node, literals: Literals) -> Iterator[str]:
    if node.grad is not None:
        yield "torch.enable_grad()" if node.grad else "torch.no_grad()"
    if node.autocast is not None:
        for kind in sorted({literals.main, *node.autocast}):
            setting = constant("dtype", node.autocast[kind]) if kind in node.autocast else "enabled=False"
            yield f"torch.autocast({literals.kind(kind)}, {setting})"


def _parts(node: Node, literals: Literals, name: str) -> list[list[str]]:
    if node.op == CONDITION:
        if_true, if_false = node.graphs
        return definitions(if_true, literals, f"{name}_true") + definitions(if_false, literals, f"{name}_false")
    forward, backward = node.graphs
    count, constants = outputs_of_custom_function(node)
    marked = ", ".join(f"results[{number:d}]" for number in constants)
    methods = [
        "@staticmethod",
        "def forward(ctx, *inputs):",
        f"    results = {name}_forward(*inputs)",
        f"    ctx.saved = results[{count:d}:]",
        *([f"    ctx.mark_non_differentiable({marked})"] if marked else []),
        f"    return results[:{count:d}]",
        "",
        "@staticmethod",
        "def backward(ctx, *cotangents):",
        f"    return {name}_backward(*cotangents, *ctx.saved)",
    ]
    return [
        *definitions(forward, literals, f"{name}_forward"),
        *definitions(backward, literals, f"{name}_backward"),
        [f"class {name}(torch.autograd.Function):", *indented(methods)],
    ]


def _of_parts(node: Node, literals: Literals, name: str) -> str:
    words = [literals.value(value) for value in node.args]
    if node.op == CONDITION:
        return f"torch.cond({words[0]}, {name}_true, {name}_false, [{', '.join(words[1:])}])"
    return f"{name}.apply({', '.join(words)})"


def marked_sizes(call: Call) -> Iterator[str]:
    """The lines that tell the compiler which sizes of the call's tensors are symbolic."""
    assert call.graph
    for value, each in zip(call.args, call.graph.inputs, strict=True):
        if isinstance(value, Ref) and is_symbolic(call):
            for dim in range(len(call.tensors[value.index].shape)):
                mark = "maybe_mark_dynamic" if dim in each.symbolic else "mark_static"
                yield f"torch._dynamo.{mark}(x{value.index:d}, {dim})"


def _aten_names(graph: Graph) -> list[str]:
    """The names that must be ops of ATen, which only the script's own torch can tell.

    A graph calls methods on its own values. So one name that gave any other object would open all of its methods.
    """
    calls = (as_call(node) for node in all_nodes(graph) if not node.graphs and node.op not in HELPERS)
    names = {call.name for call in calls if call.op.rpartition(".")[0] in _MIXED_NAMESPACES}
    return sorted(names - {*allowlist.PYTHON_ONLY, *allowlist.PROPERTIES})


def graph_context(call: Call, literals: Literals, other_backend: str = "") -> dict[str, object]:
    """What the template needs. Whoever runs the script must name a backend that is not among torch's plain ones."""
    assert call.graph
    backend = other_backend or call.compiler.backend
    return {
        "source": "\n\n\n".join("\n".join(lines) for lines in definitions(call.graph, literals)),
        "aten_names": _aten_names(call.graph),
        "backend": backend,
        "is_backend_known": backend in BACKENDS,
        "options": call.compiler.options if call.compiler.backend == INDUCTOR else {},
        "is_symbolic": is_symbolic(call),
    }
