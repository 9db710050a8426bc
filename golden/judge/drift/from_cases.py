"""Reads a whole recording as the events that a light one would have, so that one judge serves both.

A whole recording has only ops, each with its module's path. A module's input is taken to be that of its first op, and
its result that of its last.
"""

from collections.abc import Iterator
from functools import partial
from itertools import groupby

import numpy as np
from msgspec import Struct, field

from golden.model.dtypes import DTYPES
from golden.model.events import PICKED, Draw, Event, Kind, Role, Sketched, Slot
from golden.model.labels import FIRST_OUTPUT, Label
from golden.model.records import Call, Case, Modes, Tensor
from golden.model.sketches import PART, Sketch, sketch_of_parts
from golden.ops.drift import handling_of
from golden.ops.lookup import argument
from golden.ops.unrecorded import AUTOGRAD_PLACE
from golden.store.blobs import digest_of
from golden.store.light import Batch
from golden.store.source import IndexedSource

_LOOK_AHEAD = 8  # cases, for the use of a random call's result, which is not stored as its own

Moment = tuple[int, bool, int]  # the last case that had begun, whether it is a backward pass, and its reversed position
Slots = dict[str, Slot[Sketch]]


class _ModuleCall(Struct):
    entry: Sketched
    began: int  # the position of its first op
    given: str | None  # the digest of its input
    weights: Slots = field(default_factory=dict)
    result: Slots = field(default_factory=dict)
    cotangents: dict[int, Slots] = field(default_factory=dict)  # by pass
    gradients: dict[int, tuple[Moment, Slots]] = field(default_factory=dict)
    uses: int = 0  # how many ops inside it take its input


def is_autograds_sum(case_id: str) -> bool:
    """Such cases are numbered through a whole pass, so those of unlike graphs do not pair."""
    return case_id.rpartition("/")[0].endswith(f"/{AUTOGRAD_PLACE}")


def batches_of(recording: IndexedSource, sketches: dict[object, Sketch]) -> Iterator[Batch]:
    """`sketches` gains those that it makes, so that a tensor which two recordings share is read once."""
    reader = _Reader(recording, sketches)
    for position in range(len(recording)):
        reader.read(position)
    reader.leave_to(0, len(recording) - 1)
    reader.events.sort(key=lambda item: item[0])
    for step, group in groupby(reader.events, lambda item: reader.steps[min(item[0][0], len(recording) - 1)]):
        yield Batch(Call("", modes=reader.modes, step=step), [event for _, event in group])


