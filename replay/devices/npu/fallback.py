"""Notices when torch_npu runs an op on the CPU.

It says so once for each op, and from C++ straight to file descriptor 2. So the first time is read from there, and a
tripwire in the dispatcher catches the later ones. Where torch_npu is silent, every op that it lacks gets a tripwire
from the start.
"""

import os
import re
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import torch

from golden_replay.devices.npu.dispatch import operator_named, with_tensor_operands

_NO_KERNEL = re.compile(r"CAUTION: The operator '([\w:.]+)'.* will fall back to run on the CPU")
# Some kernels go to the CPU by themselves, and only for some arguments.
_BY_CHOICE = re.compile(r"will fall ?back to (run on the )?CPU")
_SILENCERS = ("TORCH_NPU_DISABLED_WARNING", "TORCH_NPU_WARNING_DISABLE")
_Key = torch._C.DispatchKey


def _is_silent() -> bool:
    """torch_npu warns only on rank 0, and not at all when it is told not to."""
    return os.environ.get("RANK", "0") != "0" or any(os.environ.get(name, "0") != "0" for name in _SILENCERS)


def _left_to_the_cpu() -> list[str]:
    """The ops that have a CPU kernel, and none that would serve an NPU."""
    has = torch._C._dispatch_has_kernel_for_dispatch_key
    composites = ("ImplicitAutograd", "ExplicitAutograd", "ExplicitAutogradNonFunctional")
    serving = ("PrivateUse1", *(f"Composite{kind}" for kind in composites))
    names = torch._C._dispatch_get_registrations_for_dispatch_key("CPU")
    return [name for name in names if not any(has(name, key) for key in serving)]


class Fallbacks:
    def __init__(self, *, emulated: bool) -> None:
        self._log = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115 (lives as long as the process)
        self._redirecting = threading.Lock()
        self._tripwires: dict[str, torch.library.Library] = {}
        self._watchers: dict[int, list[str]] = {}
        if _is_silent() and not emulated:  # the emulator serves all ops with one kernel
            for name in _left_to_the_cpu():
                self._lay_tripwire(name)

    @contextmanager
    def watch(self) -> Iterator[list[str]]:
        """Once the block ends, the list holds a reason for each op that fell back inside it."""
        reasons: list[str] = []
        self._watchers[id(reasons)] = reasons
        try:
            with self._reading_stderr():
                yield reasons
        finally:
            del self._watchers[id(reasons)]

    @contextmanager
    def _reading_stderr(self) -> Iterator[None]:
        if not self._redirecting.acquire(blocking=False):  # an outer call or another thread is reading
            yield
            return
        stderr = os.dup(2)
        os.dup2(self._log.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(stderr, 2)
            os.close(stderr)
            text = self._drain() if self._log.tell() else b""
            self._redirecting.release()
            for line in text.decode(errors="replace").splitlines():
                if notice := _NO_KERNEL.search(line):
                    self._fell_back(notice[1])
                    if notice[1] in torch._C._dispatch_get_all_op_names():
                        self._lay_tripwire(notice[1])
                elif _BY_CHOICE.search(line):
                    self._fell_back("a kernel")

    def _drain(self) -> bytes:
        self._log.seek(0)
        text = self._log.read()
        self._log.seek(0)
        self._log.truncate()
        os.write(2, text)
        return text

    def _fell_back(self, name: str) -> None:
        reason = f"{name} fell back to the CPU"
        for reasons in list(self._watchers.values()):
            if reason not in reasons:
                reasons.append(reason)

    def _lay_tripwire(self, name: str) -> None:
        """BackendSelect is the last stop before a device's kernel, and only factories use it."""
        if name in self._tripwires or torch._C._dispatch_has_kernel_for_dispatch_key(name, "BackendSelect"):
            return
        op = operator_named(name)

        def tripwire(keys: Any, *args: Any, **kwargs: Any) -> Any:
            if keys.has(_Key.PrivateUse1):
                self._fell_back(name)
            below = keys & torch._C._dispatch_keyset_full_after(_Key.BackendSelect)
            with torch._C.DisableTorchFunction():
                return op.redispatch(below, *with_tensor_operands(op, args), **kwargs)

        library = self._tripwires[name] = torch.library.Library(op.namespace, "IMPL")
        library.impl(op, tripwire, "BackendSelect", with_keyset=True)


@cache
def fallbacks(*, emulated: bool) -> Fallbacks:
    """One for all of a process's NPUs, since they share its standard error and its dispatcher."""
    return Fallbacks(emulated=emulated)
