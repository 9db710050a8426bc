"""Plans how a live random call is drawn from, and makes its fingerprint."""

import math
import timeit
from contextlib import suppress

from golden.fingerprint import keys
from golden.fingerprint.format import Fingerprint, Rate
from golden.model.records import Call
from golden.ops.lookup import spec_of
from golden_replay.sampling.probe import Probe
from golden_replay.sampling.samplers.table import SamplerSpec, sampler_of
from golden_replay.sampling.units import Units, add_counts
from golden_replay.sampling.whole_calls import WholeCalls

DRAWS = 1 << 22  # enough for a 1% change of scale
SUITE_DRAWS = 1 << 24  # recorded once and replayed often; a long record of none makes a few rare events significant
# Twice 65,536, so that such a period shows, and odd, so that a vector loop has a tail.
LARGE = (1 << 17) + 7
SMALL = 1 << 10
# Two sides of so many calls can be told apart at the smallest share of the budget that a large run leaves one view.
ENOUGH_CALLS = 32
ENOUGH_UNITS = 512
_GRAPH_ELEMENTS, _LEAST_DRAWS = 1 << 13, 64 * ENOUGH_CALLS * 5 // 4
# An accelerator takes under 0.3 us for each element of a small call. A backend that loops in Python takes 50.
SLOW_SECONDS, PATIENCE_SECONDS = 5e-6, 2.0


def draw(call: Call, probe: Probe, draws: int, seed: int, soak: int = 0) -> Fingerprint:
    if spec := sampler_of(call):
        return draw_units(probe, spec, draws, seed, soak)
    if call.graph:  # its work follows its weights, however small its results are
        draws //= 1 + sum(tensor.size for tensor in call.tensors) // _GRAPH_ELEMENTS
        draws = max(draws, _LEAST_DRAWS)
    return draw_whole(probe, max(draws, soak), seed, network=bool(spec_of(call).dropout))


def affordable(call: Call, probe: Probe, draws: int) -> int:
    """How many draws to make: fewer than asked where a device is so slow that they would take hours."""
    made: Units | WholeCalls
    if spec := sampler_of(call):
        made = Units(probe, spec)
        with suppress(RuntimeError, ValueError, IndexError):
            made = made.resized(SMALL)
        elements = max(made.work, SMALL)
    else:
        made = WholeCalls(probe)
        elements = _call_cost(made, network=bool(spec_of(call).dropout))
    # The best of three, since the first may compile.
    seconds = min(timeit.repeat(made.draw_once, number=1, repeat=3)) / elements
    if seconds < SLOW_SECONDS:
        return draws
    return min(draws, max(4 * SMALL, 2 ** math.floor(math.log2(PATIENCE_SECONDS / seconds))))


def draw_units(probe: Probe, spec: SamplerSpec, draws: int, seed: int, soak: int = 0) -> Fingerprint:
    """Draws at two sizes, the recorded one and another: the larger for the bulk, the smaller for many calls.

    With `soak`, that many further draws at the recorded size check the exact rules on the device.
    """
    recorded = Units(probe, spec, on_device=bool(soak))
    small = recorded.work < LARGE // 2
    rules: dict[str, Rate] = {}
    series = []
    other = None
    if soak or not small or draws >= LARGE:
        try:
            other = recorded.resized(LARGE if small or soak else SMALL + recorded.work % 64)
        except (RuntimeError, ValueError, IndexError) as error:
            if probe.device.is_fault(error):
                raise
        rules[keys.FAILS_RESIZED] = Rate(int(other is None), 1, exact=other is not None)
    if soak:
        recorded.soak(math.ceil(soak / recorded.work), seed)
    for number, units in enumerate(filter(None, (recorded, other))):
        if not units.on_device:
            bulk = other is None or units is (other if small or soak else recorded)
            calls = _bulk_calls(units, draws) if bulk else _further_calls(units.work, draws)
            series.append(units.series(calls, seed + 10 + number, bulk=bulk, resized=units is other))
            if units.work <= 2 * LARGE or other is None:
                units.check_seeds(seed + 20)
        add_counts(rules, units.rules.items())
    return Fingerprint(tuple(series), rules, recorded.sampler.textbook, recorded.sampler.computed)


def draw_whole(probe: Probe, draws: int, seed: int, *, network: bool) -> Fingerprint:
    """Draws call by call. `network` marks attention and RNNs, which cost far more and change no argument."""
    whole = WholeCalls(probe, pure=network)
    calls = max(1, draws // _call_cost(whole, network=network), min(draws // 64, ENOUGH_CALLS * 5 // 4))
    return Fingerprint((whole.series(calls, seed + 10),), whole.check_seeds(seed + 20), computed=True)


def _call_cost(whole: WholeCalls, *, network: bool) -> int:
    """What one call costs, in draws of a plain sampler."""
    if network:
        return max(whole.work, 1 << 16)
    return max(whole.work, 1 << 13 if whole.inputs else 1 << 11)


def _bulk_calls(units: Units, draws: int) -> int:
    # A call costs about as much as a thousand draws, and one pick may cost a whole vocabulary of weights.
    calls = min(math.ceil(draws / units.work), max(SMALL, draws // SMALL))
    picks = units.sampler.units(units.example[None]).numel()
    return max(calls, math.ceil(min(ENOUGH_UNITS, draws // 64) / picks))


def _further_calls(work: int, draws: int) -> int:
    """An eighth more draws, in enough calls to show what happens at one position."""
    calls = min(draws // (8 * max(work, 128)), max(SMALL, draws >> 12))
    return max(1, calls, min(ENOUGH_CALLS, draws // work))
