"""What a row of the table can say about an op. Every default is right for an op of which nothing is known."""

from collections.abc import Callable
from enum import Enum, auto
from typing import Any

from msgspec import Struct, field

from golden.model.records import Call, Value

# The keywords that torch accepts in place of a row's own name for a parameter.
SPELLINGS = {
    "input": ("self", "A", "tensor", "logits"),
    "dim": ("axis",),
    "training": ("use_input_stats",),
    "num_groups": ("group",),
    "low": ("from", "a"),
    "high": ("to", "b"),
}


class Rounding(Enum):
    EXACT = auto()  # It moves or selects values and computes none. Its gradients can still sum.
    ONCE = auto()  # It is elementwise, and no kernel has cause to round an input or a partial result.
    ELEMENTWISE = auto()  # Each output comes from the inputs at its own position.
    RELATIVE = auto()  # Nothing cancels in its forward pass, so its smallest results are as accurate as its largest.
    GENERAL = auto()


class Sum(Enum):
    """What each element of the result sums over."""

    REDUCED = auto()  # the dimensions that `dim` names
    DIMENSION = auto()  # one whole dimension, which the result keeps
    CHANNEL = auto()  # a whole channel
    SHARED = auto()  # the elements that share one of the second tensor's


class Centre(Enum):
    """The elements from which a normalisation takes their own mean."""

    ROW = auto()  # those in its last dimensions
    CHANNEL = auto()  # those of one channel, throughout the batch
    GROUP = auto()  # those of one item in some channels, or in one unless `num_groups` is given


class Normalised(Enum):
    """What an op of the softmax family returns. All divide by a sum of exponentials along `dim`."""

    PROBABILITIES = auto()
    LOGARITHMS = auto()


class Rows(Enum):
    """The parts of its first argument that an op treats one by one, so that a large call can be split."""

    ELEMENTS = auto()
    ALONG_DIM = auto()
    NORMALIZED_SHAPE = auto()
    TIMES_MATRIX = auto()


class Product(str, Enum):
    """It sums products, on matrix units where there are any. Autocast, TF32 and HF32 apply, by these names."""

    MATMUL = "matmul"
    CONV = "conv"
    RNN = "rnn"


class Unordered(Enum):
    """What an accelerator adds up in the order that its threads arrive, unless it is told to be deterministic.

    Such a kernel can repeat its bits a few times by luck, so no rerun shows that it is stable.
    """

    GRADIENTS = auto()
    RESULTS = auto()  # and gradients


class View(Enum):
    ALWAYS = auto()  # Its results share the memory of its first argument, and their geometry says all about them.
    WITH_VALUES = auto()  # They share it too, but their values are recorded, as they may be read in another way.
    MAYBE = auto()  # torch promises neither a view nor a copy.
    NEVER = auto()  # It exists to make a copy.


class Access(Enum):
    """How it uses the memory of its first argument, where that is not simply to read each element."""

    WHOLE_STORAGE = auto()  # It reaches outside the elements.
    GROWS_STORAGE = auto()  # It reaches outside them, and leaves any new memory unwritten.
    SHAPE_ONLY = auto()
    READS_BY_KEY = auto()  # `x[key]`
    WRITES_BY_KEY = auto()  # `x[key] = value`
    WRITES_BY_INDICES = auto()  # through a sequence of index tensors
    WRITES_BY_INDEX = auto()  # through one index tensor along a dimension
    WRITES_BY_SCATTER = auto()


class Ambiguity(Struct, frozen=True):
    """Outputs that have more than one right value."""

    outputs: tuple[int, ...]
    check: str | None = None  # a key of `judge.answers.check.CHECKS`; None for a workspace, which may hold anything
    signed: dict[int, int] = field(default_factory=dict)  # output to the axis that numbers its vectors


class Sampling(Struct, frozen=True):
    """How a random op is drawn from. Without this it is judged call by call, which is safe for any op."""

    sampler: str  # a function in `golden_replay.sampling.samplers`
    resize: str = "elements"  # a function in `golden_replay.sampling.resize`
    neutral: float | None = None  # the input value that shows every draw, for an op that transforms its input
    # For a reproducer: NumPy source for the values that the sampler counts, or None where that would be long.
    units: str | None = "draws"
    shifts: bool = False  # whether a dropout moves every value, so that none is zero or merely scaled


class Dropout(Struct, frozen=True):
    """The parameter that switches the dropout inside an op, and the value that turns it off."""

    parameter: str
    off: float = 0.0


class When:
    """Fields that take other values in the calls that meet a condition."""

    def __init__(self, holds: "Callable[[Arguments], bool]", **changes: Any) -> None:
        self.holds, self.changes = holds, changes


