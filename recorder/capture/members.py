"""Leaves out the repeats within one call on lists of tensors, such as an optimizer's step over every layer."""

from typing import Any, NamedTuple

import torch

from golden.model.records import Call
from golden.ops.lookup import row_of, works_on_lists
from golden_recorder.capture import signatures


class Members(NamedTuple):
    """The places in a call's lists that are kept."""

    places: list[int]
    length: int
    nbytes: int  # of the tensors at all places

    def of(self, value: Any) -> Any:
        """An argument or a result with only those places."""
        is_list = isinstance(value, tuple | list) and len(value) == self.length
        return type(value)(value[place] for place in self.places) if is_list else value


def distinct_members(call: Call, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Members | None:
    """The first place of each signature. None unless the op treats each place by itself, and some place repeats."""
    if not (works_on_lists(call) or row_of(call.op).writes == "*"):
        return None
    values = (*args, *kwargs.values())
    lists = [value for value in values if isinstance(value, tuple | list) and value]
    has_packed_scalars = any(isinstance(value, torch.Tensor) and value.numel() > 1 for value in values)
    if has_packed_scalars or len({len(each) for each in lists}) != 1:
        return None
    first: dict[object, int] = {}
    for place, member in enumerate(zip(*lists, strict=True)):
        first.setdefault(signatures.of_arguments(call.op, member, {}).exact(), place)
    nbytes = sum(item.nbytes for each in lists for item in each if signatures.is_plain(item))
    return Members(list(first.values()), len(lists[0]), nbytes) if len(first) < len(lists[0]) else None
