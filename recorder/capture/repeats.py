"""Keeps the gradients of a signature judged where backward passes reach only the repeats that were left out."""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from typing import Any, NamedTuple

import torch

from golden.store.journal import Journals
from golden_replay import compat


class Repeat(NamedTuple):
    """A call that is left out, and that a backward pass may reach."""

    signature: Hashable


class RepeatGradients:
    def __init__(self) -> None:
        self._kept: defaultdict[Hashable, list[int]] = defaultdict(list)
        self.reached: set[Hashable] = set()  # the signatures of the repeats that a pass went through

    def keep(self, signature: Hashable, number: int) -> None:
        """Note a case that stands for the repeats of its signature."""
        self._kept[signature].append(number)

    def watch(self, signature: Hashable, args: tuple[Any, ...], result: Any) -> None:
        """Find out whether a backward pass reaches a repeat that has just run."""
        if signature not in self._kept or signature in self.reached:
            return
        for tensor in compat.tree_leaves(args[:1] if result is None else result):
            if isinstance(tensor, torch.Tensor) and tensor.requires_grad:
                is_written = bool(args) and tensor is args[0]  # a pass may then go through its base alone
                for each in (tensor, compat.base_of(tensor) if is_written else None):
                    if each is not None and each.grad_fn is not None:
                        each.grad_fn.register_prehook(lambda _: self.reached.add(signature))

    def lacking(self, captured: Journals) -> Iterator[int]:
        """One case for each signature whose gradients the program computed, and that has no case with any."""
        finished = set(captured.numbers.tolist())
        for signature in list(self.reached):
            cases = {number: captured.numbered(number) for number in self._kept[signature] if number in finished}
            usable = [number for number, case in cases.items() if not (case.outcome.raised or case.outcome.skipped)]
            if not any(case.call.backward for case in cases.values()):
                yield from usable[:1]
