"""Gives each tensor its sketch, and remembers it for as long as nothing writes to the tensor."""

import weakref
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np
import torch
from msgspec import Struct

from golden.errors import Unsupported
from golden.model.events import Role, Slot
from golden.model.sketches import Sketch, sketch_of
from golden_recorder.light.reducer import Pending, Reducer
from golden_recorder.light.self_test import reducer_for
from golden_replay import compat
from golden_replay.bridge.snapshot import DTYPE_NAMES, check_storable, memory, on_cpu
from golden_replay.devices import device_named

_PLAIN = (torch.Tensor, torch.nn.Parameter)
_MOST_VIEWS = 64  # of one storage, such as the batches of a data set
_FAILED_TEST = (
    "{} got the sketches of known tensors wrong, so every tensor was copied to the host. That is slow, and it can "
    "hide a race. `golden check --suite core` tests the device's sums."
)


class _Known(Struct, gc=False):
    """What is known of one storage."""

    sketches: dict[Hashable, Sketch | Pending] = {}
    made: int = -1  # when a recorded call made it
    used: int = -1  # when it was last read or written


class Sketcher:
    def __init__(self, note: Callable[[str], None], on_device: Callable[[str], object]) -> None:
        self.clock = 0  # it moves on whenever a module is called
        self._note, self._on_device = note, on_device
        self._known: weakref.WeakKeyDictionary[torch.UntypedStorage, _Known] = weakref.WeakKeyDictionary()
        self._reducers: dict[torch.device, Reducer | None] = {}

    def read(self, tensor: torch.Tensor, since: int = -1) -> Slot[Any] | None:
        """Its slot as an input of a call, inside a module that began at the time `since`. None if it has no values."""
        if (plain := _plain(tensor)) is None:
            return None
        try:
            storage = plain.untyped_storage()
        except NotImplementedError:
            raise Unsupported("a tensor inside vmap or another torch.func transform has no storage") from None
        if (known := self._known.get(storage)) is None:
            known = self._known[storage] = _Known()
            role = Role.UNSEEN
        else:
            role = Role.KEPT if known.used < since else Role.MADE
        known.used = self.clock
        version = 0 if plain.is_inference() else compat.version_of(plain)
        layout = plain.numel() if plain.is_contiguous() else (plain.shape, plain.stride())
        key = plain.data_ptr(), layout, plain.dtype, version
        is_lent = plain.is_cpu and not storage.resizable() and not is_parameter(tensor)  # NumPy may write it unseen
        if is_lent or (sketch := known.sketches.get(key)) is None:
            if len(known.sketches) == _MOST_VIEWS:
                del known.sketches[next(iter(known.sketches))]
            sketch = known.sketches[key] = self._sketch(plain, storage)
        return Slot(sketch, plain.shape, Role.WEIGHT if is_parameter(tensor) else role)

    def read_anew(self, tensor: torch.Tensor) -> Slot[Any] | None:
        """Its slot as a result. A kernel may have written it out of sight, so nothing is taken from memory."""
        self.forget(tensor)
        if slot := self.read(tensor):
            if slot.role is Role.UNSEEN and (known := self._known_of(tensor)):
                known.made = self.clock
            slot.role = Role.MADE
        return slot

    def forget(self, tensor: torch.Tensor) -> None:
        """For a tensor that has been written. Its version counter would miss `.data` and fused optimizers."""
        if known := self._known_of(tensor):
            known.sketches.clear()

    def is_older(self, tensor: torch.Tensor, since: int) -> bool:
        """Whether it was there before a module that began then, for all that is known."""
        known = self._known_of(tensor)
        return known is None or known.made < since

    def _known_of(self, tensor: torch.Tensor) -> _Known | None:
        tensor = tensor if type(tensor) in _PLAIN else compat.local_part(tensor)
        return self._known.get(tensor.untyped_storage()) if compat.has_storage(tensor) else None

    def _sketch(self, tensor: torch.Tensor, storage: torch.UntypedStorage) -> Sketch | Pending:
        size = tensor.nbytes
        if not (tensor.is_cpu and tensor.is_contiguous() and size <= storage.nbytes()):
            if not storage.nbytes():
                raise Unsupported("a tensor's memory has been freed")
            if not tensor.is_cpu and (reducer := self._reducer(tensor.device)):
                reducer.device.check_readable()
                return reducer.start(tensor)
            tensor = on_cpu(tensor).detach().contiguous()
        return sketch_of(np.frombuffer(memory(tensor.data_ptr(), size), np.uint8), DTYPE_NAMES[tensor.dtype])

    def _reducer(self, place: torch.device) -> Reducer | None:
        if place not in self._reducers:
            device = device_named(str(place))
            device.check_readable()
            self._on_device(device.kind)
            self._reducers[place] = reducer_for(device)
            if not self._reducers[place]:
                self._note(_FAILED_TEST.format(place))
        return self._reducers[place]

    def fetch(self) -> None:
        """Bring in the sketches that are still on devices."""
        for reducer in filter(None, self._reducers.values()):
            reducer.fetch()


def is_parameter(tensor: torch.Tensor) -> bool:
    """The check of its metaclass is slow, so a plain tensor goes without."""
    return type(tensor) is not torch.Tensor and isinstance(tensor, torch.nn.Parameter)


def settled(sketch: Any) -> Sketch:
    """The sketch of a slot, after `Sketcher.fetch`."""
    return sketch if type(sketch) is Sketch else sketch.sketch


def _plain(tensor: torch.Tensor) -> torch.Tensor | None:
    """A dense tensor with the values that this process has of it, or None where there are none."""
    if type(tensor) not in _PLAIN:
        check_storable(tensor := compat.local_part(tensor))
    if tensor.is_nested:
        tensor = torch.cat([row.reshape(-1) for row in tensor.detach().unbind()])
    elif tensor.layout is not torch.strided:
        tensor = tensor.detach().to_dense()
    elif tensor.dtype not in DTYPE_NAMES:
        tensor = tensor.dequantize()
    elif tensor.is_conj() or tensor.is_neg():
        tensor = tensor.detach().resolve_conj().resolve_neg()
    return tensor if tensor.numel() and not tensor.is_meta and not compat.is_zero_tensor(tensor) else None
