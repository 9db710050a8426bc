"""Takes a program's data out of the Python values among a call's arguments. Sizes, dimensions and options stay."""

import decimal
import itertools
import math
import re
from collections.abc import Callable, Iterator
from enum import Enum, auto
from functools import cache
from typing import Any

from msgspec.structs import replace

from golden.model.graphs import numbered, values_used, with_call
from golden.model.records import Call, Graph, Group, Ref, Symbol, Value, tensors_in
from golden.ops import graphs, indexing
from golden.ops.lookup import spec_of
from golden_replay import compat

_KEPT = 4  # whole numbers up to this size are exponents, signs and switches
_MOST_OPTIONS = 8  # more numbers than this in one argument are data, unless the op takes sizes there
_TWO_DIGITS = decimal.Context(prec=2, rounding=decimal.ROUND_DOWN)
_THREE_DIGITS = decimal.Context(prec=3, rounding=decimal.ROUND_DOWN)
_WORD = re.compile(r"[A-Za-z_]\w{0,31}(:\d{1,3})?")  # or a device
_PREFIXED = ("linalg", "special", "fft")  # the modules whose names start those of their ops in aten
_MOST_RESULTS = 64  # of one node
_PERIOD = 61  # of the numbers that stand for data, which therefore take no room in a file


class _Role(Enum):
    """What an op does with one of its arguments."""

    OPTION = auto()  # It is a size, a dimension or a choice.
    OPERAND = auto()  # It is computed with, as an element is.
    MESSAGE = auto()
    UNKNOWN = auto()


def without_data(call: Call) -> Call:
    """The call with other values wherever its own could be the program's data. Its tensors give only their shapes."""
    if call.graph:
        call = replace(call, graph=_graph_without_data(call.graph, call.args))
    if indexing.takes_data(call):
        kwargs = {key: value if isinstance(value, bool) else _as_data(value) for key, value in call.kwargs.items()}
        return replace(call, args=tuple(map(_as_data, call.args)), kwargs=kwargs)
    if indexing.counts(call):
        return call
    call = _without_positions(call)
    args = [_disguised(call, place, value) for place, value in enumerate(call.args)]
    if (parts := indexing.key_parts(call)) is not None:
        moved, key = tuple(itertools.starmap(_in_key, parts)), call.args[1]
        is_one_part = [part for part, _ in parts] == [key]
        args[1] = Group(key.kind, moved) if isinstance(key, Group) and not is_one_part else moved[0]
    kwargs = {key: _disguised(call, key, value) for key, value in call.kwargs.items()}
    return replace(call, args=tuple(args), kwargs=kwargs)


def size_tensors(call: Call) -> Iterator[int]:
    """Those without dimensions that stand where the op takes only integers, and no position, as in `x.view(n, -1)`."""
    for place, value in (*enumerate(call.args), *call.kwargs.items()):
        scalars = [index for index in tensors_in(value) if not call.tensors[index].shape]
        if scalars and call.is_torch_op and _takes_sizes(call.op, place):
            yield from scalars


@cache
def _takes_sizes(op: str, place: int | str) -> bool:
    found = []
    for schema in _schemas(op):
        listed = [each for each in schema.arguments if not each.kwarg_only]
        if isinstance(place, str):
            found += [each for each in schema.arguments if each.name == place]
        elif place < len(listed):
            found.append(listed[place])
        elif listed and str(listed[-1].type) == "List[int]":  # its items may be given one by one
            found.append(listed[-1])
    positions = {*indexing.POSITIONS, *indexing.POSITIONS.values()}
    return bool(found) and all(_takes_integers(each) and each.name not in positions for each in found)


def _graph_without_data(graph: Graph, args: tuple[Value, ...] = ()) -> Graph:
    """Its arithmetic on sizes stays, since the shapes inside it must still fit each other."""
    sizes, nodes = {number for number, value in enumerate(args) if not isinstance(value, Ref)}, []
    for number, node in numbered(graph):
        is_of_sizes = node.op in graphs.OPERATORS and set(values_used(node)) <= sizes
        if is_of_sizes or node.op in graphs.SIZE_METHODS | graphs.SIZE_FUNCTIONS:
            sizes.add(number)
        elif node.graphs:
            node = replace(node, graphs=tuple(map(_graph_without_data, node.graphs)))
        else:
            node = replace(with_call(node, _node_without_data(graphs.as_op_call(node))), op=node.op)
        nodes.append(node)
    return replace(graph, nodes=tuple(nodes))


