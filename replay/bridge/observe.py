"""What a call did, as a record. Capture and replay both come through here, so they cannot disagree on it."""

import re
from collections.abc import Sequence
from functools import cache
from typing import Any

import torch
from msgspec.structs import replace

from golden.model.labels import Label
from golden.model.records import Call, ErrorKind, Outcome, Raised, Tensor
from golden.ops.lookup import is_in_place, row_of, spec_of
from golden.ops.spec import Access, View
from golden.store.source import Sink
from golden.support.privacy import scrub
from golden_replay.bridge.sharing import are_same_bytes, overlaps, shares
from golden_replay.bridge.snapshot import check_storable, describe, is_unchanged
from golden_replay.bridge.values import Encoder
from golden_replay.devices import Device

# Finite, so that a program which multiplies unwritten memory by zero still works, and exact in every dtype but float8.
SENTINEL = 113

_MISSING_KERNEL = re.compile(
    r"not implemented for|Could not run '|not currently implemented|no kernel image|has no lowering"
    r"|derivative for \S+ is not implemented",
    re.I,
)
_NO_MEMORY = re.compile(r"out of memory|can't allocate memory|std::bad_alloc", re.I)


@cache
def may_leave_unwritten(op: str) -> bool:
    row = row_of(op)
    return (
        row.uninitialised
        or row.access is Access.GROWS_STORAGE
        or bool(row.when and "uninitialised" in row.when.changes)
    )


def fill_uninitialised(call: Call, result: Any, tensors: Sequence[torch.Tensor]) -> None:
    """Fill the memory that a call left unwritten, so that it shows, and shows the same every time."""
    spec = spec_of(call)
    if spec.uninitialised:
        fresh = result.detach()
    elif spec.access is Access.GROWS_STORAGE and call.tensors[-1].size < (
        stop := result.storage_offset() + result.numel()
    ):
        known = call.tensors[-1].size  # the whole storage before the call
        fresh = result.detach().as_strided([stop - known], [1], known)
    else:
        return
    fill_sentinel(fresh)


def fill_sentinel(tensor: torch.Tensor) -> None:
    if tensor.layout is torch.strided and not tensor.is_quantized and not tensor.is_nested:
        with torch.inference_mode(tensor.is_inference()):
            try:
                tensor.data.fill_(SENTINEL)
            except RuntimeError:  # a dtype with no arithmetic
                tensor.data.view(torch.uint8).fill_(SENTINEL)


def observe(
    call: Call, result: Any, tensors: Sequence[torch.Tensor], sink: Sink | None
) -> tuple[Outcome, dict[Label, torch.Tensor]]:
    """What the call returned and changed, and each of those tensors as it lives."""
    encoder = Encoder()
    returned = encoder(result)
    records, live, described = {}, {}, {}
    for index, tensor in enumerate(encoder.tensors):
        label = Label.output(index)
        records[label], live[label] = _describe_output(call, tensor, tensors, sink), tensor
        described[id(tensor)] = records[label]  # an in-place op returns its argument
    shared = shares(live, tensors)
    overlapping = {}
    if len(live) > 1 and shared is not None:
        overlapping = overlaps({label: output for label, output in live.items() if label not in shared})
    hashed = {}  # the digests of arguments whose bytes have just been read as those of an output
    for label, share in (shared or {}).items():
        if are_same_bytes(live[label], tensors[share.argument]):
            hashed[share.argument] = records[label].digest
    for index, (tensor, before) in enumerate(zip(tensors, call.tensors, strict=True)):
        if not is_unchanged(tensor, before, hashed.get(index)):
            records[Label.argument(index)] = described.get(id(tensor)) or describe(tensor, sink)
            live[Label.argument(index)] = tensor
    return Outcome(returned, records, shares=shared, overlaps=overlapping), live


def _describe_output(call: Call, output: torch.Tensor, tensors: Sequence[torch.Tensor], sink: Sink | None) -> Tensor:
    if output.is_cpu:  # other backends may wrap their tensors in a subclass
        check_storable(output)
    if not (call.tensors and call.tensors[0].blank and is_view_op(call)):
        return describe(output, sink)
    record = describe(output, sink, blank=True)
    is_view = output.untyped_storage().data_ptr() == tensors[0].untyped_storage().data_ptr()
    return replace(record, offset=max(output.data_ptr() - tensors[0].data_ptr(), 0)) if is_view else record


def describe_gradient(gradient: torch.Tensor, sink: Sink | None) -> Tensor:
    gradient = gradient if gradient.layout is torch.strided else gradient.detach().to_dense()
    if gradient.is_cpu:
        check_storable(gradient)
    return describe(gradient, sink)


def is_view_op(call: Call) -> bool:
    """Whether its results are views of the elements of its first argument, given a key that is no tensor."""
    row = row_of(call.op)
    return row.access is Access.READS_BY_KEY or (row.view is View.ALWAYS and not row.access and not is_in_place(call))


def failure(error: Exception, device: Device, during: str = "") -> Outcome:
    """The outcome of a call that raised. A device, memory or missing-kernel error is never the op's own."""
    message = during + scrub(device.error_text(error).strip())[:2000]
    brief = f"{type(error).__name__}: {message.partition(chr(10))[0][:300]}"
    if isinstance(error, MemoryError) or _NO_MEMORY.search(message):
        return Outcome(error=ErrorKind.OUT_OF_MEMORY.reason(brief))
    if device.is_fault(error):
        return Outcome(error=ErrorKind.DEVICE.reason(brief))
    if isinstance(error, NotImplementedError) or _MISSING_KERNEL.search(message):
        return Outcome(error=ErrorKind.MISSING_KERNEL.reason(brief))
    return Outcome(raised=Raised(type(error).__name__, message))
