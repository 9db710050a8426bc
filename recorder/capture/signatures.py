"""What makes one call a repeat of another."""

import msgspec

from golden.model.records import Call, Group, Value


def signature_of(call: Call) -> bytes:
    """Its op, its modes, its tensors' layouts and its other arguments, but for the values of floats."""
    layouts = [
        (tensor.dtype, tensor.shape, tensor.strides, tensor.device, bool(tensor.grad)) for tensor in call.tensors
    ]
    keywords = {name: _without_floats(value) for name, value in sorted(call.kwargs.items())}
    return msgspec.json.encode(
        (call.op, [_without_floats(value) for value in call.args], keywords, layouts, call.modes)
    )


def _without_floats(value: Value) -> Value:
    """Keep only whether each float is zero, which switches things off. A learning rate changes at every step."""
    if isinstance(value, Group):
        return Group(value.kind, tuple(map(_without_floats, value.items)))
    return float(value != 0) if type(value) is float else value
