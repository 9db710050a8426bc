"""A recording's names and values as Python source.

This is the only way from a file into a script: a name must fit a pattern here, and all else goes through `repr`.
"""

import keyword
import re

from golden.errors import GoldenError
from golden.model.dtypes import DTYPES
from golden.model.records import Call, Group, Ref, Symbol, Value

_NAME = r"_?[a-z][A-Za-z0-9_]*"
_OPERATOR = r"__[ri]?(add|sub|mul|div|truediv|floordiv|mod|pow|matmul|and|or|xor|[lr]shift)__"
_METHOD = r"__(eq|ne|[lg][te]|abs|neg|pos|invert|[gs]etitem|contains|reversed|bool|int|float|complex|index)__"
_PROPERTY = re.compile(r"torch\.Tensor\.(m?[TH]|real|imag)")
_OP = re.compile(
    rf"torch\.((Tensor|_VF|_C\._nn|nn\.functional|nn\.init|linalg|fft|special)\.)?({_NAME}|{_OPERATOR}|{_METHOD})"
    rf"|torch\.ops\.(aten|prims|npu|atb|mkldnn|onednn|mkl|quantized|quantization|sparse)\.({_NAME}|{_OPERATOR})"
    r"(\.(?!__)[A-Za-z_][A-Za-z0-9_]*)?"
)
# What those namespaces also hold: functions that reach files, modules, raw memory or the state of the process.
_NO_OP = re.compile(
    r"load|save|file|import|hook|regist|print|compile|blob|dlpack|environment|handle_torch|share_memory|\.set_\w"
    r"|(?<!s)parse"
)
_NAMES = {
    "dtype": DTYPES,
    "layout": {"strided", "jagged", "_mkldnn", *(f"sparse_{kind}" for kind in ("coo", "csr", "csc", "bsr", "bsc"))},
    "memory_format": {"contiguous_format", "preserve_format", "channels_last", "channels_last_3d"},
}
_TYPE = re.compile(r"bool|int|float|complex|torch\.((cuda|npu|xpu)\.)?(sparse\.)?[A-Z][A-Za-z0-9]*Tensor")
_GROUPS = {
    "list": "[{}]",
    "size": "torch.Size([{}])",
    "slice": "slice({})",
    "range": "range({})",
    "complex": "complex({})",
    "array": "{}.cpu().numpy()",
    "storage": "{}.untyped_storage()",
    "nested": "torch._nested_tensor_from_tensor_list([{}])",
}


def is_torch_op(op: str) -> bool:
    """Otherwise it is a user's, and whoever runs the script names the function."""
    if _PROPERTY.fullmatch(op):
        return True
    if not _OP.fullmatch(op) and (op.startswith("torch.ops.") or not op.startswith("torch.")):
        return False
    if not _OP.fullmatch(op) or _NO_OP.search(op) or any(map(keyword.iskeyword, op.split("."))):
        raise _refused("op", op)
    return True


def _refused(kind: str, name: str) -> GoldenError:
    return GoldenError(f"The case names the {kind} {name!r:.100}, which no script may use. Record the case again.")


def constant(kind: str, name: str) -> str:
    if name not in _NAMES.get(kind, ()):
        raise _refused(kind, name)
    return f"torch.{name}"


class Literals:
    """In the source, `device` stands for the recording's main kind of device, and `xN` for tensor argument N."""

    def __init__(self, main: str) -> None:
        self.main = main

    def device(self, name: str) -> str:
        return "device" if name.partition(":")[0] == self.main else repr(name)

    def call(self, call: Call) -> str:
        words = [self.value(value) for value in call.args]
        if _PROPERTY.fullmatch(call.op) and words:
            return f"({words[0]}).{call.op.rpartition('.')[2]}"
        if call.op == "torch.Tensor.to" and len(words) > 1 and isinstance(call.args[1], str):
            words[1] = self.device(call.args[1])
        for name, value in call.kwargs.items():
            word = self.device(value) if name == "device" and isinstance(value, str) else self.value(value)
            plain = re.fullmatch(_NAME, name) and not keyword.iskeyword(name)
            words.append(f"{name}={word}" if plain else f"**{{{name!r}: {word}}}")
        return f"{call.op if is_torch_op(call.op) else 'function'}({', '.join(words)})"

    def value(self, value: Value) -> str:
        if isinstance(value, Ref):
            return f"x{value.index:d}"
        if isinstance(value, Group):
            return self._group(value)
        return self._symbol(value) if isinstance(value, Symbol) else repr(value)

    def _group(self, group: Group) -> str:
        items = [self.value(item) for item in group.items]
        if group.kind == "tuple":
            return f"({', '.join(items)}{',' * (len(items) == 1)})"
        if group.kind == "dict":
            return "{" + ", ".join(map("{}: {}".format, items[::2], items[1::2])) + "}"
        if group.kind == "scalar" and len(items) == 2:
            return "np.dtype({}).type({})".format(*items)
        if group.kind not in _GROUPS:
            raise _refused("kind of value", group.kind)
        return _GROUPS[group.kind].format(", ".join(items))

    def _symbol(self, symbol: Symbol) -> str:
        match symbol.kind:
            case "ellipsis":
                return "..."
            case "float":
                return f"float({symbol.name!r})"
            case "device":
                return "device" if self.device(symbol.name) == "device" else f"torch.device({symbol.name!r})"
            case "generator":
                return f"generator({self.device(symbol.name)})"
            case "type" if _TYPE.fullmatch(symbol.name):
                return symbol.name
        return constant(symbol.kind, symbol.name)
