"""What a case must satisfy beyond its types. Digests show that a file is as it was written, not who wrote it.

Everything after the reader relies on these checks: tensors are rebuilt by pointer, and labels are parsed as numbers.
"""

import math
import re
from collections.abc import Iterable
from functools import lru_cache

import numpy as np
from msgspec.structs import replace

from golden.model.dtypes import DTYPES
from golden.model.geometry import Shape, contiguous_strides, extent, stored_layout
from golden.model.labels import Label
from golden.model.recipes import special_bytes
from golden.model.records import Call, Case, Group, Header, Modes, Outcome, Recipe, Ref, Symbol, Tensor, Value
from golden.model.surroundings import PAGE
from golden.model.values import DEVICE_KIND, GROUPS, SYMBOLS
from golden.ops.graphs import POINTER_KEYWORD
from golden.store import limits
from golden.store.graph_validation import Invalid, check_graph_call

_KIND = re.compile(DEVICE_KIND)
_DIGEST = re.compile("[0-9a-f]{32}")
_HEX = re.compile("[0-9a-f]*")
_LABEL = re.compile(r"(out|arg|grad\.(?:0|[1-9][0-9]{0,8}))\.(0|[1-9][0-9]{0,8})")
_SENSITIVITIES = ("float32", "float64")
_LEAST_SAMPLE = 16  # `sample_positions` takes a sixteenth from each end

_last_valid = Case("", Call("none"))


def check_header(header: Header, cases: int) -> None:
    for kind in (header.device, *(environment.device for environment in header.environments.values())):
        _check_kind(kind)
    if not 0 <= header.random_cases <= cases:
        raise Invalid("miscounts its random cases")
    if header.origin and (shard := header.origin.shard) and not 0 <= shard[0] <= shard[1] > 0:
        raise Invalid("names a shard that cannot exist")


def check_case(case: Case) -> None:
    """Judging reads the two sides of a case in turn, so what equals the last valid case is not checked again."""
    global _last_valid
    call, outcome, last = case.call, case.outcome, _last_valid
    if call != last.call:
        _check_call(call)
        _check_outcome(outcome, call)
    elif outcome != replace(last.outcome, micros=outcome.micros) or not 0 <= outcome.micros <= limits.MAX_MICROS:
        _check_outcome(outcome, call)
    _last_valid = case


def _check_call(call: Call) -> None:
    if not call.name.strip("_"):
        raise Invalid("names no op")
    for tensor in call.tensors:
        _check_tensor(tensor)
    _check_values(call.args, len(call.tensors))
    if call.kwargs:
        if POINTER_KEYWORD in call.kwargs:
            raise Invalid("passes a raw pointer")
        _check_values(call.kwargs.values(), len(call.tensors))
    _check_modes(call.modes)
    if call.graph:
        check_graph_call(call)
    for backward in call.backward:
        for label, cotangent in backward.cotangents.items():
            _check_label(label, len(call.tensors))
            _check_tensor(cotangent)
        if not all(0 <= index < len(call.tensors) for index in backward.wanted):
            raise Invalid("wants the gradient of a tensor that it lacks")
        if backward.modes:
            _check_modes(backward.modes)
    if call.draws is not None and not 0 < call.draws <= limits.MAX_DRAWS:
        raise Invalid(f"asks for a number of draws outside 1 to {limits.MAX_DRAWS:,}")
    if call.sample_size is not None and call.sample_size < _LEAST_SAMPLE:
        raise Invalid(f"asks for a sample of fewer than {_LEAST_SAMPLE} elements")
    if call.stand_in:
        if call.stand_in.stand_in:
            raise Invalid("has a stand-in for its stand-in")
        _check_call(call.stand_in)


