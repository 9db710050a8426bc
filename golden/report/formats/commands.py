"""The next steps after a failure, as commands to paste into a shell."""

import re
import shlex
from collections.abc import Sequence

from golden.judge.policy import Policy
from golden.judge.result import Result
from golden.judge.symptom import Symptom
from golden.model.records import Call, Verdict
from golden.options import DEFAULT_CHIP, DEFAULT_TIMEOUT, Setup
from golden.report.model import Report
from golden.store.acceptance import shows_what_is_gone
from golden.support.wording import one_line

CAPTIONS = {"repro": "Reproduce it", "shrink": "Find its trigger", "accept": "If it is intended"}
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


def _on_case(command: str, case: str, options: Sequence[str] = ()) -> str:
    words = [*options, "--", quoted(case)] if case.startswith("-") else [quoted(case), *options]
    return " ".join([f"golden {command}", *words])


def repro_command(path: str, case: str, options: Sequence[str] = ()) -> str:
    return _on_case(f"repro {_path(path)}", case, options)


def _shrink_command(report: Report, path: str, result: Result) -> str:
    """With the options that bring back the stack under test."""
    part, setup = report.part(result), report.setup or Setup()
    name = re.sub(r"\W+", "_", Call(result.op).name).strip("_")
    options = [f"-o {quoted(name)}.small.h5"]
    if setup.device or part.replayed.header.device != part.recorded.header.device:
        options.append(f"--device {quoted((setup.device or part.replayed.header.device).partition(',')[0])}")
    if setup.emulated_chip:
        is_default = setup.emulated_chip == DEFAULT_CHIP
        options.append("--emulate-npu" if is_default else f"--emulated-chip {quoted(setup.emulated_chip)}")
    options += [f"--import {_path(module)}" for module in setup.imports]
    if setup.backend:
        options.append(f"--backend {quoted(setup.backend)}")
    if setup.draws:
        options.append(f"--draws {setup.draws}")
    if setup.timeout != DEFAULT_TIMEOUT:
        options.append(f"--timeout {setup.timeout:g}")
    return _on_case(f"shrink {_path(path)}", result.id, options)


def _is_shrinkable(part: Report, result: Result) -> bool:
    """Whether it fails a replay with no option for judging, and has a kernel that could be at fault."""
    if result.verdict is Verdict.EQUIVALENT and part.policy is Policy.EXACT:
        return False
    return result.finding.symptom not in (Symptom.ACCURACY, Symptom.UNIMPLEMENTED)


def commands(report: Report, result: Result) -> dict[str, str]:
    """The commands that apply to this case, by their keys in `CAPTIONS`."""
    part, found = report.part(result), {}
    if not result.failed:
        return {}
    if result.verdict in _REPRODUCIBLE and not result.drifted and (part.failures_path or part.results_path):
        path = part.failures_path or part.recorded.name
        against = [f"--against {_path(part.results_path)}"] if part.results_path else []
        found["repro"] = repro_command(path, result.id, against)
        if _is_shrinkable(part, result):
            found["shrink"] = _shrink_command(report, path, result)
    if part.results_path and _acceptable(part, result):
        found["accept"] = _on_case(f"accept {_path(part.recorded.name)} {_path(part.results_path)}", result.id)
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
