"""The events of modules and optimizers, which say where each op ran and are where a light diff judges.

An outermost module has the gradients and written buffers of all those inside it, since another run may have compiled
any part of it.
"""

import sys
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.fx import GraphModule
from torch.nn import Module
from torch.nn.parallel import DistributedDataParallel
from torch.nn.parameter import is_lazy

from golden.model.events import Event, Kind, Role, Slot
from golden_recorder.capture.mode import Capture, is_traced
from golden_recorder.capture.mode_stack import without_capture
from golden_recorder.capture.module_paths import ModulePaths
from golden_recorder.capture.sites import NO_LINE
from golden_recorder.capture.transforms import is_transforming
from golden_recorder.light.backward import Sources
from golden_recorder.light.calls import Args, Generator, Kwargs
from golden_recorder.light.log import Log
from golden_recorder.light.operands import Labelled, tensors_among, tensors_of
from golden_replay import compat
from golden_replay.bridge.snapshot import DTYPE_NAMES


@dataclass(slots=True)
class Frame:
    """A module that is running."""

    module: Module | None
    path: str = ""
    began: int = -1  # on the sketcher's clock
    outer_call: int = 0
    is_admitted: bool = False  # by the filter of modules
    has_called: bool = False  # another module
    event: Event[Any] | None = None  # if it is recorded
    sources: Sources | None = None
    generator: Generator | None = None
    buffers: dict[str, Any] = field(default_factory=dict)  # their sketches before the call


class _Stack(threading.local):
    def __init__(self, *, is_admitted: bool) -> None:
        self.frames = [Frame(None, is_admitted=is_admitted)]


