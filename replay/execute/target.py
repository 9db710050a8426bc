"""Where and how calls run."""

from collections.abc import Callable
from dataclasses import dataclass

from golden_replay.bridge import functions
from golden_replay.bridge.functions import Function
from golden_replay.devices import Device


@dataclass(frozen=True)
class Target:
    """The stack under test. A reference never runs through it."""

    device: Device
    wrap: Callable[[Function], Function] | None = None  # gives what to call in an op's place

    def function(self, op: str) -> Function:
        plain = functions.resolve(op)
        return self.wrap(plain) if self.wrap else plain
