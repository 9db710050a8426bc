"""What a call gives in float64 on the CPU, and how far that moves when its inputs are rounded."""

from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass

import numpy as np
import torch
from msgspec.structs import replace

from golden.errors import GoldenError
from golden.model.dtypes import DTYPES
from golden.model.labels import FIRST_OUTPUT, Label
from golden.model.recipes import sample_positions
from golden.model.records import Call, Modes, Outcome, Reference, Symbol, Tensor, Value
from golden.ops.arithmetic import dtype_eps, is_exact
from golden.ops.lookup import spec_of
from golden.ops.named_dims import by_position
from golden.ops.retarget import retarget
from golden.ops.spec import Access
from golden.store.source import Sink, Source
from golden_replay.bridge.functions import resolve
from golden_replay.bridge.modes import applied
from golden_replay.bridge.snapshot import describe
from golden_replay.bridge.values import Encoder
from golden_replay.execute.live import LiveCall, as_array
from golden_replay.execute.signs import Signs, deciding_output
from golden_replay.reference.perturb import Nudge, directions, widened
from golden_replay.reference.slices import SLICE, reduced_dims, slices

_SMALLEST_NUDGE = 2.0**-36  # well clear of float64's own rounding
_MOST_AT_ONCE = 1 << 27  # elements of a call that cannot be split; each costs about 40 bytes

Arrays = dict[Label, np.ndarray]


def references(
    call: Call, outcome: Outcome, source: Source, sink: Sink, kind: str, vectors: np.ndarray | None = None
) -> dict[Label, Reference]:
    """For each floating tensor of the outcome that the op can also compute in float64.

    `vectors` are those of a factorisation, whose signs the reference then takes.
    """
    rounded = {
        label: tensor
        for label, tensor in outcome.tensors.items()
        if DTYPES[tensor.dtype].eps and tensor.size and not tensor.blank and not is_exact(call, label)
    }
    # float64 copies lack the memory around the elements.
    if not rounded or spec_of(call).access is Access.WHOLE_STORAGE:
        return {}
    step = max(_SMALLEST_NUDGE, *(dtype_eps(call, outcome, label, tensor.dtype) for label, tensor in rounded.items()))
    try:
        with np.errstate(all="ignore"):
            wide = _widened(by_position(retarget(call, kind, "cpu")))
            found = list(_compute(wide, rounded, source, step, vectors))
    except GoldenError:
        raise
    except Exception:  # the op has no float64 form on the CPU, so the judge uses a plain bound
        return {}
    return {label: Reference(_stored(value, sink), _stored(sensitivity, sink)) for label, value, sensitivity in found}


def _stored(values: np.ndarray, sink: Sink) -> Tensor:
    return describe(torch.from_numpy(np.asarray(values, order="C")), sink)


def _compute(
    call: Call, rounded: dict[Label, Tensor], source: Source, step: float, vectors: np.ndarray | None
) -> Iterator[tuple[Label, np.ndarray, np.ndarray]]:
    """Each label with its value and its sensitivity."""
    records, first = list(call.all_tensors()), next(iter(rounded.values()))
    size = sum(record.size for record in (*records, *rounded.values()))
    sampled = any(tensor.sample for tensor in rounded.values())
    if (size > 4 * SLICE or sampled) and reduced_dims(call) is not None:
        positions = sample_positions(first.size, first.sample.size) if first.sample else None
        parts = slices(call, [source.operands(record) for record in records], first.shape, positions)
        found = [_Float64(small, arrays, [FIRST_OUTPUT]).with_moves(step) for small, arrays in parts]
        shape = (first.sample or first).shape
        joined = (np.concatenate([part[side][FIRST_OUTPUT] for part in found]).reshape(shape) for side in (0, 1))
        exact, moves = (dict.fromkeys(rounded, values) for values in joined)
    elif size <= _MOST_AT_ONCE:
        exact, moves = _Float64(call, list(map(source.operands, records)), list(rounded), vectors).with_moves(step)
    else:
        return
    for label, value in exact.items():
        tensor = rounded[label]
        sensitivity = (moves[label] / step).astype(np.float64 if DTYPES[tensor.dtype].eps < 1e-10 else np.float32)
        if value.shape == (tensor.sample or tensor).shape:
            yield label, value, sensitivity
        elif value.shape == tensor.shape and tensor.sample:
            positions = sample_positions(tensor.size, tensor.sample.size)
            yield label, value.flat[positions], sensitivity.flat[positions]


