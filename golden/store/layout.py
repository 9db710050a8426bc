"""What the writer and the reader of the HDF5 file agree on. `docs/reference/format.md` describes it for people."""

from collections.abc import Mapping

import numpy as np
import xxhash

from golden.store import limits
from golden.store.blobs import BLOB_ROW, LARGE
from golden.store.validation import Invalid

MAGIC = b"golden"

CASE_COLUMNS = ("block", "start", "length", "micros")
BLOCK_ROW = np.dtype([("digest", "S32"), ("start", "<i8"), ("length", "<i8")])

# These datasets hold the digests of everything else, so one digest over them covers the whole file.
INDEX: dict[str, np.dtype] = {
    "header": np.dtype("u1"),
    "ids": np.dtype("u1"),
    "cases": np.dtype(("<i8", (len(CASE_COLUMNS),))),
    "blocks": BLOCK_ROW,
    "blobs": BLOB_ROW,
}


def index_digest(index: Mapping[str, np.ndarray]) -> str:
    running = xxhash.xxh3_128()
    for name in INDEX:
        running.update(f"{name} {index[name].nbytes} ".encode())
        running.update(index[name].reshape(-1).view(np.uint8).data)
    return running.hexdigest()


def check_index(index: Mapping[str, np.ndarray], records: int, pool: int) -> None:
    """Given the sizes of `/records` and `/pool`. No two rows share bytes, so a small file is quick to read."""
    if len(index["header"]) > limits.MAX_HEADER_BYTES:
        raise Invalid(f"has a header of more than {limits.MAX_HEADER_BYTES >> 20} MiB")
    blocks, blobs = index["blocks"], index["blobs"]
    if not _tiles(blocks["start"], blocks["length"], records):
        raise Invalid("has blocks that do not fit its records")

    block, start, length, micros = index["cases"].T
    bounds = len(blocks) - 1, limits.BLOCK_BYTES, limits.MAX_CASE_BYTES, limits.MAX_MICROS
    if not all(_within(column, most) for column, most in zip((block, start, length, micros), bounds, strict=True)):
        raise Invalid("has a case whose place or cost is past the limits")
    steps = np.diff(block)
    if not ((steps > 0) | ((steps == 0) & (np.diff(start) >= length[:-1]))).all():
        raise Invalid("has cases that overlap or are out of order")

    small = blobs["length"] < LARGE
    places, lengths, numbers = blobs["place"][small], blobs["length"][small], blobs["place"][~small]
    order = np.lexsort((lengths, places))
    if not (
        _within(blobs["length"], limits.MAX_TENSOR_BYTES)
        and _tiles(places[order], lengths[order], pool)
        and (np.sort(numbers) == np.arange(len(numbers))).all()
        and (blobs["digest"][:-1] < blobs["digest"][1:]).all()
    ):
        raise Invalid("has a table of tensors that does not fit their bytes")


def _within(numbers: np.ndarray, most: int) -> bool:
    return not len(numbers) or (numbers.min() >= 0 and numbers.max() <= most)


def _tiles(starts: np.ndarray, lengths: np.ndarray, size: int) -> bool:
    """Whether these runs lie end to end and fill `size` bytes."""
    return _within(lengths, size) and lengths.sum() == size and bool((starts == np.cumsum(lengths) - lengths).all())
