"""Gives stored calls their outcomes: for a suite, for a replay, and for what capture left open."""

from collections.abc import Mapping

import msgspec
import numpy as np
from msgspec.structs import replace

from golden.errors import Unsupported
from golden.model.dtypes import DTYPES, FLOAT32_EPS
from golden.model.labels import FIRST_OUTPUT, Label
from golden.model.recipes import seed_of
from golden.model.records import Backward, Call, Case, ErrorKind, Outcome, Reference
from golden.ops.arithmetic import is_exact
from golden.ops.draws import distribution_parameters
from golden.ops.lookup import spec_of
from golden.ops.retarget import retarget
from golden.ops.transfers import device_arguments
from golden_replay.bridge.functions import REFERENCE, REGISTERED
from golden_replay.bridge.placement import device_kind
from golden_replay.devices import device_named
from golden_replay.execute.runner import Execution, Runner, runnable
from golden_replay.execute.signs import deciding_output, signed_outputs
from golden_replay.execute.target import Target
from golden_replay.reference.float64 import references
from golden_replay.reference.whole import Survey, own_sketches, stands_for_float64, survey
from golden_replay.sampling.cases import RandomCalls

_FURTHER_DRAWS = 1 << 18  # for a call that differs from an earlier one only in the values of its parameters
_RERUNS = 2
_ACCELERATOR_RERUNS = 4  # in a suite: a kernel whose threads race often gives the same bits twice
_SEEDED_SAMPLE = 1024  # elements of each result
_LARGE = 1 << 22  # elements, among which a race shows at once


def same_bits(one: Outcome, other: Outcome) -> bool:
    return (
        (one.raised, one.error, one.skipped) == (other.raised, other.error, other.skipped)
        and one.returned == other.returned
        and one.has_bits_of(other)
    )


def with_samples(call: Call) -> Call:
    """A seeded call, set to keep only a sample of each large result."""
    return replace(call, sampled=True, sample_size=_SEEDED_SAMPLE)


def _beyond_samples(call: Call, before: Outcome, after: Outcome) -> list[Label]:
    """The results with other digests for which a sample is not enough. In a suite it is, if it has changed too."""
    pairs = ((label, old, after.tensors.get(label)) for label, old in before.tensors.items() if old.sample)
    changed = ((label, old, new) for label, old, new in pairs if new and old.contents != new.contents)
    return [label for label, old, new in changed if call.seeded or old.sample == new.sample]


def _may_be_sampled(call: Call, outcome: Outcome) -> bool:
    """A user's reference needs whole results, and so does the check of an answer that is one of several."""
    if call.op + REFERENCE in REGISTERED:
        return False
    ambiguity = spec_of(call).ambiguity
    if not (ambiguity and ambiguity.check and any(Label.output(n) in outcome.tensors for n in ambiguity.outputs)):
        return True
    has_no_ties = all(0 < DTYPES[tensor.dtype].eps <= FLOAT32_EPS for tensor in call.tensors)
    return has_no_ties and is_exact(call, FIRST_OUTPUT)


