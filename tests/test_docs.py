"""Runs the commands that the docs show.

A `console` block runs, in order, in a folder that holds `data/` and the page's files: the blocks that start with a
comment naming them. Commands elsewhere need hardware or a CI server, so they are only parsed.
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


def blocks(page):
    return re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)


def pages_with(text):
    return pytest.mark.parametrize(
        "page",
        [page for page in PAGES if re.search(text, page.read_text(encoding="utf-8"))],
        ids=lambda page: page.stem,
    )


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
        for command in re.findall(r"^\$ (.*)", text, re.MULTILINE) if language == "console" else ():
            done = subprocess.run(command, shell=True, cwd=tmp_path, env=environment, capture_output=True, text=True)
            assert done.returncode == command.endswith("# fails"), f"{command}\n{done.stdout}{done.stderr}"


@pages_with(r"```(sh|yaml)\n[^`]*golden (record|replay|diff|merge)")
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
    for _, text in blocks(page):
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