def _check_outcome(outcome: Outcome, call: Call) -> None:
    for label, tensor in outcome.tensors.items():
        _check_label(label, len(call.tensors))
        _check_tensor(tensor)
    for label, tensor in outcome.expected.items():
        _check_label(label, len(call.tensors))
        _check_tensor(tensor)
    _check_values((outcome.returned,), len(outcome.tensors))
    for label, reference in outcome.references.items():
        _check_label(label, len(call.tensors))
        value, *margins = reference.all_tensors()
        for tensor in (value, *margins):
            _check_tensor(tensor)
        if any(margin.shape != value.shape or margin.dtype not in _SENSITIVITIES for margin in margins):
            raise Invalid("has a reference whose parts do not fit")
        if any(tensor.blank for tensor in (value, *margins)):
            raise Invalid("has a reference without values")
    for label, share in (outcome.shares or {}).items():
        if label not in outcome.tensors or not 0 <= share.argument < len(call.tensors):
            raise Invalid("shares memory with a tensor that it lacks")
    if outcome.stray_writes and not all(0 <= index < len(call.tensors) for index in outcome.stray_writes):
        raise Invalid("writes beside a tensor that it lacks")
    for label, other in outcome.overlaps.items():
        if label not in outcome.tensors or Label.output(other) not in outcome.tensors:
            raise Invalid("has an overlap of outputs that it lacks")
    for label in (*outcome.furthest, *outcome.sketches, *(outcome.spoiled or ())):
        _check_label(label, len(call.tensors))
    if not all(sketch.is_sound for sketch in outcome.sketches.values()):
        raise Invalid("has a malformed sketch")
    for rerun in outcome.reruns:
        if rerun.reruns:
            raise Invalid("has reruns of a rerun")
        _check_outcome(rerun, call)
    if outcome.fingerprint is not None and not _DIGEST.fullmatch(outcome.fingerprint):
        raise Invalid("has a malformed digest")
    if outcome.error == "" or not 0 <= outcome.micros <= limits.MAX_MICROS:
        raise Invalid("has an empty error, or a cost outside 0 to 24 hours")


def _check_values(values: Iterable[Value], tensors: int, depth: int = 0) -> None:
    for value in values:
        if type(value) is Ref:
            if not 0 <= value.index < tensors:
                raise Invalid("refers to a tensor that it lacks")
        elif type(value) is Group:
            if not (value.kind in GROUPS and GROUPS[value.kind].holds(len(value.items))):
                raise Invalid(f"holds a malformed {value.kind!r:.40}")
            if depth == limits.MAX_NESTING:
                raise Invalid(f"nests values more than {limits.MAX_NESTING} deep")
            _check_values(value.items, tensors, depth + 1)
        elif type(value) is Symbol and not (value.kind in SYMBOLS and SYMBOLS[value.kind].holds(value.name)):
            raise Invalid(f"holds an unknown {value.kind!r:.40}, {value.name!r:.40}")


def _check_modes(modes: Modes) -> None:
    if not 0 < modes.threads <= limits.MAX_THREADS:
        raise Invalid(f"asks for a number of threads outside 1 to {limits.MAX_THREADS}")
    _check_dtype(modes.default_dtype)
    if modes.default_device is not None:
        _check_kind(modes.default_device)
    for kind, dtype in modes.autocast.items():
        _check_kind(kind)
        _check_dtype(dtype)


