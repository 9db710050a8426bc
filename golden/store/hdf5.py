"""The only ways into a file's HDF5 objects.

HDF5 can link to other files, load filter plug-ins and declare sizes that it does not store. Each function here
accepts the one plain form that the writer makes, and looks at types and sizes before it reads any value.
"""

from pathlib import Path

import h5py
import numpy as np

from golden.store.blobs import BLOCK
from golden.store.validation import Invalid

_SIGNATURE = b"\x89HDF\r\n\x1a\n"


def has_signature(path: Path) -> bool:
    """Whether this is a file that begins as HDF5 files do. It may be cut short, even within the signature."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        start = file.read(len(_SIGNATURE))
    return bool(start) and _SIGNATURE.startswith(start)


def attribute(file: h5py.File, name: str) -> int | bytes | None:
    """One integer or fixed-length string of the root group."""
    if name not in file.attrs:
        return None
    found = file.attrs.get_id(name)
    return file.attrs[name].item() if found.shape == () and found.dtype.kind in "iuS" else None


def extent(file: h5py.File, name: str, row: np.dtype, file_size: int) -> tuple[int, int]:
    """Where a contiguous dataset's rows start in the file, and how many there are."""
    dataset = _dataset(file, name, h5py.h5d.CONTIGUOUS)
    shape, offset = dataset.shape, dataset.id.get_offset()
    if dataset.dtype != row.base or not shape or shape[1:] != row.shape:
        raise Invalid(f"has /{name} of the wrong type or shape")
    if shape[0] and (offset is None or offset + shape[0] * row.itemsize > file_size):
        raise Invalid(f"does not hold the bytes of /{name}")
    return offset if shape[0] else 0, shape[0]


def large(file: h5py.File, number: int, length: int) -> h5py.Dataset:
    dataset = _dataset(_member(file, "tensors", h5py.Group), str(number), h5py.h5d.CHUNKED, h5py.h5d.CONTIGUOUS)
    dtype = dataset.dtype
    if (
        dtype.kind not in "biufc"
        or length % dtype.itemsize
        or dataset.shape != (length // dtype.itemsize,)
        or dataset.chunks not in (None, (BLOCK // dtype.itemsize,))
    ):
        raise Invalid(f"has /tensors/{number} of the wrong type or shape")
    return dataset


def _member(group: h5py.Group, name: str, kind: type) -> h5py.Group | h5py.Dataset:
    if not isinstance(group.get(name, getlink=True), h5py.HardLink) or not isinstance(member := group[name], kind):
        raise Invalid(f"lacks {name!r}, or has a link in its place")
    return member


def _dataset(group: h5py.Group, name: str, *layouts: int) -> h5py.Dataset:
    dataset = _member(group, name, h5py.Dataset)
    properties = dataset.id.get_create_plist()
    if properties.get_layout() not in layouts or properties.get_external_count() or properties.get_nfilters():
        raise Invalid(f"stores {name!r} outside the file, through a filter or in another layout")
    return dataset
