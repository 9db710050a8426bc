"""Sees the gradients that enter and leave the autograd nodes of one call, be it an op's or a module's.

It only hooks those nodes. A tensor's own hook would see the sum over all its uses, and a node that was put in for the
purpose would change the order of autograd's sums.
"""

from functools import partial
from typing import Any

import torch

from golden.model.events import Event, Role, Slot
from golden_recorder.light.log import Log
from golden_recorder.light.operands import Labelled
from golden_recorder.light.sketcher import is_parameter
from golden_replay import compat

Node = Any
Ports = list[tuple[int, str]]  # positions among a node's gradients, each with its label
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
                entries.setdefault(node, []).append((tensor.output_nr, label))
        if exits := self._exits(list(entries)):
            feeds = [label for ports in exits.values() for _, label in ports]
            tap = _Tap(log, call, feeds, self.weights)
            for node in entries | exits:
                node.register_hook(partial(log.guard, tap.see, entries.get(node, ()), exits.get(node, ())))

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
                    exits.setdefault(node, []).append((position, label))
                elif self.first_node <= number < _LEAF and target not in seen:
                    seen.add(target)
                    stack.append(target)
        return exits


class _Tap:
    """It holds no node, since a cycle through the graph would never be freed."""

    def __init__(self, log: Log, call: Event[Any], feeds: list[str], weights: set[str]) -> None:
        self._log, self._call, self._feeds, self._weights = log, call, feeds, weights
        self._event: Event[Any] | None = None
        self._awaited: list[str] = []  # a label for each gradient that is still to come
        self._sums: Labelled = {}

    def see(self, entries: Ports, exits: Ports, gradients: tuple[Any, ...], cotangents: tuple[Any, ...]) -> None:
        if self._event is None:
            self._event, self._awaited = self._call.sequel(is_backward=True), list(self._feeds)
            if len(exits) < len(self._feeds):  # a pass need not reach the other nodes
                compat.after_backward_pass(partial(self._log.guard, self._finish))
        for position, label in entries:
            if cotangents[position] is not None:
                self._keep(self._event.inputs, label, cotangents[position])
        for position, label in exits:
            if (gradient := gradients[position]) is not None:
                earlier = self._sums.get(label)
                self._sums[label] = gradient if earlier is None else earlier.detach() + gradient.detach()
            self._awaited.remove(label)
            if label in self._sums and label not in self._awaited:
                self._keep(self._event.outputs, label, self._sums.pop(label))
        if not self._awaited:
            self._finish()

    def _keep(self, slots: dict[str, Slot[Any]], label: str, tensor: torch.Tensor) -> None:
        assert self._event
        if slot := self._log.slot(self._log.sketcher.read, tensor, self._event):
            is_weight = slots is self._event.outputs and label in self._weights
            slot.role, slots[label] = Role.WEIGHT if is_weight else Role.MADE, slot

    def _finish(self) -> None:
        if (event := self._event) is not None:
            for label, partial_sum in self._sums.items():
                self._keep(event.outputs, label, partial_sum)
            self._event, self._sums = None, {}
            if event.outputs:
                self._log.add(event)
