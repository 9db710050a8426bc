"""Records that hold given values in a given order."""

import numpy as np
import torch
from msgspec.structs import replace

from golden.model.dtypes import DTYPES
from golden.model.geometry import arrange
from golden.model.records import Tensor
from golden.store.memory import MemoryStore
from golden_replay.bridge.snapshot import TORCH_DTYPES, describe, in_stored_order


def rounded_like(values: np.ndarray, like: Tensor, store: MemoryStore) -> Tensor:
    """float64 values, or those of its sample, in the dtype and layout of `like`."""
    if like.sample:
        sample = rounded_like(values, like.sample, store)
        return replace(like, digest=sample.digest or like.digest, sample=sample)
    dtype = DTYPES[like.dtype]
    numbers = np.ascontiguousarray(in_stored_order(values, like.strides)).reshape(-1)
    with np.errstate(all="ignore"):
        if dtype.is_below_float64 and not dtype.is_complex:
            numbers = numbers.real.astype(np.float32)  # as torch rounds to a narrow type
        return _holding(dtype.rounded(numbers), like, store)


def laid_out(tensor: Tensor, strides: tuple[int, ...] | None, store: MemoryStore) -> Tensor:
    """The same values with other strides."""
    if tensor.strides == strides or not tensor.digest:
        return replace(tensor, strides=strides)
    elements = arrange(store.stored(tensor).view(f"V{DTYPES[tensor.dtype].itemsize}"), tensor)
    raw = np.ascontiguousarray(in_stored_order(elements, strides)).reshape(-1).view(np.uint8)
    return _holding(raw, replace(tensor, strides=strides), store)


def _holding(raw: np.ndarray, like: Tensor, store: MemoryStore) -> Tensor:
    flat = describe(
        torch.from_numpy(raw.copy() if not raw.flags.writeable else raw).view(TORCH_DTYPES[like.dtype]), store
    )
    return replace(like, digest=flat.digest, fill=flat.fill, recipe=None, kept=True)
