"""Random kernels. As on an NPU, what they draw follows from a seed and an offset."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor


def _stream(seed: int, offset: int) -> np.random.Generator:
    return np.random.default_rng([seed % 2**64, offset % 2**64])


def _unit(shape: Sequence[int], seed: int, offset: int) -> Tensor:
    return torch.from_numpy(_stream(seed, offset).random(tuple(shape)))


def uniform(like: Tensor, low: float, high: float, seed: int, offset: int) -> Tensor:
    """On a grid that the dtype holds, so that no draw rounds up to `high`."""
    step = torch.finfo(like.dtype).eps / 2
    return low + (high - low) * step * (_unit(like.shape, seed, offset) / step).floor()


def normal(like: Tensor, mean: float, std: float, seed: int, offset: int) -> Tensor:
    return torch.from_numpy(_stream(seed, offset).normal(mean, std, tuple(like.shape)))


def integers(like: Tensor, low: int, high: int, seed: int, offset: int) -> Tensor:
    return torch.from_numpy(_stream(seed, offset).integers(low, high, tuple(like.shape)))


def permutation(count: int, seed: int, offset: int) -> Tensor:
    return torch.from_numpy(_stream(seed, offset).permutation(count))


def bernoulli(like: Tensor, chance: Tensor | float, seed: int, offset: int) -> Tensor:
    return _unit(like.shape, seed, offset) < chance


def multinomial(weights: Tensor, count: int, replacement: bool, seed: int, offset: int) -> Tensor:
    if not replacement:
        return (weights / -_unit(weights.shape, seed, offset).log()).topk(count).indices
    sums = weights.double().cumsum(-1).contiguous()
    points = _unit((*weights.shape[:-1], count), seed, offset) * sums[..., -1:]
    return torch.searchsorted(sums, points, right=True).clamp_max(weights.shape[-1] - 1)


def dropout_mask(shape: Sequence[int], chance: float, seed: int, offset: int) -> Tensor:
    """One bit for each element, padded to a multiple of 128."""
    bits = -(-math.prod(shape) // 128) * 128
    return torch.from_numpy(np.packbits(_stream(seed, offset).random(bits) >= chance, bitorder="little"))


def apply_mask(x: Tensor, mask: Tensor, chance: float) -> Tensor:
    kept = torch.from_numpy(np.unpackbits(mask.numpy(), count=x.numel(), bitorder="little")).reshape(x.shape)
    return x * kept * (1 / (1 - chance) if chance < 1 else 0)
