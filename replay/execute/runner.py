"""Runs one stored call. No other code does."""

import time
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from msgspec.structs import replace

from golden.errors import GoldenError, Unsupported
from golden.model.recipes import sample_positions
from golden.model.records import MISSING_KERNEL, Backward, Call, Modes, Outcome, Recipe, Tensor
from golden.store.journal import Journal
from golden.store.source import Source
from golden_recorder.suites.plan import seeded
from golden_replay.bridge import functions
from golden_replay.bridge.modes import applied
from golden_replay.bridge.observe import describe_gradient, failure, fill_uninitialised, observe
from golden_replay.bridge.rebuild import rebuild
from golden_replay.bridge.snapshot import DTYPE_NAMES, TORCH_DTYPES, describe, generator_states
from golden_replay.bridge.values import decode
from golden_replay.devices import Device
from golden_replay.execute.backward import differentiate
from golden_replay.execute.named_dims import runnable
from golden_replay.execute.signs import Signs, signed_outputs

SAMPLE = 1 << 20  # elements kept of a huge output


def as_array(tensor: torch.Tensor) -> np.ndarray:
    """A CPU tensor's values in float64 or complex128."""
    return tensor.detach().to_dense().to(torch.complex128 if tensor.is_complex() else torch.float64).numpy(force=True)


class _Inner(torch.autograd.Function):
    """Makes a tensor the result of a leaf, as the program's own was, without touching its memory."""

    @staticmethod
    def forward(ctx: Any, tensor: torch.Tensor, leaf: torch.Tensor) -> torch.Tensor:
        ctx.mark_dirty(tensor)
        ctx.set_materialize_grads(False)
        return tensor

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> tuple[None, torch.Tensor]:  # type: ignore[override]
        return None, gradient


class LiveCall:
    """A stored call with real tensors, ready to be made."""

    def __init__(self, call: Call, tensors: list[torch.Tensor]) -> None:
        self.function = functions.resolve(call.op)
        self.tensors = tensors
        self.leaves: dict[int, torch.Tensor] = {}
        for index, record in enumerate(call.tensors):
            if record.grad == "leaf":
                self.leaves[index] = tensors[index].requires_grad_()
            elif record.grad:
                self.leaves[index] = tensors[index].detach().requires_grad_()
                tensors[index] = _Inner.apply(tensors[index], self.leaves[index])
        self.generators: list[torch.Generator] = []
        self.args = [decode(value, tensors, self.generators) for value in call.args]
        self.kwargs = {key: decode(value, tensors, self.generators) for key, value in call.kwargs.items()}

    def result(self, label: str, results: dict[str, torch.Tensor]) -> torch.Tensor:
        return self.tensors[int(label[4:])] if label.startswith("arg.") else results[label]

    def gradients(
        self, number: int, backward: Backward, cotangents: Sequence[torch.Tensor], results: dict[str, torch.Tensor]
    ) -> dict[str, torch.Tensor]:
        outputs = [self.result(label, results) for label in backward.cotangents]
        found = differentiate(outputs, cotangents, [self.leaves[index] for index in backward.wanted])
        pairs = zip(backward.wanted, found, strict=True)
        return {f"grad.{number}.{index}": gradient for index, gradient in pairs if gradient is not None}


@dataclass
class Execution:
    call: Call  # with the cotangents that a suite left open
    outcome: Outcome = field(default_factory=Outcome)
    live: Any = None
    results: dict[str, torch.Tensor] = field(default_factory=dict)
    drew: bool = False
    vectors: np.ndarray | None = None  # a factorisation's, with the signs that its cotangents were made for