class OpSpec(Struct, frozen=True):
    names: str = ""  # as in aten, parted by spaces; `|` joins aliases, and `*` stands for a family of kernels
    parameters: str = ""  # the leading ones by position, as far as golden reads them
    when: When | None = None

    # Arithmetic
    rounding: Rounding = Rounding.GENERAL
    sums: Sum | None = None
    rows: Rows | None = None
    centre: Centre | None = None
    normalised: Normalised | None = None
    product: Product | None = None
    unordered: Unordered | None = None
    # Its gradient is a smooth function of results that the forward pass has rounded. This is not for an op that finds
    # its elements by comparing with a saved result, such as amax, since any move would break the comparison.
    saves_results: bool = False
    saves_logarithms: bool = False  # Those results are log-probabilities, although it is not of the softmax family.
    recurrent: bool = False  # It rounds a state at every step and layer.
    iterative: bool = False  # An accelerator's solver iterates until its error is a few roundings.
    splits_products: bool = False  # CUDA builds each of its float32 products from three in TF32.
    attends: bool = False  # A fused backward pass gives each position an error that float64 may not show there.
    widens_last_step: bool = False  # Autocast leaves the rest of it in the input's dtype.
    cancels_input: bool = False  # Its formula cancels among numbers as large as its input, however small the result.
    gates: bool = False  # Its gradient takes a sigmoid from 1, and multiplies what is left by another input.
    basic: bool = False  # It takes a few additions, products and quotients, which no correct kernel biases by much.
    compares_targets: bool = False  # It tests targets of 1 and -1 for equality.
    narrow_gradients: tuple[int, ...] = ()  # the tensors whose gradients torch's 16-bit kernels sum in their own dtype
    eliminates: bool = False  # It works through a matrix row by row, and each row adds to the error of the rest.
    interpolates: bool = False  # It works out positions in float32, whose steps grow with the size of the image.
    cubic: bool = False  # Its weights are cubics whose terms cancel, so a small one is no more exact than a large.
    rounds_then_chooses: bool = False  # It takes a whole number or a bin from a value that it has rounded.
    rounds_bounds: bool = False  # It clamps its input to bounds that it has rounded, so only its slope jumps.
    rounds_by_range: bool = False  # That value is a place within a range, so a small one is no more exact than a large.
    reflects: bool = False  # Below zero it divides by the sine of a rounded angle, so it has a pole at each turn.
    lost_steps: int = 0  # of float32, which its recurrence may cost
    exponentiates: bool = False  # It raises a base to an exponent that it has worked out in its own dtype.
    repeats_terms: bool = False  # A running sum in it takes one term many times, so that it always rounds the same way.
    selects: bool = False  # It gives one of its arguments, and among equal ones any may get the gradient.
    follows_dtype: bool = False  # Its answer rests on its dtype's bits or limits, so float64 answers another question.
    eps_parameter: str = ""  # It defaults to the step of the dtype that the op computes in.
    defines_gradient: bool = False  # Its gradient is by design not the derivative in each element alone.

    # Answers
    ambiguity: Ambiguity | None = None
    pooled_dims: int = 0

    # Memory
    view: View | None = None
    access: Access | None = None
    writes: str = ""  # parameters, besides `out=` and the first one of an in-place form; `*` is all of them
    fixes_layout: bool = False  # It promises the strides of its result, even without `memory_format`.
    overwrites: bool = False  # Its in-place form writes all of its first argument, and reads none of it.
    uninitialised: bool = False  # It returns memory that it has not written.

    # Draws
    sampling: Sampling | None = None
    dropout: Dropout | None = None

    # Devices
    on_host: bool = False  # It works on host memory, whatever the main device.
    host_outputs: tuple[int, ...] = ()  # It returns these on the CPU.
    host_parameter: str = ""  # torch wants this argument on the CPU.


ARITHMETIC = ("rounding", "product", "unordered", "saves_results", "recurrent", "iterative", "splits_products")


class Arguments:
    """A call's arguments by the names in its row, whether they were given by position or by keyword."""

    def __init__(self, call: Call, spec: OpSpec) -> None:
        self.call, self._parameters = call, spec.parameters.split() or ["input"]

    def position(self, name: str) -> int | None:
        """None unless this call gives it by position."""
        given = self._parameters[: len(self.call.args)]
        return given.index(name) if name in given else None

    def get(self, name: str, default: Value = None) -> Value:
        if (position := self.position(name)) is not None:
            return self.call.args[position]
        keywords = (keyword for keyword in (name, *SPELLINGS.get(name, ())) if keyword in self.call.kwargs)
        return self.call.kwargs.get(next(keywords, name), default)
