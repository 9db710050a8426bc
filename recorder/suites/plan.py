"""Turns the calls that a suite yields into stored calls, for the engine to run."""

import inspect
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from importlib import import_module
from pathlib import Path
from types import ModuleType

import torch
from msgspec.structs import replace

from golden.errors import GoldenError, Unsupported
from golden.model.dtypes import DTYPES
from golden.model.geometry import stored_layout
from golden.model.recipes import seed_of
from golden.model.records import Backward, Call, Case, Modes, Outcome, Tensor
from golden.model.text import argument_texts, traits
from golden.store.source import Sink
from golden.suite import Input, Planned, laid_out
from golden.support.privacy import source_line
from golden_recorder.capture import regions
from golden_recorder.capture.sites import Sites
from golden_recorder.suites import BUILT_IN
from golden_replay.bridge import functions
from golden_replay.bridge.prepare import load, users_code
from golden_replay.bridge.seeded import seeded
from golden_replay.bridge.snapshot import DTYPE_NAMES, check_storable, describe, describe_arguments
from golden_replay.bridge.values import Encoder

_ID_LENGTH = 160


def load_suite(name: str) -> ModuleType:
    return import_module(f"golden_recorder.suites.{name}") if name in BUILT_IN else load(name)


def plan(name: str, sink: Sink, selection: str | None = None) -> Iterator[Case]:
    """A case without an outcome for each call of a suite. The sink gets the bytes of their inputs.

    The suite may leave out calls that the selection cannot match.
    """
    suite, sites = load_suite(name), Sites()
    if not callable(getattr(suite, "cases", None)):
        raise GoldenError(f"{name} has no function `cases`. Define one that yields `golden.suite.call(...)`.")
    torch.manual_seed(0)  # for tensors that the suite draws itself
    stored_path = _folder_and_name if name in BUILT_IN else sites.relative
    with users_code(name):
        yield from plan_calls(_yielded(suite, name, selection), sink, stored_path)


def _yielded(suite: ModuleType, name: str, selection: str | None) -> Iterator[Planned]:
    options = {"select": selection} if "select" in inspect.signature(suite.cases).parameters else {}
    for planned in suite.cases(**options):
        if not isinstance(planned, Planned):
            raise GoldenError(f"{name} yielded a {type(planned).__name__}. Yield `golden.suite.call(op, ...)`.")
        yield planned


def _folder_and_name(file: str) -> str:
    return f"{Path(file).parent.name}/{Path(file).name}"


def plan_calls(calls: Iterable[Planned], sink: Sink, stored_path: Callable[[str], str]) -> Iterator[Case]:
    """A case for each call. `stored_path` gives the name under which a source file is stored."""
    repeats: Counter[str] = Counter()
    for planned in calls:
        op = _op(planned)
        call = Call(op, rounds_like=functions.rounds_like(op))
        if planned.line:
            file, number = planned.line
            code = source_line(file, number)
            call = replace(call, source=f"{stored_path(file)}:{number}", code=code)
        yield _case(planned, call, repeats, sink)


def _op(planned: Planned) -> str:
    op = functions.name_of(planned.function) or ""
    if not functions.is_known(op):
        raise GoldenError(
            f"{':'.join(map(str, planned.line or ()))}: {planned.function!r} is not a torch op. "
            "Pass one such as torch.exp or torch.Tensor.exp_, or mark a function of your own with @golden.op."
        )
    return op


