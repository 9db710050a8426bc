"""A random call as its fingerprint was drawn: on a neutral input, and perhaps at another size."""

import math

import numpy as np
from msgspec.structs import replace

from golden.model.dtypes import DTYPES
from golden.model.records import Call, Group, Ref, Tensor, Value
from golden.reproducer.inputs import Writer
from golden.reproducer.measures import FAMILIES, Family, argument, without_replacement

Values = dict[int, np.ndarray]  # the elements that replace those of a call's tensors
_BY_ROWS = ("multinomial", "_sample_dirichlet", "gumbel_softmax")


def as_drawn(writer: Writer, call: Call, out: Tensor, units: int | None) -> tuple[Call, Values]:
    """With `units`, the call is resized to that many independent draws."""
    call = replace(call, tensors=tuple(replace(tensor, grad=None) for tensor in call.tensors), backward=())
    neutral, values = FAMILIES.get(call.name, Family()).neutral, {}
    if neutral is not None and DTYPES[call.tensors[0].dtype].eps and not DTYPES[call.tensors[0].dtype].is_complex:
        dtype = DTYPES[call.tensors[0].dtype]
        values[0] = np.full(call.tensors[0].shape, neutral, dtype.numpy).view(dtype.native)
    if units is None:
        return call, values
    units //= 1 + DTYPES[out.dtype].is_complex
    resized = {}
    for index, tensor in enumerate(call.tensors):
        recorded = values[index] if index in values else writer.bits(tensor)
        is_out = call.kwargs.get("out") == Ref(index)
        resized[index] = np.empty(0, DTYPES[tensor.dtype].native) if is_out else _resized(call, recorded, out, units)
    tensors = tuple(
        Tensor(tensor.dtype, resized[index].shape, fill="00", device=tensor.device)
        for index, tensor in enumerate(call.tensors)
    )
    if call.name == "gumbel_softmax":
        call = replace(call, args=call.args[:4], kwargs=call.kwargs | {"dim": -1})
    is_factory = len(call.tensors) == ("out" in call.kwargs)
    return replace(_with_size(call, units) if is_factory else call, tensors=tensors), resized


def _rows(rows: np.ndarray, count: int) -> np.ndarray:
    """Repeated to grow, and picked evenly to shrink."""
    wanted = np.arange(count)
    return rows[wanted % len(rows) if count > len(rows) else wanted * len(rows) // count]


def _resized(call: Call, values: np.ndarray, out: Tensor, units: int) -> np.ndarray:
    if call.name in _BY_ROWS:
        dim = argument(call, 4, "dim")
        values = np.moveaxis(values, dim, -1) if isinstance(dim, int) else values
        picks = out.shape[-1] if call.name == "multinomial" and not without_replacement(call) else 1
        return _rows(values.reshape(-1, values.shape[-1]), math.ceil(units / picks))
    if out.shape and not values.ndim:
        return values
    return _rows(np.broadcast_to(values, out.shape).reshape(-1), units).reshape(units, *[1] * (len(out.shape) - 1))


def _with_size(call: Call, units: int) -> Call:
    """A factory takes its shape as one sequence, by name, or spread over its arguments."""
    size = Group("tuple", (units,))
    if "size" in call.kwargs:
        return replace(call, kwargs=call.kwargs | {"size": size})
    args: tuple[Value, ...] = tuple(size if _is_shape(value) else value for value in call.args)
    kwargs = {name: value for name, value in call.kwargs.items() if name != "n"}
    return replace(call, args=args if any(map(_is_shape, call.args)) else (units,), kwargs=kwargs)


def _is_shape(value: Value) -> bool:
    return isinstance(value, Group) and value.kind in ("tuple", "list", "size")
