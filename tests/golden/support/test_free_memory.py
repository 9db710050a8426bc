import math

import pytest

from golden.support import free_memory

MACHINE = {"meminfo": "MemTotal: 90 kB\nMemAvailable:   50 kB\n"}
SECOND = {"memory.stat": "anon_thp 7\nanon 8000\nfile 900\nshmem 500\n"}
FIRST = {"memory/memory.stat": "rss 1\ntotal_rss 8000\ntotal_cache 900\ntotal_shmem 500\n"}


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({}, math.inf),
        (MACHINE | SECOND | {"memory.max": "max\n"}, 50 * 1024),
        (MACHINE | SECOND | {"memory.max": "10000\n"}, 1500),
        (MACHINE | FIRST | {"memory/memory.limit_in_bytes": "10000\n"}, 1500),
    ],
)
def test_free_memory_is_the_least_of_the_machine_and_the_container(tmp_path, monkeypatch, files, expected):
    (tmp_path / "memory").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(free_memory, "_PROC", tmp_path)
    monkeypatch.setattr(free_memory, "_CGROUP", tmp_path)

    assert free_memory.available() == expected
