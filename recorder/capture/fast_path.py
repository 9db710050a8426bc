"""Transformers under `eval` leave their fast path when any mode is on, which changes what they compute."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Any

import torch

_ASKERS = (torch.nn.modules.transformer.__file__, torch.nn.modules.activation.__file__)


@contextmanager
def answering_transformers(has_torch_function: Callable[[Any], bool]) -> Iterator[None]:
    """Give their running code this function. Compilers, which know the real one by identity, still find that."""

    class Overrides(ModuleType):
        @property
        def has_torch_function(self) -> Callable[[Any], bool]:
            is_asker = sys._getframe(1).f_code.co_filename in _ASKERS and torch._C._len_torch_function_stack()
            return has_torch_function if is_asker else vars(self)["has_torch_function"]

        @has_torch_function.setter
        def has_torch_function(self, function: Callable[[Any], bool]) -> None:
            vars(self)["has_torch_function"] = function

    torch.overrides.__class__ = Overrides
    try:
        yield
    finally:
        torch.overrides.__class__ = ModuleType
