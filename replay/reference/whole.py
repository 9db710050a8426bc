"""Holds all of a sampled result against float64, since its sample cannot show why its digest changed."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial

import numpy as np
import torch

from golden.errors import Unsupported
from golden.model.dtypes import DTYPES, FLOAT32_EPS, DType
from golden.model.labels import Label
from golden.model.records import Call, Outcome, Tensor
from golden.ops.arithmetic import unmasked
from golden.store.memory import MemoryStore
from golden.store.source import Source
from golden.support import free_memory
from golden_replay.bridge.observe import describe_gradient
from golden_replay.execute.runner import Runner
from golden_replay.reference.float64 import in_float64, step_of
from golden_replay.reference.graphs import graph_references
from golden_replay.reference.sensitivity import Arrays, WideCall

_MOST_ELEMENTS = 1 << 24  # in one argument of a suite's call, whose inputs can be far larger than any model's
_BYTES_PER_ELEMENT = 10  # that one run in float64 takes
_PIECE = 1 << 18
_FURTHEST = 1e30  # stands for a NaN or an inf, which JSON lacks
_WIDE_STEPS, _NARROW_STEPS = 16, 2  # an error of so many is within the judge's bound, whatever the sensitivity


def furthest_errors(
    runner: Runner, call: Call, outcome: Outcome, live: Mapping[Label, torch.Tensor], recorded_on: str
) -> dict[Label, float]:
    """The largest error in each of these results, as a share of the magnitudes that rounding acts on there.

    Sensitivities take many more runs, so they are among those magnitudes only where an error is not small without.
    """
    store = MemoryStore(runner.source)
    records = {label: outcome.tensors[label] for label in live if DTYPES[outcome.tensors[label].dtype].eps}
    if not records or (not call.seeded and any(tensor.size > _MOST_ELEMENTS for tensor in call.tensors)):
        return {}
    records = {label: describe_gradient(live[label], store) for label in records}
    errors: dict[Label, float] = {}
    step = step_of(call, outcome, records)
    small = step * (_NARROW_STEPS if step > FLOAT32_EPS else _WIDE_STEPS)
    for compute in _references(call, step, recorded_on):
        try:
            values, swings = compute(call, records, store, runner.device.kind)
        except Unsupported:
            break
        for label, exact in values.items():
            scale = _scale(exact, DTYPES[records[label].dtype])
            scale = unmasked(scale, np.abs(exact.flat[:: exact.size // _PIECE | 1])) if call.seeded else scale
            found, swing = store.operands(records[label]), swings.get(label, np.broadcast_to(0.0, exact.shape))
            pieces = zip(_pieces(found), _pieces(exact), _pieces(swing), strict=True)
            errors[label] = max(_furthest(*piece, scale, DTYPES[records[label].dtype]) for piece in pieces)
        if not (records := {label: records[label] for label in values if errors[label] > small}):
            break
        del values
    return errors


def _references(call: Call, step: float, recorded_on: str) -> list[Callable[..., tuple[Arrays, Arrays]]]:
    """The ways to its float64 values and their sensitivities, with the cheapest first."""
    if call.graph:
        return [partial(_of_graph, recorded_on=recorded_on)]
    return [
        partial(in_float64, vectors=None, most=free_memory.available() / _BYTES_PER_ELEMENT),
        partial(in_float64, vectors=None, measure=partial(WideCall.sensitivities, step=step)),
    ]


def _of_graph(
    call: Call, results: dict[Label, Tensor], source: Source, kind: str, recorded_on: str
) -> tuple[Arrays, Arrays]:
    store = MemoryStore()
    found = graph_references(call, results, source, store, (kind, recorded_on))
    values = {label: store.array(reference.value) for label, reference in found.items()}
    return values, {label: store.array(reference.sensitivity) for label, reference in found.items()}


def _pieces(array: np.ndarray) -> Iterator[np.ndarray]:
    """Cut along its longest dimension, with floats in the widest type of their kind."""
    array = np.atleast_1d(array)
    axis = int(np.argmax(array.shape))
    for piece in np.array_split(array, min(array.size // _PIECE + 1, array.shape[axis]), axis):
        yield piece.astype(np.complex128 if np.iscomplexobj(piece) else np.float64, copy=False)


def _huge(dtype: DType) -> float:
    return dtype.largest**0.9


@np.errstate(all="ignore")
def _scale(exact: np.ndarray, dtype: DType) -> float:
    """The root mean square of the values that are not near the end of the range."""
    total, count = 0.0, 0
    for size in map(np.abs, _pieces(exact)):
        ordinary = size[size <= _huge(dtype)]
        total, count = total + np.sum(ordinary**2), count + len(ordinary)
    return float(np.sqrt(total / max(count, 1)))


@np.errstate(all="ignore")
def _furthest(found: np.ndarray, exact: np.ndarray, swing: np.ndarray, scale: float, dtype: DType) -> float:
    """Kernels overflow a little early. So near the end of the range, a result only has to be huge or NaN too."""
    size, huge = np.abs(exact), _huge(dtype)
    error = np.abs(found - exact) / (size + swing + (scale + dtype.tiny))
    shares = np.where(size <= huge, error, np.abs(found) < huge / 2)
    return float(np.nan_to_num(shares.max(), nan=_FURTHEST).clip(max=_FURTHEST))
