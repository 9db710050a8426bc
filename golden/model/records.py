"""What a recording holds. These records are also its JSON, so a change here is a change of format."""

import math
from collections.abc import Iterator
from enum import Enum
from functools import lru_cache
from typing import Any, Literal, Union

import msgspec
from msgspec import Struct

from golden.model.labels import Label
from golden.model.sketches import Sketch

FORMAT_VERSION = 2
_TORCH_LIBRARIES = ("aten", "prims", "npu")
INTERRUPTED = "it was interrupted"  # starts `Header.incomplete`
ORACLES = "the oracles of golden check"  # the hardware of an expected side that no kernel made
IN_BACKWARD = "in backward: "  # starts the message of an exception or error from a backward pass


class ErrorKind(Enum):
    """The errors that never count as an exception that an op should raise. In a file, each starts its reason."""

    MISSING_KERNEL = "not implemented here"
    OUT_OF_MEMORY = "out of memory"
    DEVICE = "device error"

    def reason(self, detail: str) -> str:
        return f"{self.value}: {detail}"


class Record(Struct, frozen=True, omit_defaults=True, gc=False):
    pass


class Ref(Record, frozen=True, tag="tensor"):
    """Stands for `Call.tensors[index]` among arguments, and for the output `out.<index>` in a return value."""

    index: int


class Symbol(Record, frozen=True, tag="symbol"):
    """A value that JSON lacks and a name identifies: a dtype, a device, a generator, NaN."""

    kind: str
    name: str = ""


class Group(Record, frozen=True, tag="group"):
    """A value made of others: a tuple, list, slice, dict, complex number or nested tensor."""

    kind: str
    items: "tuple[Value, ...]" = ()


Value = Union[None, bool, int, float, str, Ref, Symbol, Group]  # noqa: UP007 (mypy needs Union in a recursive alias)


def tensors_in(value: Value) -> Iterator[int]:
    """The index of each tensor that a value refers to."""
    if isinstance(value, Ref):
        yield value.index
    elif isinstance(value, Group):
        for item in value.items:
            yield from tensors_in(item)


class Recipe(Record, frozen=True):
    """Seeded values that every version and platform generates alike. See `golden.model.recipes`."""

    kind: Literal["uniform", "bell", "distinct", "rising", "shuffled"]
    seed: int
    low: float
    high: float
    specials: tuple[str, ...] = ()  # numbers as text, since JSON lacks NaN. They take the place of some values:
    every: int = 1  # one in so many, counted back from the last
    place: Literal["spread", "above", "diagonal"] = "spread"  # or else those above or on the diagonal
    matrix: tuple[int, ...] = ()  # of each matrix of so many rows and columns


class Tensor(Record, frozen=True):
    """A tensor's geometry and its values: a digest, one repeated `fill`, or neither where no value matters."""

    dtype: str
    shape: tuple[int, ...]
    digest: str | None = None  # of the elements in stored order, see `golden.model.geometry`
    fill: str | None = None  # the bytes of one element, in hex
    strides: tuple[int, ...] | None = None  # None is contiguous
    offset: int = 0  # bytes past a 64-byte boundary, which tensors of one `storage` share
    storage: int | None = None  # the same number marks arguments that overlap in memory
    lead: int = 0  # bytes of an argument's storage before it, see `golden.model.surroundings`
    trail: int = 0  # and after it
    untouched: tuple[tuple[int, int], ...] = ()  # runs of elements that an indexed write leaves, stored as zeros
    device: str = "cpu"
    grad: Literal["leaf", "inner"] | None = None  # set where the tensor requires a gradient
    conj: bool = False
    neg: bool = False
    npu_format: int | None = None  # asked for
    actual_format: int | None = None  # given by the device
    names: tuple[str | None, ...] | None = None
    recipe: Recipe | None = None
    kept: bool = True  # False where the file has the digest and not the bytes
    sample: "Tensor | None" = None  # of an output that is not kept, at `golden.model.recipes.sample_positions`

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def contents(self) -> tuple[object, ...]:
        """Equal for two tensors of one layout exactly when they hold the same bits."""
        return self.dtype, self.shape, self.digest, self.fill

    @property
    def blank(self) -> bool:
        """A large argument of a view op, or such a view: only its geometry is recorded."""
        return self.digest is None and self.fill is None and self.size > 0


