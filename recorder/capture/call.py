"""One of a program's calls, from its arguments to its outcome."""

from typing import Any, cast

import torch
from msgspec.structs import replace

from golden.errors import Unsupported
from golden.model.labels import Label
from golden.model.records import Call, Outcome, Tensor, Value
from golden.ops.allowlist import is_collective
from golden.ops.dropout import draws_unseen
from golden.ops.lookup import may_draw, spec_of
from golden.ops.transfers import only_reads_type
from golden.store.journal import JournalFull
from golden.support.privacy import scrub
from golden_recorder.capture import regions, seeding, unwritten
from golden_recorder.capture.compiled import GRAPH, GraphRun
from golden_recorder.capture.gradients import GradientTap, Guard
from golden_recorder.capture.ledger import Ledger
from golden_recorder.capture.members import Members, distinct_members
from golden_recorder.capture.repeats import Place
from golden_recorder.capture.sites import Site
from golden_replay.bridge import functions
from golden_replay.bridge.graphs import each_its_own
from golden_replay.bridge.modes import current_modes
from golden_replay.bridge.observe import failure, may_leave_unwritten, observe
from golden_replay.bridge.placement import device_name
from golden_replay.bridge.snapshot import check_storable, generator_states
from golden_replay.bridge.values import Encoder
from golden_replay.compat import tree_leaves
from golden_replay.devices import Device, device_named

_UNFINISHED = Outcome(skipped="the recording ended before this random call got its fingerprint")


