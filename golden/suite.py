"""Helpers for suites: Python files with a `cases()` function that yields calls.

def cases():
    for dtype, layout in grid([torch.float32, torch.float16], LAYOUTS):
        yield call(torch.tanh, uniform((8, 33), dtype, -4, 4, layout=layout, grad=True))
"""

import itertools
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from msgspec import structs

from golden.errors import GoldenError
from golden.model.dtypes import DTYPES
from golden.model.flags import FLAGS
from golden.model.geometry import Shape, contiguous_strides
from golden.model.records import Recipe, Tensor


def _permuted(shape: Shape, order: Sequence[int]) -> Shape:
    """Dense strides with the dimensions in this order in memory, outermost first."""
    strides = dict(zip(order, contiguous_strides(tuple(shape[dim] for dim in order)), strict=True))
    return tuple(strides[dim] for dim in range(len(shape)))


def _transposed(shape: Shape) -> Shape:
    return _permuted(shape, range(len(shape))[::-1])


def _swapped(shape: Shape) -> Shape:
    """The strides of a batch of matrices that are each transposed."""
    dims = list(range(len(shape)))
    return _permuted(shape, dims[:-2] + dims[-2:][::-1])


def _narrowed(shape: Shape) -> Shape:
    """The strides of the first columns of a wider tensor."""
    return contiguous_strides((*shape[:-1], shape[-1] + 3)) if shape else ()


def _broadcast(shape: Shape) -> Shape:
    """Strides that repeat one element along the last dimension."""
    return (*contiguous_strides(shape[:-1]), 0) if shape else ()


def _sliced(shape: Shape) -> Shape:
    """The strides of every second element of a tensor that is one larger in each dimension."""
    larger = tuple(size + 1 for size in shape)
    return contiguous_strides((*larger, 2))[:-1]


def _expanded(shape: Shape) -> Shape:
    """Strides that repeat one slice along the first dimension."""
    return (0, *contiguous_strides(shape)[1:]) if shape else ()


def _channels_last(shape: Shape) -> Shape:
    order = [0, *range(2, len(shape)), 1] if len(shape) > 1 else range(len(shape))
    return _permuted(shape, order)


# A layout gives strides for a shape.
STRIDES: dict[str, Callable[[Shape], Shape]] = {
    "contiguous": contiguous_strides,
    "transposed": _transposed,
    "sliced": _sliced,
    "expanded": _expanded,
    "channels_last": _channels_last,
    "unaligned": contiguous_strides,  # and starts one element past a boundary
    "offset": contiguous_strides,  # and starts at a boundary inside its storage
    "swapped": _swapped,
    "narrowed": _narrowed,
    "broadcast": _broadcast,
    "single": lambda shape: (0,) * len(shape),  # one element, as in the cotangent of a sum
    "conjugated": contiguous_strides,  # and is conjugated lazily, where it is complex
}
LAYOUTS = ("contiguous", "transposed", "sliced", "expanded", "channels_last", "unaligned")  # the commonest
_CUT_OUT = ("sliced", "unaligned", "offset", "narrowed")  # from a larger tensor
_MARGIN = 64  # bytes of that tensor on each side, which keep its alignment


def _check_layout(layout: str) -> None:
    if layout not in STRIDES:
        raise GoldenError(f"There is no layout {layout!r}. Choose from {', '.join(STRIDES)}.")


def laid_out(record: Tensor, layout: str) -> Tensor:
    """The record of a contiguous tensor, with this layout in place of that."""
    _check_layout(layout)
    strides, dtype = STRIDES[layout](record.shape), DTYPES[record.dtype]
    offset = dtype.itemsize if layout == "unaligned" else 0
    margin = _MARGIN if layout in _CUT_OUT else 0
    return structs.replace(
        record,
        strides=None if strides == contiguous_strides(record.shape) else strides,
        offset=offset,
        lead=offset + margin,
        trail=margin,
        conj=layout == "conjugated" and dtype.is_complex,
    )


