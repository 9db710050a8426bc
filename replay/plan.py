"""Shares cases out by what they cost when they were recorded."""

from collections.abc import Iterator, Sequence

import numpy as np

_BATCH_MICROS = 100_000
_CASE_MICROS = 200  # the cost of any case beyond its kernel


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


def batches(positions: Sequence[int], micros: Sequence[int]) -> Iterator[list[int]]:
    """Runs of neighbours, long enough to hide the cost of asking and short enough to share out evenly."""
    batch, cost = [], 0
    for position in positions:
        batch.append(position)
        cost += micros[position] + _CASE_MICROS
        if cost >= _BATCH_MICROS:
            yield batch
            batch, cost = [], 0
    if batch:
        yield batch
