"""What differs between Ascend chips."""

import re

_RECENT = re.compile(r"Ascend(910B\d|910_93|95)")


def is_recent(chip: str) -> bool:
    """From the 910B1 on, chips keep inf and NaN, and start with internal formats and JIT kernels off."""
    return bool(_RECENT.match(chip))
