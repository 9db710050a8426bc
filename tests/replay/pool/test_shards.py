from collections import deque

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from golden_replay.pool.shards import split, take_batch


@settings(derandomize=True, max_examples=200)
@given(st.lists(st.integers(0, 10**7), min_size=1, max_size=60), st.integers(1, 8))
def test_shards_hold_every_case_once_in_order_and_are_balanced(micros, count):
    runs = split(range(len(micros)), np.array(micros), count)
    costs = [micro + 200 for micro in micros]

    assert [position for run in runs for position in run] == list(range(len(micros)))
    assert sum(map(bool, runs)) == min(count, len(micros))
    assert max(sum(costs[position] for position in run) for run in runs) <= sum(costs) / count + 2 * max(costs)


@settings(derandomize=True, max_examples=100)
@given(st.lists(st.integers(0, 10**5), min_size=1, max_size=300), st.integers(1, 8))
def test_batches_hold_every_case_once_in_order_and_end_with_single_cases(micros, workers):
    waiting = deque(range(len(micros)))
    batches = list(iter(lambda: take_batch(waiting, micros, workers), []))

    assert [position for batch in batches for position in batch] == list(range(len(micros)))
    assert all(len(batch) == 1 for batch in batches[-workers:])
