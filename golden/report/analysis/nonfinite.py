"""Finds the first call of a program that made a NaN or an inf: its results hold one, and its inputs do not."""

from collections.abc import Iterable, Iterator
from itertools import islice

import numpy as np

from golden.judge.symptom import Symptom
from golden.model.dtypes import DTYPES
from golden.model.geometry import stored_count
from golden.model.records import Case, Group, Symbol, Tensor, Value
from golden.model.text import label_text
from golden.report.model import FirstNonfinite, Report
from golden.store.source import IndexedSource
from golden.support.selection import matcher

# A NaN spreads, so it shows in a program's last calls. Where it does not, and nothing fails, a glance is enough.
_LAST_CALLS = 50
_GLANCE = 1 << 21  # bytes
_SEARCH = 1 << 32
_LEAST_COST = 1 << 14  # of a case, in bytes that take as long to read
_NONE: frozenset[str] = frozenset()


class NonfiniteFinder:
    """Tells which of NaN and inf a recording's tensors hold, and counts what reading them costs."""

    def __init__(self, recording: IndexedSource, budget: int) -> None:
        self.recording, self.budget = recording, budget
        self._known: dict[tuple[str, str | None, str | None], frozenset[str]] = {}

    def nonfinite_in(self, tensor: Tensor) -> frozenset[str]:
        dtype, key = DTYPES[tensor.dtype], (tensor.dtype, tensor.digest, tensor.fill)
        if dtype.eps and tensor.recipe:
            return frozenset(_nonfinite_among(np.array(tensor.recipe.specials, np.float64)))
        if not dtype.eps or not tensor.kept or not (tensor.digest or tensor.fill):
            return _NONE
        if key not in self._known:
            self.budget -= stored_count(tensor) * dtype.itemsize if tensor.digest else 0
            if self.budget < 0:
                return _NONE
            pieces = self.recording.pieces(tensor.digest) if tensor.digest else [self.recording.stored(tensor)]
            self._known[key] = _NONE.union(*(_nonfinite_among(dtype.operands(piece)) for piece in pieces))
        return self._known[key]

    def made(self, case: Case) -> str | None:
        """What a case made, such as "NaN in the output". A NaN among its inputs explains both, an inf only itself."""
        call, results = case.call, case.outcome.tensors
        self.budget -= _LEAST_COST
        for label, tensor in results.items():
            if not (found := self.nonfinite_in(tensor)):
                continue
            inputs = list(call.tensors)
            if label.is_gradient:
                inputs += call.backward[label.backward_pass].cotangents.values()
            given = _NONE.union(*map(self.nonfinite_in, inputs), _scalars([*call.args, *call.kwargs.values()]))
            unknown = self.budget < 0 or any(tensor.blank for tensor in inputs)
            if found - given and "NaN" not in given and not unknown:
                return f"{' and '.join(sorted(found - given))} in {label_text(label, list(results))}"
        return None

    def first(self, cases: Iterable[Case]) -> tuple[Case, str] | None:
        for case in cases:
            if what := self.made(case):
                return case, what
            if self.budget < 0:
                break
        return None


def _nonfinite_among(values: np.ndarray) -> set[str]:
    with np.errstate(invalid="ignore"):
        if np.isfinite(values).all():
            return set()
        return {name for name, test in (("NaN", np.isnan), ("inf", np.isinf)) if test(values).any()}


def _scalars(values: Iterable[Value]) -> Iterator[str]:
    """The NaN and inf among plain arguments, so that a mask which is filled with -inf on purpose is not named."""
    for value in values:
        if isinstance(value, Group):
            yield from _scalars(value.items)
        elif isinstance(value, Symbol) and value.kind == "float":
            yield "NaN" if "nan" in value.name else "inf"


def first_nonfinite(report: Report, recorded: IndexedSource, replayed: IndexedSource) -> list[FirstNonfinite]:
    """Find the call. One where only one side made a NaN or inf comes before an earlier one where both did."""
    sides = {"second": NonfiniteFinder(replayed, _SEARCH), "first": NonfiniteFinder(recorded, _SEARCH)}
    changed = (result.id for result in report.results if result.failed and result.finding.symptom is Symptom.NONFINITE)
    for case_id in changed:
        made = {name: side.made(side.recording[case_id]) for name, side in sides.items()}
        if any(side.budget < 0 for side in sides.values()):
            break
        if made["first"] != made["second"]:
            name = "second" if made["second"] else "first"
            where = f"the {name} recording" if all(made.values()) else f"the {name} recording only"
            return [_named(sides[name].recording[case_id], str(made[name]), where)]
    budget = _SEARCH if _ends_nonfinite(replayed) else _GLANCE
    matches = matcher(report.selection)
    judged = (position for position, case_id in enumerate(replayed.ids) if matches(case_id))
    own = (case for case in map(replayed.case, judged) if not case.call.seeded)  # a seeded NaN is not the program's
    found = NonfiniteFinder(replayed, budget).first(own)
    if found is None:
        return []
    case, what = found
    both = case.id in recorded and NonfiniteFinder(recorded, _SEARCH).made(recorded[case.id])
    return [_named(case, what, "both recordings" if both else "the second recording only")]


def _ends_nonfinite(recording: IndexedSource) -> bool:
    finder = NonfiniteFinder(recording, _GLANCE)
    last = map(recording.case, islice(reversed(range(len(recording))), _LAST_CALLS))
    tensors = sorted((tensor for case in last for tensor in case.outcome.tensors.values()), key=stored_count)
    return any("NaN" in finder.nonfinite_in(tensor) for tensor in tensors)


def _named(case: Case, what: str, where: str) -> FirstNonfinite:
    return FirstNonfinite(case.id, what, where, case.call.source, case.call.code)
