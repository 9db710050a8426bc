"""A program with several processes gives a set: `run.h5` lists its members, such as `run.rank0.h5` beside it."""

import re
from pathlib import Path

from golden.errors import DamagedError

MEMBER = re.compile(r"rank\d+|(rank\d+-)?process\d+")


def member_path(path: Path, member: str) -> Path:
    """The file of one member of the set at `path`. The empty name is that file itself."""
    return path.with_name(f"{path.stem}.{member}{path.suffix}") if member else path


def member_paths(path: Path, members: tuple[str, ...]) -> dict[str, Path]:
    """The files of a set by member. Only names of processes are followed, so a file cannot lead anywhere else."""
    if not all(map(MEMBER.fullmatch, members)):
        raise DamagedError(path, "it lists a member with an impossible name")
    return {member: member_path(path, member) for member in ("", *members)}


def members_on_disk(path: Path) -> list[Path]:
    """The files beside `path` that are named as its members would be."""
    siblings = path.parent.iterdir()
    prefix = f"{path.stem}."
    return [
        found
        for found in siblings
        if found.suffix == path.suffix and found.stem.startswith(prefix) and MEMBER.fullmatch(found.stem[len(prefix) :])
    ]
