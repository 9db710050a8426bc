"""Recording a program, which runs in a process of its own."""

from collections.abc import Sequence
from importlib import import_module
from pathlib import Path

from golden.api import StrPath
from golden.api.destination import new_recording, program_header
from golden.errors import GoldenError
from golden.options import DEFAULT_MAX_SIZE, DEFAULT_TIMEOUT, Filters, Imports, Patterns, Setup, Steps, checked_options
from golden_recorder.program import sealing, supervisor
from golden_replay.pool import spawn


def record_program(
    path: StrPath,
    program: Sequence[StrPath],
    *,
    force: bool = False,
    light: bool = False,
    modules_only: bool = False,
    seeded: bool = False,
    ops: Patterns = (),
    skip_ops: Patterns = (),
    modules: Patterns = (),
    steps: Steps = (),
    step_module: str = "",
    max_per_signature: int | None = None,
    paused: bool = False,
    max_size: float = DEFAULT_MAX_SIZE,
    device: str | None = None,
    imports: Imports = (),
    emulated_chip: str | None = None,
    seed: int | None = None,
    draws: int | None = None,
    jobs: int = 1,
    timeout: float = DEFAULT_TIMEOUT,
) -> tuple[Path, int]:
    """Record `[SCRIPT, *ARGS]`, `["-m", MODULE, *ARGS]` or another command. The options are those of `record`.

    Returns the file written and the program's exit status.
    """
    filters = checked_options(
        Filters,
        light=light,
        modules_only=modules_only,
        seeded=seeded,
        ops=ops,
        skip_ops=skip_ops,
        modules=modules,
        steps=steps,
        step_module=step_module,
        max_per_signature=max_per_signature,
        paused=paused,
        max_size=max_size,
    )
    setup = checked_options(
        Setup,
        device=device,
        imports=imports,
        emulated_chip=emulated_chip,
        seed=seed,
        draws=draws,
        jobs=jobs,
        timeout=timeout,
    )
    return capture_program(path, [str(word) for word in program], filters, setup, force=force)


def capture_program(
    path: StrPath, words: list[str], filters: Filters, setup: Setup, *, force: bool
) -> tuple[Path, int]:
    if words in ([], ["-m"]):
        raise GoldenError("There is no program to record. Name a script, or -m and a module.")
    title = words[1] if words[0] == "-m" else words[0]
    header = program_header(Path(title).name, filters, setup)
    command = supervisor.command_for(words)
    with new_recording(path, header, setup, force=force) as staging:
        ended = supervisor.run_program(command, staging, filters, setup, meanwhile=_load_what_follows)
        status = 128 - ended if ended < 0 else ended  # as a shell reports a signal
        return sealing.seal(staging, f"the program {spawn.ending(ended)}", status), status


def _load_what_follows() -> None:
    """h5py and the judge take 60 ms to import, which need not come before or after the program."""
    import_module("golden.describe.summaries")
