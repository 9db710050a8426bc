"""What users can set, as plain data that crosses into programs and workers."""

import os
from collections.abc import Iterable, Mapping
from typing import Any

import msgspec

from golden.errors import GoldenError
from golden.model.records import Record

DEFAULT_CHIP = "Ascend910B3"


class Filters(Record, frozen=True):
    """Which of a program's calls are recorded. Patterns are shell-style."""

    ops: tuple[str, ...] = ()
    skip_ops: tuple[str, ...] = ()
    modules: tuple[str, ...] = ()
    steps: tuple[tuple[int, int], ...] = ()  # ranges with both ends, counted from 0
    max_per_signature: int | None = None
    paused: bool = False  # until the program calls `golden.resume`
    max_size: float = 20e9


class Setup(Record, frozen=True):
    """How a process that runs ops is prepared."""

    device: str | None = None  # None is the recorded kind
    imports: tuple[str, ...] = ()
    emulated_chip: str | None = None
    seed: int | None = None
    draws: int | None = None
    jobs: int = 1
    ray: str | None = None  # the address of a cluster
    timeout: float = 300  # seconds for one case, beyond ten times what it took when recorded


def options_from(options: Mapping[str, Any], *kinds: type[Record]) -> list[Any]:
    """Share keyword arguments among records, checking their names and types. One string may stand for several."""
    known = {field.name: field for kind in kinds for field in msgspec.structs.fields(kind)}
    if unknown := options.keys() - known.keys():
        raise GoldenError(f"There is no option {min(unknown)!r}. Choose from {', '.join(known)}.")
    given = {
        name: [value] if known[name].default == () and isinstance(value, str | os.PathLike) else value
        for name, value in options.items()
    }
    if "imports" in given:
        given["imports"] = [os.fspath(name) for name in given["imports"]]
    if "steps" in given:
        steps = given["steps"] if isinstance(given["steps"], Iterable) else [given["steps"]]
        given["steps"] = [(step, step) if isinstance(step, int) else step for step in steps]
    try:
        return [
            msgspec.convert({name: given[name] for name in kind.__struct_fields__ if name in given}, kind)
            for kind in kinds
        ]
    except msgspec.ValidationError as error:
        raise GoldenError(f"An option has a wrong value: {error}.") from None
