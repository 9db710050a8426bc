"""Which part of a call's first argument has to be stored: usually its elements, sometimes less, sometimes more."""

from typing import Any

import numpy as np
import torch

from golden.model.records import Call
from golden.model.surroundings import MOST_UNTOUCHED_RUNS
from golden.ops.effects import reaches_outside
from golden.ops.lookup import is_in_place, row_of
from golden.ops.spec import Access
from golden.store.blobs import LARGE, nonzero_runs
from golden_recorder.capture.zeros import zeros_like
from golden_replay.bridge.observe import is_view_op
from golden_replay.bridge.snapshot import raw_elements
from golden_replay.devices import device_named


def is_large(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and not value.is_nested and value.numel() * value.element_size() >= LARGE


def _is_basic(key: Any) -> bool:
    """Whether indexing with this key gives a view."""
    if type(key) is tuple:
        return all(map(_is_basic, key))
    return key is None or key is ... or type(key) in (int, slice)


def values_matter(call: Call, args: tuple[Any, ...]) -> bool:
    """False where the result does not depend on the values of a large first argument."""
    if row_of(call.op).access is Access.READS_BY_KEY:
        return not _is_basic(args[1])
    return not (is_view_op(call) or row_of(call.op).access is Access.SHAPE_ONLY)


def whole_storage(call: Call, tensors: list[torch.Tensor]) -> list[torch.Tensor]:
    """For an op that reaches outside its argument's elements: the whole storage, as one more tensor."""
    if not reaches_outside(call) or not tensors:
        return []
    first = tensors[0]
    return [torch.empty(0, dtype=first.dtype, device=first.device).set_(first.untyped_storage())]


def narrowed(call: Call, args: tuple[Any, ...]) -> tuple[Any, ...]:
    """`big[key] = value` as the same write into the view `big[key]`, which is all that it touches."""
    if row_of(call.op).access is Access.WRITES_BY_KEY and _is_basic(args[1]) and not _in_graph(args):
        try:
            return args[0].detach()[args[1]], ..., args[2]
        except (IndexError, ValueError):  # the call itself will raise, and is recorded whole
            pass
    return args


def masked(call: Call, args: tuple[Any, ...]) -> torch.Tensor | None:
    """For a write through index tensors: the destination with zeros, which take no room, wherever it is not written."""
    return _written_part(call, args, args[0].detach())


def _written_part(call: Call, args: tuple[Any, ...], big: torch.Tensor) -> torch.Tensor | None:
    """The elements of `big`, which has the destination's shape, at the places that the call writes."""
    access = row_of(call.op).access
    if len(args) < 3 or not (access is Access.WRITES_BY_KEY or is_in_place(call)):
        return None
    if access in (Access.WRITES_BY_KEY, Access.WRITES_BY_INDICES) and not _is_basic(args[1]):
        key = tuple(args[1]) if access is Access.WRITES_BY_INDICES else args[1]
    elif access is Access.WRITES_BY_INDEX and type(args[1]) is int:
        key = (*[slice(None)] * (args[1] % args[0].dim()), args[2])
    elif access is Access.WRITES_BY_SCATTER:
        key = None
    else:
        return None
    if _in_graph(args) or not args[0].is_contiguous():
        return None
    kept = zeros_like(big)
    try:
        if key is None:
            return kept.scatter_(args[1], args[2], big.gather(args[1], args[2]))
        kept[key] = big[key]
    except (IndexError, RuntimeError, TypeError):
        return None
    return kept


def untouched(call: Call, args: tuple[Any, ...]) -> tuple[tuple[int, int], ...]:
    """The longest runs of elements that `masked` turns to zero, each as its start and its stop."""
    is_written = _written_part(call, args, args[0].new_ones((), dtype=torch.bool).expand(args[0].shape))
    if is_written is None:
        return ()
    on_cpu = device_named(is_written.device.type).fetch(is_written)
    written = raw_elements(on_cpu).reshape(-1).view(bool)
    edges = [  # block by block, since most of a large mask has never been touched
        start + np.flatnonzero(np.diff(written[start:stop], prepend=False, append=False))
        for start, stop in nonzero_runs(written)
    ]
    runs = np.concatenate([[0], *edges, [written.size]]).reshape(-1, 2)
    runs = runs[runs[:, 0] < runs[:, 1]]
    longest = np.sort(np.argsort(runs[:, 0] - runs[:, 1], kind="stable")[:MOST_UNTOUCHED_RUNS])
    return tuple((start, stop) for start, stop in runs[longest].tolist())


def _in_graph(args: tuple[Any, ...]) -> bool:
    return torch.is_grad_enabled() and any(getattr(value, "requires_grad", False) for value in args)
