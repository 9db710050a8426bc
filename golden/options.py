"""What users can set, as plain data that crosses into programs and workers."""

import os
from collections.abc import Iterable, Sequence
from typing import Any, TypeVar

import msgspec

from golden.errors import GoldenError
from golden.model.records import Record, Way

DEFAULT_CHIP = "Ascend910B3"
DEFAULT_MAX_SIZE = 20e9  # bytes
DEFAULT_TIMEOUT = 300  # seconds

Options = TypeVar("Options", bound=Record)
Patterns = str | Sequence[str]
Imports = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]
Steps = int | Iterable[int | tuple[int, int]]


class Filters(Record, frozen=True):
    """Which of a program's calls are recorded, and how they are kept. Patterns are shell-style."""

    ops: tuple[str, ...] = ()
    skip_ops: tuple[str, ...] = ()
    modules: tuple[str, ...] = ()
    steps: tuple[tuple[int, int], ...] = ()  # ranges with both ends, counted from 0
    max_per_signature: int | None = None
    paused: bool = False  # until the program calls `golden.resume`
    max_size: float = DEFAULT_MAX_SIZE
    for_check: bool = False  # whether few sizes of each call are enough, and a repeat that makes a NaN or inf is wanted
    light: bool = False
    seeded: bool = False
    modules_only: bool = False  # whether a light recording leaves out the ops
    step_module: str = ""  # each of its calls begins a step

    def __post_init__(self) -> None:
        if self.light and self.seeded:
            raise GoldenError("A recording is either light or seeded. Give one of --light and --seeded.")
        if self.modules_only and not self.light:
            raise GoldenError("Only a light recording can keep just the modules. Add --light to --modules-only.")
        if self.light and self.max_per_signature:
            raise GoldenError("A light recording keeps every call. Leave out --max-per-signature, or --light.")

    @property
    def way(self) -> Way:
        if self.light:
            return Way.LIGHT
        return Way.SEEDED if self.seeded else Way.WHOLE


class Setup(Record, frozen=True):
    """How a process that runs ops is prepared."""

    device: str | None = None  # None is the recorded kind
    imports: tuple[str, ...] = ()
    backend: str | None = None  # for compiled graphs; None is the one that each was recorded with
    emulated_chip: str | None = None
    seed: int | None = None
    draws: int | None = None
    jobs: int = 1
    ray: str | None = None  # the address of a cluster
    timeout: float = DEFAULT_TIMEOUT  # seconds for one case, beyond ten times what it took when recorded


def checked_options(record: type[Options], **values: Any) -> Options:
    """Make a record of a user's values, checking their types. One name or step may stand for a list of them."""
    for field in msgspec.structs.fields(record):
        if field.default == () and isinstance(values.get(field.name), str | os.PathLike | int):
            values[field.name] = [values[field.name]]
    if "imports" in values:
        values["imports"] = [os.fspath(name) for name in values["imports"]]
    if "steps" in values:
        values["steps"] = [(step, step) if isinstance(step, int) else step for step in values["steps"]]
    try:
        return msgspec.convert(values, record)
    except msgspec.ValidationError as error:
        raise GoldenError(f"An option has a wrong value: {error}.") from None
