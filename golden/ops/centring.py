"""Which elements of a normalisation's input share one mean."""

import math

from golden.model.records import Call, Group
from golden.ops.lookup import argument, spec_of
from golden.ops.spec import Centre


def centred_shape(call: Call) -> tuple[int, int, int] | None:
    """A shape for its input in which each index of the middle dimension has one mean. None if it takes no mean."""
    centre = spec_of(call).centre
    if centre is None or not call.tensors or not call.tensors[0].size:
        return None
    shape, size = call.tensors[0].shape, call.tensors[0].size
    if centre is Centre.CHANNEL:
        return (shape[0], shape[1], math.prod(shape[2:])) if len(shape) > 1 else None
    if centre is Centre.ROW:
        row = argument(call, "normalized_shape")
        count = math.prod(shape[: -len(row.items) if isinstance(row, Group) else -1])
    else:
        groups = argument(call, "num_groups")
        count = math.prod(shape[:1]) * (groups if isinstance(groups, int) else math.prod(shape[1:2]))
    return (1, count, size // count) if count > 0 and not size % count else None
