import pytest
import torch

import golden

# It borrows the emulated NPU as its hardware.
VENDOR = """
import golden
from golden_replay import emulator

emulator.install()
beads = type("Beads", (), {"loose": False})

class Abacus(golden.Device):
    def hardware(self):
        return "Abacus 9000"

    def flags(self):
        return {"beads.loose": golden.Flag.of(beads, "loose", False)}
"""
# A kind of its own.
PACKAGE = """
import torch
import golden

torch.utils.rename_privateuse1_backend("abacus")

class Abacus(golden.Device):
    def select(self):
        raise RuntimeError("the beads are jammed")
"""


def test_an_installed_package_provides_its_device_with_no_import(golden_cli, project, write):
    write("site/abacus.py", PACKAGE)
    write("site/abacus-1.0.dist-info/METADATA", "Name: abacus\nVersion: 1.0\n")
    write("site/abacus-1.0.dist-info/entry_points.txt", "[golden.devices]\nabacus = abacus:Abacus\n")
    done = golden_cli("replay", "good.h5", "--device", "abacus", env={"PYTHONPATH": str(project / "site")}, status=2)

    assert "the beads are jammed" in done.stderr


@pytest.mark.skipif(torch.__version__ < "2.10", reason="the emulated NPU needs torch 2.10")
def test_an_imported_module_registers_its_device(golden_cli, project, write):
    vendor = write("vendor.py", VENDOR + '\ngolden.register_device("npu", Abacus)\n')
    golden_cli("replay", "good.h5", "--device", "npu", "--import", vendor, "--json", "new.json", status=0)
    report = (project / "new.json").read_text()

    assert "Abacus 9000" in report and "beads.loose" in report


def test_only_a_device_class_can_be_registered():
    with pytest.raises(golden.GoldenError, match=r"subclass of golden\.Device"):
        golden.register_device("abacus", dict)
