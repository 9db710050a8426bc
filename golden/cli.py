"""The `golden` command. It parses, calls the API and prints; all else is imported late, so that it starts at once."""

from __future__ import annotations

import atexit
import gc
import shlex
import signal
import sys
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

import click

import golden
from golden.errors import GoldenError

if TYPE_CHECKING:
    from pathlib import Path

    from golden.report.model import Report

PASSED, FAILED, COULD_NOT = 0, 1, 2
Decorator = Callable[[Any], Any]


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except GoldenError as error:
            _say([f"Error: {error}"], err=True)
        except BrokenPipeError:
            raise  # click ends quietly
        except OSError as error:
            _say(
                [f"Error: {error.filename or 'a file'}: {error.strerror}. Check the path and the free space."], err=True
            )
        except MemoryError as error:
            _say([f"Error: out of memory ({error}). Use a machine with more, or leave the case out with -k."], err=True)
        except KeyboardInterrupt:
            _say(["Interrupted. If it was writing FILE, `golden recover FILE` keeps the finished cases."], err=True)
            sys.exit(130)
        sys.exit(COULD_NOT)


def _say(lines: Iterable[str], *, err: bool = False) -> None:
    from golden.support.wording import printable

    stream: Any = sys.stderr if err else sys.stdout
    stream.reconfigure(errors="backslashreplace")
    stream.writelines(printable(line) + "\n" for line in lines)
    stream.flush()


def _options(*decorators: Decorator) -> Decorator:
    def apply(command: Any) -> Any:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return apply


def _steps(ctx: click.Context, param: click.Parameter, text: str | None) -> list[tuple[int, int]]:
    try:
        ranges = [part.partition("-") for part in text.split(",")] if text else []
        return [(int(first), int(last) if dash else int(first)) for first, dash, last in ranges]
    except ValueError:
        raise click.BadParameter("give steps and ranges counted from 0, such as 0,5-7") from None


_select = click.option("-k", "select", metavar="EXPR", help="Only cases whose id matches, as in pytest.")
_jobs = click.option("--jobs", "-j", type=click.IntRange(1), default=1, metavar="N", help="Worker processes.")
_rules = click.option("--rules", metavar="FILE", help="Rules, in place of golden.toml or pyproject.toml.")
_force = click.option("--force", is_flag=True, help="Replace the file to write, whatever it holds.")
_backend = click.option("--backend", metavar="NAME", help="Compile graphs with this one, or run them with eager.")
_running = _options(
    click.option("--device", metavar="D", help="Such as cpu, cuda or npu:0; several as npu:0,npu:1."),
    click.option("--import", "imports", multiple=True, metavar="MODULE|FILE.py", help="Import this first."),
    click.option(
        "--timeout",
        type=click.FloatRange(0, min_open=True),
        default=300,
        show_default=True,
        metavar="SECONDS",
        help="For one case.",
    ),
    click.option("--draws", type=click.IntRange(1), metavar="N", help="Draws for each random case: more see more."),
    click.option("--emulate-npu", is_flag=True, help="Provide a CPU-backed npu device and torch_npu."),
    click.option("--emulated-chip", metavar="NAME", help="The chip that it reports.  [default: Ascend910B3]"),
)
_capturing = _options(
    click.option("--seed", type=click.IntRange(0, 2**63 - 1), metavar="N", help="Seed torch, NumPy and random first."),
    click.option("--op", "ops", multiple=True, metavar="GLOB", help="Only these ops, such as 'linear' or '*norm'."),
    click.option("--skip-op", "skip_ops", multiple=True, metavar="GLOB", help="Not these ops."),
    click.option(
        "--module", "modules", multiple=True, metavar="GLOB", help="Only inside these modules, such as 'h.0.attn'."
    ),
    click.option("--steps", callback=_steps, metavar="LIST", help="Only these optimizer steps, such as 0,5-7."),
    click.option("--step-module", metavar="GLOB", help="Begin a step at each call of this module, as for each token."),
    click.option(
        "--max-per-signature", type=click.IntRange(1), metavar="N", help="At most N calls of each op and shapes."
    ),
    click.option("--paused", is_flag=True, help="Wait for the program to call golden.resume()."),
    click.option(
        "--max-size", type=click.FloatRange(0, min_open=True), metavar="GB", help="Stop capture here.  [default: 20]"
    ),
)
_judging = _options(
    _select,
    click.option("--exact", is_flag=True, help="Fail every equivalent case."),
    click.option("--tolerant", is_flag=True, help="Pass every equivalent case."),
    click.option(
        "--accuracy",
        type=click.Choice(["L0", "L1", "L2"]),
        help="Also fail errors against float64 beyond this level of Ascend's standard.",
    ),
    _rules,
    click.option(
        "--budget",
        type=float,
        default=1e-6,
        show_default=True,
        metavar="P",
        help="The chance of any false alarm from random cases.",
    ),
    _jobs,
    click.option("--json", metavar="PATH", help="Write the report as JSON."),
    click.option("--junit", metavar="PATH", help="Write it as JUnit XML."),
    click.option("--markdown", metavar="PATH", help="Write a summary for a pull request."),
    click.option("--html", metavar="PATH", help="Write it as one page, with pictures."),
)


