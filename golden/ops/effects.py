"""What an op's row promises about the memory and the device of a call's outputs."""

from collections.abc import Iterator

from golden.model.geometry import is_dense
from golden.model.labels import Label
from golden.model.records import Call, Group, Ref, Symbol, Value, tensors_in
from golden.model.values import GROUPS
from golden.ops.lookup import argument, row_of, spec_of
from golden.ops.retarget import host_indices
from golden.ops.spec import Access
from golden.ops.transfers import device_arguments


def reaches_outside(call: Call) -> bool:
    """Whether it may use the memory round its arguments. Only its op is read, so its tensors need no records yet."""
    return row_of(call.op).access in (Access.WHOLE_STORAGE, Access.GROWS_STORAGE)


def viewed_tensor(call: Call) -> int | None:
    """The index of the tensor that a view op takes its views of."""
    first = argument(call, "input")
    return first.index if isinstance(first, Ref) else None


def converted_tensors(*values: Value) -> Iterator[int]:
    """Those that only stand for the values of something else, such as a NumPy array or a nested tensor."""
    for value in values:
        if isinstance(value, Group):
            is_container = GROUPS[value.kind].is_sequence or GROUPS[value.kind].in_pairs
            yield from converted_tensors(*value.items) if is_container else tensors_in(value)


def asks_for_layout(call: Call) -> bool:
    """Whether it is given a memory format. `preserve_format` promises a layout only for a tensor without gaps."""
    formats = [value.name for value in call.values() if isinstance(value, Symbol) and value.kind == "memory_format"]
    if formats == ["preserve_format"]:
        return bool(call.tensors) and is_dense(call.tensors[0])
    return bool(formats)


def stays_on(call: Call, label: Label, kind: str) -> bool:
    """Whether this output must be on an accelerator of this kind, because all that the call is given is there."""
    if call.graph or not call.is_torch_op or label.number in spec_of(call).host_outputs or spec_of(call).on_host:
        return False
    if not call.tensors and call.name.startswith("_"):  # torch's default device reaches only its public factories
        return False
    named = (value.name if isinstance(value, Symbol) else value for value in device_arguments(call))
    if any(isinstance(name, str) and name.partition(":")[0] == "cpu" for name in named):
        return False
    on_host = set(host_indices(call))
    return all(tensor.device == kind for index, tensor in enumerate(call.tensors) if index not in on_host)
