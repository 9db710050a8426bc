"""A tensor of a call, in a form that can be cut and laid out anew."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from msgspec import structs

from golden.model.dtypes import DTYPES, DType
from golden.model.geometry import Shape, arrange, contiguous_strides, span, stored_layout, strides_of
from golden.model.records import Tensor
from golden.store.blobs import Bytes, digest_of
from golden.store.source import Sink, Source

_LEAST_SORTED = 3  # fewer values are in order by chance


@dataclass(frozen=True)
class Layout:
    """What strides say, apart from the sizes."""

    order: Shape  # the dimensions as they lie in memory, outermost first
    gaps: Shape  # for each dimension, how many elements it steps beyond those inside it
    expanded: frozenset[int] = frozenset()

    @classmethod
    def plain(cls, rank: int) -> "Layout":
        return cls(tuple(range(rank)), (0,) * rank)

    @classmethod
    def of(cls, tensor: Tensor) -> "Layout":
        shape, strides = tensor.shape, strides_of(tensor)
        if tensor.strides is None:
            return cls.plain(len(shape))
        expanded = frozenset(dim for dim, stride in enumerate(strides) if not stride)
        stored = [dim for dim in range(len(shape)) if dim not in expanded]
        stored.sort(key=lambda dim: (-strides[dim], shape[dim] == 1))
        gaps, reach = [0] * len(shape), 1
        for dim in reversed(stored):
            gaps[dim], reach = strides[dim] - reach, strides[dim] * max(shape[dim], 1)
        places = iter(stored)
        return cls(tuple(dim if dim in expanded else next(places) for dim in range(len(shape))), tuple(gaps), expanded)

    def strides(self, shape: Shape) -> Shape | None:
        strides, reach = [0] * len(shape), 1
        for dim in reversed(self.order):
            if dim not in self.expanded:
                strides[dim] = max(reach + self.gaps[dim], 1)
                reach = strides[dim] * max(shape[dim], 1)
        return None if tuple(strides) == contiguous_strides(shape) else tuple(strides)

    def without(self, dim: int) -> "Layout":
        def renumbered(dims: Sequence[int] | frozenset[int]) -> Shape:
            return tuple(other - 1 if other > dim else other for other in dims if other != dim)

        gaps = self.gaps[:dim] + self.gaps[dim + 1 :]
        return Layout(renumbered(self.order), gaps, frozenset(renumbered(self.expanded)))


@dataclass(frozen=True, eq=False)
class Operand:
    record: Tensor  # for all but its shape, strides and values
    layout: Layout
    picks: tuple[np.ndarray, ...]  # for each dimension, the recorded positions that are left
    bits: np.ndarray  # its elements in their native type, with one for each expanded dimension
    private: np.ndarray  # which of those come from the recording
    is_blank: bool = False  # whether no value of it matters
    is_recorded: bool = True  # whether every element is the recorded one at its `picks`
    is_sorted: bool = False  # whether its recorded rows rise, as boundaries and offsets must
    is_moved: bool = False  # whether it has another place in the call, or fewer dimensions

    @classmethod
    def of(cls, tensor: Tensor, source: Source) -> "Operand":
        layout, native = Layout.of(tensor), DTYPES[tensor.dtype].native
        if tensor.digest:
            bits = arrange(source.stored(tensor).view(native), tensor)
        else:
            one = source.stored(tensor).view(native)[0] if tensor.fill else np.zeros((), native)
            bits = np.broadcast_to(one, tensor.shape)
        bits = bits[(*(slice(1 if dim in layout.expanded else None) for dim in range(bits.ndim)), ...)]
        record = structs.replace(tensor, digest=None, fill=None, recipe=None, kept=True, sample=None)
        picks = tuple(np.arange(size) for size in tensor.shape)
        operand = cls(record, layout, picks, bits, np.broadcast_to(not tensor.blank, bits.shape), tensor.blank)
        return replace(operand, is_sorted=operand._rises())

    def _rises(self) -> bool:
        if not self.bits.size or self.bits.shape[-1:] < (_LEAST_SORTED,) or self.dtype.is_complex:
            return False
        row = replace(self, bits=self.bits[(0,) * (self.bits.ndim - 1)]).numbers()
        return bool(row[0] < row[-1] and (row[:-1] <= row[1:]).all())

    @property
    def dtype(self) -> DType:
        return DTYPES[self.record.dtype]

    @property
    def shape(self) -> Shape:
        return tuple(map(len, self.picks))

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @cached_property
    def geometry(self) -> Tensor:
        """Its record without values."""
        return structs.replace(self.record, shape=self.shape, strides=self.layout.strides(self.shape))

    @cached_property
    def private_count(self) -> int:
        return int(np.count_nonzero(self.private))

    def numbers(self) -> np.ndarray:
        """`bits` as values to compute with."""
        values = self.dtype.operands(np.ascontiguousarray(self.bits).reshape(-1).view(np.uint8))
        wide = np.complex128 if self.dtype.is_complex else np.float64
        return (values.astype(wide) if self.dtype.eps else values).reshape(self.bits.shape)

    def as_bits(self, numbers: np.ndarray) -> np.ndarray:
        """Numbers, rounded to its dtype."""
        flat = np.ascontiguousarray(numbers).reshape(-1)
        with np.errstate(all="ignore"):
            if self.dtype.is_below_float64 and not self.dtype.is_complex:
                flat = flat.astype(np.float32)
            return self.dtype.rounded(flat).view(self.dtype.native).reshape(np.shape(numbers))

    def holding(self, bits: np.ndarray, private: np.ndarray | bool = False) -> "Operand":
        marks = np.broadcast_to(private, bits.shape)
        return replace(self.changed(untouched=()), bits=bits, private=marks, is_blank=False, is_recorded=False)

    def moved(self) -> "Operand":
        return replace(self, is_moved=True)

    def changed(self, **fields: object) -> "Operand":
        return replace(self, record=structs.replace(self.record, **fields))

    def converted(self, dtype: str) -> "Operand":
        numbers, itemsize = self.numbers(), DTYPES[dtype].itemsize
        room = {name: getattr(self.record, name) // self.dtype.itemsize * itemsize for name in ("offset", "lead")}
        other = self.changed(dtype=dtype, trail=self.record.trail // itemsize * itemsize, **room)
        bits = other.as_bits(numbers if other.dtype.is_complex else numbers.real)
        return replace(other.holding(bits, self.private), is_blank=self.is_blank)

    def laid_out(self, layout: Layout) -> "Operand":
        """The same values in a layout that expands no further dimension."""
        shape = [min(size, 1) if dim in layout.expanded else size for dim, size in enumerate(self.shape)]
        bits, private = (np.broadcast_to(array, shape) for array in (self.bits, self.private))
        return replace(self, layout=layout, bits=bits, private=private)

    def taken(self, dim: int, positions: np.ndarray) -> "Operand":
        """Only these positions along one dimension."""
        picks = (*self.picks[:dim], self.picks[dim][positions], *self.picks[dim + 1 :])
        if dim in self.layout.expanded:
            return replace(self.changed(untouched=()), picks=picks)
        bits = self.bits.take(positions, dim)
        private = self.private.take(positions, dim) if self.private_count else np.broadcast_to(False, bits.shape)
        return replace(self.changed(untouched=()), picks=picks, bits=bits, private=private)

    def squeezed(self, dim: int) -> "Operand":
        """Without a dimension of one element."""
        names = self.record.names and self.record.names[:dim] + self.record.names[dim + 1 :]
        picks, layout = self.picks[:dim] + self.picks[dim + 1 :], self.layout.without(dim)
        bits, private = self.bits.squeeze(dim), self.private.squeeze(dim)
        return replace(
            self.changed(names=names, untouched=()).moved(), picks=picks, layout=layout, bits=bits, private=private
        )

    def fitted(self, like: Tensor) -> "Operand":
        """Cut or repeated to the shape of another tensor, and in its dtype."""
        fitted = self if like.dtype == self.record.dtype else self.converted(like.dtype)
        while len(fitted.shape) > len(like.shape):
            dim = int(np.argmin(fitted.shape))
            fitted = fitted.taken(dim, np.arange(1)).squeezed(dim)
        for dim, (size, wanted) in enumerate(zip(fitted.shape, like.shape, strict=False)):
            fitted = fitted if size == wanted else fitted.taken(dim, np.arange(wanted) % size)
        return fitted

    def tensor(self, sink: Sink | None) -> Tensor:
        """Its record. A sink gets the values."""
        tensor, raw = self._stored
        if sink is not None and tensor.digest:
            sink.put(raw, tensor.digest)
        return tensor

    @cached_property
    def _stored(self) -> tuple[Tensor, Bytes]:
        tensor = self.geometry
        if self.is_blank or not self.size:
            return tensor, b""
        order, _ = stored_layout(tensor.shape, tensor.strides)
        raw = np.ascontiguousarray(self.bits.transpose(order)).reshape(-1).view(np.uint8)
        step = self.dtype.itemsize
        if np.array_equal(raw[:step], raw[-step:]) and np.array_equal(raw[step:], raw[:-step]):
            return structs.replace(tensor, fill=raw[:step].tobytes().hex()), b""
        return structs.replace(tensor, digest=digest_of(raw)), raw


def settled(members: Sequence[Operand]) -> list[Operand]:
    """Operands that share memory, with one value wherever their elements overlap."""
    memory = np.zeros(max(member.record.offset + span(member.geometry) for member in members), np.uint8)

    def place_of(member: Operand) -> np.ndarray:
        steps = [stride * member.dtype.itemsize for stride in strides_of(member.geometry)]
        return np.ndarray(member.bits.shape, member.bits.dtype, memory, member.record.offset, steps)

    places = list(map(place_of, members))
    for place, member in zip(places, members, strict=True):
        if not member.is_blank:
            place[...] = member.bits
    return [
        member if member.is_blank or place.tobytes() == member.bits.tobytes() else member.holding(place, member.private)
        for place, member in zip(places, members, strict=True)
    ]
