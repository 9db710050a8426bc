"""The page in a real browser, offline."""

import os
import re
import shutil
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright

from golden.judge.drift.findings import Drift, ModuleDrift, StepDrift
from golden.model.records import Backward, Call, Outcome, Ref
from golden.report.formats import html, packing

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not CHROMIUM and not os.environ.get("CI"), reason="needs chromium on PATH"),
]
OFFLINE = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
LAPTOP, PHONE = {"width": 1366, "height": 768}, {"width": 380, "height": 700}
X = np.linspace(1, 2, 12, dtype=np.float32)

CLIPPED = """[...document.querySelectorAll("svg text")].filter((text) => {
    const [inner, outer] = [text, text.ownerSVGElement].map((node) => node.getBoundingClientRect());
    const before = ["left", "top"].some((side) => inner[side] < outer[side] - 0.5);
    return before || ["right", "bottom"].some((side) => inner[side] > outer[side] + 0.5);
}).map((text) => text.textContent)"""
# The texts whose contrast with what lies behind them is below the 4.5 that WCAG asks for.
FAINT = """() => {
    const paint = document.createElement("canvas").getContext("2d", { willReadFrequently: true });
    const luminance = (colours) => {
        for (const colour of colours) {
            paint.fillStyle = colour;
            paint.fillRect(0, 0, 1, 1);
        }
        const [r, g, b] = [...paint.getImageData(0, 0, 1, 1).data].map((byte) => ((byte / 255 + 0.055) / 1.055) ** 2.4);
        return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
    };
    const behind = (node) => (node ? [...behind(node.parentElement), getComputedStyle(node).backgroundColor] : []);
    const hasText = (node) => [...node.childNodes].some((child) => child.nodeType === 3 && child.data.trim());
    return [...document.querySelectorAll("header *, main *")].filter(hasText).filter((node) => {
        const ratio = luminance(behind(node)) / luminance([getComputedStyle(node).color]);
        return Math.max(ratio, 1 / ratio) < 4.5;
    }).map((node) => node.textContent);
}"""


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=OFFLINE)


@pytest.fixture
def opened(browser):
    """Opens r.html. Any console message, script error, dialog or further request fails the test."""

    @contextmanager
    def opened(fragment="", path="r.html", viewport=LAPTOP, **options):
        troubles, address = [], Path(path).resolve().as_uri()
        with browser.new_context(offline=True, viewport=viewport, **options) as context:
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
        listed(page).first.click()
        page.keyboard.press("j")
        expect(page.locator("#detail h3")).to_contain_text("sin/raises")
        assert "#sin%2Fraises?" in page.url

        page.click("[data-show=identical]")
        expect(listed(page)).to_have_text(["exp/same"])


def test_hostile_text_stays_text(hostile, opened):
    shown = hostile[2]
    with opened(viewport=PHONE, color_scheme="dark") as page:
        page.click(".alert a")
        expect(page.locator("#detail h3")).to_have_text(f"different{shown}")
        for row in listed(page).all():
            row.click()

        page.click("#modules [data-module*=script]")
        expect(listed(page)).to_have_count(3)
        page.reload()
        expect(listed(page)).to_have_count(3)

        assert page.locator("img").count() == 0
        assert shown in page.locator(".alert").all_text_contents()[0]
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
            assert page.evaluate(CLIPPED) == []


def bar_heights(page, side):
    """Of the bars of the first picture of values, from left to right, in pixels."""
    outline = page.locator(f"#detail path.{side}").first.get_attribute("d")
    *tops, base = map(float, re.findall(r"V([\d.]+)", outline))
    return [base - top for top in tops]


def test_the_gpu_is_higher_at_the_right_edge_as_the_headline_says(h100, opened):
    with opened(path=h100[1]) as page:
        expect(page.locator(".reason")).to_contain_text("values above 4095: 0.08289% of 381,207, now 1.387% of")

        assert bar_heights(page, "replayed")[-1] > bar_heights(page, "recorded")[-1] + 20
        assert page.locator("#detail rect.marked").count() == 1


def test_a_randint_that_reaches_its_upper_bound_shows_that_value(diff_draws, opened):
    random = np.random.default_rng(0)
    diff_draws(random.integers(0, 100, 50_000), random.integers(0, 101, 50_000), limit=100)

    with opened() as page:
        expect(page.locator("#detail figcaption").last).to_have_text("How often: values out of range")
        recorded, replayed = bar_heights(page, "recorded"), bar_heights(page, "replayed")

        assert len(recorded) == 101 and recorded[-1] == 0 < replayed[-1]


