"""The sums that autograd makes by itself: where gradients meet in the graph, and into a `.grad` that has a value.

They run in C++, where no mode sees them. So each is made once more, as a call that is recorded.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from types import FrameType
from typing import Any

import torch

from golden.ops.unrecorded import AUTOGRAD_PLACE
from golden_recorder.capture.mode import Capture
from golden_recorder.capture.sites import Site
from golden_replay.bridge import functions

_IN_PLACE, _OUT_OF_PLACE = "torch.Tensor.add_", "torch.Tensor.add"
OPS = (_IN_PLACE, _OUT_OF_PLACE)

Node = Any
Edge = tuple[Node, int]  # a node, and one of its slots


@contextmanager
def recording_sums(capture: Capture, roots: Iterable[Any], frame: FrameType) -> Iterator[None]:
    """Record the sums of the backward pass that `frame` runs inside this block."""
    with ExitStack() as hooks:
        if site := capture.guard(capture.admitted_site, frame):
            place = capture.sites.place(site.line, AUTOGRAD_PLACE)
            capture.guard(_hook_graph, capture, roots, site._replace(place=place), hooks)
        yield


def _hook_graph(capture: Capture, roots: Iterable[Any], site: Site, hooks: ExitStack) -> None:
    adder = _Adder(capture, site)
    for (node, _), feeders in _feeders(roots).items():
        if len(feeders) > 1:
            meeting = _Meeting(len(feeders), adder.meet)
            for feeder, slot in feeders:
                hooks.enter_context(feeder.register_hook(partial(capture.guard, meeting.arrive, slot)))
        if (leaf := getattr(node, "variable", None)) is not None:
            hooks.enter_context(node.register_prehook(partial(capture.guard, adder.accumulate, leaf)))


def _feeders(roots: Iterable[Any]) -> dict[Edge, list[Edge]]:
    """For each edge of the graph, the nodes that send a gradient along it, each with the slot that it leaves from."""
    nodes = (root.grad_fn if isinstance(root, torch.Tensor) else root.node for root in roots)
    stack = list(dict.fromkeys(node for node in nodes if node is not None))
    seen, feeders = set(stack), defaultdict(list)
    while stack:
        node = stack.pop()
        for slot, (target, target_slot) in enumerate(node.next_functions):
            if target is not None:
                feeders[target, target_slot].append((node, slot))
                if target not in seen:
                    seen.add(target)
                    stack.append(target)
    return feeders


class _Adder:
    """Makes the sums of one pass in the forms that autograd may give them. With `create_graph`, none is in place."""

    def __init__(self, capture: Capture, site: Site) -> None:
        self._capture, self._site = capture, site
        self._met: set[tuple[object, ...]] = set()

    def accumulate(self, leaf: torch.Tensor, arriving: tuple[torch.Tensor | None]) -> None:
        if leaf.grad is not None and arriving[0] is not None:
            self._add(leaf.grad, arriving[0], in_place=not torch.is_grad_enabled())

    def meet(self, total: torch.Tensor, gradient: torch.Tensor) -> torch.Tensor:
        """Autograd adds in place if nothing else holds the total, which a hook cannot tell. Each shape gets both."""
        kind = total.dtype, total.device, None if total.is_nested else total.shape
        result = self._add(total, gradient, in_place=False)
        if kind in self._met or torch.is_grad_enabled():
            return result
        self._met.add(kind)
        return self._add(total, gradient, in_place=True, spare=result)

    def _add(
        self, total: torch.Tensor, gradient: torch.Tensor, *, in_place: bool, spare: torch.Tensor | None = None
    ) -> torch.Tensor:
        if total.is_sparse and not gradient.is_sparse:  # torch adds a sparse one to a dense one
            total, gradient = gradient, total
        op = _IN_PLACE if in_place else _OUT_OF_PLACE
        with torch.no_grad():
            operands = _copy(total.detach(), spare) if in_place else total.detach(), gradient.detach()
            return self._capture.record_own(op, functions.resolve(op), operands, self._site)


def _copy(total: torch.Tensor, spare: torch.Tensor | None) -> torch.Tensor:
    """In the memory of `spare` if that fits, since new memory costs several times as much as the sum."""
    if spare is None or total.layout is not torch.strided or total.is_nested:
        return total.clone()
    return spare.copy_(total) if (spare.dtype, spare.stride()) == (total.dtype, total.stride()) else total.clone()


class _Meeting:
    """The running sum of the gradients that go along one edge."""

    def __init__(self, expected: int, add: Callable[..., torch.Tensor]) -> None:
        self._expected, self._add = expected, add
        self._total: torch.Tensor | None = None

    def arrive(self, slot: int, produced: tuple[torch.Tensor | None, ...], received: Any) -> None:
        if (gradient := produced[slot]) is not None:
            self._total = gradient if self._total is None else self._add(self._total, gradient)
        self._expected -= 1
        if not self._expected:
            self._total = None
