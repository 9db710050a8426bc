"""Writes a script that shows one difference with only torch and NumPy."""

import itertools
import re
from pathlib import Path

import jinja2
import numpy as np
from msgspec.structs import replace

from golden.errors import GoldenError
from golden.judge.accuracy import off_its_reference
from golden.judge.case import inputs_differ, judge
from golden.judge.finding import Finding
from golden.judge.recordings import FALSE_ALARM_BUDGET, is_replay_of
from golden.judge.symptom import EFFECTS, Symptom
from golden.judge.tensor import Side, side_of
from golden.model.records import Verdict
from golden.reproducer.arrays import array_sources
from golden.reproducer.effects import stray_pattern
from golden.reproducer.graphs import graph_context
from golden.reproducer.inputs import Writer
from golden.reproducer.literals import is_named_by_script
from golden.reproducer.random import Draws
from golden.reproducer.values import Values
from golden.store.reader import Recording

_FACTS = ("torch", "torch_npu", "cann", "driver", "cuda", "cudnn")


def write_repro(recording: Recording, case_id: str, folder: Path, against: Recording | None) -> Path:
    """Writes a script, and its arrays where it cannot hold them, replacing no file, and returns the script's path."""
    before = side_of(recording, recording[case_id])
    if before.outcome.skipped:
        raise GoldenError(f"{case_id} was skipped ({before.outcome.skipped}), so there is no call to make.")
    holder, main, after = before, recording.header.device, None
    if against is not None:
        after = side_of(against, against[case_id])
        if is_replay_of(recording, against) and not after.outcome.skipped:
            holder, main = after, against.header.device  # it has the call as it was moved to its device
        elif inputs_differ(before.call, after.call):
            after = None  # its result says nothing about these inputs
    alpha = FALSE_ALARM_BUDGET / max(recording.header.random_cases, 1)
    finding = judge(before, after, alpha=alpha) if after else None
    latest = after or before
    if off := off_its_reference(latest):
        before, finding = (
            replace(latest, outcome=replace(latest.outcome, tensors=latest.outcome.expected)),
            off,
        )
    writer = Writer(holder.source, main, stray_pattern(before, after))
    template, context = _body(writer, holder, before, after, finding)
    # That of the first side only made the expected results.
    other_backend = after.outcome.backend if after else ""
    sources = array_sources(writer.arrays, writer.bfloat16)
    text = _template(template).render(
        **context,
        arrays=sources,
        case=case_id,
        graph=holder.call.graph and graph_context(holder.call, writer.literals, other_backend),
        op=None if holder.call.graph or is_named_by_script(holder.call.op) else holder.call.op,
        recorded_on=_environment(before),
        seen_on=after and _environment(after),
        seen=finding and finding.reason,
        device=(recording if against is None else against).header.device,
    )
    return _save(folder, case_id, text, writer.arrays if sources is None else {})


def _body(
    writer: Writer, holder: Side, before: Side, after: Side | None, finding: Finding | None
) -> tuple[str, dict[str, object]]:
    call, verdict = holder.call, finding.verdict if finding else Verdict.IDENTICAL
    drawn = bool(call.random and before.outcome.fingerprint and before.outcome.tensors)
    if finding and finding.symptom in EFFECTS:
        drawn = False
    if drawn and verdict is Verdict.EQUIVALENT:
        raise GoldenError(
            "This call has the same distribution from other draws, and the recording keeps no draws to compare with. "
            "If another stream is expected, replay without --exact."
        )
    changed = (
        after is not None and bool(after.outcome.fingerprint) and finding and finding.symptom is Symptom.DISTRIBUTION
    )
    if drawn and (changed or verdict in (Verdict.IDENTICAL, Verdict.SKIPPED)):
        aim = after if verdict is Verdict.DIFFERENT else None
        return "draws", Draws(writer, call.stand_in or call, before, aim, finding).context()
    return "results", Values(writer, call, before, after, finding).context()


def _environment(side: Side) -> str:
    found = side.environment
    return ", ".join([found.hardware, *(f"{name} {found.facts[name]}" for name in _FACTS if name in found.facts)])


def _template(name: str) -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("golden.reproducer"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["repr"] = repr
    return environment.get_template(f"repro_{name}.py.jinja")


def _save(folder: Path, case_id: str, text: str, arrays: dict[str, np.ndarray]) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    stem = "_".join(["repro", *re.findall("[A-Za-z0-9]+", case_id)])[:60].rstrip("_")
    for number in itertools.count(1):
        script = folder / (f"{stem}.py" if number == 1 else f"{stem}-{number}.py")
        if not any(path.exists() or path.is_symlink() for path in (script, script.with_suffix(".npz"))):
            break
    if arrays:
        with script.with_suffix(".npz").open("xb") as file:
            np.savez_compressed(file, **arrays)  # type: ignore[arg-type]
    with script.open("x", encoding="utf-8") as source:
        source.write(text)
    return script
