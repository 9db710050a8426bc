"""Helpers for kernels written in Python."""

from collections.abc import Callable, Sequence
from functools import cache, wraps
from typing import Any

import torch
from torch._ops import OpOverload


def operator_named(name: str) -> OpOverload:
    """The op that the dispatcher calls `aten::add.Tensor`."""
    namespace, _, rest = name.partition("::")
    packet, _, overload = rest.partition(".")
    return getattr(getattr(getattr(torch.ops, namespace), packet), overload or "default")


@cache
def _strict_tensor_positions(op: OpOverload) -> list[int]:
    if torch._C._should_allow_numbers_as_tensors(op._opname):
        return []
    return [position for position, argument in enumerate(op._schema.arguments) if str(argument.type) == "Tensor"]


def with_tensor_operands(op: OpOverload, args: Sequence[Any]) -> list[Any]:
    """A number that torch wrapped as a tensor reaches a Python kernel bare, and most ops refuse it that way."""
    operands = list(args)
    for position in _strict_tensor_positions(op):
        if position < len(args) and isinstance(number := args[position], int | float | complex):
            other = next((value for value in args if isinstance(value, torch.Tensor)), number)
            operands[position] = torch.scalar_tensor(number, dtype=torch.result_type(other, number), device="cpu")
    return operands


def unrecorded(function: Callable[..., Any]) -> Callable[..., Any]:
    """Hide the function's own torch calls from the recorder, as those of a C++ kernel are."""

    @wraps(function)
    def hidden(*args: Any, **kwargs: Any) -> Any:
        with torch._C.DisableTorchFunction():
            return function(*args, **kwargs)

    return hidden
