"""What a call did, as a record. Capture and replay both come through here, so they cannot disagree on it."""

import re
from collections.abc import Sequence
from typing import Any

import torch
from msgspec.structs import replace

from golden.errors import Unsupported
from golden.model.records import MISSING_KERNEL, OUT_OF_MEMORY, Call, Group, Outcome, Raised, Tensor, Value
from golden.store.journal import Journal
from golden.support.privacy import scrub
from golden_replay.bridge.snapshot import check_storable, describe, is_unchanged
from golden_replay.bridge.values import Encoder
from golden_replay.devices import Device

# Finite, so that a program which multiplies unwritten memory by zero still works, and exact in every dtype but float8.
SENTINEL = 113

_UNINITIALISED = {"empty", "empty_like", "empty_strided", "empty_permuted", "new_empty", "new_empty_strided"}
_RESIZING = {"resize_", "resize_as_"}
DEVICE_ERROR = "device error"
_MISSING_KERNEL = re.compile(
    r"not implemented for|Could not run '|not currently implemented|no kernel image|has no lowering"
    r"|derivative for \S+ is not implemented",
    re.I,
)
_NO_MEMORY = re.compile(r"out of memory|can't allocate memory|std::bad_alloc", re.I)


def _is_size(value: Value) -> bool:
    return type(value) is int or (isinstance(value, Group) and value.kind == "size")


def fill_uninitialised(call: Call, result: Any, tensors: Sequence[torch.Tensor]) -> None:
    """So that an unwritten element shows, and shows the same every time. `tensors` are the call's own."""
    name = call.name
    if name in _UNINITIALISED or (name == "new" and all(map(_is_size, call.args[1:])) and "data" not in call.kwargs):
        fresh = result.detach()
    elif name in _RESIZING and call.tensors[-1].size < (stop := result.storage_offset() + result.numel()):
        known = call.tensors[-1].size  # the whole storage before the call
        fresh = result.detach().as_strided([stop - known], [1], known)
    else:
        return
    if fresh.layout is torch.strided and not fresh.is_quantized and not fresh.is_nested:
        with torch.inference_mode(fresh.is_inference()):
            try:
                fresh.data.fill_(SENTINEL)
            except RuntimeError:  # a dtype with no arithmetic
                fresh.data.view(torch.uint8).fill_(SENTINEL)


def observe(
    call: Call, result: Any, tensors: Sequence[torch.Tensor], journal: Journal | None
) -> tuple[Value, dict[str, Tensor], dict[str, torch.Tensor]]:
    """The return value, and every tensor returned or changed: as records, and live."""
    encoder = Encoder()
    returned = encoder(result)
    records, live = {}, {}
    for index, tensor in enumerate(encoder.tensors):
        label = f"out.{index}"
        records[label], live[label] = _describe_output(call, tensor, tensors, journal), tensor
    described = {id(tensor): records[label] for label, tensor in live.items()}  # an in-place op returns its argument
    for index, (tensor, before) in enumerate(zip(tensors, call.tensors, strict=True)):
        if not is_unchanged(tensor, before):
            records[f"arg.{index}"] = described.get(id(tensor)) or describe(tensor, journal)
            live[f"arg.{index}"] = tensor
    return returned, records, live


def _describe_output(
    call: Call, output: torch.Tensor, tensors: Sequence[torch.Tensor], journal: Journal | None
) -> Tensor:
    if output.device.type == "cpu":  # other backends may wrap their tensors in a subclass
        check_storable(output)
    if not (call.tensors and call.tensors[0].blank and is_view_op(call)):
        return describe(output, journal)
    if output.untyped_storage().data_ptr() != tensors[0].untyped_storage().data_ptr():
        raise Unsupported("only the geometry of this large view was recorded, and this backend made a copy")
    return replace(describe(output, journal, blank=True), offset=max(output.data_ptr() - tensors[0].data_ptr(), 0))


def describe_gradient(gradient: torch.Tensor, journal: Journal | None) -> Tensor:
    gradient = gradient if gradient.layout is torch.strided else gradient.detach().to_dense()
    if gradient.device.type == "cpu":
        check_storable(gradient)
    return describe(gradient, journal)


_VIEWS = {
    *"view view_as transpose t T mT permute movedim swapaxes swapdims unsqueeze squeeze unflatten detach".split(),
    *"select narrow expand expand_as broadcast_to diagonal unfold split split_with_sizes chunk unbind".split(),
    "__getitem__",
}


def is_view_op(call: Call) -> bool:
    return call.name in _VIEWS and not call.op.startswith("torch.nn.")  # whose `unfold` computes


def failure(error: Exception, device: Device, during: str = "") -> Outcome:
    """A device, memory or missing-kernel error never counts as an exception that the op should raise."""
    message = during + scrub(str(error).strip())[:2000]
    brief = f"{type(error).__name__}: {message.partition(chr(10))[0][:300]}"
    if isinstance(error, MemoryError) or _NO_MEMORY.search(message):
        return Outcome(error=f"{OUT_OF_MEMORY}: {brief}")
    if device.is_fault(error):
        return Outcome(error=f"{DEVICE_ERROR}: {brief}")
    if isinstance(error, NotImplementedError) or _MISSING_KERNEL.search(message):
        return Outcome(error=f"{MISSING_KERNEL}: {brief}")
    return Outcome(raised=Raised(type(error).__name__, message))
