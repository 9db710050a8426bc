"""What follows capture, in the program's own process, where its ops are registered."""

import itertools
import warnings
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from functools import cache

from msgspec.structs import replace

from golden.errors import Unsupported
from golden.model.recipes import seed_of
from golden.model.records import Backward, Call, Case, Outcome
from golden.ops.dropout import WITHOUT_DROPOUT, without_dropout
from golden.ops.graphs import EAGER
from golden.store.journal import Journal, Journals
from golden.store.memory import MemoryStore
from golden.support.privacy import scrub
from golden_recorder.capture import threads
from golden_recorder.capture.ledger import Ledger
from golden_recorder.capture.mode import Capture
from golden_recorder.capture.mode_stack import only_modes
from golden_recorder.capture.zeros import zeroed_allocations
from golden_replay import compat_compiler
from golden_replay.bridge.functions import Function
from golden_replay.bridge.modes import neutral
from golden_replay.bridge.placement import device_name
from golden_replay.devices import device_named
from golden_replay.engine import Engine, with_samples
from golden_replay.execute.runner import Runner
from golden_replay.execute.target import Target
from golden_replay.reference.user_function import against_reference
from golden_replay.sampling.graphs import WITHOUT_DRAWS, without_draws

_IN_A_CALL = Capture.__torch_function__.__code__


def complete(ledger: Ledger, draws: int | None) -> None:
    """Add fingerprints, the same calls without dropout, and the gradients that hooks could not see."""
    journal = ledger.journal
    with Journals([journal.path]) as captured, warnings.catch_warnings(), only_modes([]), ExitStack() as stack:
        warnings.simplefilter("ignore")
        stack.enter_context(compat_compiler.without_pools())
        stack.callback(threads.release)
        threads.hold(_IN_A_CALL)
        renamed = _order_threads(captured, ledger.threaded, journal)
        main_kind = [environment.device for environment in captured.environments.values()][-1]
        finished = set(captured.numbers.tolist())
        numbers = itertools.count(max(finished, default=0) + 1)

        @cache
        def engine_on(name: str, compiled: Function | None) -> tuple[Runner, Engine]:
            stack.enter_context(neutral(name))
            runner = Runner(captured, journal, Target(device_named(name), graph=compiled))
            return runner, Engine(runner, runner.device.kind, draws)

        lacking = set(ledger.repeat_gradients.lacking(captured))
        for number in sorted((ledger.rerun | lacking) & finished):
            case = captured.numbered(number)
            case = replace(case, id=renamed.get(number, case.id))
            named = device_name((), list(case.call.values()))
            named = main_kind if named == "cpu" else named
            runner, engine = engine_on(named, ledger.compiled.get(number))
            if number in ledger.untapped or number in lacking:
                case = replace(case, call=_with_seeded_backward(runner, case.call))
            with nullcontext() if case.call.is_torch_op else _as_users_op():
                case = engine.complete(case)
                journal.add(number, against_reference(runner, case))
            if case.call.random and (plain := without_dropout(case.call)):
                undropped = Case(case.id + WITHOUT_DROPOUT, plain, replace(case.outcome, tensors={}))
                journal.add(next(numbers), engine.complete(undropped))
            if case.call.random and case.call.graph:  # a replay compiles that graph, and only a check does so here
                journal.add(next(numbers), _without_draws(case, runner, None if ledger.nonfinite else EAGER))


def _without_draws(case: Case, runner: Runner, backend: str | None) -> Case:
    case_id, store = case.id + WITHOUT_DRAWS, MemoryStore(runner.source)
    runner, sink = Runner(store, store, Target(runner.device, backend=backend)), runner.sink
    try:
        call = without_draws(runner, case.call, seed_of(case_id))
        call = with_samples(call) if call.seeded else call
        run = runner.run(call, seed=seed_of(case_id))
        if run.drew or (run.outcome.raised and backend):
            raise Unsupported("its draws cannot be taken out of it")
        outcome = run.outcome
    except Exception as error:  # the other cases are still to be finished
        reason = str(error) if isinstance(error, Unsupported) else f"its draws could not be taken out ({error!r:.200})"
        call, outcome = case.call, Outcome(skipped=scrub(reason))
    store.copy_to(sink)
    outcome = Outcome(skipped=outcome.error) if outcome.error else outcome
    return Case(case_id, call, replace(outcome, environment=case.outcome.environment))


@contextmanager
def _as_users_op() -> Iterator[None]:
    """A user's op may hand its work to the program's threads, so they go on, and may leave memory unwritten."""
    threads.release()
    try:
        with zeroed_allocations():
            yield
    finally:
        threads.hold(_IN_A_CALL)


def _with_seeded_backward(runner: Runner, call: Call) -> Call:
    """The call with a backward pass from seeded cotangents, unless its op has none."""
    wanted = tuple(index for index, tensor in enumerate(call.tensors) if tensor.grad)
    run = runner.run(replace(call, backward=(Backward(wanted=wanted),)), keep=False)
    return run.call if any(label.is_gradient for label in run.outcome.tensors) and not run.outcome.raised else call


def _order_threads(captured: Journals, numbers: list[int], journal: Journal) -> dict[int, str]:
    """Number the calls of threads in the order of their arguments, since they take turns differently in each run."""
    stems = defaultdict(list)
    for number in numbers:
        case = captured.numbered(number)
        key = repr(([tensor.contents for tensor in case.call.tensors], case.call.args, case.call.kwargs))
        stems[case.id.rpartition("/")[0]].append((key, number))
    renamed = {
        number: f"{stem}/{index}" for stem, calls in stems.items() for index, (_, number) in enumerate(sorted(calls))
    }
    for number, case_id in renamed.items():
        journal.add(number, replace(captured.numbered(number), id=case_id))
    return renamed
