"""Finds what the failures of a group have in common that the op's passing cases lack."""

import math
from collections import Counter
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import NamedTuple

from golden.judge.result import FailureKey, Result
from golden.model.geometry import stored_count
from golden.model.records import Call, Ref, Tensor, Verdict, tensors_in
from golden.model.text import layout_of, main_dtype, value_text
from golden.report.analysis.nonfinite import NonfiniteFinder
from golden.report.model import FailureGroup, Report
from golden.store.source import IndexedSource
from golden.support.wording import clipped

SAMPLE = 300  # of a group's failures, and of its op's passing cases
MOST_GROUPS = 60
MOST_TRAITS = 3
_LARGE = 64  # elements, which is more than any vector register holds
_SMALL = 1 << 14  # elements; the values of larger inputs are not searched for NaN
_LONG_BITS = (23, 19, 16, 15, 10)  # lengths at which kernels change their way
# Twenty or so facets are tried on each group, so one in twenty groups could still show a coincidence.
_CHANCE = 0.0025


class Traits(NamedTuple):
    size: int  # of the largest tensor
    facets: dict[str, str]  # the plainest first. A case without a facet is unremarkable in it


class Candidate(NamedTuple):
    text: str
    alike: frozenset[int]  # the passing cases that it also describes


def what_sets_apart(
    report: Report, recorded: IndexedSource, replayed: IndexedSource
) -> dict[FailureKey, tuple[str, ...]]:
    groups = report.groups[:MOST_GROUPS]
    passing: dict[str, list[Result]] = {group.key.op: [] for group in groups}
    totals = Counter(result.op for result in report.results)
    for result in report.results:
        if result.op in passing and not (result.failed or result.excuse or result.verdict is Verdict.SKIPPED):
            passing[result.op].append(result)
    finder = NonfiniteFinder(recorded, budget=1 << 26)

    def holds_nonfinite(tensor: Tensor) -> bool:
        return bool((tensor.recipe or stored_count(tensor) <= _SMALL) and finder.nonfinite_in(tensor))

    @cache
    def traits(case_id: str) -> Traits:
        call = recorded[case_id].call
        facets = dict(_facets(call, recorded.header.kind == "program"))
        if "npu" not in (recorded.header.device, replayed.header.device):
            facets.pop("format", None)
        if any(map(holds_nonfinite, call.tensors)):
            facets["special"] = "inputs that hold NaN or inf"
        facets.update(_by_argument(call, holds_nonfinite))
        return Traits(max((tensor.size for tensor in call.tensors), default=0), facets)

    for group in groups:
        others = passing[group.key.op]
        found = ["every case of this op"] if 1 < len(group.results) == totals[group.key.op] else []
        if others and group.key.verdict not in (Verdict.NEW, Verdict.MISSING):
            ours, theirs = ([traits(result.id) for result in _sample(side)] for side in (group.results, others))
            sampled = f" in a sample of {SAMPLE}" if len(group.results) > SAMPLE else ""
            found = [text + sampled for text in _explain(ours, theirs)]
        group.apart = tuple(found or _by_label(group))
    return {group.key: group.apart for group in groups}


def _sample(results: list[Result]) -> list[Result]:
    """At most `SAMPLE` results, spread by the golden ratio, since a fixed step could fall in with a suite's grid."""
    if len(results) <= SAMPLE:
        return results
    return [results[int(index * 0.6180339887498949 % 1 * len(results))] for index in range(SAMPLE)]


def _by_label(group: FailureGroup) -> list[str]:
    """Say so where every failure is worst in a gradient. Its outputs may still be wrong too."""
    gradients = all(result.finding.label and result.finding.label.is_gradient for result in group.results)
    return ["worst in the gradients"] if gradients and len(group.results) > 1 else []


