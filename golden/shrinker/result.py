"""What a search found, as a one-case recording and in words."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import msgspec
from msgspec.structs import replace

from golden.errors import GoldenError
from golden.judge.tensor import Side
from golden.model.records import Case, Compiler, Header
from golden.model.text import call_text
from golden.reproducer.graphs import definitions
from golden.reproducer.literals import Literals, indented
from golden.shrinker.oracles import Recorded
from golden.shrinker.shrink import Shrinking
from golden.store.blobs import digest_of
from golden.support.wording import counted, one_line


@dataclass(frozen=True)
class Shrunk:
    """What `golden.shrink` found. Its `str` is the text that the command prints."""

    path: Path
    case: str  # the id of the file's one case
    call: str
    graph: tuple[str, ...]  # the lines of its graph as a function, if it is compiled
    reason: str  # how that call fails
    elements: tuple[int, int]  # of the tensor arguments, before and after
    needs: tuple[str, ...]
    spared: tuple[str, ...]  # what the failure does not need
    private_values: int  # how many elements still hold values of the recording, if only rounded ones
    trials: int
    remarks: tuple[str, ...]

    def __str__(self) -> str:
        return "\n".join(map(one_line, self._lines()))

    def _lines(self) -> Iterator[str]:
        before, after = self.elements
        yield from (self.call, *indented(self.graph), f"  {self.reason}", "")
        for title, lines in (("It needs:", self.needs), ("It does not need:", self.spared)):
            if lines:
                yield from (title, *(f"  {line}" for line in lines), "")
        yield f"{self.path} has {after:,} of {counted(before, 'element')}, after {counted(self.trials, 'trial')}."
        kept = counted(self.private_values, "value") if self.private_values else "no value"
        yield f"Its tensors hold {kept} of the recording."
        yield from self.remarks


def recording_of(expected: Side, device: str, backend: str | None) -> tuple[Header, Case]:
    """`device` is the kind that the call is written for, and `backend` the user's choice of one."""
    call, key = expected.call, digest_of(msgspec.json.encode(expected.environment))[:8]
    if call.graph and backend and backend != call.compiler.backend:
        call = replace(call, compiler=Compiler(backend))
    outcome = replace(expected.outcome, environment=key, notes=())
    return Header("suite", "shrunk", device, {key: expected.environment}), Case(f"{call.name}/shrunk", call, outcome)


def summary(found: Shrinking, path: Path, case: Case, *, is_confirmed: bool) -> Shrunk:
    first, best = found.first.draft, found.search.best
    return Shrunk(
        path,
        case.id,
        call_text(case.call),
        tuple(_graph_lines(case)),
        best.finding.reason,
        (first.size, best.draft.size),
        tuple(found.needs),
        tuple(found.search.spared),
        best.draft.private_count,
        found.search.trials,
        tuple(_remarks(found, is_confirmed=is_confirmed)),
    )


def _graph_lines(case: Case) -> Iterator[str]:
    if case.call.graph:
        with suppress(GoldenError):  # it has an op that no script may name
            for lines in definitions(case.call.graph, Literals("")):
                yield from lines


def _remarks(found: Shrinking, *, is_confirmed: bool) -> Iterator[str]:
    search = found.search
    if not found.has_answer:
        yield "It holds no right answer, since no oracle has one. Judge it with `golden check`, and not with a replay."
    elif isinstance(found.oracle, Recorded):
        yield f"Its expected result comes from {found.oracle.words}."
        yield "So its values stay, and only layouts, gradients, and rows that the op treats one by one could go."
        if found.is_disputed:
            yield "An oracle passes this stack, so the recording may be the wrong side. Check before you keep the file."
    else:
        yield f"Its right answer comes from {found.oracle.words}."
    if not found.is_finished:
        yield "The time ran out, so it may shrink further and need more than is listed. --time-limit gives more."
    elif search.best is found.first:
        yield "It could not be made simpler: every edit passed, failed in another way, or had no right answer."
    if not is_confirmed:
        yield "It did not fail when it was replayed in a new process, so it rests on chance or on earlier calls."
