"""Which handle, node or argument made a graph call fail, where the trace can tell."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from math import prod

import numpy as np

from graphreel.analysis.evidence_text import cite_allocation, cite_node, pointer_text
from graphreel.analysis.findings import Evidence, cite
from graphreel.format.calls import Call
from graphreel.model.allocations import Allocations
from graphreel.model.arrays import distinct, find_sorted, pack_pair
from graphreel.model.graph import Graph
from graphreel.model.labels import handle_label, node_label
from graphreel.model.nodes import successful_rows
from graphreel.model.pointers import find_pointers
from graphreel.model.run import Run
from graphreel.spec.effects import Effect
from graphreel.spec.enums import INSTANTIATE_FLAGS, INSTANTIATE_RESULT, NODE_KIND, RESULT
from graphreel.spec.fields import DEFAULT_STREAM
from graphreel.text import counted, size_text

_MOST_THREADS = 1024
_NODES_SHOWN = 4
# As cuda.h lists them, for cuGraphInstantiate and CUDA_CONDITIONAL_NODE_PARAMS.
_FOR_DEVICE_LAUNCH = "kernel", "memcpy", "memset", "child"
_IN_CONDITIONAL = *_FOR_DEVICE_LAUNCH, "empty", "conditional"
_NODE_NOUNS = {"alloc": "allocation", "wait_event": "event wait", "record_event": "event record"}
_MEMORY_NODE_KINDS = [NODE_KIND["alloc"], NODE_KIND["free"]]


@dataclass(frozen=True)
class CallDiagnosis:
    reason: str
    evidence: Sequence[Evidence] = ()
    code: str = "call-failed"
    advice: str = ""
    is_cause: bool = False
    """Whether the evidence shows the line to change, so that it goes first."""


def _cite_nodes(run: Run, nodes: Sequence[int]) -> list[Evidence]:
    known = [node for node in nodes if run.nodes.graph[node]]
    labels = [node_label(run, node, with_graph=True) for node in known[:_NODES_SHOWN]]
    if len(known) > len(labels):
        labels[-1] += f", and {counted(len(known) - len(labels), 'more node')}"
    return [
        cite_node(run, run.nodes.first_param_row[node], node, label)
        for node, label in zip(known, labels, strict=False)
    ]


def _handles(run: Run, call: Call) -> Iterator[CallDiagnosis]:
    inputs = call.operation.inputs.split()
    ends = {
        "executable": run.executables.destroyed,
        "graph": run.graphs.destroyed,
        "source_graph": run.graphs.destroyed,
        "node": run.nodes.removed,
    }
    for field in (each for each in ends if each in inputs):
        kind, handle = field.removeprefix("source_"), call[field]
        if not handle:
            yield CallDiagnosis(f"its {kind} is null")
        elif (end := ends[field][handle]) < call.row:
            evidence = [cite(run.trace, "destroyed", end)]
            is_node = kind == "node"
            label = node_label(run, handle) if is_node else handle_label(run.trace, kind, handle)
            yield CallDiagnosis(f"{label} had been destroyed", evidence)
        elif kind == "executable" and run.executables.instantiated[handle] < 0:
            yield CallDiagnosis("no recorded call instantiated its executable")


def _edges(run: Run, call: Call) -> Iterator[CallDiagnosis]:
    sources, targets = (call.values.get(name, []) for name in ("dependencies", "dependents"))
    for node in (*sources, *targets) if "graph" in call.values else ():
        if not node:
            yield CallDiagnosis("one of its dependencies is null")
        elif run.nodes.removed[node] < call.row:
            evidence = [cite(run.trace, "destroyed", run.nodes.removed[node])]
            yield CallDiagnosis(f"{node_label(run, node)} had been destroyed", evidence)
        elif run.nodes.graph[node] != call["graph"]:
            reason = (
                f"a dependency is not a node of {handle_label(run.trace, 'graph', call['graph'])}"
            )
            yield CallDiagnosis(reason, _cite_nodes(run, [node]))
    if not targets and len(set(sources)) < len(sources):
        yield CallDiagnosis("it lists a dependency twice")
    if not targets:
        return
    edges, adds = run.edges, call.operation.name == "add_edges"
    alive = (edges.added < call.row) & (call.row < edges.removed)
    existing = distinct(pack_pair(edges.source[alive], edges.target[alive]))
    for source, target in zip(sources, targets, strict=False):
        if adds == (find_sorted(existing, pack_pair(source, target)) >= 0):
            state = "exists already" if adds else "does not exist"
            ends = f"{node_label(run, source)} to {node_label(run, target)}"
            yield CallDiagnosis(f"the edge from {ends} {state}", _cite_nodes(run, [source, target]))


def _parameters(run: Run, call: Call) -> Iterator[CallDiagnosis]:
    if call.operation.kind == "kernel":
        grid, block = ([call[f"{what}_{axis}"] for axis in "xyz"] for what in ("grid", "block"))
        if not call["kernel"]:
            yield CallDiagnosis("its function is not a known kernel")
        if not all(grid) or not all(block):
            yield CallDiagnosis(f"its grid {tuple(grid)} or its block {tuple(block)} is empty")
        if prod(block) > _MOST_THREADS:
            yield CallDiagnosis(
                f"a block of {prod(block):,} threads is over the limit of {_MOST_THREADS:,}"
            )
        if call["shared_bytes"] > 48 << 10:
            yield CallDiagnosis(
                f"{size_text(call['shared_bytes'])} of shared memory may be over its limit"
            )
    if call.operation.kind == "memset" and call["element_size"] not in (1, 2, 4):
        yield CallDiagnosis(f"its element size is {call['element_size']}, and not 1, 2 or 4")
    if call.operation.kind in ("memset", "memcpy", "free"):
        allocations, found = (
            run.derived(Allocations),
            find_pointers(run, np.array([call.row]), dead=True),
        )
        for side in ("source", "destination"):
            if call.values.get(side) == 0:
                yield CallDiagnosis(f"its {side} is null")
        for index, allocation in enumerate(found.allocation.tolist()):
            side = pointer_text(run, found, index)
            if allocation < 0:
                yield CallDiagnosis(
                    f"its {side}, {found.address[index]:#x}, was not allocated then"
                )
            elif (excess := found.end[index] - allocations.end[allocation]) > 0:
                evidence = [cite_allocation(run, allocation)]
                yield CallDiagnosis(
                    f"it runs {size_text(excess)} past the end of its {side}", evidence
                )
            elif call.operation.kind == "free":
                why = (
                    "another free node frees it already"
                    if allocations.is_from_alloc_node[allocation]
                    else "no node allocated it"
                )
                evidence = [cite_allocation(run, allocation)]
                yield CallDiagnosis(f"it cannot free this memory: {why}", evidence, "graph-memory")


def _captures(run: Run, call: Call) -> Iterator[CallDiagnosis]:
    captures = run.captures
    if call.operation.has(Effect.BEGINS_CAPTURE):
        is_open = (captures.begin < call.row) & (call.row < captures.end)
        for begin in captures.begin[is_open & (captures.stream == call["stream"])][-1:]:
            yield CallDiagnosis(
                "the stream was already capturing", [cite(run.trace, "began", begin)]
            )
        if run.trace.handles["stream"][call["stream"]] == DEFAULT_STREAM:
            yield CallDiagnosis("the default stream cannot be captured")
    if call.operation.has(Effect.ENDS_CAPTURE):
        unmatched = call.result == RESULT["STREAM_CAPTURE_UNMATCHED"]
        yield CallDiagnosis(
            f"the stream {'did not begin the capture' if unmatched else 'was not capturing'}"
        )


def _nodes_not_of(graphs: Iterable[Graph], kinds: Sequence[str]) -> list[int]:
    """The nodes of other kinds, in these graphs and in all graphs inside them."""
    codes = [NODE_KIND[kind] for kind in kinds]
    parts = (part for graph in graphs for part in graph.walk())
    return [node for part in parts for node in part.node_ids[~np.isin(part.kinds, codes)].tolist()]


def _forbidden_node(run: Run, nodes: list[int], where: str, kinds: Sequence[str]) -> CallDiagnosis:
    kind = NODE_KIND.name_of(int(run.nodes.kind[nodes[0]]))
    noun = _NODE_NOUNS.get(kind, kind.replace("_", " "))
    return CallDiagnosis(
        f"{where} cannot contain {noun} nodes",
        _cite_nodes(run, nodes),
        advice=f"move this node out of it; it allows only these kinds of node: {', '.join(kinds)}",
        is_cause=True,
    )


def _instantiation(run: Run, call: Call) -> Iterator[CallDiagnosis]:
    if call.operation.name != "instantiate" or not call["graph"]:
        return
    graph, label = (
        run.graph(call["graph"], call.row),
        handle_label(run.trace, "graph", call["graph"]),
    )
    parts = list(graph.walk())
    for part in (each for each in parts if each.cycle):
        cycle = _cite_nodes(run, part.node_ids[part.cycle].tolist())
        yield CallDiagnosis(f"{handle_label(run.trace, 'graph', part.id)} has a cycle", cycle)
    bodies = (
        body
        for part in parts
        for position, own in part.bodies.items()
        for body in own
        if part.kind(position) == "conditional"
    )
    if nodes := _nodes_not_of(bodies, _IN_CONDITIONAL):
        yield _forbidden_node(run, nodes, "the body of a conditional node", _IN_CONDITIONAL)
    for_device = call["instantiate_flags"] & INSTANTIATE_FLAGS["DEVICE_LAUNCH"]
    if for_device and (nodes := _nodes_not_of([graph], _FOR_DEVICE_LAUNCH)):
        yield _forbidden_node(run, nodes, "a graph for device launch", _FOR_DEVICE_LAUNCH)
    yield from _unused_conditions(run, parts, call.row)
    executables = run.executables
    alive = executables.exist(np.arange(len(executables)), np.array(call.row))
    earlier = executables.instantiated[alive & (executables.graph == graph.id)]
    conditional = graph.node_ids[graph.kinds == NODE_KIND["conditional"]].tolist()
    for row in earlier[:1].tolist():
        first = cite(run.trace, "instantiated", row, "its first executable")
        limit = "so it can have only one executable at a time"
        if nodes := _memory_nodes(graph):
            reason = f"{label} has allocation or free nodes, {limit}"
            yield CallDiagnosis(reason, [first, *_cite_nodes(run, nodes[:1])], "graph-memory")
        if conditional:
            reason = f"{label} has a conditional node, {limit}"
            yield CallDiagnosis(reason, [first, *_cite_nodes(run, conditional[:1])])
    if call["instantiate_result"] > 1 or run.nodes.graph[call["error_node"]]:
        result = INSTANTIATE_RESULT.name_of(max(call["instantiate_result"], 1))
        yield CallDiagnosis(f"the runtime says {result}", _cite_nodes(run, [call["error_node"]]))


def _unused_conditions(run: Run, parts: list[Graph], row: int) -> Iterator[CallDiagnosis]:
    created = successful_rows(run.calls, "create_condition")
    own = np.isin(run.calls.at("graph", created), [part.id for part in parts]) & (created < row)
    used = np.concatenate([part.values("condition") for part in parts])
    for unused in created[own & ~np.isin(run.calls.at("condition", created), used)].tolist():
        yield CallDiagnosis(
            "the graph has a conditional handle that no conditional node uses",
            [cite(run.trace, "created", unused, "the handle")],
            advice="add a conditional node with this handle, or do not create it",
            is_cause=True,
        )


def _memory_nodes(graph: Graph) -> list[int]:
    nodes: list[int] = graph.node_ids[np.isin(graph.kinds, _MEMORY_NODE_KINDS)].tolist()
    return nodes


def _graph_copy(run: Run, call: Call) -> Iterator[CallDiagnosis]:
    if graph_id := call.values.get("source_graph"):
        graph, label = run.graph(graph_id, call.row), handle_label(run.trace, "graph", graph_id)
        if nodes := _memory_nodes(graph):
            reason = f"{label} has allocation or free nodes, so it cannot be copied"
            yield CallDiagnosis(reason, _cite_nodes(run, nodes[:1]), "graph-memory")
        if nodes := graph.node_ids[graph.kinds == NODE_KIND["conditional"]].tolist():
            reason = f"{label} has a conditional node, so it cannot be copied"
            yield CallDiagnosis(reason, _cite_nodes(run, nodes[:1]))


def diagnose(run: Run, row: int) -> CallDiagnosis | None:
    call = run.calls.call(row)
    rules = _handles, _edges, _parameters, _captures, _instantiation, _graph_copy
    return next(chain.from_iterable(rule(run, call) for rule in rules), None)
