"""Samplers that multiply their input by what they draw: the dropout family and rrelu.

Their rules see a call's real input. Their fingerprints are drawn on a constant one, where every draw shows.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor

from golden.fingerprint import keys
from golden.fingerprint.format import NamedDistribution
from golden_replay.sampling.samplers.base import Invariant, Sampler, beyond, eps, tiny, widened

SELU_SATURATION = 1.7580993408473766


@dataclass(frozen=True)
class Mask(Sampler):
    # Where a kept value cannot be mistaken for a dropped one.
    distinguishable: Callable[[], Tensor] = field(kw_only=True)


def _mask(out: Tensor, input: Tensor, p: float, scale: float, shift: float = 0.0, dropped: float = 0.0) -> Mask:
    """Each output is `scale * input + shift`, or `dropped`."""
    kept = widened(input) * scale + shift
    size = (kept - shift).abs() + 2 * abs(dropped)
    floor = torch.full((), dropped, dtype=kept.dtype, device=kept.device)

    def is_kept(x: Tensor) -> Tensor:
        return (x - kept).abs() < (x - dropped).abs() if dropped else x.bool()

    def neither(x: Tensor) -> Tensor:
        return beyond(x, kept, out, size) & (beyond(x, floor, out, size) if dropped else x != 0)

    def distinguishable() -> Tensor:
        return beyond(floor, kept, out, 4 * size if dropped else size)

    def gradient(x: Tensor, cotangent: Tensor) -> tuple[Tensor, Tensor]:
        return torch.where(distinguishable(), cotangent * scale * is_kept(x), torch.nan), cotangent * scale

    rules = [Invariant(keys.WRONGLY_SCALED, neither)]
    return Mask(
        rules,
        NamedDistribution("bernoulli", (1 - p,)),
        is_kept,
        gradient=gradient,
        discrete=True,
        distinguishable=distinguishable,
    )


def _by_channel(sampler: Mask, leading: int) -> Sampler:
    """The first `leading` dimensions pick a channel, which is kept or dropped whole."""

    def channels(x: Tensor) -> Tensor:
        return x.reshape(*x.shape[: leading + 1], -1)

    def split(x: Tensor) -> Tensor:
        kept, distinguishable = sampler.units(x), sampler.distinguishable()
        return channels(kept & distinguishable).any(-1) & channels(~kept & distinguishable).any(-1)

    rules = [*sampler.rules, Invariant(keys.SPLIT_CHANNELS, split)]
    return replace(sampler, rules=rules, units=lambda x: channels(sampler.units(x))[..., 0])


def dropout(out: Tensor, /, input: Tensor, p: float = 0.5, *_: Any, **__: Any) -> Mask:
    return _mask(out, input, p, 1 / (1 - p) if p < 1 else 0.0)


def alpha_dropout(out: Tensor, /, input: Tensor, p: float = 0.5, *_: Any, **__: Any) -> Mask:
    scale = ((SELU_SATURATION**2 * p + 1) * (1 - p)) ** -0.5
    return _mask(out, input, p, scale, SELU_SATURATION * scale * p, SELU_SATURATION * scale * (p - 1))


def channelwise(elementwise: Callable[..., Mask], batched_rank: int | None = None) -> Callable[..., Sampler]:
    """An input whose rank is not `batched_rank` has no batch dimension."""

    def describe(out: Tensor, /, *args: Any, **kwargs: Any) -> Sampler:
        return _by_channel(elementwise(out, *args, **kwargs), 2 if batched_rank in (None, out.dim()) else 1)

    return describe


def rrelu(out: Tensor, /, input: Tensor, lower: float = 1 / 8, upper: float = 1 / 3, *_: Any, **__: Any) -> Sampler:
    values = widened(input)
    distinguishable = values.isfinite() & (values * min(abs(lower), abs(upper), 1) < -16 * tiny(out)) | (values == -1)
    step = 3 * eps(out) * max(abs(lower), abs(upper))

    def gradient(x: Tensor, cotangent: Tensor) -> tuple[Tensor, Tensor]:
        return cotangent * torch.where(values > 0, 1, torch.where(distinguishable, x / values, torch.nan)), cotangent

    rules = [
        Invariant(keys.POSITIVES_CHANGED, lambda x: (x != values) & (values > 0)),
        Invariant(
            keys.SLOPES_OUT_OF_RANGE,
            lambda x: ~(((x / values) - (lower + upper) / 2).abs() <= (upper - lower) / 2 + step) & distinguishable,
        ),
    ]
    return Sampler(rules, NamedDistribution("uniform", (lower, upper - lower)), units=torch.neg, gradient=gradient)


dropout1d = channelwise(dropout, 3)
dropout2d = channelwise(dropout)
dropout3d = channelwise(dropout, 5)
feature_alpha_dropout = channelwise(alpha_dropout)
