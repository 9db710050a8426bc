"""Records each call that reaches torch's Python API, without changing what the program computes."""

import itertools
import sys
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from types import FrameType
from typing import Any

import torch
from msgspec.structs import replace
from torch.overrides import TorchFunctionMode

from golden.errors import Unsupported
from golden.model.labels import Label
from golden.model.records import Call, Outcome
from golden.ops.lookup import row_of
from golden.options import Filters
from golden.store.journal import Journal, JournalFull
from golden.support.privacy import scrub
from golden_recorder.capture.call import CallInProgress
from golden_recorder.capture.filters import CallFilter
from golden_recorder.capture.sites import THREAD_SCOPE, Sites
from golden_replay import compat
from golden_replay.bridge import functions
from golden_replay.bridge.modes import flags_of
from golden_replay.bridge.observe import failure, fill_uninitialised
from golden_replay.devices import Device, device_named, environment_of

RUNNING: "list[Capture]" = []  # at most one


def current_capture() -> "Capture | None":
    return RUNNING[-1] if RUNNING else None


class Capture(TorchFunctionMode):
    def __init__(self, journal: Journal, filters: Filters) -> None:
        self.filter = CallFilter(filters)
        self.before_exit: Callable[[], None] = lambda: None  # for a process that leaves through `os._exit`
        self._sites = Sites()
        self._names: dict[Any, str | None] = {}
        self._max_size = filters.max_size
        self.begin(journal)

    def begin(self, journal: Journal) -> None:
        """Start writing to a journal. A forked child does so again, since it inherits the mode."""
        self.journal = journal
        self.active = True
        self.owns_journal = True
        self.stopped: str | None = None  # why the recording is incomplete
        self.rerun: set[int] = set()  # cases that the engine completes afterwards
        self.threaded: list[int] = []  # cases whose order can change from run to run
        self._numbers = itertools.count()
        self._repeats: defaultdict[str, itertools.count[int]] = defaultdict(itertools.count)
        self._environments: dict[str, str] = {}
        self._notes: set[str] = set()
        self._bytes: Counter[str] = Counter()
        self._lock = threading.Lock()
        self._environment(device_named("cpu"))
        journal.limit = self._max_size

    def abandon(self) -> None:
        """Stop, and leave the journal to the process that began it."""
        self.active = self.owns_journal = False
        self.journal.close()

    def __torch_function__(self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if torch.compiler.is_compiling():
            return func(*args, **kwargs)
        frame = sys._getframe(1)
        # A pool's thread keeps the mode that it started under, and may serve a later capture.
        capture = self if self.active or not RUNNING else RUNNING[-1]
        if capture.active and (op := capture._name(func)):
            return capture.record(op, func, args, kwargs, frame)
        return self._sites.caller(frame)(func, args, kwargs)

    def wants(self, op: str) -> bool:
        return self.active and self.filter.is_open() and self.filter.admits_op(op)

    def record(self, op: str, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any], frame: FrameType) -> Any:
        """Make one call, and record it. The mode must be off the stack, as it is inside `__torch_function__`."""
        run = self._sites.caller(frame)
        call = self.guard(self._start, op, args, kwargs, frame) if self.wants(op) else None
        if call is None:
            result = run(func, args, kwargs)
            if row_of(op).uninitialised:  # its memory may flow into calls that are recorded
                self.guard(_fill_unrecorded, op, result)
            return result
        began = time.perf_counter()
        try:
            with call.device.watch() as untested:
                result = run(func, args, kwargs)
        except BaseException as error:
            self.guard(self._raised, call, error)
            raise
        call.skipped = call.skipped or "; ".join(untested)
        self.guard(self._returned, call, result, int((time.perf_counter() - began) * 1e6))
        return result

    def guard(self, work: Callable[..., Any], *args: Any) -> Any:
        """Do our own work where no mode sees it, and where it cannot fail the program."""
        if not self.active:
            return None
        try:
            with compat.DisableTorchFunction():
                return work(*args)
        except JournalFull as error:
            self.active, self.stopped = False, f"capture stopped because {error}"
            if largest := ", ".join(f"{op} ({size / 1e6:,.0f} MB)" for op, size in self._bytes.most_common(3)):
                self.stopped += f". The largest calls are {largest}; "
                self.stopped += "record less with --skip-op, --steps or --max-per-signature"
        except Unsupported as error:
            self.note(f"Some calls or gradients were not recorded: {_reason(error)}.")
        except Exception as error:  # what was lost is unknown, so the recording must not pass for a whole one
            self.stopped = self.stopped or scrub(f"capture failed on torch {torch.__version__} ({error!r:.200})")
        return None

    def note(self, text: str) -> None:
        if text not in self._notes:
            self._notes.add(text)
            self.guard(self.journal.note, text)

    def _name(self, func: Any) -> str | None:
        if func not in self._names:
            self._names[func] = functions.name_of(func)
        return self._names[func]

    def _environment(self, device: Device) -> str:
        if device.kind not in self._environments:
            found = environment_of(device)
            # What the program has set is in each call's modes, and may change again.
            defaults = {name: str(flag.default) for name, flag in flags_of(device.kind).items()}
            self._environments[device.kind] = self.journal.add_environment(replace(found, facts=found.facts | defaults))
        return self._environments[device.kind]

    def _start(self, op: str, args: tuple[Any, ...], kwargs: dict[str, Any], frame: FrameType) -> CallInProgress | None:
        if _is_traced():
            self.note("Calls under a tracer or a dispatch mode were not recorded.")
            return None
        if compat.in_forward_mode():
            self.note("Tangents of forward-mode differentiation were not recorded.")
        site = self._sites.locate(frame)
        if site is None or not self.filter.admits_module(site[1]):
            return None
        line, module = site
        origin = Call(op, source=line.source, code=line.code, module=module, rounds_like=functions.rounds_like(op))
        call = CallInProgress(origin, args, kwargs, self.journal)
        try:
            if not call.describe(self.filter):
                return None
        except JournalFull:
            self._count_bytes(call)
            raise
        except Exception as error:
            call.skipped = _reason(error)
        call.number, call.stem = next(self._numbers), f"{call.record.name}/{self._sites.scope(line, module)}"
        self.journal.start(call.number, call.record)
        return call

    def _raised(self, call: CallInProgress, error: BaseException) -> None:
        if not isinstance(error, Exception) or (call.skipped and not call.is_case(None)):
            return self.journal.drop(call.number)
        outcome = failure(error, call.device)
        if skipped := call.skipped or outcome.error:
            return self._finish(call, Outcome(skipped=skipped))
        self.rerun.add(call.number)  # to see whether it raises by itself
        self._finish(call, outcome)

    def _returned(self, call: CallInProgress, result: Any, micros: int) -> None:
        if not call.is_case(result):
            return self.journal.drop(call.number)
        if call.skipped:
            return self._finish(call, Outcome(skipped=call.skipped))
        try:
            outcome = call.outcome(result, micros)
        except JournalFull:
            self._count_bytes(call)
            raise
        except Exception as error:
            return self._finish(call, Outcome(skipped=_reason(error)))
        if call.needs_engine:
            self.rerun.add(call.number)
        self._finish(call, outcome)
        if call.tap:
            after = [
                outcome.tensors.get(Label.argument(index), before) for index, before in enumerate(call.record.tensors)
            ]
            call.tap.attach(call.number, call.tensors, after, call.results, self.journal, self.guard, self.rerun)

    def _finish(self, call: CallInProgress, outcome: Outcome) -> None:
        with self._lock:
            case_id = f"{call.stem}/{next(self._repeats[call.stem])}"
            environment = self._environment(call.device)
        if f"/{THREAD_SCOPE}" in call.stem:
            self.threaded.append(call.number)
        self.journal.finish(call.number, case_id, replace(outcome, environment=environment))
        self._count_bytes(call)

    def _count_bytes(self, call: CallInProgress) -> None:
        self._bytes[call.record.op] += self.journal.size - call.bytes_before


def _is_traced() -> bool:
    return bool(compat.count_dispatch_modes() or compat.jit_tracing_state() or compat.dynamo_tracing_context())


def _fill_unrecorded(op: str, result: Any) -> None:
    if type(result) is torch.Tensor and not result.is_meta and not _is_traced():
        fill_uninitialised(Call(op), result, ())


def _reason(error: Exception) -> str:
    return scrub(str(error) if isinstance(error, Unsupported) else f"it could not be stored ({error!r:.200})")
