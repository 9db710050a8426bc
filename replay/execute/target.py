"""Where and how calls run."""

from collections.abc import Callable
from dataclasses import dataclass

from golden.model.records import Call
from golden_replay.bridge import functions
from golden_replay.bridge.functions import Function
from golden_replay.devices import Device
from golden_replay.execute import compilers


@dataclass(frozen=True)
class Target:
    """The stack under test. A reference never runs through it."""

    device: Device
    wrap: Callable[[Function], Function] | None = None  # gives what to call in an op's place
    backend: str | None = None  # that compiles every graph, in place of the one that its call names
    graph: Function | None = None  # runs a call's graph, which is then not compiled

    def function(self, call: Call) -> Function:
        """Raises LookupError, with the reason, where an op or a backend is not allowed or not here."""
        if call.graph:
            plain = self.graph or compilers.function_of(call, self.device.kind, self.backend)
        else:
            plain = functions.resolve(call.op)
        return self.wrap(plain) if self.wrap else plain

    def other_backend(self, call: Call) -> str:
        """What `Outcome.backend` says of a call that ran here."""
        return self.backend if call.graph and self.backend and self.backend != call.compiler.backend else ""
