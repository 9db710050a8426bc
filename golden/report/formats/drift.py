"""What a report on two runs says of their drift, as titles with their lines."""

from collections.abc import Iterator, Sequence

import numpy as np

from golden.judge.drift import limits
from golden.judge.drift.findings import Choice, Drift, ModuleDrift, SetupChange
from golden.judge.result import Result
from golden.report.formats.commands import quoted
from golden.report.model import Report
from golden.support.wording import counted

Titled = tuple[str, list[str]]
_MOST_ROWS = 12
_BEFORE_A_FAULT = 8
_CHOICES = {"token": "token", "expert": "choice of experts", "mask": "mask", "draw": "draw", "choice": "choice"}


def setups(drift: Drift) -> Iterator[Titled]:
    if drift.setup:
        advice = "Make those alike first, since no kernel is to blame for what follows from them."
        yield "The runs were not set up alike", [*map(_setup_text, drift.setup), advice]


def _setup_text(change: SetupChange) -> str:
    others = f", and so do {change.count - 1:,} more" if change.count > 1 else ""
    if change.kind == "seed":
        return f"Other seeds: {change.name} drew from them in step {change.step}."
    if change.kind == "draws":
        return f"Other dropout masks: {change.name} drew other numbers in step {change.step}. Turn dropout off."
    if change.kind == "weights":
        return f"Other weights: {change.name} differs by {change.error:.2g} in step {change.step}{others}."
    return f"Other data: {change.name} differs in step {change.step}{others}."


def choices(drift: Drift) -> Iterator[Titled]:
    for choice in drift.choices:
        yield f"The first {_CHOICES[choice.kind]} that differs", _choice_lines(choice)


def _choice_lines(choice: Choice) -> list[str]:
    return [f"{choice.id}, in step {choice.step}: {choice.what}", choice.why, "Nothing that follows from it is blamed."]


def figures(drift: Drift) -> Iterator[Titled]:
    """The tables, and what they could have shown. Runs with the same bits need none."""
    if any(row.error for row in drift.modules):
        yield "Error by module, in the order of running", _module_table(drift.modules)
    if len(drift.steps) > 1 and any(row.results or row.gradients or row.weights for row in drift.steps):
        rows = [
            [f"{row.first}-{row.last}" if row.last > row.first else str(row.first)]
            + [f"{error:.1e}" if error else "0" for error in (row.results, row.gradients, row.weights)]
            for row in _spread(drift.steps)
        ]
        yield "Largest error by step", _table(["step", "results", "gradients", "weights"], rows)
    if lines := list(_sensitivity(drift)):
        yield "How small a fault could show", lines


def _spread(rows: Sequence) -> list:
    """A few rows from the first to the last."""
    if len(rows) <= _MOST_ROWS:
        return list(rows)
    return [rows[round(index * (len(rows) - 1) / (_MOST_ROWS - 1))] for index in range(_MOST_ROWS)]


def _module_table(modules: list[ModuleDrift]) -> list[str]:
    """The rows round the first fault, or else a few from all over."""
    first = next((index for index, row in enumerate(modules) if row.at_fault), None)
    shown = _spread(modules) if first is None else modules[max(first - _BEFORE_A_FAULT, 0) :][:_MOST_ROWS]
    rows = [
        [
            f"{row.module} (backward)" if row.is_backward else row.module,
            f"{row.error:.1e}" if row.error else "0",
            f"{row.growth:,.1f}",
            "hidden" if limits.hides_all(row.limit) else f"{row.limit:.1e}",
            "at fault" if row.at_fault else "",
        ]
        for row in shown
    ]
    rest = [f"These are {len(shown)} of {len(modules):,} rows. --json and --html have all."]
    return _table(["module", "error", "growth", "limit", ""], rows) + (rest if len(shown) < len(modules) else [])


def _table(head: list[str], rows: list[list[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(head, *rows, strict=True)]
    return [
        "  ".join([cells[0].ljust(widths[0]), *map(str.rjust, cells[1:], widths[1:])]).rstrip()
        for cells in (head, *rows)
    ]


def _sensitivity(drift: Drift) -> Iterator[str]:
    """Up to the first fault, since all that follows it has drifted further."""
    first = next((index for index, row in enumerate(drift.modules) if row.at_fault), len(drift.modules))
    if not any(row.error for row in drift.modules):
        return
    for is_backward, what in ((False, "result"), (True, "gradient")):
        if found := [row.limit for row in drift.modules[: first + 1] if row.is_backward == is_backward]:
            typical, worst = float(np.median(found)), max(found)
            if limits.hides_all(typical):
                yield f"In at least half of the modules, drift hides any error in a {what}."
                continue
            rest = "Drift hides any in some others" if limits.hides_all(worst) else f"From {worst:.1e}, it shows in all"
            yield f"A relative error in a module's {what} shows from {typical:.1e} in half of the modules. {rest}."
    if drift.not_judged:
        hidden = counted(drift.not_judged, "call")
        yield f"{hidden} could not be judged, being lost in the drift, after another choice, or in only one run."
    yield "`golden check` and `golden replay` have no drift, and see smaller faults."


def closer_look(report: Report, first: Result) -> list[str]:
    """The commands that keep just the place of a fault, in full."""
    header = report.part(first).replayed.header
    if first.module and not first.id.startswith("optimizer/"):
        place = f"--module {quoted(first.module.partition('.')[2] or first.module)}"
    else:
        place = f"--op {quoted(first.id.partition('/')[0])}" if not first.module else ""
    counting = f"--step-module {quoted(str(name))}" if (name := header.filters.get("step_module")) else ""
    program = quoted(header.title) if header.title.endswith(".py") else "PROGRAM"
    options = " ".join(filter(None, [place, counting, f"--steps {first.step or 0}"]))
    return [f"golden check {options} {program}", f"golden record {options} -o place.h5 {program}"]
