"""Effects besides values, with the real torch_npu over the stand-in for CANN."""


def test_views_unwritten_memory_and_stamped_messages_replay_exactly(npu):
    npu.record("effects.h5", "effects.py")

    report = npu.replay("effects.h5", "--exact")

    assert report["counts"]["identical"] == len(report["cases"])
    assert {"empty_with_format", "tanh_", "sum"} <= {case["id"].partition("/")[0] for case in report["cases"]}
