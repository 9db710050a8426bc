"""A call with named dimensions, as the same call by position."""

from msgspec.structs import replace

from golden.errors import Unsupported
from golden.model.records import Call, Group, Symbol, Value

_RENAMING = {"rename", "rename_", "refine_names"}
_DIMENSION_KEYWORDS = {"dim", "dims", "dim0", "dim1", "dim2", "start_dim", "end_dim", "axis", "outdim"}


def by_position(call: Call) -> Call:
    if not call.is_torch_op:
        return _unnamed(call) if any(tensor.names for tensor in call.tensors) else call
    if call.name in _RENAMING and call.tensors:
        return _unnamed(replace(call, op="torch.ops.aten.alias", args=call.args[:1], kwargs={}))
    names = next((tensor.names for tensor in call.tensors if tensor.names), ())
    if not names and "names" not in call.kwargs:
        return call
    if call.name in ("align_to", "align_as"):
        return _unnamed(_aligned(call, names))

    def position(value: Value) -> Value:
        if isinstance(value, Group):
            return replace(value, items=tuple(map(position, value.items)))
        return names.index(value) if isinstance(value, str) and value in names else value

    kwargs = {key: position(value) if key in _DIMENSION_KEYWORDS else value for key, value in call.kwargs.items()}
    kwargs.pop("names", None)
    args = tuple(map(position, call.args))
    if call.name in ("flatten", "unflatten") and any(map(_has_name, (*args, *kwargs.values()))):
        raise Unsupported(f"{call.name} makes named dimensions, which this torch lacks")
    return _unnamed(replace(call, args=args, kwargs=kwargs))


def _has_name(value: Value) -> bool:
    return isinstance(value, str) or (isinstance(value, Group) and any(map(_has_name, value.items)))


def _unnamed(call: Call) -> Call:
    return replace(call, tensors=tuple(replace(tensor, names=None) for tensor in call.tensors))


def _aligned(call: Call, names: tuple[str | None, ...]) -> Call:
    order: list[Value] = list(call.tensors[-1].names or ()) if call.name == "align_as" else list(call.args[1:])
    for rest in ("...", Symbol("ellipsis")):
        if rest in order:
            at = order.index(rest)
            order[at : at + 1] = [name for name in names if name not in order]
    if len(order) != len(names) or set(order) != set(names) or None in names:
        raise Unsupported(f"{call.name} makes named dimensions, which this torch lacks")
    positions = Group("tuple", tuple(names.index(str(name)) for name in order))
    return replace(call, op="torch.Tensor.permute", args=(call.args[0], positions))
