import json
import re
import resource
import shutil
import subprocess
from pathlib import Path

import junitparser
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from msgspec.structs import replace

import golden
from golden.errors import GoldenError
from golden.model.records import Outcome
from golden.report.build import PrintableReport, combine
from golden.report.formats.commands import commands, quoted
from golden.report.formats.files import FORMATS, ReportFiles

X = np.linspace(1, 2, 12, dtype=np.float32)
CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f\u202e]")
needs_bash = pytest.mark.skipif(not shutil.which("bash"), reason="needs bash")


def read(name):
    return Path(name).read_bytes().decode()


def junit_cases(name="r.xml"):
    return {case.name: case for suite in junitparser.JUnitXml.fromfile(name) for case in suite}


def words_of(command):
    printed = subprocess.run(["bash", "-c", f"printf '%s\\0' {command}"], capture_output=True, check=True).stdout
    return printed.decode().split("\0")[:-1]


def test_the_terminal_shows_the_worst_of_each_group_first(mixed):
    text = str(mixed)

    assert re.findall(r"^(\w+)  (\S+)$", text, re.MULTILINE) == [
        ("error", "sin/raises"),
        ("different", "exp/far"),
        ("missing", "abs/gone"),
        ("new", "neg/added"),
        ("skipped", "tan/skipped"),
    ]
    assert "1 more like it (torch.exp: values changed):\n    exp/slightly  12 of 12 elements" in text
    assert "  Reproduce it:         golden repro old.h5 exp/far --against new.h5\n" in text
    assert "  If it is intended:    golden accept old.h5 new.h5 exp/far\n" in text
    assert "If all changes are intended:\n  golden accept old.h5 new.h5\n" in text
    assert text.endswith("; failed (6)")


def test_only_commands_that_can_work_are_offered(mixed):
    offered = {result.id: list(commands(mixed, result)) for result in mixed.results}

    assert offered == {
        "exp/same": [],
        "exp/slightly": ["repro", "shrink", "accept"],
        "exp/far": ["repro", "shrink", "accept"],
        "cos/rounded": [],
        "sin/raises": ["repro", "shrink"],
        "tan/skipped": [],
        "abs/gone": ["accept"],
        "neg/added": ["accept"],
    }


def test_results_from_another_chip_are_not_offered_for_accepting(forge):
    forge("old.h5", {"a": ("torch.exp", X, X)})
    forge("new.h5", {"a": ("torch.exp", X, -X)}, hardware="other chip")

    text = str(golden.diff("old.h5", "new.h5"))

    assert "golden repro" in text and "golden accept" not in text
    assert "These results cannot be accepted" in text and "chip -> other chip" in text


def test_a_replay_and_the_diff_of_its_results_print_the_same_but_for_the_replays_own_options(project, golden_cli):
    printed = read("replay.txt").replace(".small.h5 --import faults.py", ".small.h5")

    assert golden_cli("diff", "good.h5", "bad.h5", status=1).stdout == printed != read("replay.txt")


def test_the_text_stays_short_however_many_cases_fail(diff):
    cases = {f"{op}/{n}": (f"torch.op{op}", X, X, -X) for op in range(50) for n in range(8)}

    report = diff(cases, markdown="r.md")

    assert str(report).count("\n") < 300 and "320 more failures" in str(report) and "and 20 more groups" in str(report)
    assert "And 240 more failures in 30 groups." in read("r.md")


def test_ops_that_a_device_lacks_form_one_group(diff):
    lacking = Outcome(error="not implemented here: no kernel")

    report = diff({op: (f"torch.{op}", X, X, lacking) for op in ("exp", "sin", "cos")}, html="r.html")

    assert [group.subject for group in report.groups] == ["3 ops"]
    assert "Not implemented here:\n  1 case: torch.exp\n  1 case: torch.sin\n  1 case: torch.cos" in str(report)


def test_json_has_every_case_and_the_documented_fields(mixed):
    data = json.loads(read("r.json"))
    far = next(case for case in data["cases"] if case["id"] == "exp/far")
    documented = set(re.findall(r"`(\w+)`", read(Path(__file__).parents[4] / "docs/reference/reports.md")))

    assert (data["ok"], data["failed"], data["counts"]["different"], len(data["cases"])) == (False, 6, 2, 8)
    assert (far["op"], far["verdict"], far["largest"], far["source"]) == ("torch.exp", "different", 4.0, "model.py:2")
    assert (data["groups"][1]["worst"], data["groups"][1]["count"]) == ("exp/far", 2)
    assert {*data, *far, *data["groups"][0]} <= documented


def test_junit_parses_and_fails_exactly_what_the_policy_fails(mixed):
    suites, cases = junitparser.JUnitXml.fromfile("r.xml"), junit_cases()
    kinds = {name: type(case.result[0]).__name__ for name, case in cases.items() if case.result}

    assert (suites.tests, suites.failures, suites.errors, suites.skipped) == (8, 5, 1, 0)
    assert kinds.pop("sin/raises") == "Error" and set(kinds.values()) == {"Failure"}
    assert cases["cos/rounded"].is_passed and cases["exp/far"].classname == "torch.exp"
    assert "golden repro old.h5 exp/far" in cases["exp/far"].result[0].text


