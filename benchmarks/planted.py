"""Faults of the kinds that real backends have had, each a wrapper around a correct torch call."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from golden.fingerprint.format import Fingerprint, decode, encode
from golden.model.records import Call
from golden_replay.devices import device_named
from golden_replay.sampling.draws import draw_units
from golden_replay.sampling.probe import Probe
from golden_replay.sampling.samplers.table import sampler_of

SHAPE = (301, 437)
Op = Callable[..., Tensor]


@dataclass(frozen=True)
class Subject:
    op: Op
    arguments: Callable[[], tuple[Any, ...]]

    def fingerprint(self, op: Op, draws: int, seed: int) -> Fingerprint:
        probe = Probe(op, self.arguments(), {}, device_named("cpu"))
        return decode(encode(draw_units(probe, sampler_of(Call(f"torch.{self.op.__name__}")), draws, seed)))


def _spread(low: float, high: float, shape: tuple[int, ...] = SHAPE) -> Tensor:
    return torch.rand(shape, generator=torch.Generator().manual_seed(0)) * (high - low) + low


SUBJECTS = {
    "uniform_": Subject(Tensor.uniform_, lambda: (torch.zeros(SHAPE),)),
    "normal_": Subject(Tensor.normal_, lambda: (torch.zeros(SHAPE),)),
    "normal": Subject(torch.normal, lambda: (_spread(-5, 5), _spread(0.5, 2).flip(0))),
    "exponential_": Subject(Tensor.exponential_, lambda: (torch.zeros(SHAPE),)),
    "log_normal_": Subject(Tensor.log_normal_, lambda: (torch.zeros(SHAPE), 0.0, 1.0)),
    "cauchy_": Subject(Tensor.cauchy_, lambda: (torch.zeros(SHAPE),)),
    "geometric_": Subject(Tensor.geometric_, lambda: (torch.zeros(SHAPE), 0.2)),
    "randint": Subject(torch.randint, lambda: (1000, SHAPE)),
    "bernoulli_": Subject(Tensor.bernoulli_, lambda: (torch.zeros(SHAPE), 0.3)),
    "bernoulli": Subject(torch.bernoulli, lambda: (_spread(0, 1),)),
    "poisson": Subject(torch.poisson, lambda: (_spread(0.5, 20),)),
    "gamma": Subject(torch._standard_gamma, lambda: (_spread(0.5, 4),)),
    "multinomial": Subject(torch.multinomial, lambda: (_spread(-0.3, 1, (301, 20)).relu(), 437, True)),
    "randperm": Subject(torch.randperm, lambda: (100,)),
    "dropout": Subject(F.dropout, lambda: (torch.ones(SHAPE), 0.1)),
    "dropout2d": Subject(F.dropout2d, lambda: (torch.ones(16, 64, 5, 5), 0.1)),
}


def after(change: Callable[[Tensor], Any]) -> Callable[[Op], Op]:
    """Change the flat output in place."""

    def plant(op: Op) -> Op:
        def faulty(*args: Any) -> Tensor:
            out = op(*args)
            change(out.view(-1))
            return out

        return faulty

    return plant


def before(change: Callable[..., tuple[Any, ...]]) -> Callable[[Op], Op]:
    return lambda op: lambda *args: op(*change(*args))


def rarely(value: float, rate: float) -> Callable[[Op], Op]:
    return after(lambda x: x.masked_fill_(torch.rand(len(x)) < rate, value))


def period(length: int) -> Callable[[Op], Op]:
    return after(lambda x: x.copy_(x[torch.arange(len(x)) % length]))


def unwritten(op: Op) -> Op:
    def faulty(x: Tensor, *args: Any) -> Tensor:
        old = x.view(-1)[-3:].clone()
        op(x, *args).view(-1)[-3:] = old
        return x

    return faulty


def reseeded(op: Op) -> Op:
    def faulty(*args: Any) -> Tensor:
        with torch.random.fork_rng(devices=[]):
            return op(*args)

    return faulty


def coarse_exponential(x: Tensor) -> None:
    x.copy_(-torch.log((torch.randint(2048, x.shape) + 0.5) / 2048))


def correlate(x: Tensor) -> None:
    x[1:] = (x[1:] + 0.05 * x[:-1]) / math.hypot(1, 0.05)


def one_cycle(x: Tensor) -> None:
    """What an off-by-one in Fisher and Yates' shuffle gives: no value stays in its place."""
    order = x.clone()
    x[order] = order.roll(1)


