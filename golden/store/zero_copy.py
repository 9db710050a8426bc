"""Seals a program's large tensors where they already lie, so that they are written once.

A journal keeps them end to end in an annex, after room for HDF5's first block. The writer makes a file whose datasets
have those same addresses and no bytes yet. The rest of that file is then copied round them, and the annex is the
recording. Its tensors never move, so the journal stays recoverable throughout.
"""

from __future__ import annotations

import os
import shutil
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from golden.store.blobs import ANNEX_START
from golden.support import slow

Slot = tuple[str, np.dtype, int, int]  # a dataset's name and type, and the offset and length of its bytes


def link(annex: Path, path: Path) -> bool:
    """False where the annex is already some published file, or the file system has no hard links."""
    try:
        if annex.stat().st_nlink > 1:
            return False
        os.link(annex, path)
    except OSError:
        return False
    return True


def reserve(group: slow.h5py.Group, slots: Sequence[Slot]) -> bool:
    """Make the datasets, first thing in a new file. False, and nothing made, where HDF5 places them elsewhere."""

    def create(name: str, dtype: np.dtype, length: int) -> slow.h5py.Dataset:
        return group.create_dataset(name, (length // dtype.itemsize,), dtype, fill_time="never")

    # A contiguous dataset gets its room at its first write. One holds it all while the others' headers are made.
    create("held", np.dtype(np.uint8), sum(length for *_, length in slots))[0] = 0
    datasets = [create(name, dtype, length) for name, dtype, _, length in slots]
    del group["held"]
    for dataset in datasets:
        dataset[0] = 0
    if [dataset.id.get_offset() for dataset in datasets] == [offset for _, _, offset, _ in slots]:
        return True
    del datasets, dataset
    group.clear()
    return False


def wrap(annex: Path, frame: Path, end: int) -> None:
    """Copy what lies before and after the tensors of `frame`, which end at `end`, round those of the annex."""
    with frame.open("rb") as source, annex.open("rb+") as target:
        target.write(source.read(ANNEX_START))
        source.seek(end)
        target.seek(end)
        shutil.copyfileobj(source, target)
        target.truncate()
