"""Which of a call's outputs lie in the memory of its arguments."""

from collections.abc import Mapping, Sequence

import torch

from golden.model.geometry import extent
from golden.model.labels import Label
from golden.model.records import Share
from golden_replay import compat


def shares(outputs: Mapping[Label, torch.Tensor], arguments: Sequence[torch.Tensor]) -> dict[Label, Share] | None:
    """By their addresses, since a faulty copy may be no view to autograd. None where a tensor has no address."""
    if not all(map(_has_address, (*outputs.values(), *arguments))):
        return None
    found, ranges = {}, [_range(argument) for argument in arguments]
    for label, output in outputs.items():
        start, stop = _range(output)
        overlaps = [
            Share(index, start - low)
            for index, (low, high) in enumerate(ranges)
            if max(low, start) < min(high, stop) and arguments[index].device == output.device
        ]
        if overlaps:
            found[label] = min(overlaps, key=lambda share: abs(share.offset))
    return found


def _has_address(tensor: torch.Tensor) -> bool:
    """A backend that is written in Python may keep its values anywhere."""
    if tensor.is_cpu:
        return not compat.is_zero_tensor(tensor)
    return compat.has_storage(tensor) and (tensor.untyped_storage().data_ptr() != 0 or not tensor.numel())


def _range(tensor: torch.Tensor) -> tuple[int, int]:
    start = tensor.data_ptr()
    if tensor.is_contiguous():
        return start, start + tensor.nbytes
    return start, start + extent(tensor.shape, tensor.stride()) * tensor.element_size()
