"""Each call's gradients, for the cotangent that really reached it.

Hooks on the call's own autograd nodes see the cotangents at its outputs and the gradients on the edges to its inputs.
Where that would mislead, only the cotangents are kept, and the engine computes the gradients afterwards.
"""

import threading
import weakref
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch

from golden.errors import Unsupported
from golden.model.labels import Label
from golden.model.records import Backward, Tensor
from golden.support.privacy import scrub
from golden_recorder.capture.ledger import Ledger
from golden_recorder.capture.seeding import seeded_cotangent
from golden_recorder.capture.sites import Site
from golden_recorder.capture.transforms import is_recording_kernels
from golden_replay import compat
from golden_replay.bridge.modes import current_modes
from golden_replay.bridge.observe import describe_gradient
from golden_replay.bridge.snapshot import check_storable, describe_arguments, is_unchanged
from golden_replay.devices import device_named

Node = Any
Guard = Callable[..., None]


@dataclass
class _Pass:
    lag: int
    cotangents: dict[Label, Tensor] = field(default_factory=dict)
    gradients: dict[int, Tensor] = field(default_factory=dict)
    sums: dict[int, torch.Tensor] = field(default_factory=dict)
    arrivals: Counter[int] = field(default_factory=Counter)


# The saved-tensor hooks in force, by thread. Capture keeps this for torch before 2.8, which cannot be asked.
SAVING_HOOKS: defaultdict[int, list[Any]] = defaultdict(list)


def _packs_saved_tensors() -> bool:
    """Whether the program's own hooks are in force. They may lose precision, which a checkpoint's do not."""
    top = compat.top_saved_tensors_hooks
    hooks = top(True) if top else next(reversed(SAVING_HOOKS[threading.get_ident()]), None)
    return hooks is not None and getattr(hooks[0], "__module__", "") != "torch.utils.checkpoint"


