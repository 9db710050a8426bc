"""Which elements of a normalisation's input share one mean."""

import math

from golden.model.geometry import Shape
from golden.model.records import Call, Group
from golden.ops.lookup import argument, spec_of
from golden.ops.spec import Centre


def centred_shape(call: Call, shape: Shape) -> tuple[int, int, int] | None:
    """For its input, or a slice of it: a shape in which each middle index has one mean. None if it takes none."""
    centre, size = spec_of(call).centre, math.prod(shape)
    if centre is None or not size:
        return None
    if centre is Centre.CHANNEL:
        return (shape[0], shape[1], math.prod(shape[2:])) if len(shape) > 1 else None
    if centre is Centre.ROW:
        row = argument(call, "normalized_shape")
        count = math.prod(shape[: -len(row.items) if isinstance(row, Group) else -1])
    else:
        groups = argument(call, "num_groups")
        count = math.prod(shape[:1]) * (groups if isinstance(groups, int) else math.prod(shape[1:2]))
    return (1, count, size // count) if count > 0 and not size % count else None
