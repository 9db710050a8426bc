"""OpInfo, the table of ops and sample inputs that PyTorch tests itself with."""

import random
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from torch.overrides import TorchFunctionMode

from golden.errors import GoldenError
from golden.model.recipes import seed_of
from golden_replay.bridge import functions

RealCall = tuple[Callable[..., Any], Sequence[Any], dict[str, Any]]


def tables() -> tuple[list[Any], list[Any]]:
    """Import OpInfo's plain and foreach entries. That takes seconds and changes torch's settings, so it waits."""
    try:
        from torch.testing._internal import common_utils

        # SciPy takes half a second to import, and serves only OpInfo's reference functions.
        with patch.object(common_utils, "TEST_SCIPY", False):
            from torch.testing._internal import common_methods_invocations as tables
    except ModuleNotFoundError as error:
        raise GoldenError(
            f"This suite uses torch's test helpers, which need {error.name}. Run `pip install {error.name}`."
        ) from None
    kinds = ("unary", "binary", "pointwise", "reduce", "other")
    return tables.op_db, [info for kind in kinds for info in getattr(tables, f"foreach_{kind}_op_db")]


def seed_for(info: Any, dtype: torch.dtype) -> None:
    """Make the samples of one entry and dtype the same each time, whatever was sampled before."""
    seed = seed_of(f"{info.name} {info.variant_test_name} {dtype}")
    torch.default_generator.manual_seed(seed)
    random.seed(seed)
    np.random.seed(seed % 2**32)


def _is_op(function: Callable[..., Any]) -> bool:
    return functions.is_known(functions.name_of(function) or "")


class _Found(BaseException):
    pass


class _Finder(TorchFunctionMode):
    """Stops at the first call of the op with this name."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self.name = name
        self.found: RealCall | None = None

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if _is_op(func) and str(functions.name_of(func)).rpartition(".")[2].startswith(self.name):
            self.found = func, args, kwargs or {}
            raise _Found
        return func(*args, **(kwargs or {}))


def real_call(name: str, function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> RealCall | None:
    """Find the op and its arguments, even inside one of OpInfo's lambdas, which seed or reorder. None for no op."""
    if _is_op(function):
        return function, args, kwargs
    if getattr(function, "__module__", None) == "torch.foreach":  # torch 2.16's wrappers of the `_foreach_` ops
        function = function.__wrapped__
    elif "<lambda>" not in getattr(function, "__name__", ""):
        return None
    with suppress(_Found, Exception), _Finder(name.rpartition(".")[2]) as finder:
        function(*args, **kwargs)
    return finder.found
