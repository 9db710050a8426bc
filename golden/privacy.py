"""Recordings travel between companies, so text that goes into one says nothing of the machine that made it."""

import re
import socket

_ABSOLUTE_PATH = re.compile(r"""(?<![\w.)\]>/*])(?:file://|~|\b[A-Za-z]:)?(?:[/\\]+[\w.@+~-]+){2,}""")
_HOST = re.compile(rf"\b{re.escape(socket.gethostname())}\b")


def holds_path(text: str) -> bool:
    return _ABSOLUTE_PATH.search(text) is not None


def scrub(text: str) -> str:
    """Drop absolute paths, which also carry user names, and the host's name."""
    text = _HOST.sub("<host>", _ABSOLUTE_PATH.sub("<path>", text))
    return text.encode(errors="backslashreplace").decode()
