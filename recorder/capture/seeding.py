"""Makes the seeded call that stands for one of a program's. Its real values never reach a journal."""

import math
import threading
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from msgspec.structs import replace

from golden.model.dtypes import DTYPES
from golden.model.geometry import may_overlap_itself, stored_count
from golden.model.labels import FIRST_OUTPUT, Label
from golden.model.recipes import seed_of
from golden.model.records import Call, Outcome, Raised, Recipe, Tensor
from golden.ops import indexing
from golden.ops.arithmetic import is_exact
from golden.ops.effects import converted_tensors, reaches_outside
from golden.ops.lookup import overwritten_tensors, spec_of
from golden.ops.retarget import host_indices
from golden.ops.sought import sought_values
from golden.store.likeness import recipe_like, with_true_count
from golden.store.memory import MemoryStore
from golden.store.source import Sink, Source
from golden_recorder.capture.literals import size_tensors, without_data
from golden_replay.bridge.seeded import with_recipe
from golden_replay.bridge.snapshot import ALIGNMENT, describe, describe_arguments
from golden_replay.bridge.values import Encoder

_UNFINISHED = "the recording ended before this call ran on its seeded inputs"
_IGNORED = 5  # one target in so many is ignored, where any real one was
_SOUGHT = 3  # and one element in so many is a value that the op looks for


def seeded_call(call: Call, tensors: Sequence[torch.Tensor], sink: Sink, *, geometry_only: bool) -> Call:
    """`call` has its arguments encoded, and `tensors` are those that they refer to."""
    real = MemoryStore()
    call = replace(call, tensors=describe_arguments(tensors, real, geometry_only))
    cleaned = without_data(call)
    records = _seeded_tensors(call, sought_values(cleaned), real, sink)
    if reaches_outside(call) and records:  # the last tensor is all of the first one's storage, and gives it its values
        records[0] = replace(call.tensors[0], digest=None, fill=None)
        records[-1] = replace(records[-1], storage=call.tensors[-1].storage, offset=call.tensors[-1].offset)
    return replace(cleaned, tensors=tuple(records), seeded=True)


def seeded_cotangent(cotangent: torch.Tensor, label: str) -> Tensor:
    real = MemoryStore()
    (record,) = describe_arguments([cotangent], real)
    if record.size:
        record = with_recipe(_unfolded(record), recipe_like(record, real, seed_of(f"cotangent {label}")))
    return _apart(record)


def outputs_in(result: Any) -> dict[Label, torch.Tensor]:
    """The real tensors that a call returned, at which its cotangents arrive."""
    encode = Encoder()
    encode(result)
    return {Label.output(index): tensor for index, tensor in enumerate(encode.tensors)}


def unfinished(error: Exception | None = None) -> Outcome:
    """What a seeded call has until the engine runs it. Of a real exception, only the type is safe to keep."""
    return Outcome(skipped=_UNFINISHED, raised=None if error is None else Raised(type(error).__name__, ""))


def _seeded_tensors(call: Call, sought: tuple[float, ...], real: Source, sink: Sink) -> list[Tensor]:
    indices, lengths = indexing.indices(call), {*host_indices(call), *size_tensors(call)}
    any_values = overwritten_tensors(call, call.tensors[0].shape) if call.tensors else set()
    # Threads that load weights race to make the first call of a signature, so its range would differ from run to run.
    if spec_of(call).view and not call.module and threading.current_thread() is not threading.main_thread():
        any_values = {0}
    copies, records = set(converted_tensors(*call.values())), []
    for place, record in enumerate(call.tensors):
        seed = seed_of(f"argument {place}")
        if record.blank or not record.size:
            pass
        elif place in lengths and not DTYPES[record.dtype].eps:  # they are the shapes of the results
            if record.digest:
                sink.put(real.read(record.digest), record.digest)
        elif place == indexing.counts_with_total(call) and not DTYPES[record.dtype].eps:
            record = _with_same_total(record, real, seed, sink)
        elif place in any_values:
            record = with_recipe(_unfolded(record), Recipe("uniform", seed, 0, 2))
        else:
            recipe = _recipe(call, place, indices.get(place), real, seed)
            record = with_recipe(_unfolded(record), _with_sought(recipe, record, sought))
        # The tensor that holds an array's values is a copy, which lies wherever the heap put it.
        records.append(_apart(replace(record, offset=0, lead=0) if place in copies else record))
    return records


