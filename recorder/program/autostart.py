"""Starts capture when the program imports torch, and no sooner: what it sets up before that must still take effect."""

import json
import os
import sys
import threading
from collections.abc import Callable
from contextlib import nullcontext
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

import golden  # noqa: F401 (now, before the program's folder is on the path and can shadow it)
from golden_recorder.capture.helper_processes import is_helper
from golden_recorder.program import presence
from golden_replay.pool.child import RECORDING_VARIABLE, die_with, lasting_imports


class _AfterImport:
    """Calls a function once a module has been imported."""

    def __init__(self, name: str, then: Callable[[], object]) -> None:
        self._name, self._then = name, then

    def find_spec(self, name: str, *where: Any) -> ModuleSpec | None:
        if name != self._name:
            return None
        specs = (finder.find_spec(name, *where) for finder in sys.meta_path if finder is not self)
        spec: Any = next(filter(None, specs), None)
        if spec:
            execute = spec.loader.exec_module

            def exec_module(module: ModuleType) -> None:
                with lasting_imports() if name == "torch" else nullcontext():
                    execute(module)
                    sys.meta_path.remove(self)
                    self._then()

            spec.loader.exec_module = exec_module
        return spec


def _after_import(name: str, then: Callable[[], object]) -> None:
    if name in sys.modules:
        then()
    else:
        sys.meta_path.insert(0, _AfterImport(name, then))


def arm() -> None:
    """In a process of a recorded program, arrange for capture to start."""
    launch = json.loads(os.environ.get(RECORDING_VARIABLE, "null"))
    if not launch or not os.path.isdir(launch["folder"]):
        return
    is_main = os.getppid() == launch["parent"]
    if not is_main and is_helper(sys.orig_argv):
        return
    presence.announce(launch["folder"])
    _after_import("torch", lambda: import_module("golden_recorder.program.process").record_process(is_main=is_main))
    is_emulated = "emulated_chip" in launch["setup"]
    if (seed := launch["setup"].get("seed", 0 if is_emulated else None)) is not None:
        _after_import("random", lambda: sys.modules["random"].seed(seed))
        _after_import("numpy.random", lambda: sys.modules["numpy.random"].seed(seed % 2**32))
    if is_main:
        die_with(launch["parent"])
        _import_torch_before_threads()
    if is_emulated:  # or else a program that begins with `import torch_npu` would not find the emulator's
        import_module("torch")


def _import_torch_before_threads() -> None:
    """Import torch when the first thread starts, since one that is running cannot be brought under the mode."""
    original = threading.Thread.start

    def start(thread: threading.Thread) -> None:
        threading.Thread.start = original  # type: ignore[method-assign]
        import_module("torch")
        original(thread)

    threading.Thread.start = start  # type: ignore[assignment, method-assign]
