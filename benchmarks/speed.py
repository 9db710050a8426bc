"""golden beside its peers, at scale, and across its commands. Prints Markdown tables.

python benchmarks/speed.py [peers] [jobs] [scale] [surface]
"""

import compileall
import os
import site
import subprocess
import sys
import tempfile
import venv
from functools import partial
from pathlib import Path

import click
from measure import GOLDEN, SCALAR_KERNELS, WORKLOADS, Cost, fresh, heading, medians, megabytes, row, run

HERE = Path(__file__).resolve().parent
PEERS = ["mindstudio-probe==26.2.0", "pytest-regressions==3.0.0", "pandas"]
NUDGE = """
import torch
library = torch.library.Library("aten", "IMPL")
library.impl("log1p", lambda x: (x + 1).log() * 1.01, "CPU")
"""


def install_peers(folder: Path) -> Path:
    """In an environment of their own that sees this one's torch, so that both sides run the same kernels."""
    python = folder / "bin" / "python"
    if not (folder / "bin" / "msprobe").exists():
        venv.create(folder, with_pip=True)
        next(folder.glob("lib/*/site-packages")).joinpath("project.pth").write_text("\n".join(site.getsitepackages()))
        subprocess.run([python, "-m", "pip", "install", "--quiet", *PEERS], check=True)
    return python


class Contest:
    """One workload under golden and under msprobe."""

    def __init__(self, workload: Path, python: Path) -> None:
        self.workload, self.python = workload, python

    def plain(self) -> Cost:
        return run(sys.executable, self.workload)

    def record(self, name: str = "a", env: dict[str, str] | None = None) -> Cost:
        return run(GOLDEN, "record", "-o", fresh(Path(f"{name}.h5")), self.workload, env=env)

    def dump(self, name: str = "a", env: dict[str, str] | None = None) -> Cost:
        return run(self.python, HERE / "under_peer.py", "msprobe", self.workload, fresh(Path(name)), env=env)

    def regressions(self) -> Cost:
        return run(
            self.python,
            HERE / "under_peer.py",
            "regressions",
            self.workload,
            "regressions",
            env={"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"},
        )

    def diffs(self, runs: int, env: dict[str, str] | None = None) -> list[float]:
        self.record("b", env)
        self.dump("b", env)
        first, second = (next(Path(name).rglob("dump.json")) for name in "ab")
        return medians(
            runs,
            lambda: run(GOLDEN, "diff", "a.h5", "b.h5", statuses=(0, 1) if env else (0,)),
            lambda: run(
                self.python.with_name("msprobe"), "compare", "-tp", second, "-gp", first, "-o", fresh(Path("compared"))
            ),
        )


def versus(work: str, ours: float, theirs: float, peer: str, target: str, unit: str = "s") -> None:
    ratio = f"{theirs / ours:.1f}× faster" if "faster" in target else f"{ours / theirs:.2f}×"
    row(
        work,
        f"{ours:,.3g} {unit}" if ours < 100 else f"{ours:,.0f} {unit}",
        f"{peer} {theirs:,.{3 if theirs < 100 else 4}g} {unit}",
        ratio,
        target,
    )


def peers(runs: int, small: Path, model: Path, peers_env: Path) -> None:
    python = install_peers(peers_env)
    heading("Work", "golden", "Peer", "Ratio", "Target")
    calls = Contest(small, python)
    versus(f"Record `{small.name}`", *medians(runs, calls.record, calls.dump), "msprobe", "5× faster")
    versus("Its bytes", megabytes(Path("a.h5")), megabytes(Path("a")), "msprobe", "0.5×", "MB")
    calls.regressions()
    versus(
        "Replay it",
        *medians(runs, lambda: run(GOLDEN, "replay", "a.h5"), calls.regressions),
        "pytest-regressions",
        "5× faster",
    )
    versus("Diff two", *calls.diffs(runs), "msprobe", "50× faster")
    step = Contest(model, python)
    step.plain()  # fetches the weights
    plain, ours, theirs = medians(runs, step.plain, step.record, step.dump)
    versus(f"Record `{model.name}`: time added to {plain:.1f} s", ours - plain, theirs - plain, "msprobe", "0.5×")
    versus("Its bytes", megabytes(Path("a.h5")), megabytes(Path("a")), "msprobe", "0.75×", "MB")
    versus("Diff two, equal", *step.diffs(runs), "msprobe", "30× faster")
    versus("Diff two, rounding differs", *step.diffs(runs, SCALAR_KERNELS), "msprobe", "5× faster")
    start = medians(5 * runs, lambda: run(GOLDEN, "--help"), lambda: run(sys.executable, "-c", "import click"))
    versus("`golden --help`", *start, "`import click`", "3×")


def jobs(runs: int) -> None:
    """Every worker imports torch first, so a short job gains less. The last row shows a longer one."""
    run(GOLDEN, "record", "-o", "calls.h5", WORKLOADS / "many_calls.py", 100_000)
    works = {
        "Record `opinfo`": ["record", "--suite", "opinfo", "--force", "-o", "opinfo.h5"],
        "Replay `opinfo`": ["replay", "opinfo.h5"],
        "Replay 100,000 small calls": ["replay", "calls.h5"],
    }
    heading("Work", "One job", "Two jobs", "Ratio")
    for work, command in works.items():
        one, two = medians(runs, *(partial(run, GOLDEN, *command, "--jobs", count) for count in (1, 2)))
        row(work, f"{one:.1f} s", f"{two:.1f} s", f"{one / two:.2f}×")


