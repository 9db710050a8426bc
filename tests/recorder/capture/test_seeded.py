"""Seeded recordings: what they give away, whether their inputs are valid, and what a replay of one catches."""

import math
from concurrent.futures import ThreadPoolExecutor

import msgspec
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from msgspec.structs import replace

import golden
from golden.judge.case import OTHER_RANGES, judge
from golden.judge.tensor import Side, side_of
from golden.model.recipes import sample_positions
from golden.model.records import Verdict
from golden.store.memory import MemoryStore
from golden.store.reader import Recording
from golden_replay.devices import device_named
from golden_replay.engine import Engine
from golden_replay.execute.runner import Runner
from golden_replay.execute.target import Target


def record(path, program, **options):
    with golden.record(path, seeded=True, force=True, draws=2**12, **options):
        program()
    return Recording(path)


@golden.op
def scored(x, prompt, ids, token, heads):
    return x.view(heads, -1) * len(prompt) + len(ids) + token


@golden.op
def refusing(x):
    raise ValueError(f"it does not like {x.tolist()}")


class Secrets:
    """Two of these differ in every value, and in no shape or power of two."""

    def __init__(self, seed):
        generator = torch.Generator().manual_seed(seed)
        self.ids = [600 + 13 * seed + 37 * place % 101 for place in (3, 1, 4, 15, 9, 2, 6, 5, 35, 8)]
        self.token, self.number, self.text = self.ids[0], 0.7312345 + seed / 1000, f"my secret prompt {seed}"
        self.weight = (torch.rand(1000, 16, generator=generator) * 1.4 - 0.7).requires_grad_()
        self.cotangent = torch.rand(10, 16, generator=generator) * 1.4 - 0.7
        self.chances = torch.rand(300, generator=generator) * 0.4 + 0.55
        self.tokens, self.mask = torch.tensor(self.ids), torch.arange(10).roll(seed) % 5 < 2


def failing(function, *args):
    with pytest.raises((IndexError, RuntimeError, ValueError)):
        function(*args)


LEAKS = {
    "weights, tokens and cotangents": lambda s: F.embedding(s.tokens, s.weight).backward(s.cotangent),
    "results that are Python values": lambda s: (s.chances[:1].item(), int(s.tokens[:1]), float(s.chances[:1])),
    "lists": lambda s: (torch.tensor([s.ids]), s.tokens.new_tensor(s.ids[:2]), torch.as_tensor([s.number, 1.0])),
    "one literal": lambda s: (torch.tensor(s.token), torch.tensor(s.number), torch.scalar_tensor(s.token)),
    "arrays": lambda s: (
        torch.tensor(np.array(s.ids)),
        torch.tensor(np.int64(s.token)),
        s.chances * np.float32(s.number),
    ),
    "ranges": lambda s: torch.tensor(range(s.token, s.token + 5)),
    "fills": lambda s: (
        torch.full((9,), s.token).neg(),
        torch.full((9,), s.number).exp(),
        s.chances.clone().fill_(s.number),
    ),
    "operands": lambda s: (s.tokens == s.token, s.token - s.tokens, s.chances * s.number, s.chances + float(s.token)),
    "keywords": lambda s: (s.tokens.masked_fill(s.mask, value=s.token), F.pad(s.tokens, (0, 1), value=s.token)),
    "keys": lambda s: (s.weight[s.token], s.weight[s.ids], s.weight[s.token : s.token + 2, 1], s.weight[s.tokens]),
    "other positions": lambda s: (s.weight.select(0, s.token), s.weight.narrow(0, s.token, 1)),
    "positions that a schema names": lambda s: (
        torch.select_scatter(s.weight, torch.ones(16), 0, index=s.token),
        torch.ops.aten.slice.Tensor(s.weight, 0, s.token, s.token + 2),
        s.weight.slice_scatter(torch.ones(2, 16), start=s.token, end=s.token + 2),
        s.weight.as_strided((2,), (1,), s.token),
    ),
    "bounds of draws": lambda s: (
        s.tokens.clone().random_(s.token, s.token + 2),
        torch.randint(s.token, s.token + 2, (9,)),
    ),
    "positions in tensors": lambda s: (
        s.weight.select(0, s.tokens[0]),
        s.weight.narrow(0, s.tokens[0], 1),
        s.tokens.max(s.tokens[0]),
    ),
    "counts with a stated total": lambda s: s.tokens.repeat_interleave(s.mask.long() * 2, output_size=8),
    "other modules": lambda s: (
        torch.nn.init.constant_(torch.empty(3), s.token),
        torch.special.xlogy(s.token, s.chances),
    ),
    "a device by name": lambda s: torch.full((2,), s.token, device="cpu:0"),
    "where a view lies": lambda s: s.weight[s.token].exp(),
    "masks": lambda s: (s.tokens[s.mask], s.tokens[s.mask.tolist()]),
    "written values": lambda s: s.tokens.clone().__setitem__([1, 2], torch.tensor(s.ids[:2])),
    "writes into a large tensor": lambda s: torch.zeros(1000, 300).index_fill_(0, s.tokens, s.number),
    "exceptions": lambda s: (failing(s.chances.__getitem__, s.token), failing(refusing, s.tokens)),
    "messages": lambda s: torch._assert_async(s.chances[:1], s.text),
    "random calls": lambda s: (torch.bernoulli(s.chances), torch.empty(9).normal_(s.number)),
    "a user's op": lambda s: scored(s.chances, s.text, s.ids, s.token, 6),
    "lists of scalars": lambda s: torch._foreach_mul([s.chances], [s.number]),
    "sparse data": lambda s: torch.sparse_coo_tensor([s.ids[:2]], [s.number] * 2, (1000,), check_invariants=False),
}


