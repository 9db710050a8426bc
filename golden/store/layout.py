"""What the writer and the reader of the HDF5 file agree on. `docs/format.md` describes it for people."""

from collections.abc import Mapping

import numpy as np
import xxhash

MAGIC = b"golden"

CASE_COLUMNS = ("block", "start", "length", "micros")
BLOCK_ROW = np.dtype([("digest", "S32"), ("start", "<i8"), ("length", "<i8")])

# These datasets hold the digests of everything else, so one digest over them covers the whole file.
INDEX = ("header", "ids", "cases", "blocks", "blobs")


def index_digest(index: Mapping[str, np.ndarray]) -> str:
    running = xxhash.xxh3_128()
    for name in INDEX:
        running.update(f"{name} {index[name].nbytes} ".encode())
        running.update(index[name].reshape(-1).view(np.uint8).data)
    return running.hexdigest()