def test_a_random_case_shows_the_measure_that_changed_with_its_range_marked(h100, opened):
    with opened("#multinomial/float16-4099/4099/True", h100[1]) as page:
        expect(page.locator(".reason")).to_contain_text("weights of the picks, below 0.75")
        expect(page.locator("#detail figcaption").first).to_have_text("Distribution of the weights of the picks")
        marked, whole = (page.locator(f"#detail {part}").bounding_box() for part in ("rect.marked", "path.recorded"))

        assert marked["x"] == pytest.approx(whole["x"], abs=4)
        assert marked["width"] == pytest.approx(whole["width"] / 2, rel=0.05)  # the weights run from 0.5 to 1


def test_a_page_that_cannot_hold_every_detail_says_so_and_keeps_each_groups_worst(diff, opened, monkeypatch):
    monkeypatch.setattr(packing, "DETAIL_BYTES", 0)
    cases = {f"exp/{n}": ("torch.exp", X, X, X * 9) for n in range(260)} | {"sin": ("torch.sin", X, X, X * 2)}
    diff(cases, html="r.html")

    with opened("#exp/259") as page:
        expect(page.locator("#detail")).to_contain_text("did not fit")
        page.click("#earlier")
        expect(listed(page)).to_have_count(261)
        page.click("#groups >> text=torch.sin")
        expect(page.locator("#detail svg")).to_have_count(3)


def test_without_scripts_the_page_still_has_the_failures(mixed, opened):
    with opened(java_script_enabled=False) as page:
        assert "golden repro old.h5 exp/far" in page.inner_text("body")


def expect_case(page, title):
    expect(page.locator("#detail h3")).to_contain_text(title)
    expect(page.locator("#cases [aria-current] a")).to_have_text(title)


def test_the_address_keeps_the_case_the_filter_and_the_order_and_back_returns(mixed, opened):
    with opened() as page:
        page.click("[data-show=all]")
        page.locator("#search").press_sequentially("exp/")
        page.click("[data-sort=title]")
        page.click("[data-sort=title]")
        page.click("#cases >> text=exp/same")
        page.click("#cases >> text=exp/slightly")

        page.reload()
        expect_case(page, "exp/slightly")
        expect(page.locator("#search")).to_have_value("exp/")
        expect(listed(page)).to_have_text(["exp/slightly", "exp/same", "exp/far"])

        page.go_back()
        expect_case(page, "exp/same")
        for _ in range(4):  # the case, two orders and the whole word
            page.go_back()
        expect(listed(page)).to_have_count(8)


def test_an_unknown_id_is_named_and_shows_no_other_case(mixed, opened):
    with opened("#exp/<b>100%") as page:
        expect(page.locator("#detail")).to_contain_text("This report has no case exp/")
        expect(page.locator("#detail h3, #detail b, #cases [aria-current]")).to_have_count(0)


def test_a_group_that_is_no_number_hides_no_case(mixed, opened):
    with opened("#?show=all&filter=exp/&group=abc") as page:
        expect(listed(page)).to_have_count(3)


@pytest.mark.parametrize("viewport", [LAPTOP, PHONE], ids=["laptop", "phone"])
def test_a_link_brings_its_case_into_view_even_past_the_first_rows(diff, opened, viewport):
    cases = {f"exp/{n}": ("torch.exp", X, X, -X) for n in range(250)}
    diff(cases | {"near": ("torch.exp", X, X, np.nextafter(X, 9 * X))}, policy="tolerant", html="r.html")

    with opened("#exp/230", viewport=viewport) as page:
        expect_case(page, "exp/230")
        expect(page.locator("#detail h3")).to_be_in_viewport()
        if viewport is LAPTOP:
            expect(page.locator("#cases [aria-current]")).to_be_in_viewport()
        for _ in range(2):  # the second time, the address does not change
            page.click("#closest a")
            expect_case(page, "near")
            expect(page.locator("#detail h3")).to_be_in_viewport()


