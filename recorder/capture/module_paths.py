"""The path of a running module, such as `Net.layers.3.attention`."""

import re
import weakref
from collections.abc import Iterator, Sequence
from typing import Any

from torch.jit import ScriptModule
from torch.nn import Module

from golden_replay import compat

_LONGEST_CONTAINER = 10_000  # a longer list is data
_WRAPPED = re.compile(r"\._orig_mod\b|^_orig_mod\.?")  # a compiled module goes by the path of the one that it wraps


class _Index:
    """The name of each module that one module holds. It keeps none of them alive."""

    def __init__(self) -> None:
        self._names: dict[int, tuple[weakref.ref[Module], str]] = {}
        self._strangers: set[type] = set()  # classes that were looked for in vain, so likely made inside `forward`

    def find(self, owner: Module, module: Module) -> str | None:
        name = self._known(module)
        if name is None and type(module) not in self._strangers:
            self._names = {id(held): (weakref.ref(held), _WRAPPED.sub("", name)) for name, held in _held_by(owner)}
            if (name := self._known(module)) is None:
                self._strangers.add(type(module))
        return name

    def _known(self, module: Module) -> str | None:
        entry = self._names.get(id(module))
        return entry[1] if entry and entry[0]() is module else None  # another may lie where a dead one did


def _held_by(owner: Module) -> list[tuple[str, Module]]:
    """Each module once: those that are registered, and then those in plain lists, tuples and dicts."""
    seen: set[Any] = set()
    found = list(owner.named_modules(seen))
    for path, module in found:  # it grows as modules turn up
        for attribute, value in vars(module).items():
            for name, held in _inside(value, f"{path}.{attribute}".lstrip("."), depth=2):
                found += held.named_modules(seen, name)
    return found


def _inside(value: Any, name: str, depth: int) -> Iterator[tuple[str, Module]]:
    if isinstance(value, Module):
        yield name, value
    elif depth and isinstance(value, list | tuple | dict) and 0 < len(value) <= _LONGEST_CONTAINER:
        for key, item in list(value.items() if isinstance(value, dict) else enumerate(value)):
            if isinstance(key, str | int):
                yield from _inside(item, f"{name}.{key}", depth - 1)


def _class_of(module: Module) -> str:
    return module.original_name if isinstance(module, ScriptModule) else type(compat.uncompiled(module)).__name__


class ModulePaths:
    def __init__(self) -> None:
        self._indexes: dict[int, tuple[weakref.ref[Module], _Index]] = {}

    def path(self, running: Sequence[Module]) -> str:
        """The path of the last of these modules, each of which was called by the one before it.

        One that no other holds goes by its class, under the module that called it.
        """
        owner = running[0]
        path = base = _class_of(owner)
        if (name := self._name(owner, running[-1])) is not None:
            return f"{base}.{name}".rstrip(".")
        for module in running[1:]:
            if (name := self._name(owner, module)) is None:
                owner, base, name = module, f"{path}.{_class_of(module)}", ""
            path = f"{base}.{name}".rstrip(".")
        return path

    def _name(self, owner: Module, module: Module) -> str | None:
        if module is owner:
            return ""
        key = id(owner)
        if key not in self._indexes:
            self._indexes[key] = weakref.ref(owner, lambda _: self._indexes.pop(key, None)), _Index()
        return self._indexes[key][1].find(owner, module)
