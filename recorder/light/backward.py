"""Sees the gradients that enter and leave the autograd nodes of one call, be it an op's or a module's.

It only hooks those nodes. A tensor's own hook would see the sum over all its uses, and a node that was put in for the
purpose would change the order of autograd's sums.
"""

from functools import partial
from typing import Any

import torch
from msgspec import Struct

from golden.model.events import Event, Role, Slot
from golden_recorder.light.log import Log
from golden_recorder.light.operands import Labelled
from golden_recorder.light.sketcher import is_parameter
from golden_replay import compat

Node = Any
Ports = tuple[tuple[int, str], ...]  # positions among a node's gradients, each with its label
_LEAF = 2**64 - 1  # the number of a node that accumulates into `.grad`


class Sources:
    """Where a call's arguments lie in the graph. It is made before the call, which may write to them."""

    def __init__(self, tensors: Labelled) -> None:
        self.first_node = compat.next_node_number()
        self.edges: dict[Any, str] = {}  # by node and position, or for a leaf by its id
        self.weights: set[str] = set()
        self.add(tensors)

    def add(self, tensors: Labelled) -> None:
        for label, tensor in tensors.items():
            if tensor.requires_grad:
                node = tensor.grad_fn
                self.edges.setdefault(id(tensor) if node is None else (node, tensor.output_nr), label)
                if is_parameter(tensor):
                    self.weights.add(label)

    def watch(self, results: Labelled, log: Log, call: Event[Any]) -> None:
        """Have each backward pass through the call add an event to the log."""
        entries: dict[Node, Ports] = {}
        for label, tensor in results.items():
            node = tensor.grad_fn
            if node is not None and compat.node_number(node) >= self.first_node:
                entries[node] = *entries.get(node, ()), (tensor.output_nr, label)
        if exits := self._exits(list(entries)):
            feeds = tuple([label for ports in exits.values() for _, label in ports])
            tap = _Tap(log, call, feeds, tuple(self.weights))
            for node in entries | exits:
                node.register_hook(_Hook(tap, entries.get(node, ()), exits.get(node, ())))

    def _exits(self, stack: list[Node]) -> dict[Node, Ports]:
        """The call's nodes that send a gradient to one of its arguments."""
        exits: dict[Node, Ports] = {}
        seen, edges = set(stack), self.edges
        while stack:
            node = stack.pop()
            for position, edge in enumerate(node.next_functions):
                if (target := edge[0]) is None:
                    continue
                number = compat.node_number(target)
                if label := edges.get(id(getattr(target, "variable", None)) if number == _LEAF else edge):
                    exits[node] = *exits.get(node, ()), (position, label)
                elif self.first_node <= number < _LEAF and target not in seen:
                    seen.add(target)
                    stack.append(target)
        return exits


# Hooks live until the backward pass, and many such objects make Python's collector walk the program's whole heap. These
# are out of its sight. They hold no node, since a cycle through the graph would never be freed.
class _Hook(Struct, gc=False):
    tap: "_Tap"
    entries: Ports
    exits: Ports

    def __call__(self, gradients: tuple[Any, ...], cotangents: tuple[Any, ...]) -> None:
        self.tap.log.guard(self.tap.see, self, gradients, cotangents)


class _Tap(Struct, gc=False):
    log: Log
    call: Event[Any]
    feeds: tuple[str, ...]  # a label for each gradient that leaves the call
    weights: tuple[str, ...]
    event: Event[Any] | None = None  # of the pass that is under way
    awaited: list[str] | None = None
    sums: Labelled = {}

    def see(self, hook: _Hook, gradients: tuple[Any, ...], cotangents: tuple[Any, ...]) -> None:
        if self.event is None or self.awaited is None:
            self.event, self.awaited = self.call.sequel(is_backward=True), list(self.feeds)
            if len(hook.exits) < len(self.feeds):  # a pass need not reach the other nodes
                compat.after_backward_pass(partial(self.log.guard, self._finish))
        for position, label in hook.entries:
            if cotangents[position] is not None:
                self._keep(self.event.inputs, label, cotangents[position], Role.MADE)
        for position, label in hook.exits:
            if (gradient := gradients[position]) is not None:
                earlier = self.sums.get(label)
                self.sums[label] = gradient if earlier is None else earlier.detach() + gradient.detach()
            self.awaited.remove(label)
            if label in self.sums and label not in self.awaited:
                self._keep_sum(label)
        if not self.awaited:
            self._finish()

    def _keep_sum(self, label: str) -> None:
        assert self.event
        self._keep(self.event.outputs, label, self.sums.pop(label), Role.WEIGHT if label in self.weights else Role.MADE)

    def _keep(self, slots: dict[str, Slot[Any]], label: str, tensor: torch.Tensor, role: Role) -> None:
        if slot := self.log.slot(self.log.sketcher.read, tensor, self.call):
            slot.role, slots[label] = role, slot

    def _finish(self) -> None:
        if (event := self.event) is not None:
            for label in list(self.sums):
                self._keep_sum(label)
            self.event = self.awaited = None
            if event.outputs:
                self.log.add(event)
