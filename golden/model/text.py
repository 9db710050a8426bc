"""Calls and values as short text, for case ids and reports."""

from collections.abc import Callable, Collection, Sequence

from golden.model.dtypes import DTYPES
from golden.model.geometry import contiguous_strides, extent, stored_layout, strides_of
from golden.model.labels import Label
from golden.model.records import Call, Group, Ref, Symbol, Tensor, Value
from golden.model.values import GROUPS, SYMBOLS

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
    holds = {
        layout_of(tensor): True,
        "conj": tensor.conj,
        "grad": tensor.grad,
        "named": tensor.names,
        f"format{tensor.npu_format}": tensor.npu_format is not None,
    }
    return [trait for trait, is_so in holds.items() if trait and is_so]


def tensor_text(tensor: Tensor) -> str:
    return " ".join([f"{tensor.dtype}[{','.join(map(str, tensor.shape))}]", *traits(tensor)])


def value_text(value: Value, tensors: Sequence[Tensor], show: Callable[[Tensor], str] = tensor_text) -> str:
    if isinstance(value, Ref):
        return show(tensors[value.index]) if 0 <= value.index < len(tensors) else "?"
    if isinstance(value, Symbol):
        return SYMBOLS[value.kind].text.format(value.name)
    if not isinstance(value, Group):
        return repr(value)
    items = [value_text(item, tensors, show) for item in value.items[:_MOST_ITEMS]]
    if value.kind == "slice":
        return GROUPS["slice"].text.format(*("" if item == "None" else item for item in items)).removesuffix(":")
    return GROUPS[value.kind].text.format(items=_some(items, len(value.items)))


def _some(texts: list[str], total: int) -> str:
    return ", ".join([*texts, f"and {total - len(texts)} more"] if total > len(texts) else texts)


def argument_texts(call: Call, show: Callable[[Tensor], str] = tensor_text) -> list[str]:
    named = (f"{key}={value_text(value, call.tensors, show)}" for key, value in call.kwargs.items())
    return [*(value_text(value, call.tensors, show) for value in call.args), *named]


def call_text(call: Call) -> str:
    texts = argument_texts(call)
    return f"{call.op}({_some(texts[:_MOST_ITEMS], len(texts)) if call.graph else ', '.join(texts)})"


def main_dtype(call: Call) -> str:
    """That of its first floating input, or else of its first input, or else the one that it asks for."""
    out, asked, first = call.kwargs.get("out"), call.kwargs.get("dtype"), ""
    for index, tensor in enumerate(call.tensors):
        if out is None or out != Ref(index):
            if DTYPES[tensor.dtype].eps:
                return tensor.dtype
            first = first or tensor.dtype
    return first or (asked.name if isinstance(asked, Symbol) else "")


def label_text(label: Label, labels: Collection[Label] = ()) -> str:
    """An outcome's label in words. Among `labels`, an only output needs no number."""
    if label.is_output:
        return f"output {label.number}" if Label.output(1) in labels else "the output"
    if label.is_argument:
        return f"tensor argument {label.number} after the call"
    gradient = f"the gradient of tensor argument {label.number}"
    return f"{gradient} in backward pass {label.backward_pass}" if label.backward_pass else gradient
