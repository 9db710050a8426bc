"""Finds the repeats that `check` takes after all: the first of each kind to make a NaN or inf."""

import math
from collections.abc import Hashable, Iterable
from contextlib import suppress
from enum import IntEnum
from typing import Any

import torch

from golden.errors import Unsupported
from golden.ops.lookup import row_of
from golden.ops.spec import View
from golden_recorder.capture import signatures
from golden_replay.compat import tree_leaves
from golden_replay.devices import device_named

_WATCHED = (torch.float32, torch.bfloat16, torch.float16, torch.float64)


class _Special(IntEnum):
    """The worst that a tensor holds. Each can follow from the one before, and then the call has made it."""

    NONE = 0
    INF = 1
    NAN = 2


class NonfiniteWatch:
    def __init__(self) -> None:
        self._made: set[tuple[Hashable, _Special]] = set()

    def is_first_to_make_one(self, op: str, args: tuple[Any, ...], kwargs: dict[str, Any], result: Any) -> bool:
        """For a repeat that has run. One that writes its arguments has lost its inputs, so it never is."""
        row = row_of(op)
        if row.view is View.ALWAYS or row.writes or row.uninitialised:
            return False
        if not (special := _worst(result if isinstance(result, tuple | list) else [result])):
            return False
        made = signatures.of_arguments(op, args, kwargs).rough(), special
        if made in self._made or _worst(tree_leaves((args, kwargs))) >= special:
            return False
        self._made.add(made)
        return True


def _worst(values: Iterable[Any]) -> _Special:
    plain = filter(signatures.is_plain, values)
    watched = (value for value in plain if value.dtype in _WATCHED and not value.is_meta)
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
