"""Runs a script or a module in this process, the way `python` would."""

import os
import pkgutil
import runpy
import sys
from collections.abc import Sequence
from importlib.machinery import SourceFileLoader


def run_as_main(target: str, is_module: bool, args: Sequence[str]) -> None:
    """In the real `__main__`, which pickling, unittest and spawned children look into."""
    namespace = vars(sys.modules["__main__"])
    for name in [name for name in namespace if not name.startswith("__")]:
        del namespace[name]
    sys.argv = ["-m" if is_module else target, *args]
    path = os.path.abspath(target)
    if is_module:
        sys.path.insert(0, os.getcwd())
        runpy._run_module_as_main(target)  # type: ignore[attr-defined]
    elif pkgutil.get_importer(path) is not None:  # a folder or a zip file
        sys.path.insert(0, path)
        runpy._run_module_as_main("__main__", alter_argv=False)  # type: ignore[attr-defined]
    else:
        sys.path.insert(0, os.path.dirname(os.path.realpath(path)))
        loader = SourceFileLoader("__main__", path)
        namespace.update(__file__=path, __loader__=loader)
        exec(loader.source_to_code(loader.get_data(path), path), namespace)
