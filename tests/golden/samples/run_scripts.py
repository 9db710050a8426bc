"""Runs many reproducers in one process, where golden cannot be imported: SETUP.py DEVICE SCRIPT..."""

import contextlib
import io
import json
import runpy
import sys
import traceback

import torch

setup, device, *scripts = sys.argv[1:]
kept = setup and runpy.run_path(setup)
sys.modules.update(dict.fromkeys(["golden", "ml_dtypes", "scipy", "h5py"]))
found = {}
for script in scripts:
    sys.argv, printed = [script, device], io.TextIOWrapper(io.BytesIO())
    with contextlib.redirect_stdout(printed):
        try:
            runpy.run_path(script, run_name="__main__")
        except SystemExit as end:
            status = end.code
        except Exception:
            status = 1
            traceback.print_exc(file=printed)
    torch.set_default_dtype(torch.float32)
    torch.set_flush_denormal(False)
    printed.seek(0)
    found[script] = status, printed.read()
print(json.dumps(found))
