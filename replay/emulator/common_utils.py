"""Stands in for torch_npu's test helpers: `common_utils`, `common_distributed` and `decorator`."""

import inspect
import itertools
import os
import unittest
from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any

import numpy as np
import torch

from golden_replay.emulator import runtime

Pair = tuple[torch.Tensor, torch.Tensor]
Decorator = Callable[[Any], Any]


def get_npu_device() -> str:
    return f"npu:{os.environ.get('SET_NPU_DEVICE', 0)}"


def set_npu_device() -> str:
    runtime.set_device(get_npu_device())
    return get_npu_device()


def _on_both(values: np.ndarray, npu_format: int = -1, device: str | None = None) -> Pair:
    host = torch.from_numpy(values)
    moved = host.to(device or get_npu_device())
    return host, moved if npu_format == -1 else torch.ops.npu.npu_format_cast(moved, npu_format)


def create_common_tensor(item: Sequence[Any], minValue: float, maxValue: float, device: str | None = None) -> Pair:
    dtype, npu_format, shape = item[:3]
    return _on_both(np.random.uniform(minValue, maxValue, shape).astype(dtype), npu_format, device)


def create_dtype_tensor(
    shape: Sequence[int],
    dtype: torch.dtype,
    npu_format: int = -1,
    min_value: int = -5,
    max_value: int = 5,
    no_zero: bool = False,
    device: str | None = None,
) -> Pair:
    """Any dtype but float16, float32 and bool gives int32, as in torch_npu."""
    values: np.ndarray
    if floating := {torch.float16: "float16", torch.float32: "float32"}.get(dtype):
        values = np.random.uniform(min_value, max_value, shape).astype(floating)
    elif dtype == torch.bool:
        values = np.random.randint(2, size=shape).astype(bool)
    else:
        values = np.random.randint(min_value, max_value + 1, shape).astype(np.int32)
    if no_zero:
        values[values == 0] = 1
    return _on_both(values, npu_format if floating else -1, device)


def test_2args_broadcast(fn: Callable[..., torch.Tensor]) -> list[list[np.ndarray]]:
    results = []
    for shapes in itertools.product([(2, 3, 4, 5)], [(1, 1, 1), (4, 5)]):
        pairs = [_on_both(np.random.rand(*shape).astype(np.float32)) for shape in shapes]
        results.append([fn(*operands).cpu().numpy() for operands in zip(*pairs, strict=True)])
    return results


test_2args_broadcast.__test__ = False  # type: ignore[attr-defined]


def SupportedDevices(supported_devices: Sequence[str]) -> Decorator:
    chip = runtime.get_device_name()
    family = chip[: 12 if chip.startswith("Ascend910_") else 9 if chip.startswith("Ascend950") else 10]
    return unittest.skipUnless(family in supported_devices, f"runs on {supported_devices}, and this is {chip}")


def SkipIfNotGteCANNVersion(base_version: str, module: str = "CANN") -> Decorator:
    """The emulator has no CANN, and passes for any version so that such tests are recorded."""
    return lambda test: test


def skipIfUnsupportMultiNPU(npu_number_needed: int) -> Decorator:
    return unittest.skipIf(npu_number_needed > runtime.device_count(), f"needs {npu_number_needed} NPUs")


def _axis(name: str) -> Callable[..., Decorator]:
    def over(*values: object) -> Decorator:
        def mark(test: Any) -> Any:
            test.axes = getattr(test, "axes", {}) | {name: values}
            return test

        return mark

    return over


Dtypes, Formats = _axis("dtype"), _axis("format")


def instantiate_tests(cls: type) -> type:
    """Replace each test that has `Dtypes` or `Formats` with one test for each combination."""
    for name, test in list(vars(cls).items()):
        if not (axes := dict(sorted(getattr(test, "axes", {}).items()))):
            continue
        delattr(cls, name)
        parameters = inspect.signature(test).parameters
        keywords = [next(parameter for parameter in parameters if axis in parameter) for axis in axes]
        for values in itertools.product(*axes.values()):
            given = dict(zip(keywords, values, strict=True)) | ({"device": "npu"} if "device" in parameters else {})
            suffix = "".join(f"_{str(value).removeprefix('torch.')}" for value in values)
            setattr(cls, name + suffix, _bound(test, given))
    return cls


def _bound(test: Callable[..., None], given: dict[str, Any]) -> Callable[[Any], None]:
    @wraps(test)  # keeps unittest's skip marks
    def run(self: Any) -> None:
        test(self, **given)

    return run
