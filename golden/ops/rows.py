"""Which parts of its first argument a call treats one by one, so that it can be split or cut."""

from golden.model.records import Call, Group, Ref
from golden.ops.arithmetic import is_elementwise
from golden.ops.lookup import argument, spec_of, works_on_lists
from golden.ops.spec import Rows, Sum


def is_pointwise(call: Call) -> bool:
    return (is_elementwise(call) or spec_of(call).rows is Rows.ELEMENTS) and not works_on_lists(call)


def reduced_dims(call: Call) -> list[int]:
    """Empty unless the call is a reduction of its first argument."""
    if spec_of(call).sums is not Sum.REDUCED or call.args[:1] != (Ref(0),) or not call.tensors[0].shape:
        return []
    given, rank = argument(call, "dim"), len(call.tensors[0].shape)
    dims = given.items if isinstance(given, Group) else () if given is None else (given,)
    return sorted(dim % rank for dim in dims if isinstance(dim, int)) or list(range(rank))


def rank_of_a_row(call: Call) -> int | None:
    """How many of the first argument's last dimensions the op takes together, where it treats such rows one by one."""
    rows, rank = spec_of(call).rows, len(call.tensors[0].shape)
    if call.args[:1] != (Ref(0),) or Ref(0) in list(call.values())[1:]:
        return None
    if rows is Rows.ALONG_DIM and rank and isinstance(dim := argument(call, "dim"), int):
        return rank - dim % rank
    if rows is Rows.NORMALIZED_SHAPE and isinstance(shape := argument(call, "normalized_shape"), Group):
        return len(shape.items)
    if rows is Rows.TIMES_MATRIX and all(len(tensor.shape) <= 2 for tensor in call.tensors[1:]):
        return 1
    return None
