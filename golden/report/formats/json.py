"""The report for programs. `docs/reference/reports.md` lists its fields."""

import json
import math
from collections.abc import Iterator

import msgspec
from msgspec.structs import asdict

from golden.judge.finding import Bias
from golden.judge.result import Result
from golden.report.formats.commands import accept_all, commands
from golden.report.model import Report

_encode = json.JSONEncoder(ensure_ascii=False, allow_nan=False).encode


def _finite(number: float | None) -> float | None:
    return float(number) if number is not None and math.isfinite(number) else None


def _errors(bias: Bias) -> dict[str, object]:
    figures = {"steps": bias.steps, "bias": bias.bias, "growth": bias.growth}
    ratios = bias.ratios and {name: _finite(ratio) for name, ratio in bias.ratios._asdict().items()}
    return {name: _finite(figure) for name, figure in figures.items()} | {"ratios": ratios}


def _support(report: Report) -> list[dict[str, object]]:
    return [
        {"op": op, "dtype": dtype, "status": cell.status, **asdict(cell), "steps": _finite(cell.steps)}
        for op, row in report.support.rows.items()
        for dtype, cell in row.items()
    ]


def _case(report: Report, result: Result) -> dict[str, object]:
    finding = result.finding
    case: dict[str, object] = {
        "id": result.id,
        "op": result.op,
        "verdict": finding.verdict.value,
        "reason": finding.reason,
        "failed": result.failed,
    }
    if result.member:
        case["member"] = result.member
    if result.oracle.value:
        case["oracle"] = result.oracle.name.lower()
    if finding.biases:
        case["errors"] = {bias.label: _errors(bias) for bias in finding.biases}
    if result.excuse:
        case["excuse"] = result.excuse
    if result.failed or result.excuse:
        case |= {
            "call": result.call,
            "source": result.source,
            "code": result.code,
            "module": result.module,
            "symptom": finding.symptom,
            "largest": _finite(finding.largest),
            "details": finding.details,
            "drifted": result.drifted,
            "commands": commands(report, result),
        }
    return case


def render(report: Report) -> Iterator[str]:
    """Yield the JSON case by case, since there can be a million."""
    first = report.first_divergence
    summary = {
        "ok": report.ok,
        "counts": report.counts,
        "failed": len(report.failures),
        "not_judged": report.not_judged,
        "own_kernel_only": report.own_kernel_only,
        "repeats": report.repeats,
        "recorded": report.recorded.name,
        "replayed": report.replayed_name,
        "policy": report.policy_text,
        "problems": report.problems,
        "notes": report.notes,
        "stale_rules": report.stale_rules,
        "unmatched_rules": report.unmatched_rules,
        "environment_changes": report.environment_changes,
        "first_divergence": first and first.id,
        "first_nonfinite": msgspec.to_builtins(report.first_nonfinite),
        "drift": msgspec.to_builtins(report.drift),
        "groups": [
            {**group.key._asdict(), "count": len(group.results), "worst": group.results[0].id, "apart": group.apart}
            for group in report.groups
        ],
        "accept_all": accept_all(report),
        "support": _support(report),
    }
    yield _encode(summary)[:-1] + ', "cases": ['
    for index, result in enumerate(report.results):
        yield (",\n" if index else "\n") + _encode(_case(report, result))
    yield "\n]}\n"
