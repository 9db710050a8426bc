"""Chooses the oracles for a call that has run, and asks each in turn."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from msgspec.structs import replace

from golden.errors import Unsupported
from golden.model.dtypes import DTYPES
from golden.model.labels import Label
from golden.model.records import Call, ErrorKind, Outcome, Raised
from golden.ops.effects import converted_tensors, stays_on
from golden.ops.lookup import spec_of, written_tensors
from golden.ops.oracles import computes, rounds
from golden.ops.retarget import retarget
from golden.store.memory import MemoryStore
from golden.trials import Oracle, References, Trial
from golden_replay.check.arrange import laid_out
from golden_replay.check.factories import from_float64
from golden_replay.check.float64 import Float64
from golden_replay.check.forms import Form, elsewhere_in_memory, forms_of
from golden_replay.check.lists import parts_of
from golden_replay.devices import device_named
from golden_replay.execute.runner import Runner
from golden_replay.execute.target import Target
from golden_replay.reference.float64 import stored

_BROKEN_ASSERTION = "INTERNAL ASSERT FAILED"
_ANY_EXCEPTION = Raised("an exception", "the suite says so")


@dataclass
class Trials:
    """Iterating gives at least one. A trial that expects a skip says what no oracle covers."""

    call: Call
    found: Outcome
    store: MemoryStore
    target: Target
    vectors: np.ndarray | None
    tries_every_form: bool  # or else only where nothing but the call's own kernel can judge it

    def __iter__(self) -> Iterator[Trial]:
        call, found = self.call, self.found
        if found.skipped:
            yield self._unjudged(found.skipped)
        elif found.error:
            yield self._of_error(found.error)
        elif found.raised or call.raises:
            yield self._of_exception()
        elif parts := list(parts_of(call)):
            for part in parts:
                store, cpu = MemoryStore(self.store), self._on_cpu and part.of(self._on_cpu)
                alone = Trials(part.call, part.of(found), store, self.target, None, tries_every_form=False)
                yield from alone._of_values(cpu)
        else:
            yield from self._of_values(self._on_cpu)

    def _trial(self, oracle: Oracle, expected: Outcome, references: Iterable[References] = ({},)) -> Trial:
        return Trial(oracle, self.store, self.call, expected, self.found, references)

    def _unjudged(self, reason: str, *, is_owed: bool = True) -> Trial:
        skipped = Outcome(skipped=reason)
        return Trial(Oracle.NONE, self.store, self.call, skipped, skipped, is_owed=is_owed)

    def _run(self, call: Call) -> Outcome:
        return Runner(self.store, self.store, self.target).run(call, vectors=self.vectors).outcome

    @cached_property
    def _on_cpu(self) -> Outcome | None:
        """What the CPU gives in the call's own dtypes, if the device is another and the CPU has the kernels."""
        kind = self.target.device.kind
        if kind == "cpu":
            return None
        try:
            call = retarget(self.call, kind, "cpu")
        except Unsupported:
            return None
        outcome = Runner(self.store, self.store, Target(device_named("cpu"))).run(call, vectors=self.vectors).outcome
        return None if outcome.error or outcome.skipped else _as_expected(outcome, self.call, self.found, kind)

    def _of_error(self, error: str) -> Trial:
        kind, cpu = self.found.error_kind, self._on_cpu
        if kind is ErrorKind.MISSING_KERNEL and (not cpu or cpu.raised):
            return self._unjudged(error)
        if kind is ErrorKind.DEVICE and (self.call.raises or (cpu and cpu.raised)):
            return self._unjudged(f"{error}, in place of an exception")
        return self._trial(Oracle.CPU, cpu or Outcome())

    def _of_exception(self) -> Trial:
        call, raised, cpu = self.call, self.found.raised, self._on_cpu
        if cpu and (call.raises is None or call.raises == bool(cpu.raised)):
            return self._trial(Oracle.CPU, cpu)
        if not raised:
            return self._trial(Oracle.SUITE, Outcome(raised=_ANY_EXCEPTION))
        if call.raises:
            return self._trial(Oracle.SUITE, self.found)
        if call.raises is False or _BROKEN_ASSERTION in raised.message:
            return self._trial(Oracle.NONE, Outcome())
        may_need_layout = spec_of(call).view is not None or written_tensors(call)
        if not may_need_layout and (moved := elsewhere_in_memory(call, self.store)):
            there = self._run(moved)
            if there.tensors and not there.raised:
                return self._trial(Oracle.LAYOUT, _in_layout_of(self.found, there, self.store))
        return self._unjudged("it raises, and no oracle says whether it should", is_owed=False)

    def _of_values(self, cpu: Outcome | None) -> Iterator[Trial]:
        call, found = self.call, self.found
        peer = cpu if cpu and not cpu.raised else None
        float64 = Float64(call, peer or found, self.store, self.target.device.kind, self.vectors)
        if cpu and cpu.raised and not float64.values:
            yield self._trial(Oracle.CPU, cpu)
            return
        is_wider = any(DTYPES[tensor.dtype].is_below_float64 for tensor in (*call.tensors, *found.tensors.values()))
        is_independent = bool(float64.values) and (is_wider or self.target.device.kind != "cpu")
        if is_independent or peer:
            oracle = Oracle.FLOAT64 if float64.values else Oracle.CPU
            yield Trial(oracle, self.store, call, float64.expected, found, float64, trusted=peer)
        yield from self._of_derivative(float64)
        is_covered = peer is not None or (is_independent and found.tensors.keys() <= float64.values.keys())
        own: list[Trial] = []
        if not is_covered:
            own += self._of_layout(float64)
        if self.tries_every_form or not is_covered:
            expected = float64.expected if is_independent or peer else replace(found, reruns=())
            own += (trial for form in forms_of(call, found) for trial in self._of_form(form, expected, float64))
        yield from own
        if float64.gap and not peer:
            yield self._unjudged(float64.gap, is_owed=computes(call))
        elif not any(tensor.size for tensor in (*call.tensors, *found.tensors.values())) and not peer:
            yield self._unjudged("it has no elements to judge", is_owed=False)
        elif not (is_covered or is_independent or own):
            if made := from_float64(call, found, self.store):
                yield self._trial(Oracle.FLOAT64, made)
                return
            is_owed = any(rounds(call, label, tensor) for label, tensor in found.tensors.items())
            yield self._unjudged("only its own kernel can make it, in only one way", is_owed=is_owed)

    def _of_derivative(self, float64: Float64) -> Iterator[Trial]:
        if corrected := float64.corrected_gradients():
            values = {label: stored(array, self.store) for label, array in corrected.items()}
            references = (
                {label: replace(each, value=values.get(label, each.value)) for label, each in stage.items()}
                for stage in float64
            )
            yield self._trial(Oracle.DIFFERENCES, float64.rounded(corrected, float64.expected), references)

    def _of_layout(self, references: Iterable[References]) -> Iterator[Trial]:
        if moved := elsewhere_in_memory(self.call, self.store):
            there = self._run(moved)
            if _spoils_device(there):
                yield Trial(Oracle.LAYOUT, self.store, moved, self.found, there)
            elif not (there.error or there.skipped or there.raised):
                yield self._trial(Oracle.LAYOUT, _in_layout_of(self.found, there, self.store), references)

    def _of_form(self, form: Form, plain: Outcome, references: Iterable[References]) -> Iterator[Trial]:
        """`plain` is what is expected of the call as it was given."""
        found = self._run(form.call)
        if (found.error and not _spoils_device(found)) or found.skipped or found.raised:
            return
        labels = {label: label for label in found.tensors if label.is_output} | form.written
        tensors = {label: plain.tensors[source] for label, source in labels.items() if source in plain.tensors}
        expected = _in_layout_of(found, Outcome(found.returned, tensors), self.store)
        stages = ({label: stage[source] for label, source in labels.items() if source in stage} for stage in references)
        yield Trial(form.oracle, self.store, form.call, expected, found, stages)