@pytest.mark.parametrize("program", LEAKS.values(), ids=LEAKS)
def test_a_file_is_the_same_whatever_the_data_was(tmp_path, program):
    def contents(seed):
        secrets = Secrets(seed)
        with record(tmp_path / "r.h5", lambda: program(secrets)) as recording:
            cases = [replace(case, outcome=replace(case.outcome, micros=0)) for case in recording]
            assert not any(case.outcome.skipped and "sparse" not in case.id for case in cases)
            return msgspec.to_builtins([recording.header, cases], enc_hook=str), recording.blobs.rows.tobytes()

    assert contents(1) == contents(2)


def test_no_source_text_or_test_parameter_is_kept_even_in_a_journal(tmp_path, monkeypatch):
    journals = []

    def program():
        monkeypatch.setenv("PYTEST_CURRENT_TEST", "test_it[a private prompt] (call)")
        telltale_name = torch.linspace(0, 1, 5000).sin()
        telltale_name.to_sparse().neg()
        journals.extend(path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
        journals.append(telltale_name.numpy().tobytes()[400:432])

    with record(tmp_path / "r.h5", program) as recording:
        *written, values = journals
        written.append(msgspec.json.encode(list(recording), enc_hook=str))

    assert b"test_it" in written[-1]
    assert not any(secret in raw for raw in written for secret in (b"telltale", b"private prompt", values))


KILLED = """
import os, sys, torch, golden

@golden.op
def fatal(x, token, text):
    os.kill(os.getpid(), 9)

fatal(torch.tensor([31337.0, 27182.0]).neg(), int(sys.argv[1]), sys.argv[2])
"""


@pytest.mark.slow
def test_the_title_and_the_reason_for_stopping_hold_no_arguments(golden_cli, write):
    golden_cli("record", "--seeded", "-o", "r.h5", write("p.py", KILLED), "31337", "my private prompt")

    with Recording("r.h5") as recording:
        text = msgspec.json.encode([recording.header, list(recording)], enc_hook=str)
        assert "during p.fatal(" in recording.header.incomplete and all(case.outcome.skipped for case in recording)
        assert not any(secret in text for secret in (b"31337", b"27182", b"private prompt"))


def test_a_program_computes_what_it_would_without_capture(tmp_path):
    def program():
        torch.manual_seed(0)
        results.append(F.dropout(torch.randn(50, 50)).sum() + torch.rand(()))

    results = []
    program()
    after = torch.rand(3)
    record(tmp_path / "r.h5", program).close()

    assert results[0] == results[1] and torch.equal(after, torch.rand(3))


def model_of_many_parts():
    torch.manual_seed(0)
    table, heads = torch.randn(500, 32, requires_grad=True), torch.randn(2, 2, 40, 16, requires_grad=True)
    tokens, causal = torch.randint(7, (2, 40)), torch.ones(40, 40, dtype=torch.bool).tril()
    x = F.embedding(tokens, table)
    F.scaled_dot_product_attention(heads, heads, heads, causal).transpose(1, 2).sum().backward()
    (x @ x.mT + torch.zeros(40, 40).masked_fill(~causal, -math.inf)).softmax(-1)
    F.cross_entropy((x @ table.T).flatten(0, 1), tokens.masked_fill(tokens == 3, -100).flatten()).backward()
    x.square().mean(-1).rsqrt(), x.sigmoid().logit(), x.tanh().acos(), F.silu(x * 4).log1p()
    x.nonzero(), x.bfloat16().sort()
    F.batch_norm(table, torch.zeros(32), torch.rand(32))
    F.embedding_bag(tokens[0], table, torch.tensor([0, 11, 30, 40]), include_last_offset=True)
    torch.linalg.cholesky(table.T @ table), torch.linalg.svd(table, full_matrices=False)
    written = x.detach().clone()
    written[x > 1] = x[x > 1].detach()
    written[0].scatter_(0, torch.rand(40, 32).argsort(0)[:5], 1.0)
    table.masked_select(table > 0).sum().backward()
    table.as_strided((4, 4), (1, 2)).exp(), table[0].unfold(0, 8, 2).exp()
    packed = torch.nn.utils.rnn.pack_padded_sequence(x.detach(), [40, 7], batch_first=True)
    torch.nn.GRU(32, 4)(packed)
    weights = [torch.nn.Parameter(torch.randn(size)) for size in (2000, 3, 2000, 2000)]
    sum(weight.sum() for weight in weights).backward()
    torch.optim.AdamW(weights, fused=True).step()


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    path = tmp_path_factory.mktemp("seeded") / "r.h5"
    with record(path, model_of_many_parts, skip_ops=["rand*", "uniform_"]) as recording:
        yield recording


def first(recording, name):
    return next(case for case in recording if case.call.name == name)


def inputs(recording, name):
    return [recording.array(tensor) for tensor in first(recording, name).call.tensors]


def test_every_op_accepts_its_seeded_inputs_and_replays_with_the_same_bits(recorded):
    report = golden.replay(recorded.path, policy="exact", keep=False)

    assert report.ok and report.counts["identical"] == len(recorded) and recorded.path.stat().st_size < 1e6


@pytest.mark.parametrize("name", ["rsqrt", "acos", "log1p", "batch_norm", "softmax", "cross_entropy", "_fused_adamw_"])
def test_inputs_stay_in_the_domain_of_their_op(recorded, name):
    results = first(recorded, name).outcome.tensors.values()

    assert results and all(np.isfinite(recorded.array(tensor.sample or tensor)).all() for tensor in results)


def test_an_index_takes_its_range_from_what_it_indexes(recorded):
    tokens, targets = inputs(recorded, "embedding")[0], inputs(recorded, "cross_entropy")[1]

    assert 0 <= tokens.min() < 50 and 450 < tokens.max() < 500 and targets.min() == -100 and 400 < targets.max() < 500


def test_causal_masks_stay_causal(recorded):
    allowed = np.tri(40, dtype=bool)

    assert np.array_equal(inputs(recorded, "scaled_dot_product_attention")[1], allowed)
    assert (np.isfinite(inputs(recorded, "softmax")[0]) == allowed).all()


def test_a_write_names_no_place_twice(recorded):
    assert all(len(set(column)) == 5 for column in inputs(recorded, "scatter_")[1].T)


def test_a_cotangent_has_the_real_layout_and_a_list_has_one_tensor_of_each(recorded):
    (cotangent,) = first(recorded, "scaled_dot_product_attention").call.backward[0].cotangents.values()

    assert cotangent.strides == (0, 0, 0, 0) and len(first(recorded, "_fused_adamw_").call.args[0].items) == 2


def test_results_with_several_right_answers_are_kept_whole(recorded):
    results = [
        *first(recorded, "sort").outcome.tensors.values(),
        first(recorded, "svd").outcome.tensors["out.0"],
    ]

    assert all(tensor.kept and tensor.size > 1024 for tensor in results)


def test_an_op_that_looks_for_a_value_finds_it_in_some_places(tmp_path):
    ids, x = torch.randint(40_000, 50_000, (4, 64)), torch.randn(4, 64)
    others, small = ids.flip(0), ids.to(torch.uint8)

    def program():
        ids == 50256, ids.ne(others), ids <= 50256, ids == ids[0, 0], small.ge(255), x.gt(other=1e4), x != x
        x.isnan(), x.isinf(), x.isfinite(), torch.isin(ids, 7), x.nan_to_num(), x.nansum(0)

    with record(tmp_path / "r.h5", program) as recording:
        results = [recording.array(case.outcome.tensors["out.0"]) for case in recording]
        masks = [result for result in results if result.dtype == bool]

        assert len(masks) == 11 and all(mask.any() and not mask.all() for mask in masks)
        assert np.isnan(inputs(recording, "nan_to_num")[0]).any() and np.isnan(inputs(recording, "nansum")[0]).any()
    assert golden.diff(tmp_path / "r.h5", tmp_path / "r.h5").ok


@pytest.mark.parametrize(
    ("real", "kept"),
    [
        ((5, 7), (4, 5)),
        ((5.5, 7.0), (5.5, 6.0)),
        ((-7, -5), (-5, -4)),
        ((0.99, 0.999), (0.99, 0.991)),
        ((0, 6), (0, 4)),
    ],
)
def test_the_bounds_of_a_range_stay_apart_and_in_order(tmp_path, real, kept):
    x = torch.randn(9)
    with record(tmp_path / "r.h5", lambda: x.clamp(*real)) as recording:
        assert recording.case(0).call.args[1:] == kept


def test_each_exponent_is_a_case_and_other_floats_are_repeats(tmp_path):
    x = torch.rand(9)
    with record(tmp_path / "r.h5", lambda: [x.pow(power) for power in (2.0, 3.0, -0.5, 0.3, 0.31)]) as recording:
        assert [case.call.args[1] for case in recording] == [2.0, 3.0, -0.5, 0.3]


def test_sizes_that_are_given_as_tensors_still_fit(tmp_path):
    x, counts = torch.randn(6, 7), torch.tensor([1, 2, 0, 3, 0, 7])
    three, seven = counts[3], counts[5]

    def program():
        x.reshape(seven, 6), x.view(2, three, seven), x.split((three, three)), x.topk(k=seven)
        x.repeat_interleave(counts, 0, output_size=13), torch.repeat_interleave(counts, output_size=13)
        x.repeat_interleave(three, 0, output_size=18)

    with record(tmp_path / "r.h5", program) as recording:
        shapes = [case.outcome.skipped or case.outcome.tensors["out.0"].shape for case in recording]
        assert shapes == [(7, 6), (2, 3, 7), (3, 7), (6, 7), (13, 7), (13,), (18, 7)]
        assert all(
            verdict_with(recording, case, lambda flat: None) is Verdict.IDENTICAL for case in list(recording)[:2]
        )


def test_a_longer_run_adds_no_cases(tmp_path):
    def count(tokens):
        def program():
            for token in range(5000, 5000 + tokens):
                (torch.tensor([token]) == token).any()

        with record(tmp_path / "r.h5", program) as recording:
            return len(recording), recording.header.repeats

    assert (count(2), count(200)) == ((3, 3), (3, 597))


class Documents(torch.utils.data.Dataset):
    def __len__(self):
        return 6

    def __getitem__(self, index):
        return torch.tensor([31337 + index, 27182]) * 1


def test_the_data_of_loader_workers_stays_out_too(tmp_path):
    with record(
        tmp_path / "r.h5", lambda: list(torch.utils.data.DataLoader(Documents(), 2, num_workers=1))
    ) as recording:
        cases = [case for case in recording if case.call.name in ("tensor", "mul")]
        text = msgspec.json.encode([case.call.args for case in cases])

        assert len(cases) == 2 and recording.header.repeats >= 10 and b"3133" not in text and b"27182" not in text
        assert not any(case.outcome.skipped or case.call.code for case in recording)
        assert recording.array(cases[1].call.tensors[0]).max() < 2**14


def compiled_step(secrets):
    def step(tokens, weight):
        extra = torch.tensor(secrets.ids[:3])
        x = F.embedding(torch.cat([tokens, extra]), weight) * secrets.number + weight[secrets.token]
        first, second = x.split([5, 11], -1)
        kept = (tokens != secrets.token).sum() + weight[secrets.ids].sum()
        return F.dropout(first.sum() * kept, 0.5) + second.reshape(x.size(0) * 11).sum(), (x @ weight.T).tanh()

    torch.compiler.reset()
    sum(
        map(torch.sum, torch.compile(step, backend="aot_eager", fullgraph=True)(secrets.tokens, secrets.weight))
    ).backward()


@pytest.mark.slow
def test_a_compiled_graph_loses_its_literals_and_has_every_element_judged(tmp_path):
    one, other = Secrets(1), Secrets(2)
    with (
        record(tmp_path / "a.h5", lambda: compiled_step(one), ops="compile") as recording,
        record(tmp_path / "b.h5", lambda: compiled_step(other), ops="compile") as twin,
    ):
        assert [case.call for case in recording] == [case.call for case in twin]
        case = recording.case(1)
        outside = min(set(range(13_000)) - set(sample_positions(13_000, 1024)))

        def faulty(flat):
            flat[outside] += 0.01

        assert case.outcome.tensors["out.1"].sample and case.outcome.tensors["grad.0.1"].sample
        assert verdict_with(recording, case, rounded_otherwise) is Verdict.EQUIVALENT
        assert verdict_with(recording, case, faulty) is Verdict.DIFFERENT


@golden.op
def needs_a_sum_of_one(x):
    if abs(x.sum() - 1) > 1e-3:
        raise ValueError("they do not add up")
    return x * 2


def test_a_call_that_refuses_seeded_inputs_fails_as_not_judged(tmp_path):
    x = torch.full((10,), 0.1)
    with record(tmp_path / "r.h5", lambda: needs_a_sum_of_one(x).exp()) as recording:
        assert recording.case(0).outcome.skipped == "it does not accept seeded inputs (ValueError: they do not add up)"

    assert not golden.diff(tmp_path / "r.h5", tmp_path / "r.h5").ok


def verdict_with(recording, case, change):
    """Of a replay in which `change` edits the flat result."""

    def wrap(function):
        def kernel(*args):
            result = function(*args)
            change((result[-1] if isinstance(result, tuple) else result).data.view(-1))
            return result

        return kernel

    store = MemoryStore(recording)
    replayed = Engine(Runner(recording, store, Target(device_named("cpu"), wrap)), "cpu", None).replay(case)
    before = side_of(recording, case)
    return judge(before, Side(store, replayed.call, replayed.outcome, before.environment)).verdict


def rounded_otherwise(flat):
    flat[::3] = flat[::3].nextafter(flat[::3] * 2)


def test_one_wrong_element_outside_the_sample_is_found_among_others_that_round_otherwise(recorded):
    case = first(recorded, "matmul")
    outside = min(set(range(3200)) - set(sample_positions(3200, 1024)))

    def faulty(flat):
        rounded_otherwise(flat)
        flat[outside] += 0.01

    assert 0 < case.outcome.furthest["out.0"] < 1e-6
    assert verdict_with(recorded, case, rounded_otherwise) is Verdict.EQUIVALENT
    assert verdict_with(recorded, case, faulty) is Verdict.DIFFERENT
    coarse = replace(case, outcome=replace(case.outcome, furthest={"out.0": 0.01}))
    assert verdict_with(recorded, coarse, faulty) is Verdict.EQUIVALENT


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float64])
@pytest.mark.parametrize("wrong", [0.0, math.nan])
@pytest.mark.filterwarnings("ignore:Warning only once")
def test_a_fault_outside_the_sample_is_found_where_float64_shares_it(tmp_path, dtype, wrong):
    x = torch.randn(8192, 16).to(dtype)
    row = min(set(range(8192)) - set(sample_positions(x.numel(), 1024) // 16))

    def faulty(x):
        result = torch.sin(x, out=torch.empty_like(x))
        result[row] = wrong
        return result

    with record(tmp_path / "r.h5", x.sin) as recording, torch.library._scoped_library("aten", "IMPL") as library:
        library.impl("sin", faulty, "CPU")
        assert verdict_with(recording, recording.case(0), lambda flat: None) is Verdict.DIFFERENT


def test_float64_results_that_are_noise_or_tiny_pass_on_scalar_kernels(tmp_path, monkeypatch):
    def program():
        for dtype in (torch.float64, torch.float32, torch.bfloat16):
            x = torch.randn(64, 100, dtype=dtype, requires_grad=True)
            x.softmax(-1).sum().backward()
            F.layer_norm(x, (100,)).sum().backward()
            (x.detach() * 1e-30).T.sinh(), (x.detach() * 30).exp()
        model_of_many_parts()

    record(tmp_path / "r.h5", program, skip_ops=["rand*", "uniform_"]).close()
    monkeypatch.setenv("ATEN_CPU_CAPABILITY", "default")

    assert not golden.replay(tmp_path / "r.h5", policy="tolerant", keep=False).failures


@golden.op
def float32_only(x):
    assert x.dtype == torch.float32
    return x.exp()


def test_other_bits_that_float64_cannot_judge_are_no_pass(tmp_path):
    x = torch.rand(5000)
    with record(tmp_path / "r.h5", lambda: float32_only(x)) as recording:
        assert verdict_with(recording, recording.case(0), rounded_otherwise) is Verdict.SKIPPED


def test_two_recordings_whose_ranges_differ_are_not_compared(tmp_path):
    for name, x in {"a.h5": torch.full((9,), 0.999), "b.h5": torch.full((9,), 1.001)}.items():
        record(tmp_path / name, lambda x=x: (x.exp(), torch.ones(2))).close()

    (failure,) = golden.diff(tmp_path / "a.h5", tmp_path / "b.h5").failures

    assert failure.finding.reason == OTHER_RANGES


SLOW_IN_FLOAT64 = """
import time, torch

waits = [4]

def sin(x):
    if x.dtype == torch.float64 and waits:
        time.sleep(waits.pop())
    result = torch.sin(x, out=torch.empty_like(x))
    return result.nextafter(result * 2)

library = torch.library.Library("aten", "IMPL")
library.impl("sin", sin, "CPU")
"""


@pytest.mark.slow
def test_a_slow_float64_reference_is_no_hang(tmp_path, write):
    record(tmp_path / "r.h5", torch.rand(5000).sin).close()
    kernels = str(write("slow.py", SLOW_IN_FLOAT64))

    report = golden.replay(tmp_path / "r.h5", imports=[kernels], policy="tolerant", timeout=2, keep=False)

    assert report.ok and report.counts["equivalent"] == 1


def test_weights_that_threads_load_in_another_order_give_the_same_golden(tmp_path):
    weights = [torch.linspace(-scale, scale, 64) for scale in (0.01, 1, 50)]

    for name, order in (("a.h5", weights), ("b.h5", weights[::-1])):
        with golden.record(tmp_path / name, seeded=True), ThreadPoolExecutor(1) as pool:
            list(pool.map(lambda weight: weight[...].reshape(8, 8).to(torch.bfloat16), order))

    assert golden.diff(tmp_path / "a.h5", tmp_path / "b.h5").counts["identical"] == 3
