"""Where a new recording goes, for a block, a program and a suite alike."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import msgspec
from xxhash import xxh3_128_hexdigest as digest_of

from golden.api import StrPath, require_torch
from golden.api.paths import for_this_chip
from golden.errors import GoldenError
from golden.model.records import Header
from golden.options import Filters, Setup
from golden.store.sets import member_path, members_on_disk
from golden.store.staging import Staging
from golden.support.privacy import scrub

_NOT_NARROWING = ("max_size", "light", "seeded")


def program_header(title: str, filters: Filters, setup: Setup) -> Header:
    """The header that a program's recording starts with. It notes the filters that narrow it."""
    if setup.device:
        raise GoldenError("A device can be given to a suite or a replay. A program chooses its own, so leave it out.")
    chosen = {name: value for name, value in msgspec.to_builtins(filters).items() if name not in _NOT_NARROWING}
    narrowing = msgspec.json.encode(chosen).decode()
    return Header("program", title, partial=None if narrowing == "{}" else scrub(narrowing), way=filters.way)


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
    parent = os.getppid() if is_local else None
    return digest_of(f"{os.environ.get('TORCHELASTIC_RUN_ID')} {parent}".encode())


@contextmanager
def new_recording(path: StrPath, header: Header, setup: Setup, *, force: bool) -> Iterator[Staging]:
    """Claim `path`, or this rank's file beside it. Without `force`, refuse to replace anything."""
    require_torch()
    whole = for_this_chip(path, setup)
    rank, ranks = _rank() if header.kind == "program" else (0, 1)
    if ranks > 1:
        header = msgspec.structs.replace(header, run=_launch_token(ranks))
    own = member_path(whole, f"rank{rank}") if ranks > 1 else whole
    with Staging(own) as staging:
        taken = [own]
        if rank == 0:
            taken += [whole] if ranks > 1 else members_on_disk(whole)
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
