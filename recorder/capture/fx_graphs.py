"""Turns dynamo's graph into a stored one, which holds only calls that a file may name.

Most nodes are such calls already, and are kept as they are. Those that switch a mode become the state of the nodes
after them, a checkpoint is replaced by its body, and the rest are traced down to ATen.
"""

import re
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import torch
from msgspec.structs import replace
from torch import fx

from golden.errors import Unsupported
from golden.model.graphs import rewired, substituted
from golden.model.records import Graph, Group, Input, Node, Ref, Value
from golden.ops import dynamo_nodes
from golden.ops.dynamo_nodes import Role
from golden.ops.graphs import CONDITION, CUSTOM_FUNCTION, HELPERS, ITEM_OF, SIZE_OF
from golden_recorder.capture.fx_stretches import stretch_from, trace
from golden_replay import compat
from golden_replay.bridge import functions, graphs
from golden_replay.bridge.snapshot import DTYPE_NAMES, TORCH_DTYPES
from golden_replay.bridge.values import Encoder
from golden_replay.compat_compiler import example_of, is_wrapped_number, symbol_of

Values = dict[fx.Node, Value]

_DTYPES_OF_TYPES = {bool: torch.bool, int: torch.int64, float: torch.float64}
_FRAME = re.compile(r'File "(.+)", line (\d+)')


@dataclass(frozen=True)
class State:
    """The modes that a graph can switch."""

    grad: bool
    autocast: dict[str, str]


@dataclass
class Translation:
    graph: Graph
    sources: list[int | torch.Tensor]  # of each input: its position among dynamo's, or a tensor that the graph holds
    numbers: set[int]  # the positions at which dynamo passes a float as a tensor
    is_rewritten: bool


def translate(module: fx.GraphModule, state: State, locate: Callable[[str, int], str]) -> Translation:
    """`locate` names a line of a file. Raises Unsupported, with the reason, for a graph that cannot be stored."""
    writer = _Writer(state, locate)
    placeholders = _placeholders(module)
    numbers = {position for position, node in enumerate(placeholders) if _is_read_as_number(node)}
    values: Values = {}
    sizes: dict[Any, tuple[Value, int]] = {}
    for position, node in enumerate(placeholders):
        if isinstance(example := example_of(node), torch.Tensor):
            symbols = {dim: symbol for dim, size in enumerate(example.shape) if (symbol := symbol_of(size)) is not None}
            values[node] = writer.add_input(position, Input(tuple(symbols)))
            sizes = {symbol: (values[node], dim) for dim, symbol in symbols.items()} | sizes
    for position, node in enumerate(placeholders):
        if position in numbers:
            values |= dict.fromkeys(node.users, values[node])
        elif node not in values:
            size = sizes.get(symbol_of(example_of(node)))
            values[node] = writer.add(SIZE_OF, size) if size else writer.add_input(position) if node.users else None
    graph = writer.finish(writer.write(module, values))
    return Translation(graph, writer.sources, numbers, writer.is_rewritten)


def _placeholders(module: fx.GraphModule) -> list[fx.Node]:
    return [node for node in module.graph.nodes if node.op == "placeholder"]


def _is_read_as_number(placeholder: fx.Node) -> bool:
    return is_wrapped_number(placeholder) and all(_role(user) is Role.NUMBER for user in placeholder.users)


def _name(node: fx.Node) -> str:
    """What a node calls, in words that need not be an op's."""
    target = node.target
    if isinstance(target, str):
        return f"torch.Tensor.{target}" if node.op == "call_method" else target
    if target is getattr:
        return f"torch.Tensor.{node.args[1]}"
    return f"{getattr(target, '__module__', '')}.{getattr(target, '__name__', '')}"


def _role(node: fx.Node) -> Role | None:
    return dynamo_nodes.role_of(_name(node))


def _op(node: fx.Node) -> str | None:
    """The op of a node that a file may hold as it is."""
    if node.op == "call_module":
        return None
    if isinstance(node.target, str) or node.target is getattr:
        is_tensors = isinstance(node.args[0], fx.Node) and isinstance(example_of(node.args[0]), torch.Tensor | None)
        op = _name(node) if is_tensors else None
    else:
        op = _HELPERS.get(node.target) or functions.name_of(node.target)
    return op if op in HELPERS or (op and op not in functions.REGISTERED and functions.is_known(op)) else None


