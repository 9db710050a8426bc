"""Recording a block of code in the caller's own process."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from golden.api import StrPath, require_torch
from golden.api.destination import new_recording, program_header
from golden.errors import GoldenError
from golden.options import DEFAULT_MAX_SIZE, DEFAULT_TIMEOUT, Filters, Imports, Patterns, Setup, Steps, checked_options
from golden.store.reader import Recording
from golden_recorder.program.launch import journal_name
from golden_recorder.program.sealing import seal


@contextmanager
def record(
    path: StrPath,
    *,
    force: bool = False,
    title: str | None = None,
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
) -> Iterator[None]:
    """Record the torch calls of a block. The options are those of `golden record`, with `max_size` in bytes.

    `ops`, `skip_ops` and `modules` are shell-style patterns. `steps` holds steps and `(first, last)` ranges of them.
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
    header = program_header(title or Path(sys.argv[0]).name, filters, setup)
    with new_recording(path, header, setup, force=force) as staging:
        from golden_recorder.program.session import recording

        prepare_process(setup)
        try:
            with recording(staging.folder / journal_name(is_main=True), filters, setup):
                yield
        except BaseException:
            with suppress(GoldenError):  # the block's own exception matters more
                seal(staging, "the block failed", status=1)
            raise
        written = seal(staging, "its journal could not be written")
    with Recording(written, may_be_light=True) as result:
        if result.header.incomplete:
            raise GoldenError(f"{written} is incomplete: {result.header.incomplete}.")


def prepare_process(setup: Setup) -> None:
    """Import the modules and set the seed of a setup in this process, ahead of a block."""
    require_torch()
    from golden_replay.bridge.prepare import prepare

    prepare(setup)