class Engine:
    def __init__(self, runner: Runner, recorded_on: str, draws: int | None, *, replays_suite: bool = False) -> None:
        self._runner, self._recorded_on, self._replays_suite = runner, recorded_on, replays_suite
        self._random = RandomCalls(runner, draws)
        self._stand_ins: dict[bytes, dict[bytes, Call]] = {}  # by signature, then by the values of the parameters

    def _moved(self, case: Case) -> Case:
        if case.outcome.skipped:
            return Case(case.id, case.call, Outcome(skipped=case.outcome.skipped))
        try:
            return Case(case.id, retarget(case.call, self._recorded_on, self._runner.device.name))
        except Unsupported as error:
            return Case(case.id, case.call, Outcome(skipped=str(error)))

    def record(self, planned: Case) -> Case:
        """A suite's case runs more than once, and gets its reference or its fingerprint.

        One that leaves its reference to the replay is run again only where threads could race.
        """
        case = self._moved(planned)
        if case.outcome.skipped:
            return case
        named = device_kind((), device_arguments(case.call))
        if named not in ("cpu", "meta", self._runner.device.kind):
            return replace(case, outcome=Outcome(error=f"it names the device {named}; record it with --device {named}"))
        run = self._runner.run(case.call, seed=seed_of(case.id))
        call, outcome, vectors, varies = run.call, run.outcome, run.vectors, run.varies
        if outcome.error_kind is ErrorKind.MISSING_KERNEL and outcome.error:
            outcome = Outcome(skipped=outcome.error)
        elif outcome.error_kind is ErrorKind.DEVICE and call.raises:
            # As CUDA refuses bad values. It is no exception to compare with, and no mistake in the suite.
            outcome = Outcome(skipped=f"{outcome.error}, in place of an exception")
        elif outcome.error or outcome.skipped:
            pass
        elif outcome.raised and call.raises is False:
            raised = f"{outcome.raised.type}: {outcome.raised.message}"
            outcome = Outcome(error=f"it raises {raised} (if it should, end the call with .raises())")
        elif call.raises and not outcome.raised:
            outcome = self._returned_instead(planned)
        elif run.drew:
            call = replace(call, random=True)
            outcome = self._random.run(Case(case.id, call), None, in_suite=True)
        else:
            del run
            is_large = sum(tensor.size for tensor in call.tensors) > _LARGE
            on_cpu = self._runner.device.kind == "cpu"
            if call.referenced or not on_cpu or call.modes.threads > 1:
                fewest = _RERUNS if varies else 1
                outcome = self._repeated(call, outcome, fewest if on_cpu or is_large else _ACCELERATOR_RERUNS, vectors)
            if call.referenced:
                outcome = self._referenced(call, outcome, vectors)
        return Case(case.id, call, outcome)

    def _returned_instead(self, planned: Case) -> Outcome:
        """An accelerator may leave bad values unchecked. The suite is wrong only if the CPU returns too."""
        runner = self._runner
        on_cpu = Runner(runner.source, runner.sink, Target(device_named("cpu")))
        if runner.device.kind != "cpu" and on_cpu.run(planned.call, keep=False).outcome.raised:
            return Outcome(skipped=f"it raises on the CPU, and {runner.device.kind} returns without checking")
        return Outcome(error="the suite says that it raises, and it returns")

    def replay(self, golden: Case) -> Case:
        case = self._moved(golden)
        if case.outcome.skipped:
            return case
        if case.call.random:
            return replace(case, outcome=self._random.run(case, golden.outcome, in_suite=self._replays_suite))
        vectors = self._vectors(golden)
        run = self._runner.run(case.call, vectors=vectors)
        call, outcome = run.call, run.outcome
        newly_varies = run.varies and golden.outcome.stable is not False
        furthest, sketches = self._survey(run, _beyond_samples(call, golden.outcome, outcome))
        del run  # its tensors may be most of the memory
        if golden.outcome.raised and outcome.tensors and runnable(call) is not call:
            return Case(case.id, call, Outcome(skipped="it raised with named dimensions, which this torch lacks"))
        if outcome.tensors and (newly_varies or not same_bits(outcome, golden.outcome)):
            outcome = self._repeated(case.call, outcome, _RERUNS, vectors)
            outcome = self._referenced(case.call, outcome, vectors, golden.outcome.references)
        elif golden.outcome.stable is False:
            outcome = replace(outcome, stable=False)
        # The result stands alone: it can become a golden, or be compared with another result.
        same = {label for label, tensor in golden.outcome.tensors.items() if tensor == outcome.tensors.get(label)}
        furthest |= {label: error for label, error in golden.outcome.furthest.items() if label in same}
        sketches |= {label: sketch for label, sketch in golden.outcome.sketches.items() if label in same}
        known = golden.outcome.references | outcome.references
        return Case(case.id, call, replace(outcome, references=known, furthest=furthest, sketches=sketches))

    def _survey(self, run: Execution, labels: list[Label]) -> Survey:
        live = {label: run.results[label] for label in labels}
        return survey(self._runner, run.call, run.outcome, live, self._recorded_on) if live else Survey({}, {})

    def _vectors(self, golden: Case) -> np.ndarray | None:
        """A factorisation's recorded vectors, where a gradient depends on their signs."""
        record = golden.outcome.tensors.get(deciding_output(golden.call))
        usable = signed_outputs(golden.call) and record and record.size and record.kept and golden.call.backward
        return self._runner.source.widest(record) if record and usable else None

    def complete(self, captured: Case) -> Case:
        """Run alone a program's call that drew, raised, or has gradients that hooks could not see."""
        if captured.call.seeded:
            return self._complete_seeded(captured)
        run = self._runner.run(captured.call, seed=seed_of(captured.id))
        call, outcome, seen = replace(captured.call, random=run.drew), run.outcome, captured.outcome
        if run.drew:
            call = self._with_stand_in(call)
            outcome = self._random.run(Case(captured.id, call), None)
        elif outcome.error:
            outcome = Outcome(skipped=outcome.error)
        elif (seen.raised and seen.raised.type) != (outcome.raised and outcome.raised.type):
            outcome = Outcome(skipped="whether it raises depends on state outside the call")
        elif any(
            label in seen.tensors and tensor.contents != seen.tensors[label].contents
            for label, tensor in outcome.tensors.items()
            if label.is_output
        ):
            if call.op in REGISTERED:  # its reference judges what the program got, too
                outcome = replace(
                    outcome, stable=False, reruns=(replace(seen, tensors=outcome.tensors | seen.tensors),)
                )
            else:
                self._runner.sink.note(
                    f"{call.op} at {call.source} gave other bits in the program than alone, as when a weight changes "
                    "inside an autocast region and keeps its stale cast. The recording holds what it gives alone."
                )
        return Case(captured.id, call, replace(outcome, environment=seen.environment))

    def _complete_seeded(self, captured: Case) -> Case:
        """Run the seeded call that stands for a program's. Its large results keep a sample, and their own error."""
        call, seen, seed = captured.call, captured.outcome, seed_of(captured.id)
        run = self._runner.run(with_samples(call), seed=seed)
        if run.outcome.raised and run.outcome.raised.in_backward:  # the shapes of its results follow the values
            planned = (Backward(wanted=call.backward[0].wanted),)
            run = self._runner.run(replace(run.call, backward=planned), seed=seed)
        whole, outcome = replace(run.call, sampled=False, sample_size=None), run.outcome
        if outcome.error:
            outcome = Outcome(skipped=outcome.error)
        elif outcome.raised and not seen.raised:
            raised = f"{outcome.raised.type}: {outcome.raised.message.partition(chr(10))[0][:200]}"
            outcome = Outcome(skipped=f"it does not accept seeded inputs ({raised})")
        elif run.drew:
            call = self._with_stand_in(replace(whole, random=True))
            outcome = self._random.run(Case(captured.id, call), None)
        elif not any(tensor.sample for tensor in outcome.tensors.values()):
            call = whole
        elif _may_be_sampled(call, outcome):
            call = run.call
            sampled = {label: run.results[label] for label, tensor in outcome.tensors.items() if tensor.sample}
            furthest, sketches = self._survey(run, [label for label in sampled if not stands_for_float64(call, label)])
            outcome = replace(outcome, furthest=furthest, sketches=sketches | own_sketches(call, sampled))
        else:
            call, outcome = whole, self._runner.run(whole).outcome
        return Case(captured.id, call, replace(outcome, environment=seen.environment))

    def _with_stand_in(self, call: Call) -> Call:
        """Calls that draw from one distribution share the first one's fingerprint."""
        signature = [(tensor.dtype, tensor.shape, tensor.strides, tensor.device) for tensor in call.tensors]
        alike = self._stand_ins.setdefault(
            msgspec.json.encode((call.op, call.graph, call.args, call.kwargs, signature, call.modes)), {}
        )
        parameters = msgspec.json.encode([tensor.contents for tensor in distribution_parameters(call)])
        if parameters in alike:
            return replace(call, stand_in=alike[parameters])
        alike[parameters] = replace(call, draws=_FURTHER_DRAWS) if alike else call
        return alike[parameters]

    def _repeated(self, call: Call, outcome: Outcome, times: int, vectors: np.ndarray | None) -> Outcome:
        """Run the call again, since some kernels give other bits each time."""
        runs = (self._runner.run(call, vectors=vectors).outcome for _ in range(times))
        reruns = tuple(rerun for rerun in runs if not same_bits(rerun, outcome))
        return replace(outcome, stable=not reruns, reruns=reruns)

    def _referenced(
        self, call: Call, outcome: Outcome, vectors: np.ndarray | None, known: Mapping[Label, Reference] = {}
    ) -> Outcome:
        runner = self._runner
        found = references(
            call, outcome, runner.source, runner.sink, runner.device.kind, vectors, known, self._recorded_on
        )
        return replace(outcome, references=found)
