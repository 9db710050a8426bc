"""Runs a random case: once from a seed, for its digests and exact rules, and many times, for its fingerprint."""

import time
from collections.abc import Iterator
from functools import partial
from typing import Any

import msgspec
import torch
import xxhash
from msgspec.structs import replace

from golden.errors import GoldenError
from golden.fingerprint import keys
from golden.fingerprint.format import encode
from golden.model.labels import FIRST_OUTPUT
from golden.model.records import Call, Case, Outcome
from golden.ops.graphs import coarsest_eps, drawn_outputs
from golden_replay.bridge.functions import Function
from golden_replay.bridge.observe import failure
from golden_replay.bridge.rebuild import rebuild
from golden_replay.compat import tree_map_only
from golden_replay.execute.runner import Execution, Runner
from golden_replay.sampling.draws import DRAWS, SUITE_DRAWS, affordable, draw
from golden_replay.sampling.probe import Probe
from golden_replay.sampling.samplers.base import Sampler, beyond, eps, widened
from golden_replay.sampling.samplers.table import SamplerSpec, sampler_of

_GRAPH_STEPS = 3  # a graph's result keeps the roundings of many ops


def _seed(data: bytes) -> int:
    """A seed below 2**31, with room to count on from it, since some generators keep only 32 bits."""
    return xxhash.xxh3_64_intdigest(data) >> 34


def probe_of(runner: Runner, call: Call) -> Probe:
    live = runner.rebuild(call)
    modes = partial(runner.modes, call.modes)
    if call.graph:  # another case judges the outputs that no draw reaches
        function = partial(_some_outputs, live.function, drawn_outputs(call.graph))
        return Probe(
            function, tuple(live.args), {}, runner.device, (), modes, least_eps=_GRAPH_STEPS * coarsest_eps(call)
        )
    cotangent = call.backward[0].cotangents.get(FIRST_OUTPUT) if call.backward else None
    strides = (cotangent and cotangent.strides) or ()
    return Probe(live.function, tuple(live.args), live.kwargs, runner.device, live.generators, modes, strides)


def _some_outputs(graph: Function, places: list[int], *args: Any) -> list[Any]:
    outputs = graph(*args)
    return [outputs[place] for place in places]


class RandomCalls:
    def __init__(self, runner: Runner, draws: int | None = None) -> None:
        self.runner, self.draws = runner, draws
        self.drawn: dict[tuple[bytes, int], Outcome] = {}

    def run(self, case: Case, golden: Outcome | None, *, in_suite: bool = False) -> Outcome:
        """The outcome with its fingerprint. `golden` is None when recording. A suite's case gets more draws."""
        run = self.runner.run(case.call, seed=_seed(case.id.encode()), keep=False)
        call, outcome = run.call, run.outcome
        if outcome.raised or outcome.error or outcome.skipped or not any(t.size for t in outcome.tensors.values()):
            return outcome
        broken = tuple(self._broken(call, run))
        del run  # a soak's tensor is large
        # A replay that gives other draws may be accepted as the new golden, which must not weaken it.
        thorough = in_suite and (golden is None or not golden.has_bits_of(outcome))
        drawn = self._drawn(call.stand_in or call, SUITE_DRAWS if thorough else DRAWS)
        if drawn.raised:
            return Outcome(error=drawn.raised.message) if golden else Outcome(skipped=drawn.raised.message)
        if drawn.error:
            return drawn
        notes, micros = outcome.notes + drawn.notes, outcome.micros + drawn.micros
        return replace(outcome, broken=broken, fingerprint=drawn.fingerprint, notes=notes, micros=micros)

    def _drawn(self, call: Call, default: int) -> Outcome:
        """The fingerprint, or why there is none. It depends on the call alone, so no order or shard changes it."""
        bare = replace(call, backward=(), stand_in=None, raises=None, source="", code="", module="", step=0)
        soak = call.draws if call.draws and call.draws > SUITE_DRAWS else 0
        draws = self.draws or (call.draws if call.draws and not soak else default)
        key = msgspec.json.encode(bare), draws
        if key in self.drawn:
            return self.drawn[key]
        began = time.perf_counter()
        seed = _seed(msgspec.json.encode((call.op, call.args, [tensor.contents for tensor in call.tensors])))
        try:
            # The clock has no say on a CPU, whose fingerprints must repeat, or where the user chose the draws.
            fixed = self.draws or soak or self.runner.device.kind == "cpu"
            made = draws if fixed else affordable(bare, probe_of(self.runner, call), draws)
            blob = encode(draw(bare, probe_of(self.runner, call), made, seed, soak))
            notes = () if made == draws else (f"{call.name} is slow here and got {made:,} draws; --draws sets more",)
            self.drawn[key] = Outcome(fingerprint=self.runner.sink.put(blob), notes=notes)
        except GoldenError:
            raise
        except Exception as error:
            self.drawn[key] = failure(error, self.runner.device, "it raises when it is called repeatedly: ")
        return replace(self.drawn[key], micros=int((time.perf_counter() - began) * 1e6))

    def _broken(self, call: Call, run: Execution) -> Iterator[str]:
        """The exact rules that the seeded run breaks, on the case's own input and parameters."""
        spec, out = sampler_of(call), run.results.get(FIRST_OUTPUT)
        if spec is None or out is None or (call.draws or 0) > SUITE_DRAWS:
            return
        sampler, x = self._describe(call, run, spec, out), widened(self._fetch(out))[None]
        yield from (rule.name for rule in sampler.rules if rule.exact and rule.broken(x).any())
        if not out.is_complex() and not all(self._gradients_follow(call, run, sampler, self._fetch(out))):
            yield keys.GRADIENT_OFF_DRAW

    def _describe(self, call: Call, run: Execution, spec: SamplerSpec, out: torch.Tensor) -> Sampler:
        overwritten = spec.neutral is not None and any(tensor is out for tensor in run.live.tensors)
        live = self.runner.rebuild(call) if overwritten else run.live
        args, kwargs = tree_map_only(torch.Tensor, self._fetch, (tuple(live.args), live.kwargs))
        return spec.describe(self._fetch(out), args, kwargs)

    def _gradients_follow(self, call: Call, run: Execution, sampler: Sampler, out: torch.Tensor) -> Iterator[bool]:
        for label, tensor in run.results.items():
            if not label.is_gradient:
                continue
            gradient = self._fetch(tensor)
            record = call.backward[label.backward_pass].cotangents.get(FIRST_OUTPUT)
            if sampler.gradient is None:
                yield not gradient.any()
            elif record and gradient.shape == out.shape:
                (cotangent,) = rebuild([replace(record, device="cpu")], self.runner.source, self.runner.device)
                expected, size = sampler.gradient(widened(out), widened(cotangent))
                yield not beyond(widened(gradient), expected, max(gradient, out, key=eps), size).any()

    def _fetch(self, tensor: torch.Tensor) -> torch.Tensor:
        return self.runner.device.fetch(tensor).detach()
