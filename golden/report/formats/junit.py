"""The report as JUnit XML: one suite for each recording, and one test for each case."""

from collections import Counter
from collections.abc import Iterator
from html import escape

from golden.judge.result import Result
from golden.model.records import Verdict
from golden.report.formats import sections
from golden.report.formats.terminal import case_lines
from golden.report.model import Report
from golden.support.wording import one_line, printable


def _attributes(**values: object) -> str:
    return "".join(f' {name}="{escape(one_line(str(value)))}"' for name, value in values.items())


def _element(tag: str, text: str = "", **attributes: object) -> str:
    return f"<{tag}{_attributes(**attributes)}>{escape(printable(text), quote=False)}</{tag}>"


def _status(result: Result) -> str | None:
    """The JUnit element for a result, or None for a pass. A known difference is a skip, as in pytest."""
    if result.failed:
        return "error" if result.verdict is Verdict.ERROR else "failure"
    return "skipped" if result.excuse or result.verdict is Verdict.SKIPPED else None


def _totals(report: Report) -> str:
    counts, problems = Counter(map(_status, report.results)), len(report.problems)
    return _attributes(
        tests=len(report.results) + problems,
        failures=counts["failure"],
        errors=counts["error"] + problems,
        skipped=counts["skipped"],
    )


def _test(report: Report, result: Result, prefix: str) -> str:
    start = f"<testcase{_attributes(classname=prefix + result.op, name=result.id)}"
    status = _status(result)
    if status is None:
        return f"{start}/>\n"
    file, _, line = result.source.rpartition(":")
    where = _attributes(file=file, line=line) if line.isdecimal() else ""
    message = f"known difference: {result.excuse}" if result.excuse else result.reason
    body = _element(status, "\n".join(case_lines(result, report)), type=result.verdict.value, message=message)
    return f"{start}{where}>{body}</testcase>\n"


def _suite(report: Report, member: str) -> Iterator[str]:
    yield f"<testsuite{_attributes(name=report.recorded.name)}{_totals(report)}>\n<properties>\n"
    sides = {"recorded": report.recorded, "replayed": report.replayed}
    facts = {f"{side} {name}": value for side in sides for name, value in sides[side].facts.items()}
    for name, value in {"policy": report.policy_text, **facts}.items():
        yield f"<property{_attributes(name=name, value=value)}/>\n"
    yield "</properties>\n"
    prefix = f"{member}." if member else ""  # CI servers tell tests apart by class and name alone
    yield from (_test(report, result, prefix) for result in report.results)
    for problem in report.problems:  # or a run that fails for this alone would look green
        attributes = _attributes(classname=f"{prefix}golden", name=problem)
        yield f"<testcase{attributes}>{_element('error', problem, message=problem)}</testcase>\n"
    paragraphs = ["\n  ".join([f"{section.title}:", *section.lines]) for section in sections.sections(report)]
    yield _element("system-out", "\n\n".join([*paragraphs, sections.ending(report)])) + "\n</testsuite>\n"


def render(report: Report) -> Iterator[str]:
    yield f'<?xml version="1.0" encoding="utf-8"?>\n<testsuites name="golden"{_totals(report)}>\n'
    for member, part in (report.members or {"": report}).items():
        yield from _suite(part, member)
    yield "</testsuites>\n"
