"""The page in a real browser, offline."""

import os
import shutil
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright

import golden
from golden.report.formats import html

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not CHROMIUM and not os.environ.get("CI"), reason="needs chromium on PATH"),
]
X = np.linspace(1, 2, 12, dtype=np.float32)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM)


@pytest.fixture
def opened(browser):
    """Opens r.html. Any console message, script error, dialog or further request fails the test."""

    @contextmanager
    def opened(fragment="", **options):
        troubles, address = [], Path("r.html").resolve().as_uri()
        with browser.new_context(offline=True, **options) as context:
            page = context.new_page()
            for event in ("console", "pageerror", "dialog"):
                page.on(event, lambda trouble: troubles.append(trouble))
            page.on("request", lambda request: request.url == address or troubles.append(request.url))
            page.goto(address + fragment)
            yield page
        assert not troubles

    return opened


def listed(page):
    return page.locator("#cases tbody a")


def test_the_page_opens_on_the_worst_failure_and_leads_to_pictures_and_commands(mixed, opened):
    with opened(permissions=["clipboard-read", "clipboard-write"]) as page:
        expect(page.locator("h1")).to_contain_text("6 of 8 cases failed")
        expect(page.locator("#detail h3")).to_contain_text("sin/raises")

        page.click("#groups >> text=torch.exp")
        expect(listed(page)).to_have_text(["exp/far", "exp/slightly"])
        expect(page.locator("#detail svg")).to_have_count(3)
        expect(page.locator("#detail .legend").first).to_have_text("0 same, 0 within tolerance, 12 off")

        page.click("#detail .copy")
        expect(page.locator("#detail .copy").first).to_have_text("Copied")
        assert page.evaluate("navigator.clipboard.readText()") == "golden repro old.h5 exp/far --against new.h5"


def test_the_table_filters_sorts_and_follows_keys_and_links(mixed, opened):
    with opened("#cos%2Frounded") as page:
        expect(page.locator("#detail")).to_contain_text("This case passes.")
        page.fill("#search", "EXP/ -same")
        expect(listed(page)).to_have_text(["exp/far", "exp/slightly"])

        page.fill("#search", "")
        page.click("[data-sort=title]")
        expect(listed(page)).to_have_text(sorted(result.id for result in mixed.results))
        page.click("[data-sort=title]")
        page.keyboard.press("j")
        expect(page.locator("#detail h3")).to_contain_text("sin/raises")
        assert page.url.endswith("#sin%2Fraises")

        page.click("[data-show=identical]")
        expect(listed(page)).to_have_text(["exp/same"])


def test_hostile_text_stays_text(hostile, opened):
    shown = hostile[2]
    with opened(viewport={"width": 380, "height": 700}, color_scheme="dark") as page:
        page.click(".alert a")
        expect(page.locator("#detail h3")).to_have_text(f"different{shown}")
        for row in listed(page).all():
            row.click()

        assert page.locator("img").count() == 0
        assert shown in page.locator("#environment").text_content()
        assert page.evaluate("document.documentElement.scrollWidth") == 380


def test_pictures_of_extreme_values_draw_without_errors(diff, opened):
    huge, one = np.array([-1.7e308, 0, 5e-324, 1.7e308]), np.ones((), np.float32)
    sides = {
        "huge": (huge, huge[::-1].copy()),
        "tiny": (np.array([0, 5e-324]), np.array([5e-324, 0])),
        "close": (np.full(3, 1e9), np.full(3, np.nextafter(1e9, 2e9))),
        "scalar": (one, one * np.float32(2)),
        "zeros": (np.zeros(3), -np.zeros(3)),
        "no finite value": (np.full(3, np.nan), np.full(3, np.inf)),
        "integers": (np.array([2**63 - 1, -(2**63)]), np.array([2**63 - 2, 5])),
        "booleans": (np.eye(70, dtype=bool), np.ones((70, 70), bool)),
        "complex": (X + 1j, X - 1j),
    }
    diff({name: ("torch.exp", X, np.asarray(a), np.asarray(b)) for name, (a, b) in sides.items()}, html="r.html")

    with opened() as page:
        for name in sides:
            page.click(f"#cases >> text='{name}'")
            expect(page.locator("#detail h3")).to_contain_text(name)
            expect(page.locator("#detail svg")).to_have_count(2 if name == "no finite value" else 3)


def test_the_draws_of_a_random_case_are_overlaid(drawn, opened, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    report = golden.diff(drawn / "good.h5", drawn / "bad.h5", select="exponential", html="r.html")
    values = report.pictures[report.failures[0].id]["values"]

    assert sum(values["recorded"][-10:]) > 0 == sum(values["replayed"][-10:])  # the clipped tail
    with opened() as page:
        expect(page.locator("#detail svg path")).to_have_count(2)


def test_a_page_that_cannot_hold_every_detail_says_so_and_keeps_each_groups_worst(diff, opened, monkeypatch):
    monkeypatch.setattr(html, "DETAIL_BYTES", 0)
    cases = {f"exp/{n}": ("torch.exp", X, X, X * 9) for n in range(260)} | {"sin": ("torch.sin", X, X, X * 2)}
    diff(cases, html="r.html")

    with opened("#exp/259") as page:
        expect(page.locator("#detail")).to_contain_text("did not fit")
        page.click("#more")
        expect(listed(page)).to_have_count(261)
        page.click("#groups >> text=torch.sin")
        expect(page.locator("#detail svg")).to_have_count(3)


def test_without_scripts_the_page_still_has_the_failures(mixed, opened):
    with opened(java_script_enabled=False) as page:
        assert "golden repro old.h5 exp/far" in page.inner_text("body")