class Modules:
    def __init__(self, capture: Capture, log: Log) -> None:
        self._capture, self._log = capture, log
        self._stack = _Stack(is_admitted=capture.filter.admits_module(""))
        self._paths = ModulePaths()
        self._outer_calls: Counter[str] = Counter()
        self._without_graph: dict[int, Event[Any]] = {}  # by module, for a reentrant checkpoint to run again
        self._update: Frame | None = None

    @property
    def frame(self) -> Frame:
        """What an op runs in now."""
        frames = self._stack.frames
        if self._update and len(frames) == 1 and not torch.is_grad_enabled():  # a closure turns gradients on
            return self._update
        return frames[-1]

    def begin_step(self) -> None:
        self._outer_calls.clear()
        self._without_graph.clear()

    def call(self, original: Callable[..., Any], module: Module, args: Args, kwargs: Kwargs) -> Any:
        frames, guard = self._stack.frames, self._log.guard
        is_wrapper = isinstance(module, DistributedDataParallel)  # so that a run without it has the same paths
        is_backends = isinstance(module, GraphModule) and self._capture not in compat.function_modes()
        frame = None if is_wrapper or is_backends else guard(self._enter, module, args, kwargs, sys._getframe())
        if frame is None:
            return original(module, *args, **kwargs)
        frames.append(frame)
        try:
            if compat.is_compiled(module):
                with without_capture():
                    result = original(module, *args, **kwargs)
            else:
                result = original(module, *args, **kwargs)
        finally:
            frames.pop()
        if frame.event:
            guard(self._leave, frame, result)
        return result

    def _enter(self, module: Module, args: Args, kwargs: Kwargs, stack: Any) -> Frame | None:
        frames, log, filters = self._stack.frames, self._log, self._capture.filter
        caller = frames[-1]
        if is_traced() or is_transforming() or (caller.module is not None and compat.is_compiled(caller.module)):
            return None
        caller.has_called = True
        if compat.backward_pass_id() != -1:
            return self._enter_again(module, args, kwargs)
        path = self._paths.path([*(frame.module for frame in frames if frame.module is not None), module])
        log.sketcher.clock += 1
        frame = Frame(module, path, log.sketcher.clock, caller.outer_call, filters.admits_module(path))
        if not filters.is_open():
            return frame
        if caller.module is None:
            frame.outer_call = self._outer_calls[path]
            self._outer_calls[path] += 1
        if not frame.is_admitted:
            return frame
        line = self._capture.sites.nearest_line(stack) or NO_LINE
        call = path, log.next_number("module", path), caller.path, frame.outer_call, line.source, line.code
        event = frame.event = Event(Kind.ENTER, type(compat.uncompiled(module)).__name__, *call, {}, {})
        event.is_opaque = compat.is_compiled(module)
        given, weights = tensors_among(args, kwargs), _weights(module, is_deep=event.is_opaque)
        if caller.module is None:  # the program may have refilled them through NumPy or a kernel of its own
            for tensor in given.values():
                log.sketcher.forget(tensor)
        log.read(given, event, caller.began)
        self._read_weights(weights, event)
        frame.buffers = {label: slot.sketch for label, slot in self._buffers_of(frame)}
        event.rounds_to = _autocast_dtype(given | weights)
        log.add(event)
        if event.is_opaque:
            frame.generator = Generator(given, {})
        if torch.is_grad_enabled():
            frame.sources = Sources(given | (_weights(module, is_deep=True) if caller.module is None else weights))
        else:
            self._without_graph[id(module)] = event
        return frame

    def _enter_again(self, module: Module, args: Args, kwargs: Kwargs) -> Frame:
        """A reentrant checkpoint makes its graph only now, and the gradients belong to the first call."""
        frame = Frame(module, event=self._without_graph.get(id(module)))
        if frame.event:
            is_deep = frame.event.is_opaque or self._stack.frames[-1].module is None
            frame.sources = Sources(tensors_among(args, kwargs) | _weights(module, is_deep=is_deep))
        return frame

    def _read_weights(self, weights: Labelled, event: Event[Any]) -> None:
        self._log.read(weights, event, -1)
        for label in weights.keys() & event.inputs.keys():
            event.inputs[label].role = Role.WEIGHT

    def _leave(self, frame: Frame, result: Any) -> None:
        assert frame.event and frame.module is not None
        event, results = frame.event.sequel(), tensors_of(result)
        # A module that calls no other may use their weights itself, as torch's attention does.
        borrowed = {} if frame.has_called or frame.event.is_opaque else _borrowed(frame.module)
        if frame.path:
            self._read_weights(borrowed, event)
            self._log.read_anew(results, event)
            self._add_written(frame, event)
            event.draw = frame.generator.draw() if frame.generator else None
            self._log.add(event)
        if frame.sources:
            frame.sources.add(borrowed)
            if frame.sources.edges:
                frame.sources.watch(results, self._log, event)

    def _add_written(self, frame: Frame, event: Event[Any]) -> None:
        """Make results of the buffers that the call has changed, such as batch norm's statistics."""
        for label, slot in self._buffers_of(frame):
            if slot.sketch is not frame.buffers.get(label):
                slot.role, event.outputs[label] = Role.WEIGHT, slot

    def _buffers_of(self, frame: Frame) -> Iterator[tuple[str, Slot[Any]]]:
        assert frame.event and frame.module is not None
        is_deep, module = frame.event.is_opaque or not frame.event.caller, compat.uncompiled(frame.module)
        named = module.named_buffers() if is_deep else compat.own_buffers(module).items()
        for label, buffer in _labelled(named).items():
            if slot := self._log.slot(self._log.sketcher.read, buffer, frame.event):
                yield label, slot

    def before_update(self, optimizer: torch.optim.Optimizer) -> None:
        """A step is one call. Its ops would cost several passes over all weights, and differ between its forms."""
        name, filters = type(optimizer).__name__, self._capture.filter
        frame = self._update = Frame(None)  # which admits no op
        if filters.admits_module(name) and filters.is_open():
            line = self._capture.sites.nearest_line(sys._getframe()) or NO_LINE
            number = self._log.next_number("optimizer", name)
            frame.event = Event(Kind.UPDATE, name, name, number, "", 0, line.source, line.code, {}, {})
            self._log.read(_trained(optimizer), frame.event, -1)

    def after_update(self, optimizer: torch.optim.Optimizer) -> None:
        frame, self._update = self._update, None
        weights = _trained(optimizer)
        if frame is None or frame.event is None:
            for weight in weights.values():
                self._log.sketcher.forget(weight)
            return
        gradients = {f"grad.{label}": weight.grad for label, weight in weights.items() if weight.grad is not None}
        self._log.read(gradients, frame.event, -1)
        self._log.read_anew(weights, frame.event)
        self._log.add(frame.event)


def _labelled(named: Iterable[tuple[str, torch.Tensor | None]]) -> Labelled:
    """Under labels that no argument has, and that are the same with and without `torch.compile`."""
    return {
        f".{name}".replace("._orig_mod", ""): each for name, each in named if each is not None and not is_lazy(each)
    }


def _weights(module: Module, *, is_deep: bool) -> Labelled:
    """Its parameters and buffers."""
    inner = compat.uncompiled(module)
    return _labelled((*inner.named_parameters(), *inner.named_buffers()) if is_deep else compat.own_tensors(inner))


def _borrowed(module: Module) -> Labelled:
    if not compat.has_children(module):
        return {}
    return _labelled((name, weight) for name, weight in module.named_parameters() if "." in name)


def _trained(optimizer: torch.optim.Optimizer) -> Labelled:
    weights = (weight for group in optimizer.param_groups for weight in group["params"])
    return {str(number): weight for number, weight in enumerate(weights) if weight.requires_grad}


def _autocast_dtype(tensors: Labelled) -> str:
    if not compat.is_any_autocast_enabled():
        return ""
    kind = next((tensor.device.type for tensor in tensors.values()), "cpu")
    is_on = torch.amp.is_autocast_available(kind) and torch.is_autocast_enabled(kind)
    return DTYPE_NAMES[torch.get_autocast_dtype(kind)] if is_on else ""
