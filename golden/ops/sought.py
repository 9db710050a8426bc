"""The values that an op looks for. On inputs without them, a kernel that never finds any gives the right result."""

import math

from golden.model.records import Call

_EQUALITIES = ("eq", "ne", "not_equal", "isclose", "isin", "contains")
_ORDERS = ("lt", "le", "gt", "ge", "less", "less_equal", "greater", "greater_equal")
_FIND_NONFINITE = ("isnan", "isinf", "isposinf", "isneginf", "isfinite", "nan_to_num")
_SKIP_NAN = ("nansum", "nanmean", "nanmedian", "nanquantile", "fmax", "fmin")


def sought_values(call: Call) -> tuple[float, ...]:
    """For each of its tensors to hold. Tensors that are compared with each other have a 1 in common."""
    name = call.name.strip("_") if call.is_torch_op else ""
    if name in _FIND_NONFINITE:
        return math.nan, math.inf, -math.inf
    if name in _SKIP_NAN:
        return (math.nan,)
    if name not in _EQUALITIES + _ORDERS:
        return ()
    if len(call.tensors) > 1:
        return (1,)
    other = next((value for value in (*call.args, call.kwargs.get("other")) if isinstance(value, int | float)), None)
    if other is None:  # `x != x` finds NaNs
        return (math.nan,) if call.args[1:] == call.args[:1] else ()
    return (other,) if name in _EQUALITIES else (other - abs(other) - 1, other, other + abs(other) + 1)
