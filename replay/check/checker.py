"""A worker's part in a check. It is handed the judge, so that the tensors of a case that passes never reach a disk."""

from functools import partial

from msgspec.structs import replace

from golden.model.records import Case, Outcome
from golden.store.journal import Journal
from golden.store.source import Source
from golden.trials import Check
from golden_replay.check.examiner import Examiner
from golden_replay.devices import device_named
from golden_replay.execute.target import Target


class Checker:
    def __init__(self, check: Check, target: Target, recorded_on: str, draws: int | None, journal: Journal) -> None:
        self._check, self._journal = check, journal
        examiner = partial(Examiner, in_suite=check.in_suite, judges_captured=check.judges_captured)
        self._examiners = {
            each.device.kind: examiner(each, recorded_on, draws)
            for each in (Target(device_named("cpu"), backend=target.backend), target)
        }

    def check(self, number: int, kind: str, source: Source, given: Case) -> Case:
        """Check a case on a kind of device, and attach its result to the journal. Only a failure keeps its tensors."""
        examination = self._examiners[kind].examine(given, source)
        checked, trial = self._check.judge(examination)
        found = trial.found
        if checked.expected is None:
            case = replace(examination.case, outcome=Outcome(error=found.error, skipped=found.skipped))
        else:
            case = Case(given.id, trial.call, found)
            for digest, _ in {*case.blobs(), *replace(case, outcome=checked.expected).blobs()}:
                self._journal.put(trial.source.read(digest), digest)
        self._journal.attach(number, bytes(checked))
        return case
