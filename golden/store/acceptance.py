"""Which results may be taken into a golden. Reports ask too, so that they offer no command that would fail."""

from golden.errors import GoldenError
from golden.model.records import Header
from golden.store.reader import Recording
from golden.store.source import IndexedSource


def chips(header: Header) -> set[str]:
    """The hardware of a recording's main device."""
    return {found.hardware for found in header.environments.values() if found.device == header.device}


def check_acceptable(golden: Recording, new: IndexedSource) -> None:
    """Refuse results that are incomplete, or that come from another program, golden or chip."""
    ours, theirs = golden.header, new.header
    if theirs.incomplete:
        raise GoldenError(f"{new.name} is incomplete: {theirs.incomplete}. Run it again to the end, then accept that.")
    if theirs.origin and theirs.origin.digest not in (golden.digest, *ours.ancestors):
        raise GoldenError(f"{new.name} is a replay of another golden. Replay {golden.name}, then accept those results.")
    if (ours.kind, ours.title) != (theirs.kind, theirs.title):
        raise GoldenError(
            f"{new.name} records the {theirs.kind} {theirs.title}, and {golden.name} the {ours.kind} {ours.title}. "
            "Accept from a recording of the same one."
        )
    if len(golden) and len(new) and chips(ours) != chips(theirs):
        raise GoldenError(
            f"{new.name} comes from {' and '.join(chips(theirs))}, and {golden.name} from {' and '.join(chips(ours))}. "
            "Keep one golden for each chip: put {device} in its path."
        )


def shows_what_is_gone(golden: Header, new: Header) -> bool:
    """Whether a case that `new` lacks is gone. A replay, a selection or a crash lacks cases for other reasons."""
    return new.origin is None and not new.status and new.partial in (None, golden.partial)
