"""Holds a float64 gradient against central differences of the float64 forward pass, where that is smooth."""

from collections.abc import Iterator

import numpy as np
from msgspec.structs import replace

from golden.errors import GoldenError
from golden.model.labels import Label
from golden.model.records import Call
from golden.ops.lookup import spec_of
from golden.ops.spec import Rounding
from golden_replay.reference.perturb import widened
from golden_replay.reference.sensitivity import Arrays, WideCall

_STEP = 2.0**-17  # of each input's size
_SHORTER = 0.382  # of that step. No small multiple of it is near a whole number.
_NOISE = 2.0**-44  # of the sizes of the results, as the error of a float64 kernel
_AGREEMENT = 1e-4  # relative
_STEEPEST = 2.0**34  # beyond this, float64's own rounding may be all that a slope shows
_MOST_PROBES = 24  # elements of one argument that are moved one by one
_BUDGET = 1 << 21  # elements that those probes may read in all


class Differences:
    """Of the loss that the first backward pass differentiates: the results, weighted by their cotangents."""

    def __init__(self, call: Call, arrays: list[np.ndarray], gradients: Arrays) -> None:
        """`call` is ready for float64, and `arrays` are its tensors, then its cotangents."""
        backward, count = call.backward[0], len(call.tensors)
        self._call = replace(call, backward=())
        self._inputs = [widened(array) for array in arrays[:count]]
        self._cotangents = dict(zip(backward.cotangents, arrays[count:], strict=False))
        self._gradients = {
            label.number: np.ascontiguousarray(values, self._inputs[label.number].dtype).reshape(-1).view(np.float64)
            for label, values in gradients.items()
            if label.is_gradient and not label.backward_pass and values.shape == self._inputs[label.number].shape
        }
        self._rng = np.random.default_rng(0)
        self._noise = 0.0

    def corrections(self) -> Arrays:
        """The gradients in which some element is not the derivative, with the derivative in its place."""
        try:
            if self._agrees_in_one_direction() or self._is_at_shared_corner():
                return {}
            found = {index: dict(self._misfits(index)) for index in self._gradients}
        except GoldenError:
            raise
        except Exception:  # a step left the op's domain
            return {}
        return {Label.gradient(0, index): self._with(index, slopes) for index, slopes in found.items() if slopes}

    def _with(self, index: int, slopes: dict[int, float]) -> np.ndarray:
        corrected, like = self._gradients[index].copy(), self._inputs[index]
        corrected[list(slopes)] = list(slopes.values())
        return corrected.view(like.dtype).reshape(like.shape)

    def _parts(self, index: int) -> np.ndarray:
        """An argument's real numbers, of which a complex element has two."""
        return self._inputs[index].reshape(-1).view(np.float64)

    def _steps(self, index: int) -> np.ndarray:
        """How far to move each number of an argument. Those that have no finite value and gradient stay."""
        parts = self._parts(index)
        steps = _STEP * np.where(parts == 0, 1, np.abs(parts))
        return np.where(np.isfinite(parts + self._gradients[index]), steps, 0)

    def _terms(self, moves: dict[int, np.ndarray]) -> np.ndarray:
        """What each result adds to the loss, after these moves of the arguments."""
        inputs = [
            (self._parts(index) + moves[index]).view(array.dtype).reshape(array.shape) if index in moves else array
            for index, array in enumerate(self._inputs)
        ]
        results = WideCall(self._call, inputs, list(self._cotangents)).values()
        weighted = [
            (results[label] * np.conj(widened(given))).real.reshape(-1) for label, given in self._cotangents.items()
        ]
        return np.concatenate(weighted)

    def _rise(self, lower: np.ndarray, upper: np.ndarray) -> float:
        finite = np.isfinite(upper - lower)
        self._noise = _NOISE * float(np.abs(upper).sum(where=finite))
        return float((upper - lower).sum(where=finite))

    def _direction(self) -> dict[int, np.ndarray]:
        return {
            index: self._steps(index) * self._rng.choice([-1, -0.6, 0.6, 1], len(gradient))
            for index, gradient in self._gradients.items()
        }

    def _is_at_shared_corner(self) -> bool:
        """Where singular values meet, a function of a matrix can be flat along each element and still not smooth."""
        if not spec_of(self._call).eliminates:
            return False
        moves, middle = self._direction(), self._terms({})
        before = self._rise(self._terms({index: -move for index, move in moves.items()}), middle)
        after = self._rise(middle, self._terms(moves))
        return abs(after - before) > abs(after + before) / 8

    def _agrees_in_one_direction(self) -> bool:
        """A random direction tests every element with two calls."""
        moves = self._direction()
        rise = self._rise(self._terms({index: -move for index, move in moves.items()}), self._terms(moves)) / 2
        terms = np.concatenate([np.nan_to_num(move * self._gradients[index]) for index, move in moves.items()])
        return bool(abs(rise - terms.sum()) <= _AGREEMENT / 8 * np.linalg.norm(terms) + self._noise)

    def _misfits(self, index: int) -> Iterator[tuple[int, float]]:
        """Some places where the gradient is not the slope, each with the slope.

        A shorter step must find that too, since a periodic function looks smooth to a step of about its period.
        """
        steps, middle = self._steps(index), self._terms({})
        probes = min(_MOST_PROBES, max(2, _BUDGET // (len(middle) + sum(array.size for array in self._inputs))))
        for place in self._rng.permutation(np.flatnonzero((steps > 0) & self._is_untied(index)))[:probes]:
            slope = self._other_slope(index, place, steps[place], middle)
            if slope is not None and self._other_slope(index, place, steps[place] * _SHORTER, middle) is not None:
                yield int(place), slope

    def _other_slope(self, index: int, place: int, step: float, middle: np.ndarray) -> float | None:
        """The slope, if it is not the gradient. Four in a row must agree, so that a corner or a jump says nothing."""
        move = np.zeros(len(self._gradients[index]))
        move[place] = step
        losses = [self._terms({index: times * move}) if times else middle for times in range(-2, 3)]
        if not np.isfinite(losses).all():
            return None
        # A loss such as log(1 + x) comes out flat where its slope is below float64's step.
        least = _NOISE * max(np.abs(widened(given)).max(initial=0) for given in self._cotangents.values())
        slopes = [self._rise(*losses[start : start + 2]) / step for start in range(4)]
        slope, doubt = (slopes[1] + slopes[2]) / 2, 8 * np.ptp(slopes) + self._noise / step + least
        is_smooth = np.ptp(slopes) <= abs(slope) / 64 < _STEEPEST
        is_other = abs(slope - self._gradients[index][place]) > doubt + _AGREEMENT * abs(slope)
        return slope if is_smooth and is_other else None

    def _is_untied(self, index: int) -> np.ndarray:
        """An op that selects among equal values, as a median does, can be flat along each of them and not smooth."""
        spec, parts = spec_of(self._call), self._parts(index)
        if not (spec.rounding is Rounding.EXACT or spec.ambiguity or spec.selects):
            return np.ones(len(parts), bool)
        values, counts = np.unique(np.concatenate([self._parts(each) for each in self._gradients]), return_counts=True)
        return ~np.isin(parts, values[counts > 1])
