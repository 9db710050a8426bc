"""What float64 on the CPU expects of a call, with references that are made only as far as they are needed."""

from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property, partial

import numpy as np
from msgspec.structs import replace

from golden.errors import Unsupported
from golden.model.dtypes import DTYPES, FLOAT32_EPS, DType
from golden.model.labels import Label
from golden.model.records import Call, Outcome, Reference, Tensor, tensors_in
from golden.ops.arithmetic import dtype_eps, is_elementwise, scatters_terms, sums_narrowly
from golden.ops.lookup import written_tensors
from golden.ops.oracles import computes, has_derivative, has_float64_twin, rounds
from golden.store.memory import MemoryStore
from golden.trials import References
from golden_replay.check.arrange import rounded_like
from golden_replay.reference.derivative import Differences
from golden_replay.reference.float64 import Measure, in_float64, operands, step_of, stored, widened_call
from golden_replay.reference.sensitivity import Arrays, WideCall
from golden_replay.reference.slack import (
    WAYS,
    inner_roundings,
    integer_steps,
    mixed_dtypes,
    narrow_sums,
    out_of_range,
    repeat_terms,
    running_sums,
    scattered_sums,
    sizes_of_terms,
)

_MOST_DIFFERENTIATED = 1 << 23  # elements of a call
_LARGEST = DTYPES["float32"].largest  # slack that can be stored
_FURTHER_TURNS = range(1, 4)


