"""Tries a call on the CPU, to see whether torch takes it and defines its result."""

import ctypes
import itertools
import math
import signal
from collections.abc import Callable, Hashable
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import torch

from golden.model.geometry import Shape, extent, stored_layout
from golden.model.recipes import generate
from golden.model.records import Modes, Recipe
from golden.ops.spec import Product
from golden.suite import STRIDES, Input
from golden_recorder.suites.edges import undefined
from golden_recorder.suites.edges.sample import Sample, shape_of, size_of
from golden_replay import compat
from golden_replay.bridge import functions
from golden_replay.bridge.modes import applied
from golden_replay.bridge.snapshot import DTYPE_NAMES, TORCH_DTYPES, describe, memory
from golden_replay.bridge.values import Encoder
from golden_replay.execute.live import Inner

_MOST_SECONDS = 5  # of CPU time, which only a call that would never end takes
_MOST_COMPARED = 1 << 14  # elements
_FILLER = 0xFF  # makes a NaN in every floating type
_MARGIN = 1024  # elements after each tensor
_MOST_RESULTS = 64


class Trial(NamedTuple):
    """What a call gave."""

    outputs: list[tuple[Shape, str]]  # the shape and dtype of each
    is_one_tensor: bool
    draws: bool
    has_gradient: bool

    @property
    def size(self) -> int:
        return sum(math.prod(shape) for shape, _ in self.outputs)


class _Run(NamedTuple):
    trial: Trial
    results: list[torch.Tensor]  # its outputs, arguments and gradients
    margins: list[torch.Tensor]


class _Noting(compat.DispatchMode):
    """Notes the kernels that run, apart from views."""

    def __init__(self) -> None:
        super().__init__()
        self.kernels: set[Hashable] = set()

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if not func.is_view:
            self.kernels.add(func)
        return func(*args, **(kwargs or {}))


class Probe:
    def __init__(self, may_try: Callable[[int], bool] = lambda attempt: True) -> None:
        """`may_try` hears the number of each attempt beforehand, and refuses one that is known to crash."""
        self._may_try, self._attempts = may_try, itertools.count(1)
        self.is_trusting = True  # until some call is undefined. Large ones are taken to be defined meanwhile.

    def accepted(self, sample: Sample) -> Trial | None:
        """What a call gives, unless torch refuses it. Its sizes may not fit, which oneDNN would not check."""
        with applied(Modes(flags={"mkldnn": False}), "cpu"):
            run = self._attempt(sample, 0)
        return run.trial if isinstance(run, _Run) else None

    def magnitudes(self, sample: Sample) -> np.ndarray | None:
        """Those of a call's first output, if it is complex."""
        run = self._attempt(sample, 0)
        if not (isinstance(run, _Run) and run.results and run.results[0].is_complex()):
            return None
        return run.results[0].detach().to(torch.complex128).abs().numpy()

    def route(self, sample: Sample) -> Hashable:
        """The kernels that a call reaches, and whether it reduces all to one number, which they do in another way."""
        with _Noting() as noting:
            run = self._attempt(sample, 0)
        return frozenset(noting.kernels), isinstance(run, _Run) and run.trial.size == len(run.trial.outputs)

    def refuses(self, sample: Sample) -> bool:
        return isinstance(self._attempt(sample, 0), RuntimeError | IndexError | ValueError | TypeError)

    def defined(self, sample: Sample) -> Trial | None:
        """The same, unless the result depends on memory that nothing wrote or that lies past an argument."""
        if sample.row.product in (Product.RNN, Product.CONV) and not self.accepted(sample):
            return None
        first = self._attempt(sample, 0)
        if not isinstance(first, _Run):
            return None
        if sample.is_elementwise or (sample.size + first.trial.size > _MOST_COMPARED and self.is_trusting):
            return first.trial
        torch.set_deterministic_debug_mode("warn")  # which fills new tensors with NaN
        second = self._attempt(sample, _FILLER)
        torch.set_deterministic_debug_mode("default")
        if isinstance(second, _Run) and _keeps_margins(second) and _contents(first) == _contents(second):
            return first.trial
        self.is_trusting = False
        return None

    def _attempt(self, sample: Sample, filler: int) -> _Run | Exception | None:
        if not self._may_try(next(self._attempts)):
            return None
        signal.setitimer(signal.ITIMER_PROF, _MOST_SECONDS)  # its signal ends the process
        try:
            return _run(sample, filler)
        except Exception as error:
            return error
        finally:
            signal.setitimer(signal.ITIMER_PROF, 0)


