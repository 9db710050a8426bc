"""Finds the functions that a random op's row names."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import torch
from torch import Tensor

from golden.model.dtypes import DTYPES
from golden.model.records import Call
from golden.ops.lookup import spec_of
from golden.ops.spec import SPELLINGS, Sampling
from golden_replay.sampling import resize
from golden_replay.sampling.resize import Resize
from golden_replay.sampling.samplers import choices, distributions, masks
from golden_replay.sampling.samplers.base import Sampler

# From each of torch's other keywords to the name that the sampler functions use.
_OWN_NAMES = {other: name for name, others in SPELLINGS.items() for other in others}


@dataclass(frozen=True)
class SamplerSpec:
    sampler: Callable[..., Sampler]
    resize: Resize = resize.elements
    neutral: float | None = None  # the input value that shows every draw, for an op that transforms its input

    def describe(self, out: Tensor, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Sampler:
        """What holds for the draws of a call with these arguments, given an example of its output."""
        if out.is_complex():
            return Sampler([distributions.NAN], units=torch.view_as_real)
        return self.sampler(out, *args, **{_OWN_NAMES.get(name, name): value for name, value in kwargs.items()})


@cache
def _spec(sampling: Sampling) -> SamplerSpec:
    module = next(module for module in (distributions, choices, masks) if hasattr(module, sampling.sampler))
    return SamplerSpec(getattr(module, sampling.sampler), getattr(resize, sampling.resize), sampling.neutral)


def sampler_of(call: Call) -> SamplerSpec | None:
    """The functions for this call's op, or None where it is judged call by call."""
    sampling = spec_of(call).sampling
    if sampling is None or (sampling.neutral and any(DTYPES[tensor.dtype].is_complex for tensor in call.tensors)):
        return None
    return _spec(sampling)