def _setup(options: dict[str, Any]) -> dict[str, Any]:
    from golden.options import DEFAULT_CHIP

    if options.pop("emulate_npu"):
        options["emulated_chip"] = options["emulated_chip"] or DEFAULT_CHIP
    return options


def _start_a_worker(options: dict[str, Any]) -> None:
    from golden.api.head_start import head_start

    emulated = bool(options["emulate_npu"] or options["emulated_chip"])
    click.get_current_context().with_resource(head_start(emulated=emulated, ray=options.get("ray")))


def _take_filters(options: dict[str, Any]) -> dict[str, Any]:
    """Take a program's filters out of the options, and return those that were given."""
    from golden.options import Filters

    filters = {name: value for name in Filters.__struct_fields__ if (value := options.pop(name, None))}
    if "max_size" in filters:
        filters["max_size"] *= 1e9
    return filters


def _policy(exact: bool, tolerant: bool) -> str:
    if exact:
        return "exact"
    return "tolerant" if tolerant else "default"


def _shard(ctx: click.Context, param: click.Parameter, text: str | None) -> tuple[int, int] | None:
    index, _, count = (text or "").partition("/")
    if text and not (index.isdecimal() and count.isdecimal()):
        raise click.BadParameter("give this shard and their number, such as 2/4")
    return (int(index), int(count)) if text else None


def _conclude(report: Report) -> None:
    _say([str(report)])
    sys.exit(PASSED if report.ok else FAILED)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="golden")
def main() -> None:
    """Record PyTorch ops, replay them on other hardware or software, and diff the results.

    Exit status: 0 passed, 1 something failed, 2 the command could not do its job.
    """
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that workers and scratch files are cleared away
    gc.set_threshold(100_000)  # commands make many objects and few cycles
    atexit.register(gc.freeze)  # or the last collections walk all of NumPy and h5py, to free what the exit frees


