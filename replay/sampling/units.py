"""Draws from an op whose independent units are known, in batches, counting views and rules as it goes."""

import math
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from golden.fingerprint.format import MAX_BINS, Rate, Series
from golden.fingerprint.views import Tally
from golden_replay.compat import tree_map_only
from golden_replay.sampling import resize
from golden_replay.sampling.probe import Probe, seed_rules, tensors_in
from golden_replay.sampling.samplers.base import eps, widened
from golden_replay.sampling.samplers.table import SamplerSpec

BATCH = 1 << 19  # elements; a batch then stays in a CPU's cache
PIECE = 1 << 22


def add_counts(total: dict[str, Rate], more: Iterable[tuple[str, Rate]]) -> None:
    for name, rate in more:
        known = total.get(name)
        total[name] = (
            Rate(known.hits + rate.hits, known.trials + rate.trials, 1, known.exact and rate.exact) if known else rate
        )


class Units:
    """Draws from one live call. With `on_device` no draw leaves the device, and only its rules can be counted."""

    def __init__(self, probe: Probe, spec: SamplerSpec, *, on_device: bool = False) -> None:
        args, kwargs = _unshared((probe.args, probe.kwargs))
        self.probe, self.spec, self.on_device = replace(probe, args=args, kwargs=kwargs), spec, on_device
        if spec.neutral is not None:
            self.probe.tensors[0].fill_(spec.neutral)
        with probe.modes():
            example = self._call()
        self.target = next((tensor for tensor in self.probe.tensors if tensor is example), None)
        self._reset()
        self.example = self._move(example)
        self.arguments = tree_map_only(Tensor, self._argument, (args, kwargs))
        self.sampler = spec.describe(self.example, *self.arguments)
        self.work = max(tensor.numel() for tensor in (example, *self.probe.tensors))  # elements touched by one call
        self.rules: dict[str, Rate] = {}

    def resized(self, size: int) -> "Units":
        args, kwargs = self.arguments
        arguments = tree_map_only(Tensor, self.probe.fetch, (args, {k: v for k, v in kwargs.items() if k != "out"}))
        args, kwargs = self.spec.resize(arguments, self.example, size)
        if any(tensor.device.type != "cpu" for tensor in self.probe.tensors):
            args, kwargs = tree_map_only(Tensor, lambda t: self.probe.device.place(t) if t.dim() else t, (args, kwargs))
        if "out" in self.probe.kwargs and self.target is not None:
            kwargs = {**kwargs, "out": self.target.new_empty(0)}
        return Units(replace(self.probe, args=args, kwargs=kwargs), self.spec)

    def series(self, calls: int, seed: int, *, bulk: bool, resized: bool) -> Series:
        sampler, tally = self.sampler, None
        self.probe.seed(seed)
        for batch in self._batches(calls):
            x = self._draw(batch)
            self._count_rules(x)
            units = sampler.units(x)
            tally = tally or self._tally(units[0], MAX_BINS if bulk else MAX_BINS // 4)
            tally.add(_rows(units), {name: _rows(derive(x)) for name, derive in sampler.derived.items()})
        assert tally
        return tally.series(resized)

    def soak(self, calls: int, seed: int) -> None:
        # Where no rule looks at a parameter or a neighbour, pieces keep the temporaries of a huge call small.
        pointwise = self.spec.resize in (resize.elements, resize.shape) and self.spec.neutral is None
        pointwise &= all(tensor is self.target for tensor in self.probe.tensors)
        self.probe.seed(seed)
        for batch in self._batches(calls):
            x = self._draw(batch)
            for piece in x.reshape(-1).split(PIECE) if pointwise else [x]:
                self._count_rules(piece)

    def draw_once(self) -> Tensor:
        return self.sampler.units(self._draw(1))

    def check_seeds(self, seed: int) -> None:
        def apart(a: Tensor, b: Tensor) -> int:
            return int(torch.count_nonzero((a != b) & ((a == a) | (b == b))))

        slack = 0 if self.probe.device.kind == "cpu" else self.sampler.slack
        rules = seed_rules(self.probe, seed, self.draw_once, apart, independent=True, slack=slack)
        add_counts(self.rules, rules.items())

    def _batches(self, calls: int) -> Iterable[int]:
        step = max(1, BATCH // self.work)
        return (min(step, calls - done) for done in range(0, calls, step))

    def _call(self) -> Tensor:
        result = self.probe.function(*self.probe.args, **self.probe.kwargs)
        return result if isinstance(result, Tensor) else tensors_in(result)[0]

    def _reset(self) -> None:
        """Overwrite the last draw, so that an element which the op leaves unwritten shows."""
        if self.target is not None:
            unwritten = math.nan if self.target.is_floating_point() or self.target.is_complex() else 0
            self.target.fill_(unwritten if self.spec.neutral is None else self.spec.neutral)

    def _draw(self, calls: int) -> Tensor:
        draws = []
        with self.probe.modes():
            for _ in range(calls):
                self._reset()
                draw = self._call()
                draws.append(draw if self.target is None or (self.on_device and calls == 1) else draw.clone())
        x = self._move(draws[0][None] if calls == 1 else torch.stack(draws))
        return x if self.on_device else widened(x)

    def _move(self, tensor: Tensor) -> Tensor:
        return tensor if self.on_device else self.probe.fetch(tensor)

    def _argument(self, tensor: Tensor) -> Tensor:
        moved = self._move(tensor)
        return moved.clone() if tensor is self.target and self.spec.neutral is not None else moved

    def _count_rules(self, x: Tensor) -> None:
        for rule in self.sampler.rules:
            if (broken := rule.broken(x)).numel():
                add_counts(
                    self.rules, [(rule.name, Rate(int(torch.count_nonzero(broken)), broken.numel(), 1, rule.exact))]
                )

    def _tally(self, units: Tensor, bins: int) -> Tally:
        sampler, step = self.sampler, eps(self.example)
        steps = 4 if step < 1e-6 or sampler.computed else 1
        parameters = {
            name: _rows(widened(value).expand(units.shape)[None])[0] for name, value in sampler.parameters.items()
        }
        strides: Any = [math.prod(units.shape[dim:]) for dim in range(1, units.dim())]
        relative, absolute = (0.0, 0.0) if sampler.discrete else (steps * step, steps * sampler.absolute)
        return Tally(
            units.numel(), strides, parameters, bins=bins, overlap=sampler.overlap, relative=relative, absolute=absolute
        )


def _unshared(arguments: Any) -> Any:
    """The arguments with no graph and no shared memory, so that in `p.bernoulli_(p)` no draw becomes the next p."""
    addresses = set()

    def own(tensor: Tensor) -> Tensor:
        shared = tensor.data_ptr() in addresses
        addresses.add(tensor.data_ptr())
        return tensor.detach().clone() if shared else tensor.detach()

    return tree_map_only(Tensor, own, arguments)


def _rows(x: Tensor) -> np.ndarray:
    return x.reshape(len(x), -1).numpy()