def test_a_passing_page_says_what_was_judged_what_was_not_and_what_came_closest(diff, opened):
    skipped, up = Outcome(skipped="no float32 here"), np.nextafter(X, 9 * X)
    cases = {f"same/{n}": ("torch.exp", X, X, X) for n in range(28)}
    cases |= {"near": ("torch.cos", X, X, up), "nearer": ("torch.cos", X, X, np.nextafter(up, 9 * X))}
    cases |= {f"skip/{n}": ("torch.tan", X, skipped, skipped) for n in range(4)}
    assert diff(cases, policy="tolerant", html="r.html").ok

    with opened() as page:
        expect(page.locator("h1")).to_contain_text("30 cases passed, 4 calls not judged")
        expect(page.locator("#coverage")).to_contain_text("Judged 30 of 34 cases: 2 ops, 1 dtype.")
        expect(page.locator("#coverage")).to_contain_text("4 cases: no float32 here")
        expect(page.locator("#closest .mono")).to_have_text(["nearer", "near"])
        expect_case(page, "nearer")
        expect(page.locator("#detail .legend").first).to_have_text("0 same, 12 within tolerance, 0 off")

        page.click("[data-show=skipped]")
        expect(page.locator("#detail")).to_contain_text("This case was not judged.")
        expect(page.locator("#detail")).not_to_contain_text("passes")


def test_the_filter_finds_a_source_line_a_dtype_and_a_verdict(diff, opened):
    half, call = X.astype(np.float16), Call("torch.to", (Ref(0), "bfloat16"), source="net.py:7", code="cast(x)")
    cases = {"a": ("torch.exp", X, X, -X), "b": ("torch.exp", half, X, -X), "c": (call, X, X, -X)}
    diff(cases | {"d": ("torch.exp", X.astype(np.float64), X, X)}, html="r.html")
    found = {"model.py:1": "b", "cast(x)": "c", "float16": "b", "different": "cab", "identical": "d", "float64": "d"}

    with opened() as page:
        for words, titles in found.items():
            page.fill("#search", words)
            expect(listed(page)).to_have_text(list(titles))


def test_the_pointer_on_the_map_names_a_cells_whole_range(diff, opened):
    wide, long = np.ones((64, 130), np.float32), np.ones(4099, np.float32)
    wrong = wide.copy(), long.copy()
    wrong[0][63, 128] = wrong[1][4098] = np.nan
    diff({"wide": ("torch.exp", X, wide, wrong[0]), "long": ("torch.exp", X, long, wrong[1])}, html="r.html")

    with opened() as page:
        for title, cell in {"wide": "[62, 126] to [63, 128], at worst: NaN or inf", "long": "[4098]: NaN"}.items():
            page.click(f"#cases >> text={title}")
            expect_case(page, title)
            page.hover(".cells .level-5")
            expect(page.locator("#detail .readout")).to_contain_text(cell)


@pytest.mark.parametrize(
    ("key", "then"), [("Enter", "exp/slightly"), ("Escape", "exp/slightly"), ("ArrowDown", "exp/same")]
)
def test_the_filter_hands_the_keys_to_the_list_and_keeps_its_words(mixed, opened, key, then):
    with opened("#exp/far?show=all") as page:
        expect(page.locator("#keys")).to_be_in_viewport()
        page.keyboard.press("/")
        page.keyboard.type("exp/")
        page.keyboard.press(key)
        page.keyboard.press("ArrowDown")

        expect_case(page, then)
        expect(page.locator("#search")).to_have_value("exp/")


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_a_laptop_shows_the_table_every_group_and_change_and_the_pictures_legibly(h100, opened, scheme):
    with opened(path=h100[1], color_scheme=scheme) as page:
        for selector, count in {"#support table": 1, "#groups button": 2, "#environment span": 16, "figure": 2}.items():
            expect(page.locator(selector)).to_have_count(count)
            for node in page.locator(selector).all():
                expect(node).to_be_in_viewport(ratio=0.99)

        assert page.evaluate(FAINT) == page.evaluate(CLIPPED) == []


def test_the_page_of_a_suite_leads_from_a_cell_of_its_table_to_those_cases(h100, opened):
    with opened(path=h100[1]) as page:
        expect(page.locator("#overview > :first-child th button").first).to_have_text("multinomial")
        page.click("[data-op=multinomial][data-dtype=float16]")

        expect_case(page, "multinomial/float16-4099/4099/True")
        expect(page.locator("#scope")).to_contain_text("multinomial in float16: 1 of 20 differs")
        expect(listed(page)).to_have_count(20)


