"""Has workers replay a recording, from the side that has no torch."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache

from msgspec.structs import replace

from golden.errors import GoldenError
from golden.model.records import Origin
from golden.options import Setup
from golden.store.reader import Recording
from golden.store.staging import Staging
from golden.support.progress import progress
from golden_replay.pool.job import Action, Job
from golden_replay.pool.pool import Pool
from golden_replay.pool.ray import Cluster


def common_kind(devices: str) -> str:
    """The one kind of device in a list such as `npu:0,npu:1`."""
    kinds = {device.partition(":")[0] for device in devices.split(",")}
    if len(kinds) > 1:
        raise GoldenError(f"--device {devices} mixes kinds of device. Run once for each kind.")
    return kinds.pop()


@contextmanager
def replaying(
    golden: Recording, staging: Staging, origin: Origin, setup: Setup, once: bool
) -> Iterator[Callable[[Sequence[int]], None]]:
    """Give a function that leaves the outcomes of the cases at some positions in the staging folder's journals.

    If it is called only `once`, its workers give up their memory and devices as it returns.
    """
    device = setup.device or golden.header.device
    header = replace(golden.header, device=common_kind(device), environments={}, origin=origin, ancestors=())
    staging.begin(header, golden.path)
    job = Job(Action.REPLAY, replace(setup, device=device), golden.header.device)
    with ExitStack() as stack:

        @cache
        def workers() -> Pool | Cluster:
            """Start the workers at first use, since a set's list of members has no cases."""
            if setup.ray:
                return stack.enter_context(Cluster(job, staging.folder, golden))
            return stack.enter_context(Pool(job, staging.folder, golden))

        def run(positions: Sequence[int]) -> None:
            if positions:
                with progress("Replaying", len(positions)) as advance:
                    workers().run(positions, advance)
            if once:
                stack.close()

        yield run
