"""PyTorch's own OpInfo samples, forward and backward: a few for each op and dtype, spread over all that it has."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
import torch.fx.experimental.symbolic_shapes  # ops import it at first use; workers can while they await the plan

from golden.errors import Unsupported
from golden.suite import Planned, call
from golden_recorder.suites import database
from golden_replay.bridge.placement import device_kind
from golden_replay.bridge.values import Encoder
from golden_replay.compat import tree_leaves

FLOATS = (torch.float32, torch.float16, torch.bfloat16)
_OTHER_DTYPES = (torch.int64, torch.complex64)  # for ops that take no floats
_SAMPLES = 4
_MOST_ELEMENTS = 20_000
_LIST_LENGTH = 6
_DRAWS = 1 << 14  # the `random` suite is the one that looks closely


def cases(dtypes: Sequence[torch.dtype] = FLOATS) -> Iterator[Planned]:
    plain_ops, foreach_ops = database.tables()
    for info in plain_ops:
        # An op that takes none of the wanted dtypes gets the first other one that it does take.
        chosen = _supported(info, dtypes) or _supported(info, _OTHER_DTYPES)[:1]
        for turn, dtype in enumerate(chosen):
            yield from _cases_of(info, info.op, dtype, count=_SAMPLES, turn=turn)
        if info.inplace_variant and chosen:
            yield from _cases_of(info, info.inplace_variant, chosen[0], count=1, turn=1)
    for info in foreach_ops:
        for turn, dtype in enumerate(dtypes):
            yield from _cases_of(info, info.op, dtype, count=1, turn=turn)


def _cases_of(info: Any, function: Any, dtype: torch.dtype, count: int, turn: int) -> Iterator[Planned]:
    # OpInfo does not say which in-place forms have a derivative.
    differentiable = function is info.op and info.supports_autograd and dtype in info.supported_backward_dtypes("cpu")
    lengths = {"num_input_tensors": [_LIST_LENGTH]} if info.name.startswith("_foreach_") else {}
    database.seed_for(info, dtype)
    # Not through `info.sample_inputs`, whose search of the stack for a running test costs more than the samples.
    samples = info.sample_inputs_func(info, "cpu", dtype, differentiable and dtype != torch.int64, **lengths)
    fitting = [sample for sample in samples if _fits(sample)]
    for sample in _spread(fitting, count, turn):
        if found := database.real_call(info.name, function, (sample.input, *sample.args), sample.kwargs):
            real, args, kwargs = found
            yield call(real, *args, **kwargs).named(info.variant_test_name).raises(None).draws(_DRAWS)


def _supported(info: Any, dtypes: Sequence[torch.dtype]) -> list[torch.dtype]:
    return [dtype for dtype in dtypes if dtype in info.supported_dtypes("cpu")]


def _tensors(sample: Any) -> list[torch.Tensor]:
    return [leaf for leaf in tree_leaves((sample.input, sample.args, sample.kwargs)) if isinstance(leaf, torch.Tensor)]


def _fits(sample: Any) -> bool:
    """Whether a sample can be stored, is for the CPU, and is dense and small."""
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
    """Choose the largest sample, and others evenly over the list. Each turn starts elsewhere, to cover more."""
    if len(samples) <= count:
        return samples
    sizes = [sum(tensor.numel() for tensor in _tensors(sample)) for sample in samples]
    largest = samples.pop(sizes.index(max(sizes)))
    places = ((step + (turn % 3 + 0.5) / 3) / (count - 1) for step in range(count - 1))
    return [largest, *(samples[int(place * len(samples))] for place in places)]
