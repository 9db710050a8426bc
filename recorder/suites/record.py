"""Records a suite, from the side that has no torch. Its cases run from the moment that they are planned."""

import dataclasses
import time
from collections.abc import Callable
from pathlib import Path

from msgspec.structs import replace

from golden.errors import GoldenError
from golden.options import Setup
from golden.store.journal import Journals, RunStopped
from golden.store.staging import Staging
from golden.store.tail import JournalTail
from golden.support.progress import progress
from golden.support.selection import Matcher, matcher, select
from golden_recorder.suites import BUILT_IN
from golden_replay.pool.job import Action, Job, Suite
from golden_replay.pool.pool import Pool

_PLANNER = "golden_recorder.suites.planner:SuitePlanner"
_SHORTEST_PAUSE = 0.05  # seconds between two deliveries of planned cases


def suite_setup(suite: str, setup: Setup) -> Setup:
    """Check that the suite exists, and give the setup its default device."""
    if suite not in BUILT_IN and not (suite.endswith(".py") and Path(suite).is_file()):
        raise GoldenError(f"There is no suite {suite!r}. Name a Python file, or one of {', '.join(BUILT_IN)}.")
    return replace(setup, device=setup.device or ("npu" if setup.emulated_chip else "cpu"))


def record_suite(suite: str, staging: Staging, selection: str | None, setup: Setup) -> Path:
    """Run the selected cases of a suite, and publish their recording."""
    run_suite(suite, Job(Action.RECORD, setup), staging, selection, matcher(selection))
    with Journals([staging.plan]) as inputs, Journals(staging.journal_paths()) as journals:
        return staging.publish(staging.header(journals), journals, [journals, inputs])


def run_suite(suite: str, job: Job, staging: Staging, selection: str | None, chooses: Matcher) -> None:
    """Leave the plan and the outcomes in the staging folder. `chooses` is asked once about each id, in their order."""
    job = dataclasses.replace(job, suite=Suite(suite, _PLANNER, staging.plan, selection))
    plan = JournalTail(staging.plan)
    try:
        with Pool(job, staging.folder) as pool, progress("Checking" if job.check else "Recording", None) as advance:
            _run_as_planned(pool, plan, chooses, advance)
    except GoldenError as error:
        plan.read()
        if not plan.has_ended and not isinstance(error, RunStopped):
            staging.clear()  # after a mistake in the suite, the cases before it must not block the next try
        raise
    if not plan.ids:
        raise GoldenError(f"{suite} yields no calls. Yield `golden.suite.call(op, ...)` from `cases`.")
    select(plan.ids, selection, suite)  # refuses a selection that matched nothing


def _run_as_planned(pool: Pool, plan: JournalTail, matches: Matcher, advance: Callable[[int, int], None]) -> None:
    """Give the pool the matching cases as the plan grows. `advance` gets the counts that ended and that matched."""
    delivered, matched = 0, 0
    began = due = time.monotonic()
    while not plan.has_ended or pool.has_work:
        advance(pool.step(), matched)
        plan.read()
        now = time.monotonic()
        if not plan.ids:
            began = now
        elif plan.has_ended or now >= due:
            numbers = [number for number in range(delivered, len(plan.ids)) if matches(plan.ids[number])]
            pool.enqueue(numbers)
            delivered, matched = len(plan.ids), matched + len(numbers)
            # Ever more rarely, since each delivery makes the workers read the plan anew.
            due = now + max(_SHORTEST_PAUSE, (now - began) / 10)