class Runner:
    def __init__(self, source: Source, journal: Journal, device: Device) -> None:
        self.source, self.journal, self.device = source, journal, device

    def rebuild(self, call: Call) -> LiveCall:
        call = runnable(call)
        return LiveCall(call, rebuild(call.tensors, self.source, self.device))

    def modes(self, modes: Modes) -> AbstractContextManager[None]:
        return applied(modes, self.device.kind)

    def run(
        self, call: Call, seed: int | None = None, keep: bool = True, vectors: np.ndarray | None = None
    ) -> Execution:
        """Without `keep`, the outcome has the digests of its tensors and the journal does not get their bytes."""
        run = Execution(call, vectors=vectors)
        try:
            functions.resolve(runnable(call).op)
        except Unsupported as error:
            run.outcome = Outcome(skipped=str(error))
            return run
        except LookupError as error:
            run.outcome = Outcome(error=f"{MISSING_KERNEL}: {error}")
            return run
        try:
            with self.device.watch() as untested:
                self._run(run, seed, self.journal if keep else None)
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
        return run

    def _run(self, run: Execution, seed: int | None, journal: Journal | None) -> None:
        call = run.call
        live = run.live = self.rebuild(call)
        if seed is not None:
            self.device.seed(seed)
            for generator in live.generators:
                generator.manual_seed(seed)
            before = generator_states(self.device)
        began = time.perf_counter()
        with self.modes(call.modes):
            try:
                result = live.function(*live.args, **live.kwargs)
                self.device.synchronize()
            except Exception as error:
                run.outcome = failure(error, self.device)
                return
        run.drew = seed is not None and (bool(live.generators) or generator_states(self.device) != before)
        fill_uninitialised(call, result, live.tensors)
        returned, records, run.results = observe(call, result, live.tensors, None if call.sampled else journal)
        problem = self._differentiate(run, records, journal) if call.backward else Outcome()
        if call.sampled:
            records = {label: self._sampled(record, run.results[label], journal) for label, record in records.items()}
        micros = int((time.perf_counter() - began) * 1e6)
        outcome = Outcome(returned, records, problem.raised, micros=micros)
        run.outcome = problem if problem.error else self.device.review(call, live.tensors, outcome)

    def _differentiate(self, run: Execution, records: dict[str, Tensor], journal: Journal | None) -> Outcome:
        if not run.call.backward[0].cotangents:
            run.call = replace(run.call, backward=self._planned_backward(run))
        signs = self._signs(run)
        for number, backward in enumerate(run.call.backward):
            cotangents = [rebuild([record], self.source, self.device)[0] for record in backward.cotangents.values()]
            if signs:
                cotangents = self._follow(signs, run, number, cotangents, journal)
            with self.modes(backward.modes or run.call.modes):
                try:
                    gradients = run.live.gradients(number, backward, cotangents, run.results)
                    self.device.synchronize()
                except Exception as error:
                    return failure(error, self.device, "in backward: ")
            run.results |= gradients
            holder = None if run.call.sampled else journal
            records |= {label: describe_gradient(gradient, holder) for label, gradient in gradients.items()}
        return Outcome()

    def _signs(self, run: Execution) -> Signs | None:
        """Where a factorisation's vectors have other signs than its cotangents were made for."""
        first = run.results.get(next(iter(signed_outputs(run.call)), ""))
        if first is None or not first.numel():
            return None
        found = as_array(self.device.fetch(first))
        if run.vectors is None or run.vectors.shape != found.shape:
            run.vectors = found
            return None
        signs = Signs(run.call, run.vectors, found)
        return signs if signs.changed else None

    def _follow(
        self, signs: Signs, run: Execution, number: int, cotangents: list[torch.Tensor], journal: Journal | None
    ) -> list[torch.Tensor]:
        """Cotangents with those signs. The call takes them too, so that the result can stand as a golden."""
        passes, turned = list(run.call.backward), {}
        for label, cotangent in zip(passes[number].cotangents, cotangents, strict=True):
            values = torch.from_numpy(signs.apply(label, as_array(self.device.fetch(cotangent))))
            turned[label] = self.device.place(values.to(cotangent.dtype))
        records = {label: describe(cotangent, journal) for label, cotangent in turned.items()}
        passes[number] = replace(passes[number], cotangents=records)
        run.call = replace(run.call, backward=tuple(passes))
        return list(turned.values())

    def _sampled(self, record: Tensor, tensor: torch.Tensor, journal: Journal | None) -> Tensor:
        if record.blank:
            return record
        if record.size <= SAMPLE:
            return describe_gradient(tensor, journal)
        plain = self.device.fetch(tensor).detach().resolve_conj().resolve_neg()
        plain = plain.rename(None) if record.names else plain  # type: ignore[attr-defined]
        raw = plain.unsqueeze(-1).view(torch.uint8).numpy()  # NumPy picks, because indexing is under test too
        picked = raw[np.unravel_index(sample_positions(record.size, SAMPLE), record.shape)]
        sample = describe(torch.from_numpy(picked.reshape(-1)).view(TORCH_DTYPES[record.dtype]), journal)
        return replace(record, sample=sample, kept=False)

    def _planned_backward(self, run: Execution) -> tuple[Backward, ...]:
        """Seeded cotangents for every result that has a graph, now that their shapes are known."""
        results = {label: tensor for label, tensor in run.results.items() if label.startswith("out.")} or run.results
        cotangents = {}
        for index, (label, tensor) in enumerate(results.items()):
            if tensor.requires_grad:
                record = Tensor(DTYPE_NAMES[tensor.dtype], tuple(tensor.shape), device=tensor.device.type)
                cotangents[label] = seeded(record, Recipe("uniform", index, -1, 1), None)
        return (replace(run.call.backward[0], cotangents=cotangents),) if cotangents else ()
