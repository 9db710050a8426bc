"""The calls of a program that `check` looks at. Their number does not grow with the length of the run."""

import math
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import suppress
from enum import IntEnum
from typing import Any

import torch

from golden.errors import Unsupported
from golden.ops.lookup import row_of
from golden.ops.spec import View
from golden_recorder.capture.repeats import Repeat
from golden_replay.bridge.modes import current_modes
from golden_replay.compat import tree_leaves
from golden_replay.devices import device_named

_MOST_VARIANTS = 8  # signatures that differ only in their integers and a little in their sizes
_PLAIN_TENSORS = (torch.Tensor, torch.nn.Parameter)
_WATCHED = (torch.float32, torch.bfloat16, torch.float16, torch.float64)

Args = tuple[Any, ...]
Kwargs = dict[str, Any]


class _Special(IntEnum):
    """The worst that a tensor holds. Each can follow from the one before, and then the call has made it."""

    NONE = 0
    INF = 1
    NAN = 2


class Sample:
    """It works on live arguments, since most calls are repeats and must cost little."""

    def __init__(self, per_signature: int) -> None:
        self._per_signature = per_signature
        self._taken: Counter[object] = Counter()
        self._variants: Counter[object] = Counter()
        self._made: set[tuple[object, _Special]] = set()

    def as_repeat(self, op: str, args: Args, kwargs: Kwargs) -> Repeat | None:
        """None unless there are enough calls like this one."""
        signature = _key(_exactly, op, args, kwargs)
        if taken := self._taken.get(signature):
            return Repeat(signature) if taken >= self._per_signature else None
        rough = _key(_roughly, op, args, kwargs)
        return Repeat(rough) if self._variants[rough] >= _MOST_VARIANTS else None

    def take(self, op: str, args: Args, kwargs: Kwargs) -> tuple[object, object]:
        """Count a call, and return its exact and its rough signature."""
        signature, rough = _key(_exactly, op, args, kwargs), _key(_roughly, op, args, kwargs)
        if signature not in self._taken:
            self._variants[rough] += 1
        self._taken[signature] += 1
        return signature, rough

    def is_first_to_make_nonfinite(self, op: str, args: Args, kwargs: Kwargs, result: Any) -> bool:
        """For a repeat that has run. One that writes its arguments has lost its inputs, so it never is."""
        row = row_of(op)
        if row.view is View.ALWAYS or row.writes or row.uninitialised:
            return False
        if not (special := _worst(result if isinstance(result, tuple | list) else [result])):
            return False
        made = _key(_roughly, op, args, kwargs), special
        if made in self._made or _worst(tree_leaves((args, kwargs))) >= special:
            return False
        self._made.add(made)
        return True


def _key(describe: Callable[[Any], object], op: str, args: Args, kwargs: Kwargs) -> object:
    kind = args[0].device.type if args and type(args[0]) in _PLAIN_TENSORS and not args[0].is_meta else "cpu"
    # Equal modes are one object, which lives as long as the process.
    return op, id(current_modes(kind)), *map(describe, args), *kwargs, *map(describe, kwargs.values())


def _exactly(value: Any) -> object:
    """Of a float, only whether it is zero counts, since a learning rate changes at every step."""
    if _is_plain(value):
        return value.dtype, value.shape, value.stride(), value.requires_grad, value.device
    if isinstance(value, tuple | list):
        return tuple(map(_exactly, value))
    if isinstance(value, slice):
        return _exactly((value.start, value.stop, value.step))
    if isinstance(value, float):
        return value != 0
    return value if isinstance(value, int | str | torch.dtype | torch.device | torch.memory_format) else type(value)


def _roughly(value: Any) -> object:
    if _is_plain(value):
        return value.dtype, tuple(size.bit_length() for size in value.shape), value.requires_grad, value.device
    if isinstance(value, tuple | list):
        return len(value).bit_length(), frozenset(map(_roughly, value))
    return type(value) if type(value) in (int, slice) else _exactly(value)


def _is_plain(value: Any) -> bool:
    return type(value) in _PLAIN_TENSORS and value.layout is torch.strided and not value.is_nested


def _worst(values: Iterable[Any]) -> _Special:
    watched = (value for value in values if _is_plain(value) and value.dtype in _WATCHED and not value.is_meta)
    with suppress(Unsupported):  # a graph is being captured, and has no values yet
        return max(map(_special_in, watched), default=_Special.NONE)
    return _Special.NONE


def _special_in(tensor: torch.Tensor) -> _Special:
    if not tensor.is_cpu:
        device_named(str(tensor.device)).check_readable()
    values = tensor.detach()
    if math.isfinite(values.sum().item()):  # which is the quickest way to read them all
        return _Special.NONE
    if values.isnan().any():
        return _Special.NAN
    return _Special.INF if values.isinf().any() else _Special.NONE
