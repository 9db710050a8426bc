"""Finds an op's row, and reads a call's arguments through it."""

import re
from collections.abc import Sequence
from fnmatch import fnmatchcase
from functools import lru_cache

from msgspec.structs import replace

from golden.model.records import Call, Group, Symbol, Value, tensors_in
from golden.ops.spec import ARITHMETIC, Access, Arguments, OpSpec, Rounding, Sum
from golden.ops.table import ROWS

UNKNOWN = OpSpec()

_BY_NAME = {name: row for row in ROWS for name in re.split(r"[\s|]+", row.names.strip())}
_FAMILIES = {name: row for name, row in _BY_NAME.items() if "*" in name or "?" in name}
_ELLIPSIS = Symbol("ellipsis")
_PREFIXES = {"torch.nn.functional": "functional.", "torch.linalg": "linalg_"}
_IN_PLACE_OPERATOR = re.compile(r"__i(add|sub|mul|div|truediv|floordiv|mod|pow|and|or|xor|lshift|rshift)__")


def spec_of(call: Call) -> OpSpec:
    """What holds for this call: its op's row, with the changes that its arguments make."""
    if call.rounds_like:
        return _arithmetic_of(call.rounds_like)
    row = row_of(call.op)
    return _changed(call.op) if row.when and row.when.holds(Arguments(call, row)) else row


@lru_cache(maxsize=8192)
def row_of(op: str) -> OpSpec:
    """The row of one of torch's ops. A user's op has none, whatever it is called."""
    call = Call(op)
    if not call.is_torch_op:
        return UNKNOWN
    name, prefix = call.name, _PREFIXES.get(op.rpartition(".")[0], "")
    base = re.sub("^(linalg|special|fft)_", "", name.removeprefix("_foreach_").strip("_"))
    for key in (prefix + name, name, name.rstrip("_"), name.strip("_"), base):
        if key in _BY_NAME:
            return _BY_NAME[key]
    return next((row for pattern, row in _FAMILIES.items() if fnmatchcase(base, pattern)), UNKNOWN)


@lru_cache(maxsize=8192)
def _changed(op: str) -> OpSpec:
    row = row_of(op)
    assert row.when
    return replace(row, **row.when.changes)


@lru_cache(maxsize=8192)
def _arithmetic_of(op: str) -> OpSpec:
    """A user's op takes how another op rounds, and nothing that rests on that op's parameters."""
    row = row_of(op)
    return OpSpec(**{name: getattr(row, name) for name in ARITHMETIC})


def argument(call: Call, name: str, default: Value = None) -> Value:
    """An argument by its name in the op's row."""
    return Arguments(call, spec_of(call)).get(name, default)


def with_argument(call: Call, name: str, value: Value) -> Call:
    """The call with another value for an argument: in its position, or else by keyword."""
    if (position := Arguments(call, spec_of(call)).position(name)) is None:
        return replace(call, kwargs={**call.kwargs, name: value})
    return replace(call, args=(*call.args[:position], value, *call.args[position + 1 :]))


def is_in_place(call: Call) -> bool:
    """Whether this is the form of one of torch's ops that writes its result into its first argument."""
    name = call.name
    is_named_so = (name.endswith("_") and not name.endswith("__")) or bool(_IN_PLACE_OPERATOR.fullmatch(name))
    return call.is_torch_op and (is_named_so or call.kwargs.get("inplace") is True)


def works_on_lists(call: Call) -> bool:
    return call.is_torch_op and call.name.startswith("_foreach_")


def written_tensors(call: Call) -> set[int]:
    """The indices in `call.tensors` that the call is meant to write."""
    writes = spec_of(call).writes
    if writes == "*" and is_in_place(call):
        return set(range(len(call.tensors)))
    values = [call.kwargs.get("out"), *(argument(call, name) for name in writes.split())]
    if is_in_place(call):
        values.append(next(call.values(), None))
    return {index for value in values for index in tensors_in(value)}


def overwritten_tensors(call: Call, shape: Sequence[int]) -> set[int]:
    """The indices of the tensors whose values the call replaces without reading them. `shape` is its first one's."""
    row = row_of(call.op)
    if "out" in call.kwargs and call.is_torch_op:
        position = len(call.args) + list(call.kwargs).index("out")
    elif (row.overwrites and is_in_place(call)) or (row.access is Access.WRITES_BY_KEY and _takes_all(call, shape)):
        position = 0
    else:
        return set()
    values = list(call.values())
    destination = values.pop(position)
    return set(tensors_in(destination)) - {index for value in values for index in tensors_in(value)}


def _takes_all(call: Call, shape: Sequence[int]) -> bool:
    """Whether the key of `x[key] = value` selects every element."""
    key = call.args[1]
    parts = key.items if isinstance(key, Group) and key.kind == "tuple" else (key,)
    parts = tuple(part for part in parts if part is not None)
    gap = parts.index(_ELLIPSIS) if _ELLIPSIS in parts else len(parts)
    return all(map(_spans, parts[:gap], shape)) and all(map(_spans, parts[:gap:-1], reversed(shape)))


def _spans(part: Value, size: int) -> bool:
    """Whether one part of a key selects the whole of a dimension."""
    if not (isinstance(part, Group) and part.kind == "slice"):
        return type(part) is int and size == 1
    are_plain = all(item is None or type(item) is int for item in part.items)
    return are_plain and part.items[2] in (None, 1) and slice(*part.items).indices(size) == (0, size, 1)


@lru_cache(maxsize=8192)
def may_draw(op: str) -> bool:
    """False for an op whose row says how it gets each result from its arguments."""
    row = row_of(op)
    return bool(row.sampling or row.dropout) or (row.rounding is Rounding.GENERAL and row.sums is not Sum.REDUCED)
