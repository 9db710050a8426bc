"""What a graph gives in float64 on the CPU, and how far rounding in all of its nodes can move that.

A compiler may fuse, reorder and skip roundings, so no single op's tolerance holds. The graph runs again with noise
round every node, and the spread of its results is the measure.
"""

from collections.abc import Iterable, Iterator, Mapping
from functools import partial

import numpy as np
import torch
from msgspec.structs import replace

from golden.errors import GoldenError, Unsupported
from golden.model.dtypes import DTYPES
from golden.model.labels import FIRST_OUTPUT, Label
from golden.model.records import Call, Modes, Node, Reference, Tensor
from golden.ops.graphs import as_op_call
from golden.ops.precision import SHORTENED, default_environment, shortened
from golden.ops.retarget import retarget
from golden.store.source import Sink, Source
from golden_replay.bridge.functions import Function
from golden_replay.bridge.graphs import Builder
from golden_replay.bridge.modes import applied
from golden_replay.bridge.rebuild import rebuild
from golden_replay.bridge.snapshot import DTYPE_NAMES, describe
from golden_replay.bridge.values import Encoder
from golden_replay.devices import device_named
from golden_replay.execute.live import LiveCall
from golden_replay.reference.graph_steps import Pass, Shift, Step, widest

Results = dict[Label, torch.Tensor]

# The strength of the noise in each pair of opposite runs. One of a pair crosses any corner or threshold that is within
# its reach, and the stronger pairs reach all that a real rounding can.
_STRENGTHS = (1, 3, 3)
_CHEAP = 1 << 18  # elements of a call, up to which it gets twice the runs
_MASK = 1e4  # values beyond this may be masks, which say nothing of the others
_MOST_ELEMENTS = 1 << 29  # each costs about 20 bytes


def graph_references(
    call: Call, results: Mapping[Label, Tensor], source: Source, sink: Sink, kinds: tuple[str, ...]
) -> dict[Label, Reference]:
    """For each of the results. `kinds` are those of the call's device, and of any other that has run it.

    Raises Unsupported, with the reason, where float64 cannot run the graph.
    """
    results = {label: tensor for label, tensor in results.items() if tensor.size}
    size = sum(tensor.size for tensor in (*call.all_tensors(), *results.values()))
    if size > _MOST_ELEMENTS:
        raise Unsupported("it is too large for float64")
    try:
        graph = _WideGraph(call, source, kinds)
        exact = graph.run(results)
        exact = {label: values for label, values in exact.items() if values.shape == results[label].shape}
        spreads = _spreads(graph, exact, _STRENGTHS * (2 if size <= _CHEAP else 1))
        overflows = _overflows(graph, exact, results, source)
    except (GoldenError, Unsupported):
        raise
    except Exception as error:
        raise Unsupported(f"it does not run in float64 on the CPU ({type(error).__name__})") from None
    return {
        label: _reference(exact.pop(label), spreads.pop(label), overflows.get(label), results[label], sink)
        for label in list(exact)
    }


class _WideGraph:
    def __init__(self, call: Call, source: Source, kinds: tuple[str, ...]) -> None:
        self._call, self._source, self._kinds, self._pass = retarget(call, kinds[0], "cpu"), source, kinds, Pass()
        assert self._call.graph
        self._function = Builder("cpu", self._step_for).function(self._call.graph)
        self._run(self._call.modes, ())
        self._pass.is_real = False

    def _step_for(self, node: Node, function: Function) -> Step:
        call = replace(as_op_call(node), modes=self._call.modes)
        modes = (shortened(call, default_environment(kind), FIRST_OUTPUT) for kind in self._kinds)
        return Step(node, function, self._pass, max((SHORTENED[mode] for mode in modes if mode), default=0))

    def run(self, labels: Iterable[Label], shift: Shift | None = None) -> Results:
        self._pass.shift = shift
        return self._run(Modes(self._call.modes.grad, default_dtype="float64"), labels)

    def _run(self, modes: Modes, labels: Iterable[Label]) -> Results:
        call, encode = self._call, Encoder()
        live = LiveCall(self._function, call, self._tensors(call.tensors))
        with applied(replace(modes, inference=False, threads=torch.get_num_threads()), "cpu"):
            encode(live.make())
        results = {Label.output(index): tensor for index, tensor in enumerate(encode.tensors)}
        for number, backward in enumerate(call.backward):
            cotangents = [self._tensors([record])[0] for record in backward.cotangents.values()]
            results |= live.gradients(number, backward, cotangents, results)
        present = (label for label in labels if label in results or label.is_argument)
        return {label: live.result(label, results).detach().to_dense() for label in present}

    def _tensors(self, records: Iterable[Tensor]) -> list[torch.Tensor]:
        tensors = rebuild(list(records), self._source, device_named("cpu"))
        return tensors if self._pass.is_real else list(_widened(tensors))


