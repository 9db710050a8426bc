"""What recording and replay need from a device. The defaults serve any backend that registers with torch."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch

from golden.errors import Unsupported
from golden.model.records import Call, Outcome
from golden_replay import compat
from golden_replay.devices.cpu_guard import shield_cpu_from
from golden_replay.devices.flags import Flag


class Device:
    """A subclass serves one kind of device, through `golden.register_device` or a `golden.devices` entry point."""

    def __init__(self, name: str) -> None:
        self.name = name  # as `torch.device` takes it: "cuda:1"
        self.kind = name.partition(":")[0]
        self.module: Any = vars(torch).get(self.kind)
        self._which = (name,) if ":" in name else ()  # with no argument, a backend takes its current device

    def _ask(self, function: str, *args: object) -> Any:
        """Backends implement as much of `torch.cuda`'s interface as they like."""
        return getattr(self.module, function)(*args) if hasattr(self.module, function) else None

    def hardware(self) -> str:
        """Equal on two machines where deterministic ops should give the same bits."""
        return self._ask("get_device_name", self.name) or self.kind

    def facts(self) -> dict[str, str]:
        """Versions and settings, for the report to show where they changed."""
        return {}

    def flags(self) -> dict[str, Flag]:
        """Its global settings that affect results, which calls store and a replay sets again."""
        return {}

    def select(self) -> None:
        """Make this the process's current device, or raise where it does not exist."""
        if self._which:
            self._ask("set_device", self.name)
        self.fetch(self.place(torch.zeros(1)))
        if self.kind != "cpu" and compat.count_dispatch_modes():
            shield_cpu_from(self.kind)

    def synchronize(self) -> None:
        self._ask("synchronize", *self._which)

    def check_readable(self) -> None:
        """While a graph is captured nothing runs, and a copy or a wait would spoil the program's graph."""
        if self._ask("is_current_stream_capturing"):
            raise Unsupported(f"it is being captured into a {self.kind} graph, and has no values yet")

    def seed(self, seed: int) -> None:
        """Seed this device's default generator and the CPU's."""
        torch.default_generator.manual_seed(seed)
        self._ask("manual_seed_all", seed)

    def generator_state(self) -> torch.Tensor | None:
        """It moves across a call that draws. None where the backend does not tell."""
        state = self._ask("get_rng_state", *self._which)
        return state if isinstance(state, torch.Tensor) else None

    def restore_generator(self, state: torch.Tensor) -> None:
        self._ask("set_rng_state", state, *self._which)

    def place(self, tensor: torch.Tensor) -> torch.Tensor:
        """A dense CPU tensor on this device, with the same strides."""
        placed = tensor.to(self.name)
        if placed.dtype != tensor.dtype:
            raise Unsupported(f"{self.kind} turned a {tensor.dtype} input into {placed.dtype}")
        return placed

    def fetch(self, tensor: torch.Tensor) -> torch.Tensor:
        """The same values, in the same dtype, as a plain CPU tensor."""
        return tensor.detach().to("cpu")

    def storage_format(self, tensor: torch.Tensor) -> int | None:
        """None on devices that have no storage formats."""
        return None

    def requested_format(self, tensor: torch.Tensor) -> int | None:
        """The format that a replay should ask for."""
        return self.storage_format(tensor)

    def cast_format(self, tensor: torch.Tensor, storage_format: int) -> torch.Tensor:
        return tensor

    def watch(self) -> AbstractContextManager[list[str]]:
        """Collect the reasons, if any, why what ran inside did not test this device."""
        return nullcontext([])

    def review(self, call: Call, tensors: Sequence[torch.Tensor], outcome: Outcome) -> Outcome:
        """`outcome`, skipped or annotated where the device did less than `call` asked of it."""
        return outcome

    def error_text(self, error: BaseException) -> str:
        """The error's message, without anything that differs from one run to the next."""
        return str(error)

    def is_fault(self, error: BaseException) -> bool:
        """Whether the device itself failed. That is never an expected exception, and it spoils the process."""
        return type(error).__name__ == "AcceleratorError"
