"""A case's arguments and results as arrays, for the checks in `golden.judge.answers.check`."""

from functools import cached_property

import numpy as np
from msgspec import Struct

from golden.judge.numerics.blocks import StoredTensor
from golden.judge.tensor import Side, tolerance_of
from golden.model.labels import FIRST_OUTPUT, Label
from golden.model.records import Call, Ref
from golden.ops.lookup import argument


class Broken(Exception):
    """Names what should hold and does not."""


def require(holds: object, otherwise: str) -> None:
    if not holds:
        raise Broken(otherwise)


class Answer(Struct, dict=True):
    recorded: Side
    replayed: Side

    @property
    def call(self) -> Call:
        return self.replayed.call

    @cached_property
    def input(self) -> np.ndarray:
        first = argument(self.call, "input")
        assert isinstance(first, Ref)
        return StoredTensor(self.replayed.source, self.call.tensors[first.index]).array()

    def old(self, output: int) -> np.ndarray:
        return self.recorded.result(Label.output(output)).array()

    def new(self, output: int) -> np.ndarray:
        return self.replayed.result(Label.output(output)).array()

    def steps(self, label: Label = FIRST_OUTPUT) -> float:
        """The relative rounding that is allowed in this result."""
        tolerance = tolerance_of(self.recorded, self.replayed, label)
        return tolerance.steps * tolerance.eps

    def cotangent(self, label: Label) -> np.ndarray:
        """That of output 0, in the backward pass that gave this gradient."""
        return StoredTensor(
            self.replayed.source, self.call.backward[label.backward_pass].cotangents[FIRST_OUTPUT]
        ).array()

    @property
    def cotangents_differ(self) -> bool:
        old, new = (
            [tensor.contents for backward in run.call.backward for tensor in backward.cotangents.values()]
            for run in (self.recorded, self.replayed)
        )
        return old != new