def _case(planned: Planned, call: Call, repeats: Counter[str], sink: Sink) -> Case:
    """Give a call its arguments, its id and then its seeded values. `repeats` counts the ids given so far."""
    encode, skipped = Encoder((torch.Tensor, Input)), None
    try:
        args = tuple(map(encode, planned.args))
        kwargs = {key: encode(value) for key, value in planned.kwargs.items()}
        real = [item for item in encode.tensors if isinstance(item, torch.Tensor)]
        for tensor in real:
            check_storable(tensor)
        described = iter(describe_arguments(real + regions.whole_storage(call, real), sink))
        tensors = [_input_record(item, sink) if isinstance(item, Input) else next(described) for item in encode.tensors]
        call = replace(call, args=args, kwargs=kwargs, tensors=(*tensors, *described))
    except Unsupported as error:
        skipped = str(error)

    stem = _id_stem(call, planned.label)
    repeats[stem] += 1
    case_id = stem if repeats[stem] == 1 else f"{stem}/+{repeats[stem]}"
    if skipped:
        return Case(case_id, call, Outcome(skipped=skipped))
    tensors = list(call.tensors)
    for index, item in enumerate(encode.tensors):
        if isinstance(item, Input) and item.kind != "values":
            tensors[index] = seeded(tensors[index], item.recipe(seed_of(f"{case_id} {index}")), sink)
    wanted = tuple(index for index, tensor in enumerate(tensors) if tensor.grad)
    specials = tuple(map(str, planned.cotangent_specials))
    backward = Backward(wanted=wanted, layout=planned.cotangent_layout, specials=specials)
    # As inner nodes they may be changed in place, and the gradient is the one that flows on to their maker.
    tensors = [replace(tensor, grad="inner") if tensor.grad else tensor for tensor in tensors]
    return Case(
        case_id,
        replace(
            call,
            tensors=tuple(tensors),
            modes=Modes(threads=planned.thread_count, flags=planned.flags),
            backward=(backward,) if wanted else (),
            raises=planned.should_raise,
            draws=planned.draw_count,
            sampled=planned.is_sampled,
            sample_size=planned.sample_size,
            referenced=planned.is_referenced,
        ),
    )


def _input_record(item: Input, sink: Sink) -> Tensor:
    """An input's record, with its values where they are given."""
    dtype = None if item.dtype is None else str(item.dtype).removeprefix("torch.")
    if dtype is not None and dtype not in DTYPES:
        raise GoldenError(f"{item.dtype!r} is not a dtype. Pass one such as torch.float16.")
    if item.kind == "values":
        record = _given_record(item, dtype, sink)
    else:
        record = laid_out(Tensor(str(dtype), item.shape or ()), item.layout)
    return replace(record, grad="inner" if item.grad else None, npu_format=item.npu_format, names=item.names)


def _given_record(item: Input, dtype: str | None, sink: Sink) -> Tensor:
    data = torch.as_tensor(item.data, dtype=dtype and getattr(torch, dtype)).detach()  # type: ignore[arg-type]
    check_storable(data)
    record = laid_out(Tensor(DTYPE_NAMES[data.dtype], tuple(data.shape)), item.layout)
    if record.strides:
        order, sizes = stored_layout(record.shape, record.strides)
        data = data.permute(order)[tuple(map(slice, sizes))]
    stored = describe(data.contiguous().flatten(), sink)
    return replace(record, digest=stored.digest, fill=stored.fill, device=stored.device)


def _id_stem(call: Call, label: str) -> str:
    """An id that `-k` and shells take as it is, such as `logsumexp/float16-3x4x2-transposed/dim:1+2`."""

    def show(tensor: Tensor) -> str:
        return "-".join([tensor.dtype, "x".join(map(str, tensor.shape)) or "scalar", *traits(tensor)])

    # Only a method that has a function of the same name needs a word to tell the two apart.
    is_method = call.op.startswith("torch.Tensor.") and hasattr(torch, call.name) and not call.name.endswith("_")
    parts = [call.name, label, "method" if is_method else "", *argument_texts(call, show)]
    return "/".join(_shell_word(part) for part in parts if part)[:_ID_LENGTH]


def _shell_word(text: str) -> str:
    text = text.replace("=", ":").replace(", ", "+").replace(" ", "_")
    return re.sub(r"[^\w.:+/-]", "", text) or "none"
