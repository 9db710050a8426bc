"""Runs a call in float64, and again with its values moved, to see how far rounding can move its results."""

from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from itertools import product

import numpy as np
import torch

from golden.errors import GoldenError
from golden.model.dtypes import DTYPES, FLOAT32_EPS
from golden.model.geometry import Shape
from golden.model.labels import FIRST_OUTPUT, Label
from golden.model.records import Call, Modes, Ref, tensors_in
from golden.ops.centring import centred_shape
from golden.ops.lookup import argument, spec_of
from golden.ops.spec import Centre
from golden_replay.bridge.functions import resolve
from golden_replay.bridge.modes import applied
from golden_replay.bridge.values import Encoder
from golden_replay.execute.live import LiveCall, as_array
from golden_replay.execute.signs import Signs, deciding_output
from golden_replay.reference.perturb import BroadNudge, Nudge, directions, widened

Arrays = dict[Label, np.ndarray]

_SHRINK = 1024  # the smaller step, against the usual one
_USUAL_EPS = 1e-5  # that a normalisation adds to its variance
_FLOAT64_NOISE = 2.0**-45  # of a tensor's largest value


def peak(values: np.ndarray) -> float:
    return float(np.abs(values).max(initial=0, where=np.isfinite(values)))


def _is_noisy(moves: np.ndarray, small_moves: np.ndarray, values: np.ndarray) -> bool:
    """Whether most results move as far for a tiny step. That measures a faulty kernel, and not the op."""
    rough = (small_moves > moves / 16) & (small_moves > _FLOAT64_NOISE * peak(values)) & (moves > 0)
    return bool(2 * np.count_nonzero(rough) > np.count_nonzero(moves))


def _float32_scalars(call: Call) -> list[int]:
    """The arguments after the first that are tensors of one such number."""
    indices = (value.index for value in list(call.values())[1:] if isinstance(value, Ref))
    return [index for index in indices if (call.tensors[index].dtype, call.tensors[index].size) == ("float32", 1)]


@dataclass
class WideCall:
    call: Call
    arrays: Sequence[np.ndarray]  # its tensors, then its cotangents
    labels: list[Label]
    vectors: np.ndarray | None = None

    def values(self) -> Arrays:
        return self._run(None)

    def sensitivities(self, exact: Arrays, step: float, turn: int = 0) -> Arrays:
        """How far each result moves per unit of relative change: the largest move in any of the directions."""
        largest = {label: np.zeros(value.shape) for label, value in exact.items()}
        noisy: set[Label] = set()
        for number in directions(self.call):
            moves = self._both_ways(exact, number, step, turn)
            if number == 0 or any(moves[label].max(initial=0) > peak(exact[label]) / 64 for label in exact):
                small = self._moves(exact, Nudge(self.call, number, step / _SHRINK, turn))
                for label, move in moves.items():
                    if number == 0 and _is_noisy(move, small[label], exact[label]):
                        noisy.add(label)
                    # A move that does not shrink with the step is a jump, as where an op compares with a constant.
                    np.copyto(move, 0, where=small[label] > move / 2)
                del small
            for label in exact:
                np.fmax(largest[label], moves.pop(label), out=largest[label])
        for label, moved in largest.items():
            moved *= 0 if label in noisy else 1 / step
            if step >= FLOAT32_EPS:  # it is then stored in float32
                np.minimum(moved, DTYPES["float32"].largest, out=moved)
            if label.is_gradient and moved.ndim > 2 and spec_of(self.call).attends:
                np.fmax(moved, np.sqrt(np.mean(moved**2, axis=-2, keepdims=True)), out=moved)  # that of all positions
        if FIRST_OUTPUT in largest:
            scaled = self.scaled_means(largest[FIRST_OUTPUT].shape) * min(FLOAT32_EPS / step, 1)
            np.fmax(largest[FIRST_OUTPUT], scaled, out=largest[FIRST_OUTPUT])
        return largest

    def scaled_means(self, result: Shape) -> np.ndarray:
        """A normalisation scales its rounded mean with the deviations. No move shows that if it has only a few."""
        if not (shape := centred_shape(self.call, result)):
            return np.zeros(())
        call, x = self.call, widened(self.arrays[0])
        groups, weight, eps = x.reshape(shape), argument(call, "weight"), argument(call, "eps")
        variances = groups.var((0, 2), keepdims=True) + (eps if isinstance(eps, float) else _USUAL_EPS)
        scaled = np.broadcast_to(groups.mean((0, 2), keepdims=True) / np.sqrt(variances), shape).reshape(x.shape)
        if isinstance(weight, Ref):
            factors = widened(self.arrays[weight.index])
            is_by_channel = spec_of(call).centre is not Centre.ROW
            scaled = scaled * (factors.reshape(-1, *[1] * (x.ndim - 2)) if is_by_channel else factors)
        return np.nan_to_num(np.abs(scaled), posinf=0)

    def moved(self, step: float) -> Iterator[Arrays]:
        """The results after a move in each direction that stays within the op's domain."""
        spec = spec_of(self.call)
        kinds = (Nudge, BroadNudge) if spec.eliminates or spec.rounds_by_range else (Nudge,)
        for kind, number, signed in product(kinds, directions(self.call), (step, -step)):
            try:
                yield self._run(kind(self.call, number, signed))
            except GoldenError:
                raise
            except Exception:
                continue

    def _both_ways(self, exact: Arrays, number: int, step: float, turn: int) -> Arrays:
        """The smaller move of two opposite ones, so that a corner such as that of relu at 0 widens nothing."""
        moves = self._moves(exact, Nudge(self.call, number, step, turn))
        for label, down in self._moves(exact, Nudge(self.call, number, -step, turn)).items():
            np.nan_to_num(np.fmin(moves[label], down, out=moves[label]), copy=False, posinf=0)
        return moves

    def _moves(self, exact: Arrays, nudge: Nudge) -> Arrays:
        try:
            results = self._run(nudge)
            return {label: np.asarray(np.abs(results.pop(label) - value)) for label, value in exact.items()}
        except GoldenError:
            raise
        except Exception:  # the move left the op's domain
            return {label: np.full(value.shape, np.nan) for label, value in exact.items()}

    def _run(self, nudge: Nudge | None) -> Arrays:
        """Some ops take a scale or a flag only in float32, whatever the dtype of their data."""
        try:
            return self._run_with(nudge, [])
        except RuntimeError:
            if not (scalars := _float32_scalars(self.call)):
                raise
        return self._run_with(nudge, scalars)

    def _run_with(self, nudge: Nudge | None, unwidened: list[int]) -> Arrays:
        call = self.call
        inputs = nudge.inputs(self.arrays) if nudge else map(widened, self.arrays)
        tensors = [torch.from_numpy(next(inputs)) for _ in call.tensors]
        for index in unwidened:
            tensors[index] = torch.from_numpy(np.array(self.arrays[index], np.float32))
        for index in tensors_in(call.kwargs.get("out")):
            tensors[index] = tensors[index].clone()  # NumPy's memory cannot be resized
        live = LiveCall(resolve(call.op), call, tensors)
        encode = Encoder()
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
