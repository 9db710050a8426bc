"""What is true of one call, argument by argument, in words that can follow "only"."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from golden.model.records import Call, Group, Tensor, tensors_in
from golden.model.text import layout_of, main_dtype, value_text
from golden.support.wording import clipped

_LONG_BITS = (23, 19, 16, 15, 10)  # lengths at which kernels change their way


class Facts(NamedTuple):
    dtype: str
    striking: list[str]  # the likeliest causes first
    sizes: dict[str, int]  # the elements of each argument
    ordinary: list[str]  # true of most calls, or of one alone, so they explain only what nothing else does
    step: int


class FactFinder:
    def __init__(self, holds_nonfinite: Callable[[Tensor], bool | None], *, on_npu: bool, in_program: bool) -> None:
        """`holds_nonfinite` gives None for a tensor that it does not search."""
        self._holds_nonfinite, self._on_npu, self._in_program = holds_nonfinite, on_npu, in_program

    def facts(self, call: Call) -> Facts:
        tensors, dtype = list(_named_tensors(call)), main_dtype(call)
        unusual = [f"where {name} {text}" for name, tensor in tensors for text in self._unusual(tensor, dtype)]
        of_any = [f"where some argument {text}" for tensor in call.tensors for text in self._unusual(tensor, dtype)]
        usual = [f"where {name} {text}" for name, tensor in tensors for text in self._usual(tensor)]
        return Facts(
            dtype,
            [*unusual, *_modes(call), *of_any],
            dict(sorted(((name, tensor.size) for name, tensor in tensors), key=lambda sized: sized[1])),
            [*_values(call), *usual, *self._circumstances(call)],
            call.step,
        )

    def _unusual(self, tensor: Tensor, dtype: str) -> Iterator[str]:
        if layout := layout_of(tensor):
            yield from ["is unaligned"] if layout == "unaligned" else ["is non-contiguous", f"is {layout}"]
        if tensor.lead:
            yield "has a storage offset"
        if tensor.storage is not None:
            yield "overlaps another"
        if not tensor.size:
            yield "is empty"
        if self._holds_nonfinite(tensor):
            yield "holds NaN or inf"
        if self._on_npu and tensor.npu_format is not None:
            yield f"has NPU format {tensor.npu_format}"
        if tensor.dtype != dtype:
            yield f"is {tensor.dtype}"
        for bits in _LONG_BITS:
            yield from (
                f"is over {1 << bits:,} long in dimension {dim - len(tensor.shape)}"
                for dim, size in enumerate(tensor.shape)
                if size > 1 << bits
            )

    def _usual(self, tensor: Tensor) -> Iterator[str]:
        if tensor.size:
            yield "is not empty"
        if self._holds_nonfinite(tensor) is False:
            yield "holds no NaN or inf"
        if layout_of(tensor) in ("", "unaligned"):
            yield "is contiguous"
        yield f"is {len(tensor.shape)}-d"

    def _circumstances(self, call: Call) -> Iterator[str]:
        if "out" not in call.kwargs:
            yield "without out="
        if not call.backward:
            yield "without a backward pass"
        if not call.raises:
            yield "where no exception is expected"
        if self._in_program and call.module:
            yield f"in {call.module}"
        if self._in_program and call.source:
            yield f"at {call.source}"


def _named_tensors(call: Call) -> Iterator[tuple[str, Tensor]]:
    values = {f"argument {at}": value for at, value in enumerate(call.args)} | call.kwargs
    for name, value in values.items():
        tensors = [call.tensors[index] for index in tensors_in(value)]
        yield from ((f"a tensor in {name}" if isinstance(value, Group) else name, tensor) for tensor in tensors)
    yield from (("a cotangent", tensor) for backward in call.backward for tensor in backward.cotangents.values())


def _modes(call: Call) -> Iterator[str]:
    yield from (f"under {dtype} autocast" for dtype in call.modes.autocast.values())
    yield from (f"with {name}={value}" for name, value in call.modes.flags.items())
    if "out" in call.kwargs:
        yield "with out="
    if call.backward:
        yield "with a backward pass"
    if call.modes.threads > 1:
        yield "on several threads"


def _values(call: Call) -> Iterator[str]:
    text = partial(value_text, tensors=call.tensors, show=lambda tensor: "a tensor")
    yield from (f"with {name}={clipped(text(value), 40)}" for name, value in call.kwargs.items())
    yield from (f"where argument {at} is {clipped(text(value), 40)}" for at, value in enumerate(call.args))
