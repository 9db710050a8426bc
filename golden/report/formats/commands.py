"""The next steps after a failure, as commands to paste into a shell."""

import shlex

from golden.judge.result import Result
from golden.model.records import Verdict
from golden.report.model import Report
from golden.store.acceptance import shows_what_is_gone
from golden.support.wording import one_line

CAPTIONS = {"repro": "Reproduce it", "accept": "If it is intended"}
_REPRODUCIBLE = (Verdict.ERROR, Verdict.DIFFERENT, Verdict.EQUIVALENT)


def quoted(word: str) -> str:
    """Quote a word for a shell. Control characters become escapes that bash and zsh turn back."""
    if one_line(word) == word:
        return shlex.quote(word)
    raw = word.encode(errors="surrogateescape")
    return "$'" + "".join(chr(b) if 32 <= b < 127 and b not in b"'\\!" else f"\\x{b:02x}" for b in raw) + "'"


def _path(name: str) -> str:
    return quoted(f"./{name}" if name.startswith("-") else name)


def _acceptable(part: Report, result: Result) -> bool:
    if part.accept_refusal or result.verdict in (Verdict.ERROR, Verdict.SKIPPED):
        return False
    return result.verdict is not Verdict.MISSING or shows_what_is_gone(part.recorded.header, part.replayed.header)


def commands(report: Report, result: Result) -> dict[str, str]:
    """The commands that apply to this case, by their keys in `CAPTIONS`."""
    part, found = report.part(result), {}
    if result.failed and part.failures_path and result.verdict in _REPRODUCIBLE:
        case = f"-- {quoted(result.id)}" if result.id.startswith("-") else quoted(result.id)
        return {"repro": f"golden repro {_path(part.failures_path)} {case}"}
    if not (result.failed and part.results_path):
        return {}
    golden, results, case = _path(part.recorded.name), _path(part.results_path), quoted(result.id)
    dashed = result.id.startswith("-")
    if result.verdict in _REPRODUCIBLE and not result.drifted:
        words = f"--against {results} -- {case}" if dashed else f"{case} --against {results}"
        found["repro"] = f"golden repro {golden} {words}"
    if _acceptable(part, result):
        words = f"-- {case}" if dashed else case
        found["accept"] = f"golden accept {golden} {results} {words}"
    return found


def accept_all(report: Report) -> list[str]:
    """One command for each file that has something to accept."""
    selection = f" -k {quoted(report.selection)}" if report.selection else ""  # so that it takes only what was shown
    return [
        f"golden accept {_path(part.recorded.name)} {_path(part.results_path)}{selection}"
        for part in report.parts
        if part.results_path and any(_acceptable(part, result) for result in part.failures)
    ]


def replay_failures(report: Report) -> list[str]:
    """One command for each file in which a check kept failures."""
    return [
        f"golden replay {_path(part.failures_path)}" for part in report.parts if part.failures_path and part.failures
    ]
