"""Records each call that reaches torch's Python API, without changing what the program computes."""

import itertools
import sys
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from types import FrameType
from typing import Any, cast

import torch
from msgspec.structs import replace
from torch._C import DisableTorchFunction
from torch.overrides import TorchFunctionMode

from golden.errors import Unsupported
from golden.model import Call, Outcome, Symbol
from golden.options import Filters
from golden.privacy import scrub
from golden.store.journal import Journal, JournalFull
from golden_recorder import ops, regions
from golden_recorder.devices import Device, device_named, environment_of
from golden_recorder.filters import Gate
from golden_recorder.gradients import Watch
from golden_recorder.modes import current_modes
from golden_recorder.outcomes import failure, fill_uninitialised, observe
from golden_recorder.sites import THREAD_SCOPE, Line, Sites
from golden_recorder.tensors import check_storable, describe_arguments, generator_states
from golden_recorder.values import Encoder

_UNFINISHED = Outcome(skipped="the recording ended before this random call got its fingerprint")


@dataclass(slots=True)
class _Started:
    """A call between its arguments and its outcome."""

    number: int
    stem: str
    call: Call
    tensors: list[torch.Tensor]
    device: Device
    skipped: str | None = None
    watch: Watch | None = None
    generators: bytes = b""
    masked: tuple[Any, ...] | None = None  # the arguments of a write that is stored by its region
    bytes_before: int = 0


