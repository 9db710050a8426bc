"""Plants generic faults in aten's kernels, one at a time, and counts how many each suite catches.

usage: python benchmarks/mutants.py opinfo.h5 edges.h5 [--kernels tuning|set-aside]

The kernels are those that the first recording reaches. A mutant counts where a call that is made for it, without any
suite, shows that it changes a result. A suite catches it if a case of the kernel's op then differs, raises or
crashes.

A hash of their names parts the kernels in two. Improve a suite with the misses of `tuning`, and score it on the rest.
"""

import argparse
import math
import os
import resource
import warnings
import zlib
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

import golden
from golden.judge.case import judge
from golden.judge.tensor import Side, side_of
from golden.model.records import Verdict
from golden.ops.lookup import row_of
from golden.store.memory import MemoryStore
from golden_replay.devices import device_named
from golden_replay.engine import Engine
from golden_replay.execute.runner import Runner
from golden_replay.execute.target import Target

CPU = Target(device_named("cpu"))
EXAMPLES = 12  # calls of each kernel, from which the triggers are made
OPS_BY_KERNEL = 2
PAST_16_BITS = 2**16
MOST_MEMORY = 4 << 30  # bytes. A long trigger whose result is square then raises, and is left out.
WIDE = (torch.float64, torch.complex128)  # kernels stay right in these, so that references do


def tensors_in(value):
    return [leaf for leaf in tree_leaves(value) if isinstance(leaf, torch.Tensor)]


def replaced(args, old, new):
    return tree_map_only(torch.Tensor, lambda tensor: new if tensor is old else tensor, args)


def mapped(change, args):
    return tree_map_only(torch.Tensor, change, args)


@dataclass(frozen=True)
class Mutant:
    name: str
    applies: Callable  # (kernel, args): whether it may do something else than the kernel
    run: Callable  # (kernel, args, kwargs)
    triggers: Callable  # (kernel, args): arguments that should show it


def in_argument(name, place, applies, misread, trigger):
    """A kernel that misreads its first or its last tensor."""

    def applies_to(kernel, args):
        # A backward kernel's last tensor is mostly one that its forward pass made, which no caller chooses.
        is_chosen = target(args) is not None and not (place and "backward" in kernel.name())
        return is_chosen and target(args).numel() > 0 and applies(target(args))

    def target(args):
        found = tensors_in(args)
        return found[place] if len(found) > -place else None

    def run(kernel, args, kwargs):
        return kernel(*replaced(args, target(args), misread(target(args))), **kwargs)

    return Mutant(
        name,
        applies_to,
        run,
        lambda kernel, args: [] if target(args) is None else [replaced(args, target(args), trigger(target(args)))],
    )


def read_as_contiguous(tensor):
    room = tensor.untyped_storage().nbytes() // tensor.element_size() - tensor.storage_offset()
    memory = tensor.as_strided([min(room, tensor.numel())], [1])
    return torch.cat([memory, memory.new_zeros(tensor.numel() - len(memory))]).view(tensor.shape)


def with_gaps(tensor):
    return torch.stack([tensor, torch.zeros_like(tensor)], -1)[..., 0]


def after_zeros(tensor):
    return torch.cat([tensor.new_zeros(16), tensor.flatten()])[16:].view(tensor.shape)


