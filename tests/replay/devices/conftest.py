"""The emulated NPU can never be unregistered, so tests that use `emulated_npu` run in one process of their own."""

import inspect
import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import pytest
import torch

from golden_replay.emulator import install

RUN_TEST = """
import pytest, runpy
try:
    runpy.run_path(path)[name](**arguments)
except pytest.fail.Exception as failure:  # it does not pickle
    raise AssertionError(str(failure)) from failure
"""


@pytest.fixture(scope="session")
def emulated_npu():
    if torch.__version__ < "2.10":
        pytest.skip("the emulated NPU needs torch 2.10")
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), initializer=install) as process:
        yield process


def pytest_pyfunc_call(pyfuncitem):
    if "emulated_npu" not in pyfuncitem.funcargs:
        return None
    arguments = {name: pyfuncitem.funcargs[name] for name in inspect.signature(pyfuncitem.function).parameters}
    test = {"path": str(pyfuncitem.path), "name": pyfuncitem.originalname, "arguments": arguments}
    pyfuncitem.funcargs["emulated_npu"].submit(exec, RUN_TEST, test).result()
    return True