def _widened(tensors: list[torch.Tensor]) -> Iterator[torch.Tensor]:
    """With the same strides and overlaps, on which a graph's views and writes rest."""
    memories: dict[tuple[int, torch.dtype], torch.Tensor] = {}
    for tensor in tensors:
        storage = tensor.untyped_storage()
        if (key := (storage.data_ptr(), tensor.dtype)) not in memories:
            memories[key] = torch.empty(0, dtype=tensor.dtype).set_(storage).to(widest(tensor.dtype))
        wide = torch.empty(0, dtype=widest(tensor.dtype))
        wide.set_(memories[key].untyped_storage(), tensor.storage_offset(), tensor.shape, tensor.stride())
        yield wide.conj().detach() if tensor.is_conj() else -wide if tensor.is_neg() else wide


def _noise(
    generator: torch.Generator, strength: float, values: torch.Tensor, dtype: torch.dtype, step: float
) -> torch.Tensor:
    kind = DTYPES[DTYPE_NAMES[dtype]]
    draws = torch.empty(values.shape, dtype=torch.complex64 if values.is_complex() else torch.float32)
    sizes = values.abs().nan_to_num_(0, 0, 0)
    sizes = sizes.add_(sizes.sign(), alpha=kind.tiny) if kind.tiny > 2.0**-20 else sizes  # float16 has few subnormals
    return sizes.mul_(strength * step) * draws.uniform_(-1, 1, generator=generator)


def _spreads(graph: _WideGraph, exact: Results, strengths: tuple[int, ...]) -> Results:
    """How far each value moves at most, for noise of strength 1."""
    spreads = {label: torch.zeros(values.shape, dtype=torch.float32) for label, values in exact.items()}
    for seed, strength in enumerate(strengths):
        for signed in (strength, -strength):
            try:
                noisy = graph.run(exact, partial(_noise, torch.Generator().manual_seed(seed), signed))
            except (RuntimeError, IndexError):  # the noise left an op's domain
                continue
            for label, values in exact.items():
                if (found := noisy.pop(label)).shape == values.shape:
                    moves = (
                        (found - values).abs() if values.is_floating_point() or values.is_complex() else found != values
                    )
                    torch.maximum(spreads[label], moves.div(strength).float().nan_to_num_(0, 0, 0), out=spreads[label])
    return spreads


def _rounding(values: torch.Tensor, dtype: torch.dtype, step: float) -> torch.Tensor:
    return torch.where(values.isfinite(), values.to(dtype).to(values.dtype) - values, 0)


def _overflows(graph: _WideGraph, exact: Results, results: Mapping[Label, Tensor], source: Source) -> Results:
    """Which values turn into NaN or inf where inner results are really rounded. A compiler may keep them wider."""
    floats = [label for label in exact if DTYPES[results[label].dtype].eps]
    if all(not results[label].kept or np.isfinite(source.operands(results[label])).all() for label in floats):
        return {}
    rounded = graph.run(floats, _rounding)
    return {label: exact[label].isfinite() & ~values.isfinite() for label, values in rounded.items()}


def _reference(
    exact: torch.Tensor, spread: torch.Tensor, overflows: torch.Tensor | None, result: Tensor, sink: Sink
) -> Reference:
    """A whole number that the noise changes rests on a rounding, and may be any."""
    if eps := DTYPES[result.dtype].eps:
        sensitivity = _pooled(spread, exact.abs() > _MASK).div_(eps)
        slack = None if overflows is None or not overflows.any() else torch.where(overflows, torch.nan, 0.0)
    else:
        sensitivity, slack = torch.zeros_like(spread), torch.where(spread > 0, torch.inf, 0.0) if spread.any() else None
    return Reference(
        describe(exact.resolve_conj().contiguous(), sink),
        describe(sensitivity, sink),
        None if slack is None else describe(slack.float(), sink),
    )


def _pooled(spread: torch.Tensor, is_mask: torch.Tensor) -> torch.Tensor:
    """A few runs can miss by luck. So a value's spread is at least what its row and its column show."""
    if spread.numel() < 2:
        return spread
    shape = [size for size in spread.shape if size > 1]
    table, pooled = spread.reshape(-1, shape[-1]), spread.clone()
    for members in (is_mask, ~is_mask):
        if count := int(members.sum()):
            weights = members.reshape(table.shape)
            own = table * weights
            rows, columns = (own.sum(dim, keepdim=True) / weights.sum(dim, keepdim=True).clamp(min=1) for dim in (1, 0))
            typical = rows * (columns / (own.sum() / count)).nan_to_num_(0).clamp_(min=0.5)
            pooled = torch.maximum(pooled, (typical * weights).reshape(spread.shape))
    return pooled
