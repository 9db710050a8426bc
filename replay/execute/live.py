"""A stored call with real tensors."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np
import torch

from golden.model.labels import Label
from golden.model.records import Backward, Call
from golden.ops.graphs import allocates
from golden_replay.bridge.allocations import junk_allocations, zeroed_allocations
from golden_replay.bridge.functions import Function
from golden_replay.bridge.graphs import each_its_own
from golden_replay.bridge.values import decode
from golden_replay.compat import differentiate


def as_array(tensor: torch.Tensor) -> np.ndarray:
    """A CPU tensor's values in float64 or complex128."""
    return tensor.detach().to_dense().to(torch.complex128 if tensor.is_complex() else torch.float64).numpy(force=True)


class Inner(torch.autograd.Function):
    """Makes a tensor the result of a leaf, as the program's own was, without touching its memory."""

    @staticmethod
    def forward(ctx: Any, tensor: torch.Tensor, leaf: torch.Tensor) -> torch.Tensor:
        ctx.mark_dirty(tensor)
        ctx.set_materialize_grads(False)
        return tensor

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> tuple[None, torch.Tensor]:  # type: ignore[override]
        return None, gradient


def _allocations_for(call: Call) -> Callable[[], AbstractContextManager[None]]:
    """Zeros would hide a buffer that a compiler or a user's op leaves unwritten, unless the graph asks for one."""
    if call.graph:
        return zeroed_allocations if allocates(call.graph) else junk_allocations
    return nullcontext if call.is_torch_op else junk_allocations


class LiveCall:
    """A stored call with real tensors, ready to be made."""

    def __init__(self, function: Function, call: Call, tensors: list[torch.Tensor]) -> None:
        self.function = function
        self.tensors = tensors
        self._call = call
        self._allocations = _allocations_for(call)
        self.leaves: dict[int, torch.Tensor] = {}
        for index, record in enumerate(call.tensors):
            if record.grad == "leaf":
                self.leaves[index] = tensors[index].requires_grad_()
            elif record.grad:
                self.leaves[index] = tensors[index].detach().requires_grad_()
                tensors[index] = Inner.apply(tensors[index], self.leaves[index])
        self.generators: list[torch.Generator] = []
        self.args = [decode(value, tensors, self.generators) for value in call.args]
        self.kwargs = {key: decode(value, tensors, self.generators) for key, value in call.kwargs.items()}

    def make(self) -> Any:
        with self._allocations():
            result = self.function(*self.args, **self.kwargs)
        return each_its_own(result) if self._call.graph else result

    def result(self, label: Label, results: dict[Label, torch.Tensor]) -> torch.Tensor:
        return self.tensors[label.number] if label.is_argument else results[label]

    def gradients(
        self, number: int, backward: Backward, cotangents: Sequence[torch.Tensor], results: dict[Label, torch.Tensor]
    ) -> dict[Label, torch.Tensor]:
        outputs = [self.result(label, results) for label in backward.cotangents]
        leaves = [self.leaves[index] for index in backward.wanted]
        is_graph, is_last = self._call.graph is not None, number + 1 >= len(self._call.backward)
        if is_graph:
            cotangents = [each for each, output in zip(cotangents, outputs, strict=True) if output.requires_grad]
            outputs = [output for output in outputs if output.requires_grad]
        with self._allocations():
            found = differentiate(outputs, cotangents, leaves, keep_graph=not is_last)
        if is_graph:  # one backend gives zeros where another gives nothing
            found = [torch.zeros_like(leaf) if each is None else each for leaf, each in zip(leaves, found, strict=True)]
        pairs = zip(backward.wanted, found, strict=True)
        return {Label.gradient(number, index): gradient for index, gradient in pairs if gradient is not None}
