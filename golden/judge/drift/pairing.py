"""Pairs the events of two runs, step by step, with only a window of each in memory."""

from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterable, Iterator
from itertools import chain, groupby, islice
from typing import NamedTuple

import numpy as np

from golden.model.events import Kind, Sketched
from golden.model.records import Call
from golden.ops.unrecorded import THREAD_SCOPE
from golden.store.light import Batch

_WINDOW = 8192  # events. Two calls that lie further apart than this stay unpaired.
_RELATED = 0.5  # the relative distance within which two calls may have been given the same tensors


class Pair(NamedTuple):
    """One of the events may be missing."""

    step: int
    ours: Sketched | None
    theirs: Sketched | None


def _exact_key(event: Sketched) -> Hashable:
    code = event.code if event.kind is Kind.OP else ""
    return event.kind, event.is_backward, event.outer_call, event.place, event.name, code


def _loose_key(event: Sketched) -> Hashable:
    """It holds where a line was edited, and where the script or the outermost module has another name."""
    return event.kind, event.is_backward, event.outer_call, event.module.partition(".")[2], not event.caller, event.name


def _given_on_threads(events: list[Sketched]) -> dict[Hashable, dict[int, np.ndarray]]:
    """By key and position, the numbers that stand for what each op of another thread was given."""
    groups = defaultdict[Hashable, dict[int, np.ndarray]](dict)
    for position, event in enumerate(events):
        if event.place.startswith(THREAD_SCOPE) and (slots := (event.inputs or event.outputs).values()):
            numbers = np.concatenate([slot.sketch.numbers for slot in slots], dtype=np.float64)
            groups[_exact_key(event), len(numbers), tuple(slot.shape for slot in slots)][position] = numbers
    return groups


def _nearest_on_threads(ours: list[Sketched], theirs: list[Sketched]) -> Iterator[tuple[int, int]]:
    """Threads take turns differently in each run, as when they load weights, so their ops pair by their arguments."""
    others = _given_on_threads(theirs)
    for key, group in _given_on_threads(ours).items():
        if key not in others:
            continue
        positions, candidates = list(others[key]), np.stack(list(others[key].values()))
        squares = np.square(candidates).sum(1)
        for position, numbers in group.items():
            distances = squares - 2 * (candidates @ numbers) + (own := numbers @ numbers)
            if distances[nearest := distances.argmin()] <= _RELATED**2 * own:
                squares[nearest] = np.inf
                yield position, positions[nearest]


def _partners(ours: list[Sketched], theirs: list[Sketched]) -> dict[int, int]:
    """By position. Events of the main thread that have one key pair in their order."""
    found = dict(_nearest_on_threads(ours, theirs))
    for key in (_exact_key, _loose_key):
        taken, waiting = set(found.values()), defaultdict[Hashable, deque[int]](deque)
        if len(taken) in (len(ours), len(theirs)):
            break
        for position, event in enumerate(theirs):
            if position not in taken:
                waiting[key(event)].append(position)
        for position, event in enumerate(ours):
            if position not in found and (queue := waiting.get(key(event))):
                found[position] = queue.popleft()
    return found


def _within_step(step: int, first: Iterator[Sketched], second: Iterator[Sketched]) -> Iterator[Pair]:
    ours: list[Sketched] = []
    theirs: list[Sketched] = []
    while True:
        ours += islice(first, _WINDOW - len(ours))
        theirs += islice(second, _WINDOW - len(theirs))
        partners = _partners(ours, theirs)
        is_last = max(len(ours), len(theirs)) < _WINDOW
        # What lies near the end of a window may have its true partner in the next.
        sure = [position for position, other in partners.items() if max(position, other) < _WINDOW // 2] or [*partners]
        stop = len(ours) if is_last or not sure else max(sure) + 1
        taken, done = set(partners.values()), 0
        for position, event in enumerate(ours[:stop]):
            if (other := partners.get(position)) is None:
                yield Pair(step, event, None)
                continue
            yield from (Pair(step, None, theirs[at]) for at in range(done, other) if at not in taken)
            done = max(done, other + 1)
            yield Pair(step, event, theirs[other])
        if is_last or not sure:
            yield from (Pair(step, None, theirs[at]) for at in range(done, len(theirs)) if at not in taken)
            done = len(theirs)
        if is_last:
            return
        later = {other for position, other in partners.items() if position >= stop}
        ours, theirs = ours[stop:], [event for at, event in enumerate(theirs) if at >= done or at in later]


def _steps(batches: Iterable[Batch], on_batch: Callable[[Call], object]) -> Iterator[tuple[int, Iterator[Sketched]]]:
    def events(batch: Batch) -> list[Sketched]:
        on_batch(batch.call)
        return batch.events

    for step, group in groupby(batches, lambda batch: batch.call.step):
        yield step, chain.from_iterable(map(events, group))


def paired(first: Iterable[Batch], second: Iterable[Batch], on_batch: Callable[[int, Call], object]) -> Iterator[Pair]:
    """In the order of the first run. `on_batch` learns the side and the call of each batch that is read."""
    ours, theirs = _steps(first, lambda call: on_batch(0, call)), _steps(second, lambda call: on_batch(1, call))
    left, right = next(ours, None), next(theirs, None)
    while left or right:
        step = min(side[0] for side in (left, right) if side)
        events = [side[1] if side and side[0] == step else iter(()) for side in (left, right)]
        yield from _within_step(step, *events)
        left = next(ours, None) if left and left[0] == step else left
        right = next(theirs, None) if right and right[0] == step else right
