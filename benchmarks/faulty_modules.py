"""Plants 40 faults in modules of six models, and counts how often a light diff and msprobe name the exact module.

usage: python benchmarks/faulty_modules.py FOLDER [--models tuning|set-aside|all] [--without-msprobe]

Each model runs one forward and backward pass in float32 with eager attention, which is the base. The right variants
use fused attention or the channels-last layout, in float32, in bfloat16 and under autocast. A seeded draw gives each
fault its module, its kind and its variant. The limits of the diff were tuned on the first three models only.

msprobe dumps its statistics for each module. They are judged by its two documented rules, and also by growth, as golden
judges, with whichever threshold and statistics turn out best for each dtype. It needs transformers and
mindstudio-probe. What is in FOLDER already is not recorded again.
"""

import argparse
import json
import multiprocessing
import random
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import product
from pathlib import Path

import torch
import transformers
from measure import heading, row

import golden

# The family, the checkpoint, its class, and the number of faults.
TUNING = {
    "smollm2": ("decoder", "HuggingFaceTB/SmolLM2-135M-Instruct", "AutoModelForCausalLM", 7),
    "minilm": ("encoder", "sentence-transformers/all-MiniLM-L6-v2", "AutoModel", 7),
    "resnet-50": ("convolutional", "microsoft/resnet-50", "AutoModelForImageClassification", 6),
}
SET_ASIDE = {
    "distilgpt2": ("decoder", "distilbert/distilgpt2", "AutoModelForCausalLM", 7),
    "dinov2": ("encoder", "facebook/dinov2-small", "AutoModel", 6),
    "resnet-18": ("convolutional", "microsoft/resnet-18", "AutoModelForImageClassification", 7),
}
MODELS = TUNING | SET_ASIDE
GROUPS = {"tuning": TUNING, "set-aside": SET_ASIDE, "all": MODELS}
RIGHT = ("float32", "bfloat16", "autocast")
TEXT = (
    "The harbour froze in the second week of January, and the ferries stayed at their moorings until March. "
    "People walked across the ice to the islands, pulling sledges loaded with flour, lamp oil and the post."
)


class OtherGradient(torch.autograd.Function):
    @staticmethod
    def forward(context, result, change):
        context.change = change
        return result.clone()

    @staticmethod
    def backward(context, gradient):
        return context.change(gradient), None


def _with(result: torch.Tensor, key: tuple, value: torch.Tensor | float) -> torch.Tensor:
    changed = result.clone()
    changed[key] = value
    return changed


