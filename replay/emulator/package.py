"""Registers the device with torch, and builds the `torch_npu` modules in memory."""

import sys
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from types import ModuleType
from typing import Any

import torch
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

from golden.model.npu_formats import Format
from golden_replay.devices.npu.chips import is_recent
from golden_replay.emulator import (
    accelerator,
    common_utils,
    generators,
    kernels,
    memory,
    ops,
    refusals,
    runtime,
    testcase,
)

_libraries: list[torch.library.Library] = []  # a registration lasts as long as its library


def _module(name: str, **members: Any) -> ModuleType:
    def lacks(member: str) -> Any:
        raise AttributeError(f"The emulated NPU has no {name}.{member}. Record this test on a real NPU.")

    module = sys.modules[name] = module_from_spec(ModuleSpec(name, None, is_package=True))
    vars(module).update(members, __getattr__=lacks)
    parent, _, child = name.rpartition(".")
    if parent:
        setattr(sys.modules[parent], child, module)
    return module


def _public(module: ModuleType) -> dict[str, Any]:
    return {name: value for name, value in vars(module).items() if not name.startswith("__")}


def register() -> None:
    aten, everything, npu = (torch.library.Library(*each) for each in (("aten", "IMPL"), ("_", "IMPL"), ("npu", "DEF")))
    _libraries.extend((aten, everything, npu))
    ops.register(npu)
    names = {schema.partition("(")[0].partition(".")[0] for schema in ops.OPS}
    exported = {name: getattr(torch.ops.npu, name) for name in names}
    exported["get_npu_format"] = lambda tensor: Format(torch.ops.npu.get_npu_format(tensor))

    _module("torch_npu", emulated=True, __version__="emulated", Format=Format, **exported)
    _module("torch_npu._C", _npu_getOption=runtime.get_option, _npu_get_deterministic_level=runtime.deterministic_level)
    _module("torch_npu.utils", get_cann_version=lambda module="CANN": "")
    backend = _module("torch_npu.npu", **_public(runtime))
    _module("torch_npu.npu.amp", **vars(runtime.amp))
    _module(
        "torch_npu.npu.utils",
        get_cann_version=lambda module="CANN": "",
        is_support_inf_nan=lambda: is_recent(runtime.get_device_name()),
        _is_gte_cann_version=lambda version, module="CANN": True,
        **_public(runtime),
    )
    _module("torch_npu.testing")
    _module("torch_npu.testing.testcase", TestCase=testcase.TestCase, run_tests=testcase.run_tests)
    for name in ("common_utils", "common_distributed", "decorator"):
        _module(f"torch_npu.testing.{name}", **_public(common_utils))

    _setup_privateuseone_for_python_backend("npu", backend)
    memory.replace_allocator()
    generators.register()
    kernels.register(aten, everything)
    refusals.register(aten)
    accelerator.register(aten, everything)
