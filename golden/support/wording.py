"""Small pieces of wording that every rendering shares."""

import re
from collections.abc import Mapping, Sequence

_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def printable(text: str) -> str:
    """Escape control characters, so that text from a recording cannot steer a terminal or break a document."""
    return _CONTROL.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def one_line(text: str) -> str:
    """Escape line breaks and tabs too. In a name, they would pose as the report's own."""
    return printable(text).replace("\n", "\\n").replace("\t", "\\t")


def clipped(text: str, length: int) -> str:
    return text if len(text) <= length else text[: length - 3] + "..."


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def tally(counts: Mapping[str, int]) -> str:
    parts = ", ".join(f"{count:,} {verdict}" for verdict, count in counts.items() if count)
    return f"{counted(sum(counts.values()), 'case')}: {parts}"


def at_most(lines: Sequence[str], count: int) -> list[str]:
    """The first `count` lines, and then one that says how many were left out."""
    return [*lines[:count], f"and {len(lines) - count:,} more"] if len(lines) > count else list(lines)


def repeats_text(count: int) -> str:
    return f"{counted(count, 'repeat')} of a recorded signature"
