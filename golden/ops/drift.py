"""How an op treats a small difference between two runs, and what a light recording needs to know of it."""

import re
from enum import Flag, auto
from functools import lru_cache

from msgspec import Struct

from golden.model.records import Call
from golden.ops.allowlist import is_collective
from golden.ops.lookup import is_in_place, row_of
from golden.ops.spec import Access, Rounding, Sum, View
from golden.ops.unrecorded import COMPILE_OP


class Trait(Flag):
    NONE = 0
    KINKS = auto()  # Its gradient jumps where an input crosses a threshold.
    JUMPS = auto()  # So does its result.
    AMPLIFIES = auto()  # Its relative error follows the absolute error of its input, or it divides by a difference.
    CHOOSES = auto()  # It returns the positions of the best scores, or draws them.
    PICKS_ONE = auto()  # It is how a program chooses a token.
    LITERAL = auto()  # It brings the program's data into torch.
    RECEIVES = auto()  # Its result comes from other processes.
    DIVIDES = auto()  # Its result jumps where a divisor is near zero.
    SUMS_NARROWLY = auto()  # torch's 16-bit kernels add up its weights' gradients in their own dtype.
    MULTIPLIES = auto()  # It runs on matrix units, which may round its inputs.


_NAMES = {
    Trait.KINKS: """
        *relu* hard* softshrink threshold selu clamp* clip abs absolute max min amax amin aminmax maximum minimum fmax
        fmin *max_pool* *median cummax cummin sort topk l1_loss *margin*_loss hinge_embedding_loss grid_sample*
        embedding_bag
        """,
    Trait.JUMPS: """
        sign sgn heaviside floor ceil trunc fix frac hardshrink threshold *quantize* *_quant* bucketize searchsorted
        eq ne lt le gt ge less* greater* bool byte char short int long
        """,
    Trait.AMPLIFIES: "exp exp2 expm1 sin cos tan log log2 log10 *_loss *cross_entropy* kl_div",
    Trait.CHOOSES: "argmax argmin max min topk sort argsort kthvalue multinomial",
    Trait.PICKS_ONE: "argmax argmin max multinomial",
    Trait.DIVIDES: "div divide true_divide truediv itruediv addcdiv",
    Trait.SUMS_NARROWLY: "embedding",
    Trait.LITERAL: "tensor as_tensor asarray new_tensor",
}
_PATTERNS = {trait: re.compile("|".join(names.split()).replace("*", ".*")) for trait, names in _NAMES.items()}


@lru_cache(maxsize=8192)
def traits_of(op: str) -> Trait:
    call, row = Call(op), row_of(op)
    if is_collective(op):
        return Trait.RECEIVES
    if op == COMPILE_OP:  # a graph may hold any op
        return Trait.KINKS | Trait.AMPLIFIES | Trait.MULTIPLIES
    name = call.name.removeprefix("_foreach_").strip("_") if call.is_torch_op else ""
    by_row = {
        Trait.JUMPS: row.rounds_then_chooses,
        Trait.AMPLIFIES: row.normalised or row.attends or row.recurrent or row.eliminates,
        Trait.MULTIPLIES: row.product,
        Trait.SUMS_NARROWLY: any(row.narrow_gradients),
    }
    found = Trait.NONE
    for trait in Trait:
        if by_row.get(trait) or (trait in _PATTERNS and _PATTERNS[trait].fullmatch(name)):
            found |= trait
    return found


class Handling(Struct, frozen=True):
    """What holds for every call of an op, so that recording one needs no look at its arguments."""

    name: str
    is_notable: bool  # It has a trait.
    only_kinks: bool  # So it matters only to a backward pass.
    chooses: bool
    receives: bool
    is_waited_for: bool  # It is a collective whose result comes through another op, which `waits`.
    waits: bool
    is_view: bool  # It computes nothing.
    may_be_view: bool
    may_cast: bool
    may_draw: bool
    allocates: bool  # It returns memory that it has not written.
    reads_first: bool  # Its result depends on the values of its first argument.
    writes_all: bool
    is_foreign: bool  # It is not torch's, so it may write any argument but a weight.
    writes: tuple[str, ...]  # the labels of the arguments that it may write: positions and keywords


@lru_cache(maxsize=8192)
def handling_of(op: str) -> Handling:
    call, row, traits = Call(op), row_of(op), traits_of(op)
    in_place = is_in_place(call) and row.view is not View.ALWAYS
    # Batch norm's statistics change without their version counters.
    named = (row.writes or (row.when.changes.get("writes", "") if row.when and row.sums is Sum.CHANNEL else "")).split()
    parameters = row.parameters.split() or ["input"]
    writes = [*named, *(str(parameters.index(name)) for name in named if name in parameters), "out"]
    waits = Trait.RECEIVES in traits and call.name.endswith("wait_tensor")
    by_key = row.access is Access.READS_BY_KEY
    return Handling(
        call.name,
        is_notable=bool(traits & ~Trait.DIVIDES),
        only_kinks=traits is Trait.KINKS,
        chooses=Trait.CHOOSES in traits,
        receives=Trait.RECEIVES in traits,
        is_waited_for=Trait.RECEIVES in traits and op.startswith("torch.ops.") and "functional" in op,
        waits=waits,
        is_view=row.view in (View.ALWAYS, View.WITH_VALUES) and not by_key,
        may_be_view=(row.view is View.MAYBE or by_key) and not in_place,
        may_cast=row.view is View.MAYBE and row.rounding is Rounding.EXACT,
        may_draw=bool(row.sampling or row.dropout) or not call.is_torch_op or op == COMPILE_OP,
        allocates=row.uninitialised,
        reads_first=row.access is not Access.SHAPE_ONLY and not (row.overwrites and in_place) and not waits,
        writes_all=row.writes == "*" or Trait.RECEIVES in traits,
        is_foreign=not call.is_torch_op,
        writes=(*writes, "0", "tensor") if in_place else tuple(writes),
    )
