"""A script that makes a call once and compares all that it does with the recording."""

from collections.abc import Iterator

import numpy as np

from golden.errors import GoldenError
from golden.judge.finding import Finding
from golden.judge.symptom import EFFECTS
from golden.judge.tensor import Side, judge_form, pair_of
from golden.model.dtypes import DTYPES
from golden.model.geometry import steps_of
from golden.model.labels import FIRST_OUTPUT, Label
from golden.model.recipes import sample_positions
from golden.model.records import IN_BACKWARD, Call, Group, Ref, Spoiler, Tensor, Value, Verdict
from golden.model.text import label_text
from golden.model.values import GROUPS
from golden.ops.lookup import spec_of, written_tensors
from golden.ops.spec import Access
from golden.reproducer.arrays import ALLOWED, FLOAT64
from golden.reproducer.effects import apart, effect_checks, spoiled_by
from golden.reproducer.inputs import Writer, is_rewritten, variables, with_pattern
from golden.reproducer.literals import constant

_RUNS_OF_AN_UNSTABLE_KERNEL = 20


class Values:
    """`after` is the run that differs, where there is one."""

    def __init__(self, writer: Writer, call: Call, before: Side, after: Side | None, finding: Finding | None) -> None:
        self.writer, self.call, self.before, self.after, self.finding = writer, call, before, after, finding
        self.sources: dict[str, str] = {}  # what the script looks at, by name
        self.recorded: dict[str, str] = {}  # the source of its recorded description
        self.shows = False  # whether an element of the second run lies beyond its tolerance

    def context(self) -> dict[str, object]:
        call, outcome, after = self.call, self.before.outcome, self.after and self.after.outcome
        paths = dict(self._returned(outcome.returned, "result"))
        lines = [*self._earlier_call(paths), *self.writer.made(call)]
        self._arguments()
        for check in effect_checks(call, self.before, self.after, self.finding, paths):
            self._plain(check.name, check.source, repr(check.recorded))
        lines += self._backward(paths)
        raised = outcome.raised
        return {
            "inputs": self.writer.inputs(call),
            "variables": variables(call),
            "call": lines,
            "sources": self.sources,
            "recorded": self.recorded,
            "raised": raised and (raised.type, raised.message.removeprefix(IN_BACKWARD).partition("\n")[0]),
            "exact": self._needs_exact(),
            "sampled": any(tensor.sample for tensor in outcome.tensors.values()),
            "runs": _RUNS_OF_AN_UNSTABLE_KERNEL if after and after.reruns else 1,
        }

    def _needs_exact(self) -> bool:
        """Where the difference to show lies in the last bits, in the mean error, or in the words of an exception."""
        if self.finding is None or self.finding.verdict is Verdict.IDENTICAL or self.finding.symptom in EFFECTS:
            return False
        subtle = self.finding.largest is not None and not self.shows
        return subtle or self.finding.verdict is Verdict.EQUIVALENT or self.before.outcome.raised is not None

    @property
    def _compares(self) -> bool:
        return not (self.before.outcome.raised or self.before.outcome.error)

    def _returned(self, value: Value, path: str) -> Iterator[tuple[Label, str]]:
        """Each tensor's label, with the source that reaches it."""
        if isinstance(value, Ref):
            label = Label.output(value.index)
            self._tensor(label, path)
            yield label, path
        elif isinstance(value, Group) and value.kind == "array":
            yield from self._returned(value.items[0], f"torch.as_tensor({path})")
        elif isinstance(value, Group) and (GROUPS[value.kind].is_sequence or value.kind == "nested"):
            items = f"{path}.unbind()" if value.kind == "nested" else path
            self._plain(f"len({items})", f"len({items})", repr(len(value.items)))
            for index, item in enumerate(value.items):
                yield from self._returned(item, f"{items}[{index}]")
        elif isinstance(value, Group) and value.kind == "dict":
            for key, item in zip(value.items[::2], value.items[1::2], strict=True):
                yield from self._returned(item, f"{path}[{self.writer.literals.value(key)}]")
        else:
            self._plain(path, path, self.writer.literals.value(value))

    def _arguments(self) -> None:
        """Looks at the arguments that either run changed, and at all of them where there is no second run."""
        ours, theirs = self.before.outcome.tensors, self.after.outcome.tensors if self.after else {}
        for index, tensor in enumerate(self.call.tensors):
            label = Label.argument(index)
            returned = (
                all(side.get(label) == side.get(FIRST_OUTPUT) for side in (ours, theirs or ours)) and label in ours
            )
            if not returned and not tensor.blank and (label in ours or label in theirs or not self.after):
                self._tensor(label, f"x{index}")

    def _earlier_call(self, paths: dict[Label, str]) -> Iterator[str]:
        """Makes the call once more beforehand, where it returns the same memory each time."""
        if reused := [label for label in spoiled_by(Spoiler.NEXT_CALL, self.before, self.after) if label in paths]:
            yield from self.writer.made(self.call)
            yield f"earlier, [{', '.join(variables(self.call))}] = result, inputs(device)"
        for label in reused:
            check = apart(
                f"each call's output {label.number}", paths[label], paths[label].replace("result", "earlier", 1)
            )
            self._plain(check.name, check.source, repr(check.recorded))

    def _watched(self, number: int, spoiler: Spoiler, paths: dict[Label, str]) -> Iterator[str]:
        """Keeps the bytes of the tensors that a backward pass spoils, to compare with afterwards."""
        for label in spoiled_by(spoiler, self.before, self.after):
            if path := paths.get(label):
                kept = f"{spoiler.value}{number}_{label.replace('.', '')}_bytes"
                yield f"{kept} = array({path}).tobytes()"
                self._plain(
                    f"whether pass {number} leaves {path} as it is", f"array({path}).tobytes() == {kept}", "True"
                )

    def _backward(self, paths: dict[Label, str]) -> Iterator[str]:
        for number, backward in enumerate(self.call.backward):
            paths |= {Label.argument(index): f"x{index}" for index in range(len(self.call.tensors))}
            cotangents = {paths[label]: record for label, record in backward.cotangents.items() if label in paths}
            if not cotangents:
                continue
            names = [f"cotangent{number}_{index}" for index in range(len(cotangents))]
            for name, record in zip(names, cotangents.values(), strict=True):
                yield from self.writer.tensors({name: (record, None)})
            yield from self._watched(number, Spoiler.BACKWARD, paths)
            labels = (label for label in backward.cotangents if label in paths)
            yield from self._watched(number, Spoiler.COTANGENT, dict(zip(labels, names, strict=False)))
            leaves = [f"leaf{i:d}" if is_rewritten(self.call, i) else f"x{i:d}" for i in backward.wanted]
            lists = ", ".join(f"[{', '.join(words)}]" for words in (cotangents, leaves, names))
            options = (
                "allow_unused=True" if number + 1 == len(self.call.backward) else "retain_graph=True, allow_unused=True"
            )
            function = "gradients_of" if self.call.graph else "torch.autograd.grad"
            statement = f"gradients{number} = {function}({lists}, {options})"
            yield from self.writer.under(backward.modes or self.call.modes, statement, already=self.call.modes)
            for place, index in enumerate(backward.wanted):
                label, path = Label.gradient(number, index), f"gradients{number}[{place}]"
                if label in self.before.outcome.tensors:
                    self._tensor(label, path)
                else:
                    self._plain(label_text(label), path, "None")

    def _plain(self, name: str, path: str, literal: str) -> None:
        if self._compares:
            self.sources[name], self.recorded[name] = path, f"repr({literal})"

    def _tensor(self, label: Label, path: str) -> None:
        if not self._compares:
            return
        tensor, name = self.before.result(label).tensor, label_text(label, list(self.before.outcome.tensors))
        self.sources[name] = path
        self.recorded[name] = repr(f"{constant('dtype', tensor.dtype)}{list(tensor.shape)}")
        if tensor.blank:
            steps = list(steps_of(tensor))
            found = f"([s for n, s in zip({path}.shape, {path}.stride()) if n > 1], {path}.data_ptr() - x0.data_ptr())"
            self._plain(f"the strides and offset of {name}", found, repr((steps, tensor.offset)))
        elif tensor.size and not self._arbitrary(label):
            self._values(name, label, tensor)

    def _arbitrary(self, label: Label) -> bool:
        """Whether the values were drawn at random, never written, or one of several valid answers."""
        spec = spec_of(self.call)
        is_ambiguous = spec.ambiguity and label.is_output and label.number in spec.ambiguity.outputs
        if is_ambiguous and self.finding and self.finding.label:
            return label != self.finding.label
        unwritten = spec.uninitialised or spec.access is Access.GROWS_STORAGE
        written = label in self.before.outcome.tensors or (
            label.is_argument and label.number in written_tensors(self.call)
        )
        return (self.call.random and written) or unwritten

    def _values(self, name: str, label: Label, tensor: Tensor) -> None:
        dtype, arrays = DTYPES[tensor.dtype], self.writer.arrays
        if not dtype.eps and dtype.name != dtype.native:
            raise GoldenError(f"NumPy cannot compare {dtype.name} values. Inspect the case with `golden show`.")
        values = self.before.source.array(tensor.sample or tensor)
        if self.call.tensors and label in (FIRST_OUTPUT, Label.argument(0)):  # an indexed write returns its destination
            values = with_pattern(values, self.call.tensors[0])
        if tensor.sample:
            arrays[f"{name}: positions"] = sample_positions(tensor.size, tensor.sample.size)
        arrays[name] = values.astype(np.float32) if values.dtype != dtype.native and not dtype.is_complex else values
        may_change = label in self.before.outcome.tensors or label.number in written_tensors(self.call)
        if not (dtype.eps and may_change):
            self.shows |= self.finding is not None and label == self.finding.label
            return
        pair = pair_of(self.before, self._counterpart(label, tensor), label)
        bounds: list[np.ndarray] = []
        for block in pair.blocks():
            bounds.append(block.allowed.astype(np.float64 if dtype.largest > 1e39 else np.float32))
            self.shows |= bool((block.distance > block.allowed).any())
        allowed = np.concatenate(bounds)
        # The script passes what lies strictly inside, so that a tolerance of zero passes nothing.
        allowed = np.where(allowed > 0, np.nextafter(allowed, np.inf), 0)
        walked = allowed.reshape([pair.recorded.tensor.shape[dim] for dim in pair.order])  # it may broadcast
        arrays[name + ALLOWED] = walked.transpose(np.argsort(pair.order))
        if pair.reference:
            source, reference = pair.reference
            arrays[name + FLOAT64] = source.array(reference.value)

    def _counterpart(self, label: Label, tensor: Tensor) -> Side:
        """The side to take the tolerance from: the second run where it fits, since it may hold the float64 result."""
        after = self.after
        theirs = after and after.outcome.tensors.get(label)
        theirs = theirs or (tensor if label.is_argument else None)
        if (
            after
            and theirs
            and bool(theirs.sample) == bool(tensor.sample)
            and not judge_form(tensor, theirs, "", label)
        ):
            return after
        return self.before
