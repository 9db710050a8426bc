"""Holds all of a sampled result against float64, since its sample cannot show why its digest changed.

The stack under test makes that float64 result, and may have the same fault in it. So a seeded call also keeps a
sketch of it, which the judge holds against the recorded side's.
"""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import NamedTuple

import numpy as np
import torch

from golden.errors import Unsupported
from golden.model.dtypes import DTYPES, FLOAT32_EPS, DType
from golden.model.labels import Label
from golden.model.records import Call, Outcome, Tensor
from golden.model.sketches import Sketch, sketch_of
from golden.ops.arithmetic import is_exact, unmasked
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


class Survey(NamedTuple):
    """What is known of whole results, as the fields of an `Outcome`."""

    furthest: dict[Label, float]
    sketches: dict[Label, Sketch]


def stands_for_float64(call: Call, label: Label) -> bool:
    """Whether a result is itself sketched, so that recording it takes no run in float64.

    An exact one has no error. A graph's would cost many runs, and its bound allows for every node anyway.
    """
    return is_exact(call, label) or call.graph is not None


def own_sketches(call: Call, live: Mapping[Label, torch.Tensor]) -> dict[Label, Sketch]:
    """Of those among these results that stand for their float64 values."""
    sketches = {}
    for label, result in live.items():
        if call.seeded and stands_for_float64(call, label) and (result.is_floating_point() or result.is_complex()):
            store = MemoryStore()
            sketches[label] = _sketch(store.operands(describe_gradient(result, store)))
    return sketches


@np.errstate(all="ignore")
def _sketch(values: np.ndarray) -> Sketch:
    dtype = "complex64" if np.iscomplexobj(values) else "float32"
    return sketch_of(np.ascontiguousarray(values, dtype).reshape(-1).view(np.uint8), dtype)


def survey(
    runner: Runner, call: Call, outcome: Outcome, live: Mapping[Label, torch.Tensor], recorded_on: str
) -> Survey:
    """Finds the largest error in each of these results, as a share of the magnitudes that rounding acts on there.

    Sensitivities take many more runs, so they are among those magnitudes only where an error is not small without.
    """
    store = MemoryStore(runner.source)
    records = {label: outcome.tensors[label] for label in live if DTYPES[outcome.tensors[label].dtype].eps}
    if not records or (not call.seeded and any(tensor.size > _MOST_ELEMENTS for tensor in call.tensors)):
        return Survey({}, {})
    records = {label: describe_gradient(live[label], store) for label in records}
    errors: dict[Label, float] = {}
    sketches = own_sketches(call, live)
    step = step_of(call, outcome, records)
    small = step * (_NARROW_STEPS if step > FLOAT32_EPS else _WIDE_STEPS)
    for compute in _references(call, step, recorded_on):
        try:
            values, swings = compute(call, records, store, runner.device.kind)
        except Unsupported:
            break
        for label, exact in values.items():
            if call.seeded and label not in sketches:
                sketches[label] = _sketch(exact)
            scale = _scale(exact, DTYPES[records[label].dtype])
            scale = unmasked(scale, np.abs(exact.flat[:: exact.size // _PIECE | 1])) if call.seeded else scale
            found, swing = store.operands(records[label]), swings.get(label, np.broadcast_to(0.0, exact.shape))
            pieces = zip(_pieces(found), _pieces(exact), _pieces(swing), strict=True)
            errors[label] = max(_furthest(*piece, scale, DTYPES[records[label].dtype]) for piece in pieces)
        if not (records := {label: records[label] for label in values if errors[label] > small}):
            break
        del values
    return Survey(errors, sketches)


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
