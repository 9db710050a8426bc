"""Which of a call's outputs lie in the memory of its arguments."""

from collections.abc import Mapping, Sequence

import torch

from golden.model.geometry import extent
from golden.model.labels import Label
from golden.model.records import Share
from golden_replay import compat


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
