"""Arguments and return values to the model's trees and back."""

import math
from collections.abc import Callable, Sequence
from enum import Enum
from typing import Any

import numpy as np
import torch

from golden.errors import Unsupported
from golden.model.dtypes import DTYPES
from golden.model.records import Group, Ref, Symbol, Value
from golden.support.privacy import holds_path
from golden_replay import compat
from golden_replay.bridge.snapshot import DTYPE_NAMES, TORCH_DTYPES

_PYTHON_TYPES: dict[str, Any] = {kind.__name__: kind for kind in (bool, int, float, complex)}
_TENSOR_TYPES: dict[str, Any] = {f"{kind.__module__}.{kind.__name__}": kind for kind in compat.tensor_classes}
_CONSTANTS: dict[str, dict[str, Any]] = {
    "dtype": TORCH_DTYPES,
    "layout": {
        str(value).removeprefix("torch."): value for value in vars(torch).values() if isinstance(value, torch.layout)
    },
    "memory_format": {
        str(value).removeprefix("torch."): value
        for value in vars(torch).values()
        if isinstance(value, torch.memory_format)
    },
    "type": _PYTHON_TYPES | _TENSOR_TYPES,
    "ellipsis": {"": ...},
}
_SYMBOLS = {id(value): Symbol(kind, name) for kind, table in _CONSTANTS.items() for name, value in table.items()}

_BUILDERS: dict[str, Callable[[list[Any]], Any]] = {
    "tuple": tuple,
    "list": list,
    "size": torch.Size,
    "slice": lambda items: slice(*items),
    "range": lambda items: range(*items),
    "complex": lambda items: complex(*items),
    "dict": lambda items: dict(zip(items[::2], items[1::2], strict=True)),
    "array": lambda items: items[0].cpu().numpy(),
    "scalar": lambda items: np.dtype(DTYPES[items[0]].native).type(items[1]),
    "storage": lambda items: items[0].untyped_storage(),
    "nested": compat.nested_tensor_of,
}


class Encoder:
    """Collects the tensors and generators of the values that it encodes. The same object gets the same index."""

    def __init__(self, tensor_types: tuple[type, ...] = (torch.Tensor,)) -> None:
        self.tensors: list[Any] = []
        self.draws = False  # whether a generator was among the values
        self._tensor_types = tensor_types
        self._refs: dict[int, Ref] = {}

    def __call__(self, value: Any) -> Value:
        kind = type(value)
        if isinstance(value, self._tensor_types):
            return self._tensor(value)
        if value is None or kind is int or kind is bool:
            return value
        if kind is float:
            return value if math.isfinite(value) else Symbol("float", repr(value))
        if isinstance(value, tuple | list):
            return self._group("size" if kind is torch.Size else "list" if isinstance(value, list) else "tuple", value)
        return _SYMBOLS.get(id(value)) or self._rare(value)

    def _group(self, kind: str, items: Sequence[Any]) -> Group:
        return Group(kind, tuple(map(self, items)))

    def _tensor(self, tensor: Any) -> Value:
        if getattr(tensor, "is_nested", False) and type(tensor) is torch.Tensor:
            if tensor.requires_grad:
                raise Unsupported("nested tensors that require gradients are not recorded")
            return self._group("nested", tensor.unbind())
        if id(tensor) not in self._refs:
            self._refs[id(tensor)] = Ref(len(self.tensors))
            self.tensors.append(tensor)
        return self._refs[id(tensor)]

    def _rare(self, value: Any) -> Value:
        match value:
            case np.generic() if value.dtype.name in DTYPES:
                return self._group("scalar", (value.dtype.name, value.item()))
            case np.ndarray() if value.dtype.name in DTYPE_NAMES.values():
                return self._group("array", [torch.from_numpy(value.copy())])
            case torch.UntypedStorage():  # how safetensors hands weights to `torch.asarray`
                return self._group("storage", [torch.empty(0, dtype=torch.uint8, device=value.device).set_(value)])
            case Enum() if isinstance(value, int | str):
                return self(value.value)
            case str():
                if holds_path(value):
                    raise Unsupported("an argument is a path on this machine")
                return str(value)
            case slice() | range():
                return self._group(type(value).__name__, (value.start, value.stop, value.step))
            case complex():
                return self._group("complex", (value.real, value.imag))
            case dict():
                return self._group("dict", [part for item in value.items() for part in item])
            case torch.device():
                return Symbol("device", str(value))
            case compat.Generator():
                self.draws = True
                return Symbol("generator", value.device.type)
        raise Unsupported(f"a value of type {type(value).__name__} cannot be recorded")


def decode(value: Value, tensors: Sequence[torch.Tensor], generators: list[torch.Generator]) -> Any:
    """The live value for a stored one. Each generator that this makes is appended to `generators`."""
    if isinstance(value, Ref):
        return tensors[value.index]
    if isinstance(value, Group):
        return _BUILDERS[value.kind]([decode(item, tensors, generators) for item in value.items])
    if not isinstance(value, Symbol):
        return value
    if value.kind == "generator":
        try:
            generators.append(torch.Generator(value.name))
        except RuntimeError:
            raise Unsupported(f"this backend has no torch.Generator for {value.name}") from None
        return generators[-1]
    if value.kind == "device":
        return torch.device(value.name)
    return float(value.name) if value.kind == "float" else _CONSTANTS[value.kind][value.name]
