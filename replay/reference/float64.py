"""What a call gives in float64 on the CPU, and how far that moves when its inputs are rounded."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import partial

import numpy as np
import torch
from msgspec.structs import replace

from golden.errors import GoldenError, Unsupported
from golden.model.dtypes import DTYPES
from golden.model.labels import FIRST_OUTPUT, Label
from golden.model.recipes import sample_positions
from golden.model.records import Call, Outcome, Reference, Symbol, Tensor, Value
from golden.ops.arithmetic import dtype_eps, is_exact, with_its_own_eps
from golden.ops.lookup import spec_of
from golden.ops.named_dims import by_position
from golden.ops.retarget import retarget
from golden.ops.spec import Access
from golden.store.source import Sink, Source
from golden_replay.bridge.snapshot import describe
from golden_replay.reference.graphs import graph_references
from golden_replay.reference.sensitivity import Arrays, WideCall
from golden_replay.reference.slices import SLICE, slices

Measure = Callable[[WideCall, Arrays], Arrays]  # from a call and its values to a figure for each value

_SMALLEST_NUDGE = 2.0**-36  # well clear of float64's own rounding
_MOST_AT_ONCE = 1 << 27  # elements of a call that cannot be split; each costs about 40 bytes


def references(
    call: Call,
    outcome: Outcome,
    source: Source,
    sink: Sink,
    kind: str,
    vectors: np.ndarray | None = None,
    known: Mapping[Label, Reference] = {},
    recorded_on: str = "cpu",
) -> dict[Label, Reference]:
    """For each floating tensor of the outcome that the op can also compute in float64.

    `vectors` are those of a factorisation, whose signs the reference then takes. Where the recording has `known`
    references, their sensitivities stand, and only the values are made again, as a second opinion.
    """
    if call.graph:
        with suppress(Unsupported):
            return {} if known else graph_references(call, outcome.tensors, source, sink, (kind, recorded_on))
        return {}
    rounded = {
        label: tensor
        for label, tensor in outcome.tensors.items()
        if DTYPES[tensor.dtype].eps and tensor.size and not tensor.blank and not is_exact(call, label)
    }
    if known:
        rounded = {
            label: tensor
            for label, tensor in rounded.items()
            if label in known and known[label].value.shape == (tensor.sample or tensor).shape
        }
    if not rounded:
        return {}
    try:
        measure = None if known else partial(WideCall.sensitivities, step=step_of(call, outcome, rounded))
        values, sensitivities = in_float64(call, rounded, source, kind, vectors, measure)
    except Unsupported:  # the judge then uses a plain bound
        return {}
    return {
        label: Reference(stored(value, sink), known[label].sensitivity if known else stored(sensitivities[label], sink))
        for label, value in values.items()
    }


def step_of(call: Call, outcome: Outcome, results: Mapping[Label, Tensor]) -> float:
    """One rounding of the coarsest arithmetic on the way to these results."""
    return max(_SMALLEST_NUDGE, *(dtype_eps(call, outcome, label, tensor.dtype) for label, tensor in results.items()))


def stored(values: np.ndarray, sink: Sink) -> Tensor:
    return describe(torch.from_numpy(np.asarray(values, order="C")), sink)


def in_float64(
    call: Call,
    results: dict[Label, Tensor],
    source: Source,
    kind: str,
    vectors: np.ndarray | None,
    measure: Measure | None = None,
    most: float = _MOST_AT_ONCE,
) -> tuple[Arrays, Arrays]:
    """The values of some results, and what `measure` finds for them, in the shape of each result or of its sample.

    `kind` is that of the call's device. Raises Unsupported, with the reason, where float64 cannot make the call.
    """
    if spec_of(call).access is Access.WHOLE_STORAGE:
        raise Unsupported("it reads the memory round its elements, which a float64 copy lacks")
    try:
        with np.errstate(all="ignore"):
            return _compute(widened_call(call, kind), results, source, measure, vectors, most)
    except (GoldenError, Unsupported):
        raise
    except Exception as error:
        raise Unsupported(f"it does not run in float64 on the CPU ({type(error).__name__})") from None


def operands(call: Call, source: Source) -> list[np.ndarray]:
    """The values of its tensors, then of its cotangents. Zeros stand for those that do not matter."""
    return [
        np.broadcast_to(np.zeros((), DTYPES[record.dtype].numpy), record.shape)
        if record.blank
        else source.operands(record)
        for record in call.all_tensors()
    ]


def _compute(
    call: Call,
    rounded: dict[Label, Tensor],
    source: Source,
    measure: Measure | None,
    vectors: np.ndarray | None,
    most: float,
) -> tuple[Arrays, Arrays]:
    size = sum(record.size for record in (*call.all_tensors(), *rounded.values()))
    is_large = size > 16 * SLICE or any(tensor.sample for tensor in rounded.values())
    # A call in place, or with `out=`, has its result under two labels, and a slice has it under the first.
    repeats = [label for label, tensor in rounded.items() if label.is_argument and tensor == rounded.get(FIRST_OUTPUT)]
    distinct = {label: tensor for label, tensor in rounded.items() if label not in repeats}
    if is_large and not any(label.is_argument for label in distinct) and (parts := slices(call, distinct, source)):
        whole = _joined((_measured(WideCall(*part, list(distinct)), distinct, measure) for part in parts), distinct)
        for arrays in filter(None, whole):
            arrays.update(dict.fromkeys(repeats, arrays[FIRST_OUTPUT]))
        return whole
    if size > most:
        raise Unsupported("it is too large for float64, and cannot be split")
    found = _measured(WideCall(call, operands(call, source), list(rounded), vectors), rounded, measure)
    return _fitting(found[0], rounded), _fitting(found[1], rounded)


def _measured(wide: WideCall, rounded: dict[Label, Tensor], measure: Measure | None) -> tuple[Arrays, Arrays]:
    values = wide.values()
    return values, {
        label: moved.astype(np.float32 if DTYPES[rounded[label].dtype].is_below_float64 else np.float64)
        for label, moved in (measure(wide, values) if measure else {}).items()
    }


def _joined(parts: Iterable[tuple[Arrays, Arrays]], rounded: dict[Label, Tensor]) -> tuple[Arrays, Arrays]:
    """The slices' results end to end, with each one copied into its place as it comes."""
    whole: tuple[Arrays, Arrays] = {}, {}
    filled: Counter[Label] = Counter()
    for part in parts:
        for joined, arrays in zip(whole, part, strict=True):
            for label, values in arrays.items():
                if label not in joined:
                    joined[label] = _room_for(rounded[label], values.dtype)
                joined[label].reshape(-1)[filled[label] : filled[label] + values.size] = values.reshape(-1)
        filled.update({label: values.size for label, values in part[0].items()})
    if any(values.size != filled[label] for label, values in whole[0].items()):
        raise ValueError("the result under test has another size than float64 gives")
    return whole