def with_nan(tensor):
    if not tensor.is_floating_point() or not tensor.numel():
        return tensor
    return tensor.flatten().index_fill(0, torch.tensor(tensor.numel() // 2), math.nan).view(tensor.shape)


def holds_nan(tensor):
    return tensor.is_floating_point() and tensor.element_size() > 1 and bool(tensor.isnan().any())


def repeated(args, length):
    """The arguments with each size in turn repeated to about this length, wherever it comes first in a tensor."""
    for size in {size for tensor in tensors_in(args) for size in tensor.shape if size}:

        def longer(tensor, size=size):
            if size not in tensor.shape or tensor.numel() // size * length > 1 << 21:
                return tensor
            return tensor.index_select(tensor.shape.index(size), torch.arange(length) % size)

        yield mapped(longer, args)


def unwritten(name, least, start):
    """A kernel that leaves zeros from some element of its first result on, if that has enough elements."""

    def run(kernel, args, kwargs):
        result = kernel(*args, **kwargs)
        first = tensors_in(result)[0]
        if first.numel() > least:
            first.masked_fill_(torch.arange(first.numel()).view(first.shape) >= start(first.numel()), 0)
        return result

    def triggers(kernel, args):
        if "backward" in kernel.name():  # it would not check sizes that no longer fit
            return ()
        if "multilabel" in kernel.name():  # its time grows with the square of a row
            return ()
        return (longer for longer in repeated(args, least + 5) if has_long_argument(kernel, longer))

    def has_long_argument(kernel, args):
        return any(tensor.numel() > least for tensor in tensors_in(args))

    return Mutant(name, has_long_argument, run, triggers)


def flag_of(kernel):
    """The position of its first flag."""
    arguments = kernel._schema.arguments
    return next((at for at, each in enumerate(arguments) if str(each.type) == "bool" and not each.kwarg_only), None)


def flag_default(kernel):
    return bool(kernel._schema.arguments[flag_of(kernel)].default_value)


def with_flag(kernel, args, value):
    place = flag_of(kernel)
    defaults = [each.default_value for each in kernel._schema.arguments[len(args) : place]]
    return (*args[:place], *defaults, value, *args[place + 1 :])


def sets_flag(kernel, args):
    place = flag_of(kernel)
    return place is not None and place < len(args) and args[place] != flag_default(kernel)


def sums_in_16_bits(kernel, args):
    name = f"torch.{kernel.overloadpacket.__name__}"
    first = args[0] if isinstance(args[0], torch.Tensor) else None
    sums = row_of(name).sums or row_of(name).product
    return (
        bool(sums)
        and "backward" not in name
        and first is not None
        and first.dtype in (torch.float16, torch.bfloat16)
        and first.numel() > 1
    )


def sum_narrowly(kernel, args, kwargs):
    """Add up the results for slices of the first argument in their own dtype, where the kernel is linear in it."""
    right, first = kernel(*args, **kwargs), args[0]
    if not isinstance(right, torch.Tensor) or right.numel() > 4096 or first.numel() > 1 << 15:
        return right
    dim = first.shape.index(max(first.shape))
    parts = (torch.arange(first.shape[dim]) % 512).view([-1] + [1] * (first.ndim - dim - 1))
    narrow, wide = torch.zeros_like(right), torch.zeros_like(right, dtype=torch.float64)
    for part in range(min(first.shape[dim], 512)):
        term = kernel(first * (parts == part), *args[1:], **kwargs)
        narrow, wide = narrow + term, wide + term
    return narrow if torch.allclose(wide, right.double(), rtol=0.01, atol=0.01) else right


def positive_bfloat16(tensor):
    return (tensor.abs() / 9 + 0.5).bfloat16() if tensor.is_floating_point() else tensor


MUTANTS = [
    *(
        mutant
        for place, which in ((0, "first"), (-1, "last"))
        for mutant in (
            in_argument(
                f"strides of the {which} tensor ignored",
                place,
                lambda tensor: not tensor.is_contiguous(),
                read_as_contiguous,
                with_gaps,
            ),
            in_argument(
                f"offset of the {which} tensor ignored",
                place,
                lambda tensor: tensor.storage_offset() > 0,
                lambda tensor: tensor.as_strided(tensor.shape, tensor.stride(), 0),
                after_zeros,
            ),
            in_argument(
                f"NaN in the {which} tensor dropped",
                place,
                holds_nan,
                lambda tensor: tensor.nan_to_num(0, math.inf, -math.inf),
                with_nan,
            ),
        )
    ),
    unwritten("tail of a vector unwritten", 256, lambda size: size - size % 16),
    unwritten("unwritten past 2^16", PAST_16_BITS, lambda size: PAST_16_BITS),
    Mutant(
        "a flag ignored",
        sets_flag,
        lambda kernel, args, kwargs: kernel(*with_flag(kernel, args, flag_default(kernel)), **kwargs),
        lambda kernel, args: [] if flag_of(kernel) is None else [with_flag(kernel, args, not flag_default(kernel))],
    ),
    Mutant(
        "a 16-bit accumulator",
        sums_in_16_bits,
        sum_narrowly,
        lambda kernel, args: repeated(mapped(positive_bfloat16, args), 512),
    ),
]


class Watching(TorchDispatchMode):
    """Hands each call of a kernel that may have a mutant to `intercept`."""

    def __init__(self, intercept):
        super().__init__()
        self.intercept = intercept

    def __torch_dispatch__(self, kernel, types, args=(), kwargs=None):
        tensors = tensors_in(args)
        is_plain = all(each.layout is torch.strided and each.dtype not in WIDE for each in tensors)
        if tensors and is_plain and computes(kernel):
            return self.intercept(kernel, args, kwargs or {})
        return kernel(*args, **(kwargs or {}))


def computes(kernel):
    """Whether it gives new tensors from its arguments alone. Kernels that check no sizes are left out."""
    name, schema = kernel.overloadpacket.__name__, kernel._schema
    returns_tensors = any("Tensor" in str(each.type) for each in schema.returns)
    is_safe = not any(word in name for word in ("empty", "mkldnn", "batch_norm", "segment", "lu_", "ldl_"))
    draws = torch.Tag.nondeterministic_seeded in kernel.tags
    return returns_tensors and is_safe and not (kernel.is_view or schema.is_mutable or draws)


def watch(recording, case, intercept):
    with Watching(intercept):
        Runner(recording, MemoryStore(), CPU).run(case.call, keep=False)


def positions_by_op(recording):
    """The cheapest cases first."""
    found = defaultdict(list)
    for position in sorted(range(len(recording)), key=lambda position: recording.micros[position]):
        found[recording.ids[position].partition("/")[0]].append(position)
    return found


def survey(recording):
    """For each kernel: some of its calls, and the ops that reach it."""
    examples, ops = defaultdict(list), defaultdict(Counter)
    for case in recording:

        def note(kernel, args, kwargs, case=case):
            ops[kernel][case.call.name] += 1
            if len(examples[kernel]) < EXAMPLES and case.call.name.strip("_") in kernel.name():
                examples[kernel].append((mapped(lambda tensor: tensor.detach().clone(), args), kwargs))
            return kernel(*args, **kwargs)

        if not case.call.random:
            watch(recording, case, note)
    for kernel, calls in examples.items():
        if calls:
            named = [op for op, _ in ops[kernel].most_common() if op.strip("_") in kernel.name()]
            yield kernel, calls, sorted(named, key=len, reverse=True)[:OPS_BY_KERNEL]


def differ(one, other):
    """By more than any rounding."""
    for left, right in zip(tensors_in(one), tensors_in(other), strict=True):
        steps = 4 * torch.finfo(left.dtype).eps if left.is_floating_point() else 0
        if left.shape != right.shape or not torch.allclose(left, right, max(steps, 1e-3), 1e-3, equal_nan=True):
            return True
    return False


def can_change(mutant, kernel, calls):
    for given, kwargs in calls:
        for args in mutant.triggers(kernel, given):
            try:
                if mutant.applies(kernel, args) and differ(kernel(*args, **kwargs), mutant.run(kernel, args, kwargs)):
                    return True
            except (RuntimeError, IndexError, ValueError, TypeError):  # these arguments do not fit together
                continue
    return False


def fails(recording, case, intercept):
    store = MemoryStore(fallback=recording)
    with Watching(intercept):
        replayed = Engine(Runner(recording, store, CPU), "cpu", None).replay(case)
    recorded = side_of(recording, case)
    finding = judge(recorded, Side(store, replayed.call, replayed.outcome, recorded.environment))
    return finding.verdict in (Verdict.DIFFERENT, Verdict.ERROR)


def fails_or_crashes(recording, case, intercept):
    """A kernel may crash on an index that it misreads, which a replay reports as an error."""
    if child := os.fork():
        status = os.waitpid(child, 0)[1]
        return os.WIFSIGNALED(status) or os.WEXITSTATUS(status) == 1
    try:
        os._exit(fails(recording.reopened(), case, intercept))
    finally:
        os._exit(2)


def catches(recording, case, target, mutant):
    def mutated(kernel, args, kwargs):
        is_hit = kernel is target and mutant.applies(kernel, args)
        return mutant.run(kernel, args, kwargs) if is_hit else kernel(*args, **kwargs)

    def intact(kernel, args, kwargs):
        return kernel(*args, **kwargs)

    has_indices = len({"int" in tensor.dtype for tensor in case.call.tensors}) == 2
    may_crash = has_indices and mutant.name.startswith(("strides", "offset"))  # only these are worth a fork
    return (fails_or_crashes if may_crash else fails)(recording, case, mutated) and not fails(recording, case, intact)


def missed(recording, positions, target, mutants):
    """The mutants of one kernel that none of these cases catches."""
    left = list(mutants)
    for case in map(recording.case, positions):
        if not left:
            break
        reached = set()

        def note(kernel, args, kwargs, reached=reached):
            if kernel is target:
                reached.update(mutant for mutant in left if mutant.applies(kernel, args))
            return kernel(*args, **kwargs)

        if not case.call.random:
            watch(recording, case, note)
        left[:] = [mutant for mutant in left if not (mutant in reached and catches(recording, case, target, mutant))]
    return left


def part_of(kernel):
    return "set-aside" if zlib.crc32(str(kernel).encode()) % 4 else "tuning"


def main(paths, part):
    warnings.simplefilter("ignore")
    resource.setrlimit(resource.RLIMIT_DATA, (MOST_MEMORY, MOST_MEMORY))
    recordings = [golden.open(path) for path in paths]
    positions = [positions_by_op(recording) for recording in recordings]
    planted, caught, kernels = Counter(), [Counter() for _ in paths], 0
    for kernel, calls, ops in survey(recordings[0]):
        if part and part_of(kernel) != part:
            continue
        mutants = [mutant for mutant in MUTANTS if can_change(mutant, kernel, calls)]
        kernels += bool(mutants)
        planted.update(mutant.name for mutant in mutants)
        for recording, by_op, counts in zip(recordings, positions, caught, strict=True):
            left = missed(recording, [position for op in ops for position in by_op[op]], kernel, mutants)
            counts.update(mutant.name for mutant in mutants if mutant not in left)
        for mutant in left:
            print(f"{paths[-1]} misses {kernel}: {mutant.name}", flush=True)
    print(f"\n| Mutants in {kernels} kernels | Planted | {' | '.join(paths)} |\n|---|--:|{'--:|' * len(paths)}")
    for name, count in planted.items():
        print(f"| {name} | {count} | {' | '.join(str(counts[name]) for counts in caught)} |")
    shares = (f"{counts.total():,} ({counts.total() / planted.total():.1%})" for counts in caught)
    print(f"| All | {planted.total():,} | {' | '.join(shares)} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("recordings", nargs="+", metavar="FILE.h5")
    parser.add_argument("--kernels", choices=["tuning", "set-aside"], help="by default, both")
    options = parser.parse_args()
    main(options.recordings, options.kernels)