class Modes(Record, frozen=True):
    """The state around a call that affects its result."""

    grad: bool = True
    inference: bool = False
    threads: int = 1
    default_dtype: str = "float32"
    default_device: str | None = None
    autocast: dict[str, str] = {}  # device kind to dtype
    flags: dict[str, bool | int | str] = {}  # only those that the program moved off their defaults


class Backward(Record, frozen=True):
    """One backward pass through a call. A suite leaves it empty, and the engine fills it in."""

    cotangents: dict[Label, Tensor] = {}
    wanted: tuple[int, ...] = ()  # indices into `Call.tensors`
    modes: Modes | None = None  # None where they are the call's
    lag: int = 0  # how many later cases of its program had begun when the pass reached the call
    layout: str = ""  # that a suite asks for, until the cotangents are filled in
    specials: tuple[str, ...] = ()  # the same for a few values in each, as in `Recipe`


class Node(Record, frozen=True):
    """One call in a graph. A `Ref` among its arguments names one of the graph's values, see `golden.model.graphs`."""

    op: str
    args: tuple[Value, ...] = ()
    kwargs: dict[str, Value] = {}
    grad: bool | None = None  # None where it is as round the graph
    autocast: dict[str, str] | None = None  # the same; else all that is on, as in `Modes`
    graphs: "tuple[Graph, ...]" = ()  # the parts of a custom function or of a condition
    source: str = ""  # file:line


class Input(Record, frozen=True):
    """An input of a graph. One that is a number is always symbolic."""

    symbolic: tuple[int, ...] = ()  # the dimensions of a tensor whose sizes the compiler is not told


class Graph(Record, frozen=True):
    inputs: tuple[Input, ...] = ()
    nodes: tuple[Node, ...] = ()
    outputs: tuple[Value, ...] = ()


class Compiler(Record, frozen=True):
    """How a program had a graph compiled."""

    backend: str = "inductor"
    options: dict[str, bool | int | float] = {}
    omitted: tuple[str, ...] = ()  # the names of options that a file may not hold
    rewritten: bool = False  # whether the backend was given other nodes or settings than are stored


class Call(Record, frozen=True):
    op: str
    args: tuple[Value, ...] = ()
    kwargs: dict[str, Value] = {}
    tensors: tuple[Tensor, ...] = ()
    modes: Modes = Modes()
    backward: tuple[Backward, ...] = ()
    random: bool = False
    stand_in: "Call | None" = None  # the earlier call whose fingerprint this random call shares
    raises: bool | None = None  # what a suite expects; None is either
    draws: int | None = None  # set where a random case states its own number
    sampled: bool = False  # whether a huge output is stored as its digest and a sample
    sample_size: int | None = None  # set where such a case states its own
    referenced: bool = True  # False where a suite leaves float64 to a replay that finds other bits
    seeded: bool = False  # whether its inputs stand for a program's, so that every element of a sample's tensor counts
    source: str = ""  # file:line
    code: str = ""
    module: str = ""
    step: int = 0  # of its program, as `--steps` counts them
    rounds_like: str = ""  # for a user's op: the op of torch whose rounding it shares
    graph: Graph | None = None  # what runs in place of the op, with `args` as its inputs
    compiler: Compiler = Compiler()  # of that graph

    @property
    def name(self) -> str:
        """The op without its namespace or overload: `exp_` for `torch.Tensor.exp_`. A user's op keeps its own."""
        return _name_of(self.op)

    @property
    def is_torch_op(self) -> bool:
        """Whether it is an op of torch or torch_npu, and not a user's function or an op of another library."""
        return self.op.startswith("torch.") and "." not in self.name

    def values(self) -> Iterator[Value]:
        """Its arguments, by position and then by keyword."""
        yield from self.args
        yield from self.kwargs.values()

    def all_tensors(self) -> Iterator[Tensor]:
        yield from self.tensors
        for backward in self.backward:
            yield from backward.cotangents.values()
        if self.stand_in:
            yield from self.stand_in.all_tensors()


