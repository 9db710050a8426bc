"""How much error a correct call may make of the drift that it is given. `docs/reference/light.md` has the reasons."""

import math

from golden.judge.drift.measure import NOISE, UNRELATED
from golden.ops.drift import Trait

_GROWTH = 4.5  # at a drift of `_COARSE` and above
_COARSE = 0.01
_TAPER = 0.2  # where drift is tiny a wide margin costs nothing, so the growth allowed rises to 28 for float32
_AMPLIFIED = 2.0
_SIXTEEN_BITS = 5e-4
_CROSSINGS = 3.0
_OUTLIER = 8.0  # how far above its typical size the one element may be that crosses a threshold
SELECTED = 3.0  # an activation may keep the small elements and their errors, but it does not enlarge those
GATED = 3.0  # a module may multiply the results of two others, and so one huge feature by one that has cancelled
FEW = 64  # elements, among which a result can be near zero by chance


def limit(drift: float, traits: Trait = Trait.NONE, rows: float = math.inf) -> float:
    """The largest error that passes. `drift` includes the rounding of the dtype.

    In one row, such as a generated token's, the error may lie where a module amplifies. Many rows even it out.
    """
    drift = max(drift, NOISE)
    growth = _GROWTH * max(_COARSE / drift, 1) ** _TAPER
    return drift * growth * (_AMPLIFIED if Trait.AMPLIFIES in traits else 1 + (_AMPLIFIED - 1) / rows)


def crossings(drift: float, size: int) -> float:
    """The error from elements that drift carries over a threshold. Their share is about the drift, or else one."""
    return _CROSSINGS * math.sqrt(drift) + _OUTLIER / math.sqrt(size or 1) if drift else 0.0


def narrow_sum(eps: float, terms: float) -> float:
    """The error of a kernel that adds so many terms in their own 16-bit dtype."""
    return eps * math.sqrt(terms) if eps > _SIXTEEN_BITS else 0.0


def hides_all(allowed: float) -> bool:
    """Whether even an unrelated result would pass."""
    return allowed >= UNRELATED
