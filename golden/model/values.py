"""The kinds of `Symbol` and `Group`: what a file may hold of each, and how it reads as text and as Python source."""

import re

from msgspec import Struct

from golden.model.dtypes import DTYPES

DEVICE_KIND = "[a-z][a-z0-9_]{0,31}"
_DOTTED_NAME = r"[\w.]{1,64}"  # another release of torch may have names that this one lacks


class SymbolKind(Struct, frozen=True):
    """In `source` and `text`, `{}` stands for the name."""

    names: str  # the pattern of those that a file may hold
    source: str
    text: str = "{}"
    source_names: str | None = None  # a narrower pattern, of those that may become code

    def holds(self, name: str) -> bool:
        return bool(re.fullmatch(self.names, name))

    def can_write(self, name: str) -> bool:
        return bool(re.fullmatch(self.source_names or self.names, name))


class GroupKind(Struct, frozen=True):
    """In `source` and `text`, `{items}` stands for all the items, and `{0}` for the first."""

    source: str
    text: str
    length: int | None = None  # None is any
    in_pairs: bool = False  # its items are keys and values in turn
    is_sequence: bool = False  # its items are the elements of what it stands for

    def holds(self, length: int) -> bool:
        return self.length in (None, length) and not (self.in_pairs and length % 2)


SYMBOLS = {
    "dtype": SymbolKind("|".join(DTYPES), "torch.{}"),
    "device": SymbolKind(rf"{DEVICE_KIND}(:[0-9]{{1,3}})?", "torch.device({!r})"),
    "generator": SymbolKind(DEVICE_KIND, "generator({!r})", text="generator"),
    "float": SymbolKind("nan|-?inf", "float({!r})"),
    "ellipsis": SymbolKind("", "...", text="..."),
    "layout": SymbolKind(_DOTTED_NAME, "torch.{}", source_names="strided|jagged|_mkldnn|sparse_(coo|[cb]s[rc])"),
    "memory_format": SymbolKind(
        _DOTTED_NAME, "torch.{}", source_names="(contiguous|preserve)_format|channels_last(_3d)?"
    ),
    "type": SymbolKind(
        _DOTTED_NAME,
        "{}",
        source_names=r"bool|int|float|complex|torch\.((cuda|npu|xpu)\.)?(sparse\.)?[A-Z][A-Za-z0-9]*Tensor",
    ),
}

GROUPS = {
    "tuple": GroupKind("({items})", "({items})", is_sequence=True),
    "list": GroupKind("[{items}]", "[{items}]", is_sequence=True),
    "size": GroupKind("torch.Size([{items}])", "({items})", is_sequence=True),
    "dict": GroupKind("{{{items}}}", "dict({items})", in_pairs=True),
    "nested": GroupKind("torch._nested_tensor_from_tensor_list([{items}])", "nested({items})"),
    "slice": GroupKind("slice({items})", "{0}:{1}:{2}", length=3),
    "range": GroupKind("range({items})", "range({items})", length=3),
    "complex": GroupKind("complex({items})", "complex({items})", length=2),
    "scalar": GroupKind("np.dtype({0}).type({1})", "scalar({items})", length=2),
    "array": GroupKind("{0}.cpu().numpy()", "array({items})", length=1),
    "storage": GroupKind("{0}.untyped_storage()", "storage({items})", length=1),
}
