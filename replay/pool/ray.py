"""Runs the same workers on a Ray cluster. Cases travel with their tensors, so the nodes share no file system."""

import os
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec

from golden.errors import GoldenError
from golden.store.journal import Journal, Journals
from golden.store.reader import Recording
from golden.store.writer import write
from golden.support import slow
from golden_replay.pool.job import Job
from golden_replay.pool.pool import Pool
from golden_replay.pool.shards import split

_RESOURCES = {"cuda": "GPU", "npu": "NPU"}
_PARCELS_PER_SLOT = 3  # each starts a worker, so few; a lost node costs its parcel, so more than one
_PARCEL_BYTES = 1 << 28
_RETRIES = 8


def _run_parcel(job: Job, parcel: bytes, files: dict[str, bytes]) -> list[bytes] | str:
    """Replay a small recording on a node. Returns its journals, or the text of an error."""
    with tempfile.TemporaryDirectory(prefix="golden-") as scratch:
        folder = Path(scratch)
        (folder / "parcel.h5").write_bytes(parcel)
        for name, text in files.items():
            (folder / Path(name).name).write_bytes(text)
        imports = tuple(str(folder / Path(name).name) if name in files else name for name in job.setup.imports)
        job = replace(job, setup=msgspec.structs.replace(job.setup, imports=imports))
        try:
            with Recording(folder / "parcel.h5") as cases, Pool(job, folder, cases) as pool:
                pool.run(range(len(cases)))
        except GoldenError as error:
            return str(error)
        return [path.read_bytes() for path in sorted(folder.glob("*.journal"))]


class Cluster:
    """Runs a recording's cases as `Pool.run` does, in parcels that each get a pool on some node."""

    def __init__(self, job: Job, folder: Path, recording: Recording) -> None:
        try:
            self._ray: Any = slow.ray
        except ImportError:
            raise GoldenError("--ray needs Ray. Install golden with its `ray` extra, here and on every node.") from None
        self._folder, self._recording, self._address = folder, recording, job.setup.ray
        kind = str(job.setup.device).partition(":")[0]
        # Ray shows a task only the device that it was given.
        self._job = replace(job, setup=msgspec.structs.replace(job.setup, device=kind, jobs=1, ray=None))
        self._resource = "CPU" if job.setup.emulated_chip else _RESOURCES.get(kind, "CPU")
        self._files = {name: Path(name).read_bytes() for name in job.setup.imports if name.endswith(".py")}
        self._owns_connection = not self._ray.is_initialized()

    def __enter__(self) -> "Cluster":
        if self._owns_connection:
            os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
            try:
                self._ray.init(self._address, logging_level="ERROR", log_to_driver=False)
            except (ConnectionError, ValueError, RuntimeError) as error:
                raise GoldenError(f"Cannot reach Ray at {self._address}: {error} Check the address.") from None
        self._journal = Journal(self._folder / "cluster.journal")
        return self

    def __exit__(self, *exception: object) -> None:
        self._journal.close()
        if self._owns_connection:
            self._ray.shutdown()

    def _slots(self) -> int:
        slots = int(self._ray.cluster_resources().get(self._resource, 0))
        if not slots:
            raise GoldenError(f"No node of the Ray cluster offers the resource {self._resource}. Start one that does.")
        return slots

    def run(self, positions: Sequence[int], advance: Callable[[int], None]) -> None:
        count = max(self._slots() * _PARCELS_PER_SLOT, self._recording.path.stat().st_size // _PARCEL_BYTES)
        waiting = [part for part in reversed(split(positions, self._recording.micros, count)) if part]
        wants: Any = {"CPU": {}, "GPU": {"num_gpus": 1}, "NPU": {"resources": {"NPU": 1}}}[self._resource]
        task = self._ray.remote(num_cpus=1, max_retries=_RETRIES, **wants)(_run_parcel)
        running: dict[Any, list[int]] = {}
        while waiting or running:
            while len(running) < self._slots() + 1 and waiting:
                part = waiting.pop()
                running[task.remote(self._job, self._pack(part), self._files)] = part
            for reference in self._ray.wait(list(running), timeout=5)[0]:
                part = running.pop(reference)
                self._unpack(self._result(reference), part)
                advance(len(part))

    def _pack(self, part: list[int]) -> bytes:
        path = self._folder / "parcel.h5"
        write(path, self._recording.header, map(self._recording.case, part), [self._recording])
        return path.read_bytes()

    def _result(self, reference: Any) -> list[bytes]:
        try:
            result = self._ray.get(reference)
        except self._ray.exceptions.RayError as error:
            cause = str(error).strip().splitlines()[-1]
            raise GoldenError(f"A Ray task failed: {cause} Check that every node has this golden and torch.") from None
        if isinstance(result, str):
            raise GoldenError(result)
        return result

    def _unpack(self, journals: list[bytes], part: list[int]) -> None:
        """Number the cases as the golden does, where the node numbered them as the parcel did."""
        paths = [self._folder / f"parcel-{index}" for index in range(len(journals))]
        for path, content in zip(paths, journals, strict=True):
            path.write_bytes(content)
        with Journals(paths) as results:
            for environment in results.environments.values():
                self._journal.add_environment(environment)
            for digest in results.blobs.rows["digest"]:
                self._journal.put(results.read(digest.decode()))
            for number in results.numbers.tolist():
                self._journal.add(part[number], results.numbered(number))
