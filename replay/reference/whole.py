"""Holds all of a sampled result against float64, for where its sample shows nothing of why its digest changed."""

from collections.abc import Collection
from functools import partial

import numpy as np
from msgspec.structs import replace

from golden.errors import Unsupported
from golden.model.dtypes import DTYPES, DType
from golden.model.labels import Label
from golden.model.records import Call
from golden.store.memory import MemoryStore
from golden_replay.execute.runner import Runner
from golden_replay.reference.float64 import in_float64, step_of
from golden_replay.reference.sensitivity import WideCall

_MOST_ELEMENTS = 1 << 24  # in one argument; each costs about 100 bytes
_FURTHEST = 1e30  # stands for a NaN or an inf, which JSON lacks


def furthest_errors(runner: Runner, call: Call, labels: Collection[Label]) -> dict[Label, float]:
    """The largest error in each of these results, as a share of the magnitudes that rounding acts on there."""
    if not labels or any(tensor.size > _MOST_ELEMENTS for tensor in call.tensors):
        return {}
    store, call = MemoryStore(fallback=runner.source), replace(call, sampled=False)
    outcome = Runner(runner.source, store, runner.target).run(call).outcome
    results = {label: found for label, found in outcome.tensors.items() if label in labels and DTYPES[found.dtype].eps}
    if not results:
        return {}
    measure = partial(WideCall.sensitivities, step=step_of(call, outcome, results))
    try:
        values, swings = in_float64(call, results, runner.source, runner.device.kind, None, measure)
    except Unsupported:
        return {}
    return {
        label: _furthest(store.widest(results[label]), exact, swings[label], DTYPES[results[label].dtype])
        for label, exact in values.items()
    }


def _furthest(found: np.ndarray, exact: np.ndarray, swing: np.ndarray, dtype: DType) -> float:
    """Kernels overflow a little early. So near the end of the range, a result only has to be huge or NaN too."""
    with np.errstate(all="ignore"):
        size, huge = np.abs(exact), dtype.largest**0.9
        ordinary = size <= huge
        scale = np.sqrt(np.sum(size[ordinary] ** 2) / max(np.count_nonzero(ordinary), 1))
        shares = np.where(
            ordinary, np.abs(found - exact) / (size + swing + scale + dtype.tiny), np.abs(found) < huge / 2
        )
    return float(np.nan_to_num(shares, nan=_FURTHEST).clip(max=_FURTHEST).max())
