"""The cases of one journal: their numbers and ids, what is left to do for them, and the room that they take."""

import itertools
import re
import threading
from collections import Counter, defaultdict

from msgspec.structs import replace

from golden.model.records import Call, Case, Environment, Outcome
from golden.ops.unrecorded import THREAD_SCOPE
from golden.options import Filters
from golden.store.journal import Journal, Journals
from golden_recorder.capture import signatures
from golden_recorder.capture.members import Members
from golden_recorder.capture.nonfinite import NonfiniteWatch
from golden_recorder.capture.repeats import Place, RepeatGradients, Repeats
from golden_replay.bridge.functions import Function
from golden_replay.bridge.modes import flags_of
from golden_replay.devices import device_named, environment_of

_NEARLY_FULL = 0.7  # of the size limit; the rest is for signatures that are still to come
_THINNED = "The recording came near --max-size. From there on, it holds only calls with a new signature."
_LISTS_THINNED = "A call on lists of tensors was too large for --max-size. It holds one tensor of each layout."
_CHECKED_VARIANTS, _SEEDED_VARIANTS = 8, 32
_TEST_PARAMETERS = re.compile(r"\[.*\]")


class Ledger:
    def __init__(self, journal: Journal, filters: Filters) -> None:
        self.journal = journal
        self.is_seeded = filters.seeded
        self.rerun: set[int] = set()  # cases that the engine completes afterwards
        self.untapped: set[int] = set()  # those of them whose cotangents no hook could see
        self.compiled: dict[int, Function] = {}  # what runs a case's graph again, as the program had it compiled
        self.threaded: list[int] = []  # cases whose order can change from run to run
        self.repeats = _repeats_for(filters)
        self.repeat_gradients = RepeatGradients()
        self.owed = 0  # bytes that gradients of recorded calls will take
        self.nonfinite = NonfiniteWatch() if filters.for_check else None
        self._seeded_calls = Repeats(self.repeats.per_signature, None)
        self._is_nearly_full = False
        self._numbers = itertools.count()
        self._counts: defaultdict[str, itertools.count[int]] = defaultdict(itertools.count)
        self._environments: dict[str, str] = {}
        self._skipped: set[tuple[str, str]] = set()
        self._bytes: Counter[str] = Counter()
        self._largest = 0
        self._lock = threading.RLock()
        self._environment_key("cpu")
        journal.limit = filters.max_size

    @property
    def limits_repeats(self) -> bool:
        return self.repeats.per_signature is not None

    def admits_seeded(self, call: Call) -> bool:
        """False for a repeat: calls that differed only in their literal data are alike once they are seeded."""
        if isinstance(self._seeded_calls.admit(signatures.of_record(call)), Place):
            return True
        self.repeats.count += 1
        return False

    def leaves_out_members(self, members: Members) -> bool:
        """Whether a call on lists keeps only these: in a seeded recording, or where its tensors may not fit."""
        if self.is_seeded:
            return True
        if self.journal.size + self.owed + 2 * members.nbytes <= self.journal.limit:
            return False
        self.journal.note(_LISTS_THINNED)
        return True

    def start(self, call: Call) -> int:
        """Write a call that is about to run, and return its number."""
        number = next(self._numbers)
        self.journal.start(number, self._private(call))
        return number

    def finish(self, number: int, stem: str, outcome: Outcome, kind: str = "cpu") -> str:
        """Write the outcome of a call that ran on this kind of device. Returns its id: `stem` and a count."""
        stem = _TEST_PARAMETERS.sub("", stem) if self.is_seeded else stem
        with self._lock:
            case_id = f"{stem}/{next(self._counts[stem])}"
            environment = self._environment_key(kind)
        if f"/{THREAD_SCOPE}" in stem:
            self.threaded.append(number)
        self.journal.finish(number, case_id, replace(outcome, environment=environment))
        return case_id

    def skip(self, call: Call, stem: str, reason: str) -> None:
        """Add a case for arithmetic that could not be recorded. One stands for all with its stem and reason."""
        if (stem, reason) not in self._skipped:
            self._skipped.add((stem, reason))
            self.finish(self.start(call), stem, Outcome(skipped=reason))

    def skip_gradients(self, call: Call, case_id: str, reason: str) -> None:
        """Add a case for the gradients of a recorded call, which could not be recorded themselves."""
        stem = f"{case_id}/gradients"
        if (stem, reason) not in self._skipped:
            self._skipped.add((stem, reason))
            outcome = Outcome(skipped=f"its gradients were not recorded, since {reason}")
            case = Case(stem, self._private(call), replace(outcome, environment=self._environment_key("cpu")))
            self.journal.add(next(self._numbers), case)

    def count_bytes(self, op: str, size: int) -> None:
        """Note what a call took. Where the next may not leave room enough, repeats end."""
        self._bytes[op] += size
        self._largest = max(self._largest, size)
        if self.journal.size + self.owed + self._largest > _NEARLY_FULL * self.journal.limit:
            self._end_repeats()

    def largest_ops(self) -> list[tuple[str, int]]:
        return self._bytes.most_common(3)

    def _private(self, call: Call) -> Call:
        return replace(call, code="") if self.is_seeded else call

    def _end_repeats(self) -> None:
        with self._lock:
            if self._is_nearly_full:
                return
            self._is_nearly_full = True
            if not self.limits_repeats:  # so no signature has been worked out yet, which saves time on every call
                with Journals([self.journal.path]) as written:
                    for number, case in zip(written.numbers.tolist(), written, strict=True):
                        if isinstance(place := self.repeats.admit(signatures.of_record(case.call)), Place):
                            self.repeat_gradients.keep(place, number)
            self.repeats.per_signature = 1
            self.journal.note(_THINNED)

    def _environment_key(self, kind: str) -> str:
        if kind not in self._environments:
            self._environments[kind] = self.journal.add_environment(_environment(kind))
        return self._environments[kind]


def _repeats_for(filters: Filters) -> Repeats:
    if filters.for_check:
        return Repeats(filters.max_per_signature or 1, _CHECKED_VARIANTS)
    if filters.seeded:
        return Repeats(filters.max_per_signature or 1, _SEEDED_VARIANTS)
    return Repeats(filters.max_per_signature, None)


def _environment(kind: str) -> Environment:
    """With every flag at its default. What the program has set is in each call's modes, and may change again."""
    found = environment_of(device_named(kind))
    return replace(found, facts=found.facts | {name: str(flag.default) for name, flag in flags_of(kind).items()})
