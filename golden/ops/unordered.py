"""The sums that accelerators add up in whatever order their threads arrive, unless told to be deterministic.

Such a kernel can repeat its bits a few times by luck, so no rerun shows that it is stable.
"""

import re
from collections.abc import Callable

from golden.model.records import Call, Group, Ref, Value
from golden.ops.kinds import argument, plain


def _always(call: Call) -> bool:
    return True


def _picks(index: Value) -> bool:
    """Whether an index can name an element twice, which no slice does."""
    if isinstance(index, Group) and index.kind == "tuple":
        return any(map(_picks, index.items))
    return isinstance(index, Ref) or (isinstance(index, Group) and index.kind in ("list", "array"))


# By pattern of names: the arguments with which such an op sums in that way.
_RESULTS: dict[str, Callable[[Call], bool]] = {
    r"index_(add|reduce)|scatter_(add|reduce)|.*index_put_accumulate|bincount|histc|conv_transpose.*": _always,
    r"scatter": lambda call: "reduce" in call.kwargs,
    r"index_put|put": lambda call: argument(call, 3, "accumulate") is True,
    r"cumsum|cumulative_trapezoid": lambda call: any(tensor.size in tensor.shape for tensor in call.tensors),
    r"nll_loss.*|cross_entropy.*": lambda call: any(len(tensor.shape) > 2 for tensor in call.tensors),
}
_GRADIENTS: dict[str, Callable[[Call], bool]] = {
    r"conv(\dd|olution)|.*attention.*|lstm|gru|rnn_.*|ctc_loss|stft|as_strided.*": _always,
    r".*_pool3d.*|(adaptive|fractional)_.*pool.*|interpolate|upsample.*|grid_sample.*|re\w+_pad\dd": _always,
    r"gather|index_select|take(_along_dim)?|repeat_interleave|embedding(_bag)?|cum(max|min)|(nan)?quantile": _always,
    r"pad": lambda call: argument(call, 2, "mode") in ("reflect", "replicate"),
    r"getitem": lambda call: _picks(argument(call, 1)),
}


def sums_in_any_order(call: Call, label: str) -> bool:
    table = _RESULTS | _GRADIENTS if label.startswith("grad.") else _RESULTS
    return any(re.fullmatch(names, plain(call.name)) and holds(call) for names, holds in table.items())