def _node_without_data(call: Call) -> Call:
    """A node's shapes are unknown, so what may become an index gets a value that fits any."""
    if indexing.takes_data(call):
        args = (_mapped(lambda leaf: 1 if type(leaf) is int else leaf, value) for value in without_data(call).args)
        return replace(without_data(call), args=tuple(args))
    if not indexing.has_key(call):
        return without_data(call)
    first, key, *rest = call.args
    parts = key.items if isinstance(key, Group) and key.kind == "tuple" else None
    key = _in_nodes_key(key) if parts is None else Group("tuple", tuple(map(_in_nodes_key, parts)))
    return replace(call, args=(first, key, *(_disguised(call, place, value) for place, value in enumerate(rest, 2))))


def _in_nodes_key(part: Value) -> Value:
    """A small integer stays, since it may take a tuple of results apart."""
    if type(part) is int:
        return part if abs(part) < _MOST_RESULTS else 0
    return part if isinstance(part, Group) and part.kind == "slice" else _in_key(part, 1)


def _without_positions(call: Call) -> Call:
    """A position moves down to a power of two, and the end of a range that starts there moves with it."""
    given: dict[int | str, Value] = {**dict(enumerate(call.args)), **call.kwargs}  # type: ignore[dict-item]
    moved: dict[int | str, Value] = {}
    for schema in _schemas(call.op) if call.is_torch_op else ():
        places = {each.name: n if n < len(call.args) else each.name for n, each in enumerate(schema.arguments)}
        values = {name: given.get(place) for name, place in places.items()}
        for argument in schema.arguments:
            if argument.name in indexing.POSITIONS and _takes_integers(argument):
                moved |= {places[name]: value for name, value in _moved(call, argument.name, values).items()}
    args = tuple(moved.get(place, value) for place, value in enumerate(call.args))
    return replace(call, args=args, kwargs={key: moved.get(key, value) for key, value in call.kwargs.items()})


def _moved(call: Call, name: str, values: dict[str, Value]) -> dict[str, int]:
    """New values for the position of this name, and for its range's end."""
    start, end_name = values[name], indexing.POSITIONS[name]
    if type(start) is not int:
        return {}
    if end_name is None or end_name not in values:
        return {name: _coarse(max(start, 0))}
    end = values[end_name]
    if type(end) is not int or not 0 <= start <= end <= _furthest_end(call, values):
        return {}  # it counts from the end or runs to it, so its start sets a size
    return {name: _coarse(start), end_name: _coarse(start) + end - start}


def _furthest_end(call: Call, values: dict[str, Value]) -> float:
    """That of the dimension which a range lies in, if it lies in one. A node's shapes are unknown."""
    if "dim" not in values:
        return math.inf
    this, dim = values.get("self"), values["dim"] or 0
    shape = call.tensors[this.index].shape if isinstance(this, Ref) and call.tensors else ()
    return shape[dim] if type(dim) is int and -len(shape) <= dim < len(shape) else 0


def _disguised(call: Call, place: int | str, value: Value) -> Value:
    role = _role(call, place)
    if _is_data(role, value):
        return _as_data(value)

    def disguise(leaf: Value) -> Value:
        if isinstance(leaf, str):
            return leaf if role is not _Role.MESSAGE and (call.is_torch_op or _WORD.fullmatch(leaf)) else ""
        if isinstance(leaf, int | float) and _is_hidden(call, role, leaf):
            return type(leaf)(_coarse_among(leaf, _hidden_numbers(call)))
        return leaf

    return _mapped(disguise, value)


def _is_data(role: _Role, value: Value) -> bool:
    return role is not _Role.OPTION and sum(map(_is_number, _leaves(value))) > _MOST_OPTIONS


def _is_hidden(call: Call, role: _Role, number: float) -> bool:
    if type(number) is int:
        return not (role is _Role.OPTION or (role is _Role.UNKNOWN and _divides_a_size(number, call)))
    return type(number) is float and number != 0


def _hidden_numbers(call: Call) -> Iterator[float]:
    """Those of its arguments that become coarse. Of a list that is an option, a few are enough."""
    placed: list[tuple[int | str, Value]] = [*enumerate(call.args), *call.kwargs.items()]
    for place, value in placed:
        role = _role(call, place)
        if not (_is_data(role, value) or (place == 1 and indexing.has_key(call))):
            leaves = itertools.islice(_leaves(value), _MOST_OPTIONS)
            yield from (leaf for leaf in leaves if isinstance(leaf, int | float) and _is_hidden(call, role, leaf))


def _coarse_among(number: float, others: Iterator[float]) -> float:
    """It stays beyond the smaller numbers of its call, since a range that closed up would check nothing."""
    last: float = 0
    for size in sorted({abs(each) for each in (number, *others) if each * number > 0 and abs(each) <= abs(number)}):
        if size % 1:
            following = float(_THREE_DIGITS.create_decimal(repr(last)).next_plus(_THREE_DIGITS))
            last = max(float(_TWO_DIGITS.create_decimal(repr(size))), following)
        else:
            last = max(_coarse(int(size)), int(last) + 1)
    return last if number > 0 else -last