def _bytes(dense: torch.Tensor) -> bytes:
    return bytes(memory(dense.data_ptr(), dense.nbytes))


def _keeps_margins(run: _Run) -> bool:
    return all(_bytes(margin).count(_FILLER) == len(margin) for margin in run.margins)


def _contents(run: _Run) -> list[object]:
    return [describe(tensor, None).contents for tensor in run.results]


def _run(sample: Sample, filler: int) -> _Run | None:
    """None where the call's arguments alone show that it is undefined, or its results cannot be stored."""
    built: dict[int, torch.Tensor] = {}
    leaves, margins = [], []
    for tensor in sample.tensors.values():
        if id(tensor) not in built:
            built[id(tensor)], margin = _built(tensor, filler)
            if size_of(tensor):  # an empty `out=` may grow
                margins.append(margin)
            if tensor.grad:
                leaves.append(built[id(tensor)].detach().requires_grad_())
                built[id(tensor)] = Inner.apply(built[id(tensor)], leaves[-1])
    args, kwargs = sample.bound(lambda tensor: built[id(tensor)])
    if undefined.applies(sample, args, kwargs):
        return None
    torch.default_generator.manual_seed(0)
    before = _bytes(torch.default_generator.get_state())
    result = functions.resolve(sample.op)(*args, **kwargs)
    draws = _bytes(torch.default_generator.get_state()) != before
    encode = Encoder()
    encode(result)
    outputs = encode.tensors
    if len(outputs) > _MOST_RESULTS or any(
        output.layout is not torch.strided or output.dtype not in DTYPE_NAMES for output in outputs
    ):
        return None
    if undefined.pivots_on_rounding(sample, args, outputs):
        return None
    if sample.must_be_finite and not all(output.detach().to(torch.complex128).isfinite().all() for output in outputs):
        return None
    if leaves and not sample.is_elementwise and any(map(_has_overflowed, outputs)):
        return None  # a backward pass may start from that result, or make its own
    ends = [tensor for tensor in outputs or built.values() if tensor.requires_grad]
    found = compat.differentiate(ends, [torch.ones_like(end) for end in ends], leaves) if ends else ()
    gradients = [gradient.to_dense() for gradient in found if gradient is not None]
    if undefined.has_pole_at_minus_zero(sample, gradients):
        return None
    described = [(tuple(output.shape), DTYPE_NAMES[output.dtype]) for output in outputs]
    trial = Trial(described, isinstance(result, torch.Tensor), draws, bool(gradients))
    return _Run(trial, [*outputs, *built.values(), *gradients], margins)


def _has_overflowed(output: torch.Tensor) -> bool:
    return output.dtype is torch.float16 and bool(output.isinf().any())


def _built(tensor: Input, filler: int) -> tuple[torch.Tensor, torch.Tensor]:
    """The tensor in memory that is otherwise full of one byte, and the part of that memory after it."""
    shape, dtype = shape_of(tensor), TORCH_DTYPES[tensor.dtype]
    strides = STRIDES[tensor.layout](shape)
    order, sizes = stored_layout(shape, strides)
    end = extent(shape, strides) * dtype.itemsize
    raw = torch.empty(end + _MARGIN * dtype.itemsize, dtype=torch.uint8)
    ctypes.memset(raw.data_ptr(), filler, len(raw))
    flat = raw.view(dtype)
    if end:
        if tensor.kind == "values":
            stored = torch.from_numpy(tensor.data.transpose(order)[(*map(slice, sizes), ...)])
        else:
            stored = _generated(tensor.recipe(0), tensor.dtype, math.prod(sizes)).view(sizes)
        flat.as_strided(sizes, [strides[dim] for dim in order]).copy_(stored)
    placed = flat.as_strided(shape, strides)
    return (placed.conj() if tensor.layout == "conjugated" else placed).detach(), raw[end:]


@lru_cache(maxsize=32)
def _generated(recipe: Recipe, dtype: str, count: int) -> torch.Tensor:
    with np.errstate(all="ignore"):
        return torch.from_numpy(generate(recipe, dtype, count)).view(TORCH_DTYPES[dtype])
