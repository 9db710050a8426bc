"""Shares cases out by what they cost when they were recorded."""

from collections.abc import Sequence

import numpy as np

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
