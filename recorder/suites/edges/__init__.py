"""Takes every op through hard inputs: layouts, dtypes, special values and long dimensions, alone and together.

General rules vary OpInfo's samples, and a variation becomes a case where stock torch defines its result on the CPU.
A process of its own finds that out, so that the stack under test has no say in which cases it gets.
"""

import pickle
import subprocess
from collections.abc import Iterator

from golden.errors import GoldenError
from golden.suite import Planned
from golden_replay.pool import spawn

_STOCK_TORCH = {
    "TORCH_DEVICE_BACKEND_AUTOLOAD": "0",
    "CUDA_VISIBLE_DEVICES": "",
    "OMP_NUM_THREADS": "1",  # threads do not survive a fork
}


def cases(select: str | None = None) -> Iterator[Planned]:
    """Given a `-k` expression, it leaves out the ops whose names rule them out."""
    process = spawn.start(f"{__name__}.process", [select or ""], _STOCK_TORCH, stdout=subprocess.PIPE)
    assert process.stdout
    try:
        while (samples := pickle.load(process.stdout)) is not None:
            if isinstance(samples, GoldenError):
                raise samples
            yield from (sample.planned() for sample in samples)
    except EOFError:
        ending = spawn.ending(process.wait())
        raise GoldenError(f"The planner of the edges suite {ending}. Check that `import torch` works here.") from None
    finally:
        process.kill()
        process.communicate()
