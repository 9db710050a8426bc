"""Splits a large call into small ones whose results, one after another, are its own in row-major order."""

import math
from collections.abc import Iterator

import numpy as np
from msgspec.structs import replace

from golden.model.labels import Label
from golden.model.recipes import sample_positions
from golden.model.records import Call, Ref, Tensor
from golden.ops import rows
from golden.ops.lookup import works_on_lists
from golden.store.source import Source

SLICE = 1 << 18  # input elements in one slice, unless a single output needs more

Slice = tuple[Call, list[np.ndarray]]  # a call with the values of its tensors, then of its cotangents


def slices(call: Call, results: dict[Label, Tensor], source: Source) -> Iterator[Slice] | None:
    """None where the call cannot be split."""
    if not call.tensors or works_on_lists(call) or call.stand_in:
        return None
    first, is_pointwise = next(iter(results.values())), rows.is_pointwise(call)
    if not call.backward and (is_pointwise or rows.reduced_dims(call)):
        arrays = [source.operands(record) for record in call.tensors]
        return _by_output(call, arrays, [] if is_pointwise else rows.reduced_dims(call), first)
    rank = 0 if is_pointwise else rows.rank_of_a_row(call)
    if rank is None or "out" in call.kwargs or any(tensor.sample for tensor in results.values()):
        return None
    shape = call.tensors[0].shape
    split = {index for index, tensor in enumerate(call.tensors) if tensor.shape == shape} if is_pointwise else {0}
    others_broadcast = is_pointwise and any(tensor.shape not in (shape, ()) for tensor in call.tensors)
    # The gradient of a tensor that all rows share would be a sum over the slices.
    if others_broadcast or len(shape) <= rank or any(set(backward.wanted) - split for backward in call.backward):
        return None
    return _by_rows(call, source, split, len(shape) - rank)


def _by_rows(call: Call, source: Source, split: set[int], leading: int) -> Iterator[Slice]:
    """The cotangents and the tensors in `split` are cut along their `leading` dimensions, and keep their rank."""
    arrays = [source.operands(record) for record in call.all_tensors()]
    outer = arrays[0].shape[:leading]
    count = math.prod(outer)
    step = max(1, SLICE * count // arrays[0].size)
    for start in range(0, count, step):
        chosen = np.unravel_index(np.arange(start, min(start + step, count)), outer)
        yield (
            call,
            [
                array[chosen][(None,) * (leading - 1)] if index in split or index >= len(call.tensors) else array
                for index, array in enumerate(arrays)
            ],
        )


def _by_output(call: Call, arrays: list[np.ndarray], dims: list[int], output: Tensor) -> Iterator[Slice]:
    """For a reduction over `dims`, or an elementwise op. Where the output has a sample, only that is made."""
    out, shape = call.kwargs.get("out"), output.shape
    kwargs = {key: value for key, value in call.kwargs.items() if key != "out"}
    if dims:
        kwargs = {key: value for key, value in kwargs.items() if key == "dtype"}
        small = replace(call, args=(Ref(0), 1), kwargs=kwargs, tensors=call.tensors[:1])
        views = [np.moveaxis(arrays[0], dims, range(-len(dims), 0))[None]]
        outer = views[0].shape[: -len(dims)]
    else:
        small, outer = replace(call, kwargs=kwargs), (1, *shape)
        # What `out=` held before is not an input, and need not have the output's shape.
        unused = out.index if isinstance(out, Ref) and out not in small.values() else None
        views = [np.broadcast_to(0 if index == unused else array, outer) for index, array in enumerate(arrays)]
    positions = sample_positions(output.size, output.sample.size) if output.sample else None
    count = output.size if positions is None else len(positions)
    step = max(1, SLICE * output.size // views[0].size)
    for start in range(0, count, step):
        chosen = np.arange(start, min(start + step, count)) if positions is None else positions[start : start + step]
        picked = [view[np.unravel_index(chosen, outer)] for view in views]
        yield small, [values.reshape(len(chosen), -1) if dims else values for values in picked]
