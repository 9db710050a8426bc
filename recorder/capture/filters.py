"""Which of a program's calls are recorded."""

from collections import Counter
from collections.abc import Sequence
from fnmatch import fnmatchcase

import msgspec
import torch

from golden.model.records import Value
from golden.options import Filters
from golden.support.selection import op_matches


class CallFilter:
    def __init__(self, filters: Filters) -> None:
        self.paused = filters.paused
        self.step = 0
        self._filters = filters
        self._steps_by_hand = False
        self._ops: dict[str, bool] = {}
        self._signatures: Counter[bytes] = Counter()

    def count_optimizer_step(self) -> None:
        if not self._steps_by_hand:
            self.step += 1

    def count_step_by_hand(self) -> None:
        """Count a call of `golden.step`. From the first one on, the optimizer's steps no longer count."""
        if not self._steps_by_hand:
            self._steps_by_hand, self.step = True, 0
        self.step += 1

    def is_open(self) -> bool:
        steps = self._filters.steps
        return not self.paused and (not steps or any(first <= self.step <= last for first, last in steps))

    def admits_op(self, op: str) -> bool:
        if op not in self._ops:
            wanted = not self._filters.ops or any(op_matches(op, pattern) for pattern in self._filters.ops)
            self._ops[op] = wanted and not any(op_matches(op, pattern) for pattern in self._filters.skip_ops)
        return self._ops[op]

    def admits_module(self, path: str) -> bool:
        """Whether a pattern matches a run of whole names in the path, so that it takes in the modules inside."""
        patterns = self._filters.modules
        return not patterns or any(fnmatchcase(f".{path}.", f"*.{pattern}.*") for pattern in patterns)

    def admits_signature(self, op: str, values: tuple[Value, ...], tensors: Sequence[torch.Tensor]) -> bool:
        if self._filters.max_per_signature is None:
            return True
        layouts = [
            (str(tensor.dtype), tuple(tensor.shape), tensor.stride(), tensor.requires_grad) for tensor in tensors
        ]
        # Floats such as a learning rate change at every step without making another kind of call.
        key = msgspec.json.encode((op, [0.0 if type(value) is float else value for value in values], layouts))
        self._signatures[key] += 1
        return self._signatures[key] <= self._filters.max_per_signature
