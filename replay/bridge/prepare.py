"""Readies a process to run ops: the emulated NPU, seeds, and the modules that the user named."""

import importlib
import importlib.util
import random
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType

import numpy as np
import torch

from golden.errors import GoldenError
from golden.options import Setup
from golden_replay import emulator


def prepare(setup: Setup) -> None:
    prepare_torch(setup, Path.cwd())
    if (seed := _seed(setup)) is not None:
        random.seed(seed)
        np.random.seed(seed % 2**32)


def prepare_torch(setup: Setup, folder: Path) -> None:
    """All of `prepare` that needs torch. The modules are named from `folder`."""
    if setup.emulated_chip:
        emulator.install(setup.emulated_chip)
    for name in setup.imports:
        load(name, folder)
    if (seed := _seed(setup)) is not None:
        torch.manual_seed(seed)


def _seed(setup: Setup) -> int | None:
    return 0 if setup.seed is None and setup.emulated_chip else setup.seed


@contextmanager
def users_code(name: str) -> Iterator[None]:
    """Turn an exception in a user's file into a GoldenError that says where it is."""
    try:
        yield
    except GoldenError:
        raise
    except (Exception, SystemExit) as error:
        frames = [
            frame for frame in traceback.extract_tb(error.__traceback__) if Path(frame.filename).stem == Path(name).stem
        ]
        where = f" at line {frames[-1].lineno}" if frames else ""
        raise GoldenError(f"{name} failed{where}: {type(error).__name__}: {error}. Fix it and run again.") from None


def load(name: str, start: Path = Path()) -> ModuleType:
    """Import a module or a file. As under `python`, its own folder is where its imports are found."""
    path = start / name
    is_file = path.suffix == ".py"
    if is_file and not path.is_file():
        raise GoldenError(f"There is no file {name}. Check the path.")
    folder = str(path.resolve().parent if is_file else start.resolve())
    if folder not in sys.path:
        sys.path.insert(0, folder)
    with users_code(name):
        if not is_file:
            return importlib.import_module(name)
        known = sys.modules.get(path.stem)
        if known and getattr(known, "__file__", None) == str(path.resolve()):
            return known
        spec = importlib.util.spec_from_file_location(path.stem, path.resolve())
        assert spec and spec.loader
        module = importlib.util.module_from_spec(spec)
        sys.modules.setdefault(path.stem, module)  # never in place of another, such as `random`
        spec.loader.exec_module(module)
        return module
