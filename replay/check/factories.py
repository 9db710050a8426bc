"""The right integers for a call that takes no tensor, as `torch.tensor([1, 2])`, are those of float64."""

import numpy as np
from msgspec.structs import replace

from golden.model.dtypes import DTYPES
from golden.model.labels import FIRST_OUTPUT
from golden.model.records import Call, Outcome, Symbol
from golden.ops.oracles import computes
from golden.store.memory import MemoryStore
from golden_replay.check.arrange import rounded_like
from golden_replay.devices import device_named
from golden_replay.execute.runner import Runner
from golden_replay.execute.target import Target

_WHOLE = 2.0**53  # below this, float64 holds every integer


def from_float64(call: Call, found: Outcome, store: MemoryStore) -> Outcome | None:
    """None for any other call, and where its dtype or float64 cannot hold a value."""
    result = found.tensors.get(FIRST_OUTPUT)
    if call.tensors or computes(call) or len(found.tensors) != 1 or not result or DTYPES[result.dtype].eps:
        return None
    wide = replace(call, kwargs=call.kwargs | {"dtype": Symbol("dtype", "float64")})
    record = Runner(store, store, Target(device_named("cpu"))).run(wide).outcome.tensors.get(FIRST_OUTPUT)
    if not record or record.shape != result.shape or result.sample:
        return None
    values = store.widest(record)
    with np.errstate(all="ignore"):
        whole = values.astype(DTYPES[result.dtype].numpy)
    if not (np.array_equal(whole, values) and (np.abs(values) < _WHOLE).all()):
        return None
    return replace(found, tensors={FIRST_OUTPUT: rounded_like(whole, result, store)}, reruns=())
