"""Samplers that draw each element from a named distribution.

Each function takes an example of the output, then the op's own arguments, so Python binds them as torch does.
"""

import math
from typing import Any

import torch
from torch import Tensor

from golden.fingerprint import keys
from golden.fingerprint.format import NamedDistribution
from golden_replay import compat
from golden_replay.sampling.samplers.base import Invariant, Sampler, eps, has_wide_range, widened

NAN = Invariant(keys.NANS, lambda x: x != x)
NEGATIVE = Invariant(keys.NEGATIVES, lambda x: x < 0)
FRACTIONS = Invariant(keys.FRACTIONS, lambda x: x != x.floor() if x.is_floating_point() else x != x)


def _textbook(name: str, *args: Any) -> NamedDistribution | None:
    """The distribution with these parameters, or None unless each is one finite number."""
    if any(isinstance(arg, Tensor) and arg.min() != arg.max() for arg in args):
        return None
    numbers = tuple(float(arg.min() if isinstance(arg, Tensor) else arg) for arg in args)
    return NamedDistribution(name, numbers) if all(map(math.isfinite, numbers)) else None


def _tensors(parameters: dict[str, Any]) -> dict[str, Tensor]:
    return {name: value for name, value in parameters.items() if isinstance(value, Tensor)}


def _infinities(out: Tensor) -> Invariant:
    return Invariant(keys.INFINITIES, lambda x: x.abs() == math.inf, exact=has_wide_range(out))


def _outside(out: Tensor, low: float, high: float) -> Invariant:
    """No value leaves the range. Scaling to it rounds, so a bound other than zero may be passed by a step."""
    step = eps(out) * max(abs(low), abs(high))
    least, most = (low - step if low else 0), (high + step if high else 0)
    return Invariant(keys.OUT_OF_RANGE, lambda x: (x < least) | (x > most))


def uniform(out: Tensor, /, input: Any = None, low: float = 0.0, high: float = 1.0, *_: Any, **__: Any) -> Sampler:
    top = torch.tensor(high, dtype=out.dtype).item()
    at_top = Invariant(keys.AT_UPPER_BOUND, lambda x: x == top, exact=(low, high) == (0, 1))
    absolute = eps(out) * abs(low)
    return Sampler([NAN, _outside(out, low, high), at_top], _textbook("uniform", low, high - low), absolute=absolute)


def rand(out: Tensor, /, *_: Any, **__: Any) -> Sampler:
    return uniform(out)


def normal_(out: Tensor, /, input: Any = None, mean: float = 0.0, std: float = 1.0, *_: Any, **__: Any) -> Sampler:
    return Sampler([NAN, _infinities(out)], _textbook("norm", mean, std))


def randn(out: Tensor, /, *_: Any, **__: Any) -> Sampler:
    return normal_(out)


def normal(out: Tensor, /, mean: Any = 0.0, std: Any = 1.0, *_: Any, **__: Any) -> Sampler:
    """With tensor parameters the draws are standardised, so that a spread of means hides nothing."""
    parameters = _tensors({keys.MEAN: mean, keys.DEVIATION: std})
    if not parameters:
        return normal_(out, None, mean, std)
    mean, std = (torch.as_tensor(value, dtype=widened(out[None][:0]).dtype, device=out.device) for value in (mean, std))
    sound = mean.isfinite() & std.isfinite()
    varies = sound & (std > 0)
    rules = [
        Invariant(keys.NANS, lambda x: (x != x) & sound),
        Invariant(keys.INFINITIES, lambda x: x.isinf() & sound, exact=has_wide_range(out)),
        Invariant(keys.OFF_THE_MEAN, lambda x: (x != mean.to(out.dtype)) & sound & (std == 0)),
    ]
    return Sampler(
        rules,
        NamedDistribution("norm", (0.0, 1.0)) if varies.all() else None,
        units=lambda x: torch.where(varies, (x - mean) / std, 0),
        parameters=parameters,
        absolute=eps(out) * float(torch.where(varies, mean.abs() / std, 0).max()),
    )


def truncated_normal(
    out: Tensor,
    /,
    input: Any,
    mean: float = 0.0,
    std: float = 1.0,
    low: float = -2.0,
    high: float = 2.0,
    *_: Any,
    **__: Any,
) -> Sampler:
    textbook = _textbook("truncnorm", (low - mean) / std, (high - mean) / std, mean, std)
    return Sampler([NAN, _outside(out, low, high)], textbook)


def scaled(out: Tensor, /, *_: Any, **__: Any) -> Sampler:
    """Initialisers whose scale follows from the shape. The views of the extremes pin their bounds."""
    return Sampler([NAN, _infinities(out)])


def exponential(out: Tensor, /, input: Any, lambd: float = 1.0, **_: Any) -> Sampler:
    zeros = Invariant(keys.ZEROS, lambda x: x == 0, exact=has_wide_range(out) and lambd < 1e15)
    return Sampler([NAN, NEGATIVE, zeros, _infinities(out)], _textbook("expon", 0, 1 / lambd))


