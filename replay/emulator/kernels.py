"""Every op on the emulated device runs its CPU kernel on the same memory."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import cache, partial
from typing import Any

import torch
from torch._ops import OpOverload

from golden_replay.devices.npu.dispatch import operator_named, unrecorded, with_tensor_operands
from golden_replay.emulator import runtime
from golden_replay.emulator.halves import run_on_cpu
from golden_replay.emulator.memory import Crossing
from golden_replay.emulator.refusals import check_call

# Elsewhere, a CPU tensor among the arguments is an error, as on a real device.
_TRANSFERS = {"copy_", "copy", "_foreach_copy_"}
_HOST_ARGUMENTS = {"indices", "lengths", "batch_sizes", "input_lengths", "target_lengths", "scalars"}

# Their composite kernels only edit metadata, or must see the device.
_LEFT_COMPOSITE = ("aten::_unsafe_view", "aten::unsafe_split", "aten::is_pinned", "aten::_pin_memory", "aten::_nested")


@contextmanager
def _device_stream() -> Iterator[None]:
    """Not every random kernel takes a generator, so the device's state stands in for the CPU's."""
    cpu_state = torch.default_generator.get_state()
    torch.default_generator.set_state(runtime.generator.get_state())
    try:
        yield
    finally:
        runtime.generator.set_state(torch.default_generator.get_state())
        torch.default_generator.set_state(cpu_state)


@cache
def _signature(op: OpOverload) -> tuple[list[str], set[str], bool]:
    """The names of the arguments, those of them that the op writes, and whether it draws."""
    arguments = op._schema.arguments
    written = {argument.name for argument in arguments if argument.alias_info and argument.alias_info.is_write}
    return [argument.name for argument in arguments], written, torch.Tag.nondeterministic_seeded in op.tags


def _run(op: OpOverload, *args: Any, **kwargs: Any) -> Any:
    check_call(op, args, kwargs)
    names, written, draws = _signature(op)
    transfers = op._opname in _TRANSFERS or "device" in kwargs
    crossing = Crossing()
    changed: dict[int, tuple[torch.Tensor, torch.Tensor]] = {}

    def to_host(name: str, value: Any) -> Any:
        if isinstance(value, list | tuple):
            return [to_host(name, item) for item in value]
        if isinstance(value, torch.device) and value.type == "npu":
            runtime.set_device(value)
            return torch.device("cpu")
        if isinstance(value, torch.UntypedStorage) and value.device.type == "npu":
            return crossing.host_storage(value)
        if not isinstance(value, torch.Tensor):
            return value
        host = crossing.host(value) if value.device.type == "npu" else value
        if host is value and value.dim() and name not in _HOST_ARGUMENTS and not transfers:
            raise RuntimeError(
                f"Expected all tensors to be on the same device, but {name} of {op} is on {value.device}, not npu:0"
            )
        if name in written:
            changed[id(host)] = (value, host)
        # An NPU's losses also take their class numbers as int32.
        return host.long() if name == "target" and host.dtype == torch.int32 else host

    def to_device(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return type(value)(to_device(item) for item in value)
        if not isinstance(value, torch.Tensor):
            return value
        if id(value) in changed:
            return changed[id(value)][0]
        return value if leaves_device else crossing.device(value)

    with torch._C.DisableTorchFunction(), torch._C._DisableAutocast(), _device_stream() if draws else nullcontext():
        leaves_device = kwargs.get("device") is not None and kwargs["device"].type != "npu"
        host_args = [to_host(name, value) for name, value in zip(names, args, strict=False)]
        host_kwargs = {name: to_host(name, value) for name, value in kwargs.items()}
        result = run_on_cpu(op, with_tensor_operands(op, host_args), host_kwargs, [h for _, h in changed.values()])
        for tensor, host in changed.values():
            if tensor is not host:
                crossing.follow(tensor, host)
        return to_device(result)


def _to_copy(tensor: torch.Tensor, **options: Any) -> torch.Tensor:
    """As in torch_npu, a plain cast to float64 gives float32. No memory is pinned here."""
    if options.get("dtype") == torch.float64 != tensor.dtype and not {"device", "layout"} & options.keys():
        options["dtype"] = torch.float32
    return _run(torch.ops.aten._to_copy.default, tensor, **options | {"non_blocking": False, "pin_memory": None})


def _would_decompose(name: str) -> bool:
    """A composite kernel outranks the fallback, and its steps may round differently from the CPU's own kernel."""
    has = partial(torch._C._dispatch_has_kernel_for_dispatch_key, name)
    if not (has("CompositeExplicitAutograd") or has("CompositeExplicitAutogradNonFunctional")):
        return False
    op = operator_named(name)
    return not (op.is_view or torch.Tag.inplace_view in op.tags or name.startswith(_LEFT_COMPOSITE))


def register(aten: torch.library.Library, everything: torch.library.Library) -> None:
    everything.fallback(_run, "PrivateUse1")
    for name in torch._C._dispatch_get_all_op_names():
        if name.startswith("aten::") and _would_decompose(name):
            op = operator_named(name)
            aten.impl(op, _to_copy if name == "aten::_to_copy" else partial(_run, op), "PrivateUse1")
    for key in ("PrivateUse1", "AutogradPrivateUse1"):  # torch_npu lets `.data =` cross devices
        aten.impl("_has_compatible_shallow_copy_type", unrecorded(lambda a, b: a.layout == b.layout), key)
    aten.impl("_pin_memory", lambda tensor, device=None: torch.ops.aten.clone(tensor), "CPU")
