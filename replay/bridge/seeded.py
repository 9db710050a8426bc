"""Gives a tensor's record seeded values."""

import numpy as np
import xxhash
from msgspec.structs import replace

from golden.model.dtypes import DTYPES
from golden.model.geometry import stored_count
from golden.model.recipes import generate, pieces
from golden.model.records import Recipe, Tensor
from golden.store.source import Sink

_RECIPE_BYTES = 1024  # a larger seeded input is stored as its recipe


def seeded(record: Tensor, recipe: Recipe, sink: Sink | None) -> Tensor:
    """The record with values from a recipe. Given a sink, a few values are stored as they are."""
    count, size = stored_count(record), DTYPES[record.dtype].itemsize
    if not count:
        return record
    first, constant, running = generate(recipe, record.dtype, 1), True, xxhash.xxh3_128()
    for piece in pieces(recipe, record.dtype, count):
        running.update(piece.data)
        constant = constant and bool(np.all(piece.reshape(-1, size) == first))
    if constant:
        return replace(record, fill=first.tobytes().hex())
    if sink is not None and count * size < _RECIPE_BYTES:
        return replace(record, digest=sink.put(generate(recipe, record.dtype, count)))
    return replace(record, digest=running.hexdigest(), recipe=recipe, kept=False)
