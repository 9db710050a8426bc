"""What a graph gives in float64 on the CPU, and how far rounding in all of its nodes can move that.

A compiler may fuse, reorder and skip roundings, so no single op's tolerance holds. The graph runs again with noise
round every node, and the spread of its results is the measure.
"""

from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from itertools import count

import torch
from msgspec.structs import replace

from golden.errors import GoldenError, Unsupported
from golden.model.dtypes import DTYPES
from golden.model.geometry import contiguous_strides, extent
from golden.model.labels import FIRST_OUTPUT, Label
from golden.model.recipes import sample_positions
from golden.model.records import Call, Modes, Node, Reference, Tensor
from golden.ops.graphs import as_op_call
from golden.ops.precision import SHORTENED, default_environment, shortened
from golden.ops.retarget import retarget
from golden.store.source import Sink, Source
from golden_replay.bridge.functions import Function
from golden_replay.bridge.graphs import Builder
from golden_replay.bridge.modes import applied
from golden_replay.bridge.rebuild import rebuild
from golden_replay.bridge.snapshot import DTYPE_NAMES, describe, is_unchanged
from golden_replay.bridge.values import Encoder
from golden_replay.compat import version_of
from golden_replay.devices import device_named
from golden_replay.execute.live import LiveCall
from golden_replay.reference.graph_steps import Move, Pass, Step, widest

Results = dict[Label, torch.Tensor]

# The strength of the noise in each pair of opposite runs. One of a pair crosses any corner or threshold that is within
# its reach, and the stronger pairs reach all that a real rounding can.
_STRENGTHS = (1, 3, 3)
_CHEAP = 1 << 18  # elements of a call, up to which it gets twice the runs
_FEW_DRAWS = 1 << 14
_PEAK = 16  # the furthest move, against the least spread of a result that is all noise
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
        overflows = _overflows(graph, exact, results)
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
        self._call, self._source, self._kinds = retarget(call, kinds[0], "cpu"), source, kinds
        self._pass = Pass(breaks_ties=set(kinds) != {"cpu"})
        assert self._call.graph
        self._function = Builder("cpu", self._step_for).function(self._call.graph)
        self._kept: dict[int, torch.Tensor] = {}  # the inputs that it never writes, in float64
        self._learn()

    def _learn(self) -> None:
        records = self._call.tensors
        tensors = self._tensors(records)
        versions = list(map(version_of, tensors))
        self._run(self._call.modes, list(tensors), ())
        self._pass.is_real = False
        for index, (tensor, record) in enumerate(zip(tensors, records, strict=True)):
            is_alone = record.storage is None and record.grad != "inner"
            if is_alone and version_of(tensor) == versions[index] and is_unchanged(tensor, record):
                (self._kept[index],) = _widened([tensor.detach()])

    def _step_for(self, node: Node, function: Function) -> Step:
        call = replace(as_op_call(node), modes=self._call.modes)
        modes = (shortened(call, default_environment(kind), FIRST_OUTPUT) for kind in self._kinds)
        return Step(node, function, self._pass, max((SHORTENED[mode] for mode in modes if mode), default=0))

    def run(self, labels: Iterable[Label], move: Move | None = None) -> Results:
        self._pass.move = move
        records, kept = self._call.tensors, self._kept
        others = iter(self._tensors(record for index, record in enumerate(records) if index not in kept))
        tensors = [kept[index].detach() if index in kept else next(others) for index in range(len(records))]
        return self._run(Modes(self._call.modes.grad, default_dtype="float64"), tensors, labels)

    def _run(self, modes: Modes, tensors: list[torch.Tensor], labels: Iterable[Label]) -> Results:
        call, encode = self._call, Encoder()
        live = LiveCall(self._function, call, tensors)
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


def _noisy(
    generator: torch.Generator, strength: float, values: torch.Tensor, dtype: torch.dtype, step: float
) -> torch.Tensor:
    # A large tensor reads its draws through strides that overlap, which spares most of the time and the memory.
    exact = contiguous_strides(tuple(values.shape))
    strides = exact if values.numel() <= _FEW_DRAWS else tuple(map(min, exact, count(2 * values.dim() + 5, -2)))
    draws = torch.empty(extent(tuple(values.shape), strides), dtype=values.dtype).uniform_(-1, 1, generator=generator)
    draws *= strength * step
    moved = values * (1 + draws).as_strided(values.shape, strides)
    if (tiny := DTYPES[DTYPE_NAMES[dtype]].tiny) > 2.0**-20:  # float16's subnormals matter, and have one step
        return moved + tiny * values.detach().sgn() * draws.as_strided(values.shape, strides)
    return moved


