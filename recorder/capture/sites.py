"""Where a call comes from: its source line and its module path, read from the stack."""

import os
import re
import sys
import threading
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from types import CodeType, FrameType, FunctionType
from typing import Any, NamedTuple

import torch

import golden_recorder
import golden_replay
from golden.model.records import Call
from golden.ops.unrecorded import THREAD_SCOPE
from golden.support.privacy import scrub, scrub_name, source_line
from golden_recorder.capture.module_paths import ModulePaths
from golden_replay import compat
from golden_replay.bridge import functions

OWN_FOLDERS = tuple(package.__path__[0] + os.sep for package in (golden_recorder, golden_replay))
_LIBRARIES = (torch.__path__[0] + os.sep, *OWN_FOLDERS)
_RESUMED = re.compile(r"(?:torch_dynamo_resume_in_)+(.*?)(?:_at_\d+)+$")  # a function, after a graph break
_MODULE_CALL = compat.module_call.__code__
_DISPATCH = torch.overrides.handle_torch_function.__code__

# What a frame means for the calls under it. Nothing above a worker's first frame counts, since a fork copied it.
_USER, _LIBRARY, _MODULE, _HIDDEN, _WORKER = range(1, 6)


@dataclass(frozen=True, slots=True)
class Line:
    source: str
    code: str
    function: str


NO_LINE = Line("", "", "torch")


class Site(NamedTuple):
    line: Line
    module: str
    place: str  # the middle of an id
    step: int = 0

    def call(self, op: str) -> Call:
        """A call from here, as yet without arguments."""
        line, like = self.line, functions.rounds_like(op)
        return Call(op, source=line.source, code=line.code, module=self.module, step=self.step, rounds_like=like)


def is_backend(module: str) -> bool:
    """Whether a module belongs to the package that brings a device to torch."""
    return module.partition(".")[0] in ("torch_npu", "torch_xla", f"torch_{compat.plugin_backend_name()}")


def _role(frame: FrameType) -> int:
    code, module = frame.f_code, str(frame.f_globals.get("__name__"))
    if code is _MODULE_CALL:
        return _MODULE
    if not code.co_filename.startswith(_LIBRARIES) and not is_backend(module):
        return _USER
    if code.co_name == "run_loader_worker":
        return _WORKER
    is_hidden = (
        code.co_name == "recompute_fn"  # a checkpoint repeats recorded calls, and ends in a private exception
        or module.endswith("runtime_wrappers")  # compiled code
        or code.co_name == "_as_tensor_fullprec"  # dynamo hands a float to a graph
        or module == "torch.multiprocessing.reductions"  # a tensor arrives from another process, whenever that is
        or (code.co_name == "<module>" and module != "__main__")  # a part of torch or of a backend is being imported
    )
    return _HIDDEN if is_hidden else _LIBRARY


# On one line, so that moving its first line moves the call.
_forward = lambda function, args, kwargs: function(*args, **kwargs)  # noqa: E731


class Sites:
    def __init__(self) -> None:
        self._folder = Path.cwd()
        self._outer_test = _current_test()  # the test that is recording, if any, is no part of an id
        self._roles: dict[int, int] = {}
        self._codes: list[CodeType] = []  # alive, so that their ids stay theirs
        self._lines: dict[tuple[int, int], Line] = {}
        self._files: dict[str, str] = {}
        self._callers: dict[tuple[int, int], Callable[..., Any]] = {}
        self._modules = ModulePaths()

    def locate(self, frame: FrameType | None) -> Site | None:
        """The innermost line outside torch and the module path, or None for a call that is not to be recorded."""
        user, roles, running = None, self._roles, []
        while frame is not None:
            role = roles.get(id(frame.f_code)) or self._learn_role(frame)
            if role == _USER:
                user = user or frame
            elif role == _MODULE:
                running.append(frame.f_locals["self"])
            elif role == _HIDDEN:
                return None
            elif role == _WORKER:
                break
            frame = frame.f_back
        line = self._line(user) if user else NO_LINE
        module = self._modules.path(running[::-1]) if running else ""
        return Site(line, module, self.place(line, module))

    def nearest_line(self, frame: FrameType | None) -> Line | None:
        """The line that `locate` gives, with no look at the stack above it."""
        while frame is not None:
            role = self._roles.get(id(frame.f_code)) or self._learn_role(frame)
            if role in (_USER, _HIDDEN):
                return self._line(frame) if role == _USER else None
            frame = frame.f_back
        return NO_LINE

    def _learn_role(self, frame: FrameType) -> int:
        self._codes.append(frame.f_code)
        return self._roles.setdefault(id(frame.f_code), _role(frame))

    def _line(self, frame: FrameType) -> Line:
        key = id(frame.f_code), frame.f_lasti
        if key not in self._lines:
            file, number = frame.f_code.co_filename, frame.f_lineno or frame.f_code.co_firstlineno
            name = _RESUMED.sub(r"\1", frame.f_code.co_name)
            function = f"{Path(file).stem}.{name}".replace("<", "").replace(">", "")
            self._lines[key] = Line(
                scrub(f"{self.relative(file)}:{number}"), source_line(file, number), scrub_name(function)
            )
        return self._lines[key]

    def relative(self, file: str) -> str:
        if file not in self._files:
            self._files[file] = self._relative(file)
        return self._files[file]

    def _relative(self, file: str) -> str:
        path = Path(self._folder, file)
        roots = [Path(root) for root in (str(self._folder), *sys.path) if root and path.is_relative_to(root)]
        # A library goes by its package. A root above the user's home would give their name away.
        libraries = [root for root in roots if root.name in ("site-packages", "dist-packages")]
        usable = libraries or [root for root in roots if root not in Path.home().parents]
        return path.relative_to(usable[0]).as_posix() if usable else path.name

    def caller(self, frame: FrameType) -> Callable[..., Any]:
        """A function that makes a call as if from the program's own line, so that warnings point there."""
        if frame.f_code is _DISPATCH and frame.f_back and frame.f_back.f_back:
            frame = frame.f_back.f_back
        key = id(frame.f_code), frame.f_lasti
        if key not in self._callers:
            code = frame.f_code
            self._codes.append(code)
            relocated = _forward.__code__.replace(
                co_filename=code.co_filename, co_name=code.co_name, co_firstlineno=frame.f_lineno or code.co_firstlineno
            )
            self._callers[key] = FunctionType(relocated, frame.f_globals)
        return self._callers[key]

    def place(self, line: Line, module: str) -> str:
        """Where a call ran, for its id. It holds no line number or shape, so that edits leave it alone."""
        place = module or line.function
        if (test := _current_test()) and test != self._outer_test:
            place = f"{scrub_name(test)}/{module}".rstrip("/")
        return place if threading.get_ident() == threading.main_thread().ident else THREAD_SCOPE + place


def _current_test() -> str:
    return os.environ.get("PYTEST_CURRENT_TEST", "").rpartition(" (")[0]
