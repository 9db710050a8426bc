"""Notices a float16 result that has been through bfloat16, which moves it by too little for a tolerance to show."""

import numpy as np

from golden.judge.numerics.blocks import Block

_LAST_BITS = 0b111  # of a float16 number, which bfloat16 lacks
_ENOUGH_VALUES = 12  # each lacks those bits by chance once in eight
_CANCELLING = 4  # a difference whose sensitivity is so many times its size loses its last bits in any kernel


class Narrowing:
    """Looks for evidence that one side has lost its last bits in every element."""

    def __init__(self) -> None:
        self._has_last_bits = False
        self._witnesses: set[float] = set()  # a repeated value is one chance, however often it occurs

    @property
    def is_shown(self) -> bool:
        return not self._has_last_bits and len(self._witnesses) >= _ENOUGH_VALUES

    def add(self, block: Block, own: np.ndarray, other: np.ndarray) -> None:
        """`own` is this side of the block."""
        self._has_last_bits = self._has_last_bits or bool(_has_last_bits(own).any())
        if self._has_last_bits or self.is_shown or block.exact is None or block.sensitivity is None:
            return
        should_have_them = _has_last_bits(other) & _has_last_bits(block.exact)
        keeps_them = block.sensitivity <= _CANCELLING * np.abs(block.exact)
        self._witnesses.update(np.abs(own[should_have_them & keeps_them]).tolist())


def _has_last_bits(values: np.ndarray) -> np.ndarray:
    """A subnormal number has fewer bits than its type, so it says nothing."""
    halves = values.astype(np.float16)
    is_normal = np.isfinite(halves) & (np.abs(halves) >= np.finfo(np.float16).tiny)
    return is_normal & (halves.view(np.uint16) & _LAST_BITS != 0)