class CallInProgress:
    def __init__(self, op: str, site: Site, args: tuple[Any, ...], kwargs: dict[str, Any], ledger: Ledger) -> None:
        self.device = device_named("cpu")
        self.skipped: str | None = None
        self.place: Place | None = None  # set where repeats are limited
        self._record, self._site, self._args, self._kwargs = site.call(op), site, args, kwargs
        self._ledger, self._journal = ledger, ledger.journal
        self._size_before = ledger.journal.size
        self._tensors: list[torch.Tensor] = []
        self._results: dict[Label, torch.Tensor] = {}
        self._tap: GradientTap | None = None
        self._members: Members | None = None  # set where its lists are not kept whole
        self._needs_engine = self._is_masked = self._is_untapped = False
        self._run: GraphRun | None = None
        if kwargs and isinstance(run := kwargs.get(GRAPH), GraphRun):
            self._run, self._kwargs = run, {}
            self._record = replace(self._record, graph=run.graph.graph, compiler=run.graph.compiler)

    @property
    def record(self) -> Call:
        return self._record

    def start(self) -> bool:
        """Store the call and its arguments, or say that it is not a case."""
        try:
            if not self._describe():
                self._give_back_place()
                return False
        except JournalFull:
            self._count_bytes()
            raise
        except Exception as error:
            self.skipped = _reason(error, self.device)
        if self.skipped:
            self._record = replace(self._record, graph=None)
        self._number = self._ledger.start(self._record)
        if self._run and not self._record.seeded and (again := self._run.again()):
            self._ledger.compiled[self._number] = again
        if self._tap and self.place:
            self._ledger.repeat_gradients.keep(self.place, self._number)
        return True

    def go_without_tap(self) -> None:
        """Leave any gradients to the engine, which seeds their cotangents."""
        self._is_untapped, self._tap = self._tap is not None, None

    def raised(self, error: BaseException) -> None:
        if not isinstance(error, Exception) or (self.skipped and not self._is_case(None)):
            return self._drop()
        outcome = seeding.unfinished(error) if self._ledger.is_seeded else failure(error, self.device)
        if skipped := self.skipped or outcome.error:
            outcome = Outcome(skipped=skipped)
        else:
            self._ledger.rerun.add(self._number)  # to see whether it raises by itself
        self._finish(outcome)

    def returned(self, result: Any, micros: int, guard: Guard) -> None:
        if not self._is_case(result):
            return self._drop()
        result = self._members.of(result) if self._members else each_its_own(result) if self._run else result
        try:
            outcome = Outcome() if self.skipped else self._outcome(result, micros)
        except JournalFull:
            self._count_bytes()
            raise
        except Exception as error:
            self.skipped = _reason(error, self.device)
        if self.skipped:
            self._finish(Outcome(skipped=self.skipped))
            return
        if self._needs_engine or self._is_untapped:
            self._ledger.rerun.add(self._number)
        if self._is_untapped:
            self._ledger.untapped.add(self._number)
        case_id = self._finish(outcome)
        if self._tap:
            tensors = enumerate(self._record.tensors)
            after = [outcome.tensors.get(Label.argument(index), before) for index, before in tensors]
            origin = self._site, self._record.op, case_id
            self._tap.attach(self._number, origin, self._tensors, after, self._results, self._ledger, guard)

    def _drop(self) -> None:
        self._give_back_place()
        self._journal.drop(self._number)

    def _give_back_place(self) -> None:
        if self.place:
            self._ledger.repeats.give_back(self.place)

    def _finish(self, outcome: Outcome) -> str:
        stem = f"{self._record.name}/{self._site.place}"
        case_id = self._ledger.finish(self._number, stem, outcome, self.device.kind)
        self._count_bytes()
        return case_id

    def _count_bytes(self) -> None:
        self._ledger.count_bytes(self._record.op, self._journal.size - self._size_before)

    def _describe(self) -> bool:
        """Fill in the call's arguments and modes, or say that it is not a case."""
        if self._args and type(self._args[0]) in (list, tuple):
            self._leave_out_members()
        call, args, geometry_only = self._record, self._args, False
        if is_collective(call.op):
            raise Unsupported("a collective needs its process group")
        if not (call.graph or functions.is_known(call.op)):
            raise Unsupported(f"{call.op} cannot be replayed from a file")
        if args and regions.is_large(args[0]) and not args[0].is_meta:
            check_storable(args[0])
            args, geometry_only = regions.narrowed(call, args), not regions.values_matter(call, args)
            if not (self._kwargs or self._ledger.is_seeded) and (kept := regions.masked(call, args)) is not None:
                self._is_masked, args = True, (kept, *args[1:])
        encode = Encoder()
        values = tuple(map(encode, args))
        named = self._keywords(encode) if self._kwargs else {}
        tensors, name = encode.tensors, device_name(encode.tensors, (*values, *named.values()))
        if name.startswith("meta") or (tensors and tensors[0].is_meta):
            return False
        device = device_named(name)
        call = replace(call, args=values, kwargs=named, modes=current_modes(device.kind), random=encode.draws)
        if only_reads_type(call) or (self._ledger.nonfinite and spec_of(call).uninitialised):  # nothing to check
            return False
        for tensor in tensors:
            check_storable(tensor)
        self._tensors, self.device = tensors + regions.whole_storage(call, tensors), device
        device.check_readable()
        if self._ledger.is_seeded:
            self._record = seeding.seeded_call(call, self._tensors, self._journal, geometry_only=geometry_only)
            if not self._ledger.admits_seeded(self._record):
                self.place = None  # it stays taken, so that the next such call costs little
                return False
        else:
            self._record = replace(call, tensors=self._stored_inputs(call, geometry_only=geometry_only))
        if (call.modes.grad or call.graph) and any(record.grad for record in self._record.tensors):
            self._tap = GradientTap(self._tensors)
        self._generators = generator_states(device) if may_draw(call.op) else None
        return True

    def _stored_inputs(self, call: Call, *, geometry_only: bool) -> tuple[Tensor, ...]:
        records = unwritten.describe_inputs(call, self._tensors, self._journal, geometry_only=geometry_only)
        if self._is_masked:
            return replace(records[0], untouched=regions.untouched(call, self._args)), *records[1:]
        return records

    def _leave_out_members(self) -> None:
        members = distinct_members(self._record, self._args, self._kwargs)
        if members and self._ledger.leaves_out_members(members):
            self._members, self._args = members, tuple(map(members.of, self._args))
            self._kwargs = {key: members.of(value) for key, value in self._kwargs.items()}

    def _keywords(self, encode: Encoder) -> dict[str, Value]:
        given = functions.without_defaults(self._record.op, self._kwargs)
        if type(given.get("device")) is int and self._record.is_torch_op:  # an index of the accelerator
            given = given | {"device": torch.device(given["device"])}
        return {key: encode(value) for key, value in given.items()}

    def _is_case(self, result: Any) -> bool:
        """Whether it involved a tensor that has values. Some of what reaches the mode turns out not to."""
        if self.skipped and any(isinstance(value, torch.TypedStorage) for value in self._args):
            return False  # like `set_`, it only puts a tensor over memory
        first = result[0] if isinstance(result, tuple | list) and result else result
        if isinstance(first, torch.Tensor):
            return not first.is_meta
        if self._run:
            return True
        leaves = self._tensors or tree_leaves((self._args, self._kwargs))
        return result is not NotImplemented and any(isinstance(leaf, torch.Tensor) for leaf in leaves)

    def _outcome(self, result: Any, micros: int) -> Outcome:
        call, tensors = self._record, self._tensors
        drew = call.random
        if self._generators is not None:
            drew = drew or draws_unseen(call) or generator_states(self.device) != self._generators
        if isinstance(result, torch.Tensor) and not result.is_cpu:
            self.device = device_named(str(result.device))
            self.device.check_readable()
        self.device.synchronize()
        if leaves_unwritten := may_leave_unwritten(call.op):
            unwritten.cover_result(call, result, tensors)
        if call.seeded:
            self._results, self._needs_engine = seeding.outputs_in(result), True
            return seeding.unfinished()
        if self._is_masked:
            tensors[0] = cast(torch.Tensor, regions.masked(call, self._args))
            result = None if result is None else tensors[0]
        seen, self._results = observe(call, result, tensors, None if drew else self._journal)
        # Under autocast, calls share a weight's cached cast, which mixes their gradients and can go stale.
        shares_casts = bool(call.modes.autocast) and any(record.grad == "leaf" for record in call.tensors)
        self._needs_engine = drew or shares_casts or call.op in functions.REGISTERED
        if drew:
            return _UNFINISHED
        if leaves_unwritten:
            seen = unwritten.as_replayed(call, result, seen)
        return self.device.review(call, tensors, replace(seen, micros=micros))


def _reason(error: Exception, device: Device) -> str:
    if device.is_fault(error):  # a kernel's fault often shows only when we wait for it
        return str(failure(error, device).error)
    return scrub(str(error) if isinstance(error, Unsupported) else f"it could not be stored ({error!r:.200})")
