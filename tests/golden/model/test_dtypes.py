import ml_dtypes
import numpy as np

from golden.model.dtypes import DTYPES

BFLOAT16 = DTYPES["bfloat16"]
EVERY = np.arange(1 << 16, dtype=np.uint16)


def test_every_bfloat16_widens_as_in_ml_dtypes():
    expected = EVERY.view(ml_dtypes.bfloat16).astype(np.float32)

    np.testing.assert_array_equal(BFLOAT16.operands(EVERY.view(np.uint8)), expected, strict=True)


def test_rounding_to_bfloat16_matches_ml_dtypes_on_each_side_of_every_tie():
    lower_halves = np.array([0, 1, 0x7FFF, 0x8000, 0x8001, 0xFFFF], np.uint32)
    numbers = (EVERY.astype(np.uint32)[:, None] << 16 | lower_halves).ravel().view(np.float32)

    for chosen in (numbers[~np.isnan(numbers)], numbers):
        with np.errstate(all="ignore"):
            assert BFLOAT16.rounded(chosen).tobytes() == chosen.astype(ml_dtypes.bfloat16).tobytes()
