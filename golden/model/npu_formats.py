"""Ascend's storage formats, numbered as in torch_npu."""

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


def is_internal(number: int | None) -> TypeGuard[int]:
    return number is not None and number not in BASE_FORMATS


def format_name(number: int) -> str:
    return next((each.name for each in Format if each == number), f"format {number}")
