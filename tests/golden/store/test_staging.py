import errno
import fcntl
import os
import pickle
import resource
import tempfile
from pathlib import Path

import numpy as np
import pytest
import torch

import golden
from golden.errors import GoldenError
from golden.model.records import Call, Header, Origin
from golden.store.journal import Journals
from golden.store.staging import Staging
from golden_recorder.program.launch import journal_name

ARRAYS = [np.arange(size, dtype=np.float32) for size in (6, 5, 1 << 18)]
NOBODY = 65534
MAIN = journal_name(is_main=True)


def in_child(work):
    """What `work` returns, or the text of its GoldenError. A crash gives an EOFError."""
    reading, writing = os.pipe()
    if not (child := os.fork()):
        try:
            try:
                result = work()
            except GoldenError as error:
                result = str(error)
            os.write(writing, pickle.dumps(result))
        finally:
            os._exit(0)
    os.close(writing)
    os.waitpid(child, 0)
    with open(reading, "rb") as answer:
        return pickle.load(answer)


def described(path):
    with golden.open(path) as recording:
        return len(recording), recording.header.incomplete


@pytest.fixture
def interrupt(fill_journal):
    """Leaves what a run leaves when it is killed during its fourth call."""

    def interrupt(path, header=None, source=None, ended=False):
        with Staging(path) as staging:
            staging.begin(header or Header("program"), source)
            journal = fill_journal(staging.folder / MAIN, ARRAYS)
            if ended:
                journal.end()
            else:
                journal.announce(3, "mm/0")
                journal.start(3, Call("torch.mm", source="train.py:7"))
                journal.close()
        return journal.path

    return interrupt


def test_recovery_keeps_finished_calls_and_names_the_one_in_flight(tmp_path, interrupt):
    path = tmp_path / "a run é.h5"
    interrupt(path)

    assert golden.recover(path) == path

    assert described(path) == (3, "it was interrupted, during torch.mm() at train.py:7")
    assert golden.verify(path) == []
    assert not golden.diff(path, path).ok
    assert list(tmp_path.iterdir()) == [path]
    with pytest.raises(GoldenError, match="nothing to recover"):
        golden.recover(path)


def test_recovery_replaces_no_file(small, interrupt):
    before, names = small.read_bytes(), []

    for ended in (False, False, True):
        interrupt(small, ended=ended)
        names.append(golden.recover(small).name)

    assert names == ["small.incomplete.h5", "small.incomplete-2.h5", "small.recovered.h5"]
    assert small.read_bytes() == before


def test_an_interrupted_replay_is_recovered_and_never_passes(small, interrupt):
    with golden.open(small) as recording:
        header = Header("program", origin=Origin(recording.digest, small.name))
    results = small.with_name("new.h5")
    interrupt(results, header, small)
    moved = small.rename(small.with_name("moved.h5"))
    with pytest.raises(GoldenError, match="Put it back"):
        golden.recover(results)
    moved.rename(small)

    report = golden.diff(small, golden.recover(results))

    assert described(results) == (3, "it was interrupted, during mm/0")
    assert (report.counts["identical"], report.ok) == (3, False)


def test_recovery_stops_at_a_tensor_that_never_reached_the_disk(tmp_path, interrupt):
    with interrupt(tmp_path / "f.h5").open("r+b") as journal:
        journal.seek(500_000)
        journal.write(bytes(4096))

    assert described(golden.recover(tmp_path / "f.h5"))[0] == 2


def test_other_writers_leave_an_interrupted_recording_alone(small, interrupt):
    interrupt(small)

    with Staging(small) as staging, golden.open(small) as recording:
        with pytest.raises(GoldenError, match="golden recover"):
            staging.begin(Header("program", origin=Origin("", "other.h5")))
        staging.publish(recording.header, recording, [recording])

    assert described(golden.recover(small))[0] == 3


def test_a_run_that_finished_no_case_leaves_nothing(tmp_path, fill_journal):
    with Staging(tmp_path / "f.h5") as staging:
        staging.begin(Header("program"))
        fill_journal(staging.folder / MAIN, []).close()

    assert list(tmp_path.iterdir()) == []


def test_a_second_writer_is_refused_by_any_name_of_the_path(small):
    link = small.with_name("link.h5")
    link.symlink_to(small)

    with Staging(small):
        assert "Another golden is writing" in in_child(Staging(link).__enter__)
        with pytest.raises(GoldenError, match="Another golden is writing"):
            Staging(small).__enter__()


