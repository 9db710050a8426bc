import os
import subprocess
import sys

from golden_replay.pool.backends import child_environment


def test_an_ordinary_machine_needs_no_variables():
    assert child_environment() == child_environment(emulated=True) == {}


def test_torch_still_imports_beside_a_torch_npu_that_has_no_cann(tmp_path, monkeypatch):
    (tmp_path / "torch_npu.py").write_text("raise ImportError('libhccl.so: cannot open shared object file')")
    (metadata := tmp_path / "torch_npu-1.dist-info").mkdir()
    (metadata / "METADATA").write_text("Name: torch_npu\nVersion: 1\n")
    (metadata / "entry_points.txt").write_text("[torch.backends]\ntorch_npu = torch_npu:_autoload\n")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delenv("TORCH_DEVICE_BACKEND_AUTOLOAD", raising=False)

    def imports(extra):
        environment = os.environ | {"PYTHONPATH": str(tmp_path)} | extra
        return (
            subprocess.run([sys.executable, "-c", "import torch"], env=environment, capture_output=True).returncode == 0
        )

    assert not imports({})
    assert imports(child_environment())