def log_normal(out: Tensor, /, input: Any, mean: float = 1.0, std: float = 2.0, **_: Any) -> Sampler:
    in_range = has_wide_range(out) and abs(mean) + 9 * std < 85
    rules = [
        NAN,
        NEGATIVE,
        Invariant(keys.ZEROS, lambda x: x == 0, exact=in_range),
        Invariant(keys.INFINITIES, torch.isinf, exact=in_range),
    ]
    return Sampler(rules, _textbook("lognorm", std, 0, math.exp(mean)))


def cauchy(out: Tensor, /, input: Any, median: float = 0.0, sigma: float = 1.0, **_: Any) -> Sampler:
    return Sampler([NAN, _infinities(out)], _textbook("cauchy", median, sigma), absolute=eps(out) * abs(median))


def geometric(out: Tensor, /, input: Any, p: float, **_: Any) -> Sampler:
    wraps = not out.is_floating_point() and p * (1 if out.dtype == torch.bool else torch.iinfo(out.dtype).max) < 50
    rules = [FRACTIONS, Invariant(keys.BELOW_ONE, lambda x: x < 1, exact=not wraps)]
    return Sampler(rules, _textbook("geom", p), discrete=True)


def _integers(low: int, high: int | None) -> Sampler:
    if high is None:
        return Sampler([FRACTIONS, Invariant(keys.OUT_OF_RANGE, lambda x: x < low)], discrete=True)
    # In float64 and against the last value, since float32 would round the bounds and int64 lacks 2**63.
    outside = Invariant(
        keys.OUT_OF_RANGE,
        lambda x: (wide := x.double() if x.is_floating_point() else x).lt(low) | wide.gt(high - 1),
    )
    return Sampler([FRACTIONS, outside], _textbook("randint", low, high), discrete=True)


def _bounds(given: list[Any], low: int | None, high: int | None) -> tuple[int, int | None]:
    """The two bounds, from `(high)` or `(low, high)`, each by position or by name."""
    bounds = [int(bound) if isinstance(bound, Tensor) else bound for bound in given]
    if low is None and len(bounds) == (2 if high is None else 1):
        low = bounds.pop(0)
    return low or 0, bounds[0] if bounds else high


def random_(
    out: Tensor, /, input: Any, *given: Any, low: int | None = None, high: int | None = None, **_: Any
) -> Sampler:
    return _integers(*_bounds(list(given), low, high))


def randint(out: Tensor, /, *given: Any, low: int | None = None, high: int | None = None, **_: Any) -> Sampler:
    return _integers(*_bounds([bound for bound in given if isinstance(bound, int)], low, high))


def bernoulli_(out: Tensor, /, input: Any, p: Any = 0.5, **_: Any) -> Sampler:
    rules = [
        Invariant(keys.NOT_BINARY, lambda x: (x != 0) & (x != 1)),
        Invariant(keys.IMPOSSIBLE_ONES, lambda x: (x == 1) & (p == 0)),
        Invariant(keys.IMPOSSIBLE_ZEROS, lambda x: (x == 0) & (p == 1)),
    ]
    return Sampler(
        rules, _textbook("bernoulli", p), units=Tensor.bool, parameters=_tensors({keys.CHANCE: p}), discrete=True
    )


def bernoulli(out: Tensor, /, input: Tensor, p: Any = None, **_: Any) -> Sampler:
    return bernoulli_(out, input, input if p is None else p)


def poisson(out: Tensor, /, input: Tensor, *_: Any, **__: Any) -> Sampler:
    rules = [FRACTIONS, NEGATIVE, Invariant(keys.IMPOSSIBLE_EVENTS, lambda x: (x != 0) & (input == 0))]
    return Sampler(rules, _textbook("poisson", input), parameters={keys.RATE: input}, discrete=True)


def binomial(out: Tensor, /, count: Tensor, prob: Tensor, *_: Any, **__: Any) -> Sampler:
    rules = [
        FRACTIONS,
        Invariant(keys.OUT_OF_RANGE, lambda x: (x < 0) | (x > count)),
        Invariant(keys.CHANCE_IN_CERTAINTY, lambda x: ((prob == 0) | (prob == 1)) & (x != count * prob)),
    ]
    return Sampler(
        rules, _textbook("binom", count, prob), parameters={keys.COUNT: count, keys.CHANCE: prob}, discrete=True
    )


def gamma(out: Tensor, /, input: Tensor, *_: Any, **__: Any) -> Sampler:
    def gradient(x: Tensor, cotangent: Tensor) -> tuple[Tensor, Tensor]:
        expected = cotangent * compat.standard_gamma_gradient(widened(input), x)
        # The kernel is an approximation that is good to about 1%, whatever the dtype.
        return expected, expected * max(1, 0.01 / max(eps(out), 3e-7))

    rules = [
        NAN,
        NEGATIVE,
        Invariant(keys.ZEROS, lambda x: (x == 0) & (input > 0), exact=has_wide_range(out)),
        _infinities(out),
    ]
    return Sampler(rules, _textbook("gamma", input), parameters={keys.SHAPE: input}, gradient=gradient)
