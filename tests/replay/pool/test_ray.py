"""A real Ray cluster of two nodes, on loopback."""

import os
import signal
import threading
import time

import pytest

import golden

pytestmark = pytest.mark.slow

SLOW_NODE = """
import os, pathlib, time
if os.environ.get("DOOMED"):
    pathlib.Path(os.environ["DOOMED"]).write_text(str(os.getpid()))
    time.sleep(60)
"""


@pytest.fixture
def cluster(monkeypatch):
    # Ray reads these as it is imported. Without the second, it would look for this machine's outward address.
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
    cluster = pytest.importorskip("ray.cluster_utils").Cluster()
    # Even with the dashboard and usage reports off, that process starts and asks cloud metadata services where it is.
    monkeypatch.setattr("ray._private.node.Node.start_api_server", lambda *args, **kwargs: None)
    yield cluster
    cluster.shutdown()


def test_a_replay_that_loses_a_node_gives_the_verdicts_of_a_local_one(project, cluster, monkeypatch):
    node = {"num_cpus": 1, "node_ip_address": "127.0.0.1", "object_store_memory": 80 << 20, "include_dashboard": False}
    marker = project / "working"
    cluster.add_node(**node)
    with monkeypatch.context() as patch:
        patch.setenv("DOOMED", str(marker))
        doomed = cluster.add_node(**node)
    (project / "slow.py").write_text(SLOW_NODE)

    def kill_it_at_work():
        deadline = time.monotonic() + 120
        while not marker.exists() and time.monotonic() < deadline:
            time.sleep(0.1)
        for process in doomed.all_processes["raylet"]:
            os.kill(process.process.pid, signal.SIGKILL)

    killer = threading.Thread(target=kill_it_at_work)
    killer.start()
    report = golden.replay("good.h5", ray=cluster.address, imports=["faults.py", "slow.py"], output="ray.h5")
    killer.join()

    assert marker.exists()
    assert report.results == golden.diff("good.h5", "bad.h5").results
    with pytest.raises(golden.GoldenError, match="offers the resource NPU"):
        golden.replay("good.h5", ray=cluster.address, device="npu")
