"""A program with several processes gives a set: `run.h5` lists its members, such as `run.rank0.h5` beside it."""

import glob
import os
import re
from pathlib import Path

from golden.errors import DamagedError

MEMBER = re.compile(r"rank\d+|(rank\d+-)?process\d+")


def member_path(path: Path, member: str) -> Path:
    """The file of one member of the set at `path`. The empty name is that file itself.

    Where `path` is a link, its members lie beside the file that it leads to. Tools such as git-annex make each file
    a link of its own, so a member beside the link comes first.
    """
    if not member:
        return path
    beside = path.with_name(f"{path.stem}.{member}{path.suffix}")
    if os.path.islink(path) and not os.path.lexists(beside):
        real = Path(os.path.realpath(path))
        return real.with_name(f"{real.stem}.{member}{real.suffix}")
    return beside


def member_paths(path: Path, members: tuple[str, ...]) -> dict[str, Path]:
    """The files of a set by member. Only names of processes are followed, so a file cannot lead anywhere else."""
    if not all(map(MEMBER.fullmatch, members)):
        raise DamagedError(path, "it lists a member with an impossible name")
    return {member: member_path(path, member) for member in ("", *members)}


def members_on_disk(path: Path) -> list[Path]:
    """The files that are named as the members of a set at `path` would be."""
    return [
        found
        for whole in dict.fromkeys([path, Path(os.path.realpath(path))])
        for found in whole.parent.glob(f"{glob.escape(whole.stem)}.*")
        if found.suffix == whole.suffix and MEMBER.fullmatch(found.stem.removeprefix(f"{whole.stem}."))
    ]
