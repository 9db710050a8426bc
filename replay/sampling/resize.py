"""The same call at another size.

A tiny call cannot reach millions of draws by repetition, and a huge one cannot be repeated often enough to show what
happens at one position. Each function takes CPU arguments, an example of the output and the elements wanted.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from golden_replay.compat import tree_map_only

Arguments = tuple[tuple[Any, ...], dict[str, Any]]
Resize = Callable[[Arguments, Tensor, int], Arguments]


def _rows(rows: Tensor, count: int) -> Tensor:
    """Repeated to grow, and picked evenly to shrink."""
    wanted = torch.arange(count)
    return rows[wanted % len(rows) if count > len(rows) else wanted * len(rows) // count]


def elements(arguments: Arguments, out: Tensor, size: int) -> Arguments:
    """The rank stays, since dropout by channel and the initialisers depend on it."""

    def resized(tensor: Tensor) -> Tensor:
        if out.dim() and not tensor.dim():
            return tensor
        return _rows(tensor.expand(out.shape).reshape(-1), size).view(size, *[1] * (out.dim() - 1))

    return tree_map_only(Tensor, resized, arguments)


def rows(arguments: Arguments, out: Tensor, size: int) -> Arguments:
    """More or fewer rows of the same length."""

    def resized(tensor: Tensor) -> Tensor:
        count = max(1, size // max(tensor.shape[-1], out.shape[-1]))
        return _rows(tensor.reshape(-1, tensor.shape[-1]), count)

    return tree_map_only(Tensor, resized, arguments)


def softmax_rows(arguments: Arguments, out: Tensor, size: int) -> Arguments:
    args, kwargs = arguments
    dim = args[4] if len(args) > 4 else kwargs.get("dim", -1)
    moved = tree_map_only(Tensor, lambda tensor: tensor.movedim(dim, -1), (args[:4], {**kwargs, "dim": -1}))
    return rows(moved, out.movedim(dim, -1), size)


def shape(arguments: Arguments, out: Tensor, size: int) -> Arguments:
    """For factories, which take a shape as one sequence, by name, or spread over the arguments."""
    args, kwargs = arguments
    if "size" in kwargs:
        return args, {**kwargs, "size": (size,)}
    if any(isinstance(arg, tuple | list) for arg in args):
        return tuple((size,) if isinstance(arg, tuple | list) else arg for arg in args), kwargs
    return (size,), kwargs


def shape_or_elements(arguments: Arguments, out: Tensor, size: int) -> Arguments:
    args, kwargs = arguments
    has_tensor = any(isinstance(arg, Tensor) for arg in (*args, *kwargs.values()))
    return (elements if has_tensor else shape)(arguments, out, size)


def length(arguments: Arguments, out: Tensor, size: int) -> Arguments:
    return (size,), {name: value for name, value in arguments[1].items() if name != "n"}
