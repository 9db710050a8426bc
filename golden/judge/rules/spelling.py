"""Matches the ops and devices of rules, however people spell them."""

import re
from fnmatch import fnmatchcase
from functools import lru_cache

from golden.model.records import Call, Environment
from golden.support.selection import op_matches

# `torch.exp`, `x.exp()` and `aten::exp` reach one kernel, so they are one op to a rule. Users' modules stay apart.
_LIBRARY = re.compile(r"^(?:torch\.)?(?:ops\.)?(?:aten|prims|npu|torch_npu)\.(\w+)(?:\.\w+)?$")
_NAMESPACE = re.compile(r"^(?:torch\.)?(?:_c\.)?(?:tensor\.|(?:_?nn\.)?(?:functional\.|f\.|init\.)?)")
_FUNCTIONAL = re.compile(r"^f\.")
_EMULATED = re.compile(r"emulated (.+?) on ")


@lru_cache(maxsize=1 << 16)
def names_op(pattern: str, op: str) -> bool:
    """Whether a rule's `op` covers an op, as a shell pattern in any case or as another spelling of its name."""
    call, pattern = Call(op), pattern.lower().removesuffix("()").replace("::", ".")
    if op_matches(op.lower(), _FUNCTIONAL.sub("functional.", pattern)) or fnmatchcase(call.name.lower(), pattern):
        return True
    return call.is_torch_op and _bare(pattern) == _bare(op.lower())


def _bare(name: str) -> str:
    """A name without its namespace and overload, and in one word, as in `layernorm` for `nn.LayerNorm`."""
    name = _NAMESPACE.sub("", _LIBRARY.sub(r"\1", name))
    return re.sub(r"(?<!_)[._](?=[a-z0-9])", "", name)


def names_device(pattern: str, environment: Environment) -> bool:
    """Whether a rule's `device` is this kind of device, or a pattern for its chip or for the chip that it emulates."""
    hardware = environment.hardware.lower()
    chips = [hardware, *_EMULATED.findall(hardware)]
    return pattern == environment.device or any(fnmatchcase(chip, pattern) for chip in chips)
