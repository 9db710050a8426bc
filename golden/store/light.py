"""How a light recording keeps its events. Each stored case is a batch of them, so the index stays small."""

import zlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import msgspec
import numpy as np

from golden.errors import DamagedError
from golden.model.events import Event, Sketched
from golden.model.labels import Label
from golden.model.records import Call, Case, Outcome, Tensor
from golden.model.sketches import Count, Sketch
from golden.store import limits
from golden.store.source import IndexedSource, Sink, Source

BATCH_OP = "golden.batch"
_EVENTS, _SKETCHES = Label.output(0), Label.output(1)
_EVENT_LIST = msgspec.msgpack.Decoder(list[Event[Count]])
_SKETCH_LIST = msgspec.msgpack.Decoder(list[Sketch])


class Batch(NamedTuple):
    call: Call  # with the step that all its events belong to, and the modes at its end
    events: list[Sketched]


def packed(events: Sequence[Event[Any]], sketch_for: Callable[[Any], Sketch], sink: Sink) -> Outcome:
    """The outcome that holds these events. It uses them up: each slot is left with the number of its sketch."""
    numbers: dict[Sketch, int] = {}
    for event in events:
        for slot in (*event.inputs.values(), *event.outputs.values()):
            slot.sketch = numbers.setdefault(sketch_for(slot.sketch), len(numbers))
    blobs = zlib.compress(msgspec.msgpack.encode(events), 1), msgspec.msgpack.encode(list(numbers))
    tensors = (Tensor("uint8", (len(blob),), sink.put(blob)) for blob in blobs)
    return Outcome(tensors=dict(zip((_EVENTS, _SKETCHES), tensors, strict=True)))


def is_batch(case: Case) -> bool:
    return case.call.op == BATCH_OP


def unpacked(source: Source, case: Case) -> list[Sketched]:
    try:
        packed_events, packed_sketches = (source.stored(case.outcome.tensors[label]) for label in (_EVENTS, _SKETCHES))
        sketches = _SKETCH_LIST.decode(packed_sketches.data)
        inflated = zlib.decompressobj().decompress(packed_events.data, limits.MAX_CASE_BYTES)
        events: list[Any] = _EVENT_LIST.decode(inflated)
        for event in events:
            for slot in (*event.inputs.values(), *event.outputs.values()):
                slot.sketch = sketches[slot.sketch]
    except (LookupError, zlib.error, ValueError, msgspec.DecodeError) as error:
        raise DamagedError(source.name, f"a batch of sketches cannot be read ({error!s:.200})") from None
    if not all(sketch.is_sound for sketch in sketches) or not _are_finite(sketches):
        raise DamagedError(source.name, "a sketch does not fit its tensor")
    return events


def _are_finite(sketches: Sequence[Sketch]) -> bool:
    projections = b"".join(sketch.values for sketch in sketches if not sketch.is_whole)
    return bool(np.isfinite(np.frombuffer(projections, np.float32)).all())


def batches(recording: IndexedSource) -> Iterator[Batch]:
    return (Batch(case.call, unpacked(recording, case)) for case in recording if is_batch(case))
