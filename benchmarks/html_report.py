"""The size of the HTML report, and how long Chromium takes to open and filter it.

python benchmarks/html_report.py [CASES]
"""

import shutil
import statistics
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from playwright.sync_api import Browser, sync_playwright

import golden
from golden.model.records import Call, Case, Environment, Header, Outcome, Ref, Tensor
from golden.store.journal import Journal, Journals
from golden.store.writer import write

OPS = "exp tanh sigmoid softmax relu cumsum sin log1p erf abs".split()
OFFLINE = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


def record(path: Path, cases: int, failing_every: int = 0) -> Path:
    """A failing case has errors of every size in every element, which compresses worst."""
    journal = Journal(path.with_suffix(".journal"))
    environment = journal.add_environment(Environment("cpu", "benchmark"))
    for number in range(cases):
        random, op, shape = np.random.default_rng(number), OPS[number // 7 % len(OPS)], (32, 16 + number % 49)
        x = random.standard_normal(shape, np.float32)
        if failing_every and number % failing_every == 0:
            x *= 1 + 10 ** random.uniform(-8, 0, shape).astype(np.float32)
        module, line = f"model.layers.{number % 48}.mlp", f"model.py:{number % 700}"
        call = Call(
            f"torch.{op}", (Ref(0),), tensors=(Tensor("float32", shape, fill="0000803f"),), source=line, module=module
        )
        outcome = Outcome(
            Ref(0), {"out.0": Tensor("float32", shape, journal.put(x.tobytes()))}, environment=environment
        )
        journal.add(number, Case(f"{op}/{module}/forward/float32-32x{shape[1]}@{number}", call, outcome))
    journal.close()
    with Journals([path.with_suffix(".journal")]) as journals:
        write(path, Header("program", environments=journals.environments), journals, [journals])
    path.with_suffix(".journal").unlink()
    return path


def cpu_seconds(browser: Browser) -> dict[int, float]:
    processes = browser.new_browser_cdp_session().send("SystemInfo.getProcessInfo")["processInfo"]
    return {process["id"]: process["cpuTime"] for process in processes}


def visit(browser: Browser, path: Path) -> tuple[float, float, float]:
    """Seconds until the first case is painted, the CPU time of all of Chromium for that, and seconds to filter."""
    with browser.new_context(offline=True) as context:
        page = context.new_page()
        before = cpu_seconds(browser)
        page.goto(path.as_uri())
        opened = page.evaluate("""async () => {
            do await new Promise(requestAnimationFrame); while (!document.querySelector("#detail h3"));
            await new Promise(requestAnimationFrame);
            return performance.now();
        }""")
        cpu = sum(seconds - before.get(process, 0) for process, seconds in cpu_seconds(browser).items())
        page.click("[data-show=all]")
        began = time.perf_counter()
        page.fill("#search", "layers.7")
        return opened / 1000, cpu, time.perf_counter() - began


def main(cases: int) -> None:
    with tempfile.TemporaryDirectory() as name, sync_playwright() as playwright:
        browser, folder = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=OFFLINE), Path(name)
        recorded, page = record(folder / "recorded.h5", cases), folder / "report.html"
        print(f"{cases:,} cases, Chromium {browser.version}, the median of 5 visits")
        for failing_every in (0, 100, 1):
            report = golden.diff(recorded, record(folder / "replayed.h5", cases, failing_every), html=page)
            opened, cpu, filtered = map(statistics.median, zip(*(visit(browser, page) for _ in range(5)), strict=True))
            print(
                f"{len(report.failures):>7,} fail: {page.stat().st_size / 1e6:.1f} MB, "
                f"opens in {opened:.2f} s ({cpu:.2f} s of CPU), filters in {filtered:.2f} s"
            )


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 50_000)