def shuffled(p: Tensor) -> tuple[Tensor]:
    return (p.view(-1)[torch.randperm(p.numel(), generator=torch.Generator().manual_seed(1))].view_as(p),)


FAULTS: list[tuple[str, str, Callable[[Op], Op]]] = [
    ("exponential_", "scale 1% too large", after(lambda x: x.mul_(1.01))),
    ("exponential_", "zeros at 1e-5", rarely(0, 1e-5)),
    ("exponential_", "tail clipped at 10", after(lambda x: x.clamp_(max=10))),
    ("exponential_", "11-bit uniform source", after(coarse_exponential)),
    ("exponential_", "period of 65,536", period(65536)),
    ("exponential_", "three unwritten last elements", unwritten),
    ("normal_", "scale 1% too large", after(lambda x: x.mul_(1.01))),
    ("normal_", "mean off by 0.01", after(lambda x: x.add_(0.01))),
    ("normal_", "tail clipped at 4 sigma", after(lambda x: x.clamp_(-4, 4))),
    ("normal_", "zeros at 1e-5", rarely(0, 1e-5)),
    ("normal_", "infinities at 3e-6", rarely(math.inf, 3e-6)),
    ("normal_", "three last elements zero", after(lambda x: x[-3:].zero_())),
    ("normal_", "neighbours correlated by 0.05", after(correlate)),
    (
        "normal_",
        "second half mirrors the first",
        after(lambda x: x[65536:131072].copy_(-x[:65536][: max(0, len(x) - 65536)])),
    ),
    ("normal", "std used as variance", before(lambda mean, std: (mean, std.sqrt()))),
    ("normal", "std permuted", before(lambda mean, std: (mean, *shuffled(std)))),
    ("uniform_", "scale 1% too small", after(lambda x: x.mul_(0.99))),
    ("uniform_", "11-bit source", after(lambda x: x.mul_(2048).floor_().add_(0.5).div_(2048))),
    ("uniform_", "16-bit source", after(lambda x: x.mul_(65536).floor_().add_(0.5).div_(65536))),
    ("uniform_", "upper bound at 3e-6", rarely(1, 3e-6)),
    ("uniform_", "period of 50,021", period(50021)),
    ("uniform_", "generator not advanced", reseeded),
    ("log_normal_", "sigma 1% too large", before(lambda x, mean, std: (x, mean, std * 1.01))),
    ("cauchy_", "tails clipped at 10,000", after(lambda x: x.clamp_(-1e4, 1e4))),
    ("geometric_", "p 1% too large", before(lambda x, p: (x, p * 1.01))),
    ("randint", "modulo of 12 bits", lambda op: lambda high, size: op(4096, size) % high),
    ("randint", "top value never drawn", lambda op: lambda high, size: op(high - 1, size)),
    ("bernoulli_", "p 1% too large", before(lambda x, p: (x, p * 1.01))),
    ("bernoulli_", "period of 65,536", period(65536)),
    ("bernoulli_", "period of 10,007", period(10007)),
    ("bernoulli_", "one row drawn for all", after(lambda x: x.copy_(x[torch.arange(len(x)) % SHAPE[1]]))),
    ("bernoulli", "p permuted", before(shuffled)),
    ("bernoulli", "p rounded down to 7 bits", before(lambda p: ((p * 128).floor() / 128,))),
    (
        "poisson",
        "rounded normal above rate 10",
        lambda op: lambda r: op(r).where(r < 10, torch.normal(r, r.sqrt()).round().relu()),
    ),
    ("gamma", "shape 1% too large", before(lambda shape: (shape * 1.01,))),
    ("multinomial", "zero weights picked at 1e-5", before(lambda w, *rest: (w + 1e-5, *rest))),
    ("multinomial", "weights to the power 0.95", before(lambda w, *rest: (w**0.95, *rest))),
    ("randperm", "one cycle only", after(one_cycle)),
    (
        "dropout",
        "keeps 1% too much",
        lambda op: lambda x, p: x * torch.empty_like(x).bernoulli_((1 - p) * 1.01) / (1 - p),
    ),
    ("dropout", "kept values not scaled", after(lambda x: x.mul_(0.9))),
    ("dropout2d", "drops elements", lambda op: F.dropout),
    ("dropout2d", "one mask for the batch", lambda op: lambda x, p: x * op(torch.ones_like(x[:1]), p)),
]
