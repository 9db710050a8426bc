"""What the calls that move or convert a tensor ask for."""

from golden.model.records import Call, Symbol, Value


def device_arguments(call: Call) -> tuple[Value, ...]:
    """Those that may name a device."""
    by_position = call.args if call.op == "torch.Tensor.to" else ()
    return (*by_position, call.kwargs.get("device"))


def only_reads_type(call: Call) -> bool:
    """`x.type()` gives a name, and converts nothing."""
    return call.op == "torch.Tensor.type" and (call.args[1] if call.args[1:] else call.kwargs.get("dtype")) is None


def cast_target(call: Call) -> int | None:
    """The format that `call` asks for by number, if it is a format cast."""
    if not call.is_torch_op or "npu_format_cast" not in call.name:
        return None
    number = call.args[1] if len(call.args) > 1 else call.kwargs.get("acl_format")
    return number if isinstance(number, int) else None


def asks_for_float64(call: Call) -> bool:
    """torch_npu's casts give float32 instead, and warn only the first time."""
    return call.is_torch_op and (
        call.name in ("double", "float_power")
        or Symbol("dtype", "float64") in (*call.args, *call.kwargs.values())
        or (call.name in ("to", "type_as") and len(call.tensors) > 1 and call.tensors[1].dtype == "float64")
    )