@dataclass(frozen=True)
class Input:
    """A tensor argument that is built on the device under test. Its seed comes from its case's id."""

    shape: Shape | None
    dtype: Any
    kind: str  # a recipe's kind, or "values"
    low: float = 0
    high: float = 1
    data: Any = None
    layout: str = "contiguous"
    grad: bool = False
    npu_format: int | None = None
    names: tuple[str | None, ...] | None = None
    specials: tuple[float, ...] = ()  # they take the place of one seeded value in `every`
    every: int = 1
    seed: int | None = None

    def __post_init__(self) -> None:
        _check_layout(self.layout)
        if self.every < 1:
            raise GoldenError(f"every={self.every} leaves no place for special values. Pass 1 or more.")

    def recipe(self, seed: int) -> Recipe:
        """Its own seed, if it has one, goes before the one given."""
        kind: Any = self.kind
        seed = seed if self.seed is None else self.seed
        return Recipe(kind, seed, self.low, self.high, tuple(map(str, self.specials)), self.every)


def _shape(shape: int | Sequence[int]) -> Shape:
    return (shape,) if isinstance(shape, int) else tuple(shape)


def uniform(
    shape: int | Sequence[int], dtype: Any = "float32", low: float = -1, high: float = 1, **options: Any
) -> Input:
    """Values in [low, high). The options are `layout`, `grad`, `npu_format`, `names`, `specials`, `every`."""
    return Input(_shape(shape), dtype, "uniform", low, high, **options)


def bell(shape: int | Sequence[int], dtype: Any = "float32", mean: float = 0, std: float = 1, **options: Any) -> Input:
    """Nearly normal values, within three deviations of the mean."""
    return Input(_shape(shape), dtype, "bell", mean - 3 * std, mean + 3 * std, **options)


def values(data: Any, dtype: Any = None, **options: Any) -> Input:
    """Given values, as a list, an array or a tensor, with the same options."""
    return Input(None, dtype, "values", data=data, **options)


def grid(*axes: Iterable[Any]) -> Iterator[tuple[Any, ...]]:
    """Every combination."""
    return itertools.product(*axes)


@dataclass(frozen=True)
class Planned:
    """One call of a suite, as `call` makes it. Each method returns a changed copy."""

    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    line: tuple[str, int] | None  # None where rules made it, and no one line
    label: str = ""
    should_raise: bool | None = False
    draw_count: int | None = None
    thread_count: int = 1
    is_sampled: bool = False
    sample_size: int | None = None
    is_referenced: bool = True
    flags: dict[str, bool | int | str] = field(default_factory=dict)
    cotangent_layout: str = ""
    cotangent_specials: tuple[float, ...] = ()

    def named(self, label: str) -> "Planned":
        """Put a word into the case's id, to tell it from calls that differ only in their values."""
        return replace(self, label=label)

    def raises(self, should: bool | None = True) -> "Planned":
        """Expect an exception; None allows either. Otherwise one is an error, so that a typo never becomes a golden."""
        return replace(self, should_raise=should)

    def draws(self, count: int) -> "Planned":
        """Give a random call its own number of draws."""
        return replace(self, draw_count=count)

    def threads(self, count: int) -> "Planned":
        """Run on this many threads. The default is one, so that the bits do not depend on the number of cores."""
        return replace(self, thread_count=count)

    def sampled(self, size: int | None = None) -> "Planned":
        """Store a huge output as its digest and a sample. Other bits are then judged on the sample alone."""
        return replace(self, is_sampled=True, sample_size=size)

    def unreferenced(self) -> "Planned":
        """Store no float64 result. A replay makes one where it finds other bits."""
        return replace(self, is_referenced=False)

    def under(self, flags: dict[str, bool | int | str]) -> "Planned":
        """Run with some of torch's global settings changed, such as `{"deterministic": 2}`."""
        if unknown := flags.keys() - FLAGS.keys():
            raise GoldenError(f"There is no flag {min(unknown)!r}. Choose from {', '.join(FLAGS)}.")
        return replace(self, flags=flags)

    def cotangents(self, layout: str = "contiguous", specials: Sequence[float] = ()) -> "Planned":
        """Give the cotangents of its backward pass this layout, and a few values such as NaN."""
        _check_layout(layout)
        return replace(self, cotangent_layout=layout, cotangent_specials=tuple(specials))


def call(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Planned:
    """One case. Arguments may be real tensors or the inputs above; those that require a gradient get one checked."""
    frame = sys._getframe(1)
    return Planned(function, args, kwargs, (frame.f_code.co_filename, frame.f_lineno))
