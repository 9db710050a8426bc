"""The libraries that are slow to import and that many commands never need. Each loads at its first use."""

import sys
from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import hashlib as hashlib
    import multiprocessing as multiprocessing
    from concurrent import futures as futures

    import h5py as h5py
    import jinja2 as jinja2
    import ml_dtypes as ml_dtypes
    import ray as ray
    import tomllib as tomllib
    from rich import console as console
    from rich import progress as progress
    from scipy import optimize as optimize
    from scipy import stats as stats

LIBRARIES = {
    "console": "rich.console",
    "futures": "concurrent.futures",
    "h5py": "h5py",  # a recorded program starts without waiting for it
    "hashlib": "hashlib",  # it loads OpenSSL
    "jinja2": "jinja2",
    "ml_dtypes": "ml_dtypes",
    "multiprocessing": "multiprocessing",
    "optimize": "scipy.optimize",
    "progress": "rich.progress",
    "ray": "ray",  # optional
    "stats": "scipy.stats",
    "tomllib": "tomllib" if sys.version_info >= (3, 11) else "tomli",
}


def __getattr__(name: str) -> ModuleType:
    if name not in LIBRARIES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return import_module(LIBRARIES[name])
