"""Finds the tensors among a call's arguments or results, each under a label that says where it lies."""

import dataclasses
from types import SimpleNamespace
from typing import Any

import torch

Labelled = dict[str, torch.Tensor]
_DEEPEST = 4
_LONGEST_DATA = 64  # a longer list that does not begin with a tensor or a container is data


def tensors_among(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Labelled:
    """Labels are positions and keywords, joined by dots: `0`, `2.1`, `mask`."""
    found: Labelled = {}
    for key, value in (*enumerate(args), *kwargs.items()) if kwargs else enumerate(args):
        if isinstance(value, torch.Tensor):
            found[str(key)] = value
        elif value is not None and type(value) not in (int, float, bool):
            _gather(value, str(key), found, _DEEPEST)
    return found


def tensors_of(result: Any) -> Labelled:
    """A single result has the label of the first of several, since implementations differ in what else they return."""
    if isinstance(result, torch.Tensor):
        return {"0": result}
    found: Labelled = {}
    _gather(result, "", found, _DEEPEST)
    if not found and hasattr(result, "__dict__") and not isinstance(result, torch.nn.Module):
        _gather(vars(result), "", found, _DEEPEST)
    return found


def _gather(value: Any, label: str, found: Labelled, depth: int) -> None:
    items: Any
    if isinstance(value, list | tuple):
        is_data = len(value) > _LONGEST_DATA and isinstance(value[0], int | float | str)
        items = () if is_data else enumerate(value)
    elif isinstance(value, dict):
        items = ((key, item) for key, item in value.items() if isinstance(key, str | int))
    elif isinstance(value, torch.distributions.Distribution | SimpleNamespace):
        items = vars(value).items()
    elif dataclasses.is_dataclass(value):
        items = ((field.name, getattr(value, field.name, None)) for field in dataclasses.fields(value))
    else:
        return
    for key, item in items:
        name = f"{label}.{key}" if label else str(key)
        if isinstance(item, torch.Tensor):
            found[name] = item
        elif depth and item is not None and type(item) is not int:
            _gather(item, name, found, depth - 1)
