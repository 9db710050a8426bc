"""Recordings travel between companies, so text that goes into one says nothing of the machine that made it."""

import getpass
import linecache
import os
import re
import socket
from collections.abc import Iterable
from contextlib import suppress
from functools import cache

_PART = r"[/\\]{1,4}[\w.@+~=%-]+"
# A word after a space belongs to the path where a further part follows it, as in /srv/My Models/a.pt.
_ABSOLUTE_PATH = re.compile(
    rf"""(?<![\w.)\]>/\\*])(?:file://|~|-[IL]|\b[A-Za-z]:)?{_PART}(?:(?: [\w.@+~-]+)?{_PART})+"""
)
_SECRET = re.compile("TOKEN|SECRET|PASSW|CREDENTIAL|KEY|AUTH|PROXY", re.IGNORECASE)
_STRING_OR_COMMENT = re.compile(r"""(["'])(?:\\.|(?!\1)[^\\])*\1|\s*#.*""")
_LONG_QUOTES = ('"""', "'''")
# Names that identify nobody. Removing them would garble "square root", and make messages differ between machines.
_COMMON = {
    *"root user admin runner ubuntu nobody default localhost host test tests app dev build docker worker node".split(),
    *"torch python cpu gpu npu cuda main train model data max min norm tan adam ray".split(),
}


def holds_path(text: str) -> bool:
    """Whether text holds a path or a secret. A user's or host's name does not count, since it may be a plain word."""
    return any(mark in ("<path>", "<secret>") and pattern.search(text) for pattern, mark in _private())


@cache
def _private() -> list[tuple[re.Pattern[str], str]]:
    """What to replace, and by what. Secrets go first, since they can hold slashes."""
    host, user, home = socket.gethostname(), "", os.path.expanduser("~")
    with suppress(KeyError, OSError):  # a container's user may have no name
        user = getpass.getuser()
    secrets = [value for name, value in os.environ.items() if _SECRET.search(name) and len(value) >= 8]
    return [
        *_words((secret for secret in secrets if not secret.startswith("/")), "<secret>"),
        *((re.compile(f"{pattern.pattern}(?:{_PART})*"), mark) for pattern, mark in _words([home], "<path>")),
        (_ABSOLUTE_PATH, "<path>"),
        *_words([host, host.partition(".")[0]], "<host>"),
        *_words([user], "<user>"),
    ]


def _words(words: Iterable[str], mark: str) -> list[tuple[re.Pattern[str], str]]:
    distinctive = {word for word in words if len(word) > 2 and word.lower() not in _COMMON and not word.isdigit()}
    longest_first = "|".join(map(re.escape, sorted(distinctive, key=len, reverse=True)))
    return [(re.compile(rf"(?<![^\W_])(?:{longest_first})(?![^\W_])"), mark)] if distinctive else []


def scrub(text: str) -> str:
    """Drop absolute paths, the names of the user and the host, and the values of secret environment variables."""
    for pattern, mark in _private():
        text = pattern.sub(mark, text)
    return text.encode(errors="backslashreplace").decode()


def scrub_name(text: str) -> str:
    """Drop only paths and secrets from a part of a case id, which must be the same whoever records it."""
    for pattern, mark in _private():
        if mark in ("<path>", "<secret>"):
            text = pattern.sub(mark, text)
    return text.encode(errors="backslashreplace").decode()


def source_line(file: str, number: int) -> str:
    """A line of code without the text of its strings and comments, where a secret has no form to know it by."""
    lines = linecache.getlines(file)[:number]
    if not 0 < number == len(lines):
        return ""
    before, line = "".join(lines[:-1]), lines[-1].strip()
    if any(before.count(quotes) % 2 or quotes in line for quotes in _LONG_QUOTES) or before.endswith("\\\n"):
        return ""  # it may begin or end inside a string
    code = _STRING_OR_COMMENT.sub(lambda match: "\0" if match[1] else "", line)
    return scrub(re.split("[\"']", code)[0].replace("\0", '"..."')[:200])
