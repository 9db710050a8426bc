"""What differs between Ascend chips, and between releases of torch_npu."""

import re

_RECENT = re.compile(r"Ascend(910B\d|910_93|95)")
# The first release in each series that starts a 910B with internal formats off. All from 2.9.1 on do.
_FIRST_POST = {(2, 7, 1): 4, (2, 8, 0): 4, (2, 9, 0): 2}


def is_recent(chip: str) -> bool:
    """From the 910B1 on, chips keep inf and NaN, and start with JIT kernels off."""
    return bool(_RECENT.match(chip))


def first_precision_mode(chip: str) -> str:
    keeps_float32 = is_recent(chip) or chip.startswith("Ascend310B")
    return "must_keep_origin_dtype" if keeps_float32 else "allow_fp32_to_fp16"


def starts_with_internal_formats(chip: str, torch_npu_version: str) -> bool:
    """torch_npu cannot be asked, since a program may have changed the setting before golden sees it."""
    found = re.match(r"(\d+)\.(\d+)\.(\d+)(?:\.post(\d+))?", torch_npu_version)
    if not (found and chip.startswith("Ascend910B") and is_recent(chip)):
        return not is_recent(chip)
    major, minor, patch, post = map(int, found.groups("0"))
    series = major, minor, patch
    return post < _FIRST_POST[series] if series in _FIRST_POST else series < (2, 9, 1)
