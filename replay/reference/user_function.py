"""For a user's function that names a reference: what that reference gives for the same inputs."""

from typing import cast

import numpy as np
from msgspec.structs import replace

from golden.model.dtypes import DTYPES
from golden.model.records import Case, Outcome, Tensor
from golden.store.blobs import Bytes
from golden.store.journal import Journal
from golden_recorder.capture.user_ops import REFERENCE
from golden_replay.bridge.functions import REGISTERED
from golden_replay.devices import device_named
from golden_replay.execute.retarget import retarget
from golden_replay.execute.runner import Runner
from golden_replay.reference.float64 import references


def against_reference(runner: Runner, case: Case) -> Case:
    outcome = case.outcome
    if case.call.op + REFERENCE not in REGISTERED or not outcome.tensors or case.call.random:
        return case
    call = replace(case.call, op=case.call.op + REFERENCE)
    tee = _Tee(runner.journal)
    wide = references(call, outcome, runner.source, cast(Journal, tee), runner.device.kind)
    expected = {}
    if wide.keys() != outcome.tensors.keys():  # integers, or a result of another shape, which this run shows
        cpu = device_named("cpu")
        plain = Runner(runner.source, runner.journal, cpu).run(retarget(call, runner.device.kind, cpu)).outcome
        if problem := plain.error or plain.skipped or (plain.raised and f"{plain.raised.type}: {plain.raised.message}"):
            failed = Outcome(error=f"its reference function failed: {problem}", environment=outcome.environment)
            return replace(case, outcome=failed)
        expected = plain.tensors
    expected |= {label: tee.rounded(reference.value, outcome.tensors[label]) for label, reference in wide.items()}
    return replace(case, outcome=replace(outcome, references=wide, expected=expected))


class _Tee:
    """Keeps what it passes to a journal, which cannot be read while it is written."""

    def __init__(self, journal: Journal) -> None:
        self._journal, self._blobs = journal, dict[str | None, bytes]()

    def put(self, raw: Bytes, digest: str) -> str:
        self._blobs[digest] = bytes(raw)
        return self._journal.put(raw, digest)

    def rounded(self, wide: Tensor, like: Tensor) -> Tensor:
        values = np.frombuffer(bytes.fromhex(wide.fill) if wide.fill else self._blobs[wide.digest], wide.dtype)
        with np.errstate(over="ignore"):
            raw = DTYPES[like.dtype].rounded(values).tobytes()
        return (
            Tensor(like.dtype, like.shape, fill=raw.hex())
            if wide.fill
            else Tensor(like.dtype, like.shape, self._journal.put(raw))
        )
