"""Recordings made from other recordings: a golden with accepted cases, and merged parts."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from itertools import chain

from msgspec.structs import replace

from golden.errors import GoldenError
from golden.model.records import Case, Environment, Header
from golden.store.reader import Recording
from golden.store.staging import Staging

_ANCESTORS = 64


def write_accepted(
    staging: Staging, golden: Recording, new: Recording, take: Collection[str], drop: Collection[str]
) -> None:
    def cases() -> Iterator[Case]:
        for position, case_id in enumerate(golden.ids):
            if case_id not in drop:
                yield new[case_id] if case_id in take else golden.case(position)
        yield from (new[case_id] for case_id in new.ids if case_id in take and case_id not in golden)

    header = replace(
        golden.header,
        environments=golden.header.environments | new.header.environments,
        ancestors=(*golden.header.ancestors, golden.digest)[-_ANCESTORS:],
    )
    if header.incomplete:
        raise GoldenError(f"{golden.name} is incomplete: {header.incomplete}. Record it again with --force.")
    staging.publish(header, cases(), [golden, new])


def write_merged(staging: Staging, parts: Sequence[Recording]) -> None:
    """Shards of one replay, each exactly once, or recordings that have no case in common."""
    first = parts[0].header
    for part in parts:
        if _family(part.header) != _family(first):
            raise GoldenError(
                f"{part.name} and {parts[0].name} are not parts of one run. "
                "Merge results of one golden, selection and device."
            )
        if part.header.incomplete:
            raise GoldenError(f"{part.name} is incomplete: {part.header.incomplete}. Run that part again.")
    origin = first.origin
    if origin and origin.shard:
        parts, origin = _in_shard_order(parts, origin.shard[1]), replace(origin, shard=None)
    if doubled := [case_id for case_id, count in Counter(chain(*(part.ids for part in parts))).items() if count > 1]:
        raise GoldenError(f"The case {doubled[0]} is in more than one part. Give each part once.")
    environments: dict[str, Environment] = {}
    for part in parts:
        environments |= part.header.environments
    partial = " or ".join(dict.fromkeys(filter(None, (part.header.partial for part in parts)))) or None
    header = replace(
        first,
        title="+".join(dict.fromkeys(part.header.title for part in parts)),
        environments=environments,
        notes=tuple(dict.fromkeys(note for part in parts for note in part.header.notes)),
        status=max(part.header.status for part in parts),
        repeats=first.repeats if origin else sum(part.header.repeats for part in parts),  # each shard has the golden's
        partial=partial,
        origin=origin,
    )
    staging.publish(header, chain(*parts), parts)


def _family(header: Header) -> tuple[object, ...]:
    origin = header.origin
    return (
        header.kind,
        header.device,
        header.members,
        origin and (origin.digest, origin.selection, origin.shard and origin.shard[1]),
    )


def _in_shard_order(parts: Sequence[Recording], total: int) -> list[Recording]:
    numbers = [part.header.origin.shard[0] for part in parts if part.header.origin and part.header.origin.shard]
    if doubled := [number for number, count in Counter(numbers).items() if count > 1]:
        raise GoldenError(f"Shard {doubled[0]}/{total} is given more than once. Give each shard once.")
    if missing := next((number for number in range(1, total + 1) if number not in numbers), None):
        raise GoldenError(
            f"Shard {missing}/{total} is missing. Run it with --shard {missing}/{total}, and give it too."
        )
    return [parts[numbers.index(number)] for number in range(1, total + 1)]