GROSS = {
    "20% too large": lambda y: y * 1.2,
    "negated": lambda y: -y,
    "halves swapped": lambda y: y.roll(y.shape[1] // 2, 1),
    "off by one column": lambda y: y.roll(1, -1),
    "last quarter unwritten": lambda y: _with(y, (..., slice(-max(y.shape[-1] // 4, 1), None)), 0),
    "gradient doubled": lambda y: OtherGradient.apply(y, lambda gradient: gradient * 2),
    "gradient reversed": lambda y: OtherGradient.apply(y, lambda gradient: gradient.flip(1)),
}
SUBTLE = {  # for float32, since bfloat16's own rounding is as large
    "1% too large": lambda y: y * 1.01,
    "rounded to float16": lambda y: y + (y.half().to(y.dtype) - y).detach(),
    "stale last row": lambda y: _with(y, (slice(None), -1), y[:, -2]),
    "one element doubled": lambda y: y + y * (y.abs() == y.abs().flatten().median()),
    "gradient 5% too large": lambda y: OtherGradient.apply(y, lambda gradient: gradient * 1.05),
}


@dataclass(frozen=True)
class Run:
    variant: str  # "base", or one of RIGHT
    fault: str = ""
    module: str = ""

    @property
    def name(self) -> str:
        return re.sub(r"[^\w.]+", "_", f"{self.variant} {self.fault} {self.module}".strip())


class Subject:
    """One model in one variant, with its input."""

    def __init__(self, name: str, variant: str) -> None:
        self.family, checkpoint, loader, _ = MODELS[name]
        self.variant, dtype = variant, torch.bfloat16 if variant == "bfloat16" else torch.float32
        options = {"dtype": dtype} | ({"num_hidden_layers": 8} if name == "smollm2" else {})
        if self.family != "convolutional":
            options["attn_implementation"] = "eager" if variant == "base" else "sdpa"
        self.model = getattr(transformers, loader).from_pretrained(checkpoint, **options)
        if self.model.main_input_name == "input_ids":
            self.given = transformers.AutoTokenizer.from_pretrained(checkpoint)(TEXT, return_tensors="pt").input_ids
        else:
            coarse = torch.randn(2, 3, 14, 14, generator=torch.Generator().manual_seed(0))
            self.given = torch.nn.functional.interpolate(coarse, scale_factor=7, mode="bicubic").to(dtype)
        if self.family == "convolutional" and variant != "base":
            self.model.to(memory_format=torch.channels_last)

    def step(self) -> None:
        self.model.zero_grad()
        with torch.autocast("cpu", torch.bfloat16, enabled=self.variant == "autocast"):
            if self.family == "decoder":
                loss = self.model(self.given, labels=self.given, use_cache=False).loss
            else:
                scores = self.model(self.given)[0].float().flatten(0, -2)
                loss = torch.nn.functional.cross_entropy(scores, torch.arange(len(scores)) % scores.shape[1])
        loss.backward()

    def candidates(self) -> list[str]:
        """The modules that return one tensor and pass a gradient on."""
        found = []

        def note(name: str) -> Callable[..., None]:
            def hook(module, args, result):
                is_plain = isinstance(result, torch.Tensor) and result.dim() > 2 and result.shape[-1] > 1
                if is_plain and args and getattr(args[0], "requires_grad", False):
                    found.append(name)

            return hook

        hooks = [module.register_forward_hook(note(name)) for name, module in self.model.named_modules()]
        self.step()
        for hook in hooks:
            hook.remove()
        return list(dict.fromkeys(found))

    @contextmanager
    def planted(self, run: Run) -> Iterator[None]:
        """Out of any mode's sight, as in a fused kernel."""
        module = self.model.get_submodule(run.module)
        forward = module.forward

        def faulty(*args, **kwargs):
            result = forward(*args, **kwargs)
            with torch._C.DisableTorchFunction():
                return (GROSS | SUBTLE)[run.fault](result)

        module.forward = faulty if run.fault else forward
        yield
        module.forward = forward


def runs_of(name: str, folder: Path) -> list[Run]:
    plan = folder / "plan.json"
    if not plan.exists():
        draw, modules = random.Random(name), Subject(name, "float32").candidates()
        faults = []
        for number in range(MODELS[name][3]):
            variant, kinds = ("bfloat16", GROSS) if number % 2 else ("float32", GROSS | SUBTLE)
            faults.append([variant, draw.choice(list(kinds)), draw.choice(modules)])
        plan.write_text(json.dumps(faults))
    return [Run("base"), *map(Run, RIGHT), *(Run(*fault) for fault in json.loads(plan.read_text()))]


def record_light(name: str, folder: Path, runs: list[Run]) -> None:
    wanted = [run for run in runs if not (folder / f"{run.name}.h5").exists()]
    for variant in dict.fromkeys(run.variant for run in wanted):
        subject = Subject(name, variant)
        for run in (run for run in wanted if run.variant == variant):
            with subject.planted(run), golden.record(folder / f"{run.name}.h5", light=True):
                subject.step()


def record_statistics(name: str, folder: Path, runs: list[Run]) -> None:
    """Each dump takes a process of its own, since msprobe keeps its hooks and settings."""
    wanted = [run for run in runs if not list((folder / run.name).rglob("dump.json"))]
    for variant in dict.fromkeys(run.variant for run in wanted):
        subject = Subject(name, variant)
        for run in (run for run in wanted if run.variant == variant):
            process = multiprocessing.get_context("fork").Process(target=dump_statistics, args=(subject, folder, run))
            process.start()
            process.join()


def dump_statistics(subject: Subject, folder: Path, run: Run) -> None:
    sys.stdout = (folder / "msprobe.log").open("w")
    from msprobe.pytorch import PrecisionDebugger

    settings = folder / "settings.json"
    options = {"task": "statistics", "level": "L0", "dump_path": str(folder / run.name)}
    settings.write_text(json.dumps(options | {"statistics": {"data_mode": ["all"]}}))
    debugger = PrecisionDebugger(config_path=str(settings))
    with subject.planted(run):
        debugger.start(subject.model)
        subject.step()
        debugger.stop()


def blamed_by_golden(folder: Path, run: Run) -> str | None:
    """The path of the module, or None where the diff passes."""
    report = golden.diff(folder / "base.h5", folder / f"{run.name}.h5", policy="tolerant")
    first = report.first_divergence
    return None if report.ok else first.module.partition(".")[2] if first else "(no module)"


def _tensors(value: object) -> Iterator[dict]:
    if isinstance(value, dict) and "Norm" in value:
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _tensors(item)


def _errors(ours: object, theirs: object) -> dict[str, float]:
    """For each statistic, the largest relative error among these tensors."""
    pairs = [
        pair for pair in zip(_tensors(ours), _tensors(theirs), strict=False) if pair[0]["shape"] == pair[1]["shape"]
    ]
    return {
        name: max(
            (abs(b[name] / a[name] - 1) for a, b in pairs if a[name] and b[name] is not None and abs(a[name]) < 1e30),
            default=0.0,
        )
        for name in ("Norm", "Max", "Min")
    }


def statistics_of(folder: Path, run: Run) -> list[tuple[str, dict[str, float], dict[str, float]]]:
    """Each module call in the order of finishing, with the errors of its inputs and of its outputs."""
    base, other = (
        json.loads(next((folder / name).rglob("dump.json")).read_text())["data"] for name in ("base", run.name)
    )
    found = []
    for key, entry in other.items():
        if key in base and "output" in entry:
            given = ([each.get(part) for part in ("input", "input_args", "parameters")] for each in (base[key], entry))
            found.append(
                (".".join(key.split(".")[1:-3]), _errors(*given), _errors(base[key]["output"], entry["output"]))
            )
    return found


Rule = Callable[[dict[str, float], dict[str, float]], bool]
DOCUMENTED: dict[str, Rule] = {
    "msprobe's error rule": lambda given, made: given["Norm"] < 0.1 and made["Norm"] > 0.5,
    "msprobe's warning rule": lambda given, made: made["Norm"] > (10 * given["Norm"] or 0.1),
}


def _by_growth(names: tuple[str, ...], growth: float, floor: float) -> Rule:
    return lambda given, made: max(made[name] for name in names) > growth * max(given[name] for name in names) + floor


def _blamed(rule: Rule, calls: list) -> str | None:
    return next((module for module, given, made in calls if rule(given, made)), None)


def _score(blamed: dict[tuple[str, Run], str | None]) -> tuple[int, int]:
    """False alarms and misses."""
    alarms = sum(module is not None for (_, run), module in blamed.items() if not run.fault)
    return alarms, sum(module != run.module for (_, run), module in blamed.items() if run.fault)


def judged_by_msprobe(calls: dict[tuple[str, Run], list]) -> dict[str, dict[tuple[str, Run], str | None]]:
    found = {title: {key: _blamed(rule, each) for key, each in calls.items()} for title, rule in DOCUMENTED.items()}
    grid = product((("Norm",), ("Norm", "Max", "Min")), (1, 2, 3, 5, 10, 30), (10 ** (n / 4) for n in range(-28, 1)))
    rules, best = [_by_growth(*point) for point in grid], {}
    for is_wide in (True, False):
        part = {key: each for key, each in calls.items() if (key[1].variant == "float32") == is_wide}
        best |= min(({key: _blamed(rule, each) for key, each in part.items()} for rule in rules), key=_score)
    return found | {"msprobe's statistics, best threshold in hindsight": best}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--models", choices=GROUPS, default="all")
    parser.add_argument("--without-msprobe", action="store_true")
    options = parser.parse_args()
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    torch.set_num_threads(1)
    ours, calls = {}, {}
    heading("Model", "Variant", "Fault", "Module", "golden names")
    for name in GROUPS[options.models]:
        (folder := options.folder / name).mkdir(parents=True, exist_ok=True)
        runs = runs_of(name, folder)
        record_light(name, folder, runs)
        if not options.without_msprobe:
            record_statistics(name, folder, runs)
            calls |= {(name, run): statistics_of(folder, run) for run in runs[1:]}
        for run in runs[1:]:
            blamed = ours[name, run] = blamed_by_golden(folder, run)
            row(name, run.variant, run.fault or "none", run.module, "it" if blamed == run.module else blamed or "none")
    heading("Judge", "Models", "Missed", "False alarms")
    for (title, blamed), group in product(({"golden": ours} | judged_by_msprobe(calls)).items(), GROUPS):
        if part := {key: module for key, module in blamed.items() if key[0] in GROUPS[group]}:
            (alarms, misses), faults = _score(part), sum(bool(run.fault) for _, run in part)
            row(title, group, f"{misses} of {faults}", f"{alarms} of {len(part) - faults}")


if __name__ == "__main__":
    main()
