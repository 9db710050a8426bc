"""The emulated `torch.npu`. Its settings are kept and reported; only the storage format setting has an effect."""

from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum
from functools import partial
from types import SimpleNamespace
from typing import Any

import torch

from golden_replay.devices.npu.chips import is_recent

# Like a real NPU, the device draws other numbers than the CPU does from the same seed.
_STREAM = 0x4E5055

CubeMathType = IntEnum(
    "CubeMathType", ["KEEP_DTYPE", "ALLOW_FP32_DOWN_PRECISION", "USE_FP16", "USE_HF32", "USE_FP32_ADD"], start=0
)

generator = torch.Generator().manual_seed(torch.initial_seed() ^ _STREAM)
options: dict[str, str] = {}
conv = SimpleNamespace(allow_hf32=True)
amp = SimpleNamespace(autocast=partial(torch.autocast, "npu"), GradScaler=partial(torch.GradScaler, "npu"))
_chip = SimpleNamespace(name="")


class _Config:
    """Write-only, as torch_npu's is."""

    def __setattr__(self, name: str, value: object) -> None:
        if name == "allow_internal_format":
            options["ALLOW_INTERNAL_FORMAT"] = "enable" if value else "disable"


class _Matmul:
    allow_hf32 = False

    @property
    def cube_math_type(self) -> int | None:
        return CubeMathType(int(number)) if (number := options.get("CUBE_MATH_TYPE")) else None

    @cube_math_type.setter
    def cube_math_type(self, value: int) -> None:
        options["CUBE_MATH_TYPE"] = str(int(value))


config, matmul = _Config(), _Matmul()


def choose_chip(name: str) -> None:
    _chip.name = name
    config.allow_internal_format = not is_recent(name)
    set_compile_mode(not is_recent(name))
    options.pop("ACL_PRECISION_MODE", None)


def get_option(name: str) -> bytes | None:
    return options[name].encode() if name in options else None


def set_option(option: dict[str, object]) -> None:
    options.update({name: str(value) for name, value in option.items()})


def set_compile_mode(jit_compile: bool = False) -> None:
    options["jitCompile"] = "enable" if jit_compile else "disable"


def is_jit_compile_false() -> bool:
    return options.get("jitCompile") != "enable"


def set_deterministic_level(level: int) -> None:
    if bool(level) != torch.are_deterministic_algorithms_enabled():
        torch.use_deterministic_algorithms(bool(level))
    options["deterministic_level"] = str(level)


def deterministic_level() -> int:
    return int(options.get("deterministic_level", 0))


def use_compatible_impl(is_enable: bool) -> None:
    options["TORCH_NPU_USE_COMPATIBLE_IMPL"] = "1" if is_enable else "0"


def are_compatible_impl_enabled() -> bool:
    return options.get("TORCH_NPU_USE_COMPATIBLE_IMPL") == "1"


def is_bf16_supported(including_emulation: bool = False) -> bool:
    return is_recent(_chip.name)


def get_amp_supported_dtype() -> list[torch.dtype]:
    return [torch.float16, torch.bfloat16, torch.float32]


def get_device_name(device: object = None) -> str:
    return _chip.name


def is_available() -> bool:
    return True


is_initialized = is_available


def _is_in_bad_fork() -> bool:
    return False


def device_count() -> int:
    return 1


def current_device() -> int:
    return 0


def set_device(device: Any) -> None:
    index = device if device is None or isinstance(device, int) else torch.device(device).index
    if index is not None and index > 0:
        raise RuntimeError(f"The emulated NPU has one device, so there is no npu:{index}")


@contextmanager
def device(device: Any) -> Iterator[None]:
    set_device(device)
    yield


def synchronize(device: object = None) -> None:
    """Emulated kernels finish before they return, and nothing is cached."""


empty_cache = init = synchronize


def manual_seed(seed: int) -> None:
    generator.manual_seed(int(seed) ^ _STREAM)


manual_seed_all = manual_seed


def initial_seed() -> int:
    return generator.initial_seed() ^ _STREAM


def get_rng_state(device: object = "npu") -> torch.Tensor:
    return generator.get_state()


def set_rng_state(new_state: torch.Tensor, device: object = "npu") -> None:
    generator.set_state(new_state)
