"""PyTorch's own OpInfo samples, forward and backward: a few for each op and dtype, spread over all that it has."""

import random
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
import torch.fx.experimental.symbolic_shapes  # ops import it at first use; workers can while they await the plan
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from golden.errors import GoldenError, Unsupported
from golden.model.recipes import seed_of
from golden.suite import Planned, call
from golden_recorder.capture.call import device_kind
from golden_replay.bridge import functions
from golden_replay.bridge.values import Encoder

FLOATS = (torch.float32, torch.float16, torch.bfloat16)
_OTHERWISE = (torch.int64, torch.complex64)  # for ops that take no floats
_SAMPLES = 4
_MOST_ELEMENTS = 20_000
_LIST_LENGTH = 6
_DRAWS = 1 << 14  # the `random` suite is the one that looks closely

Made = tuple[Callable[..., Any], Sequence[Any], dict[str, Any]]


def cases(dtypes: Sequence[torch.dtype] = FLOATS) -> Iterator[Planned]:
    functions, lists = _database()
    for info in functions:
        supported = info.supported_dtypes("cpu")
        chosen = [dtype for dtype in dtypes if dtype in supported] or [d for d in _OTHERWISE if d in supported][:1]
        for turn, dtype in enumerate(chosen):
            yield from _cases_of(info, info.op, dtype, _SAMPLES, turn)
        if info.inplace_variant and chosen:
            yield from _cases_of(info, info.inplace_variant, chosen[0], 1, 1)
    for info in lists:
        for turn, dtype in enumerate(dtypes):
            yield from _cases_of(info, info.op, dtype, 1, turn)


def _database() -> tuple[list[Any], list[Any]]:
    """Imported late: it takes seconds and changes torch's global settings, and only planning needs it."""
    try:
        from torch.testing._internal import common_utils

        # SciPy takes half a second to import, and serves only OpInfo's reference functions.
        with patch.object(common_utils, "TEST_SCIPY", False):
            from torch.testing._internal import common_methods_invocations as tables
    except ModuleNotFoundError as error:
        raise GoldenError(
            f"The opinfo suite uses torch's test helpers, which need {error.name}. Run `pip install {error.name}`."
        ) from None
    kinds = ("unary", "binary", "pointwise", "reduce", "other")
    return tables.op_db, [info for kind in kinds for info in getattr(tables, f"foreach_{kind}_op_db")]


def _cases_of(info: Any, function: Any, dtype: torch.dtype, count: int, turn: int) -> Iterator[Planned]:
    # OpInfo does not say which in-place forms have a derivative.
    differentiable = function is info.op and info.supports_autograd and dtype in info.supported_backward_dtypes("cpu")
    lengths = {"num_input_tensors": [_LIST_LENGTH]} if info.name.startswith("_foreach_") else {}
    seed = seed_of(f"{info.name} {info.variant_test_name} {dtype}")
    torch.default_generator.manual_seed(seed)
    random.seed(seed)
    np.random.seed(seed % 2**32)
    # Not through `info.sample_inputs`, whose search of the stack for a running test costs more than the samples.
    samples = info.sample_inputs_func(info, "cpu", dtype, differentiable and dtype != torch.int64, **lengths)
    fitting = [sample for sample in samples if _fits(sample)]
    for sample in _spread(fitting, count, turn):
        if made := _real_call(info.name, function, (sample.input, *sample.args), sample.kwargs):
            real, args, kwargs = made
            yield call(real, *args, **kwargs).named(info.variant_test_name).raises(None).draws(_DRAWS)


def _tensors(sample: Any) -> list[torch.Tensor]:
    return [leaf for leaf in tree_leaves((sample.input, sample.args, sample.kwargs)) if isinstance(leaf, torch.Tensor)]


def _fits(sample: Any) -> bool:
    encode = Encoder()
    try:
        values = [encode(value) for value in (sample.input, *sample.args, *sample.kwargs.values())]
    except Unsupported:  # such as a module among the arguments
        return False
    tensors = encode.tensors
    if device_kind(tensors, values) not in ("cpu", "meta"):  # OpInfo adds such samples where it finds a GPU
        return False
    dense = all(tensor.layout is torch.strided for tensor in tensors)
    return dense and sum(tensor.numel() for tensor in tensors) <= _MOST_ELEMENTS


def _spread(samples: list[Any], count: int, turn: int) -> list[Any]:
    """The largest, and the rest evenly over the list. Each turn starts elsewhere, so that dtypes cover more."""
    if len(samples) <= count:
        return samples
    sizes = [sum(tensor.numel() for tensor in _tensors(sample)) for sample in samples]
    largest = samples.pop(sizes.index(max(sizes)))
    places = ((step + (turn % 3 + 0.5) / 3) / (count - 1) for step in range(count - 1))
    return [largest, *(samples[int(place * len(samples))] for place in places)]


def _is_op(function: Callable[..., Any]) -> bool:
    return functions.is_known(functions.name_of(function) or "")


class _Found(BaseException):
    pass


class _Finder(TorchFunctionMode):
    """Stops at the first call of the op with this name."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self.name = name
        self.made: Made | None = None

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if _is_op(func) and str(functions.name_of(func)).rpartition(".")[2].startswith(self.name):
            self.made = func, args, kwargs or {}
            raise _Found
        return func(*args, **(kwargs or {}))


def _real_call(name: str, function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Made | None:
    """OpInfo wraps some ops in a lambda that seeds them or reorders their arguments. None where no op is inside."""
    if _is_op(function):
        return function, args, kwargs
    if "<lambda>" not in getattr(function, "__name__", ""):
        return None
    with suppress(_Found, Exception), _Finder(name.rpartition(".")[2]) as finder:
        function(*args, **kwargs)
    return finder.made
