"""The older aclop kernels, which torch_npu uses for tensors in internal formats and while JIT is on.

Each takes its inputs, and its attributes as keywords. A format is only a label here: the bytes stay in torch's order.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from standin import draws


def _reduction(reduce: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda x, dims, **attributes: reduce(x, dims.tolist() or list(range(x.dim())))


def _bernoulli(shape: Tensor, chance: Tensor, seed: Tensor, offset: Tensor) -> Tensor:
    return draws.bernoulli(torch.empty(shape.tolist()), chance, int(seed), int(offset))


def _multinomial(weights: Tensor, seed: Tensor, offset: Tensor, numsamples: float, replacement: float) -> Tensor:
    return draws.multinomial(weights, int(numsamples), bool(replacement), int(seed), int(offset))


def _slice(x: Tensor, starts: Tensor, sizes: Tensor) -> Tensor:
    return x[tuple(map(slice, starts.tolist(), (starts + sizes).tolist()))]


KERNELS: dict[str, Callable[..., Any]] = {
    "Abs": torch.abs,
    "Add": torch.add,
    "BroadcastTo": lambda x, shape: x.expand(shape.tolist()),
    "Cast": lambda x, **dtype: x,
    "ConcatD": lambda *parts, concat_dim, N: torch.cat(parts, int(concat_dim)),
    "Equal": torch.eq,
    "Exp": lambda x, **defaults: x.exp(),
    "Fill": lambda shape, value: value.reshape(()).expand(shape.tolist()),
    "Identity": lambda x: x,
    "MaskedFill": lambda x, mask, value: torch.where(mask, value, x),
    "Mul": torch.mul,
    "MultinomialWithReplacement": _multinomial,
    "OnesLike": lambda x: 1,
    "Pack": lambda *parts, axis, N: torch.stack(parts, int(axis)),
    "ReduceLogSumExp": _reduction(torch.logsumexp),
    "ReduceMax": _reduction(torch.amax),
    "Slice": _slice,
    "StatelessBernoulli": _bernoulli,
    "Sub": torch.sub,
    "TransData": lambda x, **formats: x,
    "Transpose": lambda x, order: x.permute(order.tolist()),
    "ZerosLike": lambda x: 0,
}
