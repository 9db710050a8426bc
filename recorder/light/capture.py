"""Capture that keeps sketches. It shares the mode and the patches with whole capture, and makes no cases."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from types import FrameType
from typing import Any

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook

from golden.model.events import Event, Kind
from golden.ops.drift import Handling, handling_of
from golden.ops.unrecorded import COMPILE_OP, LOADER_OP, SCRIPT_OP
from golden.store.journal import Journal
from golden_recorder.capture.mode import Capture, has_no_values, is_traced
from golden_recorder.capture.module_calls import calling_modules_through
from golden_recorder.capture.sites import Site
from golden_recorder.light.calls import (
    Args,
    Generator,
    Kwargs,
    OpCall,
    clear_allocation,
    narrowed_to,
    written_among,
)
from golden_recorder.light.log import Log
from golden_recorder.light.modules import Frame, Modules
from golden_recorder.light.operands import tensors_among, tensors_of
from golden_replay import compat

_JUDGED_FROM_OUTSIDE = (COMPILE_OP, SCRIPT_OP, LOADER_OP)  # by what comes out of them


class LightCapture(Capture):
    def begin(self, journal: Journal) -> None:
        super().begin(journal)
        self._log = Log(self)
        self._modules = Modules(self, self._log)
        self.filter.on_step = self._on_step

    def _on_step(self) -> None:
        """A compiled optimizer comes here too, and dynamo would warn of what it cannot trace."""
        guard = torch.compiler.disable(self.guard) if torch.compiler.is_compiling() else self.guard
        guard(self._begin_step)

    def _begin_step(self) -> None:
        self._modules.begin_step()
        self._log.flush()

    @contextmanager
    def watching(self) -> Iterator[None]:
        """See modules and optimizers too. At the end, write what is left."""
        with ExitStack() as stack:
            stack.callback(lambda: self.guard(self._log.flush))
            stack.enter_context(calling_modules_through(lambda *call: self._modules.call(*call)))
            stack.enter_context(register_optimizer_step_pre_hook(self._before_update))
            stack.enter_context(register_optimizer_step_post_hook(self._after_update))
            yield

    def _before_update(self, optimizer: torch.optim.Optimizer, *_: Any) -> None:
        if not torch.compiler.is_compiling():
            self.guard(self._modules.before_update, optimizer)

    def _after_update(self, optimizer: torch.optim.Optimizer, *_: Any) -> None:
        if not torch.compiler.is_compiling():
            self.guard(self._modules.after_update, optimizer)

    def record(self, op: str, func: Any, args: Args, kwargs: Kwargs, frame: FrameType) -> Any:
        handling, run = handling_of(op), self.sites.caller(frame)
        if handling.is_view or has_no_values():
            return run(func, args, kwargs)
        if handling.allocates:
            result = run(func, args, kwargs)
            if kwargs.get("out") is None and not is_traced():
                self.guard(clear_allocation, result)
            return result
        finish = self.guard(self._begin, op, handling, args, kwargs, frame)
        result = run(func, args, kwargs)
        if finish:
            self.guard(finish, result, args, kwargs)
        return result

    def record_kernel(self, func: Any, args: Args, kwargs: Kwargs, frame: FrameType) -> Any:
        op, _ = self._identities.get(func) or self._identify(func, frame)
        return func(*args, **kwargs) if op is None or func.is_view else self.record(op, func, args, kwargs, frame)

    def record_own(self, op: str, func: Any, args: Args, site: Site) -> Any:
        return func(*args)

    def skip(self, op: str, frame: FrameType | None, reason: str) -> None:
        if op not in _JUDGED_FROM_OUTSIDE:
            super().skip(op, frame, reason)

    def _begin(self, op: str, handling: Handling, args: Args, kwargs: Kwargs, stack: FrameType) -> Any:
        """What to call with the result and the arguments, if anything."""
        frame, tensors = self._modules.frame, tensors_among(args, kwargs)
        is_watched = frame.is_admitted and self.filter.is_open() and compat.backward_pass_id() == -1
        if frame.module is None and _is_in_scaler(stack):  # its work is judged in the gradients that an optimizer takes
            if handling.name == "mul" and tensors["0"].requires_grad and self.filter.is_open():
                return lambda result, *_: self._log.undo_scaling(result, tensors["1"])
            is_watched = False
        if is_watched and is_traced():
            self.skip(op, stack, "it ran under a tracer or a dispatch mode")
            is_watched = False
        hides_modules = op == COMPILE_OP and frame.module is None
        is_needed = handling.chooses or handling.receives or hides_modules or not self.filters.modules_only
        is_kept = is_watched and self.filter.admits_op(op) and is_needed
        if is_kept and (event := self._event(op, frame, stack)):
            return OpCall(event, handling, tensors, kwargs, self._log, frame.began).returned
        for tensor in written_among(tensors, handling, kwargs).values():
            self._log.sketcher.forget(tensor)
        if not is_watched or not (handling.is_notable or handling.may_draw or handling.may_cast):
            return None
        generator = Generator(tensors, kwargs) if handling.may_draw else None

        def mention(result: Any, *_: Any) -> None:
            """The diff must know that such an op ran, to allow for what it does to drift."""
            draw = generator.draw() if generator else None
            dtype = narrowed_to(result, tensors) if handling.may_cast else ""
            is_notable = handling.is_notable and any(tensor.is_floating_point() for tensor in tensors.values())
            if handling.only_kinks:
                is_notable = any(tensor.requires_grad for tensor in tensors_of(result).values())
            if (draw or dtype or is_notable) and (event := self._event(op, frame, stack)):
                event.draw, event.rounds_to = draw, dtype
                event.number = self._log.next_number(handling.name, event.place)
                self._log.add(event)

        return mention

    def _event(self, op: str, frame: Frame, stack: FrameType) -> Event[Any] | None:
        if (line := self.sites.nearest_line(stack)) is None:
            return None
        place = frame.path or self.sites.place(line, "")
        return Event(Kind.OP, op, place, 0, frame.path, frame.outer_call, line.source, line.code, {}, {})


def _is_in_scaler(stack: FrameType) -> bool:
    """Whether it is torch's `GradScaler`, or one of those that FSDP and torch_npu derive from it."""
    module = str(stack.f_globals.get("__name__"))
    return module.endswith("grad_scaler") and module.startswith(("torch.", "torch_npu."))