@pytest.fixture
def program(diff):
    """Three steps. From the second on, `late` has wrong gradients, and `act` is wrong in both directions."""

    def case(module, step):
        call = Call("torch.exp", (Ref(0),), backward=(Backward(),), module=module, step=step)
        right = {"out.0": X, "grad.0.0": X}
        wrong = {"Net.late": {"grad.0.0": 9 * X}, "Net.block.act": {"out.0": 2 * X, "grad.0.0": 3 * X}}
        return call, X, right, right | wrong.get(module, {}) if step else right

    modules = ["Net.embed", "Net.block.act", "Net.block", "Net.late"]
    return diff(
        {f"exp/{name}/{step}": case(name, step) for step in range(3) for name in modules}, "program", html="r.html"
    )


def test_the_page_of_a_program_opens_on_the_first_call_at_fault_in_a_tree_of_modules(program, opened):
    assert program.failures[0].module == "Net.late"  # the worst is not the first
    with opened() as page:
        expect_case(page, "exp/Net.block.act/1")
        expect(page.locator("#detail figure")).to_have_count(3)
        expect(page.locator("#detail figure").last).to_be_in_viewport(ratio=0.99)
        assert [row.locator("th, td").all_inner_texts() for row in page.locator("#modules tbody tr").all()] == [
            ["Net", "2 of 12", "4 of 12", "1–2"],
            ["embed", "3", "3", "0–2"],
            ["block", "2 of 6", "2 of 6", "1–2"],
            ["act", "2 of 3", "2 of 3", "1–2"],
            ["late", "3", "2 of 3", "1–2"],
        ]
        assert "`" not in page.inner_text("main")
        expect(page.locator(".alert code")).to_have_text("golden replay")

        page.click("[data-fold='Net.block']")
        expect(page.locator("#modules tbody tr")).to_have_count(4)
        page.click("[data-module='Net.late']")
        expect(listed(page)).to_have_text([f"exp/Net.late/{step}" for step in range(3)])
        expect_case(page, "exp/Net.late/1")


def test_the_plot_of_errors_by_layer_and_step_leads_to_a_modules_case(program, opened):
    def row(module, is_backward, error):
        return ModuleDrift(module, is_backward, f"exp/{module}/2", 2, error, 1e-7, error / 1e-7, 1e-5, error > 1e-5)

    rows = [row("Net.embed", False, 0), row("Net.late", True, 0.03), row("Net.block", False, 1e-7)]
    program.drift = Drift(rows, [StepDrift(n, n, 1e-7 * n, 0.01 * n, 0) for n in range(3)], [], [], 12, 0)
    Path("r.html").write_text("".join(html.render(program)), encoding="utf-8")

    with opened() as page:
        expect(page.locator("#drift figcaption")).to_have_text(["Error by layer", "Largest error by step"])
        expect(page.locator(".alert h2")).to_have_text(["The first call beyond tolerance"])  # no table repeats them
        expect(page.locator("#coverage")).to_contain_text("A relative error in a module's result shows from")
        page.locator("#drift circle.gradients").last.hover()
        expect(page.locator("#drift .readout").last).to_have_text("step 2: results 2e-7, gradients 0.02")
        page.hover("#drift circle.fault")
        expect(page.locator("#drift .readout").first).to_have_text(
            "Net.late, backward, step 2: error 0.03, allowed 1e-5"
        )
        page.click("#drift circle.fault")

        expect_case(page, "exp/Net.late/2")
        assert page.evaluate(CLIPPED) == []


def test_a_phone_opens_on_the_first_call_at_fault_too(program, opened):
    with opened(viewport=PHONE) as page:
        expect(page.locator("#detail mark")).to_have_text("the first call at fault")
        expect(page.locator("#detail .reason")).to_be_in_viewport()
        assert page.evaluate("document.documentElement.scrollWidth") == PHONE["width"]


def test_a_long_table_of_ops_starts_with_those_that_fail_even_by_their_bits_alone(diff, opened):
    cases = {f"{n}": (f"torch.op{n:02}", X, X, X) for n in range(20)}
    cases |= {"bits": ("torch.tan", X, X, np.nextafter(X, 9 * X))}
    diff(cases | {"lacks": ("torch.sin", X, X, Outcome(error="not implemented here: sin"))}, html="r.html")

    with opened() as page:
        expect(page.locator("#support td button:visible")).to_have_class(["lacks", "fails", *["passes"] * 7])
        page.click("text=Show all 22 ops")
        expect(page.locator("#support td button:visible")).to_have_count(22)
