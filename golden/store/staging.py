"""The folder beside a destination where its journals grow and its next version is built.

The destination changes in one rename or not at all. The folder's lock keeps two writers of one path apart, and what
a killed run leaves in it can be recovered.
"""

import itertools
import os
import shutil
from collections.abc import Iterable, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

import msgspec
from msgspec.structs import replace

from golden.errors import GoldenError
from golden.model.records import Case, Header, Record
from golden.store.frames import Frame, frames
from golden.store.journal import Journals
from golden.store.source import Source
from golden.store.writer import write
from golden.support.locks import lock
from golden.support.privacy import scrub


class Manifest(Record, frozen=True):
    """What sealing needs beyond the journals. They count only while this is on disk."""

    header: Header
    source: bytes | None = None  # the path of the recording being replayed, which never enters the result


class Staging:
    def __init__(self, destination: Path) -> None:
        self.name = str(destination)
        # Absolute, since a recorded program may change directory; resolved, so that a link stays a link.
        self._path = destination.absolute()
        self.destination = Path(os.path.realpath(destination))
        self.folder = self.destination.with_name(f".{self.destination.name}.journal")
        self.plan = self.folder / "plan"  # a suite's calls, as a journal
        self._manifest = self.folder / "run.json"
        self._sealed = self.folder / "sealed.h5"
        self._lock = self.folder / "lock"
        self._began = False
        self.name_suffix: str | None = None  # such as "failed": it then publishes beside an existing file, not over it

    def __enter__(self) -> "Staging":
        try:
            if self.destination.exists() and not self.destination.is_file():
                raise GoldenError(f"{self.name} is not a file. Give the path of the file to write.")
            while not self._acquire():
                pass
        except BlockingIOError:
            raise GoldenError(f"Another golden is writing {self.name}. Wait for it, or choose another path.") from None
        except OSError as error:
            raise GoldenError(f"Cannot write beside {self.name}: {error.strerror}. Choose another folder.") from None
        self._owner = os.getpid()
        if not self.holds_cases():
            self.clear()
        return self

    def _acquire(self) -> bool:
        """Take the lock. False where the writer before this one removed the folder in the meantime."""
        if self.folder.is_symlink() or self._lock.is_symlink():  # clearing it would delete what it leads to
            raise GoldenError(f"{self.folder} is or holds a link, which golden never makes. Remove it.")
        self.folder.mkdir(parents=True, exist_ok=True)
        with suppress(FileNotFoundError), ExitStack() as stack:
            self._held = stack.enter_context(self._lock.open("ab"))
            lock(self._held)  # a file system without locks is still written to
            if os.path.samestat(os.fstat(self._held.fileno()), self._lock.stat()):
                stack.pop_all()
                return True
        return False

    def __exit__(self, *exception: object) -> None:
        with suppress(OSError), self._held:
            if os.getpid() != self._owner:
                return  # a forked child is leaving its parent's block
            self._sealed.unlink(missing_ok=True)
            if not self.holds_cases():
                self.clear()
            self._lock.unlink()  # which frees the path even while a forked child keeps the file open
            self._held.close()  # NFS keeps an open file in the folder, under another name
            self.folder.rmdir()

    def holds_cases(self) -> bool:
        """Whether a run has left a finished case here."""
        for path in self.folder.rglob("*.journal") if self._manifest.exists() else ():
            if path.is_file():
                with path.open("rb") as file:
                    if any(kind == Frame.OUTCOME for kind, *_ in frames(file)):
                        return True
        return False

    def begin(self, header: Header, source: Path | None = None) -> None:
        """Start afresh. `source` is the recording that a replay runs."""
        if header.origin and not self._began and self.holds_cases() and not self.manifest().header.origin:
            raise GoldenError(
                f"An interrupted recording of {self.name} is waiting. "
                "Keep it with `golden recover`, or choose another path."
            )
        self.clear()
        origin = header.origin and replace(header.origin, name=scrub(header.origin.name))
        header = replace(header, title=scrub(header.title), origin=origin)
        manifest = Manifest(header, os.fsencode(source.absolute()) if source else None)
        try:
            self._manifest.write_bytes(msgspec.json.encode(manifest))
        except OSError as error:
            raise self._cannot_write(error) from None
        self._began = True

    def resume(self) -> Manifest:
        """Take up what an interrupted run left. Whether it was meant to replace a file is no longer known."""
        self._began, self.name_suffix = True, "recovered"
        return self.manifest()

    def manifest(self) -> Manifest:
        try:
            return msgspec.json.decode(self._manifest.read_bytes(), type=Manifest)
        except (ValueError, msgspec.DecodeError):
            raise GoldenError(f"The journal of {self.name} is damaged. Delete {self.folder}.") from None

    def clear(self) -> None:
        self._manifest.unlink(missing_ok=True)  # first, so that a kill never leaves some journals to pass for all
        for path in self.folder.iterdir():
            if path.is_dir() and not path.is_symlink():
                shutil.rmtree(path)
            elif path != self._lock:
                path.unlink()

    def journal_paths(self) -> list[Path]:
        return sorted(self.folder.glob("*.journal"))

    def header(self, journals: Journals, incomplete: str | None = None) -> Header:
        header = self.manifest().header
        accelerators = [
            environment.device for environment in journals.environments.values() if environment.device != "cpu"
        ]
        return replace(
            header,
            device=accelerators[0] if accelerators else header.device,
            environments=header.environments | journals.environments,
            incomplete=scrub(incomplete) if incomplete else header.incomplete,
            notes=tuple(dict.fromkeys([*header.notes, *map(scrub, journals.notes)])),
        )

    def publish(self, header: Header, cases: Iterable[Case], sources: Sequence[Source]) -> Path:
        """Write the recording at its `target`, and return that path."""
        sealed = self._sealed
        try:
            sealed.unlink(missing_ok=True)
            write(sealed, header, cases, sources)
        except (OSError, RuntimeError) as error:
            raise self._cannot_write(error) from None
        destination = Path(os.path.realpath(self.target(header)))
        try:
            if destination.exists():
                with sealed.open("rb+") as file:
                    os.fsync(file.fileno())  # or a power cut could lose both versions
                shutil.copymode(destination, sealed)
            sealed.replace(destination)
        except OSError as error:
            raise self._cannot_write(error) from None
        if self._began:
            self.clear()
        return Path(self.name) if destination == self.destination else destination

    def target(self, header: Header) -> Path:
        """The destination, or a free name beside it: what is incomplete, failed or recovered replaces no file."""
        word = "incomplete" if header.incomplete else self.name_suffix
        if not word or not self.destination.exists():
            return self._path
        marks = itertools.chain([word], (f"{word}-{number}" for number in itertools.count(2)))
        return next(path for mark in marks if not (path := self.destination.with_suffix(f".{mark}.h5")).exists())

    def _cannot_write(self, error: Exception) -> GoldenError:
        cause = os.strerror(error.errno) if isinstance(error, OSError) and error.errno else "the write failed"
        then = "keep the finished cases with `golden recover`" if self._began and self.holds_cases() else "try again"
        return GoldenError(f"Cannot write {self.name}: {cause}. Free some disk space, then {then}.")
