"""The report for programs."""

from pathlib import Path

import msgspec

from golden.report.model import Report, Result


def _case(result: Result) -> dict[str, object]:
    case: dict[str, object] = {
        "id": result.id,
        "op": result.op,
        "verdict": result.verdict,
        "reason": result.reason,
        "failed": result.failed,
    }
    if result.failed:
        case |= {
            "call": result.call,
            "source": result.source,
            "details": result.finding.details,
            "drifted": result.drifted,
        }
    return case


def write_json(report: Report, path: Path) -> None:
    summary = {
        "ok": report.ok,
        "counts": report.counts,
        "policy": report.policy_text,
        "problems": report.problems,
        "notes": report.notes,
        "environment_changes": report.environment_changes,
    }
    with path.open("wb") as file:  # case by case, since there can be a million
        file.write(msgspec.json.encode(summary)[:-1] + b',"cases":[')
        for index, result in enumerate(report.results):
            file.write((b",\n" if index else b"\n") + msgspec.json.encode(_case(result)))
        file.write(b"\n]}\n")
