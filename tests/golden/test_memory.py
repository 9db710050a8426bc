import math

import pytest

from golden import memory

MACHINE = {"meminfo": "MemTotal: 90 kB\nMemAvailable:   50 kB\n"}
STATISTICS = "anon 9\n{0}inactive_file 200\n{0}active_file 30\n"


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({}, math.inf),
        (MACHINE | {"memory.max": "max\n", "memory.current": "9000\n"}, 50 * 1024),
        (MACHINE | {"memory.max": "10000\n", "memory.current": "9000\n", "memory.stat": STATISTICS.format("")}, 1230),
        (
            {
                "memory/memory.limit_in_bytes": "10000\n",
                "memory/memory.usage_in_bytes": "9000\n",
                "memory/memory.stat": STATISTICS.format("total_"),
            },
            1230,
        ),
    ],
)
def test_free_memory_is_the_least_of_the_machine_and_the_container(tmp_path, monkeypatch, files, expected):
    (tmp_path / "memory").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(memory, "_PROC", tmp_path)
    monkeypatch.setattr(memory, "_CGROUP", tmp_path)

    assert memory.available() == expected
