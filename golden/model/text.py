"""Calls and values as short text, for case ids and reports."""

from collections.abc import Callable, Sequence

from golden.model.geometry import contiguous_strides, extent, stored_layout, strides_of
from golden.model.records import Call, Group, Ref, Symbol, Tensor, Value

_MOST_ITEMS = 6


def layout_of(tensor: Tensor) -> str:
    """One word, or none for a contiguous and aligned tensor."""
    strides = strides_of(tensor)
    used = [dim for dim, size in enumerate(tensor.shape) if size > 1]
    if not tensor.size or all(strides[dim] == contiguous_strides(tensor.shape)[dim] for dim in used):
        return "unaligned" if tensor.offset % 64 and not tensor.blank else ""
    if any(strides[dim] == 0 for dim in used):
        return "expanded"
    if (reach := extent(tensor.shape, strides)) != tensor.size:
        return "strided" if reach > tensor.size else "overlapping"
    order, _ = stored_layout(tensor.shape, strides)
    return "channels_last" if len(order) > 3 and order == (0, *range(2, len(order)), 1) else "transposed"


def traits(tensor: Tensor) -> list[str]:
    flags = [layout_of(tensor), "conj" * tensor.conj, "grad" * bool(tensor.grad), "named" * bool(tensor.names)]
    return [flag for flag in (*flags, "" if tensor.npu_format is None else f"format{tensor.npu_format}") if flag]


def tensor_text(tensor: Tensor) -> str:
    return " ".join([f"{tensor.dtype}[{','.join(map(str, tensor.shape))}]", *traits(tensor)])


def value_text(value: Value, tensors: Sequence[Tensor], show: Callable[[Tensor], str] = tensor_text) -> str:
    if isinstance(value, Ref):
        return show(tensors[value.index]) if 0 <= value.index < len(tensors) else "?"
    if isinstance(value, Symbol):
        return {"ellipsis": "...", "generator": "generator"}.get(value.kind, value.name)
    if not isinstance(value, Group):
        return repr(value)
    items = [value_text(item, tensors, show) for item in value.items[:_MOST_ITEMS]]
    if value.kind == "slice":
        return ":".join("" if item == "None" else item for item in items).removesuffix(":")
    inner = ", ".join(
        [*items, f"and {len(value.items) - _MOST_ITEMS} more"] if len(value.items) > _MOST_ITEMS else items
    )
    return {"list": "[{}]", "tuple": "({})", "size": "({})"}.get(value.kind, value.kind + "({})").format(inner)


def argument_texts(call: Call, show: Callable[[Tensor], str] = tensor_text) -> list[str]:
    named = (f"{key}={value_text(value, call.tensors, show)}" for key, value in call.kwargs.items())
    return [*(value_text(value, call.tensors, show) for value in call.args), *named]


def call_text(call: Call) -> str:
    return f"{call.op}({', '.join(argument_texts(call))})"


def label_text(label: str, labels: Sequence[str] = ()) -> str:
    """An outcome's label in words. Among `labels`, an only output needs no number."""
    match label.split("."):
        case ["out", index]:
            return f"output {index}" if "out.1" in labels else "the output"
        case ["arg", index]:
            return f"tensor argument {index} after the call"
        case ["grad", number, index]:
            return f"the gradient of tensor argument {index}" + (f" in backward pass {number}" if number != "0" else "")
    return label
