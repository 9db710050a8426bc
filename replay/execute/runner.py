"""Runs one stored call on a target, forward and backward, and describes what it did."""

from collections.abc import Iterable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from msgspec.structs import replace

from golden.errors import GoldenError, Unsupported
from golden.model.labels import Label
from golden.model.recipes import sample_positions
from golden.model.records import IN_BACKWARD, Backward, Call, ErrorKind, Modes, Outcome, Recipe, Spoiler, Tensor
from golden.ops.effects import reaches_outside
from golden.ops.named_dims import by_position
from golden.ops.retarget import in_actual_formats
from golden.store.source import Sink, Source
from golden.suite import laid_out
from golden_replay import compat_compiler
from golden_replay.bridge.guards import Guards
from golden_replay.bridge.modes import applied
from golden_replay.bridge.observe import describe_gradient, failure, fill_uninitialised, may_leave_unwritten, observe
from golden_replay.bridge.rebuild import rebuild
from golden_replay.bridge.seeded import seeded
from golden_replay.bridge.snapshot import DTYPE_NAMES, HAS_NAMES, TORCH_DTYPES, describe, generator_states, on_cpu
from golden_replay.execute.damage import FurtherRuns, changed
from golden_replay.execute.live import LiveCall, as_array
from golden_replay.execute.signs import Signs, deciding_output, signed_outputs
from golden_replay.execute.target import Target

_FORMAT_REFUSED = "it raises in the internal format that the program asked for, so it ran in the one that it had"
SAMPLE = 1 << 20  # elements kept of a huge output


def runnable(call: Call) -> Call:
    """The call itself, unless it uses named dimensions and this torch has none."""
    return call if HAS_NAMES else by_position(call)


@dataclass
class Execution:
    call: Call  # with the cotangents that a suite left open
    outcome: Outcome = field(default_factory=Outcome)
    live: Any = None
    results: dict[Label, torch.Tensor] = field(default_factory=dict)
    drew: bool = False
    varies: bool = False  # whether a second call was made and gave other bits, which reruns must then look for
    vectors: np.ndarray | None = None  # a factorisation's, with the signs that its cotangents were made for
    spoiled: dict[Label, tuple[Spoiler, ...]] = field(default_factory=dict)

    def add_spoiled(self, labels: Iterable[Label], spoiler: Spoiler) -> None:
        for label in labels:
            if spoiler not in (known := self.spoiled.get(label, ())):
                self.spoiled[label] = (*known, spoiler)


