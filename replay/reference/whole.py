"""Holds all of a sampled result against float64, for where its sample shows nothing of why its digest changed."""

from collections.abc import Collection

import numpy as np
from msgspec.structs import replace

from golden.model.dtypes import DTYPES
from golden.model.labels import Label
from golden.model.records import Call
from golden.store.memory import MemoryStore
from golden_replay.execute.runner import Runner
from golden_replay.reference.float64 import references

_MOST_ELEMENTS = 1 << 24  # in one argument; each costs about 100 bytes
_FURTHEST = 1e30  # stands for a NaN or an inf, which JSON lacks


def furthest_errors(runner: Runner, call: Call, labels: Collection[Label]) -> dict[Label, float]:
    """The largest error in each of these results, as a share of the magnitudes that rounding acts on there."""
    if not labels or any(tensor.size > _MOST_ELEMENTS for tensor in call.tensors):
        return {}
    store, whole = MemoryStore(fallback=runner.source), replace(call, sampled=False)
    outcome = Runner(runner.source, store, runner.target).run(whole).outcome
    outcome = replace(outcome, tensors={label: found for label, found in outcome.tensors.items() if label in labels})
    errors = {}
    for label, reference in references(whole, outcome, runner.source, store, runner.device.kind).items():
        result, dtype = outcome.tensors[label], DTYPES[outcome.tensors[label].dtype]
        found, exact, swing = map(store.widest, (result, reference.value, reference.sensitivity))
        with np.errstate(all="ignore"):
            size = np.abs(exact)
            ordinary = size <= dtype.largest
            reach = size + swing + np.sqrt(np.mean(size[ordinary] ** 2)) + dtype.tiny
            # Past the dtype's range, all that is asked is that the result is no ordinary number either.
            shares = np.where(ordinary, np.abs(found - exact) / reach, np.abs(found) < dtype.largest / 2)
        errors[label] = float(np.nan_to_num(shares, nan=_FURTHEST).clip(max=_FURTHEST).max())
    return errors