class Float64:
    """Iterating gives its references: the values alone, then with their sensitivities, then with slack too.

    Sensitivities and slack come from random samples, which among many elements leave a few too small. So the last
    references take larger samples.
    """

    def __init__(self, call: Call, like: Outcome, store: MemoryStore, kind: str, vectors: np.ndarray | None) -> None:
        """`like` gives the results' dtypes and layouts, and the values of those that float64 cannot speak for."""
        self._given, call = call, _promoted(call, like, store)
        self._call, self._like, self._store, self._kind, self._vectors = call, like, store, kind, vectors
        # An argument that the call should have written counts too. A copy does not change with one that overlaps it.
        written = {Label.argument(index): _as_result(call.tensors[index]) for index in written_tensors(call)}
        self._results = {
            label: tensor
            for label, tensor in (written | like.tensors).items()
            if has_float64_twin(call, label, tensor)
            and not (label.is_argument and call.tensors[label.number].storage is not None)
        }
        self.values: Arrays = {}
        self.gap: str | None = None  # why a result that rounds has no value here
        try:
            self.values = self._computed(None)[0] if self._results else {}
        except Unsupported as error:
            self.gap = str(error)
        lacking = (label for label in self._results.keys() & like.tensors.keys() if label not in self.values)
        if any(rounds(call, label, self._results[label]) for label in lacking):
            self.gap = self.gap or "float64 gives a result of another shape"
        else:
            self.gap = None
        self._rounded = {
            label: self._results[label] for label in self.values if rounds(call, label, self._results[label])
        }

    @cached_property
    def expected(self) -> Outcome:
        return self.rounded(self.values, replace(self._like, reruns=(), stray_writes=(), overlaps={}, spoiled=None))

    def rounded(self, values: Arrays, outcome: Outcome) -> Outcome:
        """The outcome with these values in place of its own."""
        tensors = {label: rounded_like(array, self._results[label], self._store) for label, array in values.items()}
        return replace(outcome, tensors=outcome.tensors | tensors)

    def __iter__(self) -> Iterator[References]:
        yield self._plain
        if self._rounded:
            yield self._sensitive
            if any(DTYPES[each.dtype].is_below_float64 for each in (*self._call.tensors, *self._rounded.values())):
                yield self._slack
                yield self._resampled

    def corrected_gradients(self) -> Arrays:
        """Those that central differences contradict, with what these give."""
        call = self._call
        gradients = {label: self.values[label] for label in self._rounded if label.is_gradient}
        is_affordable = sum(tensor.size for tensor in call.all_tensors()) <= _MOST_DIFFERENTIATED
        if not (gradients and is_affordable and has_derivative(call, self._like)):
            return {}
        with np.errstate(all="ignore"):
            return Differences(widened_call(call, self._kind), operands(call, self._store), gradients).corrections()

    def _computed(self, measure: Measure | None) -> tuple[Arrays, Arrays]:
        results = self._results if measure is None else self._rounded
        return in_float64(self._call, results, self._store, self._kind, self._vectors, measure)

    @cached_property
    def _step(self) -> float:
        return step_of(self._call, self._like, self._rounded)

    @cached_property
    def _plain(self) -> References:
        values = {label: stored(self.values[label], self._store) for label in self._rounded}
        return {
            label: Reference(value, Tensor("float32", value.shape, fill="00" * 4)) for label, value in values.items()
        }

    @cached_property
    def _sensitivities(self) -> Arrays:
        return self._computed(partial(WideCall.sensitivities, step=self._step))[1]

    @cached_property
    def _sensitive(self) -> References:
        return {
            label: replace(reference, sensitivity=stored(self._sensitivities[label], self._store))
            for label, reference in self._plain.items()
        }

    @cached_property
    def _slack(self) -> References:
        return self._with_slack(self._sensitivities, range(WAYS))

    @cached_property
    def _resampled(self) -> References:
        turns = [
            self._computed(partial(WideCall.sensitivities, step=self._step, turn=turn))[1] for turn in _FURTHER_TURNS
        ]
        sensitivities = {
            label: np.fmax(first, sum(turn[label] / len(turns) for turn in turns))
            for label, first in self._sensitivities.items()
        }
        return self._with_slack(sensitivities, range(4 * WAYS))

    @np.errstate(all="ignore")
    def _with_slack(self, sensitivities: Arrays, ways: range) -> References:
        inner = self._computed(partial(inner_roundings, eps=self._step, dtype=self._narrowest, ways=ways))[1]
        found = {}
        for label, reference in self._plain.items():
            sensitivity = sensitivities[label]
            slack = inner[label] + self._slack_of_sums(label, sensitivity)
            slack += mixed_dtypes(self._call, self._rounded[label], self.values[label], sensitivity)
            further = self._slack_of_inputs[label]
            slack = np.where(np.isnan(further) & (slack > 0) & (slack < _LARGEST), -slack, slack + further)
            kept = stored(np.asarray(slack, np.float32), self._store) if slack.any() else None
            found[label] = replace(reference, sensitivity=stored(sensitivity, self._store), slack=kept)
        return found

    @cached_property
    def _narrowest(self) -> DType:
        return min((DTYPES[tensor.dtype] for tensor in self._rounded.values()), key=lambda dtype: dtype.largest)

    @cached_property
    def _slack_of_inputs(self) -> Arrays:
        """What extreme values or integers explain."""
        parts = [self._computed(partial(out_of_range, eps=self._step, dtype=self._narrowest))[1]]
        if self._call is not self._given and not is_elementwise(self._call):
            with suppress(Unsupported):
                given = in_float64(self._given, self._rounded, self._store, self._kind, self._vectors)[0]
                parts.append({key: integer_steps(self.values[key], given[key], self._narrowest) for key in given})
        return {label: np.asarray(sum(part.get(label, 0) for part in parts)) for label in self._rounded}

    def _slack_of_sums(self, label: Label, sensitivity: np.ndarray) -> np.ndarray:
        call, exact = self._call, self.values[label]
        eps = dtype_eps(call, self._like, label, self._rounded[label].dtype)
        if eps > FLOAT32_EPS and sums_narrowly(call, label):
            return narrow_sums(call, exact, sensitivity, self._sizes_of_terms[label], eps)
        arrays, out = operands(call, self._store), set(tensors_in(call.kwargs.get("out")))
        given = [array for index, array in enumerate(arrays[: len(call.tensors)]) if index not in out]
        scatters = scatters_terms(call, label)
        slack = running_sums(call, label, exact, sensitivity, repeats=not scatters and repeat_terms(given))
        if scatters:
            slack += scattered_sums(self._sizes_of_terms[label], (arrays if label.is_gradient else given)[-1], eps)
        return slack

    @cached_property
    def _sizes_of_terms(self) -> Arrays:
        return self._computed(sizes_of_terms)[1]


def _promoted(call: Call, like: Outcome, store: MemoryStore) -> Call:
    """The call on floats, where it computes floats from integers alone. torch rounds those to float32 first."""
    dtypes = {tensor.dtype for tensor in like.tensors.values()}
    buffers = set(tensors_in(call.kwargs.get("out")))
    read = {DTYPES[tensor.dtype].eps for index, tensor in enumerate(call.tensors) if index not in buffers}
    if not computes(call) or dtypes not in ({"float32"}, {"complex64"}) or read != {0}:
        return call
    tensors = (
        rounded_like(store.operands(tensor), Tensor("float32", tensor.shape, device=tensor.device), store)
        if tensor.size and tensor.dtype != "bool" and index not in buffers
        else tensor
        for index, tensor in enumerate(call.tensors)
    )
    return replace(call, tensors=tuple(tensors))


def _as_result(argument: Tensor) -> Tensor:
    return Tensor(
        argument.dtype, argument.shape, argument.digest, argument.fill, argument.strides, device=argument.device
    )
