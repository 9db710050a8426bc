"""Writes the rules that would let a program's skipped cases pass."""

import glob
import json
from collections.abc import Iterable
from itertools import takewhile

from golden.model.records import Call

PASTE_TITLE = "Skipped calls fail a run. To pass without judging them, add this to golden.toml"
_MOST_OPS = 3  # that get a rule each, among those skipped for one reason


def rules_for_skips(skips: Iterable[tuple[str, str]]) -> list[str]:
    """Lines of TOML for `golden.toml`, given the op and the reason of each skipped case."""
    ops_by_reason: dict[str, dict[str, None]] = {}
    for op, reason in skips:
        ops_by_reason.setdefault(reason, {})[Call(op).name] = None
    lines = []
    for reason, ops in ops_by_reason.items():
        message = "".join(takewhile(str.isprintable, reason))
        is_few = len(ops) <= _MOST_OPS and all(map(str.isprintable, ops))
        for scope in [{"op": glob.escape(op)} for op in ops] if is_few else [{}]:
            rule = scope | {"symptom": "skipped", "message": message, "reason": "golden cannot judge these calls."}
            lines += ["[[known]]", *(f"{key} = {json.dumps(value, ensure_ascii=False)}" for key, value in rule.items())]
    return lines
