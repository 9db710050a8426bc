"""A light recording, or one of its calls, as text."""

from collections.abc import Iterator

from golden.errors import GoldenError
from golden.model.events import Kind, Role, Sketched, Slot
from golden.model.sketches import Sketch
from golden.store.light import batches, is_batch
from golden.store.reader import Recording
from golden.support.selection import matcher

_SHOWN = 16  # of the values of a tensor that is kept whole


def _events(recording: Recording) -> Iterator[tuple[int, Sketched]]:
    return ((batch.call.step, event) for batch in batches(recording) for event in batch.events)


def _moment(step: int, event: Sketched) -> str:
    direction = "backward" if event.is_backward else "called" if event.kind is Kind.ENTER else "returned"
    return f"step {step}, {direction}"


def listing(recording: Recording, selection: str | None, *, with_values: bool) -> Iterator[str]:
    """A line for each call when it returns, and another for its backward pass."""
    matches = matcher(selection)
    for step, event in _events(recording):
        if event.kind is not Kind.ENTER and event.outputs and matches(event.id):
            results = ", ".join(map(_form, list(event.outputs.values())[:4]))
            yield f"{event.id}  {_moment(step, event)}: {results}{', ...' if len(event.outputs) > 4 else ''}"
            if with_values:
                yield from (f"  {label} {_values(slot.sketch)}" for label, slot in event.outputs.items())
    others = (case for case in recording if not is_batch(case) and matches(case.id))
    yield from (f"{case.id}  skipped: {case.outcome.skipped}" for case in others)


def inspection(recording: Recording, case_id: str) -> list[str]:
    lines: list[str] = []
    for step, event in _events(recording):
        if event.id == case_id:
            lines = lines or [event.id, event.op, f"{event.source}  {event.code}"]
            lines += ["", f"{_moment(step, event).capitalize()}:"]
            nouns = ("cotangent", "gradient") if event.is_backward else ("argument", "result")
            for noun, slots in zip(nouns, (event.inputs, event.outputs), strict=True):
                lines += [_slot_line(noun, label, slot) for label, slot in slots.items()]
    if not lines:
        raise GoldenError(f"{recording.name} has no case {case_id!r}. List its cases with `golden show`.")
    return lines


def _slot_line(noun: str, label: str, slot: Slot[Sketch]) -> str:
    noun = "weight" if slot.role is Role.WEIGHT and noun == "argument" else noun
    return f"  {noun} {label.lstrip('.')}: {_form(slot)}, {_values(slot.sketch)}"


def _form(slot: Slot[Sketch]) -> str:
    return f"{slot.sketch.dtype}{list(slot.shape)}"


def _values(sketch: Sketch) -> str:
    if sketch.is_whole:
        return " ".join([*map(str, sketch.numbers[:_SHOWN]), *(["..."] if sketch.size > _SHOWN else [])])
    counts = {"NaN": sketch.nans, "inf": sketch.infs, "huge": sketch.wild - sketch.nans - sketch.infs}
    wild = (f"{count:,} {name}" for name, count in counts.items() if count)
    return ", ".join([f"digest {sketch.digest.hex()}", f"norm {sketch.norm:.6g}", *wild])
