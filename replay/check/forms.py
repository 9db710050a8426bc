"""Other ways to make one call, which must give the same values: in another layout, with `out=`, and in place."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from msgspec.structs import replace

from golden.model.dtypes import DTYPES
from golden.model.labels import FIRST_OUTPUT, Label
from golden.model.records import Call, Group, Outcome, Ref, Tensor, Value, tensors_in
from golden.model.text import layout_of
from golden.ops.effects import reaches_outside
from golden.ops.lookup import is_in_place, spec_of, written_tensors
from golden.ops.spec import View
from golden.store.memory import MemoryStore
from golden.trials import Oracle
from golden_replay.bridge import functions
from golden_replay.check.arrange import laid_out

_METHOD = "torch.Tensor."
_STALE = "41"  # each byte of a buffer before the call, which is a finite number other than 0 in every dtype


class Form(NamedTuple):
    oracle: Oracle
    call: Call
    written: dict[Label, Label]  # the arguments that must end up holding each of the plain call's outputs


def elsewhere_in_memory(call: Call, store: MemoryStore) -> Call | None:
    """The call on dense, aligned copies. Where its tensors are that already, each starts one element later."""
    if reaches_outside(call):
        return None
    dense = _moved(call, lambda tensor: _dense(tensor, store))
    shifted = dense if dense != call else _moved(call, _shifted)
    return shifted if shifted != call else None


def _moved(call: Call, move: Callable[[Tensor], Tensor]) -> Call:
    def moved(tensor: Tensor) -> Tensor:
        return move(tensor) if tensor.size and tensor.storage is None else tensor  # an overlap is part of the question

    passes = (
        replace(backward, cotangents={label: moved(tensor) for label, tensor in backward.cotangents.items()})
        for backward in call.backward
    )
    return replace(call, tensors=tuple(map(moved, call.tensors)), backward=tuple(passes))


def _dense(tensor: Tensor, store: MemoryStore) -> Tensor:
    if tensor.blank or tensor.untouched:  # only a part of it was recorded, which its layout locates
        return tensor
    return replace(laid_out(tensor, None, store), offset=0, lead=0, conj=False, neg=False, npu_format=None)


def _shifted(tensor: Tensor) -> Tensor:
    itemsize = DTYPES[tensor.dtype].itemsize
    return replace(tensor, offset=tensor.offset + itemsize, lead=tensor.lead + itemsize)


def forms_of(call: Call, outcome: Outcome) -> Iterator[Form]:
    """Those that the op may have. One that it lacks will raise."""
    spec = spec_of(call)
    outputs = [tensor for label, tensor in outcome.tensors.items() if label.is_output]
    may_be_cast = call.modes.autocast and any(DTYPES[tensor.dtype].eps for tensor in call.tensors)  # but no other form
    is_plain = call.is_torch_op and not (is_in_place(call) or written_tensors(call) or may_be_cast)
    if not is_plain or not outputs or spec.uninitialised or spec.view not in (None, View.NEVER):
        return
    if any(tensor.blank or tensor.sample for tensor in (*call.tensors, *outputs)):
        return
    forward = replace(call, tensors=tuple(replace(tensor, grad=None) for tensor in call.tensors), backward=())
    if not call.op.startswith(_METHOD) and (out := _buffers(outcome.returned, len(call.tensors))):
        written = {Label.argument(len(call.tensors) + index): Label.output(index) for index in range(len(outputs))}
        tensors = (*forward.tensors, *map(_stale, outputs))
        yield Form(Oracle.OUT, replace(forward, kwargs=call.kwargs | {"out": out}, tensors=tensors), written)
    method = f"{_METHOD}{call.name}_"
    if call.op in (f"torch.{call.name}", _METHOD + call.name) and functions.is_known(method) and _fits(call, outcome):
        yield Form(Oracle.IN_PLACE, replace(forward, op=method), {Label.argument(0): FIRST_OUTPUT})


def _buffers(returned: Value, first: int) -> Value:
    """What to pass as `out=`, given that the first buffer is this tensor of the call."""
    if isinstance(returned, Ref):
        return Ref(first)
    if isinstance(returned, Group) and returned.items == tuple(map(Ref, range(len(returned.items)))):
        return Group("tuple", tuple(Ref(first + index) for index in range(len(returned.items))))
    return None


def _stale(output: Tensor) -> Tensor:
    fill = "01" if output.dtype == "bool" else _STALE * DTYPES[output.dtype].itemsize
    return Tensor(output.dtype, output.shape, fill=fill if output.size else None, device=output.device)


def _fits(call: Call, outcome: Outcome) -> bool:
    """Whether the first argument can take the result, with no other argument changing as it does."""
    if outcome.returned != Ref(0) or call.args[:1] != (Ref(0),):
        return False
    first, result = call.tensors[0], outcome.tensors[FIRST_OUTPUT]
    is_alone = first.storage is None and not any(0 in tensors_in(value) for value in list(call.values())[1:])
    is_writable = layout_of(first) not in ("expanded", "overlapping")
    return is_alone and is_writable and (first.dtype, first.shape) == (result.dtype, result.shape)
