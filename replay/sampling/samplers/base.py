"""What is known about one call of a random op, given its arguments."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field

import torch
from torch import Tensor

from golden.fingerprint.format import NamedDistribution


@dataclass(frozen=True)
class Invariant:
    """Something that must not happen. `broken` marks where it did, in draws stacked along a new first dimension."""

    name: str
    broken: Callable[[Tensor], Tensor]
    _: KW_ONLY
    exact: bool = True  # False where the dtype lets a correct sampler do it now and then


@dataclass(frozen=True)
class Sampler:
    """The defaults describe an op that draws every element by itself."""

    rules: Sequence[Invariant] = ()
    textbook: NamedDistribution | None = None
    # From stacked draws to one value for each independent unit, with the call still first.
    units: Callable[[Tensor], Tensor] = lambda x: x
    derived: Mapping[str, Callable[[Tensor], Tensor]] = field(default_factory=dict)
    parameters: Mapping[str, Tensor] = field(default_factory=dict)  # each broadcasts to the units of one call
    # From the output and its cotangent to the gradient of the input, with NaN where the output does not tell, and
    # the size of the terms that round in it.
    gradient: Callable[[Tensor, Tensor], tuple[Tensor, Tensor]] | None = None  # None where every gradient is zero
    discrete: bool = False  # rounding cannot move its values
    computed: bool = False  # see `Fingerprint.computed`
    absolute: float = 0.0  # how far one step of the dtype moves a unit, beyond its share of the value
    overlap: int = 1
    slack: float = 0.0  # the share of its draws that may move under one seed, on an accelerator


def eps(tensor: Tensor) -> float:
    return torch.finfo(tensor.dtype).eps if tensor.is_floating_point() or tensor.is_complex() else 0.0


def tiny(tensor: Tensor) -> float:
    return torch.finfo(tensor.dtype).tiny if tensor.is_floating_point() else 0.0


def has_wide_range(tensor: Tensor) -> bool:
    """Whether a draw practically never underflows or overflows. In float16 one in 30 million is zero."""
    return tiny(tensor) < 1e-30


def widened(tensor: Tensor) -> Tensor:
    """The same values in a dtype that NumPy has and that both libraries compute with quickly."""
    if tensor.is_floating_point():
        return tensor if tensor.dtype == torch.float64 else tensor.float()
    return tensor if tensor.dtype == torch.bool or tensor.is_complex() else tensor.long()


def beyond(actual: Tensor, expected: Tensor, like: Tensor, size: Tensor) -> Tensor:
    """Where two values differ by more than a few roundings in the dtype of `like`, of terms of the given size."""
    allowed = max(3 * eps(like), 1e-6) * size.abs() + 2 * tiny(like)
    in_range = expected.abs() < (torch.finfo(like.dtype).max / 2 if like.is_floating_point() else torch.inf)
    return ~((actual - expected).abs() <= allowed) & in_range