def _with_same_total(record: Tensor, real: Source, seed: int, sink: Sink) -> Tensor:
    """Other counts, which no recipe can give, so they are stored."""
    counts = real.array(record)
    total = max(int(counts.sum()), 0)
    cuts = np.sort(np.random.default_rng(seed).integers(total + 1, size=record.size - 1))
    others = np.diff(cuts, prepend=0, append=total).astype(counts.dtype).reshape(record.shape)
    stored = describe(torch.from_numpy(others), sink)
    return replace(record, digest=stored.digest, fill=stored.fill, strides=None)


def _recipe(call: Call, place: int, index: indexing.Index | None, real: Source, seed: int) -> Recipe:
    """One that is like the real tensor, and that the op accepts."""
    record = call.tensors[place]
    if index and not DTYPES[record.dtype].eps:
        return _index_recipe(record, index, real, seed)
    recipe = recipe_like(record, real, seed)
    if DTYPES[record.dtype].eps:
        return _for_op(call, record, recipe)
    return _ending_at_a_size(call, record, recipe, real)


def _with_sought(recipe: Recipe, record: Tensor, sought: tuple[float, ...]) -> Recipe:
    """With those of these values that its dtype holds, in the place of its other special ones."""
    dtype = DTYPES[record.dtype]
    if dtype.eps:
        specials = [repr(float(value)) for value in sought if not dtype.largest < abs(value) < math.inf]
    elif record.dtype == "bool":
        specials = []
    else:
        limits = np.iinfo(dtype.numpy)
        specials = [str(int(value)) for value in sought if limits.min <= value <= limits.max]
    return replace(recipe, specials=tuple(specials), every=_SOUGHT, place="spread", matrix=()) if specials else recipe


def _index_recipe(record: Tensor, index: indexing.Index, real: Source, seed: int) -> Recipe:
    values = DTYPES[record.dtype].values(real.stored(record))
    if record.dtype == "bool":  # the number of true values is a size of the result
        count = stored_count(record)
        return with_true_count(int(values.sum()) * count // len(values), count, seed)
    size = min(index.size, np.iinfo(values.dtype).max)
    middle = 0.5 if index.order == "rising" else 0  # so that no rounding makes two neighbours equal
    recipe = Recipe(index.order, seed, middle / stored_count(record), size)  # type: ignore[arg-type]
    if index.ignored is not None and len(values) > 1 and (values == index.ignored).any():
        return replace(recipe, specials=(str(index.ignored),), every=_IGNORED)
    return recipe


def _for_op(call: Call, record: Tensor, recipe: Recipe) -> Recipe:
    spec, shape = spec_of(call), record.shape
    if spec.eliminates and len(shape) > 1 and shape[-1] == shape[-2] and not DTYPES[record.dtype].is_complex:
        reach = max(abs(recipe.low), abs(recipe.high))  # a heavy diagonal makes it positive definite, and stable
        return Recipe("bell", recipe.seed, -reach, reach, (repr(reach * shape[-1]),), 1, "diagonal", shape[-2:])
    if spec.ambiguity and is_exact(call, FIRST_OUTPUT):  # ties have no one right answer
        return Recipe("distinct", recipe.seed, min(recipe.low, recipe.high), max(recipe.low, recipe.high))
    if is_exact(call, FIRST_OUTPUT) and recipe.place == "spread" and "-inf" not in recipe.specials:
        return replace(recipe, specials=(), every=1)  # without them, the judge can ask for the same bits
    return recipe


def _ending_at_a_size(call: Call, record: Tensor, recipe: Recipe, real: Source) -> Recipe:
    """Offsets that end at the length of another tensor must still do so."""
    if recipe.kind == "rising" and len(record.shape) == 1 and recipe.low == 0:
        last = int(real.array(record)[-1])
        if any(last in tensor.shape for tensor in call.tensors if tensor is not record):
            return Recipe("rising", recipe.seed, 0, last, (str(last),), record.size)
    return recipe


def _unfolded(record: Tensor) -> Tensor:
    """Contiguous where its elements overlap, since a recipe gives each of them a value of its own."""
    steps = zip(record.shape, record.strides or (), strict=False)
    plain = replace(record, shape=tuple(size if stride else 1 for size, stride in steps))
    return replace(record, strides=None) if record.strides and may_overlap_itself(plain) else record


def _apart(record: Tensor) -> Tensor:
    """In memory of its own, with only its alignment, since a view's place in its storage can be a token."""
    lead = record.lead and ALIGNMENT + record.lead % ALIGNMENT
    trail = record.trail and ALIGNMENT
    return replace(record, storage=None, offset=record.offset % ALIGNMENT, lead=lead, trail=trail)
