"""What makes one call a repeat of another.

Signatures are read from live arguments, since most calls are repeats and must cost little.
"""

import math
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import msgspec
import numpy as np
import torch

from golden.model.geometry import strides_of
from golden.model.graphs import key_of
from golden.model.records import Call, Group, Modes, Ref, Value
from golden_recorder.capture.compiled import GRAPH, GraphRun
from golden_replay.bridge.modes import current_modes
from golden_replay.bridge.snapshot import TORCH_DTYPES
from golden_replay.bridge.values import decode

_PLAIN_TENSORS = (torch.Tensor, torch.nn.Parameter)
_OPTIONS = (str, torch.dtype, torch.device, torch.memory_format, torch.layout, type)
_EXPONENTS = frozenset([-math.inf, *(halves / 2 for halves in range(-8, 9)), math.inf])


class _Layout(NamedTuple):
    """All that a signature knows of a tensor."""

    dtype: torch.dtype
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    requires_grad: bool
    device: str


class Signature(NamedTuple):
    """A call, from which either of its two keys can be read."""

    op: Hashable
    modes: Modes
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    def exact(self) -> Hashable:
        """Its op, its modes, its tensors' layouts and its other arguments, but for the values of most floats."""
        return self._key(_exactly)

    def rough(self) -> Hashable:
        """The same for calls that differ only in their integers, and in sizes between the same powers of two."""
        return self._key(_roughly)

    def _key(self, describe: Callable[[Any], Hashable]) -> Hashable:
        keywords = [(name, describe(self.kwargs[name])) for name in sorted(self.kwargs)] if self.kwargs else ()
        return describe, self.op, msgspec.json.encode(self.modes), *map(describe, self.args), *keywords


def of_arguments(op: Hashable, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Signature:
    """For a call that is about to be made."""
    first = args[0] if args else None
    first = first[0] if type(first) in (tuple, list) and first else first
    kind = first.device.type if isinstance(first, torch.Tensor) and not (first.is_cpu or first.is_meta) else "cpu"
    return Signature(op, current_modes(kind), args, kwargs)


def of_record(call: Call) -> Signature:
    """For a stored call."""

    def revived(value: Value) -> Any:
        if isinstance(value, Ref):
            tensor = call.tensors[value.index]
            return _Layout(
                TORCH_DTYPES[tensor.dtype], tensor.shape, strides_of(tensor), bool(tensor.grad), tensor.device
            )
        if isinstance(value, Group):
            items = tuple(map(revived, value.items))
            return slice(*items) if value.kind == "slice" else items
        return decode(value, (), [])

    kwargs = {name: revived(value) for name, value in call.kwargs.items()}
    if call.graph:
        kwargs[GRAPH] = key_of(call.graph, call.compiler)
    return Signature(call.op, call.modes, tuple(map(revived, call.args)), kwargs)


def is_plain(value: Any) -> bool:
    return type(value) in _PLAIN_TENSORS and _has_strides(value)


def _has_strides(tensor: torch.Tensor) -> bool:
    return tensor.layout is torch.strided and not tensor.is_nested


def _exactly(value: Any) -> Hashable:
    """A learning rate changes at every step, so a float counts only where it may choose a kernel, as exponents do."""
    if isinstance(value, torch.Tensor):
        return _layout_of(value)
    if value is None or isinstance(value, _Layout | int):
        return value
    if isinstance(value, tuple | list):
        return tuple(map(_exactly, value))
    if isinstance(value, float):
        return float, value if value in _EXPONENTS else None
    if isinstance(value, slice | range):
        return type(value).__name__, _exactly((value.start, value.stop, value.step))
    if isinstance(value, dict):
        return _exactly(list(value.items()))
    if isinstance(value, np.ndarray):
        return value.dtype, value.shape
    if isinstance(value, GraphRun):
        return value.graph.key
    if isinstance(value, np.generic):
        return value.dtype, _exactly(value.item())
    return value if isinstance(value, _OPTIONS) else type(value)


def _layout_of(tensor: torch.Tensor) -> Hashable:
    if not _has_strides(tensor):
        return tensor.layout, tensor.dtype, _exactly(tensor.unbind()) if _is_plain_nest(tensor) else None
    device = "cpu" if tensor.is_cpu else tensor.device.type
    layout = _Layout(tensor.dtype, tensor.shape, tensor.stride(), tensor.requires_grad, device)
    return layout if type(tensor) in _PLAIN_TENSORS else (type(tensor), layout)


def _is_plain_nest(tensor: torch.Tensor) -> bool:
    return tensor.is_nested and type(tensor) is torch.Tensor


def _roughly(value: Any) -> Hashable:
    value = _layout_of(value) if is_plain(value) else value
    if isinstance(value, _Layout):
        return value._replace(shape=tuple(size.bit_length() for size in value.shape), strides=())
    if isinstance(value, tuple | list):
        return len(value).bit_length(), frozenset(map(_roughly, value))
    if isinstance(value, np.ndarray):
        return value.dtype, value.size.bit_length()
    is_of_integers = type(value) in (int, slice, range) or isinstance(value, np.integer)
    return type(value).__name__ if is_of_integers else _exactly(value)
