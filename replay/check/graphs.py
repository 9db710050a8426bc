"""Holds a compiled graph against the same graph run eagerly, and against float64."""

from collections.abc import Iterator

import numpy as np
from msgspec.structs import replace

from golden.errors import Unsupported
from golden.model.dtypes import DTYPES
from golden.model.recipes import seed_of
from golden.model.records import Call, Case, Outcome, Reference, Tensor
from golden.ops.graphs import EAGER
from golden.store.memory import MemoryStore
from golden.trials import Oracle, Trial
from golden_replay.check.arrange import laid_out, rounded_like
from golden_replay.execute.runner import Runner
from golden_replay.execute.target import Target
from golden_replay.reference.graphs import graph_references
from golden_replay.sampling.cases import RandomCalls


class GraphExaminer:
    """`fingerprints` holds those that many cases share, and the stores of all cases read from it."""

    def __init__(self, target: Target, fingerprints: MemoryStore, draws: int | None) -> None:
        self._target, self._eager = target, Target(target.device, backend=EAGER)
        self._random, self._eager_random = (
            RandomCalls(Runner(fingerprints, fingerprints, each), draws) for each in (self._target, self._eager)
        )

    def examine(self, given: Case, store: MemoryStore, *, is_captured: bool) -> tuple[Case, Iterator[Trial]]:
        """What a program's own compiled code gave is judged as it is, and so is not compiled again."""
        if backend := self._target.backend:  # so that a failure which is kept replays with it
            given = replace(
                given, call=replace(given.call, compiler=replace(given.call.compiler, backend=backend, omitted=()))
            )
        call, found = given.call, given.outcome
        if call.random:
            found = found if is_captured else self._random.run(given, None)
            expected = replace(self._eager_random.run(given, None), backend="")
            return replace(given, outcome=found), iter([_against_eager(call, expected, found, store)])
        if not is_captured:
            found = Runner(store, store, self._target).run(call, seed=seed_of(given.id)).outcome
        return replace(given, outcome=found), self._trials(call, found, store)

    def _trials(self, call: Call, found: Outcome, store: MemoryStore) -> Iterator[Trial]:
        eager = replace(Runner(store, store, self._eager).run(call).outcome, stray_writes=(), spoiled=None, backend="")
        if not (found.tensors and (eager.tensors or eager.raised)):
            yield _against_eager(call, eager, found, store)
            return
        results = found.tensors | eager.tensors
        try:
            references = graph_references(call, results, store, store, (self._target.device.kind,))
        except Unsupported:  # the judge then uses a plain bound
            references = {}
        exact = {label: _rounded(reference, results[label], store) for label, reference in references.items()}
        if eager.raised:  # a compiler may accept what only this device's kernels refuse, such as mixed dtypes
            if exact and all(label in exact or not tensor.size for label, tensor in results.items()):
                right = replace(found, tensors=results | exact, stray_writes=(), spoiled=None, backend="")
                yield Trial(Oracle.FLOAT64, store, call, right, found, [references])
            else:
                yield _against_eager(call, eager, found, store)
            return
        # Where eager code overflows in a type that the compiler has widened, float64 alone knows the answer.
        lost = {label: exact[label] for label in eager.tensors.keys() & exact if _is_lost(results[label], store)}
        yield Trial(Oracle.EAGER, store, call, replace(eager, tensors=eager.tensors | lost), found, [references])
        if references:
            changed = {label: tensor for label, tensor in exact.items() if label in eager.tensors}
            yield Trial(
                Oracle.FLOAT64, store, call, replace(eager, tensors=eager.tensors | changed), found, [references]
            )


def _against_eager(call: Call, eager: Outcome, found: Outcome, store: MemoryStore) -> Trial:
    if problem := eager.error or eager.skipped:
        skipped = Outcome(skipped=f"it does not run eagerly: {problem}")
        return Trial(Oracle.NONE, store, call, skipped, found)
    if eager.raised and found.raised:  # a compiler may word it otherwise, or raise another type
        eager = found
    return Trial(Oracle.EAGER, store, call, eager, found)


def _rounded(reference: Reference, like: Tensor, store: MemoryStore) -> Tensor:
    if DTYPES[like.dtype].eps:
        return rounded_like(store.widest(reference.value), like, store)
    return laid_out(replace(reference.value, device=like.device), like.strides, store)


def _is_lost(result: Tensor, store: MemoryStore) -> bool:
    return bool(DTYPES[result.dtype].eps) and not np.isfinite(store.operands(result)).all()