def _widened(call: Call) -> Call:
    def widen(value: Value) -> Value:
        if isinstance(value, Symbol) and value.kind == "dtype" and DTYPES[value.name].eps:
            return Symbol("dtype", "complex128" if DTYPES[value.name].is_complex else "float64")
        return value

    kwargs = {key: widen(value) for key, value in call.kwargs.items()}
    return replace(call, args=tuple(map(widen, call.args)), kwargs=kwargs)


def _is_large(moves: np.ndarray, values: np.ndarray) -> bool:
    return bool(moves.max(initial=0) > np.abs(values).max(initial=0, where=np.isfinite(values)) / 64)


@dataclass
class _Float64:
    call: Call
    arrays: Sequence[np.ndarray]  # its tensors, then its cotangents
    labels: list[Label]
    vectors: np.ndarray | None = None

    def with_moves(self, step: float) -> tuple[Arrays, Arrays]:
        """The smaller move of each opposite pair, so that a kink widens nothing, and the largest of the pairs."""
        exact = self._run(None)
        largest = {label: np.zeros(value.shape) for label, value in exact.items()}
        for number in directions(self.call):
            up, down = (self._moves(exact, Nudge(self.call, number, signed)) for signed in (step, -step))
            moves = {label: np.nan_to_num(np.fmin(up[label], down[label]), posinf=0) for label in exact}
            if any(_is_large(moves[label], value) for label, value in exact.items()):
                # A move that does not shrink with the step is a jump, as where an op compares with a constant.
                again = self._moves(exact, Nudge(self.call, number, step / 1024))
                moves = {label: np.where(again[label] > move / 2, 0, move) for label, move in moves.items()}
            for label, move in moves.items():
                np.fmax(largest[label], move, out=largest[label])
        return exact, largest

    def _moves(self, exact: Arrays, nudge: Nudge) -> Arrays:
        try:
            results = self._run(nudge)
            return {label: np.abs(results[label] - value) for label, value in exact.items()}
        except GoldenError:
            raise
        except Exception:  # the move left the op's domain
            return dict.fromkeys(exact, np.array(np.nan))

    def _run(self, nudge: Nudge | None) -> Arrays:
        call = self.call
        inputs = nudge.inputs(self.arrays) if nudge else map(widened, self.arrays)
        live, encode = (
            LiveCall(resolve(call.op), call, [torch.from_numpy(next(inputs)) for _ in call.tensors]),
            Encoder(),
        )
        with applied(Modes(grad=call.modes.grad, threads=torch.get_num_threads(), default_dtype="float64"), "cpu"):
            with nudge.saved_tensors(live.tensors) if nudge else nullcontext():
                encode(live.make())
            results = {Label.output(index): tensor for index, tensor in enumerate(encode.tensors)}
            signs = None
            if self.vectors is not None:
                signs = Signs(call, self.vectors, as_array(results[deciding_output(call)]))
            for number, backward in enumerate(call.backward):
                given = {label: next(inputs) for label in backward.cotangents}
                cotangents = [signs.apply(*item) if signs else item[1] for item in given.items()]
                results |= live.gradients(number, backward, list(map(torch.from_numpy, cotangents)), results)
        present = [label for label in self.labels if label in results or label.is_argument]
        found = {label: as_array(live.result(label, results)) for label in present}
        return {label: signs.apply(label, value, backwards=True) for label, value in found.items()} if signs else found