def scale(gigabytes: float) -> None:
    heading("Work", "100,000 calls", "1,000,000 calls", "Time per call", "Memory at 1,000,000")
    costs = []
    for calls in (100_000, 1_000_000):
        program = WORKLOADS / "many_calls.py", calls
        commands = {
            "The program alone": [sys.executable, *program],
            "Record": [GOLDEN, "record", "-o", fresh(Path("a.h5")), *program],
            "Replay": [GOLDEN, "replay", "a.h5", "-o", fresh(Path("b.h5"))],
            "Diff": [GOLDEN, "diff", "a.h5", "b.h5"],
        }
        costs.append({work: run(*command, memory=True) for work, command in commands.items()})
    for work, large in costs[1].items():
        small = costs[0][work]
        row(
            work,
            f"{small.seconds:.1f} s",
            f"{large.seconds:.1f} s",
            f"{large.seconds / small.seconds / 10 - 1:+.0%}",
            f"{large.megabytes:,.0f} MB",
        )
    for name, gain in (("a.h5", 1), ("b.h5", 1 + 2e-7)):
        run(GOLDEN, "record", "-o", fresh(Path(name)), WORKLOADS / "large_tensors.py", gigabytes, gain)
    cost = run(GOLDEN, "diff", "a.h5", "b.h5", "--tolerant", memory=True)
    print(
        f"\nDiffing two recordings of {megabytes(Path('a.h5')) / 1e3:.1f} GB "
        f"that differ by rounding throughout: {cost.seconds:.0f} s, {cost.megabytes:.0f} MB."
    )


def surface(runs: int) -> None:
    """One case in five fails."""
    Path("nudge.py").write_text(NUDGE)
    sizes, columns = (10, 5000, 50_000), []
    for calls in sizes:
        run(GOLDEN, "record", "-o", fresh(Path("a.h5")), WORKLOADS / "many_calls.py", calls)
        run(GOLDEN, "replay", "a.h5", "-o", fresh(Path("b.h5")), "--import", "nudge.py", statuses=[1])
        for shard in (1, 2):
            run(GOLDEN, "replay", "a.h5", "-o", fresh(Path(f"{shard}.h5")), "--shard", f"{shard}/2")
        case, diff = "log1p/many_calls.step/0", [GOLDEN, "diff", "a.h5", "b.h5"]
        commands = {
            "`show`": [GOLDEN, "show", "a.h5"],
            "`show CASE`": [GOLDEN, "show", "a.h5", case],
            "`show --text`": [GOLDEN, "show", "--text", "a.h5"],
            "`verify`": [GOLDEN, "verify", "a.h5"],
            "`accept`": ["sh", "-c", f'cp a.h5 c.h5 && "{GOLDEN}" accept c.h5 b.h5'],
            "`merge`": [GOLDEN, "merge", "--force", "-o", "m.h5", "1.h5", "2.h5"],
            "`repro`": [GOLDEN, "repro", "a.h5", case, "--against", "b.h5", "-o", "repro"],
            "`diff`": diff,
            **{f"`diff --{kind}`": [*diff, f"--{kind}", "report"] for kind in ("json", "junit", "markdown", "html")},
            "`replay`": [GOLDEN, "replay", "a.h5"],
            "`golden.replay()`": [sys.executable, "-c", "import golden; assert golden.replay('a.h5').ok"],
            "`pytest a.h5`": [sys.executable, "-m", "pytest", "-q", "a.h5"],
        }
        columns.append(
            {
                work: medians(runs, lambda command=command: run(*command, statuses=[1 if "diff" in command else 0]))[0]
                for work, command in commands.items()
            }
        )
    heading("Seconds", *(f"{calls:,} cases" for calls in sizes))
    for work in columns[0]:
        row(work, *(f"{column[work]:.2f}" for column in columns))
    Path("test_idle.py").write_text("def test_nothing(): assert True")
    pytest = sys.executable, "-m", "pytest", "-q", "test_idle.py"
    on, off = medians(7 * runs, lambda: run(*pytest), lambda: run(*pytest, "-p", "no:golden"))
    print(f"\nThe plugin adds {(on - off) * 1e3:.0f} ms to an unrelated pytest run of {off * 1e3:.0f} ms.")


FILE = click.Path(exists=True, resolve_path=True, path_type=Path)


@click.command(help=__doc__)
@click.argument("parts", nargs=-1, type=click.Choice(["peers", "jobs", "scale", "surface"]))
@click.option("--runs", default=3, show_default=True)
@click.option(
    "--small", type=FILE, default=WORKLOADS / "many_calls.py", help="A script with `prepare`, as the default is."
)
@click.option("--model", type=FILE, default=WORKLOADS / "language_model.py", help="Likewise.")
@click.option(
    "--peers-env", type=click.Path(resolve_path=True, path_type=Path), default=HERE.parent / "build" / "peers"
)
@click.option(
    "--gigabytes", default=10.0, show_default=True, help="Of each large recording; it needs three times that on disk."
)
def main(parts: tuple[str, ...], runs: int, small: Path, model: Path, peers_env: Path, gigabytes: float) -> None:
    # pip compiles the peers' modules as it installs them, and not those of an editable install.
    for package in ("golden", "recorder", "replay"):
        compileall.compile_dir(HERE.parent / package, quiet=1)
    work = {
        "peers": lambda: peers(runs, small, model, peers_env),
        "jobs": lambda: jobs(runs),
        "scale": lambda: scale(gigabytes),
        "surface": lambda: surface(runs),
    }
    for part in parts or work:
        with tempfile.TemporaryDirectory() as folder:
            os.chdir(folder)
            work[part]()
            os.chdir(HERE)


if __name__ == "__main__":
    main()
