"""Samplers whose elements depend on each other within a row, and are counted accordingly."""

from typing import Any

import torch
from torch import Tensor

from golden.fingerprint import keys
from golden_replay.sampling.samplers.base import Invariant, Sampler, eps, has_wide_range, tiny, widened
from golden_replay.sampling.samplers.distributions import NAN, NEGATIVE


def _repeats(x: Tensor) -> Tensor:
    return x.sort(dim=-1).values.diff(dim=-1) == 0


def _not_one(out: Tensor, dim: int) -> Invariant:
    allowed = max(4 * eps(out), 1e-4)
    return Invariant(keys.ROWS_OFF_ONE, lambda x: (x.sum(dim) - 1).abs() > allowed)


def multinomial(out: Tensor, /, input: Tensor, num_samples: int, replacement: bool = False, **_: Any) -> Sampler:
    """With replacement each pick is a unit. Without, a row is, and its first and last picks speak for it."""
    weights, categories = widened(input), input.shape[-1]
    # torch lets a row without replacement run out of positive weights, and then it must pick zeros.
    enough = (weights > 0).sum(-1, keepdim=True) >= (1 if replacement else num_samples)

    def weight(x: Tensor) -> Tensor:
        return weights.expand(len(x), *weights.shape).gather(-1, x.clamp(0, categories - 1))

    rules = [
        Invariant(keys.INDICES_OUT_OF_RANGE, lambda x: (x < 0) | (x >= categories)),
        Invariant(keys.PICKS_OF_ZERO_WEIGHT, lambda x: (weight(x) == 0) & enough, exact=has_wide_range(input)),
    ]
    if replacement:
        # A GPU sums the weights in no fixed order, so a draw near the edge between two picks may give either.
        return Sampler(rules, derived={keys.PICKED_WEIGHTS: weight}, discrete=True, slack=categories * 2.0**-23)
    rules.append(Invariant(keys.REPEATED_PICKS, _repeats))
    derived = {
        keys.FIRST_PICKED_WEIGHTS: lambda x: weight(x[..., :1]),
        keys.LAST_PICKED_WEIGHTS: lambda x: weight(x[..., -1:]),
        # Which of several zero weights comes last is not defined.
        keys.LAST_PICKS: lambda x: torch.where(enough, x[..., -1:], -1),
    }
    return Sampler(rules, units=lambda x: x[..., 0], derived=derived, discrete=True)


def randperm(out: Tensor, /, *_: Any, **__: Any) -> Sampler:
    """A permutation's counts vary less than those of independent draws, so the same tests are safe for it."""
    places = torch.arange(len(out), device=out.device)
    rules = [Invariant(keys.NOT_A_PERMUTATION, lambda x: x.sort(dim=-1).values != places)]
    return Sampler(rules, derived={keys.FIXED_POINTS: lambda x: x == places}, discrete=True, overlap=2)


def dirichlet(out: Tensor, /, input: Tensor, *_: Any, **__: Any) -> Sampler:
    return Sampler(
        [NAN, NEGATIVE, _not_one(out, -1)],
        units=lambda x: x[..., 0],
        derived={keys.LAST_SHARES: lambda x: x[..., -1], keys.LARGEST_SHARES: lambda x: x.amax(-1)},
        parameters={keys.CONCENTRATION: input[..., 0]},
        computed=True,
    )


def gumbel_softmax(
    out: Tensor, /, input: Tensor, tau: float = 1.0, hard: bool = False, _eps: float = 0, dim: int = -1, **_: Any
) -> Sampler:
    """A row is a unit. In low precision the largest shares tie, and argmax then takes the first on both sides."""
    dim = dim - out.dim() if dim >= 0 else dim
    logits = widened(input)

    def logit(x: Tensor) -> Tensor:
        return logits.expand_as(x).gather(dim, x.argmax(dim, keepdim=True))

    def gradient(y: Tensor, cotangent: Tensor) -> tuple[Tensor, Tensor]:
        if hard:  # the soft shares that the gradient follows are not returned
            return torch.full_like(y, torch.nan), y
        size = 4 * (y + tiny(out) / eps(out)) * cotangent.abs().amax(dim, keepdim=True) / tau
        return y * (cotangent - (cotangent * y).sum(dim, keepdim=True)) / tau, size

    rules = [Invariant(keys.NANS, torch.isnan, exact=has_wide_range(out)), NEGATIVE, _not_one(out, dim)]
    derived = {keys.PICKED_LOGITS: logit}
    if hard:
        rules.append(Invariant(keys.NOT_BINARY, lambda x: (x - x.round()).abs() > 2 * eps(out)))
    else:
        derived[keys.LARGEST_SHARES] = lambda x: x.amax(dim)
    return Sampler(rules, units=lambda x: x.argmax(dim), derived=derived, gradient=gradient, computed=True)
