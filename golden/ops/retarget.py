"""Moves a stored call from the recording's main device to another. It edits records and runs nothing."""

import re
from collections.abc import Iterator
from functools import partial

from msgspec import Struct
from msgspec.structs import replace

from golden.errors import Unsupported
from golden.model.graphs import as_call, with_call, with_each_node
from golden.model.npu_formats import BASE_FORMATS, INTERNAL_FORMATS_FLAG, is_internal
from golden.model.records import Call, Modes, Node, Ref, Symbol, Tensor, Value
from golden.ops.lookup import argument, spec_of
from golden.ops.transfers import cast_target

# Ops that exist on one kind of device only.
_OWN_LIBRARIES = {
    "npu": ("torch.ops.npu.", "torch.ops.atb."),
    "cpu": tuple(f"torch.ops.{library}." for library in ("mkl", "mkldnn", "onednn", "quantized")),
}
_OWN_KERNELS = {
    "cuda": re.compile(r"cudnn|miopen|_cslt_|(flash|efficient)_attention(?!_for_cpu)|^record_stream"),
    "cpu": re.compile(r"mkldnn|fbgemm|nnpack|_for_cpu|^_?(thnn|slow)_conv"),
}

_LEGACY_TYPE = re.compile(r"torch\.(?:(\w+)\.)?(\w+)Tensor")
_LEGACY_DTYPES = {
    "Half": "float16",
    "BFloat16": "bfloat16",
    "Float": "float32",
    "Double": "float64",
    "Bool": "bool",
    "Byte": "uint8",
    "Char": "int8",
    "Short": "int16",
    "Int": "int32",
    "Long": "int64",
}


class _Device(Struct, frozen=True):
    name: str  # as `torch.device` takes it

    @property
    def kind(self) -> str:
        return self.name.partition(":")[0]


def retarget(call: Call, source: str, device: str) -> Call:
    """`call` with everything that was on the `source` kind of device on `device`."""
    target = _Device(device)
    if source == target.kind == "cpu":
        return call
    moved = _move_call(call, source, target)
    return _allow_internal_formats(moved) if target.kind == "npu" else moved


def _allow_internal_formats(call: Call) -> Call:
    """Where a case asks for one. Recent chips would quietly use a base format instead."""
    if not is_internal(cast_target(call)) and not any(is_internal(tensor.npu_format) for tensor in call.tensors):
        return call
    return replace(call, modes=replace(call.modes, flags=call.modes.flags | {INTERNAL_FORMATS_FLAG: True}))


def in_actual_formats(call: Call) -> Call:
    """`call` without the internal formats that an emulated program asked for and did not get."""

    def actual(tensor: Tensor) -> Tensor:
        was_ignored = is_internal(tensor.npu_format) and tensor.actual_format in BASE_FORMATS
        return replace(tensor, npu_format=tensor.actual_format) if was_ignored else tensor

    return replace(
        call, tensors=tuple(map(actual, call.tensors)), stand_in=call.stand_in and in_actual_formats(call.stand_in)
    )


def _move_call(call: Call, source: str, target: _Device) -> Call:
    if call.graph:
        call = replace(call, graph=with_each_node(call.graph, partial(_move_node, source, target)))
    if source != target.kind:
        call = _portable(call, source)
        if spec_of(call).on_host or call.kwargs.get("pin_memory"):
            return _host_call(call, source, target)
    moved = _move_device_arguments(call, source, target)
    if source == target.kind:  # only the index can differ
        return moved
    if source != "cpu" and moved is call and not _uses(call, source):
        return _stay_on_cpu(call, source)
    on_host = set(host_indices(call))
    return replace(
        _name_factory_device(moved, source, target),
        tensors=tuple(t if i in on_host else _move(t, source, target) for i, t in enumerate(call.tensors)),
        modes=_move_modes(call.modes, source, target),
        backward=tuple(
            replace(
                backward,
                cotangents={label: _move(t, source, target) for label, t in backward.cotangents.items()},
                modes=backward.modes and _move_modes(backward.modes, source, target),
            )
            for backward in call.backward
        ),
        stand_in=call.stand_in and retarget(call.stand_in, source, target.name),
    )


def _move_node(source: str, target: _Device, node: Node) -> Node:
    call = as_call(node) if source == target.kind else _portable(as_call(node), source)
    autocast = node.autocast and _move_modes(Modes(autocast=node.autocast), source, target).autocast
    return replace(with_call(node, _move_device_arguments(call, source, target)), autocast=autocast)