def test_writers_that_race_never_overlap(tmp_path):
    path, children = tmp_path / "count", []
    path.write_text("0")
    for _ in range(3):
        if not (child := os.fork()):
            try:
                done = 0
                while done < 50:
                    try:
                        with Staging(path):
                            path.write_text(str(int(path.read_text()) + 1))
                        done += 1
                    except GoldenError:
                        pass
            finally:
                os._exit(0)
        children.append(child)
    for child in children:
        os.waitpid(child, 0)

    assert path.read_text() == "150"


def test_a_link_in_place_of_the_staging_folder_is_not_cleared(tmp_path):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/thesis").touch()
    (tmp_path / ".f.h5.journal").symlink_to("mine")

    with pytest.raises(GoldenError, match="link"):
        Staging(tmp_path / "f.h5").__enter__()
    assert (tmp_path / "mine/thesis").exists()


@pytest.mark.parametrize("room", [0, 100, 3000, 70_000, 1_500_000, 2_100_000])
def test_a_full_disk_while_sealing_loses_neither_the_golden_nor_the_journal(small, interrupt, room):
    before = small.read_bytes()
    interrupt(small, ended=True)

    def seal():
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))
        with Staging(small) as staging, Journals(staging.journal_paths()) as journals:
            staging.resume()
            staging.publish(staging.header(journals), journals, [journals])

    assert "Free some disk space, then keep the finished cases with `golden recover`" in in_child(seal)
    assert small.read_bytes() == before
    assert described(golden.recover(small)) == (3, None)


def test_replacing_keeps_a_link_and_the_permissions(small, save):
    link = small.with_name("link.h5")
    link.symlink_to(small)
    small.chmod(0o440)

    save(link, ARRAYS[:1])

    assert (link.is_symlink(), described(small)[0], small.stat().st_mode & 0o777) == (True, 1, 0o440)


def test_a_read_only_folder_can_be_read_and_says_why_it_cannot_be_written(save):
    def unprivileged(work):
        def run():
            if not os.geteuid():
                os.setuid(NOBODY)
            return work()

        return in_child(run)

    with tempfile.TemporaryDirectory(prefix="read only é") as folder:  # pytest's own folders are private
        path = save(Path(folder, "f.h5"), ARRAYS)
        assert golden.diff(path, path).ok and not golden.verify(path)  # the child may be unable to import
        path.chmod(0o444)
        path.parent.chmod(0o555)

        assert unprivileged(lambda: (golden.diff(path, path).ok, golden.verify(path))) == (True, [])
        assert "Permission denied. Choose another folder" in unprivileged(lambda: save(path, ARRAYS))
        path.parent.chmod(0o700)


def test_past_its_size_limit_capture_stops_and_spares_the_existing_golden(small):
    before = small.read_bytes()

    with pytest.raises(GoldenError, match=r"largest calls are torch\.sin .* --skip-op"):  # noqa: SIM117
        with golden.record(small, force=True, max_size=1e6):
            values = torch.arange(50_000.0)
            for _ in range(20):
                values = torch.sin(torch.from_numpy(values.numpy()[1:]))  # never a repeat

    assert small.read_bytes() == before
    cases, incomplete = described(small.with_suffix(".incomplete.h5"))
    assert 0 < cases < 20 and "size limit" in incomplete


def test_a_file_system_without_locks_is_written_to(tmp_path, monkeypatch):
    def flock(*args):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr(fcntl, "flock", flock)
    with Staging(tmp_path / "a.h5") as staging:
        staging.publish(Header("suite"), [], [])

    assert os.listdir(tmp_path) == ["a.h5"]


def test_no_folder_stays_where_a_removed_file_lingers_until_it_is_closed(tmp_path, monkeypatch):
    """NFS renames such a file, so that its folder is not empty."""
    rmdir = Path.rmdir

    def as_on_nfs(folder):
        if any(os.path.realpath(link).startswith(str(folder)) for link in Path("/proc/self/fd").iterdir()):
            raise OSError(errno.ENOTEMPTY, "Directory not empty")
        rmdir(folder)

    monkeypatch.setattr(Path, "rmdir", as_on_nfs)
    with Staging(tmp_path / "a.h5") as staging:
        staging.publish(Header("suite"), [], [])

    assert os.listdir(tmp_path) == ["a.h5"]
