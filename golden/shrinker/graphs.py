"""Takes nodes out of a compiled graph. Each trial costs a compilation, so they go in halves."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import partial

from msgspec.structs import replace

from golden.model.dtypes import DTYPES
from golden.model.graphs import is_symbolic, numbered, rewired, substituted, values_used, with_each_node
from golden.model.labels import Label
from golden.model.records import Compiler, Graph, Group, Input, Node, Ref, Tensor, Value, tensors_in
from golden.ops.graphs import CONDITION, INDUCTOR, as_op_call
from golden.ops.lookup import written_tensors
from golden.shrinker.draft import Cotangent, Draft, Key
from golden.shrinker.edits import Edit
from golden.shrinker.operand import Operand
from golden.shrinker.search import Search
from golden.shrinker.values import plain_values
from golden.store.memory import MemoryStore

Span = range  # of the numbers of values
_TRACING_ONLY = "aot_eager"


def reduce_graph(search: Search) -> None:
    """Its end, its start, and then ever shorter stretches in between."""
    _focus(search)
    _trim(search, lambda nodes, count: nodes[-count:])
    _trim(search, lambda nodes, count: nodes[:count])
    while any(_adopts(search, draft) for draft in _inlined(search)):
        pass
    count = len(_nodes(search.draft)) // 2
    while count:
        for end in range(len(_nodes(search.draft)), 0, -count):
            span = _nodes(search.draft)[max(end - count, 0) : end]
            if 0 < len(span) < len(_nodes(search.draft)):
                any(_adopts(search, edit(search, span)) for edit in (_bypassed, _cut_out))
        count = min(count, len(_nodes(search.draft))) // 2


def _graph(draft: Draft) -> Graph:
    assert draft.outline.graph
    return draft.outline.graph


def _nodes(draft: Draft) -> Span:
    graph = _graph(draft)
    return range(len(graph.inputs), len(graph.inputs) + len(graph.nodes))


def _trim(search: Search, span_of: Callable[[Span, int], Span]) -> None:
    """A bisection, between what may still go and what is known to be too much."""
    unknown = len(_nodes(search.draft)) - 1
    while unknown > 0:
        nodes, count = _nodes(search.draft), (unknown + 1) // 2
        has_gone = _adopts(search, _cut_out(search, span_of(nodes, count)))
        unknown = min(unknown - count if has_gone else count - 1, len(_nodes(search.draft)) - 1)


def _adopts(search: Search, draft: Draft | None) -> bool:
    if draft is None or not search.adopts(draft):
        return False
    _focus(search)
    return True


def _focus(search: Search) -> None:
    """Keep only the output that is wrong, or else halve the outputs, with the nodes that lead to them."""
    while any(draft and search.adopts(draft) for draft in _with_fewer_outputs(search)):
        pass


def _with_fewer_outputs(search: Search) -> Iterator[Draft | None]:
    graph, label = _graph(search.draft), search.best.finding.label
    outputs, half = graph.outputs, len(graph.outputs) // 2
    labels = _labels(outputs, search.best.expected.outcome.returned)
    wrong = tuple(value for value in outputs if label and labels.get(value) == label)[:1]
    for kept in dict.fromkeys(filter(None, (wrong, outputs[:half], outputs[half:] if half else outputs))):
        if (smaller := _alive(replace(graph, outputs=kept))) != graph:
            yield _rebuilt(search, search.draft, smaller, _origins(kept, smaller.outputs))


def _alive(graph: Graph) -> Graph:
    """Without the nodes that neither lead to an output nor write to a value."""
    needed = {number for value in graph.outputs for number in tensors_in(value)}
    for number, node in reversed(list(numbered(graph))):
        if number in needed or written_tensors(as_op_call(node)):
            needed |= {number, *values_used(node)}
    return _edited(graph, {number: None for number, _ in numbered(graph) if number not in needed})


def _edited(graph: Graph, gone: Mapping[int, Value], added: Sequence[Input] = ()) -> Graph:
    """The graph with values in the place of some nodes. In those, `Ref(-1)` is the last added input."""
    inputs, nodes = (*graph.inputs, *added), list[Node]()
    values: dict[int, Value] = {number: Ref(number) for number in range(len(graph.inputs))}
    values |= {-place: Ref(len(inputs) - place) for place in range(1, len(added) + 1)}
    for number, node in numbered(graph):
        if number in gone:
            values[number] = substituted(gone[number], values)
        else:
            values[number] = Ref(len(inputs) + len(nodes))
            nodes.append(rewired(node, values))
    return Graph(inputs, tuple(nodes), tuple(substituted(value, values) for value in graph.outputs))


def _origins(old: Sequence[Value], new: Sequence[Value]) -> dict[Value, Value]:
    return dict(zip(new, old, strict=True))


def _cut_out(search: Search, span: Span) -> Draft | None:
    """What these nodes gave to the others becomes inputs, and what only they used becomes outputs."""
    draft, graph = search.draft, _graph(search.draft)
    uses = {number: set(values_used(node)) for number, node in numbered(graph)}
    outputs = [value for value in graph.outputs if not any(number in span for number in tensors_in(value))]
    used = {each for number in uses if number not in span for each in uses[number]}
    loose = {each for number in span for each in uses[number] if each in uses and each not in span} - used
    outputs += [Ref(number) for number in sorted(loose) if Ref(number) not in outputs]
    if not outputs:
        outputs = [Ref(max(uses.keys() - span))]
    given = sorted(used & set(span))
    if (found := _values_at(search, given, span.stop)) is None:
        return None
    values, operands = found
    count = len(operands)
    places: dict[int, Value] = {number: Ref(number - count) for number in range(count)}
    gone = dict.fromkeys(span) | {
        number: substituted(value, places) for number, value in zip(given, values, strict=True)
    }
    added = [Input(tuple(range(len(each.shape))) if is_symbolic(draft.outline) else ()) for each in operands]
    smaller = _edited(replace(graph, outputs=tuple(outputs)), gone, added)
    return _rebuilt(search, _with_arguments(draft, operands), smaller, _origins(outputs, smaller.outputs))


def _values_at(search: Search, numbers: Sequence[int], stop: int) -> tuple[Sequence[Value], list[Operand]] | None:
    """Some values as they are when node `stop` is next. A `Ref` among them is a place in the list of operands."""
    if not numbers:
        return (), []
    graph = _graph(search.draft)
    head = Graph(graph.inputs, graph.nodes[: stop - len(graph.inputs)], tuple(map(Ref, numbers)))
    run = search.oracle.forward(search.draft.changed(graph=head))
    if not isinstance(returned := run.outcome.returned, Group):
        return None
    tensors = {label.number: tensor for label, tensor in run.outcome.tensors.items() if label.is_output}
    if any(tensor.sample for tensor in tensors.values()):
        return None
    device = next((each.record.device for each in search.draft.arguments.values() if each.shape), None)
    records = (replace(tensors[number], device=device or tensors[number].device) for number in sorted(tensors))
    return returned.items, [Operand.of(replace(record, actual_format=None), run.source) for record in records]


def _with_arguments(draft: Draft, operands: Sequence[Operand]) -> Draft:
    """With further arguments, whose gradients each backward pass wants."""
    first, passes = len(draft.arguments), draft.outline.backward
    added: dict[Key, Operand] = {
        index: each.changed(grad="inner" if passes and each.dtype.eps else None)
        for index, each in enumerate(operands, first)
    }
    wanted = tuple(index for index, each in enumerate(operands, first) if each.dtype.eps)
    edited = draft.changed(
        args=(*draft.outline.args, *map(Ref, range(first, first + len(added)))),
        backward=tuple(replace(each, wanted=each.wanted + wanted) for each in passes),
    )
    return Draft(edited.outline, {**draft.operands, **added})


def _bypassed(search: Search, span: Span) -> Draft | None:
    """Each of these nodes that keeps the shape and dtype of an argument hands that argument on."""
    graph = _graph(search.draft)
    nodes = {number: node for number, node in numbered(graph) if number in span}
    numbers = sorted({*span, *(each for node in nodes.values() for each in values_used(node))})
    if (found := _values_at(search, numbers, span.stop)) is None:
        return None
    values, operands = found
    forms = {
        number: (operands[value.index].record.dtype, operands[value.index].shape)
        for number, value in zip(numbers, values, strict=True)
        if isinstance(value, Ref)
    }
    gone: dict[int, Value] = {}
    for number in nodes.keys() & forms.keys():
        if alike := [each for each in values_used(nodes[number]) if forms.get(each) == forms[number]]:
            gone[number] = Ref(alike[0])
    smaller = _alive(_edited(graph, gone))
    if not gone or not smaller.nodes:
        return None
    return _rebuilt(search, search.draft, smaller, _origins(graph.outputs, smaller.outputs))


def _inlined(search: Search) -> Iterator[Draft | None]:
    """For each node that holds graphs, the nodes of a branch or of its forward pass in its place."""
    graph = _graph(search.draft)
    for number, node in numbered(graph):
        is_condition = node.op == CONDITION
        for part in node.graphs if is_condition else node.graphs[:1]:
            larger = _spliced(graph, number, part, node.args[1:] if is_condition else node.args)
            yield _rebuilt(search, search.draft, larger, _origins(graph.outputs, larger.outputs))


def _spliced(graph: Graph, at: int, part: Graph, arguments: Sequence[Value]) -> Graph:
    inner = dict(enumerate(arguments)) | {number: Ref(at + place) for place, (number, _) in enumerate(numbered(part))}
    outer: dict[int, Value] = {number: Ref(number) for number in range(at)}
    outer[at] = Group("tuple", tuple(substituted(value, inner) for value in part.outputs))
    outer |= {number: Ref(number + len(part.nodes) - 1) for number, _ in numbered(graph) if number > at}
    place = at - len(graph.inputs)
    nodes = (
        *graph.nodes[:place],
        *(rewired(node, inner) for node in part.nodes),
        *(rewired(node, outer) for node in graph.nodes[place + 1 :]),
    )
    return Graph(graph.inputs, nodes, tuple(substituted(value, outer) for value in graph.outputs))


def _labels(outputs: Sequence[Value], returned: Value) -> dict[Value, Label]:
    """The label of each output of a graph that is a tensor."""
    pairs = zip(outputs, returned.items if isinstance(returned, Group) else (), strict=False)
    return {value: Label.output(result.index) for value, result in pairs if isinstance(result, Ref)}


def _rebuilt(search: Search, draft: Draft, graph: Graph, origins: Mapping[Value, Value]) -> Draft | None:
    """The draft with another graph. `origins` has what each of its outputs is in the best graph so far."""
    draft = draft.changed(graph=graph)
    if draft.outline.backward:
        outcome = search.oracle.forward(draft).outcome
        if not outcome.tensors:
            return None
        before = _labels(_graph(search.draft).outputs, search.best.expected.outcome.returned)
        labels = {
            label: before.get(origins[value]) for value, label in _labels(graph.outputs, outcome.returned).items()
        }
        draft = _with_cotangents(draft, labels, outcome.tensors)
    return _without_inputs(draft, dict.fromkeys(_unused_inputs(graph)))


def _with_cotangents(draft: Draft, origins: Mapping[Label, Label | None], results: Mapping[Label, Tensor]) -> Draft:
    """An output keeps the cotangents that it had under its old label, and a new one gets plain ones."""
    operands = {key: each for key, each in draft.operands.items() if isinstance(key, int) or key.label.is_argument}
    device = next(iter(draft.operands.values())).record.device
    for number in range(len(draft.outline.backward)):
        for label, origin in origins.items():
            result = results[label]
            if origin and Cotangent(number, origin) in draft.operands:
                operands[Cotangent(number, label)] = draft.operands[Cotangent(number, origin)]
            elif not origin and DTYPES[result.dtype].eps and result.size:
                blank = Operand.of(Tensor(result.dtype, result.shape, device=device), MemoryStore())
                operands[Cotangent(number, label)] = blank.holding(next(plain_values(blank, number)))
    return Draft(draft.outline, operands)


def _unused_inputs(graph: Graph) -> Collection[int]:
    used = {number for node in graph.nodes for number in values_used(node)}
    return set(range(len(graph.inputs))) - used - {number for value in graph.outputs for number in tensors_in(value)}


def _without_inputs(draft: Draft, constants: Mapping[int, Value]) -> Draft:
    graph = _graph(draft)
    kept = [number for number in range(len(graph.inputs)) if number not in constants]
    values = {**constants, **{old: Ref(new) for new, old in enumerate(kept)}}
    values |= {number: Ref(number - len(constants)) for number, _ in numbered(graph)}
    smaller = Graph(
        tuple(graph.inputs[number] for number in kept),
        tuple(rewired(node, values) for node in graph.nodes),
        tuple(substituted(value, values) for value in graph.outputs),
    )
    return draft.changed(graph=smaller, args=tuple(draft.outline.args[number] for number in kept)).pruned()


def graph_edits(draft: Draft) -> Iterator[Edit]:
    """How it is compiled."""
    call, graph = draft.outline, _graph(draft)
    if is_symbolic(call):
        static = draft.changed(graph=replace(graph, inputs=(Input(),) * len(graph.inputs)))
        numbers = {number: value for number, value in enumerate(call.args) if not isinstance(value, Ref)}
        yield Edit(_without_inputs(static, numbers), "symbolic sizes", "symbolic sizes")
    for name, value in call.compiler.options.items():
        options = {other: each for other, each in call.compiler.options.items() if other != name}
        text = f"the option {name}={value}"
        yield Edit(draft.changed(compiler=replace(call.compiler, options=options)), text, text)
    for field, text in (("grad", "a change of grad mode inside it"), ("autocast", "autocast inside it")):
        if (plain := with_each_node(graph, partial(replace, **{field: None}))) != graph:
            yield Edit(draft.changed(graph=plain), text, text)


def backend_edits(draft: Draft) -> Iterator[Edit]:
    """Only for workers that take the backend from the call."""
    if draft.outline.compiler.backend == INDUCTOR:
        yield Edit(
            draft.changed(compiler=Compiler(_TRACING_ONLY)), f"{INDUCTOR}, since {_TRACING_ONLY} passes", INDUCTOR
        )
