"""What a light recording holds: all that a program did, in order, with a sketch for each tensor."""

from enum import IntEnum
from typing import Generic, TypeVar

from msgspec import Struct

from golden.model.records import Call
from golden.model.sketches import Count, Sketch

S = TypeVar("S")  # a sketch, or in a file its number
PICKED = "picked"  # among the outputs of a choice: the scores of what it chose


class Kind(IntEnum):
    OP = 0
    ENTER = 1  # a module is called, and this has its inputs and weights
    LEAVE = 2  # it returns, or its gradients are complete
    UPDATE = 3  # an optimizer's step, from the weights and their gradients to the new weights


class Role(IntEnum):
    """Where a tensor comes from."""

    MADE = 0  # from inside the module that is running
    UNSEEN = 1  # from no recorded call
    KEPT = 2  # from before that module was called, like a cache
    WEIGHT = 3  # a parameter or a buffer. Among gradients, that of one.


class Slot(Struct, Generic[S], array_like=True, gc=False):
    sketch: S
    shape: tuple[Count, ...]
    role: Role = Role.MADE


class Draw(Struct, frozen=True, array_like=True, gc=False):
    """The generator that a call drew from, as it was before."""

    seed: str
    state: str  # a digest


class Event(Struct, Generic[S], array_like=True, gc=False):
    """In a backward pass the inputs are cotangents, and the outputs are gradients under the labels of the inputs."""

    kind: Kind
    op: str  # of a module or an optimizer, its class
    place: str  # the middle of its id. For a module, its path.
    number: Count  # the end of its id
    caller: str  # the path of the module that it ran in
    outer_call: Count  # which call of the outermost module it is part of, in this step
    source: str
    code: str
    inputs: dict[str, Slot[S]]
    outputs: dict[str, Slot[S]]
    is_backward: bool = False
    rounds_to: str = ""  # the narrower dtype that an op casts to, or that autocast gives a module
    draw: Draw | None = None
    is_opaque: bool = False  # nothing inside it was seen, as in a compiled module

    def sequel(self, *, is_backward: bool = False) -> "Event[S]":
        """A later event of the same call, as yet without tensors."""
        kind = Kind.LEAVE if self.kind is Kind.ENTER else self.kind
        call = self.op, self.place, self.number, self.caller, self.outer_call, self.source, self.code
        return Event(kind, *call, {}, {}, is_backward)

    @property
    def name(self) -> str:
        return Call(self.op).name if self.kind is Kind.OP else "optimizer" if self.kind is Kind.UPDATE else "module"

    @property
    def id(self) -> str:
        return f"{self.name}/{self.place}/{self.number}"

    @property
    def module(self) -> str:
        """The path of the innermost module that it is part of."""
        return self.caller if self.kind is Kind.OP else self.place


Sketched = Event[Sketch]


def is_inner(label: str) -> bool:
    """Whether a module's slot is a weight or a buffer of another module inside it."""
    return label.startswith(".") and "." in label[1:]
