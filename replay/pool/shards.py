"""Shares cases out by what they cost when they were recorded."""

import math
from collections import deque
from collections.abc import Sequence

import numpy as np

_BATCH_MICROS = 100_000
_CASE_MICROS = 200  # the cost of any case beyond its kernel
_TURNS = 8  # batches that are left for each worker after any batch, since costs may be far from what was expected


def split(positions: Sequence[int], micros: np.ndarray, count: int) -> list[list[int]]:
    """Cut the cases into `count` stretches of about equal cost. One is empty only if there are too few cases."""
    chosen = np.asarray(positions, np.int64)
    costs = micros[chosen] + _CASE_MICROS
    middles = np.cumsum(costs) - costs / 2
    stretches, start = [], 0
    for left in range(count, 0, -1):
        spent = costs[:start].sum()
        stop = int(middles.searchsorted(spent + (costs.sum() - spent) / left))
        stop = min(stop, len(chosen) - (left - 1))  # leave a case for each later stretch
        stop = min(max(stop, start + 1), len(chosen))  # but take one, if any is left
        stretches.append(chosen[start:stop].tolist())
        start = stop
    return stretches


def useful_workers(positions: Sequence[int], micros: Sequence[int]) -> int:
    """The most workers that these cases give something to do."""
    return min(len(positions), 1 + sum(micros[position] + _CASE_MICROS for position in positions) // _BATCH_MICROS)


def take_batch(waiting: deque[int], micros: Sequence[int], workers: int) -> list[int]:
    """Take enough cases to hide the cost of asking, and fewer near the end, so that workers finish together."""
    most = math.ceil(len(waiting) / (_TURNS * workers))
    batch: list[int] = []
    cost = 0
    while len(batch) < most and cost < _BATCH_MICROS:
        batch.append(waiting.popleft())
        cost += micros[batch[-1]] + _CASE_MICROS
    return batch
