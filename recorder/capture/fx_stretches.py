"""Traces a stretch of dynamo's graph down to ATen, where it holds private calls such as those of `torch.func`."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import fx

from golden.errors import Unsupported
from golden.ops.dynamo_nodes import change_of_level
from golden_replay import compat, compat_compiler
from golden_replay.compat_compiler import example_of


def stretch_from(nodes: Sequence[fx.Node]) -> list[fx.Node]:
    """As many of the first nodes as must be traced together: until no transform is open, and none of its values is."""
    stretch, level = [], 0
    awaited: set[fx.Node] = set()
    for node in nodes:
        stretch.append(node)
        level += change_of_level(getattr(node.target, "__name__", ""))
        awaited.discard(node)
        if not _is_plain(node):
            awaited.update(node.users)
        if not (level or awaited):
            break
    return stretch


def _is_plain(node: fx.Node) -> bool:
    """Whether its result means anything outside the transform that made it."""
    tensors = (leaf for leaf in compat.tree_leaves(example_of(node)) if isinstance(leaf, torch.Tensor))
    return not any(map(compat.is_transform_wrapper, tensors))


def trace(stretch: Sequence[fx.Node]) -> tuple[fx.GraphModule, list[fx.Node], list[fx.Node]]:
    """A module of ATen calls, the earlier nodes that it takes, and those of the stretch that it returns."""
    inside = set(stretch)
    earlier = dict.fromkeys(other for node in stretch for other in node.all_input_nodes if other not in inside)
    used = [node for node in stretch if node.users.keys() - inside]
    given = [node for node in earlier if example_of(node) is not None]
    alone = fx.Graph()
    copies = {node: alone.placeholder(node.name) for node in given}
    for node in (*(node for node in earlier if node not in copies), *stretch):
        copies[node] = alone.node_copy(node, copies.__getitem__)
    alone.output([copies[node] for node in used])
    interpreter = fx.Interpreter(stretch[0].graph.owning_module, graph=alone)  # type: ignore[arg-type]

    def run(*args: Any) -> Any:
        with _GradModes():
            results = interpreter.run(*args)
        if any(isinstance(node, torch.autograd.function.BackwardCFunction) for node in _backward_nodes(results)):
            raise Unsupported("it holds a custom function whose backward pass dynamo does not show")
        return results

    try:
        with compat_compiler.tracing_with_fakes():
            return compat_compiler.traced(run, *(_fresh(example_of(node)) for node in given)), given, used
    except Unsupported:
        raise
    except Exception as error:
        name = getattr(stretch[0].target, "__name__", stretch[0].target)
        raise Unsupported(f"its calls from {name} on could not be traced ({type(error).__name__})") from None


class _GradModes(compat.DispatchMode):
    """Puts each change of the gradient mode into the trace, which would else hold none."""

    def __init__(self) -> None:
        super().__init__()
        self._is_enabled = torch.is_grad_enabled()

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if self._is_enabled != torch.is_grad_enabled():
            self._is_enabled = not self._is_enabled
            compat_compiler.trace_grad_mode(self._is_enabled)
        return func(*args, **(kwargs or {}))


def _fresh(example: Any) -> Any:
    """A value like it that the backend's own trace does not share."""
    if not isinstance(example, torch.Tensor):
        return example
    tensor = torch.empty_strided(example.shape, example.stride(), dtype=example.dtype, device=example.device)
    return tensor.requires_grad_().clone() if example.requires_grad else tensor


def _backward_nodes(results: Any) -> Iterator[Any]:
    waiting: list[Any] = [getattr(leaf, "grad_fn", None) for leaf in compat.tree_leaves(results)]
    seen = {None}
    while waiting:
        if (node := waiting.pop()) not in seen:
            seen.add(node)
            waiting += (earlier for earlier, _ in node.next_functions)
            yield node