def _known_helpers() -> dict[Any, str]:
    found = {}
    for op in sorted(HELPERS):
        try:
            found[graphs.resolve(op)] = op
        except LookupError:
            continue
    return found


_HELPERS = _known_helpers()


class _Writer:
    """Writes one stored graph. Until it is finished, its inputs have negative numbers and its nodes count from 0."""

    def __init__(self, state: State, locate: Callable[[str, int], str]) -> None:
        self.sources: list[int | torch.Tensor] = []
        self.is_rewritten = False
        self._inputs: list[Input] = []
        self._nodes: list[Node] = []
        self._outer = self._state = state
        self._before: dict[Any, State] = {}  # each node that entered a mode
        self._locate, self._source = locate, ""

    def add_input(self, source: int | torch.Tensor, described: Input = Input()) -> Ref:  # noqa: B008
        self.sources.append(source)
        self._inputs.append(described)
        return Ref(-len(self._inputs))

    def add(
        self, op: str, args: Sequence[Value], kwargs: dict[str, Value] | None = None, parts: Sequence[Graph] = ()
    ) -> Ref:
        grad = None if self._state.grad == self._outer.grad else self._state.grad
        autocast = None if self._state.autocast == self._outer.autocast else self._state.autocast
        self._nodes.append(Node(op, tuple(args), kwargs or {}, grad, autocast, tuple(parts), self._source))
        return Ref(len(self._nodes) - 1)

    def finish(self, returned: Value) -> Graph:
        count = len(self._inputs)
        numbers: dict[int, Value] = {-1 - number: Ref(number) for number in range(count)}
        numbers |= {number: Ref(count + number) for number in range(len(self._nodes))}
        outputs = (substituted(value, numbers) for value in _flat(returned))
        return Graph(tuple(self._inputs), tuple(rewired(node, numbers) for node in self._nodes), tuple(outputs))

    def write(self, module: fx.GraphModule, values: Values) -> Value:
        """Add a module's nodes, given the `values` of its placeholders. Returns what it returns."""
        nodes = list(module.graph.nodes)
        traced: set[fx.Node] = set()
        for position, node in enumerate(nodes[:-1]):
            if node in values or node in traced:
                continue
            if frames := _FRAME.findall(node.stack_trace or ""):
                self._source = self._locate(frames[-1][0], int(frames[-1][1]))
            if node.op == "get_attr":
                held = _attribute(node)
                values[node] = self.add_input(held) if isinstance(held, torch.Tensor) else None
            elif (role := _role(node)) and role is not Role.NUMBER:
                values[node] = self._write_special(role, node, values)
            elif op := _op(node):
                values[node] = self._write_call(op, node, values)
            else:
                stretch = stretch_from(nodes[position:-1])
                traced.update(stretch)
                values |= self._write_traced(stretch, values)
        return _encoded(nodes[-1].args[0], values)

    def _write_call(self, op: str, node: fx.Node, values: Values) -> Value:
        args = [_encoded(value, values) for value in (node.args[:1] if node.target is getattr else node.args)]
        if op == ITEM_OF and isinstance(args[0], Group) and isinstance(args[1], int):  # of a body that was put in place
            return args[0].items[args[1]]
        given = functions.without_defaults(op, dict(node.kwargs))
        return self.add(op, args, {key: _encoded(value, values) for key, value in given.items()})

    def _write_special(self, role: Role, node: fx.Node, values: Values) -> Value:
        if role in (Role.GRAD, Role.INFERENCE, Role.AUTOCAST, Role.EXIT):
            self._before[node], self._state = self._state, self._switched(role, node)
        elif role is Role.KERNELS:
            self.is_rewritten = True
        elif role is Role.RENAMED:
            return self.add(dynamo_nodes.op_for(_name(node)), [_encoded(node.args[0], values)])
        elif role is Role.BODY:
            self.is_rewritten = True
            body = _attribute(node.args[0])
            operands = [value for value in node.args[1:] if not isinstance(value, str)]
            return self.write(body, dict(zip(_placeholders(body), _each(operands, values), strict=True)))
        elif role is Role.CONDITION:
            predicate, *branches, given = node.args
            parts = [self._part(_attribute(branch), self._state)[0] for branch in branches]
            return self.add(CONDITION, _flat(_encoded((predicate, given), values)), parts=parts)
        elif role is Role.CUSTOM_FUNCTION:
            return self._write_custom_function(node, values)
        return None

    def _switched(self, role: Role, node: fx.Node) -> State:
        state, args = self._state, node.args
        if role is Role.EXIT:
            return self._before.get(args[0], self._outer)
        if role is not Role.AUTOCAST:
            return State(bool(args[0]) == (role is Role.GRAD), state.autocast)
        kind, dtype, is_enabled = (*args, None, True)[0], (*args, None)[1], (*args, True, True)[2]
        casts = {other: name for other, name in state.autocast.items() if other != kind}
        if is_enabled:
            casts[str(kind)] = DTYPE_NAMES[dtype or torch.get_autocast_dtype(str(kind))]  # type: ignore[index]
        return State(state.grad, casts)

    def _part(self, module: fx.GraphModule, state: State, context: int = 0) -> tuple[Graph, Any]:
        """A graph inside a node, and what it returns. Its first `context` placeholders stand for no value."""
        writer, placeholders = _Writer(state, self._locate), _placeholders(module)
        values: Values = dict.fromkeys(placeholders[:context])
        values |= {node: writer.add_input(position) for position, node in enumerate(placeholders[context:])}
        returned = writer.write(module, values)
        if any(isinstance(source, torch.Tensor) for source in writer.sources):
            raise Unsupported("a function inside it holds a tensor of its own")
        self.is_rewritten |= writer.is_rewritten
        return writer.finish(returned), returned

    def _write_custom_function(self, node: fx.Node, values: Values) -> Value:
        if node.kwargs.get("dirty_idx"):
            raise Unsupported("a custom function in it writes to its argument")
        first, second, *operands = node.args
        state = State(grad=False, autocast=self._state.autocast)
        context = len(_placeholders(_attribute(first))) - len(operands)  # an older dynamo passes one
        forward, returned = self._part(_attribute(first), state, context)
        backward, _ = self._part(_attribute(second), state, context)
        # It returns no gradient for what the forward pass took from its closure.
        backward = replace(backward, outputs=(*backward.outputs, *[None] * len(operands))[: len(operands)])
        outputs = returned.items[0]
        constant = Group("tuple", tuple(node.kwargs["non_differentiable_idx"]))  # type: ignore[arg-type]
        kwargs: dict[str, Value] = {"outputs": len(_flat(outputs)), "constant": constant}
        result = self.add(CUSTOM_FUNCTION, _each(operands, values), kwargs, (forward, backward))
        return result if isinstance(outputs, Group) else self.add(ITEM_OF, [result, 0])

    def _write_traced(self, stretch: list[fx.Node], values: Values) -> Values:
        """Add the ATen calls of some nodes. Returns the values of those that later nodes use."""
        state, self.is_rewritten = self._state, True
        with ExitStack() as stack:
            stack.enter_context(torch.set_grad_enabled(state.grad))
            stack.enter_context(compat.DisableAutocast())
            for kind, dtype in state.autocast.items():
                stack.enter_context(torch.autocast(kind, TORCH_DTYPES[dtype], cache_enabled=False))
            module, given, used = trace(stretch)
        if unknown := [
            node for node in module.graph.nodes if node.op == "call_function" and not (_role(node) or _op(node))
        ]:
            raise Unsupported(f"it calls {unknown[0].target}, which cannot be replayed from a file")
        self._state = State(state.grad, {})  # its casts are among the calls
        returned = self.write(module, dict(zip(_placeholders(module), _each(given, values), strict=True)))
        self._state = state
        assert isinstance(returned, Group)
        return dict(zip(used, returned.items, strict=True))


def _attribute(node: Any) -> Any:
    found = node.graph.owning_module
    for name in node.target.split("."):
        found = getattr(found, name)
    return found


def _flat(value: Value) -> list[Value]:
    return [leaf for item in value.items for leaf in _flat(item)] if isinstance(value, Group) else [value]


def _each(arguments: Sequence[Any], values: Values) -> list[Value]:
    return [_encoded(argument, values) for argument in arguments]


def _encoded(argument: Any, values: Values) -> Value:
    if isinstance(argument, fx.Node):
        return values[argument]
    if isinstance(argument, tuple | list):
        return Group("list" if isinstance(argument, list) else "tuple", tuple(_each(argument, values)))
    if isinstance(argument, slice):
        return Group("slice", tuple(_each((argument.start, argument.stop, argument.step), values)))
    encode = Encoder()
    value = encode(_DTYPES_OF_TYPES.get(argument, argument) if isinstance(argument, type) else argument)
    if encode.tensors:
        raise Unsupported("a node of it holds a tensor of its own")
    return value
