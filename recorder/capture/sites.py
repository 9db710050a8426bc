"""Where a call comes from: its source line and its module path, read from the stack."""

import linecache
import os
import sys
import threading
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from types import CodeType, FrameType, FunctionType
from typing import Any
from weakref import WeakKeyDictionary

import torch

import golden_recorder
import golden_replay
from golden.support.privacy import scrub
from golden_replay import compat

_LIBRARIES = tuple(package.__path__[0] + os.sep for package in (torch, golden_recorder, golden_replay))
_MODULE_CALL = compat.module_call.__code__
_DISPATCH = torch.overrides.handle_torch_function.__code__
THREAD_SCOPE = "thread:"

_USER, _LIBRARY, _MODULE, _HIDDEN = range(4)


@dataclass(frozen=True, slots=True)
class Line:
    source: str
    code: str
    function: str


def _role(code: CodeType) -> int:
    if code is _MODULE_CALL:
        return _MODULE
    if not code.co_filename.startswith(_LIBRARIES):
        return _USER
    # A checkpoint's recomputation repeats recorded calls and ends in a private exception. The rest is compiled.
    hidden = code.co_name == "recompute_fn" or code.co_filename.endswith("runtime_wrappers.py")
    return _HIDDEN if hidden else _LIBRARY


# On one line, so that moving its first line moves the call.
_forward = lambda function, args, kwargs: function(*args, **kwargs)  # noqa: E731


class Sites:
    def __init__(self) -> None:
        self._folder = Path.cwd()
        self._outer_test = _current_test()  # the test that is recording, if any, is no part of an id
        self._roles: dict[int, int] = {}
        self._codes: list[CodeType] = []  # alive, so that their ids stay theirs
        self._lines: dict[tuple[int, int], Line] = {}
        self._callers: dict[tuple[int, int], Callable[..., Any]] = {}
        self._paths: WeakKeyDictionary[torch.nn.Module, dict[int, str]] = WeakKeyDictionary()

    def locate(self, frame: FrameType | None) -> tuple[Line, str] | None:
        """The innermost line outside torch and the module path, or None for a call that is not to be recorded."""
        user = inner = outer = None
        roles = self._roles
        while frame is not None:
            role = roles.get(id(frame.f_code))
            if role is None:
                role = roles[id(frame.f_code)] = _role(frame.f_code)
                self._codes.append(frame.f_code)
            if role == _USER:
                user = user or frame
            elif role == _MODULE:
                inner, outer = inner or frame, frame
            elif role == _HIDDEN:
                return None
            frame = frame.f_back
        line = self._line(user) if user else Line("", "", "torch")
        return line, self._module_path(inner.f_locals["self"], outer.f_locals["self"]) if inner and outer else ""

    def _line(self, frame: FrameType) -> Line:
        key = id(frame.f_code), frame.f_lasti
        if key not in self._lines:
            file, number = frame.f_code.co_filename, frame.f_lineno
            function = f"{Path(file).stem}.{frame.f_code.co_name}".replace("<", "").replace(">", "")
            code = linecache.getline(file, number).strip()[:200]
            self._lines[key] = Line(scrub(f"{self.relative(file)}:{number}"), scrub(code), scrub(function))
        return self._lines[key]

    def relative(self, file: str) -> str:
        path = Path(self._folder, file)
        roots = [Path(root) for root in (str(self._folder), *sys.path) if root and path.is_relative_to(root)]
        # A library goes by its package. A root above the user's home would give their name away.
        libraries = [root for root in roots if root.name in ("site-packages", "dist-packages")]
        usable = libraries or [root for root in roots if root not in Path.home().parents]
        return path.relative_to(usable[0]).as_posix() if usable else path.name

    def _module_path(self, module: torch.nn.Module, root: torch.nn.Module) -> str:
        paths = self._paths.get(root)
        if paths is None or id(module) not in paths:
            paths = self._paths[root] = {
                id(child): path for path, child in root.named_modules(prefix=type(root).__name__)
            }
            paths.setdefault(id(module), f"{type(root).__name__}.{type(module).__name__}")
        return paths[id(module)]

    def caller(self, frame: FrameType) -> Callable[..., Any]:
        """A function that makes a call as if from the program's own line, so that warnings point there."""
        if frame.f_code is _DISPATCH and frame.f_back and frame.f_back.f_back:
            frame = frame.f_back.f_back
        key = id(frame.f_code), frame.f_lasti
        if key not in self._callers:
            code = frame.f_code
            self._codes.append(code)
            relocated = _forward.__code__.replace(
                co_filename=code.co_filename, co_name=code.co_name, co_firstlineno=frame.f_lineno
            )
            self._callers[key] = FunctionType(relocated, frame.f_globals)
        return self._callers[key]

    def scope(self, line: Line, module: str) -> str:
        """Where a call ran, for its id. It holds no line number or shape, so that edits leave it alone."""
        place = module or line.function
        if (test := _current_test()) and test != self._outer_test:
            place = f"{scrub(test)}/{module}".rstrip("/")
        return place if threading.get_ident() == threading.main_thread().ident else THREAD_SCOPE + place


def _current_test() -> str:
    return os.environ.get("PYTEST_CURRENT_TEST", "").rpartition(" (")[0] if "pytest" in sys.modules else ""
