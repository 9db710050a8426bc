"""Ascend's storage formats, numbered as in torch_npu."""

import math
from collections.abc import Sequence
from enum import IntEnum
from typing import TypeGuard

INTERNAL_FORMATS_FLAG = "npu.internal_formats"


class Format(IntEnum):
    NCHW = 0
    NHWC = 1
    ND = 2
    NC1HWC0 = 3
    FRACTAL_Z = 4
    NDHWC = 27
    FRACTAL_NZ = 29
    NCDHW = 30
    NDC1HWC0 = 32
    FRACTAL_Z_3D = 33

    def __str__(self) -> str:
        return self.name


# Each internal format, and the base format that stands in for it while internal formats are off.
BASE_OF = {
    Format.NC1HWC0: Format.NCHW,
    Format.FRACTAL_Z: Format.NCHW,
    Format.FRACTAL_NZ: Format.ND,
    Format.NDHWC: Format.NCDHW,
    Format.NDC1HWC0: Format.NCDHW,
    Format.FRACTAL_Z_3D: Format.NCDHW,
}
BASE_FORMATS = frozenset(Format) - BASE_OF.keys()
# How many of a tensor's dimensions size the storage of a format, and which of them are padded to a multiple of 16.
_SIZED_BY = {
    Format.NC1HWC0: (4, [1]),
    Format.FRACTAL_Z: (4, [0, 1]),
    Format.NDHWC: (5, []),
    Format.NDC1HWC0: (5, [1]),
    Format.FRACTAL_Z_3D: (5, [0, 1]),
}


def holds(number: int, shape: Sequence[int]) -> bool:
    """Whether a format has room for a shape. If not, torch_npu raises, or in 2.5.1 gives too small a storage."""
    if number not in _SIZED_BY or not shape:
        return True
    rank, padded = _SIZED_BY[Format(number)]
    if len(shape) < rank:
        return rank == 4  # whose missing dimensions count as 1
    room = math.prod(-(-size // 16) * 16 if dim in padded else size for dim, size in enumerate(shape[:rank]))
    return math.prod(shape) <= room


def is_internal(number: int | None) -> TypeGuard[int]:
    return number is not None and number not in BASE_FORMATS


def format_name(number: int) -> str:
    return next((each.name for each in Format if each == number), f"format {number}")
