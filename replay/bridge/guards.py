"""Shows whether a call wrote to the memory round its arguments."""

import ctypes
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import torch

from golden.model.dtypes import DTYPES
from golden.model.geometry import is_dense, strides_of
from golden.model.records import Tensor
from golden.model.surroundings import bounds, pattern_of
from golden_replay.bridge.snapshot import in_stored_order, memory, raw_dtype, raw_elements
from golden_replay.devices import Device

_WINDOW = 1 << 21  # the gaps further inside a wide slice stay untouched, so they cost no memory

Memory = torch.UntypedStorage | torch.Tensor  # on an accelerator, a flat tensor


class Block:
    """The piece of memory that holds one argument, or several that overlap."""

    def __init__(self, members: Sequence[Tensor]) -> None:
        self.members = members
        start, end = bounds(members)
        # A view's offset is counted in its own elements, so the storage begins a whole number of the widest before it.
        widest = max(members, key=lambda record: DTYPES[record.dtype].itemsize)
        self.start = start - (start - widest.offset) % DTYPES[widest.dtype].itemsize  # as their offsets count
        self.size = end - self.start
        self._is_gapless = len(members) == 1 and is_dense(widest)
        if self._is_gapless:
            head, tail = widest.offset - self.start, self.size - widest.trail
        else:
            head = min(_WINDOW, self.size)
            tail = max(self.size - _WINDOW, head)
        # The ranges of bytes that get a known value. They may take in elements too.
        self.windows = [(low, high) for low, high in ((0, head), (tail, self.size)) if low < high]

    def fill(self, address: int, byte: int) -> None:
        for low, high in self.windows:
            ctypes.memset(address + low, byte, high - low)

    def holds_pattern(self, address: int, byte: int) -> bool:
        """Whether all that lies in its windows and is no element still has the pattern."""
        found = np.frombuffer(memory(address, self.size), np.uint8)
        if not self._is_gapless:
            found = self._without_elements(found, byte)
        return all(found[low:high].tobytes() == bytes([byte]) * (high - low) for low, high in self.windows)

    def _without_elements(self, found: np.ndarray, byte: int) -> np.ndarray:
        copy = np.empty_like(found)
        for low, high in self.windows:
            copy[low:high] = found[low:high]
        for record in self.members:
            size = DTYPES[record.dtype].itemsize
            steps = [stride * size for stride in strides_of(record)]
            elements: np.ndarray = np.ndarray(record.shape, raw_dtype(size), copy, record.offset - self.start, steps)
            in_stored_order(elements, record.strides)[...] = np.full(size, byte, np.uint8).view(elements.dtype)[0]
        return copy


class Guard:
    """Watches one block during a call. `whole` is all of its memory, which `skip` bytes precede."""

    def __init__(self, block: Block, tensors: dict[int, torch.Tensor], whole: Memory, skip: int, byte: int) -> None:
        self._block, self.tensors, self._whole, self._skip, self._byte = block, tensors, whole, skip, byte
        self._geometry = self._current_geometry()

    def _current_geometry(self) -> list[tuple[object, ...]]:
        return [(tensor.shape, tensor.stride(), tensor.storage_offset()) for tensor in self.tensors.values()]

    def is_broken(self, device: Device) -> bool:
        if self._current_geometry() != self._geometry:  # a tensor that is resized, as for `out=`, may grow into it
            return False
        whole = device.fetch(self._whole) if isinstance(self._whole, torch.Tensor) else self._whole
        return not self._block.holds_pattern(whole.data_ptr() + self._skip, self._byte)


@dataclass
class Guards:
    """Those of one run, whose blocks hold the pattern of this number."""

    pattern: int = 0
    each: list[Guard] = field(default_factory=list)

    def broken(self, device: Device) -> set[int]:
        """The arguments round which memory changed. Of several that overlap, the first stands for all."""
        return {min(guard.tensors) for guard in self.each if guard.is_broken(device)}


def changes_untouched(record: Tensor, tensor: torch.Tensor) -> bool:
    """Whether a CPU tensor that was filled with the pattern has lost it where an indexed write does not reach."""
    elements = np.ascontiguousarray(raw_elements(tensor)).reshape(-1)
    return any((elements[start:stop].view(np.uint8) != pattern_of([record])).any() for start, stop in record.untouched)
