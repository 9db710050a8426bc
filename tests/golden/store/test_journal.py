import resource

import numpy as np
import pytest

from golden.errors import DamagedError
from golden.model.records import Call
from golden.store.journal import Journal, JournalFull, Journals

ARRAYS = [np.arange(size, dtype=np.int16) for size in (3, 4, 5)]


def read(path):
    with Journals([path]) as journals:
        return [(case, journals.array(case.outcome.tensors["out.0"]).tolist()) for case in journals]


def test_a_journal_cut_at_any_byte_gives_the_cases_before_the_cut(tmp_path, fill_journal):
    fill_journal(tmp_path / "whole", ARRAYS).close()
    whole, content, counts = read(tmp_path / "whole"), (tmp_path / "whole").read_bytes(), []

    for length in range(len(content) + 1):
        (tmp_path / "cut").write_bytes(content[:length])
        found = read(tmp_path / "cut")
        assert found == whole[: len(found)]
        counts.append(len(found))

    assert counts == sorted(counts)
    assert set(counts) == {0, 1, 2, 3}


def test_a_flipped_bit_in_a_journal_is_never_misread(tmp_path, fill_journal):
    fill_journal(tmp_path / "whole", ARRAYS).close()
    whole, content = read(tmp_path / "whole"), (tmp_path / "whole").read_bytes()

    for place in range(len(content)):
        flipped = bytearray(content)
        flipped[place] ^= 1 << place % 8
        (tmp_path / "flipped").write_bytes(flipped)
        try:
            found = read(tmp_path / "flipped")
        except DamagedError:
            continue
        assert found == whole[: len(found)]


def test_a_started_call_is_in_flight_until_it_has_an_outcome(tmp_path, fill_journal):
    journal = fill_journal(tmp_path / "j", ARRAYS)
    journal.announce(3, "mm/0")
    journal.start(3, Call("torch.mm"))
    journal.close()

    with Journals([journal.path]) as journals:
        assert (len(journals), journals.in_flight, journals.running) == (3, [Call("torch.mm")], {3: "mm/0"})


def test_nothing_follows_a_write_that_ctrl_c_tore(tmp_path, fill_journal, monkeypatch):
    journal = fill_journal(tmp_path / "j", ARRAYS)

    def interrupted(file, raw):
        if len(raw) > 1000:
            raise KeyboardInterrupt
        file.write(raw)

    monkeypatch.setattr("golden.store.journal._write", interrupted)
    with pytest.raises(KeyboardInterrupt):
        journal.put(np.ones(1 << 20, np.uint8))

    with pytest.raises(JournalFull):
        journal.end()
    assert len(read(journal.path)) == 3


def test_more_journals_are_read_than_files_can_be_open(tmp_path):
    paths = [tmp_path / str(number) for number in range(400)]
    for number, path in enumerate(paths):
        journal = Journal(path)
        journal.start(number, Call(f"torch.op{number}"))
        journal.close()
    before = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, before[1]))

    try:
        with Journals(paths) as journals:
            assert [call.name for call in journals.in_flight] == [f"op{number}" for number in range(400)]
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, before)