class Runner:
    def __init__(self, source: Source, sink: Sink, target: Target) -> None:
        self.source, self.sink, self.target = source, sink, target
        self.device = target.device
        self._further = FurtherRuns(self.device)

    def rebuild(self, call: Call) -> LiveCall:
        return self._live(runnable(call), None)

    def _live(self, call: Call, guards: Guards | None) -> LiveCall:
        return LiveCall(self.target.function(call), call, rebuild(call.tensors, self.source, self.device, guards))

    def modes(self, modes: Modes) -> AbstractContextManager[None]:
        return applied(modes, self.device.kind)

    def run(
        self, call: Call, seed: int | None = None, keep: bool = True, vectors: np.ndarray | None = None
    ) -> Execution:
        """Without `keep`, the outcome has the digests of its tensors and the sink does not get their bytes."""
        run = Execution(call, vectors=vectors)
        try:
            to_make = runnable(call)
            self.target.function(to_make)
        except Unsupported as error:
            run.outcome = Outcome(skipped=str(error))
            return run
        except LookupError as error:
            run.outcome = Outcome(error=ErrorKind.MISSING_KERNEL.reason(str(error)))
            return run
        try:
            with self.device.watch() as untested:
                self._run(run, to_make, seed, self.sink if keep else None)
            if untested and not run.outcome.error:
                run.outcome = Outcome(skipped="; ".join(untested))
        except GoldenError:
            raise
        except Unsupported as error:
            run.outcome = Outcome(skipped=str(error))
        except Exception as error:
            found = failure(error, self.device)
            run.outcome = (
                found if found.error else Outcome(error=f"its tensors could not be built or read: {error!r:.300}")
            )
        if run.outcome.raised and (plain := in_actual_formats(call)) != call:
            run = self.run(plain, seed, keep, vectors)
            run.outcome = replace(run.outcome, notes=(*run.outcome.notes, _FORMAT_REFUSED))
        return run

    def _run(self, run: Execution, to_make: Call, seed: int | None, sink: Sink | None) -> None:
        call = run.call
        guards = Guards()
        live = run.live = self._live(to_make, None if reaches_outside(call) else guards)
        if seed is not None:
            self.device.seed(seed)
            for generator in live.generators:
                generator.manual_seed(seed)
            before = generator_states(self.device)
        began = compat_compiler.running_seconds(call)
        with self.modes(call.modes):
            try:
                result = live.make()
                self.device.synchronize()
            except Exception as error:
                run.outcome = failure(error, self.device)
                return
        run.drew = seed is not None and (bool(live.generators) or generator_states(self.device) != before)
        if may_leave_unwritten(call.op):
            fill_uninitialised(call, result, live.tensors)
        seen, run.results = observe(call, result, live.tensors, None if call.sampled else sink)
        records = dict(seen.tensors)
        problem = self._differentiate(run, records, sink) if call.backward else Outcome()
        if call.sampled:
            size = call.sample_size or SAMPLE
            records = {
                label: self._sampled(record, run.results[label], size, sink) for label, record in records.items()
            }
        micros = max(int((compat_compiler.running_seconds(call) - began) * 1e6), 0)
        if problem.error:
            run.outcome = problem
            return
        strays, pattern = self._further.stray_writes(self._remake, call, seen, guards)
        if second := self._further.second_call(self._remake, call, seen, run.results):
            run.add_spoiled(second.reused, Spoiler.NEXT_CALL)
            run.varies = second.varies
        outcome = replace(
            seen,
            tensors=records,
            raised=problem.raised,
            micros=micros,
            stray_writes=tuple(sorted(strays)),
            stray_pattern=pattern,
            spoiled=None if call.is_torch_op and not run.spoiled else run.spoiled,
            backend=self.target.other_backend(call),
        )
        run.outcome = self.device.review(call, live.tensors, outcome)

    def _remake(self, call: Call, guards: Guards | None) -> tuple[list[torch.Tensor], Any]:
        live = self._live(runnable(call), guards)
        with self.modes(call.modes):
            result = live.make()
            self.device.synchronize()
        return live.tensors, result

    def _differentiate(self, run: Execution, records: dict[Label, Tensor], sink: Sink | None) -> Outcome:
        if not run.call.backward[0].cotangents:
            run.call = replace(run.call, backward=self._planned_backward(run))
        signs = self._signs(run)
        # What the forward pass left, which the rest of a program goes on to read.
        left = {Label.argument(index): tensor for index, tensor in enumerate(run.live.tensors)} | run.results
        left_records = {Label.argument(index): record for index, record in enumerate(run.call.tensors)} | records
        for number, backward in enumerate(run.call.backward):
            cotangents = [rebuild([record], self.source, self.device)[0] for record in backward.cotangents.values()]
            if signs:
                cotangents = self._follow(signs, run, number, cotangents, sink)
            given = dict(zip(backward.cotangents, cotangents, strict=True))
            given_records = {label: describe(cotangent, None) for label, cotangent in given.items()}
            with self.modes(backward.modes or run.call.modes):
                try:
                    gradients = run.live.gradients(number, backward, cotangents, run.results)
                    self.device.synchronize()
                except Exception as error:
                    return failure(error, self.device, IN_BACKWARD)
            run.add_spoiled(changed(left, left_records), Spoiler.BACKWARD)
            run.add_spoiled(changed(given, given_records), Spoiler.COTANGENT)
            run.results |= gradients
            holder = None if run.call.sampled else sink
            records |= {label: describe_gradient(gradient, holder) for label, gradient in gradients.items()}
        return Outcome()

    def _signs(self, run: Execution) -> Signs | None:
        """Where a factorisation's vectors have other signs than its cotangents were made for."""
        first = run.results.get(deciding_output(run.call))
        if not signed_outputs(run.call) or first is None or not first.numel():
            return None
        found = as_array(self.device.fetch(first))
        if run.vectors is None or run.vectors.shape != found.shape:
            run.vectors = found
            return None
        signs = Signs(run.call, run.vectors, found)
        return signs if signs.changed else None

    def _follow(
        self, signs: Signs, run: Execution, number: int, cotangents: list[torch.Tensor], sink: Sink | None
    ) -> list[torch.Tensor]:
        """Cotangents with those signs. The call takes them too, so that the result can stand as a golden."""
        passes, turned = list(run.call.backward), {}
        for label, cotangent in zip(passes[number].cotangents, cotangents, strict=True):
            values = torch.from_numpy(signs.apply(label, as_array(self.device.fetch(cotangent))))
            turned[label] = self.device.place(values.to(cotangent.dtype))
        records = {label: describe(cotangent, sink) for label, cotangent in turned.items()}
        passes[number] = replace(passes[number], cotangents=records)
        run.call = replace(run.call, backward=tuple(passes))
        return list(turned.values())

    def _sampled(self, record: Tensor, tensor: torch.Tensor, size: int, sink: Sink | None) -> Tensor:
        if record.blank:
            return record
        if record.size <= size:
            return describe_gradient(tensor, sink)
        plain = on_cpu(tensor).detach()
        plain = plain.rename(None) if record.names else plain  # type: ignore[attr-defined]
        raw = plain.unsqueeze(-1).view(torch.uint8).numpy()  # NumPy picks, because indexing is under test too
        picked = raw[np.unravel_index(sample_positions(record.size, size), record.shape)]
        sample = describe(torch.from_numpy(picked.reshape(-1)).view(TORCH_DTYPES[record.dtype]), sink)
        return replace(record, sample=sample, kept=False)

    def _planned_backward(self, run: Execution) -> tuple[Backward, ...]:
        """Seeded cotangents for every result that has a graph, now that their shapes are known."""
        results = {label: tensor for label, tensor in run.results.items() if label.is_output} or run.results
        cotangents, asked = {}, run.call.backward[0]
        for index, (label, tensor) in enumerate(results.items()):
            if tensor.requires_grad:
                record = Tensor(DTYPE_NAMES[tensor.dtype], tuple(tensor.shape), device=tensor.device.type)
                recipe = Recipe("uniform", index, -1, 1, asked.specials, record.size // 3 + 2 if asked.specials else 1)
                cotangents[label] = seeded(laid_out(record, asked.layout or "contiguous"), recipe, None)
        return (replace(asked, cotangents=cotangents, layout="", specials=()),) if cotangents else ()