class _Reader:
    def __init__(self, recording: IndexedSource, sketches: dict[object, Sketch]) -> None:
        self.events: list[tuple[Moment, Sketched]] = []
        self.steps: list[int] = []  # by position
        self.modes = Modes()
        self._recording = recording
        self._sketches = sketches
        self._made: dict[str | None, int] = {}  # by digest, the position of the last op that made or took it
        self._running: list[_ModuleCall] = []
        self._counts: dict[object, int] = {}
        self._first_op: tuple[str, ...] = ()  # of the outermost call

    def read(self, position: int) -> None:
        case = self._recording.case(position)
        call, (name, _, rest) = case.call, case.id.partition("/")
        place, _, number = rest.rpartition("/")
        self.steps.append(max(call.step, self.steps[-1] if self.steps else 0))
        if name != call.name or not number.isdecimal() or case.outcome.skipped or is_autograds_sum(case.id):
            return
        self.modes = call.modes if call.modes.flags else self.modes
        self._go_to(call, position)
        outer_call = self._running[0].entry.outer_call if self._running else 0
        event = Event[Sketch](
            Kind.OP, call.op, place, int(number), call.module, outer_call, call.source, call.code, {}, {}
        )
        for index, tensor in enumerate(call.tensors):
            self._put(event.inputs, str(index), tensor, self._role(tensor, index, position))
        results = self._drawn(case, position) if call.random else case.outcome.tensors
        for label, tensor in results.items():
            if not label.is_gradient:
                self._put(event.outputs, label, tensor)
        self._describe(event, call, results)
        self._made |= dict.fromkeys((each.digest for each in (*call.tensors, *results.values())), position)
        self.events.append(((position, False, 0), event))
        self._add_backward(event, case, position)

    def _describe(self, event: Sketched, call: Call, results: dict[Label, Tensor]) -> None:
        first, handling = results.get(FIRST_OUTPUT), handling_of(call.op)
        if call.random:
            event.draw = Draw("", first.digest or "" if first else "")
        elif first and call.tensors and handling.chooses and (picked := self._picked(call, results)):
            event.outputs[PICKED] = picked
        if first and call.tensors and handling.may_cast and DTYPES[first.dtype].eps > DTYPES[call.tensors[0].dtype].eps:
            event.rounds_to = first.dtype
        for module in self._running:
            if FIRST_OUTPUT in event.outputs:
                module.result, module.cotangents = {"0": event.outputs[FIRST_OUTPUT]}, {}
            if not handling.is_view and any(tensor.digest == module.given for tensor in call.tensors):
                module.uses += 1
        if self._running:
            weights = ((label, slot) for label, slot in event.inputs.items() if slot.role is Role.WEIGHT)
            self._running[-1].weights |= {f" ({call.name}, tensor {label})": slot for label, slot in weights}

    def _picked(self, call: Call, results: dict[Label, Tensor]) -> Slot[Sketch] | None:
        scores, first = call.tensors[0], next((each for each in results.values() if each.dtype == "int64"), None)
        if not (first and _has_values(first) and _has_values(scores) and scores.shape):
            return None
        values, indices, dim = self._recording.widest(scores), self._recording.array(first), argument(call, "dim")
        if not isinstance(dim, int):
            values, indices, dim = (
                (values.reshape(-1), indices.reshape(-1), 0) if first.size == 1 else (values, indices, -1)
            )
        try:
            indices = np.expand_dims(indices, dim) if indices.ndim < values.ndim else indices
            picked = np.take_along_axis(values, indices.clip(0, values.shape[dim] - 1), dim).astype(np.float32)
            picked = np.sort(picked, dim) if argument(call, "sorted") is False else picked
        except (IndexError, ValueError):  # a file may give the indices any shape
            return None
        return Slot(_sketch_of(picked, "float32"), picked.shape)

    def _drawn(self, case: Case, position: int) -> dict[Label, Tensor]:
        """What a random call returned, as the next call that takes a new tensor has it."""
        for later in range(position + 1, min(position + _LOOK_AHEAD, len(self._recording))):
            for tensor in self._recording.case(later).call.tensors:
                if tensor.digest not in self._made and tensor.grad != "leaf":
                    return {FIRST_OUTPUT: tensor}
        return {}

    def _role(self, tensor: Tensor, index: int, position: int) -> Role:
        module = self._running[-1] if self._running else None
        if tensor.grad == "leaf" and (index or not module or module.began < position):
            return Role.WEIGHT
        if tensor.digest not in self._made:  # a frozen weight, where it comes after the input of a module
            return Role.WEIGHT if module and module.began == position and index and not tensor.grad else Role.UNSEEN
        return Role.KEPT if module and self._made[tensor.digest] < module.began else Role.MADE

    def _go_to(self, call: Call, position: int) -> None:
        """Leave and enter modules, so that those which are running are the ones round this call."""
        names = call.module.split(".") if call.module else []
        paths = [".".join(names[:depth]) for depth in range(1, len(names) + 1)]
        running, op = [module.entry.place for module in self._running], (call.module, call.op, call.source)
        shared = 0 if op == self._first_op else sum(a == b for a, b in zip(paths, running, strict=False))
        self.leave_to(shared, position - 1)
        self._first_op = self._first_op if shared else op if paths else ()
        for path in paths[shared:]:
            self._enter(path, call, position)

    def _enter(self, path: str, call: Call, position: int) -> None:
        around = self._running[-1].entry if self._running else None
        outer_call = around.outer_call if around else self._next((path, self.steps[-1]))
        caller = around.place if around else ""
        entry = Event[Sketch](Kind.ENTER, "module", path, self._next(path), caller, outer_call, "", "", {}, {})
        entry.rounds_to = next(iter(call.modes.autocast.values()), "")
        given = call.tensors[0] if call.tensors else None
        if given:
            role = self._role(given, 0, position) if around else Role.MADE
            self._put(entry.inputs, f"0 of {call.name}", given, Role.KEPT if role is Role.WEIGHT else role)
        self._running.append(_ModuleCall(entry, position, given.digest if given else None))
        self.events.append(((position, False, 0), entry))

    def leave_to(self, depth: int, position: int) -> None:
        while len(self._running) > depth:
            module = self._running.pop()
            event = module.entry.sequel()
            event.inputs, event.outputs = module.weights, module.result
            self.events.append(((position, False, 0), event))
            for number, (moment, gradients) in module.gradients.items():
                event = module.entry.sequel(is_backward=True)
                is_whole = module.uses == 1  # or else each op has only a part of the input's gradient
                event.inputs = module.cotangents.get(number, {})
                event.outputs = {key: slot for key, slot in gradients.items() if is_whole or slot.role is Role.WEIGHT}
                self.events.append((moment, event))

    def _add_backward(self, forward: Sketched, case: Case, position: int) -> None:
        for number, backward in enumerate(case.call.backward):
            event, moment = forward.sequel(is_backward=True), (position + backward.lag, True, -position)
            for label, tensor in backward.cotangents.items():
                self._put(event.inputs, label, tensor)
            for module in self._running:
                module.gradients.setdefault(number, (moment, {}))
                if FIRST_OUTPUT in event.inputs and FIRST_OUTPUT in forward.outputs:
                    module.cotangents[number] = {"0": event.inputs[FIRST_OUTPUT]}
            for index, given in enumerate(case.call.tensors):
                role = Role.WEIGHT if given.grad == "leaf" else Role.MADE
                self._put(event.outputs, str(index), case.outcome.tensors.get(Label.gradient(number, index)), role)
                own = self._running[-1] if self._running else None
                if own and str(index) in event.outputs and (role is Role.WEIGHT or given.digest == own.given):
                    own.gradients[number][1][f"{index} of {forward.name}"] = event.outputs[str(index)]
            self.events.append((moment, event))

    def _next(self, key: object) -> int:
        self._counts[key] = self._counts.get(key, -1) + 1
        return self._counts[key]

    def _put(self, slots: Slots, label: str, tensor: Tensor | None, role: Role = Role.MADE) -> None:
        if tensor and (slot := self._slot(tensor, role)):
            slots[label] = slot

    def _slot(self, tensor: Tensor, role: Role = Role.MADE) -> Slot[Sketch] | None:
        if not _has_values(tensor):
            return None
        if (key := (tensor.contents, tensor.strides)) not in self._sketches:
            self._sketches[key] = self._sketch(tensor)
        return Slot(self._sketches[key], tensor.shape, role)

    def _sketch(self, tensor: Tensor) -> Sketch:
        if tensor.digest and not (tensor.strides or tensor.recipe) and tensor.dtype != "complex32":
            read = partial(self._recording.pieces, tensor.digest, PART)
            return sketch_of_parts(read, self._recording.check_length(tensor), tensor.digest.encode(), tensor.dtype)
        dtype = "complex64" if tensor.dtype == "complex32" else tensor.dtype  # as NumPy has it
        return _sketch_of(self._recording.array(tensor), dtype)


def _sketch_of(values: np.ndarray, dtype: str) -> Sketch:
    """With the store's kind of digest, which a contiguous tensor has already."""
    raw = np.ascontiguousarray(values).reshape(-1).view(np.uint8)
    return sketch_of_parts(lambda: (raw,), len(raw), digest_of(raw).encode(), dtype)


def _has_values(tensor: Tensor) -> bool:
    return bool(tensor.size and tensor.kept and not tensor.blank and not tensor.untouched)
