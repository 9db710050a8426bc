"""A program's modules as a tree, with the counts of the cases in and under each."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import groupby

from msgspec import Struct, field

from golden.judge.result import Result
from golden.model.records import Verdict
from golden.support.wording import one_line

_DEEPEST = 32
_MOST_RUNS = 2  # of steps that are written out


class Tally(Struct):
    cases: int = 0
    failed: int = 0

    def add(self, other: "Tally") -> None:
        self.cases += other.cases
        self.failed += other.failed


class Module(Struct):
    path: str = ""  # empty for the calls outside any module
    name: str = ""
    depth: int = 0
    forward: Tally = field(default_factory=Tally)
    backward: Tally = field(default_factory=Tally)
    steps: set[int] = field(default_factory=set)
    failed_steps: set[int] = field(default_factory=set)
    inner: dict[str, "Module"] = field(default_factory=dict)

    def count(self, result: Result) -> None:
        fails_backward = result.fails_backward
        self.forward.add(Tally(1, result.fails_forward))
        self.backward.add(Tally(result.has_backward or fails_backward, fails_backward))
        if result.step is not None:
            (self.failed_steps if result.failed else self.steps).add(result.step)

    def add(self, other: "Module") -> None:
        self.forward.add(other.forward)
        self.backward.add(other.backward)
        self.steps |= other.steps
        self.failed_steps |= other.failed_steps

    def walk(self) -> Iterator["Module"]:
        for module in self.inner.values():
            yield module
            yield from module.walk()

    @property
    def steps_text(self) -> str:
        """The steps in which it failed, or else all in which it ran, as a few ranges."""
        numbered = enumerate(sorted(self.failed_steps or self.steps))
        runs = [[step for _, step in run] for _, run in groupby(numbered, lambda pair: pair[1] - pair[0])]
        texts = [f"{run[0]}–{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs]
        return ", ".join(texts if len(texts) <= _MOST_RUNS else [texts[0], "…", texts[-1]])


def module_tree(results: Iterable[Result]) -> list[Module]:
    """Each module before those inside it, and else in the order that they first ran. Allowed skips do not count."""
    by_path: defaultdict[str, Module] = defaultdict(Module)  # each with only its own cases
    for result in results:
        if result.failed or result.verdict is not Verdict.SKIPPED:
            by_path[result.module].count(result)
    root = Module()
    for path, own in by_path.items():
        module, names = root, one_line(path).split(".", _DEEPEST)
        for depth, name in enumerate(names):
            module = module.inner.setdefault(name, Module(".".join(names[: depth + 1]), name, depth))
            module.add(own)
    return list(root.walk())