@lru_cache(maxsize=8192)
def _name_of(op: str) -> str:
    match op.split("."):
        case ["torch", "ops", library, name, *_]:
            return name if library in _TORCH_LIBRARIES else f"{library}.{name}"
        case ["torch", *_, name]:
            return name
    return op


class Raised(Record, frozen=True):
    type: str
    message: str

    @property
    def in_backward(self) -> bool:
        return self.message.startswith(IN_BACKWARD)


class Reference(Record, frozen=True):
    """The float64 result for one label, from which `golden.judge.numerics.tolerance` derives what may differ."""

    value: Tensor
    sensitivity: Tensor  # how far each value moves per unit of relative change in the inputs
    slack: Tensor | None = None  # a further error of each value, which the roundings inside the op explain

    def all_tensors(self) -> Iterator[Tensor]:
        yield from filter(None, (self.value, self.sensitivity, self.slack))


class Share(Record, frozen=True):
    """Where an output lies in the memory of an argument."""

    argument: int  # an index into `Call.tensors`
    offset: int = 0  # bytes from that tensor's first element to its own


class Spoiler(str, Enum):
    """How a call's tensor can lose its values after the call has returned."""

    BACKWARD = "backward"  # a backward pass wrote to it
    COTANGENT = "cotangent"  # a backward pass wrote to its cotangent
    NEXT_CALL = "next call"  # a second call returned the same memory


class Outcome(Record, frozen=True):
    """What a call did. An argument is among its tensors only where the call changed it."""

    returned: Value = None
    tensors: dict[Label, Tensor] = {}
    raised: Raised | None = None
    error: str | None = None  # a crash, a hang, or a device, memory or missing-kernel error
    skipped: str | None = None
    stable: bool | None = None  # whether it agrees with itself; None where it ran once
    reruns: "tuple[Outcome, ...]" = ()  # further runs that gave other bits
    references: dict[Label, Reference] = {}
    furthest: dict[Label, float] = {}  # see `golden_replay.reference.whole`
    sketches: dict[Label, Sketch] = {}  # of a seeded call's sampled results, see the same module
    expected: dict[Label, Tensor] = {}  # what a user's reference function gives, rounded to each result's dtype
    fingerprint: str | None = None  # the digest of a blob
    broken: tuple[str, ...] = ()  # exact rules that this run of a random call broke
    notes: tuple[str, ...] = ()
    environment: str = ""  # a key of `Header.environments`
    micros: int = 0
    shares: dict[Label, Share] | None = None  # None where that is unknown, as in format 1
    stray_writes: tuple[int, ...] = ()  # the arguments beside whose elements it wrote
    stray_pattern: int = 0  # which of the patterns round them showed that, see `golden.model.surroundings`
    overlaps: dict[Label, int] = {}  # an output outside the arguments' memory, and another that has some of its own
    spoiled: dict[Label, tuple[Spoiler, ...]] | None = None  # None is nothing for a torch op, and else unknown
    backend: str = ""  # that ran a graph, where it is not the one that the call names

    def has_bits_of(self, other: "Outcome") -> bool:
        """Whether the two have the same tensors, bit for bit."""
        if self.tensors == other.tensors:
            return True
        return self.tensors.keys() == other.tensors.keys() and all(
            tensor.contents == other.tensors[label].contents for label, tensor in self.tensors.items()
        )

    @property
    def error_kind(self) -> ErrorKind | None:
        """That of its error, or of the error for which it was skipped."""
        reason = self.error or self.skipped or ""
        return next((kind for kind in ErrorKind if reason.startswith(kind.value)), None)

    def all_tensors(self) -> Iterator[Tensor]:
        yield from (tensor.sample or tensor for tensor in self.tensors.values())
        yield from self.expected.values()
        for reference in self.references.values():
            yield from reference.all_tensors()
        for rerun in self.reruns:
            yield from rerun.all_tensors()


