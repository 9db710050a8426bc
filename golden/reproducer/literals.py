"""A recording's names and values as Python source.

This is the only way from a file into a script: a name must be on an allowlist, and all else goes through `repr`.
"""

import keyword
import re
from collections.abc import Sequence

from golden.errors import GoldenError
from golden.model.records import Call, Group, Ref, Symbol, Value
from golden.model.values import GROUPS, SYMBOLS
from golden.ops import allowlist
from golden.ops.transfers import device_arguments

_PLAIN_KEYWORD = re.compile(r"_?[a-z][A-Za-z0-9_]*")


def indented(lines: Sequence[str]) -> list[str]:
    return [f"    {line}".rstrip() for line in lines]


def is_named_by_script(op: str) -> bool:
    """Whether a script calls the op by its name. Otherwise it is a user's, and whoever runs the script names it."""
    if allowlist.may_be_source(op):
        return True
    if allowlist.claims_to_be_torch(op):
        raise _refused("op", op)
    return False


def _refused(kind: str, name: str) -> GoldenError:
    return GoldenError(f"The case names the {kind} {name!r:.100}, which no script may use. Record the case again.")


def constant(kind: str, name: str) -> str:
    """The source of a symbol, such as a dtype."""
    if kind not in SYMBOLS or not SYMBOLS[kind].can_write(name):
        raise _refused(kind, name)
    return SYMBOLS[kind].source.format(name)


class Literals:
    """In the source, `device` stands for the recording's main kind of device, and `xN` for tensor argument N."""

    def __init__(self, main: str) -> None:
        self.main = main

    def _is_main(self, name: str) -> bool:
        return name.partition(":")[0] == self.main

    def device(self, name: str) -> str:
        return "device" if self._is_main(name) else repr(name)

    def kind(self, kind: str) -> str:
        return "device.type" if kind == self.main else repr(kind)

    def call(self, call: Call) -> str:
        words = self.arguments(call)
        if allowlist.is_property(call.op) and call.args:
            return f"({words[0]}).{call.name}"
        name = "compiled" if call.graph else call.op if is_named_by_script(call.op) else "function"
        return f"{name}({', '.join(words)})"

    def arguments(self, call: Call) -> list[str]:
        devices = device_arguments(call)

        def argument(value: Value) -> str:
            return self.device(value) if isinstance(value, str) and value in devices else self.value(value)

        words = [argument(value) for value in call.args]
        for name, value in call.kwargs.items():
            is_plain = _PLAIN_KEYWORD.fullmatch(name) and not keyword.iskeyword(name)
            words.append(f"{name}={argument(value)}" if is_plain else f"**{{{name!r}: {argument(value)}}}")
        return words

    def value(self, value: Value) -> str:
        match value:
            case Ref():
                return f"x{value.index:d}"
            case Group():
                return self._group(value)
            case Symbol("device", name) if self._is_main(name):
                return "device"
            case Symbol("generator", name) if self._is_main(name):
                return "generator(device)"
            case Symbol(kind, name):
                return constant(kind, name)
        return repr(value)

    def _group(self, group: Group) -> str:
        kind, items = GROUPS.get(group.kind), [self.value(item) for item in group.items]
        if kind is None or not kind.holds(len(items)):
            raise _refused("kind of value", group.kind)
        if kind.in_pairs:
            items = [f"{key}: {value}" for key, value in zip(items[::2], items[1::2], strict=True)]
        listed = f"{items[0]}," if group.kind == "tuple" and len(items) == 1 else ", ".join(items)
        return kind.source.format(*items, items=listed)
