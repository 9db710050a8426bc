"""The ops that the suite takes, each with the samples that it starts from."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch

from golden.errors import Unsupported
from golden.model.dtypes import DTYPES
from golden.ops.lookup import row_of
from golden.ops.spec import Rounding, Rows
from golden.store.limits import MAX_DIMENSIONS
from golden.suite import STRIDES, Input
from golden.support.selection import may_match, words_in
from golden_recorder.suites import database
from golden_recorder.suites.edges import extras
from golden_recorder.suites.edges.rules.values import FLOAT_VALUES, INTEGER_VALUES, redrawn
from golden_recorder.suites.edges.sample import Path, Sample, by_key
from golden_replay.bridge import functions
from golden_replay.bridge.placement import device_kind
from golden_replay.bridge.snapshot import DTYPE_NAMES, TORCH_DTYPES, check_storable
from golden_replay.bridge.values import Encoder

_MOST_ELEMENTS = 1 << 15  # in a sample
_MOST_GIVEN = 1 << 11  # elements of a tensor whose values are stored, and not made from a seed
_LIST_LENGTH = 3
_PREFERRED = ("float32", "int64", "complex64")
_ELEMENTWISE_KINDS = ("UnaryUfuncInfo", "BinaryUfuncInfo", "ForeachFuncInfo")
_OTHER_FOREACH_OPS = ("_foreach_max", "_foreach_norm", "_foreach_mm")
# Words of ids that some op's name holds too.
_VARIATIONS = {*STRIDES, *FLOAT_VALUES, *INTEGER_VALUES, *"arg dim error grad out scalar size".split()}


def _none(dtype: str) -> Iterable[Sample]:
    return ()


@dataclass(frozen=True)
class Entry:
    name: str  # as it starts an id
    dtypes: list[str]  # those that it has samples for, the commonest first
    samples: Callable[[str], Iterable[Sample]]
    further_samples: Callable[[str], Iterable[Sample]] = _none  # for odd shapes and for errors. No rule varies them.
    in_place: str | None = None  # the op of that form
    has_out: bool = False
    variant: str = ""


def selected_entries(expression: str) -> list[Entry]:
    """Those of which a `-k` expression may match some case. A word that is part of an op's name stands for the name."""
    plain, foreach = database.tables()
    entries = [_entry(info) for info in (*plain, *foreach) if info.supported_dtypes("cpu")]
    entries += [Entry(name, dtypes, samples) for name, dtypes, samples in extras.entries()]
    if not expression.strip():
        return entries
    starts = [[f"{entry.name}/".lower(), f"{entry.name}_/".lower()] for entry in entries]
    heads = {word: "".join(word.partition("/")[:2]) for word in words_in(expression) if not _is_variation(word)}
    named = {word: head for word, head in heads.items() if any(head in start for pair in starts for start in pair)}

    def known(start: str) -> dict[str, bool]:
        return {word: head in start for word, head in named.items() if word == head or head not in start}

    pairs = zip(entries, starts, strict=True)
    return [entry for entry, pair in pairs if any(may_match(expression, known(start)) for start in pair)]


def _is_variation(word: str) -> bool:
    return word.partition("/")[0] in DTYPES or word in _VARIATIONS or word in ("float", "int", "complex")


def _entry(info: Any) -> Entry:
    supported = [name for name, dtype in TORCH_DTYPES.items() if dtype in info.supported_dtypes("cpu")]
    first = next((name for name in _PREFERRED if name in supported), supported[0])
    lengths = {"num_input_tensors": [_LIST_LENGTH]} if info.name.startswith("_foreach_") else {}
    in_place = functions.name_of(info.inplace_variant) if info.inplace_variant else None
    return Entry(
        _name(info),
        sorted(supported, key=lambda name: name != first),
        partial(_generated, info, partial(info.sample_inputs_func, **lengths)),
        partial(_further, info),
        in_place if in_place and functions.is_known(in_place) else None,
        info.supports_out,
        info.variant_test_name,
    )


def _name(info: Any) -> str:
    op = functions.name_of(info.op) or ""
    return (op if functions.is_known(op) else info.name).removesuffix(".default").rpartition(".")[2]


def _generated(info: Any, generate: Callable[..., Any], dtype: str) -> Iterator[Sample]:
    database.seed_for(info, TORCH_DTYPES[dtype])
    # All at once, since trying a sample moves the generator that the next one is drawn from.
    for given in list(generate(info, "cpu", TORCH_DTYPES[dtype], False)):
        if sample := _converted(info, given, dtype):
            yield sample


def _further(info: Any, dtype: str) -> Iterator[Sample]:
    if info.reference_inputs_func:
        yield from _generated(info, info.reference_inputs_func, dtype)
    if info.error_inputs_func:
        database.seed_for(info, TORCH_DTYPES[dtype])
        for error in list(info.error_inputs_func(info, "cpu")):
            if sample := _converted(info, error.sample_input, dtype):
                yield sample.having({}, "error", raises=True)


def _converted(info: Any, given: Any, dtype: str) -> Sample | None:
    """None unless it calls an op on the CPU, with arguments that are small and can be stored."""
    found = database.real_call(info.name, info.op, (given.input, *given.args), given.kwargs)
    if found is None:
        return None
    function, args, kwargs = found
    arguments, encode = by_key(*args, **kwargs), Encoder()
    try:
        values = [encode(value) for value in arguments.values()]
        for tensor in encode.tensors:
            check_storable(tensor)
    except Unsupported:  # such as a module among the arguments
        return None
    size = sum(tensor.numel() for tensor in encode.tensors)
    is_storable = size <= _MOST_ELEMENTS and all(tensor.ndim <= MAX_DIMENSIONS for tensor in encode.tensors)
    if not is_storable or encode.draws or device_kind(encode.tensors, values) != "cpu":
        return None
    op = str(functions.name_of(function))
    sample = Sample(op, arguments, dtype, _is_elementwise(info, op), _is_solver(info, op))
    tensors: dict[Path, Any] = {
        path: _input(leaf, seed)
        for seed, (path, leaf) in enumerate(sample.leaves.items())
        if isinstance(leaf, torch.Tensor)
    }
    if (dropout := sample.row.dropout) and dropout.parameter in arguments:  # so that its values can be compared
        tensors[dropout.parameter,] = dropout.off
    return sample.having(tensors)


def _is_elementwise(info: Any, op: str) -> bool:
    row = row_of(op)
    by_row = row.rows is Rows.ELEMENTS or row.rounding in (Rounding.ONCE, Rounding.ELEMENTWISE)
    return by_row or (type(info).__name__ in _ELEMENTWISE_KINDS and info.name not in _OTHER_FOREACH_OPS)


def _is_solver(info: Any, op: str) -> bool:
    """LAPACK takes no 16-bit type. Nor does the FFT, whose row says that it sums."""
    takes = info.supported_dtypes("cpu")
    return torch.complex64 in takes and torch.bfloat16 not in takes and not row_of(op).sums


def _input(tensor: torch.Tensor, seed: int) -> Input:
    dtype = DTYPE_NAMES[tensor.dtype]
    wide = torch.complex128 if tensor.is_complex() else torch.float64 if DTYPES[dtype].eps else tensor.dtype
    given = Input(tuple(tensor.shape), dtype, "values", data=np.array(tensor.to(wide).numpy(force=True), order="C"))
    return given if tensor.numel() <= _MOST_GIVEN else redrawn(given, tuple(tensor.shape), seed)
