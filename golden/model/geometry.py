"""The order in which a tensor's elements are stored.

Dimensions go from the largest stride to the smallest, and an expanded one is stored once. So a dense tensor is
stored as it lies in memory: it is hashed without a copy, and a weight and its transpose share their bytes.
"""

import math
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from golden.model.dtypes import DTYPES
from golden.model.records import Tensor

Shape = tuple[int, ...]


@lru_cache(maxsize=4096)
def contiguous_strides(shape: Shape) -> Shape:
    strides, step = [], 1
    for size in reversed(shape):
        strides.append(step)
        step *= max(size, 1)
    return tuple(reversed(strides))


def strides_of(tensor: Tensor) -> Shape:
    return contiguous_strides(tensor.shape) if tensor.strides is None else tensor.strides


def extent(shape: Sequence[int], strides: Sequence[int]) -> int:
    """How many elements lie from the first to the last, gaps included."""
    return 0 if 0 in shape else 1 + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))


@lru_cache(maxsize=4096)
def stored_layout(shape: Shape, strides: Shape | None) -> tuple[Shape, Shape]:
    """The dimensions in stored order, and the size that each is stored with."""
    if strides is None:
        return tuple(range(len(shape))), shape
    order = tuple(sorted(range(len(shape)), key=lambda dim: -strides[dim]))
    return order, tuple(shape[dim] if strides[dim] else min(shape[dim], 1) for dim in order)


def arrange(flat: np.ndarray, tensor: Tensor) -> np.ndarray:
    """Stored elements as a read-only array of the tensor's own shape."""
    order, sizes = stored_layout(tensor.shape, tensor.strides)
    return np.broadcast_to(flat.reshape(sizes).transpose(np.argsort(order)), tensor.shape)


def stored_count(tensor: Tensor) -> int:
    return math.prod(stored_layout(tensor.shape, tensor.strides)[1])


def span(tensor: Tensor) -> int:
    """The bytes from a tensor's first element to the end of its last."""
    return extent(tensor.shape, strides_of(tensor)) * DTYPES[tensor.dtype].itemsize


def steps_of(tensor: Tensor) -> Shape:
    """The strides that matter: those of its dimensions with more than one element."""
    pairs = zip(tensor.shape, strides_of(tensor), strict=True)
    return tuple(stride for size, stride in pairs if size > 1) if tensor.size else ()


def is_dense(tensor: Tensor) -> bool:
    """Whether its elements fill one piece of memory, each once."""
    if tensor.strides is None:
        return True
    order, _ = stored_layout(tensor.shape, tensor.strides)
    sizes = tuple(tensor.shape[dim] for dim in order)
    return all(
        size == 1 or tensor.strides[dim] == step
        for dim, size, step in zip(order, sizes, contiguous_strides(sizes), strict=True)
    )


def may_overlap_itself(tensor: Tensor) -> bool:
    """False where each dimension steps past all that the finer ones reach, as in any slice of a dense tensor."""
    if tensor.strides is None or not tensor.size:
        return False
    reach = 0
    for stride, size in sorted(zip(tensor.strides, tensor.shape, strict=True)):
        if size > 1 and stride <= reach:
            return True
        reach += (size - 1) * stride
    return False