def _check_tensor(tensor: Tensor) -> None:
    size = _checked_size(tensor.dtype, tensor.shape, tensor.strides, tensor.offset, tensor.device)
    if tensor.digest is not None:
        if tensor.fill is not None or not size or not _DIGEST.fullmatch(tensor.digest):
            raise Invalid("has a malformed digest")
    elif tensor.fill is not None:
        if len(tensor.fill) != 2 * DTYPES[tensor.dtype].itemsize or not _HEX.fullmatch(tensor.fill):
            raise Invalid("has a constant that does not fit its dtype")
    else:
        size = 0
    if size > limits.MAX_TENSOR_BYTES:
        raise Invalid(f"has a tensor of more than {limits.MAX_TENSOR_BYTES >> 30} GiB")
    if tensor.recipe is not None:
        _check_recipe(tensor.recipe, tensor.dtype)
    if (sample := tensor.sample) is not None:
        if sample.sample or sample.blank or sample.dtype != tensor.dtype or len(sample.shape) != 1 or tensor.kept:
            raise Invalid("has a malformed sample")
        if not _LEAST_SAMPLE <= sample.size < tensor.size:
            raise Invalid("has a sample that does not fit its tensor")
        _check_tensor(sample)
    if tensor.storage is not None and tensor.storage < 0:
        raise Invalid("has a negative storage number")
    if not (0 <= tensor.lead < 2 * PAGE and 0 <= tensor.trail <= PAGE):
        raise Invalid("has too much memory round a tensor")
    if tensor.untouched and not all(0 <= start < stop <= tensor.size for start, stop in tensor.untouched):
        raise Invalid("has untouched elements outside their tensor")
    if tensor.names is not None and len(tensor.names) != len(tensor.shape):
        raise Invalid("has names that do not fit a tensor's shape")


# The next two checks see the same few arguments in most cases of a file, so each pass is remembered.


@lru_cache(maxsize=4096)
def _checked_size(dtype: str, shape: Shape, strides: Shape | None, offset: int, device: str) -> int:
    """The bytes of a tensor's stored elements."""
    _check_dtype(dtype)
    _check_kind(device)
    if len(shape) > limits.MAX_DIMENSIONS:
        raise Invalid(f"has a tensor of more than {limits.MAX_DIMENSIONS} dimensions")
    steps, itemsize = contiguous_strides(shape) if strides is None else strides, DTYPES[dtype].itemsize
    if len(steps) != len(shape) or not all(0 <= number < 1 << 58 for number in (offset, *shape, *steps)):
        raise Invalid("has a tensor with an impossible shape, strides or offset")
    written_out = math.prod(max(size, 1) for size in shape) * itemsize
    if max(offset + extent(shape, steps) * itemsize, written_out) > limits.MAX_SPAN_BYTES:
        raise Invalid(f"has a tensor that spans more than {limits.MAX_SPAN_BYTES >> 30} GiB")
    return math.prod(stored_layout(shape, strides)[1]) * itemsize


@lru_cache(maxsize=4096)
def _check_label(label: str, arguments: int) -> None:
    match = _LABEL.fullmatch(label)
    if not match or (match[1] != "out" and int(match[2]) >= arguments):
        raise Invalid(f"has a result with the unknown label {label!r:.40}")


def _check_recipe(recipe: Recipe, dtype: str) -> None:
    if not 0 <= recipe.seed < 1 << 64 or not math.isfinite(recipe.high - recipe.low):
        raise Invalid(f"has a seeded {dtype} tensor with an impossible seed or range")
    if not 0 < recipe.every < 1 << 58 or len(recipe.specials) > limits.MAX_SPECIALS:
        raise Invalid(f"has a seeded {dtype} tensor with an impossible number of special values")
    if len(recipe.matrix) != (0 if recipe.place == "spread" else 2) or not all(0 < n < 1 << 58 for n in recipe.matrix):
        raise Invalid(f"has a seeded {dtype} tensor with impossible matrices")
    if recipe.specials:
        _check_specials(recipe.specials, dtype)


@lru_cache(maxsize=4096)
def _check_specials(specials: tuple[str, ...], dtype: str) -> None:
    try:
        with np.errstate(all="ignore"):
            special_bytes(specials, dtype)
    except (ValueError, OverflowError):
        raise Invalid(f"has a seeded {dtype} tensor with a special value that does not fit") from None


def _check_dtype(dtype: str) -> None:
    if dtype not in DTYPES:
        raise Invalid(f"has the unknown dtype {dtype!r:.40}")


def _check_kind(kind: str) -> None:
    if not _KIND.fullmatch(kind):
        raise Invalid(f"names the device {kind!r:.40}")
