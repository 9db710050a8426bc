"""Shares cases out by what they cost when they were recorded."""

from collections import deque
from collections.abc import Sequence

import numpy as np

_BATCH_MICROS = 100_000
_CASE_MICROS = 200  # the cost of any case beyond its kernel
_TURNS = 8  # that each worker still has after any batch, since costs may be far from what was expected


def split(positions: Sequence[int], micros: np.ndarray, count: int) -> list[list[int]]:
    """`count` runs of neighbours with about equal costs. Each is empty only if there are too few cases."""
    chosen = np.asarray(positions, np.int64)
    costs = micros[chosen] + _CASE_MICROS
    middles = np.cumsum(costs) - costs / 2
    runs, start = [], 0
    for left in range(count, 0, -1):
        spent = costs[:start].sum()
        stop = int(middles.searchsorted(spent + (costs.sum() - spent) / left))
        stop = max(min(stop, len(chosen) - left + 1), min(start + 1, len(chosen)))
        runs.append(chosen[start:stop].tolist())
        start = stop
    return runs


def useful_workers(positions: Sequence[int], micros: Sequence[int]) -> int:
    """The most workers that these cases give something to do."""
    return min(len(positions), 1 + sum(micros[position] + _CASE_MICROS for position in positions) // _BATCH_MICROS)


def take_batch(waiting: deque[int], micros: Sequence[int], workers: int) -> list[int]:
    """Neighbours, enough to hide the cost of asking. Batches shrink near the end, so that workers finish together."""
    batch, cost, most = list[int](), 0, -(-len(waiting) // (_TURNS * workers))
    while len(batch) < most and cost < _BATCH_MICROS:
        batch.append(waiting.popleft())
        cost += micros[batch[-1]] + _CASE_MICROS
    return batch
