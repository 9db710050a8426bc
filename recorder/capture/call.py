"""One of a program's calls, from its arguments to its outcome."""

from typing import Any, cast

import torch
from msgspec.structs import replace

from golden.errors import Unsupported
from golden.model.labels import Label
from golden.model.records import Call, Outcome
from golden.ops.allowlist import is_collective
from golden.ops.dropout import draws_unseen
from golden.ops.transfers import only_reads_type
from golden.store.journal import Journal
from golden_recorder.capture import regions
from golden_recorder.capture.filters import CallFilter
from golden_recorder.capture.gradients import GradientTap
from golden_replay.bridge import functions
from golden_replay.bridge.modes import current_modes
from golden_replay.bridge.observe import fill_uninitialised, observe
from golden_replay.bridge.placement import device_kind
from golden_replay.bridge.snapshot import check_storable, describe_arguments, generator_states
from golden_replay.bridge.values import Encoder
from golden_replay.compat import tree_leaves
from golden_replay.devices import device_named

_UNFINISHED = Outcome(skipped="the recording ended before this random call got its fingerprint")


class CallInProgress:
    number: int  # in the journal
    stem: str  # of its id

    def __init__(self, call: Call, args: tuple[Any, ...], kwargs: dict[str, Any], journal: Journal) -> None:
        """Begin with `call`, which has only the op and where it was called from."""
        self.record, self.journal = call, journal
        self.bytes_before = journal.size
        self.device = device_named("cpu")
        self.skipped: str | None = None
        self.tensors: list[torch.Tensor] = []
        self.results: dict[Label, torch.Tensor] = {}
        self.tap: GradientTap | None = None
        self.needs_engine = False
        self._args, self._kwargs = args, kwargs
        self._is_masked = False

    def describe(self, call_filter: CallFilter) -> bool:
        """Fill in the call's arguments and modes, or say that it is not a case."""
        call, args, geometry_only = self.record, self._args, False
        if is_collective(call.op):
            raise Unsupported("a collective needs its process group")
        if not functions.is_known(call.op):
            raise Unsupported(f"{call.op} cannot be replayed from a file")
        if args and regions.is_large(args[0]) and not args[0].is_meta:
            check_storable(args[0])
            args, geometry_only = regions.narrowed(call, args), not regions.values_matter(call, args)
            if not self._kwargs and (kept := regions.masked(call, args)) is not None:
                self._is_masked, args = True, (kept, *args[1:])
        encode = Encoder()
        values, named = tuple(map(encode, args)), {key: encode(value) for key, value in self._kwargs.items()}
        every_value, tensors = (*values, *named.values()), encode.tensors
        kind = device_kind(tensors, every_value)
        if kind == "meta" or only_reads_type(Call(call.op, values, named)):
            return False
        for tensor in tensors:
            check_storable(tensor)
        if not call_filter.admits_signature(call.op, every_value, tensors):
            return False
        self.tensors, self.device = tensors + regions.whole_storage(call, tensors), device_named(kind)
        self.device.check_readable()
        records, modes = describe_arguments(self.tensors, self.journal, geometry_only), current_modes(kind)
        if self._is_masked:
            records = (replace(records[0], untouched=regions.untouched(call, self._args)), *records[1:])
        self.record = replace(call, args=values, kwargs=named, tensors=records, modes=modes, random=encode.draws)
        if modes.grad and any(record.grad for record in records):
            self.tap = GradientTap(self.tensors)
        self._generators = generator_states(self.device)
        return True

    def is_case(self, result: Any) -> bool:
        """Whether it involved a tensor that has values. Some of what reaches the mode turns out not to."""
        first = result[0] if isinstance(result, tuple | list) and result else result
        if isinstance(first, torch.Tensor):
            return not first.is_meta
        leaves = self.tensors or tree_leaves((self._args, self._kwargs))
        return result is not NotImplemented and any(isinstance(leaf, torch.Tensor) for leaf in leaves)

    def outcome(self, result: Any, micros: int) -> Outcome:
        call, tensors = self.record, self.tensors
        drew = call.random or draws_unseen(call) or generator_states(self.device) != self._generators
        if isinstance(result, torch.Tensor) and not result.is_cpu:
            self.device = device_named(result.device.type)
            self.device.check_readable()
        self.device.synchronize()
        fill_uninitialised(call, result, tensors)
        if self._is_masked:
            tensors[0] = cast(torch.Tensor, regions.masked(call, self._args))
            result = None if result is None else tensors[0]
        seen, self.results = observe(call, result, tensors, None if drew else self.journal)
        # Under autocast, calls share a weight's cached cast, which mixes their gradients and can go stale.
        shares_casts = bool(call.modes.autocast) and any(record.grad == "leaf" for record in call.tensors)
        self.needs_engine = drew or shares_casts or call.op in functions.REGISTERED
        return _UNFINISHED if drew else self.device.review(call, tensors, replace(seen, micros=micros))
