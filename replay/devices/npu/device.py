"""Ascend NPUs, through torch_npu or the emulator. It has run on no hardware."""

import dataclasses
from collections.abc import Sequence
from contextlib import AbstractContextManager
from importlib import import_module
from typing import Any

import torch
from msgspec.structs import replace

from golden.model.labels import FIRST_OUTPUT
from golden.model.npu_formats import INTERNAL_FORMATS_FLAG, format_name, holds, is_internal
from golden.model.records import Call, Outcome
from golden.ops.transfers import asks_for_float64, cast_target
from golden_replay.devices.base import Device
from golden_replay.devices.cpu import Cpu
from golden_replay.devices.flags import Flag, flags_in_torch
from golden_replay.devices.npu import errors
from golden_replay.devices.npu.chips import first_precision_mode, is_recent, starts_with_internal_formats
from golden_replay.devices.npu.fallback import fallbacks

_VERSIONS = {"cann": "CANN", "driver": "DRIVER", "cann kernels": "OPP_KERNEL"}


def _without_names(tensor: Any) -> torch.Tensor:
    """torch_npu's own ops refuse named dimensions, in the releases of torch that have them."""
    return tensor.rename(None) if hasattr(tensor, "rename") and tensor.has_names() else tensor


class Npu(Device):
    def __init__(self, name: str) -> None:
        self.torch_npu: Any = import_module("torch_npu")
        super().__init__(name)
        self.emulated: bool = getattr(self.torch_npu, "emulated", False)
        self._fallbacks = fallbacks(emulated=self.emulated)

    def hardware(self) -> str:
        chip = super().hardware()
        return f"emulated {chip} on {Cpu('cpu').hardware()}" if self.emulated else chip

    def facts(self) -> dict[str, str]:
        facts = {
            "torch_npu": str(self.torch_npu.__version__),
            "chip": ("emulated " if self.emulated else "") + super().hardware(),
            # Fixed when the process starts, so it cannot be a flag.
            "npu overflow": "inf and NaN" if self.module.utils.is_support_inf_nan() else "saturates",
        }
        version_of = self.module.utils.get_cann_version
        unknown = "emulated" if self.emulated else "unknown"
        return facts | {name: version_of(part) or unknown for name, part in _VERSIONS.items()}

    def flags(self) -> dict[str, Flag]:
        npu, chip = self.module, super().hardware()
        flags, precision = flags_in_torch("npu"), first_precision_mode(chip)
        if not hasattr(npu, "CubeMathType"):
            del flags["npu.cube_math_type"]
        missing: dict[str, dict[str, Any]] = {
            "npu.jit_compile": {"default": not is_recent(chip), "get": lambda: not npu.is_jit_compile_false()},
            INTERNAL_FORMATS_FLAG: {
                "default": starts_with_internal_formats(chip, self.torch_npu.__version__),
                "get": self._internal_formats,
            },
            "npu.cube_math_type": {"get": lambda: self._option("CUBE_MATH_TYPE")},
            "npu.precision_mode": {
                "default": precision,
                "get": lambda: self._option("ACL_PRECISION_MODE") or precision,
            },
            "npu.deterministic_level": {"get": self._deterministic_level},
        }
        return {name: dataclasses.replace(flag, **missing.get(name, {})) for name, flag in flags.items()}

    def _option(self, name: str) -> str:
        return (self.torch_npu._C._npu_getOption(name) or b"").decode()

    def _deterministic_level(self) -> int:
        """torch's own switch decides whether it is 0."""
        if not torch.are_deterministic_algorithms_enabled():
            return 0
        return max(self.torch_npu._C._npu_get_deterministic_level(), 1)

    def _internal_formats(self) -> bool:
        """The public switch is write-only."""
        return self._option("ALLOW_INTERNAL_FORMAT") != "disable"

    def _allow_internal_formats(self, allow: bool) -> None:
        self.module.config.allow_internal_format = allow

    def synchronize(self) -> None:
        try:
            super().synchronize()
        except RuntimeError as error:  # a fault, though torch_npu's compact output may leave no sign of that
            raise error if self.is_fault(error) else RuntimeError(f"NPU error: {error}") from None

    def storage_format(self, tensor: torch.Tensor) -> int | None:
        if tensor.layout != torch.strided:
            return None
        return int(self.torch_npu.get_npu_format(_without_names(tensor)))

    def requested_format(self, tensor: torch.Tensor) -> int | None:
        """A real NPU's result belongs to the format that it ran in. The emulator's holds for the one asked for."""
        actual = self.storage_format(tensor)
        return getattr(tensor.untyped_storage(), "requested_format", actual) if self.emulated else actual

    def cast_format(self, tensor: torch.Tensor, storage_format: int) -> torch.Tensor:
        """Recent chips ignore a request for an internal format unless those are switched on."""
        if not holds(storage_format, tensor.shape):
            return tensor  # `review` notes that the format was not exercised
        allowed = self._internal_formats()
        self._allow_internal_formats(allowed or is_internal(storage_format))
        try:
            return self.torch_npu.npu_format_cast(tensor, storage_format)
        finally:
            self._allow_internal_formats(allowed)

    def watch(self) -> AbstractContextManager[list[str]]:
        return self._fallbacks.watch()

    def review(self, call: Call, tensors: Sequence[torch.Tensor], outcome: Outcome) -> Outcome:
        output = outcome.tensors.get(FIRST_OUTPUT)
        if output and (output.device, output.dtype) == ("npu", "float32") and asks_for_float64(call):
            return Outcome(skipped="the NPU gave float32 for float64", environment=outcome.environment)
        formats: list[tuple[int | None, int | None]] = [
            (record.npu_format, self.storage_format(tensor))
            for record, tensor in zip(call.tensors, tensors, strict=True)
            if is_internal(record.npu_format)
        ]
        formats.append((cast_target(call), output.actual_format if output else None))
        notes = dict.fromkeys(
            f"{format_name(asked)} was not exercised: the NPU used {format_name(given)}"
            for asked, given in formats
            if is_internal(asked) and given is not None and asked != given
        )
        return replace(outcome, notes=(*outcome.notes, *notes)) if notes else outcome

    def error_text(self, error: BaseException) -> str:
        return errors.without_occasion(str(error))

    def is_fault(self, error: BaseException) -> bool:
        return super().is_fault(error) or errors.is_fault(str(error))