class GradientTap:
    """Made before a call and attached after it. Once attached, it holds no node or tensor alive."""

    def __init__(self, tensors: Sequence[torch.Tensor]) -> None:
        self._nodes = [tensor.grad_fn for tensor in tensors]
        self._edges = {
            (node, tensor.output_nr) if node else id(tensor): index
            for index, (tensor, node) in enumerate(zip(tensors, self._nodes, strict=True))
            if tensor.requires_grad
        }
        self._first_node = compat.next_node_number()
        self._owed = 0  # bytes of gradients that the ledger keeps room for
        self._passes: dict[int, _Pass] = {}
        self._feeds: Counter[int] = Counter()

    def attach(
        self,
        number: int,
        origin: tuple[Site, str, str],
        tensors: Sequence[torch.Tensor],
        after: Sequence[Tensor],
        results: dict[Label, torch.Tensor],
        ledger: Ledger,
        guard: Guard,
    ) -> None:
        """Hook the call's nodes.

        `origin` is its site, op and id, and `after` are the records of `tensors` as it left them.
        """
        rerun = ledger.rerun
        self._arguments = [(weakref.ref(tensor), record) for tensor, record in zip(tensors, after, strict=True)]
        if _packs_saved_tensors():
            rerun.add(number)
        self._number, self._journal, self._guard, self._rerun = number, ledger.journal, guard, rerun
        self._origin, self._ledger = origin, ledger
        self._wanted = tuple(self._edges.values())
        outputs = self._outputs(tensors, results)
        feeds = {} if number in rerun else self._walk(outputs)
        for node in outputs.keys() | feeds.keys():
            node.register_hook(partial(self._hook, outputs.get(node, []), feeds.get(node, [])))
        del self._nodes, self._edges
        self._owed = sum(tensor.nbytes for tensor in tensors if tensor.requires_grad) if outputs else 0
        ledger.owed += self._owed

    def __del__(self) -> None:
        if self._owed:  # the graph has gone with no backward pass
            self._ledger.owed -= self._owed

    def _outputs(self, tensors: Sequence[torch.Tensor], results: dict[Label, torch.Tensor]) -> dict[Node, list[Any]]:
        """The nodes at which cotangents enter the call, each with its (slot, label, window) entries."""
        before = {id(tensor): node for tensor, node in zip(tensors, self._nodes, strict=True)}
        candidates = {label: tensor for label, tensor in results.items() if label.is_output}
        candidates |= {Label.argument(index): tensor for index, tensor in enumerate(tensors)}
        outputs: dict[Node, list[Any]] = defaultdict(list)
        taken = set()
        for label, tensor in candidates.items():
            node = tensor.grad_fn
            if node is None or node is before.get(id(tensor)) or id(tensor) in taken:
                continue
            taken.add(id(tensor))
            base = compat.base_of(tensor) if id(tensor) in before else None
            if base is None:
                outputs[node].append((tensor.output_nr, label, None))
            elif base.grad_fn is not None and compat.node_number(base.grad_fn) >= self._first_node:
                # Written in place through a view, whose own node may never fire: its base's node does.
                window = base.stride(), tensor.shape, tensor.stride(), tensor.storage_offset() - base.storage_offset()
                outputs[base.grad_fn].append((base.output_nr, label, window))
                self._rerun.add(self._number)
        return outputs

    def _walk(self, outputs: dict[Node, list[Any]]) -> dict[Node, list[tuple[int, int]]]:
        """The call's nodes that feed an input, each with its (slot, input index) entries."""
        feeds, seen, stack = defaultdict(list), set(outputs), list(outputs)
        while stack:
            node = stack.pop()
            for slot, (target, target_slot) in enumerate(node.next_functions):
                if target is None:
                    continue
                leaf = getattr(target, "variable", None)
                index = self._edges.get((target, target_slot) if leaf is None else id(leaf))
                if index is not None:
                    feeds[node].append((slot, index))
                    self._feeds[index] += 1
                elif leaf is not None or target in outputs or compat.node_number(target) < self._first_node:
                    self._rerun.add(self._number)  # one output feeds another, or the graph leaves the call
                    return {}
                elif target not in seen:
                    seen.add(target)
                    stack.append(target)
        return feeds

    def _hook(self, outputs: list[Any], feeds: list[tuple[int, int]], produced: Any, received: Any) -> None:
        if not is_recording_kernels():  # or else each kernel of this pass is a case of its own
            self._guard(self._collect, outputs, feeds, produced, received)

    def _collect(self, outputs: list[Any], feeds: list[tuple[int, int]], produced: Any, received: Any) -> None:
        task = compat.backward_pass_id()
        if task not in self._passes:
            self._passes[task] = _Pass(lag=self._journal.last_started - self._number)
            if self._number not in self._rerun and self._arguments_changed():
                self._rerun.add(self._number)
            compat.after_backward_pass(partial(self._guard, self._finish, task))
        state = self._passes[task]
        if torch.is_grad_enabled():  # a later pass can enter the graph of this one in the middle of the call
            self._rerun.add(self._number)
        try:
            with torch.no_grad():
                for slot, label, window in outputs:
                    if received[slot] is not None:
                        state.cotangents[label] = self._cotangent(received[slot], label, window)
                if self._number not in self._rerun:
                    for slot, index in feeds:
                        self._arrive(state, index, produced[slot])
        except Unsupported as error:
            self._rerun.add(self._number)
            site, op, case_id = self._origin
            self._ledger.skip_gradients(site.call(op), case_id, scrub(str(error)))

    def _arguments_changed(self) -> bool:
        """Whether one was written since the call. Autograd misses `.data`, and moving batch norm statistics."""
        alive = ((reference(), record) for reference, record in self._arguments)
        try:
            return not all(tensor is None or is_unchanged(tensor, record) for tensor, record in alive)
        except Unsupported:  # its memory has been freed since
            return True

    def _cotangent(self, cotangent: torch.Tensor, label: Label, window: Any) -> Tensor:
        cotangent = cotangent if cotangent.layout is torch.strided else cotangent.to_dense()
        check_storable(cotangent)
        device_named(cotangent.device.type).check_readable()
        if window is not None:
            base_strides, *geometry = window
            cotangent = (
                cotangent.new_empty_strided(cotangent.shape, base_strides).copy_(cotangent).as_strided(*geometry)
            )
        if self._ledger.is_seeded:
            return seeded_cotangent(cotangent.detach(), label)
        return describe_arguments([cotangent.detach()], self._journal)[0]

    def _arrive(self, state: _Pass, index: int, gradient: torch.Tensor | None) -> None:
        """Sum what reaches one input, in the order that autograd would."""
        state.arrivals[index] += 1
        if gradient is not None:
            state.sums[index] = state.sums[index] + gradient if index in state.sums else gradient
        if state.arrivals[index] == self._feeds[index] and index in state.sums:
            state.gradients[index] = describe_gradient(state.sums.pop(index), self._journal)

    def _finish(self, task: int) -> None:
        state = self._passes.pop(task)
        if not state.cotangents:
            return
        if state.sums:  # some of the paths to an input did not run
            self._rerun.add(self._number)
        if self._number not in self._rerun:  # or else they are still to be stored
            self._ledger.owed -= self._owed
        self._owed = 0
        wanted = self._wanted if self._number in self._rerun else tuple(sorted(state.gradients))
        if wanted:
            modes = current_modes(next(iter(state.cotangents.values())).device)
            backward = Backward(state.cotangents, wanted, modes, state.lag)
            self._journal.add_backward(self._number, backward, state.gradients)