class _Judging(click.Command):
    """A command that writes reports. Those of an earlier run go even where its options make no sense."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        try:
            rest = super().parse_args(ctx, list(args))
            if ctx.params["exact"] and ctx.params["tolerant"]:
                raise GoldenError("--exact and --tolerant contradict each other. Give one of them.")
            return rest
        except (click.UsageError, GoldenError):
            from golden.report.formats.files import FORMATS, ReportFiles

            lenient = click.Context(self, resilient_parsing=True, ignore_unknown_options=True)
            lenient.allow_interspersed_args = ctx.allow_interspersed_args
            super().parse_args(lenient, args)
            ReportFiles(**{name: lenient.params.get(name) for name in FORMATS})
            raise


class _Record(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """End the options at `-m`. As with `python`, everything after a program's name is the program's own."""
        takes_value = {
            name
            for param in self.params
            if isinstance(param, click.Option) and not param.is_flag
            for name in param.opts
        }
        index = 0
        while index < len(args) and args[index].startswith("-") and args[index] not in ("-m", "--"):
            index += 2 if args[index] in takes_value else 1
        ctx.allow_interspersed_args = any(word.endswith(".h5") for word in args[index : index + 1])
        return super().parse_args(
            ctx, [*args[:index], "--", *args[index:]] if args[index : index + 1] == ["-m"] else args
        )


@main.command(cls=_Record)
@click.option("-o", "--output", required=True, metavar="FILE", help="The recording to write.")
@_force
@click.option(
    "--suite", metavar="NAME|FILE.py", help="core, random, opinfo, edges, large, soak, or a file of your own."
)
@click.option("--light", is_flag=True, help="Keep sketches of a program's results, to diff two runs of any size.")
@click.option("--modules-only", is_flag=True, help="With --light, leave out the ops, which costs least.")
@click.option("--seeded", is_flag=True, help="Keep a program's calls with seeded inputs: small, and without its data.")
@_select
@_running
@_jobs
@_capturing
@click.argument("program", nargs=-1, metavar="[SCRIPT.py | -m MODULE | COMMAND] [ARGS]...")
def record(
    output: str, force: bool, suite: str | None, select: str | None, program: tuple[str, ...], **options: Any
) -> None:
    """Record a suite, or any torch program unchanged."""
    if suite:
        _start_a_worker(options)
    options, status = _setup(options), PASSED
    filters = _take_filters(options)
    if bool(suite) == bool(program) or program == ("-m",):
        raise GoldenError("Say what to record: either --suite NAME, or SCRIPT.py, or -m MODULE.")
    if suite:
        if filters:
            raise GoldenError("Those options are for programs. Choose a suite's cases with -k.")
        written = golden.record_suite(output, suite, select=select, force=force, **options)
    else:
        if select:
            raise GoldenError("-k is for suites. Filter a program with --op or --module.")
        written, status = golden.record_program(output, program, force=force, **options, **filters)
    is_well = _summarize(written, options["jobs"], err=not suite)  # a program's own output stays as it is
    sys.exit(status or (PASSED if is_well else FAILED))


def _summarize(path: Path, jobs: int = 1, *, err: bool = False) -> bool:
    from golden.describe.summaries import recorded_summary

    summary = recorded_summary(path, jobs)
    _say(summary.lines, err=err)
    return not summary.errors


@main.command(cls=_Judging)
@click.argument("file")
@click.option("-o", "--output", metavar="NEW", help="Keep the results as a second recording.")
@_force
@_running
@_backend
@click.option("--shard", callback=_shard, metavar="I/N", help="Only the Ith of N parts of equal cost, from 1.")
@click.option("--ray", metavar="ADDRESS", help="Run on this Ray cluster.")
@_judging
def replay(file: str, exact: bool, tolerant: bool, **options: Any) -> None:
    """Run a recording's calls again, and judge the results."""
    _start_a_worker(options)
    _conclude(golden.replay(file, policy=_policy(exact, tolerant), **_setup(options)))


class _Check(_Record, _Judging):
    pass


@main.command(cls=_Check)
@click.option("--suite", metavar="NAME|FILE.py", help="A built-in suite, such as edges, or a file of your own.")
@click.option("-o", "--output", metavar="FILE", help="Keep the failures here.  [default: NAME.failures.h5]")
@_force
@_running
@_backend
@click.option("--shard", callback=_shard, metavar="I/N", help="Only the Ith of N parts, from 1.")
@_judging
@_capturing
@click.argument("subject", nargs=-1, metavar="[FILE.h5 | SCRIPT.py | -m MODULE | COMMAND] [ARGS]...")
def check(subject: tuple[str, ...], exact: bool, tolerant: bool, **options: Any) -> None:
    """Judge a device against float64, with no golden."""
    filters = _take_filters(options)
    _conclude(golden.check(subject, policy=_policy(exact, tolerant), **_setup(options), **filters))


