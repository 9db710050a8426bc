"""Which part of a call's first argument has to be stored: usually its elements, sometimes less, sometimes more."""

from typing import Any

import torch

from golden.model.records import Call
from golden.ops.lookup import is_in_place, row_of
from golden.ops.spec import Access
from golden.store.blobs import LARGE
from golden_replay.bridge.observe import is_view_op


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
    if row_of(call.op).access not in (Access.WHOLE_STORAGE, Access.GROWS_STORAGE) or not tensors:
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
    big, kept = args[0].detach(), torch.zeros_like(args[0])
    try:
        if key is None:
            return kept.scatter_(args[1], args[2], big.gather(args[1], args[2]))
        kept[key] = big[key]
    except (IndexError, RuntimeError, TypeError):
        return None
    return kept


def _in_graph(args: tuple[Any, ...]) -> bool:
    return torch.is_grad_enabled() and any(getattr(value, "requires_grad", False) for value in args)