def _room_for(result: Tensor, dtype: np.dtype) -> np.ndarray:
    """float32 holds all that can matter to a large 16-bit result, in half the memory."""
    is_narrow = DTYPES[result.dtype].itemsize <= 2 and not result.sample
    return np.empty((result.sample or result).shape, np.float32 if is_narrow else dtype)


def _fitting(arrays: Arrays, rounded: dict[Label, Tensor]) -> Arrays:
    """Those that have their result's shape, cut down to its sample where it has one."""
    fitting = {}
    for label, values in arrays.items():
        tensor = rounded[label]
        if values.shape == tensor.shape:
            fitting[label] = values.flat[sample_positions(tensor.size, tensor.sample.size)] if tensor.sample else values
    return fitting


def widened_call(call: Call, kind: str) -> Call:
    """The call on the CPU, asking for float64 wherever it asks for a floating dtype."""

    def widen(value: Value) -> Value:
        if isinstance(value, Symbol) and value.kind == "dtype" and DTYPES[value.name].eps:
            return Symbol("dtype", "complex128" if DTYPES[value.name].is_complex else "float64")
        return value

    call = with_its_own_eps(by_position(retarget(call, kind, "cpu")))
    kwargs = {key: widen(value) for key, value in call.kwargs.items()}
    return replace(call, args=tuple(map(widen, call.args)), kwargs=kwargs)
