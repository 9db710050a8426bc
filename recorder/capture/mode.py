"""Records each call that reaches torch's Python API, without changing what the program computes."""

import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from golden.errors import Unsupported
from golden.model.records import Call
from golden.options import Filters
from golden.store.journal import Journal, JournalFull
from golden.support.privacy import scrub
from golden_recorder.capture import signatures, threads, transforms, unwritten
from golden_recorder.capture.call import CallInProgress
from golden_recorder.capture.compiled import GRAPH, GraphRun
from golden_recorder.capture.filters import CallFilter
from golden_recorder.capture.ledger import Ledger
from golden_recorder.capture.repeats import Repeat
from golden_recorder.capture.sites import Site, Sites
from golden_recorder.capture.zeros import with_zeroed_allocations
from golden_replay import compat
from golden_replay.bridge import functions
from golden_replay.bridge.observe import may_leave_unwritten
from golden_replay.bridge.values import Encoder
from golden_replay.compat_compiler import running_seconds

Args = tuple[Any, ...]
Kwargs = dict[str, Any]
Started = CallInProgress | Repeat | None

RUNNING: "list[Capture]" = []  # at most one


def current_capture() -> "Capture | None":
    return RUNNING[-1] if RUNNING else None


class Capture(TorchFunctionMode):
    def __init__(self, journal: Journal, filters: Filters) -> None:
        self.before_exit: Callable[[], None] = lambda: None  # for a process that leaves through `os._exit`
        self.on_lost_call: Callable[[], None] = lambda: None  # for a forked child that does not record
        self._identities: dict[Any, tuple[str | None, Any]] = {}
        self.configure(filters)
        self.begin(journal)
        functions.remember_originals()

    def configure(self, filters: Filters) -> None:
        self.filters, self.filter, self.sites = filters, CallFilter(filters), Sites()

    def begin(self, journal: Journal) -> None:
        """Start writing to a journal. A forked child does so again, since it inherits the mode."""
        self.ledger = Ledger(journal, self.filters)
        self.active = True
        self.is_abandoned = False
        self.exit_status: int | None = None  # the last that this process asked to end with
        self.stopped: str | None = None  # why the recording is incomplete

    def abandon(self) -> None:
        """Stop, and leave the journal to another process."""
        self.active, self.is_abandoned = False, True
        self.ledger.journal.close()

    def __torch_function__(self, func: Any, types: Any, args: Args = (), kwargs: Any = None) -> Any:
        if torch.compiler.is_compiling():
            return func(*args, **(kwargs or {}))
        compiler = compat.set_frame_compiler(None)  # between a program's graphs, dynamo would compile what follows
        try:
            return self._see(func, args, kwargs or {}, sys._getframe(1))
        finally:
            compat.set_frame_compiler(compiler)

    def _see(self, func: Any, args: Args, kwargs: Kwargs, frame: FrameType) -> Any:
        # A pool's thread keeps the mode that it started under, and may serve a later capture.
        capture = self if self.active or not RUNNING else RUNNING[-1]
        op, func = capture._identities.get(func) or capture._identify(func, frame)
        if op is None:
            return self.sites.caller(frame)(func, args, kwargs)
        if not capture.active:
            capture._pass_by(op)
            return self.sites.caller(frame)(func, args, kwargs)
        if transforms.is_transforming() or transforms.is_recording_kernels():
            with transforms.recording_kernels(capture.record_kernel):
                return self.sites.caller(frame)(func, args, kwargs)
        return capture.record(op, func, args, kwargs, frame)

    def _identify(self, func: Any, frame: FrameType) -> tuple[str | None, Any]:
        """The op that the mode was given, if it is one, and the function to call for it."""
        op = functions.name_of(func)
        to_call = functions.original(op, func, frame) if op else func
        if op and not Call(op).is_torch_op:  # another library's op may leave a part of its result unwritten
            to_call = with_zeroed_allocations(to_call)
        identity = self._identities[func] = op, to_call
        return identity

    def _pass_by(self, op: str) -> None:
        if self.is_abandoned and self.filter.is_open() and self.filter.admits_op(op):
            self.on_lost_call()
        threads.wait_while_held()

    def wants(self, op: str) -> bool:
        return self.active and self.filter.is_open() and self.filter.admits_op(op)

    def record(self, op: str, func: Any, args: Args, kwargs: Kwargs, frame: FrameType) -> Any:
        """Make one call, and record it. The mode must be off the stack, as it is inside `__torch_function__`."""
        if repeat := self._as_repeat(op, args, kwargs):
            result = self._make(repeat, op, func, args, kwargs, self.sites.caller(frame))
            self.guard(self._watch_repeat, frame, op, args, kwargs, result)
            return result
        call = self.guard(self._start_at, frame, op, args, kwargs) if self.wants(op) else None
        return self._make(call, op, func, args, kwargs, self.sites.caller(frame))

    def _as_repeat(self, op: str, args: Args, kwargs: Kwargs) -> Repeat | None:
        """None unless there are enough calls like this one. A call that a filter leaves out is no repeat."""
        if not (self.ledger.limits_repeats and self.wants(op)) or is_traced():
            return None
        if self.filters.modules and not self.guard(self.admitted_site, sys._getframe()):
            return None
        return self.guard(lambda: self.ledger.repeats.as_repeat(signatures.of_arguments(op, args, kwargs)))

    def _watch_repeat(self, frame: FrameType, op: str, args: Args, kwargs: Kwargs, result: Any) -> None:
        """Count a repeat. A check records it after all, where it has made a NaN or inf."""
        run = kwargs.get(GRAPH)
        has_inputs = not (isinstance(run, GraphRun) and run.graph.may_write)
        is_wanted = (
            has_inputs
            and self.ledger.nonfinite
            and self.ledger.nonfinite.is_first_to_make_one(op, args, kwargs, result)
        )
        if is_wanted and (site := self.admitted_site(frame)):
            call = CallInProgress(op, site, args, kwargs, self.ledger)
            if call.start():
                call.go_without_tap()
                return call.returned(result, 0, self.guard)
        self.ledger.repeats.count += 1

    def record_kernel(self, func: Any, args: Args, kwargs: Kwargs, frame: FrameType) -> Any:
        """Make and record a call that has reached the dispatcher, and so has left autograd behind."""
        op, _ = self._identities.get(func) or self._identify(func, frame)
        if op is None or (func.is_view and not functions.is_known(op)):  # such a view takes its strides unchecked
            return func(*args, **kwargs)
        call = self.guard(self._start_at, frame, op, args, kwargs) if self.wants(op) else None
        if isinstance(call, CallInProgress):
            call.go_without_tap()
        return self._make(call, op, func, args, kwargs, self.sites.caller(frame))

    def record_own(self, op: str, func: Any, args: Args, site: Site) -> Any:
        """Make and record a call that stands for one which the program makes out of sight."""
        call = self._start(site, op, args, {}) if self.wants(op) else None
        return self._make(call, op, func, args, {}, self.sites.caller(sys._getframe()))

    def skip(self, op: str, frame: FrameType | None, reason: str) -> None:
        """Add a case for arithmetic that runs here and cannot be recorded, unless the filters leave it out."""
        if self.wants(op) and (site := self.guard(self.admitted_site, frame)):
            call = site.call(op)
            self.guard(self.ledger.skip, call, f"{call.name}/{site.place}", reason)

    def admitted_site(self, frame: FrameType | None) -> Site | None:
        site = self.sites.locate(frame)
        return site._replace(step=self.filter.step) if site and self.filter.admits_module(site.module) else None

    def guard(self, work: Callable[..., Any], *args: Any) -> Any:
        """Do our own work where no mode sees it, and where it cannot fail the program."""
        if not self.active:
            return None
        compiler = compat.set_frame_compiler(None)
        try:
            with compat.DisableTorchFunction():
                return work(*args)
        except JournalFull as error:
            self.active, self.stopped = False, f"capture stopped because {error}"
            if largest := ", ".join(f"{op} ({size / 1e6:,.0f} MB)" for op, size in self.ledger.largest_ops()):
                self.stopped += f". The largest calls are {largest}; "
                self.stopped += "record less with --skip-op, --steps or --max-per-signature"
        except Exception as error:  # what was lost is unknown, so the recording must not pass for a whole one
            self.stopped = self.stopped or scrub(f"capture failed on torch {torch.__version__} ({error!r:.200})")
        finally:
            compat.set_frame_compiler(compiler)
        return None

    def _start_at(self, frame: FrameType, op: str, args: Args, kwargs: Kwargs) -> Started:
        if is_traced():
            if not has_no_values():
                self.skip(op, frame, "it ran under a tracer or a dispatch mode")
            return None
        site = self.admitted_site(frame)
        return self._start(site, op, args, kwargs) if site else None

    def _start(self, site: Site, op: str, args: Args, kwargs: Kwargs) -> Started:
        call = CallInProgress(op, site, args, kwargs, self.ledger)
        if self.ledger.limits_repeats:
            place = self.ledger.repeats.admit(signatures.of_arguments(op, args, kwargs))
            if isinstance(place, Repeat):
                return place
            call.place = place
        return call if call.start() else None

    def _make(self, call: Started, op: str, func: Any, args: Args, kwargs: Kwargs, run: Any) -> Any:
        if isinstance(call, Repeat):
            result = self._make(None, op, func, args, kwargs, run)
            if torch.is_grad_enabled():
                self.guard(self.ledger.repeat_gradients.watch, call.signature, args, result)
            return result
        if call is None:
            if not may_leave_unwritten(op) or has_no_values():
                return run(func, args, kwargs)
            known_bytes = self.guard(unwritten.bytes_before, op, args)
            result = run(func, args, kwargs)
            self.guard(_cover_unrecorded, op, args, kwargs, result, known_bytes)
            return result
        began = running_seconds(call.record)
        try:
            with call.device.watch() as untested:
                result = run(func, args, kwargs)
        except BaseException as error:
            self.guard(call.raised, error)
            raise
        call.skipped = call.skipped or "; ".join(untested)
        self.guard(call.returned, result, max(int((running_seconds(call.record) - began) * 1e6), 0), self.guard)
        return result


def is_traced() -> bool:
    return bool(compat.count_dispatch_modes() or compat.jit_tracing_state() or compat.dynamo_tracing_context())


def has_no_values() -> bool:
    """Whether a compiler or an exporter is tracing with fake tensors, so that nothing is computed."""
    return bool(compat.dynamo_tracing_context() or compat.fake_mode())


def _cover_unrecorded(op: str, args: Args, kwargs: Kwargs, result: Any, known_bytes: int | None) -> None:
    if type(result) not in (torch.Tensor, torch.nn.Parameter) or result.is_meta:
        return
    try:
        encode = Encoder()
        call = Call(op, tuple(map(encode, args)), {name: None for name, value in kwargs.items() if value is not None})
    except Unsupported:  # so they are not sizes
        return
    unwritten.cover_unrecorded(call, result, known_bytes, traced=is_traced())
