"""How far the sketches of one sampled result lie apart. `golden_replay.reference.whole` says what they are of."""

import math

import numpy as np

from golden.judge.numerics.blocks import TensorPair
from golden.model.dtypes import DTYPES
from golden.model.records import Call
from golden.model.sketches import Sketch

_ROUNDING = 2.0**-15  # well over that of a sketch's own sums, which are in float32


def allowed_distance(call: Call, pair: TensorPair) -> float:
    """A graph's sketch is of its own result, and a user's op may round to a narrow type even when given float64."""
    if call.graph:
        return max(_ROUNDING, pair.tolerance.gross)
    return _ROUNDING if call.is_torch_op else max(_ROUNDING, pair.tolerance.eps)


@np.errstate(all="ignore")
def distance(before: Sketch, after: Sketch, pair: TensorPair) -> float:
    """As a share of the tensor's norm and of its sensitivity's, since a result that cancels is noise in float64 too."""
    if (before.dtype, before.size, before.wild) != (after.dtype, after.size, after.wild):
        return math.inf
    old, new = before.numbers.astype(np.float64), after.numbers.astype(np.float64)
    norm = max(before.norm, float(np.linalg.norm(old)))  # the squares of small elements underflow in a sketch
    floor = (_sensitivity(pair) + DTYPES["float32"].tiny / _ROUNDING) * math.sqrt(before.size)
    share = float(np.linalg.norm(new - old) / (norm + floor))
    return share if math.isfinite(share) else math.inf


def _sensitivity(pair: TensorPair) -> float:
    """Its root mean square in the sample."""
    if not pair.reference:
        return 0.0
    source, reference = pair.reference
    swings = np.nan_to_num(source.array(reference.sensitivity).astype(np.float64), posinf=0)
    return math.sqrt(np.mean(swings**2))
