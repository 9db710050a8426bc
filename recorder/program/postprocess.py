"""What follows capture, in the program's own process, where its ops are registered."""

import itertools
import warnings
from collections import defaultdict

from msgspec.structs import replace

from golden.model.records import Case
from golden.ops.dropout import WITHOUT_DROPOUT, without_dropout
from golden.store.journal import Journal, Journals
from golden_recorder.capture.mode import Capture
from golden_recorder.capture.mode_stack import only_modes
from golden_replay.bridge.modes import neutral
from golden_replay.devices import device_named
from golden_replay.engine import Engine
from golden_replay.execute.runner import Runner
from golden_replay.execute.target import Target
from golden_replay.reference.user_function import against_reference


def complete(capture: Capture, draws: int | None) -> None:
    """Add fingerprints, the same calls without dropout, and the gradients that hooks could not see."""
    journal = capture.journal
    journal.limit = float("inf")
    with Journals([journal.path]) as captured, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        renamed = _order_threads(captured, capture.threaded, journal)
        kinds = [environment.device for environment in captured.environments.values()]
        device, finished = device_named(kinds[-1]), set(captured.numbers.tolist())
        runner = Runner(captured, journal, Target(device))
        engine, numbers = Engine(runner, device.kind, draws), itertools.count(max(finished, default=0) + 1)
        with only_modes([]), neutral(device.kind):
            for number in sorted(capture.rerun & finished):
                case = captured.numbered(number)
                case = engine.complete(replace(case, id=renamed.get(number, case.id)))
                journal.add(number, against_reference(runner, case))
                if case.call.random and (plain := without_dropout(case.call)):
                    journal.add(
                        next(numbers),
                        engine.complete(Case(case.id + WITHOUT_DROPOUT, plain, replace(case.outcome, tensors={}))),
                    )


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
