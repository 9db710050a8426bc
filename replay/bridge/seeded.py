"""Gives a tensor's record seeded values."""

from functools import lru_cache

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
    digest, fill = _contents(recipe, record.dtype, count)
    if fill:
        return replace(record, fill=fill)
    if sink is not None and count * size < _RECIPE_BYTES:
        return replace(record, digest=sink.put(generate(recipe, record.dtype, count)))
    return replace(record, digest=digest, recipe=recipe, kept=False)


def with_recipe(record: Tensor, recipe: Recipe) -> Tensor:
    """The record with seeded values in place of its own."""
    return seeded(replace(record, digest=None, fill=None, recipe=None, kept=True, untouched=()), recipe, None)


@lru_cache(maxsize=4096)
def _contents(recipe: Recipe, dtype: str, count: int) -> tuple[str, str | None]:
    """The digest of its values, and the bytes of one in hex if all are the same."""
    size, first, constant, running = DTYPES[dtype].itemsize, None, True, xxhash.xxh3_128()
    for piece in pieces(recipe, dtype, count):
        running.update(piece.data)
        first = piece[:size] if first is None else first
        constant = constant and bool(np.all(piece.reshape(-1, size) == first))
    return running.hexdigest(), first.tobytes().hex() if constant and first is not None else None
