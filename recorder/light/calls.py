"""One call of an op, from its arguments to its event."""

from typing import Any

import torch
import xxhash

from golden.model.events import PICKED, Draw, Event, Role
from golden.model.records import Call
from golden.ops.drift import Handling
from golden.ops.lookup import argument
from golden_recorder.capture.compiled import GRAPH, GraphRun
from golden_recorder.capture.zeros import zero
from golden_recorder.light.backward import Sources
from golden_recorder.light.log import Log
from golden_recorder.light.operands import Labelled, tensors_of
from golden_replay import compat
from golden_replay.bridge.snapshot import DTYPE_NAMES, memory
from golden_replay.devices import device_named

Args = tuple[Any, ...]
Kwargs = dict[str, Any]


class Generator:
    """The generator that a call on these tensors would draw from, as it is before the call."""

    def __init__(self, tensors: Labelled, kwargs: Kwargs) -> None:
        self._given = kwargs.get("generator")
        first = next(iter(tensors.values()), None)
        self._place = str(kwargs.get("device") or (first.device if first is not None else compat.default_device()))
        self._before = self._state()

    def _state(self) -> str:
        if isinstance(self._given, compat.Generator):
            state = self._given.get_state()
        else:
            is_accelerator = self._place[:1].islower() and not self._place.startswith(("cpu", "meta"))
            own = device_named(self._place).generator_state() if is_accelerator else None
            state = torch.default_generator.get_state() if own is None else own
        return xxhash.xxh3_64_hexdigest(memory(state.data_ptr(), state.nbytes))

    def draw(self) -> Draw | None:
        """None if nothing has been drawn since."""
        if self._state() == self._before:
            return None
        generator = self._given if isinstance(self._given, compat.Generator) else torch.default_generator
        return Draw(str(generator.initial_seed()), self._before)


def written_among(tensors: Labelled, handling: Handling, kwargs: Kwargs) -> Labelled:
    """The arguments that an op is meant to write, or may write where nothing is known of it."""
    if handling.writes_all:
        return tensors
    if isinstance(run := kwargs.get(GRAPH), GraphRun):
        return tensors if run.graph.may_write else {}
    if handling.is_foreign:
        return {label: tensor for label, tensor in tensors.items() if not isinstance(tensor, torch.nn.Parameter)}
    writes = ("0", "input") if kwargs.get("inplace") is True else handling.writes
    if len(writes) == 1 and "out" not in kwargs:
        return {}
    return {label: tensor for label, tensor in tensors.items() if label.partition(".")[0] in writes}


def clear_allocation(result: Any) -> None:
    """Give new memory the same values in every run."""
    if type(result) is torch.Tensor and result.layout is torch.strided:
        zero(result.untyped_storage())


def is_view_of(result: Any, tensors: Labelled) -> bool:
    """Whether an op that may copy has returned the memory of an argument."""
    if not (isinstance(result, torch.Tensor) and compat.has_storage(result)):
        return False
    first = next(iter(tensors.values()), None)
    return first is not None and compat.has_storage(first) and result.untyped_storage() is first.untyped_storage()


def narrowed_to(result: Any, tensors: Labelled) -> str:
    """The dtype of a cast's result, if it has fewer bits than the floats that it was given."""
    first = next(iter(tensors.values()), None)
    if first is None or not isinstance(result, torch.Tensor) or not first.is_floating_point():
        return ""
    is_narrower = result.itemsize < first.itemsize or not result.is_floating_point()
    return DTYPE_NAMES.get(result.dtype, "") if is_narrower else ""


class OpCall:
    def __init__(
        self, event: Event[Any], handling: Handling, tensors: Labelled, kwargs: Kwargs, log: Log, since: int
    ) -> None:
        """`since` is when the module round it began."""
        self._event, self._handling, self._tensors, self._log, self._since = event, handling, tensors, log, since
        self._written = written_among(tensors, handling, kwargs)
        self._generator = Generator(tensors, kwargs) if handling.may_draw else None
        self._sources = Sources(tensors) if torch.is_grad_enabled() else None
        self._reads_late = handling.may_be_view and not self._written  # a view's argument need not be read
        if not self._reads_late:
            self._read()

    def _read(self) -> None:
        tensors = self._tensors
        if self._written or not self._handling.reads_first:
            unread = ("out",) if self._handling.reads_first else ("out", "0")
            tensors = {label: each for label, each in tensors.items() if label.partition(".")[0] not in unread}
        self._log.read(tensors, self._event, self._since)

    def returned(self, result: Any, args: Args, kwargs: Kwargs) -> None:
        event, log, handling = self._event, self._log, self._handling
        if self._reads_late:
            if is_view_of(result, self._tensors):
                return
            self._read()
        results = tensors_of(result)
        if self._written:
            returned = set(map(id, results.values()))
            results |= {f"arg.{label}": each for label, each in self._written.items() if id(each) not in returned}
        if handling.receives and result is not None and not handling.waits:  # it is still under way
            for tensor in self._written.values():
                log.sketcher.forget(tensor)
            results = {}
        lasting = {id(each) for each in self._written.values() if log.sketcher.is_older(each, self._since)}
        log.read_anew(results, event)
        for label in event.outputs if lasting and not handling.is_foreign else ():
            if id(results[label]) in lasting and results[label].dim() > 1:  # batch norm's statistics are buffers
                event.outputs[label].role = Role.KEPT
        if not event.outputs and not handling.receives:
            return
        if handling.chooses:
            self._add_picked(results, Call(event.op, args, kwargs))
        event.draw = self._generator.draw() if self._generator else None
        event.rounds_to = narrowed_to(result, self._tensors) if handling.may_cast else ""
        event.number = log.next_number(handling.name, event.place)
        log.add(event)
        if self._sources and self._sources.edges:
            self._sources.watch(results, log, event)

    def _add_picked(self, results: Labelled, call: Call) -> None:
        """Right choices from scores that differ a little have nearly the same scores."""
        scores = next(iter(self._tensors.values()), None)
        indices = next((tensor for tensor in results.values() if tensor.dtype is torch.int64), None)
        if scores is None or indices is None or not scores.is_floating_point() or not scores.dim():
            return
        dim = argument(call, "dim")
        if not isinstance(dim, int):
            scores, indices = (scores.reshape(-1), indices.reshape(1)) if indices.numel() == 1 else (scores, indices)
            dim = -1
        indices = indices.unsqueeze(dim) if indices.dim() < scores.dim() else indices
        picked = scores.detach().gather(dim, indices.clamp(0, scores.shape[dim] - 1))
        picked = picked.sort(dim).values if argument(call, "sorted") is False else picked
        if slot := self._log.slot(self._log.sketcher.read, picked, self._event):
            slot.role, self._event.outputs[PICKED] = Role.MADE, slot
