"""The dropout inside attention and recurrent layers."""

from msgspec.structs import replace

from golden.model.records import Call
from golden.ops.lookup import argument, spec_of, with_argument

WITHOUT_DROPOUT = "/no-dropout"  # ends the id of the case that `without_dropout` gives


def without_dropout(call: Call) -> Call | None:
    """The call with its inner dropout off, so that its arithmetic is compared value by value. None if it has none."""
    spec = spec_of(call)
    if not spec.dropout:
        return None
    name, off = spec.dropout.parameter, spec.dropout.off
    if argument(call, name, off) == off:
        return None
    return replace(with_argument(call, name, off), random=False, stand_in=None, draws=None)


def draws_unseen(call: Call) -> bool:
    """Whether it may draw without moving torch's generator. cuDNN seeds a recurrent layer's dropout only once."""
    return spec_of(call).recurrent and argument(call, "train") is True and without_dropout(call) is not None
