"""Records the kernels of a backward pass with `create_graph`, and of later passes through the nodes that it made.

No call's gradients stand for those. A dispatch mode would see them, but under one torch takes other formulas, as for
`prod`, and the program would get other bits. So each node runs once more under the mode, and its results are dropped.
"""

import re
import sys
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from typing import Any

import torch
from torch.utils.checkpoint import CheckpointError

from golden.ops.unrecorded import BACKWARD_OP
from golden.support.privacy import scrub
from golden_recorder.capture import transforms
from golden_recorder.capture.mode import Capture, current_capture, has_no_values, is_traced
from golden_replay import compat

Node = Any

_HOOKED = "golden"  # a key in a node's metadata
# The nodes of torch's derivative formulas. Any other may have side effects, and a Python one's calls are seen anyway.
_FORMULA = re.compile(r"\w+Backward\d+")


def follow(roots: Iterable[Any]) -> None:
    """Hook the graph that a pass with `create_graph` is about to go through."""
    _hook_graph((root.grad_fn if isinstance(root, torch.Tensor) else root.node for root in roots), is_derived=False)


def _hook_graph(nodes: Iterable[Node], *, is_derived: bool) -> None:
    """`is_derived` says that a backward pass made those of the nodes that have no hook yet."""
    stack = list(nodes)
    while stack:
        node = stack.pop()
        if node is not None and node.next_functions and _HOOKED not in node.metadata:
            node.metadata[_HOOKED] = True
            node.register_hook(partial(_after_node, is_derived=is_derived))
            stack += (target for target, _ in node.next_functions)


def _after_node(produced: Any, received: Any, *, is_derived: bool) -> None:
    capture = current_capture()
    if capture and (is_derived or torch.is_grad_enabled()):
        capture.guard(_hook_graph_of, produced)
        if capture.filter.is_open() and not transforms.is_recording_kernels():
            capture.guard(_run_again, capture, compat.running_node(), received)


def _hook_graph_of(gradients: Iterable[torch.Tensor | None]) -> None:
    _hook_graph((gradient.grad_fn for gradient in gradients if gradient is not None), is_derived=True)


def _run_again(capture: Capture, node: Node, received: tuple[torch.Tensor | None, ...]) -> None:
    if not _FORMULA.fullmatch(type(node).__name__) or isinstance(node, torch.autograd.function.BackwardCFunction):
        return
    if is_traced():
        if not has_no_values():
            capture.skip(BACKWARD_OP, sys._getframe(), "it ran under a tracer or a dispatch mode")
        return
    try:
        with (
            suppress(CheckpointError),  # it gives each saved tensor out once; the node's call has its gradients
            torch.autograd.graph.saved_tensors_hooks(_drop, _drop),  # the program's own hooks may count what is saved
            transforms.recording_kernels(capture.record_kernel),
        ):
            node(*received)
    except Exception as error:
        capture.skip(BACKWARD_OP, sys._getframe(), scrub(f"{node.name()} could not run a second time ({error!r:.200})"))


def _drop(saved: Any) -> Any:
    return None