def _coarse(number: int) -> int:
    """Rounded toward zero to a power of two, so that it still fits its dtype."""
    return number if abs(number) <= _KEPT else int(math.copysign(1, number)) << number.bit_length() - 1


def _divides_a_size(number: int, call: Call) -> bool:
    """Such a number is a size itself, or a count of heads or groups."""
    return number > 0 and any(size and size % number == 0 for tensor in call.tensors for size in tensor.shape)


def _role(call: Call, place: int | str) -> _Role:
    if call.graph:
        return _Role.UNKNOWN
    if call.name.startswith("__"):
        return _Role.OPERAND
    if not (roles := _roles(call.op)) and spec_of(call).overwrites:  # it is one of `torch.nn.init`
        return _Role.OPERAND
    return roles.get(place, _Role.OPTION if call.is_torch_op else _Role.UNKNOWN)


@cache
def _roles(op: str) -> dict[int | str, _Role]:
    """By position and by keyword, from the op's schemas. An overload that takes an option there decides."""
    roles: dict[int | str, _Role] = {}
    for schema in _schemas(op):
        for position, argument in enumerate(schema.arguments):
            role = _Role.OPTION if re.search("int|str", str(argument.type)) else _Role.OPERAND
            for place in (argument.name,) if argument.kwarg_only else (argument.name, position):
                if roles.get(place) is not _Role.OPTION:
                    roles[place] = _Role.MESSAGE if argument.name.endswith("msg") else role
    return roles


@cache
def _schemas(op: str) -> list[Any]:
    """Without those of TorchScript's ops on plain numbers."""
    parts = op.split(".")
    if parts[0] != "torch":
        return []
    prefix = f"{parts[1]}_" if parts[1] in _PREFIXED else ""
    name = "::".join(parts[2:4]) if parts[1] == "ops" else f"aten::{prefix}{parts[-1]}"
    return [each for each in compat.schemas_of(name) if f"{name}.{each.overload_name}".rstrip(".") in _dispatched()]


def _takes_integers(argument: Any) -> bool:
    return "int" in str(argument.type)


@cache
def _dispatched() -> frozenset[str]:
    return frozenset(compat.dispatcher_op_names())


def _in_key(part: Value, size: int) -> Value:
    """A part of an indexing key that selects as many elements, at places that follow from `size` alone."""
    if type(part) is int:
        return size // 2 if -size <= part < size else size
    if not isinstance(part, Group):
        return part
    if part.kind == "slice":
        return _moved_slice(part, size)
    if all(isinstance(item, bool) for item in part.items):
        return replace(part, items=tuple(sorted(map(bool, part.items))))
    if part.kind == "range":
        return _as_data(part)
    places = itertools.count()
    return _mapped(lambda leaf: next(places) % max(size, 1) if type(leaf) is int else leaf, part)


def _moved_slice(part: Group, size: int) -> Value:
    """It starts at 0, or ends at the end if it did. Bounds that were tensors go too, since they set a shape."""
    start, stop, step = (item.items[1] if isinstance(item, Group) else item for item in part.items)
    step = step if type(step) is int and step > 0 else None
    if not all(bound is None or type(bound) is int for bound in (start, stop)):
        return Group("slice", (None, None, step))
    first, last, _ = slice(start, stop).indices(size)
    if last == size:
        return Group("slice", (first or None, None, step))
    return Group("slice", (None, max(last - first, 0), step))


def _as_data(value: Value) -> Value:
    """Plain numbers of the same types, nested in the same way."""
    if isinstance(value, Group) and value.kind == "range":
        return replace(value, items=(0, len(range(*value.items)), 1))  # type: ignore[arg-type]
    numbers = (1 + count * 7 % _PERIOD for count in itertools.count())

    def plain(leaf: Value) -> Value:
        if isinstance(leaf, bool):
            return next(numbers) % 2 == 0
        if isinstance(leaf, int):
            return next(numbers)
        return next(numbers) / 10 if _is_number(leaf) else leaf

    return _mapped(plain, value)


def _is_number(leaf: Value) -> bool:
    return isinstance(leaf, int | float) or (isinstance(leaf, Symbol) and leaf.kind == "float")


def _leaves(value: Value) -> Iterator[Value]:
    if isinstance(value, Group):
        for item in value.items:
            yield from _leaves(item)
    else:
        yield value


def _mapped(change: Callable[[Value], Value], value: Value) -> Value:
    if not isinstance(value, Group):
        return change(value)
    if value.kind == "scalar":  # its first item names its dtype
        return replace(value, items=(value.items[0], _mapped(change, value.items[1])))
    return replace(value, items=tuple(_mapped(change, item) for item in value.items))
