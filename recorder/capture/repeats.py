"""Which calls are left out as repeats, and how their signatures' gradients stay judged."""

import threading
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator
from typing import Any, NamedTuple

import torch

from golden.store.journal import Journals
from golden_recorder.capture.signatures import Signature
from golden_replay import compat


class Repeat(NamedTuple):
    """A call that is left out, and that a backward pass may reach."""

    signature: Hashable


class Place(NamedTuple):
    """The keys of a call that is taken. It stands for the repeats of both."""

    exact: Hashable
    rough: Hashable


class Repeats:
    def __init__(self, per_signature: int | None, most_variants: int | None) -> None:
        """`most_variants` limits the signatures that share a rough key. None is no limit."""
        self.per_signature = per_signature
        self.count = 0  # calls left out
        self._most_variants = most_variants
        self._taken: Counter[Hashable] = Counter()
        self._variants: Counter[Hashable] = Counter()
        self._lock = threading.RLock()

    def as_repeat(self, signature: Signature) -> Repeat | None:
        """None unless there are enough calls like this one."""
        if self.per_signature is None:
            return None
        if taken := self._taken[exact := signature.exact()]:
            return Repeat(exact) if taken >= self.per_signature else None
        if self._most_variants and self._variants[rough := signature.rough()] >= self._most_variants:
            return Repeat(rough)
        return None

    def admit(self, signature: Signature) -> Place | Repeat:
        """Count a call as taken if its signature has room, and else as left out."""
        with self._lock:
            if repeat := self.as_repeat(signature):
                self.count += 1
                return repeat
            place = Place(signature.exact(), signature.rough())
            if not self._taken[place.exact]:
                self._variants[place.rough] += 1
            self._taken[place.exact] += 1
            return place

    def give_back(self, place: Place) -> None:
        """For a call that turned out not to be a case."""
        with self._lock:
            self._taken[place.exact] -= 1
            if not self._taken[place.exact]:
                self._variants[place.rough] -= 1


class RepeatGradients:
    """Keeps the gradients of a signature judged where backward passes reach only the repeats that were left out."""

    def __init__(self) -> None:
        self._kept: defaultdict[Hashable, list[int]] = defaultdict(list)
        self.reached: set[Hashable] = set()  # the signatures of the repeats that a pass went through

    def keep(self, place: Place, number: int) -> None:
        """Note a case that stands for the repeats of its signature."""
        for signature in place:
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
