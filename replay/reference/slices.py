"""Splits a large call into small ones that each give some of its output's elements."""

import math
from collections.abc import Iterator

import numpy as np
from msgspec.structs import replace

from golden.model.records import Call, Group, Ref
from golden.ops.arithmetic import is_elementwise
from golden.ops.lookup import argument, spec_of, works_on_lists
from golden.ops.spec import Sum

SLICE = 1 << 20  # input elements in one slice, unless a single output needs more


def reduced_dims(call: Call) -> list[int] | None:
    """None where the call cannot be split, and no dimensions where it is elementwise."""
    if call.backward or not call.tensors or works_on_lists(call):
        return None
    if is_elementwise(call):
        return []
    if spec_of(call).sums is not Sum.REDUCED or call.args[:1] != (Ref(0),):
        return None
    given, rank = argument(call, "dim"), len(call.tensors[0].shape)
    dims = given.items if isinstance(given, Group) else () if given is None else (given,)
    return sorted(dim % rank for dim in dims if isinstance(dim, int)) or list(range(rank))


def slices(
    call: Call, arrays: list[np.ndarray], shape: tuple[int, ...], positions: np.ndarray | None
) -> Iterator[tuple[Call, list[np.ndarray]]]:
    """Their outputs, one after another, are the elements at these row-major positions, or all elements."""
    dims, out = reduced_dims(call), call.kwargs.get("out")
    kwargs = {key: value for key, value in call.kwargs.items() if key != "out"}
    if dims:
        kwargs = {key: value for key, value in kwargs.items() if key == "dtype"}
        small = replace(call, args=(Ref(0), 1), kwargs=kwargs, tensors=call.tensors[:1])
        views = [np.moveaxis(arrays[0], dims, range(-len(dims), 0))[None]]
        outer = views[0].shape[: -len(dims)]
    else:
        small, outer = replace(call, kwargs=kwargs), (1, *shape)
        # What `out=` held before is not an input, and need not have the output's shape.
        unused = out.index if isinstance(out, Ref) and out not in (*call.args, *kwargs.values()) else None
        views = [np.broadcast_to(0 if index == unused else array, outer) for index, array in enumerate(arrays)]
    count = math.prod(shape) if positions is None else len(positions)
    step = max(1, SLICE * math.prod(shape) // views[0].size)
    for start in range(0, count, step):
        chosen = np.arange(start, min(start + step, count)) if positions is None else positions[start : start + step]
        picked = [view[np.unravel_index(chosen, outer)] for view in views]
        yield small, [values.reshape(len(chosen), -1) if dims else values for values in picked]