def _facets(call: Call, in_program: bool) -> Iterator[tuple[str, str]]:
    out = call.kwargs.get("out")
    inputs = [tensor for index, tensor in enumerate(call.tensors) if out != Ref(index)]
    yield "dtype", main_dtype(call)
    yield from (("autocast", f"under {dtype} autocast") for dtype in call.modes.autocast.values())
    layouts = {layout_of(tensor) for tensor in inputs} - {""}
    if layouts - {"unaligned"}:
        yield "contiguity", "non-contiguous inputs"
    else:
        yield "contiguity", "contiguous inputs"
    if layouts:
        yield "layout", f"{'/'.join(sorted(layouts))} inputs"
    if out is not None:
        yield "out", "with out="
        if any(layout_of(tensor) for index, tensor in enumerate(call.tensors) if out == Ref(index)):
            yield "out layout", "with a non-contiguous or unaligned out="
    if call.backward:
        yield "backward", "with a backward pass"
    if any(tensor.storage is not None for tensor in call.tensors):
        yield "overlap", "arguments that overlap"
    if any(not tensor.size for tensor in inputs):
        yield "empty", "empty inputs"
    if formats := sorted({str(tensor.npu_format) for tensor in call.tensors if tensor.npu_format is not None}):
        yield "format", f"NPU format {'/'.join(formats)}"
    if call.modes.threads > 1:
        yield "threads", "on several threads"
    yield from ((f"flag {name}", f"with {name}={value}") for name, value in call.modes.flags.items())
    text = partial(value_text, tensors=call.tensors, show=lambda tensor: "a tensor")
    yield from ((f"{name}=", f"with {name}={clipped(text(value), 40)}") for name, value in call.kwargs.items())
    yield from ((f"{at}=", f"where argument {at} is {clipped(text(value), 40)}") for at, value in enumerate(call.args))
    if inputs:
        yield "rank", f"{len(inputs[0].shape)}-d inputs"
    if in_program:
        yield "source", call.source and f"at {call.source}"
        yield "module", call.module and f"in {call.module}"


def _by_argument(call: Call, holds_nonfinite: Callable[[Tensor], bool]) -> Iterator[tuple[str, str]]:
    """What is unusual in each argument's tensors, and in the cotangents."""
    values = {f"argument {at}": value for at, value in enumerate(call.args)} | call.kwargs
    tensors = {name: [call.tensors[index] for index in tensors_in(value)] for name, value in values.items()}
    tensors["a cotangent"] = [tensor for backward in call.backward for tensor in backward.cotangents.values()]
    for name, found in tensors.items():
        for tensor in found:
            texts = [*_unusual(tensor), *(["holds NaN or inf"] if holds_nonfinite(tensor) else [])]
            yield from ((f"{name} {text}", f"where {name} {text}") for text in texts)
    if not call.backward:
        yield "backward", "without a backward pass"


def _unusual(tensor: Tensor) -> Iterator[str]:
    if layout := layout_of(tensor):
        yield from ["is unaligned"] if layout == "unaligned" else ["is non-contiguous", f"is {layout}"]
    if tensor.lead:
        yield "has a storage offset"
    for bits in _LONG_BITS:
        yield from (
            f"is over 2^{bits} long in dimension {dim - len(tensor.shape)}"
            for dim, size in enumerate(tensor.shape)
            if size > 1 << bits
        )


def _candidates(ours: list[Traits], theirs: list[Traits]) -> Iterator[Candidate]:
    """Every description that fits all of ours."""
    for facet in ours[0].facets:
        seen = {traits.facets.get(facet, "") for traits in ours}
        if "" not in seen and len(seen) <= (2 if facet in ("dtype", "layout") and len(ours) > 3 else 1):
            alike = frozenset(index for index, traits in enumerate(theirs) if traits.facets.get(facet) in seen)
            yield Candidate("only " + " and ".join(sorted(seen)).replace(" inputs and", " and"), alike)
    dtypes = {traits.facets["dtype"] for traits in ours}
    spared = {traits.facets["dtype"] for traits in theirs} - dtypes - {""}
    if len(dtypes) > 2 and 0 < len(spared) <= 2:
        alike = frozenset(index for index, traits in enumerate(theirs) if traits.facets["dtype"] not in spared)
        yield Candidate("never " + " or ".join(sorted(spared)), alike)
    least = min(traits.size for traits in ours)
    alike = frozenset(index for index, traits in enumerate(theirs) if traits.size >= least)
    # Some size is always the least, so it says something only where most cases of that size fail.
    if len(ours) > max(3, len(alike)) and least >= _LARGE:
        yield Candidate(f"only tensors of {least:,} elements or more", alike)


def _explain(ours: list[Traits], theirs: list[Traits]) -> Iterator[str]:
    """Yield in turn the description that leaves the fewest passing cases, while it is more than chance."""
    candidates, left = list(_candidates(ours, theirs)), frozenset(range(len(theirs)))
    for _ in range(MOST_TRAITS):
        best = min(candidates, key=lambda candidate: len(candidate.alike & left), default=None)
        if best is None or left <= best.alike:
            return
        alike = best.alike & left
        # The chance that so many failures, placed at random, all fit the description.
        chance = math.comb(len(ours) + len(alike), len(ours)) / math.comb(len(ours) + len(left), len(ours))
        if alike and chance > _CHANCE:
            return
        yield best.text
        left = alike
