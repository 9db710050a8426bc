import json

import pytest


@pytest.mark.emulator
def test_the_emulator_refuses_what_torch_npu_refuses_and_gives_the_same_formats(npu, cpu):
    real = json.loads(npu.python("refusals.py", ASCEND_LAUNCH_BLOCKING="1").stdout)
    emulated = json.loads(cpu.python("refusals.py", "emulated").stdout)

    assert {call: (real[call], emulated[call]) for call in real if real[call] != emulated[call]} == {}
    assert (real["z.exponential_()"], real["x.exponential_()"]) == (True, False)
    assert real["(2, 3, 5, 4, 19) to 3, allowed: True"] == "refused"
