"""Sketches a tensor on its accelerator, without waiting for it. The numbers come to the host later, in batches."""

import math
from collections.abc import Sequence

import numpy as np
import torch
import xxhash
from msgspec import Struct

from golden.model.sketches import (
    BESIDE_A_MASK,
    MILD_MASK,
    MILD_SHARE,
    WIDTH,
    Sketch,
    is_kept_whole,
    signs_for,
    sketch_of,
    tame_range,
)
from golden_replay.bridge.snapshot import DTYPE_NAMES
from golden_replay.devices import Device

_ROWS = 1 << 18  # that are reduced at once, which bounds the memory of the copies


class Pending(Struct, gc=False, eq=False):
    """A sketch whose numbers are still on the device. A step has thousands, so the collector does not track them."""

    dtype: str
    size: int
    floats: tuple[torch.Tensor, ...] = ()
    integers: tuple[torch.Tensor, ...] = ()
    sketch: Sketch | None = None

    def settle(self, floats: np.ndarray, integers: np.ndarray) -> None:
        """Each piece has its projections and its norm, and then four counts and the sums of its bits."""
        self.floats = self.integers = ()
        if not len(floats):
            native = "uint8" if self.dtype == "bool" else self.dtype
            self.sketch = sketch_of(integers.astype(native).view(np.uint8), self.dtype)
            return
        pieces = floats.reshape(-1, WIDTH + 1).astype(np.float64)
        counts = integers.reshape(len(pieces), -1)[:, :4].sum(0).tolist()
        projections = pieces[:, : min(self.size, WIDTH)].sum(0).astype(np.float32)
        digest = xxhash.xxh3_64_digest(integers.tobytes())[:7]
        self.sketch = Sketch(self.dtype, self.size, digest, projections.tobytes(), math.hypot(*pieces[:, -1]), *counts)


class Reducer:
    """It uses no matrix product, which TF32 and HF32 would round."""

    def __init__(self, device: Device) -> None:
        self.device = device
        self._waiting: list[Pending] = []
        self._signs: dict[int, torch.Tensor] = {}  # by the first row of a piece
        self._weights = device.place(torch.arange(1, _ROWS + 1, device="cpu") * 40503 % 65521 + 1)
        self._signs_from(0)

    def start(self, tensor: torch.Tensor) -> Pending:
        dtype = DTYPE_NAMES[tensor.dtype]
        flat = (torch.view_as_real(tensor.detach()) if tensor.is_complex() else tensor.detach()).reshape(-1)
        pending = Pending(dtype, len(flat))
        if is_kept_whole(dtype, len(flat)):
            pending.integers = (flat.to(torch.int64, copy=True),)
        else:
            for row in range(0, math.ceil(len(flat) / WIDTH), _ROWS):
                self._reduce(flat[row * WIDTH : (row + _ROWS) * WIDTH], row, pending)
        self._waiting.append(pending)
        return pending

    def _reduce(self, piece: torch.Tensor, row: int, into: Pending) -> None:
        rows = math.ceil(len(piece) / WIDTH)
        values = piece.new_zeros((rows, WIDTH), dtype=torch.float32)
        values.view(-1)[: len(piece)] = piece
        bits = values.view(torch.int32)
        sums = [bits.sum(0), (bits.sum(1) * self._weights[:rows]).sum(0, keepdim=True)]
        if piece.element_size() == 8:  # float32 lacks its low bits
            sums.append(piece.contiguous().view(torch.int32).sum(0, keepdim=True))
        low, high = tame_range(into.dtype)
        is_low = values <= low
        if piece.is_floating_point():
            is_mild = values <= MILD_MASK
            is_mask = (is_mild.sum() * MILD_SHARE >= len(piece)) & (is_mild | (values.abs() < BESIDE_A_MASK)).all()
            is_low = is_low | (is_mild & is_mask)
        is_wild = is_low | ~(values < high)
        into.integers += *(mask.sum().view(1) for mask in (is_wild, values.isnan(), values.isinf(), is_low)), *sums
        values.masked_fill_(is_wild, 1).mul_(self._signs_from(row)[:rows])
        into.floats += values.sum(0), torch.linalg.vector_norm(values).view(1)

    def _signs_from(self, row: int) -> torch.Tensor:
        if row not in self._signs:
            self._signs[row] = self.device.place(torch.from_numpy(signs_for(row, _ROWS)[:, None]))
        return self._signs[row]

    def fetch(self) -> None:
        """Wait for the device once, and settle all that has been started."""
        waiting, self._waiting = self._waiting, []
        if waiting:
            self.device.synchronize()  # the program may use several streams
            floats = self._fetched([pending.floats for pending in waiting])
            integers = self._fetched([pending.integers for pending in waiting])
            for pending, *numbers in zip(waiting, floats, integers, strict=True):
                pending.settle(*numbers)

    def _fetched(self, groups: Sequence[Sequence[torch.Tensor]]) -> list[np.ndarray]:
        parts = [part for group in groups for part in group]
        joined = self.device.fetch(torch.cat(parts)).numpy() if parts else np.empty(0)
        return np.split(joined, np.cumsum([sum(map(len, group)) for group in groups])[:-1])
