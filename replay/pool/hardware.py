"""A short-lived process that says which chip a setup runs on."""

import sys

import msgspec
import torch

from golden.errors import GoldenError
from golden.options import Setup
from golden_replay.bridge.prepare import prepare
from golden_replay.devices import open_device


def main() -> None:
    setup = msgspec.json.decode(sys.argv[1], type=Setup)
    try:
        prepare(setup)
        first_device = (setup.device or _default_device()).partition(",")[0]
        print(open_device(first_device).hardware())
    except GoldenError as error:
        sys.exit(str(error))


def _default_device() -> str:
    """The kind of accelerator that is present, or else the CPU."""
    for kind in ("npu", "cuda", "xpu"):
        if hasattr(torch, kind) and getattr(torch, kind).is_available():
            return kind
    return "cpu"
