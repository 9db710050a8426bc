"""One row per dtype, under torch's names."""

from functools import cached_property

import numpy as np
from msgspec import Struct

from golden.support import slow

_WIDENED_BYTES = 1 << 22  # beyond this, the memory of a copy matters more


class DType(Struct, frozen=True, dict=True):
    name: str
    itemsize: int
    native: str  # NumPy's name, or that of the raw bits where NumPy and HDF5 lack the type
    eps: float = 0.0  # zero for exact types
    tiny: float = 0.0  # the smallest normal number
    largest: float = 0.0

    @property
    def is_complex(self) -> bool:
        return self.name.startswith("complex")

    @property
    def is_below_float64(self) -> bool:
        """Whether it is a floating type that float64 is wider than."""
        return self.eps > 1e-10

    @cached_property
    def numpy(self) -> np.dtype:
        if self.name == self.native or not self.eps or self.is_complex:
            return np.dtype(self.native)
        # It takes 0.4 s to import, so `operands` and `rounded` do without it for bfloat16.
        return np.dtype(getattr(slow.ml_dtypes, self.name))

    def values(self, raw: np.ndarray) -> np.ndarray:
        """Flat bytes as NumPy values of this type, or of the next wider where no library has it."""
        if self.name == "complex32":
            return raw.view(np.float16).astype(np.float32).view(np.complex64)
        return raw.view(self.numpy)

    def operands(self, raw: np.ndarray) -> np.ndarray:
        """The same values for arithmetic, where a wider type will do."""
        if self.name == "bfloat16" and len(raw) <= _WIDENED_BYTES:
            return np.left_shift(raw.view(np.uint16), 16, dtype=np.uint32).view(np.float32)
        return self.values(raw)

    def rounded(self, numbers: np.ndarray) -> np.ndarray:
        """The bytes of the nearest values of this type."""
        if self.name == "complex32":
            return numbers.astype(np.complex64).view(np.float32).astype(np.float16).view(np.uint8)
        if self.name == "bfloat16" and numbers.dtype == np.float32 and not np.isnan(numbers).any():
            bits = numbers.view(np.uint32)
            return ((bits + 0x7FFF + (bits >> 16 & 1)) >> 16).astype(np.uint16).view(np.uint8)
        return numbers.astype(self.numpy, copy=False).view(np.uint8)


_HALF = (2.0**-10, 2.0**-14, 65504.0)
_SINGLE = (2.0**-23, 2.0**-126, 3.4028234663852886e38)
_DOUBLE = (2.0**-52, 2.0**-1022, 1.7976931348623157e308)

DTYPES = {
    dtype.name: dtype
    for dtype in [
        DType("bool", 1, "bool"),
        *(DType(f"{sign}int{bits}", bits // 8, f"{sign}int{bits}") for sign in ("", "u") for bits in (8, 16, 32, 64)),
        DType("float16", 2, "float16", *_HALF),
        DType("float32", 4, "float32", *_SINGLE),
        DType("float64", 8, "float64", *_DOUBLE),
        DType("bfloat16", 2, "uint16", 2.0**-7, 2.0**-126, 3.3895313892515355e38),
        DType("float8_e4m3fn", 1, "uint8", 2.0**-3, 2.0**-6, 448.0),
        DType("float8_e4m3fnuz", 1, "uint8", 2.0**-3, 2.0**-7, 240.0),
        DType("float8_e5m2", 1, "uint8", 2.0**-2, 2.0**-14, 57344.0),
        DType("float8_e5m2fnuz", 1, "uint8", 2.0**-2, 2.0**-15, 57344.0),
        DType("float8_e8m0fnu", 1, "uint8", 1.0, 2.0**-127, 2.0**127),
        DType("complex32", 4, "uint32", *_HALF),
        DType("complex64", 8, "complex64", *_SINGLE),
        DType("complex128", 16, "complex128", *_DOUBLE),
        # Packed and untyped values are compared as bits.
        *(DType(name, 1, "uint8") for name in ("float4_e2m1fn_x2", "bits8", "bits4x2", "bits2x4", "bits1x8")),
        *(DType(f"{sign}int{bits}", 1, "uint8") for sign in ("", "u") for bits in range(1, 8)),
        DType("bits16", 2, "uint16"),
    ]
}
FLOAT32_EPS = DTYPES["float32"].eps