class Case(Record, frozen=True):
    id: str
    call: Call
    outcome: Outcome = Outcome()

    def blobs(self) -> Iterator[tuple[str, str]]:
        """The digest and dtype of each blob that a file holding this case needs."""
        for tensor in (*self.call.all_tensors(), *self.outcome.all_tensors()):
            if tensor.digest and tensor.kept:
                yield tensor.digest, tensor.dtype
        if self.outcome.fingerprint:
            yield self.outcome.fingerprint, "uint8"


class Environment(Record, frozen=True):
    device: str  # the kind: cpu, cuda, npu
    hardware: str  # equal where bits should hold: the chip model, or a CPU's model and vector level
    facts: dict[str, str] = {}  # versions, threads and flags

    @property
    def is_oracle(self) -> bool:
        """Whether its outcomes are what a device should give, and not what one gave."""
        return self.hardware == ORACLES


class Origin(Record, frozen=True):
    """What a replay's result was made from."""

    digest: str
    name: str
    selection: str | None = None
    shard: tuple[int, int] | None = None


class Way(str, Enum):
    """How a program's tensors are kept."""

    WHOLE = "whole"
    SEEDED = "seeded"  # as recipes that follow the real inputs
    LIGHT = "light"  # as sketches


class Delta(Record, frozen=True):
    """The blobs from which a large one is rebuilt. See `golden.store.deltas`."""

    numbers: str  # of the units that differ, rising, in int64
    units: str  # their bytes
    base: str = ""  # gives all the others, which are zeros where there is none

    @property
    def blobs(self) -> list[str]:
        return list(filter(None, (self.numbers, self.units, self.base)))


class Header(Record, frozen=True):
    kind: Literal["program", "suite"]
    title: str = ""
    device: str = "cpu"  # the kind of the main device
    environments: dict[str, Environment] = {}
    incomplete: str | None = None  # why, where the recording stopped early
    status: int = 0  # the program's exit status
    notes: tuple[str, ...] = ()  # what went unrecorded
    repeats: int = 0  # calls of a recorded signature that were left out on purpose
    partial: str | None = None  # the selection or filters that it was recorded with
    members: tuple[str, ...] = ()  # the other processes of the program, each in a file beside this one
    run: str = ""  # the same in every file of a set
    origin: Origin | None = None
    ancestors: tuple[str, ...] = ()  # the digests that this golden had before cases were accepted into it
    random_cases: int = 0  # they share the false-alarm budget
    way: Way = Way.WHOLE
    deltas: dict[str, Delta] = {}  # by the digest of the blob that each gives

    @property
    def filters(self) -> dict[str, Any]:
        """Those that a program was recorded with, under the names of the options."""
        try:
            return msgspec.json.decode(self.partial or "{}", type=dict)
        except (msgspec.DecodeError, RecursionError):  # a suite's selection
            return {}


class Verdict(str, Enum):
    """Worst first, which is the order of reports."""

    ERROR = "error"
    DIFFERENT = "different"
    MISSING = "missing"
    NEW = "new"
    SKIPPED = "skipped"
    EQUIVALENT = "equivalent"
    IDENTICAL = "identical"


def decoder(kind: Any) -> "msgspec.json.Decoder[Any]":
    """Reads the JSON of records that hold labels."""
    return msgspec.json.Decoder(kind, dec_hook=_label)


@lru_cache(maxsize=4096)
def _label(kind: type, text: str) -> Label:
    return Label(text)