@main.command(cls=_Judging)
@click.argument("recorded")
@click.argument("replayed")
@_judging
def diff(recorded: str, replayed: str, exact: bool, tolerant: bool, **options: Any) -> None:
    """Judge one recording against another. Needs no torch."""
    _conclude(golden.diff(recorded, replayed, policy=_policy(exact, tolerant), **options))


@main.command()
@click.argument("file")
@click.argument("case", required=False)
@_select
@click.option("--text", is_flag=True, help="Every case with its values in brief, in a stable form for git diff.")
def show(file: str, case: str | None, select: str | None, text: bool) -> None:
    """List a recording's cases, or inspect one."""
    from golden.describe.cases import inspection, listing

    with golden.open(file) as recording:
        _say(inspection(recording, case) if case else listing(recording, select, with_values=text))


@main.command()
@click.argument("file")
@click.argument("new")
@click.argument("cases", nargs=-1)
@_select
@_rules
def accept(file: str, new: str, cases: tuple[str, ...], **options: Any) -> None:
    """Take changed and new cases into a golden."""
    from golden.describe.summaries import accepted_summary

    done = golden.accept(file, new, cases, **options)
    _say(accepted_summary(done.taken, done.dropped, done.refused, file))
    sys.exit(FAILED if done.refused else PASSED)


@main.command()
@click.argument("file")
@click.argument("case")
@click.option("-o", "--output", required=True, metavar="SMALL", help="The one-case recording to write.")
@_force
@_running
@_backend
@click.option(
    "--time-limit",
    type=float,
    default=600,
    show_default=True,
    metavar="SECONDS",
    help="Keep the smallest call by then.",
)
def shrink(file: str, case: str, **options: Any) -> None:
    """Cut a failing case down to what triggers it."""
    from golden.report.formats.commands import repro_command

    shrunk = golden.shrink(file, case, **_setup(options))
    _say([str(shrunk), "", f"Write it as a script: {repro_command(str(shrunk.path), shrunk.case)}"])


@main.command()
@click.argument("file")
@click.argument("case")
@click.option("--against", metavar="NEW", help="The results that differ, for their device and values.")
@click.option("-o", "--output", default=".", metavar="FOLDER", help="Where to write it.")
def repro(file: str, case: str, against: str | None, output: str) -> None:
    """Write a script that shows one case with only torch and NumPy."""
    script = golden.repro(file, case, against=against, folder=output)
    data = script.with_suffix(".npz")
    needs = f"Keep {data} beside it." if data.exists() else "It needs no data file."
    _say([f"Run it with: python {shlex.quote(str(script))}", f"{needs} Its first lines say what it shows."])


@main.command()
@click.option("-o", "--output", required=True, metavar="FILE", help="The recording to write.")
@_force
@click.argument("parts", nargs=-1, required=True)
def merge(output: str, force: bool, parts: tuple[str, ...]) -> None:
    """Join the shards of a replay into one result."""
    golden.merge(output, parts, force=force)
    _say([f"Merged {len(parts)} parts into {output}."])


@main.command()
@click.argument("file")
def verify(file: str) -> None:
    """Check every digest, and name the damaged cases."""
    damaged = golden.verify(file)
    ending = f"{file} is damaged. Restore it from a copy, or record it again." if damaged else f"{file} is intact."
    _say([*(f"damaged  {case}: {problem}" for case, problem in damaged), ending])
    sys.exit(FAILED if damaged else PASSED)


@main.command()
@click.argument("file")
def recover(file: str) -> None:
    """Keep what an interrupted run had captured."""
    _summarize(golden.recover(file))
