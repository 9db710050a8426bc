"""Which arguments of a call are positions in another, and which are literal data."""

from collections.abc import Iterator
from fnmatch import fnmatchcase
from typing import NamedTuple

from golden.model.records import Call, Group, Ref, Symbol, Value, tensors_in
from golden.ops.lookup import spec_of
from golden.ops.spec import Access, Arguments, OpSpec

_ELLIPSIS = Symbol("ellipsis")
_IGNORED_CLASS = -100  # the default of the losses
_TAKE_DATA = ("tensor", "as_tensor", "asarray", "new", "new_tensor", "scalar_tensor", "*sparse_*_tensor*")
_COUNT = ("arange", "range")


class Index(NamedTuple):
    """What makes a tensor of indices valid."""

    size: int  # of the dimension that it names places in
    order: str = "uniform"  # the kind of `Recipe` that names no place twice, where the op needs that
    ignored: int | None = None  # a value that stands for no place


class _Indexes(NamedTuple):
    parameters: str  # the leading ones by position
    indices: str = "index"
    indexed: str = "input"
    dim: int | str | None = "dim"  # a number, the parameter that gives it, or None for all elements
    writes: bool = False  # so that a place named twice has no defined result


_ALONG = _Indexes("input dim index")
_WRITES_ALONG = _ALONG._replace(writes=True)
_TABLE = _Indexes("input weight", "input", "weight", 0)
_CLASSES = _Indexes("input target", "target", dim=1)
_INDEXES = {
    **dict.fromkeys("gather index_select index_add index_fill index_reduce scatter_add scatter_reduce".split(), _ALONG),
    **dict.fromkeys(("scatter", "index_copy"), _WRITES_ALONG),
    **dict.fromkeys(("functional.embedding", "functional.embedding_bag"), _TABLE),
    **dict.fromkeys(("embedding", "embedding_bag"), _Indexes("weight indices", "indices", "weight", 0)),
    **dict.fromkeys(("cross_entropy", "cross_entropy_loss", "nll_loss", "multi_margin_loss"), _CLASSES),
    "take_along_dim": _Indexes("input indices dim", "indices"),
    "take": _Indexes("input index", dim=None),
    "put": _Indexes("input index", dim=None, writes=True),
}
# As torch's schemas name them: an integer that is a position or the start of a range, and the one that ends that range.
POSITIONS = {"index": None, "storage_offset": None, "start": "end", "from": "to", "low": "high"}


def takes_data(call: Call) -> bool:
    """Whether its numbers are the elements of the tensor that it makes."""
    is_named_so = any(fnmatchcase(call.name, pattern) for pattern in _TAKE_DATA)
    return call.is_torch_op and is_named_so and not spec_of(call).uninitialised


def counts(call: Call) -> bool:
    """Whether its numbers set the length of its result."""
    return call.is_torch_op and call.name in _COUNT


def counts_with_total(call: Call) -> int | None:
    """The tensor whose elements must add up to a size that the call also states."""
    if not (call.is_torch_op and call.name == "repeat_interleave" and call.kwargs.get("output_size") is not None):
        return None
    arguments = Arguments(call, OpSpec(parameters="input repeats"))
    repeats = arguments.get("repeats", arguments.get("input"))
    return repeats.index if isinstance(repeats, Ref) else None


def has_key(call: Call) -> bool:
    """Whether it is `x[key]` or its like, with the key as its second argument."""
    keyed = Access.READS_BY_KEY, Access.WRITES_BY_KEY, Access.WRITES_BY_INDICES
    return spec_of(call).access in keyed and len(call.args) > 1


def key_parts(call: Call) -> list[tuple[Value, int]] | None:
    """Each part of its key, with the size of the dimension that it applies to."""
    if not has_key(call):
        return None
    access, key, shape = spec_of(call).access, call.args[1], call.tensors[0].shape
    is_several = isinstance(key, Group) and (key.kind == "tuple" or access is Access.WRITES_BY_INDICES)
    parts = key.items if isinstance(key, Group) and is_several else (key,)
    widths = [1 if part is None and access is Access.WRITES_BY_INDICES else _width(call, part) for part in parts]
    found, dim = [], 0
    for part, width in zip(parts, widths, strict=True):
        found.append((part, shape[dim] if 0 <= dim < len(shape) else 1))
        dim += len(shape) - sum(widths) if part == _ELLIPSIS else width
    return found


def _width(call: Call, part: Value) -> int:
    """How many dimensions a part of a key takes up."""
    if part is None or part == _ELLIPSIS or isinstance(part, bool):
        return 0
    masks = [call.tensors[index] for index in tensors_in(part) if call.tensors[index].dtype == "bool"]
    return len(masks[0].shape) if masks else 1


def indices(call: Call) -> dict[int, Index]:
    """By their place in `call.tensors`, those that the op takes as indices if they hold integers."""
    if (parts := key_parts(call)) is not None:
        return dict(_in_key(call, parts))
    name = call.name.strip("_")
    row = _INDEXES.get(f"functional.{name}") if ".functional." in call.op else None
    if not call.is_torch_op or not (row := row or _INDEXES.get(name)):
        return {}
    arguments = Arguments(call, OpSpec(parameters=row.parameters))
    index, indexed = arguments.get(row.indices), arguments.get(row.indexed)
    if not (isinstance(index, Ref) and isinstance(indexed, Ref)):
        return {}
    target = call.tensors[indexed.index]
    dim = arguments.get(row.dim) if isinstance(row.dim, str) else row.dim
    dim = dim % len(target.shape) if isinstance(dim, int) and target.shape else None
    size = target.size if dim is None else target.shape[dim]
    if row is _CLASSES:
        ignored = arguments.get("ignore_index", _IGNORED_CLASS)
        return {index.index: Index(size, ignored=ignored if isinstance(ignored, int) else None)}
    if not row.writes:
        return {index.index: Index(size)}
    is_outermost = dim == 0 and len(call.tensors[index.index].shape) > 1
    return {index.index: Index(size, "rising" if is_outermost else "distinct")}


def _in_key(call: Call, parts: list[tuple[Value, int]]) -> Iterator[tuple[int, Index]]:
    """Where a key is written through, its first tensor of several rises, so that together they name no place twice."""
    found = [(index, size) for part, size in parts if not _is_slice(part) for index in tensors_in(part)]
    writes = spec_of(call).access is not Access.READS_BY_KEY
    for number, (index, size) in enumerate(found):
        order = "rising" if number == 0 and len(found) > 1 else "distinct"
        yield index, Index(size, order if writes else "uniform")


def _is_slice(part: Value) -> bool:
    return isinstance(part, Group) and part.kind == "slice"
