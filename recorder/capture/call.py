"""One of a program's calls, from its arguments to its outcome."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, cast

import torch
from torch.utils._pytree import tree_leaves

from golden.errors import Unsupported
from golden.model.records import Call, Outcome, Symbol, Value
from golden.ops.kinds import is_recurrent
from golden.store.journal import Journal
from golden_recorder.capture import regions
from golden_recorder.capture.filters import CallFilter
from golden_recorder.capture.gradients import GradientTap
from golden_replay.bridge import functions
from golden_replay.bridge.modes import current_modes
from golden_replay.bridge.observe import fill_uninitialised, observe
from golden_replay.bridge.snapshot import check_storable, describe_arguments, generator_states
from golden_replay.bridge.values import Encoder
from golden_replay.devices import device_named

_UNFINISHED = Outcome(skipped="the recording ended before this random call got its fingerprint")


class CallInProgress:
    number: int  # in the journal
    stem: str  # of its id

    def __init__(self, call: Call, args: tuple[Any, ...], kwargs: dict[str, Any], journal: Journal) -> None:
        """`call` has the op and where it was called from."""
        self.call, self.journal = call, journal
        self.bytes_before = journal.size
        self.device = device_named("cpu")
        self.skipped: str | None = None
        self.tensors: list[torch.Tensor] = []
        self.results: dict[str, torch.Tensor] = {}
        self.watch: GradientTap | None = None
        self.needs_engine = False
        self._args, self._kwargs = args, kwargs
        self._is_masked = False

    def describe(self, gate: CallFilter) -> bool:
        """Fill in the call's arguments and modes, or say that it is not a case."""
        call, args, name, blank = self.call, self._args, self.call.name, False
        if call.op.startswith("torch.distributed."):
            raise Unsupported("a collective needs its process group")
        if not functions.is_known(call.op):
            raise Unsupported(f"{call.op} cannot be replayed from a file")
        if args and regions.is_large(args[0]) and not args[0].is_meta:
            check_storable(args[0])
            args, blank = regions.narrowed(name, args), not regions.values_matter(call, args)
            if (kept := None if self._kwargs else regions.masked(name, args)) is not None:
                self._is_masked, args = True, (kept, *args[1:])
        encode = Encoder()
        values, named = tuple(map(encode, args)), {key: encode(value) for key, value in self._kwargs.items()}
        every_value, tensors = (*values, *named.values()), encode.tensors
        kind = device_kind(tensors, every_value)
        if kind == "meta" or (name == "type" and len(every_value) == 1):
            return False
        for tensor in tensors:
            check_storable(tensor)
        if not gate.admits_signature(call.op, every_value, tensors):
            return False
        self.tensors, self.device = tensors + regions.whole_storage(name, tensors), device_named(kind)
        self.device.check_readable()
        records, modes = describe_arguments(self.tensors, self.journal, blank), current_modes(kind)
        where = {"source": call.source, "code": call.code, "module": call.module}
        self.call = Call(call.op, values, named, records, modes, random=encode.draws, **where)  # type: ignore[arg-type]
        if modes.grad and any(record.grad for record in records):
            self.watch = GradientTap(self.tensors)
        self._generators = generator_states(self.device)
        return True

    def is_case(self, result: Any) -> bool:
        """Some of what reaches the mode turns out to involve no tensor, or only meta ones."""
        first = result[0] if isinstance(result, tuple | list) and result else result
        if isinstance(first, torch.Tensor):
            return not first.is_meta
        leaves = self.tensors or tree_leaves((self._args, self._kwargs))
        return result is not NotImplemented and any(isinstance(leaf, torch.Tensor) for leaf in leaves)

    def outcome(self, result: Any, micros: int) -> Outcome:
        call, tensors = self.call, self.tensors
        drew = call.random or _has_own_dropout(call) or generator_states(self.device) != self._generators
        if isinstance(result, torch.Tensor) and not result.is_cpu:
            self.device = device_named(result.device.type)
            self.device.check_readable()
        self.device.synchronize()
        fill_uninitialised(call, result, tensors)
        if self._is_masked:
            tensors[0] = cast(torch.Tensor, regions.masked(call.name, self._args))
            result = None if result is None else tensors[0]
        returned, records, self.results = observe(call, result, tensors, None if drew else self.journal)
        # Under autocast, calls share a weight's cached cast, which mixes their gradients and can go stale.
        shares_casts = bool(call.modes.autocast) and any(record.grad == "leaf" for record in call.tensors)
        self.needs_engine = drew or shares_casts or call.op in functions.REGISTERED
        return _UNFINISHED if drew else self.device.review(call, tensors, Outcome(returned, records, micros=micros))


def _has_own_dropout(call: Call) -> bool:
    """cuDNN seeds a recurrent layer's dropout once, and later calls draw without moving torch's generator."""
    if not is_recurrent(call.name):
        return False
    settings = pairwise((*call.args, call.kwargs.get("dropout"), call.kwargs.get("train")))
    return any(type(dropout) is float and dropout > 0 and train is True for dropout, train in settings)


def device_kind(tensors: Sequence[torch.Tensor], values: Sequence[Value]) -> str:
    """The kind of the device that a call runs on: any that it names other than the CPU."""
    for tensor in tensors:
        if not tensor.is_cpu:
            return tensor.device.type
    for value in values:
        if type(value) is Symbol and value.kind == "device":
            value = value.name
        if type(value) is str and (kind := value.partition(":")[0]) in _accelerators():
            return kind
    default = torch.utils._device.CURRENT_DEVICE
    return default.type if default and not tensors else "cpu"


def _accelerators() -> tuple[str, ...]:
    return "meta", "cuda", "xpu", "mps", "xla", "hpu", "mtia", torch._C._get_privateuse1_backend_name()
