"""Which part of a call's first argument has to be stored: usually its elements, sometimes less, sometimes more."""

from typing import Any

import torch

from golden.model.records import Call
from golden.store.blobs import LARGE
from golden_replay.bridge.observe import is_view_op

# These reach outside their argument's elements, so its whole storage is recorded as one more tensor.
_WHOLE_STORAGE = {"as_strided", "as_strided_", "as_strided_copy", "as_strided_scatter", "resize_", "resize_as_"}
_SHAPE_ONLY = {f"{kind}_like" for kind in ("empty", "zeros", "ones", "full", "rand", "randn")} | {
    f"new_{kind}" for kind in ("empty", "zeros", "ones", "full", "tensor")
}
_BY_INDEX = {"index_copy_", "index_add_", "index_fill_"}
_BY_SCATTER = {"scatter_", "scatter_add_"}


def is_large(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and not value.is_nested and value.numel() * value.element_size() >= LARGE


def _is_basic(key: Any) -> bool:
    """Whether indexing with this key gives a view."""
    if type(key) is tuple:
        return all(map(_is_basic, key))
    return key is None or key is ... or type(key) in (int, slice)


def values_matter(call: Call, args: tuple[Any, ...]) -> bool:
    """False where the result does not depend on the values of a large first argument."""
    if call.name == "__getitem__":
        return not _is_basic(args[1])
    return not (is_view_op(call) or call.name in _SHAPE_ONLY)


def whole_storage(name: str, tensors: list[torch.Tensor]) -> list[torch.Tensor]:
    if name not in _WHOLE_STORAGE or not tensors:
        return []
    first = tensors[0]
    return [torch.empty(0, dtype=first.dtype, device=first.device).set_(first.untyped_storage())]


def narrowed(name: str, args: tuple[Any, ...]) -> tuple[Any, ...]:
    """`big[key] = value` as the same write into the view `big[key]`, which is all that it touches."""
    if name == "__setitem__" and _is_basic(args[1]) and not _in_graph(args):
        try:
            return args[0].detach()[args[1]], ..., args[2]
        except (IndexError, ValueError):  # the call itself will raise, and is recorded whole
            pass
    return args


def masked(name: str, args: tuple[Any, ...]) -> torch.Tensor | None:
    """For a write through index tensors: the destination with zeros, which take no room, wherever it is not written."""
    if name in ("__setitem__", "index_put_") and len(args) >= 3 and not _is_basic(args[1]):
        key = tuple(args[1]) if name == "index_put_" else args[1]
    elif name in _BY_INDEX and len(args) >= 3 and type(args[1]) is int:
        key = (*[slice(None)] * (args[1] % args[0].dim()), args[2])
    elif name in _BY_SCATTER and len(args) >= 3:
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
