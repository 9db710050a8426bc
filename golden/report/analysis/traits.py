"""Finds a description that fits all the failures of a group and none of the op's passing cases."""

import operator
import re
from collections import Counter
from collections.abc import Callable, Iterator
from functools import cache, reduce
from itertools import combinations

from golden.judge.result import FailureKey, Result
from golden.model.dtypes import DTYPES
from golden.model.geometry import stored_count
from golden.model.records import Tensor, Verdict
from golden.report.analysis.facts import FactFinder, Facts
from golden.report.analysis.nonfinite import NonfiniteFinder
from golden.report.model import FailureGroup, Report
from golden.store.source import IndexedSource

SAMPLE = 300  # of a group's failures, and at first of its op's passing cases
MOST_PASSING = 3000  # against which a description is then held
MOST_GROUPS = 60
_MOST_CLAUSES = 4
_MOST_CANDIDATES = 30
_LARGE = 64  # elements, which is more than any vector register holds
_SMALL = 1 << 14  # elements; the values of larger inputs are not searched for NaN
_FEW = 3  # failures, which share some least size or pair of dtypes by chance
_SUBJECT = re.compile(r"where .*? (?=is |has |holds |overlaps )")

Clause = tuple[str, Callable[[Facts], bool]]


def what_sets_apart(
    report: Report, recorded: IndexedSource, replayed: IndexedSource
) -> dict[FailureKey, tuple[str, ...]]:
    groups = report.groups[:MOST_GROUPS]
    passing: dict[str, list[Result]] = {group.key.op: [] for group in groups}
    totals = Counter(result.op for result in report.results)
    for result in report.results:
        if result.op in passing and not (result.failed or result.excuse or result.verdict is Verdict.SKIPPED):
            passing[result.op].append(result)
    facts_of = _facts_by_id(recorded, replayed)
    for group in groups:
        found = ["every case of this op"] if 1 < len(group.results) == totals[group.key.op] else []
        if group.key.verdict not in (Verdict.NEW, Verdict.MISSING, Verdict.SKIPPED):
            found += _trait(group, passing[group.key.op], facts_of)
        if not any(result.fails_forward for result in group.results) and len(group.results) > 1:
            found.append("only in the gradients")
        group.apart = tuple(found)
    return {group.key: group.apart for group in groups}


def _facts_by_id(recorded: IndexedSource, replayed: IndexedSource) -> Callable[[str], Facts]:
    nonfinite = NonfiniteFinder(recorded, budget=1 << 26)

    def holds_nonfinite(tensor: Tensor) -> bool | None:
        is_searched = tensor.recipe or (stored_count(tensor) <= _SMALL and nonfinite.budget > 0)
        return bool(nonfinite.nonfinite_in(tensor)) if is_searched else None

    on_npu = "npu" in (recorded.header.device, replayed.header.device)
    finder = FactFinder(holds_nonfinite, on_npu=on_npu, in_program=recorded.header.kind == "program")
    return cache(lambda case_id: finder.facts(recorded[case_id].call))


def _trait(group: FailureGroup, passing: list[Result], facts_of: Callable[[str], Facts]) -> list[str]:
    """One or none. More passing cases are read only once a sample of them has left a description standing."""
    if not passing:
        return []
    ours = [facts_of(result.id) for result in _sample(group.results, SAMPLE)]
    for most in (SAMPLE, MOST_PASSING):
        if not (text := _describe(ours, [facts_of(result.id) for result in _sample(passing, most)])):
            return []
    is_whole = len(group.results) <= SAMPLE and len(passing) <= MOST_PASSING
    return [text if is_whole else f"{text}, in a sample of the cases"]


def _sample(results: list[Result], most: int) -> list[Result]:
    """Spread by the golden ratio, since a fixed step could fall in with a suite's grid."""
    if len(results) <= most:
        return results
    return [results[int(index * 0.6180339887498949 % 1 * len(results))] for index in range(most)]


def _describe(ours: list[Facts], theirs: list[Facts]) -> str:
    """The fewest and plainest clauses that together fit none of theirs. Some few always do so for a single case."""
    clauses: dict[int, str] = {}  # by those of theirs that each fits, a bit for each
    for text, fits in _clauses(ours):
        clauses.setdefault(sum(1 << index for index, facts in enumerate(theirs) if fits(facts)), text)
    clauses.pop((1 << len(theirs)) - 1, None)
    if reduce(operator.and_, clauses, -1):
        return ""
    for count in range(1, min(_MOST_CLAUSES, len(ours)) + 1):
        for chosen in combinations(list(clauses)[:_MOST_CANDIDATES], count):
            if not reduce(operator.and_, chosen):
                return _sentence([clauses[each] for each in chosen])
    return ""


def _sentence(clauses: list[str]) -> str:
    """Clauses about one argument name it once."""
    by_subject: dict[str, list[str]] = {}
    for clause in clauses:
        subject = match[0] if (match := _SUBJECT.match(clause)) else ""
        by_subject.setdefault(subject or clause, []).append(clause.removeprefix(subject) if subject else "")
    return "only " + ", ".join(subject + " and ".join(rest) for subject, rest in by_subject.items())


def _clauses(ours: list[Facts]) -> Iterator[Clause]:
    """Every clause that fits all of ours, the plainest first."""
    yield from _of_dtypes(ours)
    yield from _shared(ours, operator.attrgetter("striking"))
    if len(ours) > _FEW:
        yield from (_of_size(name, least) for name in ours[0].sizes if (least := _least(ours, name)) >= _LARGE)
    if first := min(facts.step for facts in ours):
        yield f"from step {first:,} on", lambda facts: facts.step >= first
    yield from _shared(ours, operator.attrgetter("ordinary"))


def _shared(ours: list[Facts], listed: Callable[[Facts], list[str]]) -> Iterator[Clause]:
    def clause(text: str) -> Clause:
        return text, lambda facts: text in listed(facts)

    return (clause(text) for text in dict.fromkeys(listed(ours[0])) if all(text in listed(facts) for facts in ours))


def _least(ours: list[Facts], name: str) -> int:
    return min(facts.sizes.get(name, 0) for facts in ours)


def _of_size(name: str, least: int) -> Clause:
    return f"where {name} has {least:,} elements or more", lambda facts: facts.sizes.get(name, 0) >= least


def _of_dtypes(ours: list[Facts]) -> Iterator[Clause]:
    """Dtypes of one width belong together. Others do so only where each has several failures, on average."""
    dtypes = sorted({facts.dtype for facts in ours})
    if all(dtype in DTYPES for dtype in dtypes):
        is_one_width = len({DTYPES[dtype].itemsize for dtype in dtypes}) == 1
        if is_one_width or len(ours) >= 2 * len(dtypes):
            text = " and ".join(filter(None, [", ".join(dtypes[:-1]), dtypes[-1]]))
            yield text, lambda facts: facts.dtype in dtypes
