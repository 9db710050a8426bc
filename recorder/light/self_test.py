"""Chooses the fastest way in which a device gets sketches right."""

import math
from contextlib import suppress

import numpy as np
import torch

from golden.model.sketches import Sketch, sketch_of
from golden_recorder.light.reducer import Reducer
from golden_replay.bridge.snapshot import raw_elements
from golden_replay.devices import Device

_SIZES = ((7, 3), (301, 67))
_DTYPES = (torch.float32, torch.float16, torch.int64)


def reducer_for(device: Device) -> Reducer | None:
    """None if tensors must go to the host."""
    if device.kind == "cuda":
        with suppress(Exception):  # Triton may be missing, or its C compiler, or its support for this GPU
            from golden_recorder.light.fused import FusedReducer

            if passes_self_test(fused := FusedReducer(device)):
                return fused
    return plain if passes_self_test(plain := Reducer(device)) else None


def passes_self_test(reducer: Reducer) -> bool:
    """Whether known tensors get the sketches there that they get on the host."""
    samples = [_sample(shape, dtype) for shape in _SIZES for dtype in _DTYPES]
    try:
        placed = [reducer.device.place(sample).T for sample in samples]
        started = [[reducer.start(each) for each in (tensor, tensor.contiguous(), tensor.flip(0))] for tensor in placed]
        reducer.fetch()
    except (RuntimeError, TypeError):  # it lacks one of the kernels
        return False
    return all(_agree(sample.T, *(each.sketch for each in trio)) for sample, trio in zip(samples, started, strict=True))


def _sample(shape: tuple[int, int], dtype: torch.dtype) -> torch.Tensor:
    values = 100 * np.sin(np.arange(math.prod(shape)) ** 1.5)
    if dtype.is_floating_point:
        values[[2, 5, 11, 17]] = np.nan, np.inf, -np.inf, torch.finfo(dtype).min
    return torch.from_numpy(values.reshape(shape)).to(dtype)


def _agree(sample: torch.Tensor, found: Sketch | None, again: Sketch | None, flipped: Sketch | None) -> bool:
    assert found and again and flipped
    right = sketch_of(raw_elements(sample).flatten().view(np.uint8), found.dtype)
    return (
        found.digest == again.digest != flipped.digest
        and (found.wild, found.nans, found.infs, found.lows) == (right.wild, right.nans, right.infs, right.lows)
        and math.isclose(found.norm, right.norm, rel_tol=1e-4)
        and float(np.linalg.norm(found.numbers - right.numbers)) <= 2e-6 * right.norm
    )
