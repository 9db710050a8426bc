"""Making recordings."""

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec
from xxhash import xxh3_128_hexdigest as digest_of

from golden.api import StrPath, require_torch
from golden.api.paths import for_this_chip
from golden.errors import GoldenError
from golden.model.records import Header
from golden.options import Filters, Setup, options_from
from golden.store.sets import member_path, members_on_disk
from golden.support.privacy import scrub

if TYPE_CHECKING:
    from golden.store.staging import Staging


@contextmanager
def record(path: StrPath, *, force: bool = False, title: str | None = None, **options: Any) -> Iterator[None]:
    """Record the torch calls of a block. The options are the fields of `Filters` and `Setup`."""
    filters, setup = _program_options(options)
    header = _program_header(title or Path(sys.argv[0]).name, filters)
    with _staging(path, force, setup, header) as staging:
        from golden.store.reader import Recording
        from golden_recorder.program.launch import journal_name
        from golden_recorder.program.sealing import seal
        from golden_recorder.program.session import recording
        from golden_replay.bridge.prepare import prepare

        prepare(setup)
        try:
            with recording(staging.folder / journal_name(is_main=True), filters, setup):
                yield
        except BaseException:
            with suppress(GoldenError):  # the block's own exception matters more
                seal(staging, "the block failed", status=1)
            raise
        written = seal(staging, "its journal could not be written")
    with Recording(written) as result:
        if result.header.incomplete:
            raise GoldenError(f"{written} is incomplete: {result.header.incomplete}.")


def record_program(
    path: StrPath, program: Sequence[StrPath], *, force: bool = False, **options: Any
) -> tuple[Path, int]:
    """Record `[SCRIPT, *ARGS]`, `["-m", MODULE, *ARGS]` or another command.

    Returns the file written and the program's exit status.
    """
    from golden_recorder.program import sealing, supervisor
    from golden_replay.pool import spawn

    filters, setup = _program_options(options)
    words = [str(word) for word in program]
    if words in ([], ["-m"]):
        raise GoldenError("There is no program to record. Name a script, or -m and a module.")
    command = supervisor.command_for(words)
    with _staging(path, force, setup, _program_header(Path(words[words[0] == "-m"]).name, filters)) as staging:
        ended = supervisor.run_program(command, staging, filters, setup)
        status = 128 - ended if ended < 0 else ended
        return sealing.seal(staging, f"the program {spawn.ending(ended)}", status), status


def record_suite(
    path: StrPath, suite: StrPath, *, select: str | None = None, force: bool = False, **options: Any
) -> Path:
    """Record a built-in suite or a suite file. The options are the fields of `Setup`."""
    from golden.support.selection import matcher
    from golden_recorder.suites import record as suites
    from golden_replay.pool import jobs

    (setup,) = options_from(options, Setup)
    matcher(select)  # refuse a bad expression before the work
    setup = suites.suite_setup(str(suite), setup)
    header = Header(
        "suite", Path(suite).name, jobs.kind_of(str(setup.device)), partial=select and scrub(f"-k {select}")
    )
    with _staging(path, force, setup, header) as staging:
        return suites.record_suite(str(suite), staging, select, setup)


def recover(path: StrPath) -> Path:
    """Turn what an interrupted run left beside `path` into a recording that is marked incomplete."""
    from golden_recorder.program import recovery

    return recovery.recover(Path(path))


def _program_options(options: dict[str, Any]) -> tuple[Filters, Setup]:
    filters, setup = options_from(options, Filters, Setup)
    if setup.device:
        raise GoldenError("A device can be given to a suite or a replay. A program chooses its own, so leave it out.")
    return filters, setup


def _program_header(title: str, filters: Filters) -> Header:
    narrowing = msgspec.json.encode(msgspec.structs.replace(filters, max_size=Filters().max_size)).decode()
    return Header("program", title, partial=None if narrowing == "{}" else scrub(narrowing))


def _rank() -> tuple[int, int]:
    """This process's rank and the number of ranks, where a launcher started one recorder for each."""
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        return distributed.get_rank(), distributed.get_world_size()
    if "LOCAL_RANK" in os.environ:  # RANK alone marks a node, whose own launcher is still to come
        return int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
    return 0, 1


def _launch_token(ranks: int) -> str:
    """What all ranks of one launch share: their parent on one machine, and the launcher's id across several."""
    is_local = os.environ.get("LOCAL_WORLD_SIZE") == str(ranks)
    return digest_of(f"{os.environ.get('TORCHELASTIC_RUN_ID')} {is_local and os.getppid()}".encode())


@contextmanager
def _staging(path: StrPath, force: bool, setup: Setup, header: Header) -> Iterator["Staging"]:
    from golden.store.staging import Staging

    require_torch()
    whole = for_this_chip(path, setup)
    rank, ranks = _rank() if header.kind == "program" else (0, 1)
    if ranks > 1:
        header = msgspec.structs.replace(header, run=_launch_token(ranks))
    own = member_path(whole, f"rank{rank}") if ranks > 1 else whole
    with Staging(own) as staging:
        taken = [own, *([whole] if rank == 0 else []), *(members_on_disk(whole) if ranks == 1 else [])]
        if not force and (existing := next((found for found in taken if found.exists()), None)):
            raise GoldenError(f"{existing} exists. Replace it with --force, or choose another path.")
        if not force and staging.holds_cases():
            raise GoldenError(
                f"An interrupted recording of {own} is waiting. "
                "Keep it with `golden recover`, or discard it with --force."
            )
        staging.begin(header)
        yield staging
    if ranks > 1 and rank == 0:
        with Staging(whole) as listing:
            listing.publish(
                msgspec.structs.replace(header, members=tuple(f"rank{index}" for index in range(ranks))), [], []
            )
