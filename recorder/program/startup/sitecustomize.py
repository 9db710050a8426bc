"""Arms the recorder in every Python process of a recorded program, then gives way to the installation's own hook."""

import importlib.util
import os
import sys

sys.path[:] = [entry for entry in sys.path if entry != os.path.dirname(__file__)]

_this = sys.modules.pop("sitecustomize")
if importlib.util.find_spec("sitecustomize"):
    importlib.import_module("sitecustomize")
sys.modules.setdefault("sitecustomize", _this)

if importlib.util.find_spec("golden_recorder"):  # a child may be another Python
    from golden_recorder.program.autostart import arm

    arm()
