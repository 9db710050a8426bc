"""Stands in for `torch_npu.testing.testcase`. Assertions compare on the host and are not recorded."""

import os
import random
import unittest
from collections.abc import Mapping
from numbers import Number
from typing import Any

import numpy as np
import torch

from golden_replay.devices.npu.dispatch import unrecorded
from golden_replay.emulator.common_utils import set_npu_device

_NUMERIC = (torch.Tensor, np.ndarray, np.generic, Number)
_SEQUENCE = (list, tuple)


def run_tests() -> None:
    unittest.main()


def _values(value: Any) -> np.ndarray:
    if not isinstance(value, torch.Tensor):
        return np.asarray(value)
    host = value.detach().cpu().to_dense()
    return (host.float() if host.dtype == torch.bfloat16 else host).numpy(force=True)


def _gaps(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Zero between equal infinities and between NaNs, and infinite where only one side is NaN."""
    wide = np.result_type(x, y, np.float64)
    with np.errstate(invalid="ignore"):
        gaps = np.abs(x.astype(wide) - y.astype(wide))
    return np.where((x == y) | ((x != x) & (y != y)), 0, np.where(np.isnan(gaps), np.inf, gaps))


class TestCase(unittest.TestCase):
    precision = 1e-5
    exact_dtype = False
    maxDiff = None
    npu_device: str

    @classmethod
    def setUpClass(cls) -> None:
        cls.npu_device = set_npu_device()

    def setUp(self) -> None:
        seed = int(os.environ.get("SEED", "666"))
        torch.manual_seed(seed)
        random.seed(seed)

    @unrecorded
    def assertRtolEqual(
        self,
        x: Any,
        y: Any,
        prec: float = 1e-4,
        prec16: float = 1e-3,
        auto_trans_dtype: bool = False,
        message: Any = None,
    ) -> None:
        """The tolerance is also the share of elements that may miss it, absolutely or relatively."""
        if isinstance(x, _SEQUENCE) and isinstance(y, _SEQUENCE):
            for pair in zip(x, y, strict=False):
                self.assertRtolEqual(*pair, prec, prec16, auto_trans_dtype, message)
            return
        if isinstance(y, torch.Tensor) and (auto_trans_dtype or isinstance(x, _SEQUENCE)):
            x = torch.as_tensor(x, dtype=y.dtype)
        if isinstance(x, torch.Tensor) and isinstance(y, _SEQUENCE):
            y = torch.as_tensor(y, dtype=x.dtype)
        a, b = _values(x), _values(y)
        super().assertEqual((a.shape, a.dtype), (b.shape, b.dtype), message)
        self.assertTrue(np.array_equal(a != a, b != b), message or "NaNs are in different places")
        gaps, sizes = _gaps(a, b), np.maximum(_gaps(a, np.zeros(())), _gaps(b, np.zeros(())))
        if getattr(x, "dtype", None) is torch.bfloat16:
            close = np.allclose(a, b, rtol=prec16, atol=prec16)
        else:
            limit = 0 if a.dtype == bool else prec16 if a.dtype == np.float16 else prec
            with np.errstate(invalid="ignore"):
                relative_misses = np.isinf(gaps) | (gaps > limit * sizes)
            close = bool(min(np.sum(gaps > limit), np.sum(relative_misses)) <= limit * a.size)
        self.assertTrue(close, message or f"result error: off by up to {gaps.max(initial=0)}")

    @unrecorded
    def assertEqual(
        self, x: Any, y: Any, prec: Any = None, message: str = "", allow_inf: bool = False, exact_dtype: Any = None
    ) -> None:
        if isinstance(prec, str):
            prec, message = None, prec
        if isinstance(x, Mapping) and isinstance(y, Mapping):
            super().assertEqual(set(x), set(y), message)
            x, y = list(x.values()), [y[key] for key in x]
        if isinstance(x, _NUMERIC) and isinstance(y, _NUMERIC):
            a, b = _values(x), _values(y)
            if not isinstance(x, Number) and not isinstance(y, Number):
                super().assertEqual(a.shape, b.shape, message)
            if (self.exact_dtype if exact_dtype is None else exact_dtype) and torch.is_tensor(x) and torch.is_tensor(y):
                super().assertEqual(x.dtype, y.dtype, message)
            if torch.is_tensor(x) and torch.is_tensor(y) and a.dtype.itemsize >= 4:
                b = b.astype(a.dtype)  # torch_npu compares in the first tensor's dtype
            self.assertLessEqual(_gaps(a, b).max(initial=0), self.precision if prec is None else prec, message)
        elif all(isinstance(side, (*_SEQUENCE, torch.Tensor, np.ndarray)) for side in (x, y)):
            super().assertEqual(len(x), len(y), message)
            for pair in zip(x, y, strict=True):
                self.assertEqual(*pair, prec, message, allow_inf, exact_dtype)
        else:
            super().assertEqual(x, y, message)

    def assertNotEqual(self, x: Any, y: Any, prec: Any = None, message: str = "") -> None:
        try:
            self.assertEqual(x, y, prec)
        except self.failureException:
            return
        self.fail(message or "the two sides are equal")

    def assertAlmostEqual(  # type: ignore[override]
        self, x: Any, y: Any, places: int | None = None, msg: str = "", delta: Any = None, allow_inf: bool = False
    ) -> None:
        self.assertEqual(x, y, 10.0**-places if places else delta, msg)