def _portable(call: Call, source: str) -> Call:
    """The same call in words that every backend knows."""
    this = call.args[0] if call.args else call.kwargs.get("self")
    second = call.args[1] if len(call.args) > 1 else call.kwargs.get("dtype")
    device = Symbol("device", source)
    if source != "cpu" and call.op == f"torch.Tensor.{source}":
        options = {key: value for key, value in call.kwargs.items() if key != "device"}
        return replace(call, op="torch.Tensor.to", args=(this, device), kwargs=options)
    legacy = _LEGACY_TYPE.fullmatch(_name_of(second)) if call.op == "torch.Tensor.type" else None
    if legacy and (legacy[1] or "cpu") == source and legacy[2] in _LEGACY_DTYPES:
        dtype = Symbol("dtype", _LEGACY_DTYPES[legacy[2]])
        return replace(call, op="torch.Tensor.to", args=(this, device, dtype), kwargs={})
    if _belongs_to(call, source):
        # A format cast keeps the values, unless it also repacks their dtype.
        if call.name == "npu_format_cast" and not any(call.kwargs.get(k) for k in ("customize_dtype", "input_dtype")):
            return replace(call, op="torch.clone", args=(this,), kwargs={})
        if call.name == "npu_dtype_cast" and isinstance(second, Symbol):
            return replace(call, op="torch.Tensor.to", args=(this, second), kwargs={})
        raise Unsupported(f"{call.op} runs only on {source}")
    return call


def _belongs_to(call: Call, kind: str) -> bool:
    """Whether only this kind of device has the op. A user's op belongs to none, whatever it is called."""
    if call.op.startswith(_OWN_LIBRARIES.get(kind, ())):
        return True
    return call.is_torch_op and kind in _OWN_KERNELS and bool(_OWN_KERNELS[kind].search(call.name))


def _host_call(call: Call, source: str, target: _Device) -> Call:
    if target.kind == "cpu" and (call.name == "pin_memory" or call.kwargs.get("pin_memory")):
        raise Unsupported("pinned memory needs an accelerator")
    if source == "cpu":
        return call
    return replace(_stay_on_cpu(call, source), tensors=tuple(_move(tensor, source, target) for tensor in call.tensors))


def _stay_on_cpu(call: Call, source: str) -> Call:
    """The accelerator's autocast did not touch this call, and must not start to."""

    def without_autocast(modes: Modes) -> Modes:
        return replace(modes, autocast={kind: dtype for kind, dtype in modes.autocast.items() if kind != source})

    passes = tuple(replace(each, modes=each.modes and without_autocast(each.modes)) for each in call.backward)
    return replace(call, modes=without_autocast(call.modes), backward=passes)


def _name_of(value: Value) -> str:
    return value.name if isinstance(value, Symbol) else value if isinstance(value, str) else ""


def _is_on(name: str | None, kind: str) -> bool:
    return name is not None and name.partition(":")[0] == kind


def _uses(call: Call, source: str) -> bool:
    return _is_on(call.modes.default_device, source) or any(tensor.device == source for tensor in call.tensors)


def _move_device_arguments(call: Call, source: str, target: _Device) -> Call:
    """Returns `call` itself where no argument names the source."""

    def move(value: Value, is_device: bool) -> Value:
        if isinstance(value, Symbol) and value.kind in ("device", "generator") and _is_on(value.name, source):
            return Symbol(value.kind, target.name)
        is_index = type(value) is int and source != "cpu"
        if is_device and (is_index or (isinstance(value, str) and _is_on(value, source))):
            return Symbol("device", target.name)
        return value

    transfers = call.op in ("torch.Tensor.to", f"torch.Tensor.{source}")
    args = tuple(move(value, transfers and position == 1) for position, value in enumerate(call.args))
    kwargs = {key: move(value, key == "device") for key, value in call.kwargs.items()}
    untouched = all(a is b for a, b in zip((*args, *kwargs.values()), (*call.args, *call.kwargs.values()), strict=True))
    return call if untouched else replace(call, args=args, kwargs=kwargs)


def _name_factory_device(call: Call, source: str, target: _Device) -> Call:
    """A few factories ignore torch's default device, and would pass without ever leaving the CPU."""
    ignores_default = call.op == "torch.normal" or call.op.startswith("torch.ops.aten.")
    if source == "cpu" and ignores_default and not call.tensors and call.kwargs.get("device") is None:
        return replace(call, kwargs=call.kwargs | {"device": Symbol("device", target.name)})
    return call


def host_indices(call: Call) -> Iterator[int]:
    """Those of the tensors that torch wants on the CPU, whatever the device."""
    name = spec_of(call).host_parameter
    if name and isinstance(value := argument(call, name), Ref):
        yield value.index


def _move(tensor: Tensor, source: str, target: _Device) -> Tensor:
    if tensor.device != source:
        return tensor
    requested = tensor.npu_format if target.kind == "npu" else None  # a suite may ask for one
    return replace(tensor, device=target.kind, npu_format=requested, actual_format=None)


def _move_modes(modes: Modes, source: str, target: _Device) -> Modes:
    autocast = {kind: dtype for kind, dtype in modes.autocast.items() if kind not in (source, target.kind)}
    if source in modes.autocast:
        autocast[target.kind] = modes.autocast[source]
    follows = _is_on(modes.default_device or "cpu", source)
    return replace(modes, autocast=autocast, default_device=target.kind if follows else modes.default_device)
