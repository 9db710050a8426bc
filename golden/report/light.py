"""Makes the report on two light recordings."""

from collections.abc import Iterator, Mapping

from msgspec.structs import replace

from golden.errors import GoldenError
from golden.judge.drift.nonfinite import Made
from golden.judge.drift.verdicts import Verdicts
from golden.judge.drift.walk import Walk
from golden.judge.policy import Policy
from golden.judge.recordings import Batch, Judging, PairJudge
from golden.judge.result import Result
from golden.judge.tensor import side_of
from golden.report.build import PrintableReport, combine
from golden.report.model import ComparedFile, FirstNonfinite, Report
from golden.store import light
from golden.store.reader import Recording
from golden.support.progress import progress
from golden.support.selection import matcher

_WHERE = {(0,): "the first recording only", (1,): "the second recording only", (0, 1): "both recordings"}


def compare_light(ours: Mapping[str, Recording], theirs: Mapping[str, Recording], judging: Judging) -> Report:
    """The report on two sets with the same members."""
    if judging.accuracy:
        raise GoldenError("--accuracy needs float64 results, which a light recording lacks. Use `golden check`.")
    compared = {member: _compare(ours[member], theirs[member], judging) for member in ours}
    if not any(walk.has_pairs for _, walk in compared.values()):
        raise GoldenError(
            f"{ours[''].name} and {theirs[''].name} have no call in common. "
            "Record the same program twice, with the same filters and steps."
        )
    if not any(report.results or not report.ok for report, _ in compared.values()):
        hint = f"-k {judging.selection} matches no case" if judging.selection else "drift hides every call"
        raise GoldenError(f"No case was compared: {hint}. `golden show` lists the cases.")
    if all(report.ok and not walk.tally.calls for report, walk in compared.values()) and any(
        not row.is_same for _, walk in compared.values() for row in walk.tally.rows.values()
    ):
        raise GoldenError("The runs differ, and no call could be judged. Record whole calls of their modules.")
    report = combine({member: part for member, (part, _) in compared.items()})
    if report.members:
        # The others receive the fault of one process through collectives, and so later.
        first = min(report.members, key=lambda member: _parted_at(*compared[member]))
        report.drift, divergence = report.members[first].drift, report.members[first].first_divergence
        report.first_divergence = divergence and replace(divergence, member=first)
    return report


def _parted_at(report: Report, walk: Walk) -> tuple[int, ...]:
    faults = walk.tally.faults
    moment = (faults[0].step, faults[0].moment) if faults else (0, 0)
    return not report.first_divergence, not faults, *moment, not walk.setups.found, not walk.choices.found


def _compare(recorded: Recording, replayed: Recording, judging: Judging) -> tuple[Report, Walk]:
    files = ComparedFile(recorded.name, recorded.header), ComparedFile(replayed.name, replayed.header)
    environments = files[0].environment, files[1].environment
    walk = Walk(environments, is_tolerant=judging.policy is Policy.TOLERANT, is_alone=not recorded.header.run)
    with progress("Comparing", len(recorded)) as advance:

        def counted() -> Iterator[light.Batch]:
            for batch in light.batches(recorded):
                yield batch
                advance(1)

        walk.through(counted(), light.batches(replayed))
    has_all_ops = not any(file.header.filters.get("modules_only") for file in files)
    verdicts = Verdicts(walk, (recorded.name, replayed.name), environments, judging.policy, judging.rules, has_all_ops)
    results, matches = verdicts.results(), matcher(judging.selection)
    pair_judge = PairJudge(judging, recorded, replayed)
    skipped = {result.id: result for side in (recorded, replayed) for result in _skipped(side, pair_judge)}
    whole = Batch(
        [result for result in (*results, *skipped.values()) if matches(result.id)],
        covered=verdicts.covered | pair_judge.rules.covered,
        needed=verdicts.needed | pair_judge.rules.needed,
    )
    judgement = whole.judgement(judging, replayed.header, is_whole=True)
    report = PrintableReport(*files, judgement.results, judging.policy, judging.selection)
    report.stale_rules, report.unmatched_rules = judgement.stale_rules, judgement.unmatched_rules
    report.drift = verdicts.drift(results)
    failing = {result.id: result for result in report.failures}
    partings = [*(fault.event for fault in verdicts.faults), *(verdicts.first_change_of_bits() or [])[:1]]
    report.first_divergence = next((failing[event.id] for event in partings if event.id in failing), None)
    if made := walk.nonfinite.first:
        report.first_nonfinite = [_named(made)]
    return report, walk


def _skipped(recording: Recording, pair_judge: PairJudge) -> Iterator[Result]:
    """The calls that could not be sketched, which are cases as in any recording."""
    for case in recording:
        if not light.is_batch(case):
            side = side_of(recording, case)
            yield pair_judge.result(case.id, side, side)


def _named(made: Made) -> FirstNonfinite:
    event = made.event
    return FirstNonfinite(event.id, f"{made.what} at step {made.step}", _WHERE[made.sides], event.source, event.code)
