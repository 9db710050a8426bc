"""Which of a program's calls are recorded."""

from collections.abc import Callable
from fnmatch import fnmatchcase

from golden.model.records import Call
from golden.options import Filters
from golden.support.selection import op_matches


class CallFilter:
    def __init__(self, filters: Filters) -> None:
        self.paused = filters.paused
        self.step = 0
        self.on_step: Callable[[], object] = lambda: None
        self.module_calls = 0  # of the module whose calls are the steps
        self._filters = filters
        self._steps_by_hand = False
        self._ops: dict[str, bool] = {}

    def count_optimizer_step(self) -> None:
        if not self._steps_by_hand and not self._filters.step_module:
            self._go_to(self.step + 1)

    def count_step_by_hand(self) -> None:
        """Count a call of `golden.step`. From the first one on, the optimizer's steps no longer count."""
        if not self._filters.step_module:
            step, self._steps_by_hand = self.step if self._steps_by_hand else 0, True
            self._go_to(step + 1)

    def count_module_call(self, path: str) -> bool:
        """Begin a step, if this is the module whose calls are the steps. What follows a call belongs to its step."""
        if is_named := fnmatchcase(f".{path}", f"*.{self._filters.step_module}"):
            self._go_to(self.module_calls)
            self.module_calls += 1
        return is_named

    def _go_to(self, step: int) -> None:
        self.step = step
        self.on_step()

    def is_open(self) -> bool:
        steps = self._filters.steps
        return not self.paused and (not steps or any(first <= self.step <= last for first, last in steps))

    def is_past_last_step(self) -> bool:
        return bool(self._filters.steps) and all(last < self.step for _, last in self._filters.steps)

    def admits_op(self, op: str) -> bool:
        if op not in self._ops:
            wanted = not self._filters.ops or _is_among(op, self._filters.ops)
            self._ops[op] = wanted and not _is_among(op, self._filters.skip_ops)
        return self._ops[op]

    def admits_module(self, path: str) -> bool:
        """Whether a pattern matches a run of whole names in the path, so that it takes in the modules inside."""
        patterns = self._filters.modules
        return not patterns or any(fnmatchcase(f".{path}.", f"*.{pattern}.*") for pattern in patterns)


def _is_among(op: str, patterns: tuple[str, ...]) -> bool:
    """Match its short name too, so that `tanh` takes in `torch.ops.aten.tanh.default`."""
    return any(op_matches(name, pattern) for name in (op, Call(op).name) for pattern in patterns)
