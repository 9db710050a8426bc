import getpass
import socket
import zlib
from contextlib import suppress

import h5py
import pytest
import torch

import golden
from golden.support import privacy
from golden.support.privacy import source_line


@pytest.fixture(autouse=True)
def machine(monkeypatch):
    monkeypatch.setattr(socket, "gethostname", lambda: "rig-07.lab.example")
    monkeypatch.setattr(getpass, "getuser", lambda: "u4711")
    monkeypatch.setenv("HOME", "/home/team one two")
    monkeypatch.setenv("HUB_TOKEN", "abc/def+0123456")
    privacy._private.cache_clear()
    yield
    privacy._private.cache_clear()


@pytest.mark.parametrize(
    ("text", "scrubbed"),
    [
        ('load("/data/u4711/w.pt")', 'load("<path>")'),
        ("at /srv/My Models/é/a.cpp:12 it failed", "at <path>:12 it failed"),
        ("in /home/team one two/run.py", "in <path>"),
        (r"C:\Users\x\a.py and ~/a/b", "<path> and <path>"),
        ("cc -I/opt/sdk/include", "cc <path>"),
        ("u4711@rig-07.lab.example, on rig-07", "<user>@<host>, on <host>"),
        ("torchinductor_u4711", "torchinductor_<user>"),
        ("Bearer abc/def+0123456", "Bearer <secret>"),
        ("caf\udce9", r"caf\udce9"),
    ],
)
def test_what_identifies_a_machine_is_removed(text, scrubbed):
    assert privacy.scrub(text) == scrubbed


@pytest.mark.parametrize(
    "text", ["y = a/b/c + f(x)/n/2", "x / y / z", "models/gpt/attn.py:12", "ij,jk->ik", "u47110", "input/target/weight"]
)
def test_other_text_stays(text):
    assert privacy.scrub(text) == text
    assert not privacy.holds_path(text)


def test_a_name_that_identifies_nobody_stays(monkeypatch):
    monkeypatch.setattr(getpass, "getuser", lambda: "root")

    assert privacy.scrub("a square root") == "a square root"


def test_a_recording_holds_nothing_of_its_machine(tmp_path, monkeypatch):
    monkeypatch.setenv("PROJECT", "codename")
    with golden.record(tmp_path / "f.h5", title="u4711.py from /data/u4711/inputs on rig-07"):
        values = torch.ones(2).exp()  # from /data/u4711/inputs on rig-07
        for text in (str(tmp_path), "abc/def+0123456"):
            with suppress(RuntimeError):
                values.to(text)

    with h5py.File(tmp_path / "f.h5") as file:
        text = b"".join([file["header"][...], *(zlib.decompress(file[name][...]) for name in ("ids", "records"))])
    assert b"from <path> on <host>" in text
    for private in ("u4711", "rig-07", "def+0123456", "codename", str(tmp_path), __file__):
        assert private.encode() not in text


@pytest.mark.parametrize(
    ("source", "shown"),
    [
        ('y = f(x, \'admin\', key="a\\"#b")  # or hunter2', 'y = f(x, "...", key="...")'),
        ("    y = x.exp()", "y = x.exp()"),
        ("f('''first\nhunter2''', x.exp())", ""),
        ("f(f'''first\nhunter2 {x.exp()}", ""),
        ("f('first\\\nhunter2', x, 'y')", ""),
        ("f(x, '" + "hunter2" * 99 + "')", 'f(x, "...")'),
    ],
)
def test_a_source_line_keeps_no_string_and_no_comment(tmp_path, source, shown):
    (tmp_path / "main.py").write_text(source)

    assert source_line(str(tmp_path / "main.py"), source.count("\n") + 1) == shown
