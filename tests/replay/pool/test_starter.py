import os
import signal
import socket
import tempfile
from functools import partial

import pytest

from golden_replay.pool import starter


def test_a_worker_started_ahead_goes_to_the_first_pool_that_it_fits():
    with starter.one_ahead(emulated=False):
        (ahead,) = starter._ahead.values()
        taken = [starter.take(emulated) for emulated in (True, False, False)]
    is_running = [each.process.poll() is None for each in taken]
    for each in taken:
        each.stop()

    assert [each is ahead for each in taken] == [False, True, False] and all(is_running)


def test_a_worker_that_no_pool_took_ends_with_the_block():
    with pytest.raises(KeyboardInterrupt), starter.one_ahead(emulated=False):
        (ahead,) = starter._ahead.values()
        raise KeyboardInterrupt

    assert ahead.process.returncode == -signal.SIGKILL and not starter._ahead


def test_a_callers_default_timeout_for_sockets_does_not_reach_the_workers_connection(request):
    request.addfinalizer(partial(socket.setdefaulttimeout, None))
    socket.setdefaulttimeout(60)

    started = starter.take(emulated=False)
    request.addfinalizer(started.stop)

    assert os.get_blocking(started.socket.fileno())


def test_a_worker_that_cannot_start_ahead_leaves_the_error_to_the_pool(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "gone"))

    with starter.one_ahead(emulated=False), pytest.raises(FileNotFoundError):
        starter.take(emulated=False)
