"""Makes a case of each run of a graph that a program compiles."""

import sys
from collections.abc import Callable
from functools import partial
from typing import Any

from torch import fx

from golden.errors import Unsupported
from golden.ops.unrecorded import COMPILE_OP
from golden.support.privacy import scrub
from golden_recorder.capture.compiled import GRAPH, CompiledGraph, GraphRun
from golden_recorder.capture.mode import Capture, current_capture
from golden_recorder.capture.mode_stack import without_capture
from golden_recorder.capture.sites import Sites
from golden_recorder.capture.transforms import is_transforming
from golden_replay import compat
from golden_replay.bridge.allocations import junk_allocations, zeroed_allocations
from golden_replay.bridge.functions import Function


def recorded(output: Any, module: fx.GraphModule, compile_it: Callable[[], Function], sites: Sites) -> Function:
    """What dynamo is to call for a graph. It outlives the capture, and serves any later one."""
    graph: CompiledGraph | str
    try:
        graph = CompiledGraph(output, module, lambda file, line: scrub(f"{sites.relative(file)}:{line}"))
    except Unsupported as error:
        graph = f"its graph cannot be stored, since {error}"
    compiled = compile_it()

    def run_graph(*given: Any) -> Any:
        if not any(isinstance(mode, Capture) for mode in compat.function_modes()):
            return compiled(*given)
        with without_capture():
            capture = current_capture()
            return _record(capture, graph, compiled, given) if capture else compiled(*given)

    return run_graph


def _record(capture: Capture, graph: CompiledGraph | str, compiled: Function, given: tuple[Any, ...]) -> Any:
    # A check must see a buffer that the compiler leaves unwritten. A recording leaves that to its replay.
    shows_unwritten = capture.filters.for_check and not (isinstance(graph, str) or graph.allocates)

    def run(*_: Any, **__: Any) -> tuple[Any, ...]:
        with junk_allocations() if shows_unwritten else zeroed_allocations():
            return tuple(compiled(*given))

    frame = sys._getframe()
    if isinstance(graph, str) and capture.filters.light:  # which stores no graph
        return capture.record(COMPILE_OP, run, given, {}, frame)
    if isinstance(graph, str) or is_transforming():
        capture.skip(COMPILE_OP, frame, graph if isinstance(graph, str) else "it ran under a transform")
        return run()
    keywords = {GRAPH: GraphRun(graph, partial(graph.again, compiled, given))}
    return capture.record(COMPILE_OP, run, graph.arguments(given), keywords, frame)
