"""Runs a workload's step under a peer. usage: under_peer.py msprobe|regressions WORKLOAD.py FOLDER"""

import json
import runpy
import sys
from pathlib import Path

REGRESSION_TEST = """
import pytest
from __main__ import outputs

@pytest.mark.parametrize("output", outputs)
def test_output(output, ndarrays_regression):
    ndarrays_regression.check({"output": output.numpy()})
"""

peer, workload, folder = sys.argv[1], sys.argv[2], Path(sys.argv[3]).resolve()
step = runpy.run_path(workload)["prepare"]()
if peer == "msprobe":
    from msprobe.pytorch import PrecisionDebugger

    settings = folder.with_suffix(".json")
    settings.write_text(
        json.dumps({"task": "tensor", "level": "L1", "dump_path": str(folder), "tensor": {"data_mode": ["all"]}})
    )
    debugger = PrecisionDebugger(config_path=str(settings))
    debugger.start()
    step()
    debugger.stop()
    debugger.step()
else:
    import pytest

    outputs, flags = step(), [] if folder.exists() else ["--regen-all"]
    folder.mkdir(exist_ok=True)
    (folder / "test_outputs.py").write_text(REGRESSION_TEST)
    sys.exit(
        pytest.main(
            [
                "-q",
                "-p",
                "no:cacheprovider",
                "-p",
                "pytest_regressions.plugin",
                "-p",
                "pytest_datadir.plugin",
                f"--rootdir={folder}",
                str(folder),
                *flags,
            ]
        )
    )
