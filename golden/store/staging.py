"""The folder beside a destination where its journals grow and its next version is built.

The destination changes in one rename or not at all. The folder's lock keeps two writers of one path apart, and what
a killed run leaves in it can be recovered.
"""

import os
import shutil
from collections.abc import Iterable, Sequence
from pathlib import Path

import msgspec
from filelock import FileLock, Timeout
from msgspec.structs import replace

from golden.errors import GoldenError
from golden.model import Case, Header
from golden.store.journal import Journals
from golden.store.source import Source


class Staging:
    def __init__(self, destination: Path) -> None:
        self.name = str(destination)
        # Absolute, since a recorded program may change directory; resolved, so that a link stays a link.
        self.destination = Path(os.path.realpath(destination))
        self.folder = self.destination.with_name(f".{self.destination.name}.journal")
        self.plan = self.folder / "plan"  # a suite's calls, as a journal
        self._lock = FileLock(self.folder / "lock", timeout=0)

    def __enter__(self) -> "Staging":
        if self.destination.exists() and not self.destination.is_file():
            raise GoldenError(f"{self.name} is not a file. Give the path of the file to write.")
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            self._lock.acquire()
        except Timeout:
            raise GoldenError(f"Another golden is writing {self.name}. Wait for it, or choose another path.") from None
        except OSError as error:
            raise GoldenError(f"Cannot write beside {self.name}: {error.strerror}. Choose another folder.") from None
        return self

    def __exit__(self, *exception: object) -> None:
        (self.folder / "sealed.h5").unlink(missing_ok=True)
        if not self.journal_paths():
            shutil.rmtree(self.folder, ignore_errors=True)
        self._lock.release()

    def begin(self, header: Header) -> None:
        """Start afresh. The header is what `read` needs beyond the journals."""
        self.clear()
        (self.folder / "header.json").write_bytes(msgspec.json.encode(header))

    def clear(self) -> None:
        for path in self.folder.iterdir():
            if path.name != "lock":
                path.unlink()

    def journal_paths(self) -> list[Path]:
        return sorted(self.folder.glob("*.journal"))

    def header(self, journals: Journals, incomplete: str | None = None) -> Header:
        header = msgspec.json.decode((self.folder / "header.json").read_bytes(), type=Header)
        accelerators = [
            environment.device for environment in journals.environments.values() if environment.device != "cpu"
        ]
        return replace(
            header,
            device=accelerators[0] if accelerators else header.device,
            environments=header.environments | journals.environments,
            incomplete=incomplete or header.incomplete,
            notes=tuple(dict.fromkeys([*header.notes, *journals.notes])),
        )

    def build(self, header: Header, cases: Iterable[Case], sources: Sequence[Source], thin: bool = False) -> Path:
        from golden.store.writer import write  # h5py is slow to import, and a recorded program need not wait for it

        sealed = self.folder / "sealed.h5"
        try:
            write(sealed, header, cases, sources, thin)
        except (OSError, RuntimeError) as error:
            cause = os.strerror(error.errno) if isinstance(error, OSError) and error.errno else "the write failed"
            raise GoldenError(f"Cannot write {self.name}: {cause}. Free some disk space and try again.") from None
        return sealed

    def publish(self, header: Header, cases: Iterable[Case], sources: Sequence[Source]) -> Path:
        """Write the destination. An incomplete recording never replaces a file: it goes beside it."""
        sealed, shown = self.build(header, cases, sources), Path(self.name)
        destination = self.destination
        if header.incomplete and destination.exists():
            destination = shown = destination.with_suffix(".incomplete.h5")
        if destination.exists():
            with sealed.open("rb+") as file:
                os.fsync(file.fileno())  # or a power cut could lose both versions
            shutil.copymode(destination, sealed)
        sealed.replace(destination)
        self.clear()
        return shown
