"""A recording as a test file, with one test for each case."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from typing import Any

import pytest

from golden.api import require_torch
from golden.api.judging import judging_from
from golden.api.replay import replaying, scratch_staging
from golden.errors import GoldenError
from golden.judge.result import Result
from golden.judge.rules.suggest import PASTE_TITLE
from golden.model.records import Origin, Verdict
from golden.options import DEFAULT_CHIP, Setup, checked_options
from golden.report.formats.sections import rules_to_paste
from golden.report.formats.terminal import case_lines
from golden.report.model import Report
from golden.store.reader import Recording
from golden.store.recording_set import RecordingSet
from golden.support.wording import printable

# Cases are replayed ahead of their tests, in runs short enough that -x and xdist waste little. Each run reads
# the journals from their start, so they lengthen as they go.
_AHEAD_CASES = 1000
_AHEAD_MICROS = 500_000


def replay_options(config: pytest.Config) -> dict[str, Any]:
    return {
        "device": config.getoption("golden_device"),
        "policy": config.getoption("golden_policy"),
        "imports": config.getoption("golden_import"),
        "emulated_chip": DEFAULT_CHIP if config.getoption("golden_emulate_npu") else None,
    }


class GoldenFile(pytest.File):
    def collect(self) -> Iterator["GoldenCase"]:
        try:
            with RecordingSet(self.path) as recordings:
                members = {member: recording.ids for member, recording in recordings.items()}
        except GoldenError as error:
            raise self.CollectError(str(error)) from None
        for member, ids in members.items():
            for position, case_id in enumerate(ids):
                name = printable(f"{member}/{case_id}" if member else case_id).replace("::", ":")
                yield GoldenCase.from_parent(self, name=name, member=member, position=position)

    def setup(self) -> None:
        self._stack = ExitStack()
        self._goldens = self._stack.enter_context(RecordingSet(self.path))
        self._runs: dict[str, Callable[[Sequence[int]], Report]] = {}
        self._results: dict[GoldenCase, tuple[Result, list[str]]] = {}
        self._items = [item for item in self.session.items if isinstance(item, GoldenCase) and item.parent is self]
        self._order = {item: index for index, item in enumerate(self._items)}

    def teardown(self) -> None:
        self._stack.close()

    def result(self, item: "GoldenCase") -> tuple[Result, list[str]]:
        """The item's result, and what fails it whatever its verdict is."""
        if item not in self._results:
            golden, start = self._goldens[item.member], self._order[item]
            ahead, micros, growth = [item], 0, 1 + len(self._results) // _AHEAD_CASES
            for other in self._items[start + 1 : start + _AHEAD_CASES * growth]:
                micros += golden.micros[ahead[-1].position]
                if other.member != item.member or other in self._results or micros > _AHEAD_MICROS * growth:
                    break
                ahead.append(other)
            report = self._replayer(item.member, golden)([other.position for other in ahead])
            self._results |= {
                other: (result, report.problems) for other, result in zip(ahead, report.results, strict=True)
            }
        return self._results[item]

    @cached_property
    def compares_any_case(self) -> bool:
        """Whether any of the selected cases is not skipped. A file of skips alone would otherwise pass."""
        return any(self.result(item)[0].verdict is not Verdict.SKIPPED for item in self._items)

    def _replayer(self, member: str, golden: Recording) -> Callable[[Sequence[int]], Report]:
        if member not in self._runs:
            require_torch()
            options = replay_options(self.config)
            judging = judging_from(policy=options.pop("policy"))
            setup = checked_options(Setup, **options)
            staging = self._stack.enter_context(scratch_staging())
            origin = Origin(golden.digest, golden.path.name)
            self._runs[member] = self._stack.enter_context(
                replaying(golden, staging, origin, setup, judging, name="the replay", once=False)
            )
        return self._runs[member]


class GoldenCase(pytest.Item):
    def __init__(self, *, member: str, position: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.member, self.position = member, position

    def runtest(self) -> None:
        assert isinstance(self.parent, GoldenFile)
        try:
            result, problems = self.parent.result(self)
            if result.verdict is Verdict.SKIPPED and not self.parent.compares_any_case:
                problems = [*problems, "No case was compared: every one was skipped. Record or select others."]
        except GoldenError as error:
            pytest.exit(f"golden: {error}", returncode=2)  # every other case would say the same
        if result.failed or problems:
            rules = rules_to_paste([result]) if result.failed else []
            advice = [f"{PASTE_TITLE}:", *rules] if rules else []
            pytest.fail(printable("\n".join([*case_lines(result), *advice, *problems])), pytrace=False)
        if result.excuse:
            pytest.xfail(printable(result.excuse))
        if result.verdict is Verdict.SKIPPED:
            pytest.skip(printable(result.reason))

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, self.name
