"""A live random call that can be made again and again, and the rules about seeds that every random op must keep."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from golden.fingerprint import keys
from golden.fingerprint.format import Rate
from golden_replay.compat import tree_leaves
from golden_replay.devices.base import Device

# Two calls that differ in this many independent units had less than one chance in 1e18 of being equal.
MANY = 128


@dataclass(frozen=True)
class Probe:
    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    device: Device
    generators: Sequence[torch.Generator] = ()
    modes: Callable[[], AbstractContextManager[Any]] = nullcontext
    cotangent_strides: tuple[int, ...] = ()  # for its first output, where they are not contiguous
    least_eps: float = 0.0  # of the roundings inside it, where its tensors do not show them

    @property
    def tensors(self) -> list[Tensor]:
        return tensors_in((self.args, self.kwargs))

    def seed(self, default: int, explicit: int | None = None) -> None:
        self.device.seed(default)
        for number, generator in enumerate(self.generators, 1):
            generator.manual_seed((default if explicit is None else explicit) + 1000 * number)

    def fetch(self, tensor: Tensor) -> Tensor:
        return self.device.fetch(tensor).detach()


def tensors_in(value: Any) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(value) if isinstance(leaf, Tensor)]


def seed_rules(
    probe: Probe,
    seed: int,
    draw: Callable[[], Any],
    apart: Callable[[Any, Any], int],
    *,
    independent: bool,
    slack: float = 0,
) -> dict[str, Rate]:
    """Checks that draws follow their seed. `apart` counts the units in which two draws differ.

    Equal draws prove something only where units are independent: another op may toss a single coin. Equal seeds may
    give `slack` times as many other units as other seeds do.
    """

    def seeded(default: int, explicit: int) -> Any:
        probe.seed(default, explicit)
        return draw()

    first = seeded(seed, seed)
    broken, allowed = {}, 0.0
    if independent:
        following, reseeded = apart(first, draw()), apart(first, seeded(seed + 1, seed + 1))
        broken[keys.SECOND_CALL_REPEATS] = not following and reseeded >= MANY
        broken[keys.OTHER_SEED_REPEATS] = not reseeded and following >= MANY
        allowed = slack * reseeded
    unseeded = apart(first, seeded(seed, seed)) > allowed
    broken[keys.SEED_IGNORED] = unseeded
    if probe.generators:
        broken[keys.GENERATOR_IGNORED] = not unseeded and apart(first, seeded(seed + 1, seed)) > allowed
    return {name: Rate(int(hit), 1, exact=True) for name, hit in broken.items()}
