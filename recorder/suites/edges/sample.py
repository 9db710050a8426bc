"""One call as plain data, from which the rules make others."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from golden.model.dtypes import DTYPES
from golden.model.geometry import Shape
from golden.model.records import Call, Tensor
from golden.ops.lookup import row_of
from golden.ops.spec import OpSpec
from golden.suite import Input, Planned
from golden_replay.bridge import functions
from golden_replay.bridge.values import Encoder

Key = int | str  # an argument's position or keyword
Path = tuple[Key, ...]  # a key, and then places within lists

OUT = "out"
SAMPLE_SIZE = 256  # elements kept of a larger result
_DRAWS = 1 << 12  # the `random` suite is the one that looks closely
_CALLS = 64  # at least, since a whole channel may share one draw
_INDEX_DTYPES = ("int32", "int64", "bool")


def shape_of(tensor: Input) -> Shape:
    assert tensor.shape is not None
    return tensor.shape


def size_of(tensor: Input) -> int:
    return math.prod(shape_of(tensor))


def is_floating(dtype: str) -> bool:
    return bool(DTYPES[dtype].eps)


def seed_for(place: int) -> int:
    """For the tensor at this place among a call's. Cotangents have the smallest seeds, and must be unrelated."""
    return 1000 + place


def by_key(*args: Any, **kwargs: Any) -> dict[Key, Any]:
    return dict([*enumerate(args), *kwargs.items()])


def word_for(key: Key) -> str:
    return key if isinstance(key, str) else f"arg{key}"


@dataclass(frozen=True)
class Sample:
    op: str
    arguments: dict[Key, Any]  # with an `Input` for each tensor
    dtype: str  # of the tensors that hold its data
    is_elementwise: bool = False
    is_solver: bool = False  # whether it is one of LAPACK's ops, which spend microseconds on each matrix
    words: tuple[str, ...] = ()  # they name its variations
    flags: dict[str, bool | int | str] = field(default_factory=dict)
    cotangent_layout: str = ""
    cotangent_specials: tuple[float, ...] = ()
    raises: bool = False
    must_be_finite: bool = False  # past an overflow, the order of the steps decides between inf and NaN
    is_whole: bool = False  # whether its results are kept whole, however large

    @property
    def name(self) -> str:
        return self.op.rpartition(".")[2]

    @property
    def row(self) -> OpSpec:
        return row_of(self.op)

    @property
    def call(self) -> Call:
        """Enough of its record to look it up in the table of ops."""
        encode = Encoder((Input,))
        args, kwargs = self.bound(lambda tensor: tensor)
        encoded = tuple(map(encode, args)), {key: encode(value) for key, value in kwargs.items()}
        return Call(self.op, *encoded, tuple(Tensor(each.dtype, each.shape) for each in encode.tensors))

    @cached_property
    def leaves(self) -> dict[Path, Any]:
        return {path: leaf for key, value in self.arguments.items() for path, leaf in _leaves((key,), value)}

    @cached_property
    def tensors(self) -> dict[Path, Input]:
        return {path: leaf for path, leaf in self.leaves.items() if type(leaf) is Input}

    @cached_property
    def data(self) -> dict[Path, Input]:
        """The tensors that it computes with, as against its indices, masks and `out=`."""
        first = next(iter(self.tensors), ())[:1]
        may_index = self.dtype in _INDEX_DTYPES and not self.is_elementwise
        return {
            path: tensor
            for path, tensor in self.tensors.items()
            if path[0] != OUT
            and (is_floating(tensor.dtype) or (tensor.dtype == self.dtype and (path[:1] == first or not may_index)))
        }

    @cached_property
    def size(self) -> int:
        return sum(map(size_of, self.tensors.values()))

    def having(self, changes: Mapping[Path, Any], word: str = "", **fields: Any) -> "Sample":
        """A copy with other leaves, and with a word for that in its id."""
        arguments = dict(self.arguments)
        for key in {path[0] for path in changes}:
            arguments[key] = _rebuilt((key,), arguments.get(key), lambda path, leaf: changes.get(path, leaf))
        return replace(self, arguments=arguments, words=(*self.words, word) if word else self.words, **fields)

    def bound(self, build: Callable[[Input], Any]) -> tuple[list[Any], dict[str, Any]]:
        """Its arguments by position and by keyword, with what `build` makes of each tensor."""
        built = {
            key: _rebuilt((key,), value, lambda _, leaf: build(leaf) if type(leaf) is Input else leaf)
            for key, value in self.arguments.items()
        }
        args = [value for key, value in built.items() if isinstance(key, int)]
        return args, {key: value for key, value in built.items() if isinstance(key, str)}

    def planned(self) -> Planned:
        args, kwargs = self.bound(lambda tensor: tensor)
        return Planned(
            functions.resolve(self.op),
            tuple(args),
            kwargs,
            line=None,
            label="+".join(self.words),
            should_raise=True if self.raises else None,  # another device may refuse what the CPU takes
            draw_count=max(_DRAWS, _CALLS * self.size) if self.row.sampling else None,
            is_sampled=not (self.is_whole or self.row.sampling),
            sample_size=None if self.is_whole else SAMPLE_SIZE,
            is_referenced=False,
            flags=self.flags,
            cotangent_layout=self.cotangent_layout,
            cotangent_specials=self.cotangent_specials,
        )

    def __getstate__(self) -> dict[str, Any]:
        """Without what is cached."""
        return {name: getattr(self, name) for name in self.__dataclass_fields__}


def _leaves(path: Path, value: Any) -> Iterator[tuple[Path, Any]]:
    if isinstance(value, list | tuple):
        for place, item in enumerate(value):
            yield from _leaves((*path, place), item)
    else:
        yield path, value


def _rebuilt(path: Path, value: Any, change: Callable[[Path, Any], Any]) -> Any:
    if not isinstance(value, list | tuple):
        return change(path, value)
    items = [_rebuilt((*path, place), item, change) for place, item in enumerate(value)]
    return items if isinstance(value, list) else tuple(items)