def _spreads(graph: _WideGraph, exact: Results, strengths: tuple[int, ...]) -> Results:
    """How far each value moves at most, for noise of strength 1."""
    spreads = {label: torch.zeros(values.shape, dtype=torch.float32) for label, values in exact.items()}
    for seed, strength in enumerate(strengths):
        for signed in (strength, -strength):
            try:
                noisy = graph.run(exact, partial(_noisy, torch.Generator().manual_seed(seed), signed))
            except (RuntimeError, IndexError):  # the noise left an op's domain
                continue
            for label, values in exact.items():
                if (found := noisy.pop(label)).shape == values.shape:
                    moves = _distance(found, values).div_(strength).nan_to_num_(0, 0, 0)
                    torch.maximum(spreads[label], moves, out=spreads[label])
    return spreads


def _distance(one: torch.Tensor, other: torch.Tensor) -> torch.Tensor:
    if one.is_complex():
        return (one - other).abs().float()
    if one.is_floating_point():
        return (one - other).float().abs_()
    return torch.maximum((one.double() - other.double()).abs(), one != other).float()


def _rounding(values: torch.Tensor, dtype: torch.dtype, step: float) -> torch.Tensor:
    return values.to(dtype).to(values.dtype, copy=True)


def _overflows(graph: _WideGraph, exact: Results, results: Mapping[Label, Tensor]) -> Results:
    """Which values turn into NaN or inf where inner results are really rounded. A compiler may keep them wider."""
    floats = [label for label in exact if DTYPES[results[label].dtype].eps]
    rounded = graph.run(floats, _rounding)
    return {label: exact[label].isfinite() & ~values.isfinite() for label, values in rounded.items()}


def _reference(
    exact: torch.Tensor, spread: torch.Tensor, overflows: torch.Tensor | None, result: Tensor, sink: Sink
) -> Reference:
    """A whole number that the noise changes rests on a rounding, and may be any of about the sizes seen."""
    if eps := DTYPES[result.dtype].eps:
        sensitivity = _pooled(spread, exact.abs().float()).div_(eps)
        slack = None if overflows is None or not overflows.any() else torch.where(overflows, torch.nan, 0.0)
    else:
        sensitivity, slack = torch.zeros_like(spread), None
        if spread.any():
            slack = (spread > 0) * max(2 * max(_STRENGTHS) * float(spread.max()), float(exact.double().abs().max()))

    def stored(values: torch.Tensor) -> Tensor:
        if result.sample:
            values = values.reshape(-1)[torch.from_numpy(sample_positions(result.size, result.sample.size))]
        return describe(values.resolve_conj().contiguous(), sink)

    return Reference(stored(exact), stored(sensitivity), None if slack is None else stored(slack.float()))


def _pooled(spread: torch.Tensor, sizes: torch.Tensor) -> torch.Tensor:
    """A few runs can miss by luck. So a value's spread is at least what the others show, with masks kept apart."""
    if spread.numel() < 2:
        return spread
    table = spread.reshape(-1, next(size for size in reversed(spread.shape) if size > 1))
    masks = ~(sizes <= _MASK).reshape(table.shape)
    if masks.any():
        least = _typical(table, ~masks).clamp_(min=_jump(table[~masks], sizes.reshape(table.shape)[~masks]))
        least = torch.where(masks, _typical(table, masks), least)
    else:
        least = _typical(table, None).clamp_(min=_jump(table, sizes))
    return torch.maximum(table, least).view(spread.shape)


def _jump(spread: torch.Tensor, sizes: torch.Tensor) -> float:
    """The more of a result is noise, the more any element may move as far as the furthest did."""
    noise = float(spread.sum())
    return noise and float(spread.max()) * noise / max(float(sizes.sum()), noise) / _PEAK


def _typical(table: torch.Tensor, members: torch.Tensor | None) -> torch.Tensor:
    """The mean of each row's members, scaled by that of each column's, and at least half that of all."""

    def mean(*dims: int) -> torch.Tensor:
        if members is None:
            return table.mean(dims, keepdim=True)
        return (table * members).sum(dims, keepdim=True) / members.sum(dims, keepdim=True).clamp(min=1)

    whole = mean(0, 1)
    return torch.maximum(mean(1) * (mean(0) / whole).nan_to_num_(0).clamp_(min=0.5), whole / 2)
