"""Runs a case on the device under test, and sets up its trials."""

from collections.abc import Iterator
from functools import partial

from msgspec.structs import replace

from golden.errors import Unsupported
from golden.model.recipes import seed_of
from golden.model.records import Call, Case, Environment, Modes, Outcome
from golden.ops.lookup import spec_of
from golden.ops.retarget import retarget
from golden.store.memory import MemoryStore
from golden.store.source import Source
from golden.trials import Examination, Oracle, Trial
from golden_replay.check.graphs import GraphExaminer
from golden_replay.check.trials import Trials
from golden_replay.devices import device_named, environment_of
from golden_replay.execute.runner import Execution, Runner
from golden_replay.execute.target import Target
from golden_replay.reference.user_function import against_reference
from golden_replay.sampling.cases import RandomCalls
from golden_replay.sampling.samplers.table import sampler_of

_MOST_UNSAMPLED = 1 << 22  # elements of a result


class Examiner:
    def __init__(
        self, target: Target, recorded_on: str, draws: int | None, *, in_suite: bool, judges_captured: bool = False
    ) -> None:
        """With `judges_captured`, the outcome that a case comes with is under test too, as a program's own is."""
        self._target, self._recorded_on, self._draws = target, recorded_on, draws
        self._in_suite, self._judges_captured = in_suite, judges_captured
        self._environment = environment_of(target.device)
        self._fingerprints = MemoryStore()  # which many cases share
        self._random = RandomCalls(Runner(self._fingerprints, self._fingerprints, target), draws)
        self._graphs = GraphExaminer(target, self._fingerprints, draws)
        self._cpu: Examiner | None = None
        if target.device.kind != "cpu":
            self._cpu = Examiner(Target(device_named("cpu")), target.device.kind, draws, in_suite=in_suite)

    def examine(self, given: Case, source: Source) -> Examination:
        """Nothing is written to `source`, so all that the trials make goes when they do."""
        self._fingerprints.fallback = source
        store = MemoryStore(self._fingerprints)
        if not self._in_suite:
            given = replace(given, call=_without_flags_of(self._environment, given.call))
        try:
            case, trials = self._run(given, store)
        except Unsupported as error:
            case = replace(given, outcome=Outcome(skipped=str(error)))
            trials = iter([Trial(Oracle.NONE, store, case.call, case.outcome, case.outcome)])
        # A compiler's bug is often the same on every device, and the program is wrong all the same.
        cpu = None if case.call.graph else self._cpu
        on_cpu = partial(cpu.examine, Case(case.id, case.call), store) if cpu else None
        return Examination(case, self._environment, trials, on_cpu)

    def _run(self, given: Case, store: MemoryStore) -> tuple[Case, Iterator[Trial]]:
        if given.outcome.skipped and not given.outcome.error_kind:
            raise Unsupported(given.outcome.skipped)
        captured = given.outcome if self._judges_captured else None
        if given.call.graph:
            call = retarget(given.call, self._recorded_on, self._target.device.name)
            return self._graphs.examine(
                replace(given, call=call), store, is_captured=bool(captured) and not self._target.backend
            )
        if captured and (captured.expected or captured.fingerprint):  # the program has finished these itself
            return given, iter([_by_function(given, store) if captured.expected else _by_rules(given, store)])
        runner = Runner(store, store, self._target)
        run = _whole(runner, retarget(given.call, self._recorded_on, runner.device.name), seed_of(given.id))
        call, found = run.call, run.outcome
        if run.drew and not (found.raised or found.error):
            call = replace(call, random=True)
            if sampler_of(call):
                found = self._random.run(Case(given.id, call), None, in_suite=self._in_suite)
            return Case(given.id, call, found), iter([_by_rules(Case(given.id, call, found), store)])
        if captured and captured.tensors and found.tensors and not captured.has_bits_of(found):
            found = replace(found, reruns=(replace(captured, reruns=()), *captured.reruns))
        case = against_reference(runner, Case(given.id, call, found))
        if case.outcome.expected:
            return case, iter([_by_function(case, store)])
        return case, iter(Trials(call, case.outcome, store, self._target, run.vectors, self._in_suite))


def _without_flags_of(environment: Environment, call: Call) -> Call:
    """The call without the flags that the stack under test sets by itself, which must widen no tolerance."""

    def asked(modes: Modes) -> Modes:
        flags = {name: value for name, value in modes.flags.items() if environment.facts.get(name) != str(value)}
        return replace(modes, flags=flags)

    passes = tuple(replace(each, modes=each.modes and asked(each.modes)) for each in call.backward)
    return replace(call, modes=asked(call.modes), backward=passes)


def _whole(runner: Runner, call: Call, seed: int) -> Execution:
    """Run a call. A result is cut down to a sample only where it is huge, since none is kept for long."""
    if call.sampled and all(tensor.size <= _MOST_UNSAMPLED for tensor in call.tensors):
        run = runner.run(call, seed=seed, keep=False)
        if all(tensor.size <= _MOST_UNSAMPLED for tensor in run.outcome.tensors.values()):
            call = replace(call, sampled=False)
    return runner.run(call, seed=seed)


def _by_function(case: Case, store: MemoryStore) -> Trial:
    found = case.outcome
    expected = replace(found, tensors=found.expected, expected={}, reruns=())
    return Trial(Oracle.FUNCTION, store, case.call, expected, found, [found.references])


def _by_rules(case: Case, store: MemoryStore) -> Trial:
    """For a random call. Where it has dropout inside, another case judges its arithmetic."""
    call, found = case.call, case.outcome
    if not sampler_of(call):
        found = Outcome(skipped="it draws random numbers, and no rule or distribution is known for it")
    if found.skipped or found.error:
        return Trial(Oracle.NONE, store, call, Outcome(), found, is_owed=not spec_of(call).dropout)
    return Trial(Oracle.TEXTBOOK, store, call, found, found)