class Capture(TorchFunctionMode):
    def __init__(self, journal: Journal, filters: Filters) -> None:
        self.gate = Gate(filters)
        self._sites = Sites()
        self._names: dict[Any, str | None] = {}
        self._max_size = filters.max_size
        self.begin(journal)

    def begin(self, journal: Journal) -> None:
        """Also in a forked child, which inherits the mode and needs a journal of its own."""
        self.journal = journal
        self.active = True
        self.owns_journal = True
        self.stopped: str | None = None  # why capture ended before the program did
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
        self.active = self.owns_journal = False
        self.journal.close()

    def __torch_function__(self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if torch.compiler.is_compiling():
            return func(*args, **kwargs)
        frame = sys._getframe(1)
        op = self._name(func) if self.active and self.gate.is_open() else None
        if op is None:
            return self._sites.caller(frame)(func, args, kwargs)
        return self.record(op, func, args, kwargs, frame)

    def wants(self, op: str) -> bool:
        return self.active and self.gate.is_open() and self.gate.admits_op(op)

    def record(self, op: str, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any], frame: FrameType) -> Any:
        """Make one call, and record it. The mode must be off the stack, as it is inside `__torch_function__`."""
        run = self._sites.caller(frame)
        started = self.guard(lambda: self._start(op, args, kwargs, frame))
        if started is None:
            return run(func, args, kwargs)
        began = time.perf_counter()
        try:
            with started.device.watch() as untested:
                result = run(func, args, kwargs)
        except BaseException as error:
            self.guard(partial(self._raised, started, error))
            raise
        started.skipped = started.skipped or "; ".join(untested)
        self.guard(lambda: self._returned(started, result, began))
        return result

    def guard(self, work: Callable[[], Any]) -> Any:
        """Do our own work where no mode sees it, and where it cannot fail the program."""
        if not self.active:
            return None
        try:
            with DisableTorchFunction():
                return work()
        except JournalFull as error:
            self.active = False
            largest = ", ".join(f"{op} ({size / 1e6:,.0f} MB)" for op, size in self._bytes.most_common(3))
            self.stopped = f"capture stopped because {error}"
            if largest:
                self.stopped += (
                    f". The largest calls are {largest}; record less with --skip-op, --steps or --max-per-signature"
                )
        except Unsupported as error:
            self.note(f"Some gradients were not recorded: {error}.")
        return None

    def note(self, text: str) -> None:
        if text not in self._notes:
            self._notes.add(text)
            self.guard(lambda: self.journal.note(text))

    def _name(self, func: Any) -> str | None:
        if func not in self._names:
            op = ops.name_of(func)
            self._names[func] = op if op and self.gate.admits_op(op) else None
        return self._names[func]

    def _environment(self, device: Device) -> str:
        if device.kind not in self._environments:
            self._environments[device.kind] = self.journal.add_environment(environment_of(device))
        return self._environments[device.kind]

    def _start(self, op: str, args: tuple[Any, ...], kwargs: dict[str, Any], frame: FrameType) -> _Started | None:
        if (
            torch._C._len_torch_dispatch_stack()
            or torch._C._get_tracing_state()
            or torch._guards.TracingContext.try_get()
        ):
            self.note("Calls under a tracer or a dispatch mode were not recorded.")
            return None
        site = self._sites.locate(frame)
        if site is None or not self.gate.admits_module(site[1]):
            return None
        line, module = site
        bare = Call(op, source=line.source, code=line.code, module=module)
        started = _Started(
            -1,
            f"{bare.name}/{self._sites.scope(line, module)}",
            bare,
            [],
            device_named("cpu"),
            bytes_before=self.journal.size,
        )
        try:
            if not self._describe(started, args, kwargs, line):
                return None
        except JournalFull:
            raise
        except Exception as error:
            started.skipped = _reason(error)
        started.number = next(self._numbers)
        self.journal.start(started.number, started.call)
        return started

    def _describe(self, started: _Started, args: tuple[Any, ...], kwargs: dict[str, Any], line: Line) -> bool:
        """Fill in the call, or say that it is not a case."""
        op, name, blank = started.call.op, started.call.name, False
        if args and regions.is_large(args[0]):
            check_storable(args[0])
            args, blank = regions.narrowed(name, args), not regions.values_matter(name, args)
            if (kept := None if kwargs else regions.masked(name, args)) is not None:
                started.masked, args = args, (kept, *args[1:])
        encode = Encoder()
        values, named = tuple(map(encode, args)), {key: encode(value) for key, value in kwargs.items()}
        tensors = started.tensors = encode.tensors
        kind = _device_kind(tensors, (*values, *named.values()))
        if kind == "meta" or (name == "type" and len(values) + len(named) == 1):
            return False
        for tensor in tensors:
            check_storable(tensor)
        if not self.gate.admits_signature(op, (*values, *named.values()), tensors):
            return False
        try:
            ops.resolve(op)
        except LookupError:
            raise Unsupported(f"{op} cannot be replayed from a file") from None
        tensors += regions.whole_storage(name, tensors)
        started.device = device_named(kind)
        modes = current_modes(kind)
        records = describe_arguments(tensors, self.journal, blank)
        started.call = Call(
            op,
            values,
            named,
            records,
            modes,
            random=encode.draws,
            source=line.source,
            code=line.code,
            module=started.call.module,
        )
        if modes.grad and any(record.grad for record in records):
            started.watch = Watch(tensors)
        started.generators = generator_states(started.device)
        return True

    def _raised(self, started: _Started, error: BaseException) -> None:
        if not isinstance(error, Exception):
            self.journal.drop(started.number)
            return
        outcome = failure(error, started.device)
        skipped = started.skipped or outcome.error
        if not skipped:
            self.rerun.add(started.number)  # to see whether it raises by itself
        self._finish(started, Outcome(skipped=skipped) if skipped else outcome)

    def _returned(self, started: _Started, result: Any, began: float) -> None:
        first = result[0] if isinstance(result, tuple | list) and result else result
        is_tensor = isinstance(first, torch.Tensor)
        if result is NotImplemented or (
            first.is_meta if is_tensor else not started.tensors and not started.call.tensors
        ):
            self.journal.drop(started.number)
            return
        try:
            outcome = Outcome(skipped=started.skipped) if started.skipped else self._observe(started, result, began)
        except JournalFull:
            raise
        except Exception as error:
            outcome = Outcome(skipped=_reason(error))
            self.rerun.discard(started.number)
        self._finish(started, outcome)

    def _observe(self, started: _Started, result: Any, began: float) -> Outcome:
        call, tensors, number = started.call, started.tensors, started.number
        if isinstance(result, torch.Tensor) and not result.is_cpu:
            started.device = device_named(result.device.type)
        started.device.synchronize()
        micros = int((time.perf_counter() - began) * 1e6)
        fill_uninitialised(call, result, tensors)
        if started.masked:
            tensors[0] = cast(torch.Tensor, regions.masked(call.name, started.masked))
            result = None if result is None else tensors[0]
        drew = call.random or not generator_states(started.device).startswith(started.generators)
        # Under autocast, calls share a weight's cached cast, which mixes their gradients and can go stale.
        shares_casts = call.modes.autocast and any(record.grad == "leaf" for record in call.tensors)
        if drew or shares_casts or call.op in ops.REGISTERED:
            self.rerun.add(number)
        returned, records, results = observe(call, result, tensors, None if drew else self.journal)
        if started.watch:
            started.watch.attach(number, call, tensors, results, self.journal, self.guard, self.rerun)
        return _UNFINISHED if drew else started.device.review(call, tensors, Outcome(returned, records, micros=micros))

    def _finish(self, started: _Started, outcome: Outcome) -> None:
        with self._lock:
            case_id = f"{started.stem}/{next(self._repeats[started.stem])}"
            environment = self._environment(started.device)
        if f"/{THREAD_SCOPE}" in started.stem:
            self.threaded.append(started.number)
        self.journal.finish(started.number, case_id, replace(outcome, environment=environment))
        self._bytes[started.call.op] += self.journal.size - started.bytes_before


def _reason(error: Exception) -> str:
    return scrub(str(error) if isinstance(error, Unsupported) else f"it could not be stored ({error!r:.200})")


def _device_kind(tensors: list[torch.Tensor], values: tuple[Any, ...]) -> str:
    """The kind of the device that a call runs on: any that it names other than the CPU."""
    for tensor in tensors:
        if not tensor.is_cpu:
            return tensor.device.type
    for value in values:
        if type(value) is Symbol and value.kind == "device" and not value.name.startswith("cpu"):
            return value.name.partition(":")[0]
        if type(value) is str and (kind := value.partition(":")[0]) in _accelerators():
            return kind
    default = torch.utils._device.CURRENT_DEVICE
    return default.type if default and not tensors else "cpu"


def _accelerators() -> tuple[str, ...]:
    return "meta", "cuda", "xpu", "mps", torch._C._get_privateuse1_backend_name()