def _spoils_device(outcome: Outcome) -> bool:
    return outcome.error_kind in (ErrorKind.DEVICE, ErrorKind.OUT_OF_MEMORY)


def _in_layout_of(found: Outcome, other: Outcome, store: MemoryStore) -> Outcome:
    """The values of another form of the call, in the memory that this one chose."""
    tensors = dict(other.tensors)
    for label, ours in found.tensors.items():
        theirs = tensors.get(label)
        if theirs and theirs.shape == ours.shape and not (theirs.blank or theirs.sample):
            tensors[label] = laid_out(theirs, ours.strides, store)
    return replace(other, tensors=tensors, shares=found.shares, stray_writes=(), overlaps={}, spoiled=None)


def _as_expected(cpu: Outcome, call: Call, found: Outcome, kind: str) -> Outcome:
    """The CPU's outcome, with each output on the kind of device where it belongs, or else where it was found."""
    converted = set(converted_tensors(cpu.returned))

    def device_of(label: Label) -> str:
        if label.is_output and label.number not in converted and stays_on(call, label, kind):
            return kind
        return found.tensors[label].device if label in found.tensors else kind

    tensors = {label: replace(tensor, device=device_of(label)) for label, tensor in cpu.tensors.items()}
    return replace(cpu, tensors=tensors)
