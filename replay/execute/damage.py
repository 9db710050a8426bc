"""Finds the harm that a call does to memory, where its results do not show it."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import torch
from msgspec.structs import replace

from golden.errors import Unsupported
from golden.model.dtypes import DTYPES
from golden.model.labels import Label
from golden.model.records import Call, Outcome, Tensor
from golden.model.surroundings import pattern_of, patterns_of
from golden.ops.lookup import written_tensors
from golden_replay.bridge.guards import Guards, changes_untouched
from golden_replay.bridge.sharing import have_common_memory
from golden_replay.bridge.snapshot import is_unchanged
from golden_replay.bridge.values import Encoder
from golden_replay.devices import Device

_MOST_MADE_TWICE = 1 << 28  # bytes of outputs, which must fit in memory twice

Remake = Callable[[Call, Guards | None], tuple[list[torch.Tensor], Any]]  # gives its new arguments and its result


class SecondCall(NamedTuple):
    reused: list[Label]  # the outputs whose memory it handed out again
    varies: bool  # whether it gave other bits


def changed(tensors: Mapping[Label, torch.Tensor], records: Mapping[Label, Tensor]) -> Iterator[Label]:
    """The tensors that no longer hold what their records say."""
    for label, tensor in tensors.items():
        try:
            if not is_unchanged(tensor, records[label]):
                yield label
        except Unsupported:  # its memory has been freed
            yield label


class FurtherRuns:
    """Makes a call again on new arguments, where one run cannot tell what it does to memory."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self._allocating: set[int] = set()  # hashes of the signatures whose outputs were seen to get new memory

    def stray_writes(self, remake: Remake, call: Call, seen: Outcome, guards: Guards) -> tuple[set[int], int]:
        """The arguments round which the call changes memory, and the number of the pattern that shows it."""
        found = guards.broken(self._device)
        if call.tensors and call.tensors[0].untouched and self._changes_untouched(remake, call):
            found.add(0)
        if found or not guards.each:
            return found, 0
        written = written_tensors(call) | {label.number for label in seen.tensors if label.is_argument}
        blocks = [
            [call.tensors[index] for index in guard.tensors] for guard in guards.each if written & {*guard.tensors}
        ]
        for number in range(1, max(map(len, map(patterns_of, blocks)), default=0)):
            others = Guards(number)
            remake(call, others)
            if found := others.broken(self._device):
                return found, number
        return found, 0

    def _changes_untouched(self, remake: Remake, call: Call) -> bool:
        """Makes an indexed write on the pattern, since zeros stand for the rest and would hide its wiping."""
        first, *others = call.tensors
        filled = replace(first, digest=None, fill=f"{pattern_of([first]):02x}" * DTYPES[first.dtype].itemsize)
        tensors, _ = remake(replace(call, tensors=(filled, *others)), None)
        return changes_untouched(first, self._device.fetch(tensors[0]))

    def second_call(
        self, remake: Remake, call: Call, seen: Outcome, results: Mapping[Label, torch.Tensor]
    ) -> SecondCall | None:
        """Made while the first one's results are alive. A signature that gets new memory is not tried again."""
        signature = hash((call.op, *[(each.dtype, each.shape) for each in (*call.tensors, *seen.tensors.values())]))
        if signature in self._allocating or seen.shares is None or call.graph:  # CUDA graphs reuse memory by design
            return None
        own = {label: results[label] for label in seen.tensors if label.is_output and label not in seen.shares}
        if not 0 < sum(output.nbytes for output in own.values()) <= _MOST_MADE_TWICE:
            return None
        encoder = Encoder()
        encoder(remake(call, None)[1])
        later = {label: encoder.tensors[label.number] for label in own if label.number < len(encoder.tensors)}
        reused = [label for label, output in later.items() if have_common_memory(own[label], output)]
        if not reused:
            self._allocating.add(signature)
        return SecondCall(reused, varies=any(changed(later, seen.tensors)))
