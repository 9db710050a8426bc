"""Gathers a process's events, and writes them to its journal in batches."""

import threading
from collections import Counter
from collections.abc import Callable
from typing import Any

import torch

from golden.errors import Unsupported
from golden.model.events import Event, Slot
from golden.model.records import Call
from golden.store.light import BATCH_OP, packed
from golden_recorder.capture.mode import Capture
from golden_recorder.light.operands import Labelled
from golden_recorder.light.sketcher import Sketcher, settled
from golden_replay.bridge.modes import current_modes

_MOST_EVENTS = 2048  # in one batch. A kill loses no more than these, and never a finished step.


class Log:
    def __init__(self, capture: Capture) -> None:
        self._capture, self._ledger = capture, capture.ledger
        self.sketcher = Sketcher(self._ledger.journal.note, self._use_device)
        self._events: list[Event[Any]] = []
        self._step = capture.filter.step
        self._device = "cpu"
        self._counts: Counter[tuple[str, str]] = Counter()
        self._loss_scale: Slot[Any] | None = None  # of the backward pass that is under way
        self._scaled: list[tuple[Event[Any], Slot[Any]]] = []
        self._lock = threading.RLock()  # an accelerator's backward pass has a thread of its own

    def guard(self, work: Callable[..., Any], *args: Any) -> Any:
        """`Capture.guard`, until a forked child begins a journal of its own."""
        return self._capture.guard(work, *args) if self._capture.ledger is self._ledger else None

    def _use_device(self, kind: str) -> None:
        self._device = kind

    def next_number(self, name: str, place: str) -> int:
        self._counts[name, place] += 1
        return self._counts[name, place] - 1

    def slot(self, read: Callable[..., Any], tensor: torch.Tensor, event: Event[Any], *args: Any) -> Slot[Any] | None:
        """What `read` gives. A tensor that has no sketch leaves a skipped case."""
        try:
            return read(tensor, *args)
        except Unsupported as error:
            call = Call(event.op, source=event.source, code=event.code, module=event.module, step=self._step)
            self._ledger.skip(call, f"{event.name}/{event.place}/unsketched", str(error))
            return None

    def read(self, tensors: Labelled, event: Event[Any], since: int) -> None:
        """Make these the event's inputs."""
        for label, tensor in tensors.items():
            if slot := self.slot(self.sketcher.read, tensor, event, since):
                event.inputs[label] = slot

    def read_anew(self, tensors: Labelled, event: Event[Any]) -> None:
        """Make these the event's outputs."""
        for label, tensor in tensors.items():
            if slot := self.slot(self.sketcher.read_anew, tensor, event):
                event.outputs[label] = slot

    def undo_scaling(self, scaled: torch.Tensor, scale: torch.Tensor) -> None:
        """Take a loss's scale out of the gradients that follow from it, since another run may have another or none."""
        if scaled.grad_fn:
            slot = self.sketcher.read_anew(scale)
            scaled.grad_fn.register_prehook(lambda _: setattr(self, "_loss_scale", slot))

    def add(self, event: Event[Any]) -> None:
        with self._lock:
            self._events.append(event)
            if not event.is_backward:
                self._loss_scale = None
            elif self._loss_scale:
                self._scaled.append((event, self._loss_scale))
            if len(self._events) >= _MOST_EVENTS:
                self.flush()

    def flush(self) -> None:
        """Write the events so far. Those that follow belong to the step that the program is in now."""
        with self._lock:
            events, step, self._events, self._step = self._events, self._step, [], self._capture.filter.step
            if events:
                self.sketcher.fetch()
                while self._scaled:
                    _unscale(*self._scaled.pop())
                outcome = packed(events, settled, self._ledger.journal)
                number = self._ledger.start(Call(BATCH_OP, modes=current_modes(self._device), step=step))
                self._ledger.finish(number, "batch", outcome, self._device)


def _unscale(event: Event[Any], scale: Slot[Any]) -> None:
    for slot in (*event.inputs.values(), *event.outputs.values()):
        slot.sketch = settled(slot.sketch).over(settled(scale.sketch).norm or 1)