def test_an_incomplete_recording_fails_every_report_though_no_case_does(forge):
    forge("old.h5", {"a": ("torch.exp", X, X)})
    forge("new.h5", {"a": ("torch.exp", X, X)}, incomplete="it was killed")

    golden.diff("old.h5", "new.h5", junit="r.xml", markdown="r.md", html="r.html")

    assert junitparser.JUnitXml.fromfile("r.xml").errors == 1
    assert read("r.md").startswith("### golden: failed") and "The run failed" in read("r.html")
    assert all("it was killed" in read(name) for name in ("r.xml", "r.md", "r.html"))


@pytest.mark.parametrize("name", FORMATS)
def test_known_differences_and_stale_rules_show_in_every_report(diff, name):
    found = diff({"a": ("torch.exp", X, X, -X)})
    excused = [replace(found.results[0], failed=False, excuse="vendor bug 12")]
    report = PrintableReport(found.recorded, found.replayed, excused, found.policy, stale_rules=["the rule for sin"])

    ReportFiles(**{name: "deep/folder/report"}).write(report)

    for text in (read("deep/folder/report"), str(report)):
        assert "vendor bug 12" in text and "the rule for sin" in text


def test_a_report_never_replaces_a_recording(mixed):
    with pytest.raises(GoldenError, match="would replace a recording"):
        golden.diff("old.h5", "new.h5", json="old.h5")

    assert golden.diff("old.h5", "old.h5").ok


def test_a_combined_report_names_each_members_own_files(forge):
    parts = {}
    for rank, result in enumerate([X, -X]):
        old = forge(f"old.rank{rank}.h5", {"a": ("torch.exp", X, X)})
        parts[f"rank{rank}"] = golden.diff(old, forge(f"new.rank{rank}.h5", {"a": ("torch.exp", X, result)}))

    report = combine(parts)
    ReportFiles(**{name: name for name in FORMATS}).write(report)

    assert not report.ok and report.groups[0].apart == ("only rank1",)
    assert "different  rank1: a" in str(report) and "golden accept old.rank1.h5 new.rank1.h5 a" in str(report)
    assert "rank0" not in str(report)
    assert [case["member"] for case in json.loads(read("json"))["cases"]] == ["rank0", "rank1"]
    assert [suite.failures for suite in junitparser.JUnitXml.fromfile("junit")] == [0, 1]


def test_hostile_text_stays_text_in_the_terminal_json_and_junit(hostile):
    report, text, shown = hostile

    assert f"different  {shown}\n" in str(report) and not CONTROL.search(str(report))
    assert json.loads(read("r.json"))["cases"][0]["id"] == text
    assert junit_cases()[shown].result[0].type == "different"
    assert junit_cases()["raises"].result[0].message.endswith(shown.replace("\\n", ""))


def test_hostile_text_stays_text_in_markdown(hostile):
    tokens = MarkdownIt("commonmark").enable("table").parse(read("r.md"))
    inline = [child for token in tokens for child in token.children or []]
    prose = " ".join(token.content for token in [*tokens, *inline] if token.type.startswith(("text", "html")))

    assert not re.search("img|script|@team|算子", prose) and not CONTROL.search(read("r.md"))
    assert not any(child.type in ("link_open", "image") for child in inline)
    assert any(hostile[2] in token.content for token in tokens if token.type == "fence")
    assert sum(token.type == "td_open" for token in tokens) == 6 * len(hostile[0].groups)


@needs_bash
def test_a_shell_reads_hostile_names_in_commands_back_as_they_were(hostile):
    report, text, _ = hostile

    words = words_of(commands(report, report.results[0])["accept"])

    assert words == ["golden", "accept", f"./{report.recorded.name}", f"./{report.results_path}", text]
    assert not Path("pwned").exists()


@needs_bash
@settings(max_examples=20, derandomize=True, deadline=None)
@given(st.lists(st.text(st.characters(codec="utf-8", min_codepoint=1)), min_size=1))
def test_any_word_survives_quoting(words):
    assert words_of(" ".join(map(quoted, words))) == words


def test_a_full_disk_leaves_no_part_of_any_report(mixed):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    files = ReportFiles(json="r.json", html="r.html")  # the first fits, and the second does not
    resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, limits[1]))
    try:
        with pytest.raises(GoldenError, match=r"Cannot write r\.html"):
            files.write(mixed)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)

    assert not Path("r.json").exists() and not Path("r.html").exists()


def test_a_report_is_written_through_a_link_which_stays(mixed):
    Path("link").symlink_to("r.json")

    files = ReportFiles(json="link")
    assert read("r.json") == ""
    files.write(mixed)

    assert Path("link").is_symlink() and json.loads(read("r.json"))["ok"] is False
