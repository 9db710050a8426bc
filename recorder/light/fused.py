"""Sketches a float tensor on a GPU in one pass and one launch. Torch's own ops need about 25 of each."""

import math
from typing import Any

import numpy as np
import torch
import triton
import triton.language as tl

from golden.model import sketches
from golden.model.sketches import MILD_SHARE, PIECE, PIECE_SIGNS, WIDTH, Sketch, signs_for, tame_range
from golden_recorder.light.reducer import Pending, Reducer
from golden_replay.bridge.snapshot import DTYPE_NAMES
from golden_replay.devices import Device

_LOWS = {dtype: tame_range(DTYPE_NAMES[dtype])[0] for dtype in (torch.float32, torch.float16, torch.bfloat16)}
_LARGEST = 2**31 - PIECE  # the kernel counts in 32 bits
_SLOTS = 4096  # tensors between two waits for the device

# The kernel reads eight rows as one line, so that each line begins at a multiple of 16 bytes.
_LINE, _LANES = tl.constexpr(8 * WIDTH), tl.constexpr(512)
_TILE = tl.constexpr(4 * 8 * WIDTH)
_SPAN = tl.constexpr(PIECE // 8)  # the elements of one program
_PIECE, _PIECES = tl.constexpr(PIECE), tl.constexpr(len(PIECE_SIGNS))
_HUGE = tl.constexpr(sketches.HUGE)
_MILD_MASK, _BESIDE_A_MASK = tl.constexpr(sketches.MILD_MASK), tl.constexpr(sketches.BESIDE_A_MASK)

# A tensor has three parts, each with the sums of a line and then these. A span of small values adds to the first. Any
# other adds to both the second, for a tensor that is no mask, and the third, for one that turns out to be a mild mask.
_SQUARES, _WILD, _NANS, _INFS, _LOW, _LOUD = (tl.constexpr(8 * WIDTH + number) for number in range(6))


@triton.jit
def _tile(elements, size, signs, at):  # type: ignore[no-untyped-def]
    lanes = tl.arange(0, _LANES)[None, :]
    offsets = tl.arange(0, _TILE // _LINE)[:, None] * _LINE + lanes
    is_inside = (lanes < _LINE) & (at + offsets < size)
    values = tl.load(elements + at + offsets, is_inside, 0).to(tl.float32)
    row_signs = tl.load(signs + (at - at // _PIECE * _PIECE) + offsets, is_inside, 0)  # `%` would hide the alignment
    return values, row_signs.to(tl.float32), at + offsets


@triton.jit
def _add(part, projections, squares, sign):  # type: ignore[no-untyped-def]
    lanes = tl.arange(0, _LANES)
    line = tl.where(lanes == _SQUARES, squares, sign * tl.sum(projections, 0))
    tl.atomic_add(part + lanes, line.to(tl.float64), lanes <= _SQUARES, sem="relaxed")


@triton.jit
def _count(counter, is_counted):  # type: ignore[no-untyped-def]
    count = tl.sum(tl.sum(is_counted.to(tl.int32), 1), 0)
    tl.atomic_add(counter, count.to(tl.float64), count > 0, sem="relaxed")


@triton.jit
def _add_wild(part, elements, size, signs, start, sign, low):  # type: ignore[no-untyped-def]
    projections = tl.zeros((_TILE // _LINE, _LANES), tl.float32)
    squares = tl.zeros_like(projections)
    for step in range(_SPAN // _TILE):
        values, row_signs, _ = _tile(elements, size, signs, start + step * _TILE)
        is_tame = (values > low) & (values < _HUGE)
        _count(part + _WILD, ~is_tame)
        _count(part + _NANS, values != values)
        _count(part + _INFS, tl.abs(values) == float("inf"))
        _count(part + _LOW, values <= low)
        _count(part + _LOUD, ~((values <= _MILD_MASK) | (tl.abs(values) < _BESIDE_A_MASK)))
        values = tl.where(is_tame, values, 1.0)
        projections += values * row_signs
        squares += values * values
    _add(part, projections, tl.sum(tl.sum(squares, 1), 0), sign)


@triton.jit(do_not_specialize=["slot"])
def _reduce(elements, size, low, slot, signs, piece_signs, sums, digests):  # type: ignore[no-untyped-def]
    start, parts = tl.program_id(0) * _SPAN, sums + slot * 3 * _LANES
    sign = tl.load(piece_signs + start // _PIECE % _PIECES)
    projections = tl.zeros((_TILE // _LINE, _LANES), tl.float32)
    squares, hashes = tl.zeros_like(projections), projections.to(tl.uint64)
    for step in tl.static_range(_SPAN // _TILE):
        values, row_signs, places = _tile(elements, size, signs, start + step * _TILE)
        projections += values * row_signs
        squares += values * values
        # Each element is mixed with its place. Squares of 32 bits keep a change of one element from being lost.
        mixed = values.to(tl.uint32, bitcast=True) + places.to(tl.uint32) * 0x61C88647
        mixed = (mixed ^ (mixed >> 15)) * 0x2C1B3C6D
        hashes += mixed.to(tl.uint64) * mixed.to(tl.uint64)
    tl.atomic_add(digests + slot, tl.sum(tl.sum(hashes, 1), 0).to(tl.int64), sem="relaxed")
    if tl.min(tl.min((squares < _BESIDE_A_MASK * _BESIDE_A_MASK).to(tl.int32), 1), 0) == 1:
        _add(parts, projections, tl.sum(tl.sum(squares, 1), 0), sign)
    else:
        _add_wild(parts + _LANES, elements, size, signs, start, sign, low)
        _add_wild(parts + 2 * _LANES, elements, size, signs, start, sign, _MILD_MASK)


class FusedReducer(Reducer):
    def __init__(self, device: Device) -> None:
        super().__init__(device)
        signs = torch.from_numpy(signs_for(0, PIECE // WIDTH).repeat(WIDTH).astype(np.float16))
        self._sums = torch.zeros((_SLOTS, 3, _LANES.value), dtype=torch.float64, device=device.name)
        self._digests = torch.zeros(_SLOTS, dtype=torch.int64, device=device.name)
        self._shared = device.place(signs), device.place(torch.from_numpy(PIECE_SIGNS)), self._sums, self._digests
        self._addresses = [tensor.data_ptr() for tensor in self._shared]
        self._slots: list[Pending] = []
        self._kernels: dict[tuple[Any, ...], Any] = {}
        device.synchronize()  # before any other stream uses these

    def start(self, tensor: torch.Tensor) -> Pending:
        size, dtype = tensor.numel(), tensor.dtype
        if dtype not in _LOWS or size > _LARGEST:
            return super().start(tensor)
        if len(self._slots) == _SLOTS:
            self.fetch()
        tensor = tensor if tensor.is_contiguous() else tensor.detach().contiguous()
        with torch.cuda.device(tensor.get_device()):
            self._launch(tensor, size)
        self._slots.append(pending := Pending(DTYPE_NAMES[dtype], size))
        return pending

    def _launch(self, tensor: torch.Tensor, size: int) -> None:
        """Triton's look-up of a kernel, and its check of each tensor, take longer than the launch. So they run once."""
        grid, address = (-(-size // _SPAN.value), 1, 1), tensor.data_ptr()
        numbers = size, _LOWS[tensor.dtype], len(self._slots)
        key = tensor.dtype, size == 1, size % 16 == 0, address % 16 == 0  # Triton compiles a kernel for each
        if kernel := self._kernels.get(key):
            kernel[grid](address, *numbers, *self._addresses)
        else:
            self._kernels[key] = _reduce[grid](tensor.detach(), *numbers, *self._shared, num_warps=8)

    def fetch(self) -> None:
        super().fetch()
        slots, self._slots = self._slots, []
        if not slots:
            return
        self.device.synchronize()
        sums, digests = self._sums[: len(slots)], self._digests[: len(slots)]
        lines = sums[..., : _LINE.value].unflatten(-1, (-1, WIDTH)).sum(-2)
        parts = self.device.fetch(torch.cat([lines, sums[..., _SQUARES.value : _LOUD.value + 1]], -1)).numpy()
        _settle(slots, parts, self.device.fetch(digests).numpy().tobytes())
        sums.zero_()
        digests.zero_()
        self.device.synchronize()


def _settle(slots: list[Pending], parts: np.ndarray, digests: bytes) -> None:
    calm, plain, masked = parts.transpose(1, 0, 2)
    lows, loud = masked[:, -2:].T
    is_mask = (loud == 0) & (lows * MILD_SHARE >= [pending.size for pending in slots])
    sums = calm + np.where(is_mask[:, None], masked, plain)
    numbers = sums[:, :WIDTH].astype(np.float32), sums[:, WIDTH].tolist(), sums[:, WIDTH + 1 : -1].astype(int).tolist()
    for slot, (pending, projections, squares, counts) in enumerate(zip(slots, *numbers, strict=True)):
        digest = digests[8 * slot + 2 : 8 * slot + 8]  # its length tells it from the other kinds
        values = projections[: pending.size].tobytes()
        pending.sketch = Sketch(pending.dtype, pending.size, digest, values, math.sqrt(squares), *counts)
