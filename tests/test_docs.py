"""Runs the commands that the docs show.

A `console` block runs, in order, in a folder that holds `data/` and the page's files: the blocks that start with a
comment naming them. Where the block shows a command's output, the command must print that. Commands in other blocks
need hardware or a CI server, so they are only parsed.
"""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import click
import pytest

from golden.cli import main
from golden.judge.rules.load import find_rules

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "data" / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
FRACTION = r"\d+\.\d+(?:e[-+]\d+)?|\d+e[-+]\d+"


def blocks(page):
    return re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)


def pages_with(text):
    return pytest.mark.parametrize(
        "page",
        [page for page in PAGES if re.search(text, page.read_text(encoding="utf-8"))],
        ids=lambda page: page.stem,
    )


def shows(shown, printed):
    """Whether a page shows this output. `...` is any text, and another CPU may round a fraction otherwise."""
    shown, printed = " ".join(shown.split()), " ".join(printed.split())
    pattern = ".*?".join(
        f"({FRACTION})".join(map(re.escape, re.split(FRACTION, part.strip()))) for part in shown.split("...")
    )
    if not (match := re.fullmatch(pattern, printed)):
        return False
    expected = [float(number) for number in re.findall(FRACTION, shown)]
    return [float(number) for number in match.groups()] == pytest.approx(expected, rel=1e-3, abs=2e-7)


@pytest.mark.parametrize(
    ("printed", "expected"),
    [
        ("2 cases\n  off by 0.50001\nand more\nfailed", True),
        ("3 cases off by 0.5 failed", False),
        ("2 cases off by 0.6 failed", False),
        ("2 cases off by 0.5 passed", False),
        ("2 cases off by 0.5 failed twice", False),
    ],
)
def test_shown_output_may_differ_only_by_rounding_and_what_it_leaves_out(printed, expected):
    assert shows("2 cases\noff by 0.5\n...\nfailed\n", printed) is expected


@pytest.mark.slow
@pages_with("```console")
def test_the_commands_of_a_page_run(page, tmp_path):
    (tmp_path / "data").mkdir()
    for shipped in (ROOT / "data").glob("*.h5"):
        (tmp_path / "data" / shipped.name).symlink_to(shipped)
    environment = os.environ | {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
    }
    for language, text in blocks(page):
        if named := re.match(r"# (\w+\.\w+)\n", text):
            (tmp_path / named[1]).write_text(text, encoding="utf-8")
        if language != "console":
            continue
        for entry in re.split(r"^\$ ", text, flags=re.MULTILINE)[1:]:
            command, _, shown = entry.partition("\n")
            done = subprocess.run(command, shell=True, cwd=tmp_path, env=environment, capture_output=True, text=True)
            printed = done.stderr + done.stdout
            assert done.returncode == command.endswith("# fails"), f"{command}\n{printed}"
            assert not shown or shows(shown, printed), f"{command}\n{printed}"


@pages_with(r"```(sh|yaml)\n[^`]*golden (record|replay|diff|check|merge)")
def test_other_commands_have_options_that_exist(page):
    text = "".join(text for language, text in blocks(page) if language in ("sh", "yaml")).replace("\\\n", "")
    commands = re.findall(rf"golden ({'|'.join(main.commands)}) (.*)", text)

    assert commands
    for name, arguments in commands:
        main.commands[name].make_context(
            name, shlex.split(arguments.partition("&&")[0], comments=True), click.Context(main)
        )


@pages_with("# golden.toml")
def test_the_rules_of_a_page_load(page, tmp_path):
    for text in (text for language, text in blocks(page) if language == "toml"):
        (tmp_path / "golden.toml").write_text(text, encoding="utf-8")
        rules = find_rules(tmp_path / "golden.toml")
        assert rules.tolerance or rules.known


@pages_with(r"\]\(")
def test_links_lead_somewhere(page):
    for target, _, anchor in (
        link.partition("#") for link in re.findall(r"\]\((?!http)([^)]+)\)", page.read_text(encoding="utf-8"))
    ):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


@pages_with(r"```python\n# \w+/")
def test_quoted_source_is_in_the_file_that_it_names(page):
    for _, text in blocks(page):
        if quoted := re.fullmatch(r"# (\w+/\S+)\n(.*)\n", text, re.DOTALL):
            assert quoted[2] in (ROOT / quoted[1]).read_text(encoding="utf-8")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_paths_in_the_repository_exist(page):
    named = re.findall(
        r"[` ]((?:golden|recorder|replay|tests|benchmarks|\.ci)/[\w./-]*)", page.read_text(encoding="utf-8")
    )

    assert [path for path in named if not (ROOT / path).exists()] == []
