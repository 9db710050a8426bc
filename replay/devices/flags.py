"""Reads and sets the global settings that affect results."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from operator import attrgetter
from typing import Any

import torch

from golden.model.flags import FLAGS, Setting, kind_of
from golden_replay import compat


@dataclass(frozen=True)
class Flag:
    """A global setting that affects results. A call stores it only where it is off its default."""

    default: bool | int | str
    get: Callable[[], Any]
    set: Callable[[Any], object]

    @classmethod
    def of(cls, owner: object, attribute: str, default: bool | int | str) -> "Flag":
        """A flag that is read and assigned as an attribute."""
        return cls(default, partial(getattr, owner, attribute), partial(_assign, owner, attribute))


def _assign(owner: object, attribute: str, value: object) -> None:
    with compat.unfrozen_flags():  # importing torch's test helpers freezes some
        setattr(owner, attribute, value)


def flags_in_torch(kind: str) -> dict[str, Flag]:
    """Those of the table's flags for this kind of device that this torch has.

    The device must fill in the defaults and getters that the table lacks.
    """
    flags = {name: _bound(setting) for name, setting in FLAGS.items() if kind_of(name) == kind}
    return {name: flag for name, flag in flags.items() if flag}


def _bound(setting: Setting) -> Flag | None:
    default: Any = setting.default
    try:
        if setting.attribute:
            owner, _, attribute = setting.attribute.rpartition(".")
            return Flag.of(attrgetter(owner)(torch), attribute, default)
        setter = attrgetter(str(setting.setter))(torch)
    except AttributeError:
        return None
    getter: Any = setting.getter and attrgetter(setting.getter)(torch)
    return Flag(default, getter, lambda value: setter(setting.argument(value)))
