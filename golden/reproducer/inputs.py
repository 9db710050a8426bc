"""The source that rebuilds a call's tensors and modes, and the arrays that it loads."""

import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from golden.model.dtypes import DTYPES
from golden.model.flags import FLAGS
from golden.model.geometry import arrange, is_dense, strides_of
from golden.model.npu_formats import INTERNAL_FORMATS_FLAG, is_internal
from golden.model.records import Call, Modes, Tensor
from golden.model.surroundings import bounds, overlapping, pattern_of
from golden.ops.effects import reaches_outside
from golden.ops.lookup import written_tensors
from golden.ops.retarget import host_indices
from golden.reproducer.graphs import marked_sizes
from golden.reproducer.literals import Literals, constant, indented
from golden.store.source import Source

_ALIGNMENT = 64
_SIGN_BIT = np.uint8(0x80)


def _on(kind: str, lines: Sequence[str]) -> list[str]:
    return [f"if device.type == {kind!r}:", *indented(lines)]


class Writer:
    """Writes the parts of one script. `arrays` are those that it loads."""

    def __init__(self, source: Source, main: str, pattern: int = 0) -> None:
        """`pattern` is the number of the one that lies round the tensors."""
        self.source, self.literals, self._pattern = source, Literals(main), pattern
        self.arrays: dict[str, np.ndarray] = {}
        self.bfloat16: set[str] = set()  # the names of those that hold its bits

    def bits(self, tensor: Tensor) -> np.ndarray:
        """Its elements in a type that plain NumPy has."""
        flat = self.source.stored(tensor).view(DTYPES[tensor.dtype].native)
        return with_pattern(np.broadcast_to(flat[0], tensor.shape) if tensor.fill else arrange(flat, tensor), tensor)

    def inputs(self, call: Call, values: Mapping[int, np.ndarray] = {}) -> list[str]:
        """Defines `xN`. `values` replaces the recorded elements of those tensors."""
        lines, on_host = [], set(host_indices(call))
        for indices in overlapping(call.tensors):
            members = {f"x{index}": (call.tensors[index], values.get(index)) for index in indices}
            lines += self.tensors(members, on_host=indices[0] in on_host, is_reached=reaches_outside(call))
        for index, tensor in enumerate(call.tensors):
            if is_rewritten(call, index):  # autograd forbids changing a leaf in place
                lines += [f"leaf{index} = x{index}.clone().requires_grad_()", f"x{index}.copy_(leaf{index})"]
            elif tensor.grad:
                lines.append(f"x{index}.requires_grad_()")
        return lines

    def tensors(
        self,
        members: Mapping[str, tuple[Tensor, np.ndarray | None]],
        *,
        on_host: bool = False,
        is_reached: bool = False,
    ) -> list[str]:
        """Tensors that share one piece of memory, by variable name. `is_reached` says that the op may use all of it."""
        (name, (first, given)), *others = members.items()
        device = repr("cpu") if on_host else self.literals.device(first.device)
        dtype = constant("dtype", first.dtype)
        if first.dtype == "bfloat16":
            self.bfloat16.add(name)
        records = [tensor for tensor, _ in members.values()]
        is_cut = has_room_round(records)
        whole = not is_cut and (first.offset == 0 or first.npu_format is not None)  # a format cast makes a new tensor
        if not first.size or (first.blank and not others):
            geometry = f"{first.shape!r}, {strides_of(first)!r}"
            lines = [f"{name} = torch.empty_strided({geometry}, dtype={dtype}, device={device})"]
        elif first.strides is None and whole:
            self.arrays[name] = np.array(self._in_memory(first, given), order="C")
            lines = [f"{name} = load({name!r}, {dtype}).to({device})"]
        else:
            # Such an op counts from the start of the storage, which matters more than alignment.
            origin = -bounds(records)[0] if is_reached else _origin(records)
            filler = 0 if is_reached else pattern_of(records, self._pattern)
            self.arrays[name] = self._memory(list(members.values()), origin, filler)
            lines = [f"memory = load({name!r}, {dtype}).to({device})"]
            lines += [f"{name} = {_view(tensor, first.dtype, origin)}" for name, (tensor, _) in members.items()]
        return [
            *lines,
            *(line for name, (tensor, _) in members.items() for line in _marks(name, tensor, alone=not is_cut)),
        ]

    def _in_memory(self, tensor: Tensor, given: np.ndarray | None) -> np.ndarray:
        """Its elements as memory holds them, which is before any lazy sign change."""
        bits = self.bits(tensor) if given is None else given
        if not (tensor.conj or tensor.neg):
            return bits
        dtype, raw = DTYPES[tensor.dtype], np.array(bits, order="C").reshape(-1).view(np.uint8)
        parts = 2 if dtype.is_complex else 1
        signs = raw.reshape(-1, parts, dtype.itemsize // parts)[..., -1]
        if tensor.neg:
            signs ^= _SIGN_BIT
        if tensor.conj:
            signs[:, -1] ^= _SIGN_BIT
        return raw.view(dtype.native).reshape(tensor.shape)

    def _memory(self, members: list[tuple[Tensor, np.ndarray | None]], origin: int, filler: int) -> np.ndarray:
        """The memory that they share, in which their offsets count from `origin`."""
        step = max(DTYPES[tensor.dtype].itemsize for tensor, _ in members)
        end = bounds([tensor for tensor, _ in members])[1]
        memory = np.full(math.ceil((origin + end) / step) * step, filler, np.uint8)
        for tensor, given in members:
            if not tensor.blank:
                dtype = DTYPES[tensor.dtype]
                strides = [stride * dtype.itemsize for stride in strides_of(tensor)]
                view: np.ndarray = np.ndarray(tensor.shape, dtype.native, memory, origin + tensor.offset, strides)
                view[...] = self._in_memory(tensor, given)
        return memory.view(DTYPES[members[0][0].dtype].native)

    def made(self, call: Call) -> list[str]:
        """Makes the call, as `result`. One without tensors may be a factory, which must make its own on the device."""
        default = call.modes.default_device or (None if call.tensors else "cpu")
        placed = [f"torch.device({self.literals.device(default)})"] if default else []
        marks = marked_sizes(call) if call.graph else ()
        return [*marks, *self.under(call.modes, f"result = {self.literals.call(call)}", placed)]

    def under(
        self, modes: Modes, statement: str, managers: Sequence[str] = (), already: Modes | None = None
    ) -> list[str]:
        """A statement under these modes. The global settings of `already` are in force."""
        settings = [lines for lines in _settings(modes) if already is None or lines not in _settings(already)]
        managers = list(managers)
        if modes.inference:
            managers.append("torch.inference_mode()")
        elif not modes.grad:
            managers.append("torch.no_grad()")
        for kind, dtype in modes.autocast.items():
            managers.append(f"torch.autocast({self.literals.kind(kind)}, {constant('dtype', dtype)})")
        body = [f"with {', '.join(managers)}:", *indented([statement])] if managers else [statement]
        return [*(line for lines in settings for line in lines), *body]


def is_rewritten(call: Call, index: int) -> bool:
    """Whether the call may write to an argument that is the result of earlier calls. An expanded one it cannot."""
    tensor, may_write = call.tensors[index], not call.is_torch_op or index in written_tensors(call)
    return tensor.grad == "inner" and may_write and 0 not in (tensor.strides or ())


def variables(call: Call) -> list[str]:
    indices = range(len(call.tensors))
    return [*(f"x{index}" for index in indices), *(f"leaf{index}" for index in indices if is_rewritten(call, index))]


def has_room_round(members: Sequence[Tensor]) -> bool:
    """Whether a script gives these tensors memory that holds more than their elements."""
    first, *others = members
    if not others and is_dense(first):
        return bool(first.lead or first.trail) and not is_internal(first.npu_format)
    return first.size > 0


def with_pattern(values: np.ndarray, destination: Tensor) -> np.ndarray:
    """The values of an indexed write's destination, with the pattern in place of the zeros that stand for the rest."""
    if not destination.untouched:
        return values
    flat = np.array(values, order="C").reshape(-1)
    for start, stop in destination.untouched:
        flat[start:stop].view(np.uint8)[:] = pattern_of([destination])
    return flat.reshape(values.shape)


def _origin(members: Sequence[Tensor]) -> int:
    """How many bytes of their memory lie before the boundary that their offsets count from."""
    return math.ceil(max(-bounds(members)[0], 0) / _ALIGNMENT) * _ALIGNMENT


def _view(tensor: Tensor, memory_dtype: str, origin: int) -> str:
    memory = "memory" if tensor.dtype == memory_dtype else f"memory.view({constant('dtype', tensor.dtype)})"
    start = (origin + tensor.offset) // DTYPES[tensor.dtype].itemsize
    return f"{memory}.as_strided({tensor.shape!r}, {strides_of(tensor)!r}, {start:d}).detach()"


def _marks(name: str, tensor: Tensor, *, alone: bool) -> Iterator[str]:
    if tensor.npu_format is not None and alone:
        allow = [FLAGS[INTERNAL_FORMATS_FLAG].statement(True)] if is_internal(tensor.npu_format) else []
        yield from _on("npu", [*allow, f"{name} = torch_npu.npu_format_cast({name}, {tensor.npu_format:d})"])
    if tensor.conj:
        yield f"{name} = {name}.conj().detach()"
    if tensor.neg:
        yield f"{name} = torch._neg_view({name}).detach()"
    if tensor.names:
        yield f"{name}.names = {tensor.names!r}"


def _settings(modes: Modes) -> list[list[str]]:
    settings = [[f"torch.set_num_threads({modes.threads:d})"]]
    if modes.default_dtype != "float32":
        settings.append([f"torch.set_default_dtype({constant('dtype', modes.default_dtype)})"])
    for name, value in modes.flags.items():
        kind = name.partition(".")[0]
        if name not in FLAGS:
            settings.append([f"print('The recording also had this setting:', ascii({(name, value)!r}))"])
        else:
            lines = [FLAGS[name].statement(value)]
            settings.append(_on(kind, lines) if kind == "npu" else lines)
    return settings
