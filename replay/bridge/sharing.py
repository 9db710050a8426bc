"""Which of a call's outputs lie in the memory of its arguments, or of each other."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch

from golden.model.geometry import extent
from golden.model.labels import Label
from golden.model.records import Share
from golden_replay import compat
from golden_replay.bridge.snapshot import raw_elements


def shares(outputs: Mapping[Label, torch.Tensor], arguments: Sequence[torch.Tensor]) -> dict[Label, Share] | None:
    """By their addresses, since a faulty copy may be no view to autograd. None where a tensor has no address.

    Of several arguments that overlap an output, it names the one that starts nearest.
    """
    found: dict[Label, Share] = {}
    ranges = list(map(_range, arguments))
    for label, output in outputs.items():
        if (own := _range(output)) is None or None in ranges:
            return None
        for index, other in enumerate(ranges):
            if other and other[0] < own[1] and own[0] < other[1] and arguments[index].device == output.device:
                share = Share(index, own[0] - other[0])
                if label not in found or abs(share.offset) < abs(found[label].offset):
                    found[label] = share
    return found


def overlaps(outputs: Mapping[Label, torch.Tensor]) -> dict[Label, int]:
    """For each that has an element in the memory of another, the other's number. Parts of one buffer have none."""
    found: dict[Label, int] = {}
    ranges = {label: place for label, output in outputs.items() if (place := _range(output)) and output.numel()}
    reaching: list[Label] = []
    for label in sorted(ranges, key=lambda label: ranges[label][0]):
        reaching = [other for other in reaching if ranges[other][1] > ranges[label][0]]
        if other := next((other for other in reaching if have_common_memory(outputs[label], outputs[other])), None):
            found[label] = other.number
        reaching.append(label)
    return found


def have_common_memory(one: torch.Tensor, other: torch.Tensor) -> bool:
    """Whether some byte belongs to an element of each. It is worked out from addresses, and nothing is read."""
    ours, theirs = _range(one), _range(other)
    if not (ours and theirs and ours[0] < theirs[1] and theirs[0] < ours[1] and one.device == other.device):
        return False
    return np.shares_memory(raw_elements(one), raw_elements(other))


def are_same_bytes(one: torch.Tensor, other: torch.Tensor) -> bool:
    """Whether the values of both are one plain run of the CPU's memory."""
    is_plain = all(
        each.is_cpu and each.is_contiguous() and not (each.is_conj() or each.is_neg()) for each in (one, other)
    )
    return is_plain and (one.data_ptr(), one.nbytes) == (other.data_ptr(), other.nbytes)


def _range(tensor: torch.Tensor) -> tuple[int, int] | None:
    """The addresses at which it starts and stops. A backend that is written in Python may keep its values anywhere."""
    size = tensor.nbytes
    if not size:
        return 0, 0
    if not (tensor.is_cpu or (compat.has_storage(tensor) and tensor.untyped_storage().data_ptr())):
        return None
    start = tensor.data_ptr()
    if not tensor.is_contiguous():
        size = extent(tensor.shape, tensor.stride()) * tensor.element_size()
    return None if compat.is_zero_tensor(tensor) else (start, start + size)
