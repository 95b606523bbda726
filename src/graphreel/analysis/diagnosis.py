"""Which handle, node or argument made a graph call fail, where the trace can tell."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from math import prod

import numpy as np

from graphreel.analysis import citing
from graphreel.analysis.findings import Evidence, cite
from graphreel.format.calls import Call
from graphreel.model.allocations import Allocations
from graphreel.model.labels import node_label
from graphreel.model.pointers import pointers
from graphreel.model.run import Run
from graphreel.spec.enums import INSTANTIATE_FLAGS, INSTANTIATE_RESULT, NODE_KIND, RESULT
from graphreel.spec.fields import DEFAULT_STREAM
from graphreel.text import size_text

_MOST_THREADS = 1024
_NODES_SHOWN = 4
_DEVICE_LAUNCHABLE = [NODE_KIND[kind] for kind in ("kernel", "memcpy", "memset", "child")]
_MEMORY_KINDS = [NODE_KIND["alloc"], NODE_KIND["free"]]


@dataclass(frozen=True)
class Diagnosis:
    reason: str
    evidence: Sequence[Evidence] = ()
    code: str = "call-failed"


def _cite_nodes(run: Run, nodes: Sequence[int]) -> list[Evidence]:
    return [
        citing.cite_node(run, run.nodes.written[node], node, node_label(run, node, with_graph=True))
        for node in nodes[:_NODES_SHOWN]
        if run.nodes.graph[node]
    ]


def _handles(run: Run, call: Call) -> Iterator[Diagnosis]:
    inputs = call.operation.inputs.split()
    ends = {
        "executable": run.executables.destroyed,
        "graph": run.graphs.destroyed,
        "source_graph": run.graphs.destroyed,
        "node": run.nodes.removed,
    }
    for field in (each for each in ends if each in inputs):
        kind, name = field.removeprefix("source_"), call[field]
        if not name:
            yield Diagnosis(f"its {kind} is null")
        elif (end := ends[field][name]) < call.row:
            evidence = [cite(run.trace, "destroyed", end)]
            yield Diagnosis(f"{run.label(kind, name)} had been destroyed", evidence)
        elif kind == "executable" and run.executables.made[name] < 0:
            yield Diagnosis("no recorded call made its executable")


def _edges(run: Run, call: Call) -> Iterator[Diagnosis]:
    sources, targets = (call.values.get(name, []) for name in ("dependencies", "dependents"))
    for node in (*sources, *targets) if "graph" in call.values else ():
        if not node:
            yield Diagnosis("one of its dependencies is null")
        elif run.nodes.removed[node] < call.row:
            evidence = [cite(run.trace, "destroyed", run.nodes.removed[node])]
            yield Diagnosis(f"{node_label(run, node)} had been destroyed", evidence)
        elif run.nodes.graph[node] != call["graph"]:
            reason = f"a dependency is no node of {run.label('graph', call['graph'])}"
            yield Diagnosis(reason, _cite_nodes(run, [node]))
    if not targets and len(set(sources)) < len(sources):
        yield Diagnosis("it lists a dependency twice")
    for source, target in list(zip(sources, targets, strict=False))[:100]:
        edges, adds = run.edges, call.operation.name == "add_edges"
        alive = (edges.added < call.row) & (call.row < edges.removed)
        if adds == np.any(alive & (edges.source == source) & (edges.target == target)):
            state = "is there already" if adds else "does not exist"
            ends = f"{node_label(run, source)} to {node_label(run, target)}"
            yield Diagnosis(f"the edge from {ends} {state}", _cite_nodes(run, [source, target]))


def _parameters(run: Run, call: Call) -> Iterator[Diagnosis]:
    if call.operation.kind == "kernel":
        grid, block = ([call[f"{what}_{axis}"] for axis in "xyz"] for what in ("grid", "block"))
        if not call["kernel"]:
            yield Diagnosis("its function is no known kernel")
        if not all(grid) or not all(block):
            yield Diagnosis(f"its grid {tuple(grid)} or its block {tuple(block)} is empty")
        if prod(block) > _MOST_THREADS:
            yield Diagnosis(
                f"a block of {prod(block):,} threads is over the limit of {_MOST_THREADS:,}"
            )
        if call["shared_bytes"] > 48 << 10:
            yield Diagnosis(
                f"{size_text(call['shared_bytes'])} of shared memory may be over its limit"
            )
    if call.operation.kind == "memset" and call["element_size"] not in (1, 2, 4):
        yield Diagnosis(f"its element size is {call['element_size']}, and not 1, 2 or 4")
    if call.operation.kind in ("memset", "memcpy", "free"):
        allocations, found = (
            run.derived(Allocations),
            pointers(run, np.array([call.row]), dead=True),
        )
        for side in ("source", "destination"):
            if call.values.get(side) == 0:
                yield Diagnosis(f"its {side} is null")
        for index, allocation in enumerate(found.allocation.tolist()):
            side = citing.place_text(run, found, index)
            if allocation < 0:
                yield Diagnosis(f"its {side}, {found.address[index]:#x}, was not allocated then")
            elif (excess := found.end[index] - allocations.end[allocation]) > 0:
                evidence = [citing.cite_allocation(run, allocation)]
                yield Diagnosis(f"it runs {size_text(excess)} past the end of its {side}", evidence)
            elif call.operation.kind == "free":
                why = (
                    "a free node has it already"
                    if allocations.is_graph[allocation]
                    else "no node allocated it"
                )
                evidence = [citing.cite_allocation(run, allocation)]
                yield Diagnosis(f"it cannot free this memory: {why}", evidence, "graph-memory")


def _captures(run: Run, call: Call) -> Iterator[Diagnosis]:
    name, captures = call.operation.name, run.captures
    if name.startswith("begin_"):
        is_open = (captures.begin < call.row) & (call.row < captures.end)
        for begin in captures.begin[is_open & (captures.stream == call["stream"])][-1:]:
            yield Diagnosis("the stream was capturing already", [cite(run.trace, "began", begin)])
        if run.trace.handles["stream"][call["stream"]] == DEFAULT_STREAM:
            yield Diagnosis("the default stream cannot be captured")
    if name == "end_capture":
        unmatched = call.result == RESULT["STREAM_CAPTURE_UNMATCHED"]
        yield Diagnosis(
            f"the stream {'did not begin the capture' if unmatched else 'was not capturing'}"
        )


def _whole_graphs(run: Run, call: Call) -> Iterator[Diagnosis]:
    instantiates = call.operation.name == "instantiate"
    if not (name := call["graph"] if instantiates else call.values.get("source_graph")):
        return
    graph, label = run.graph(name, call.row), run.label("graph", name)
    if graph.cycle:
        yield Diagnosis(f"{label} has a cycle", _cite_nodes(run, graph.nodes[graph.cycle].tolist()))
    barred = graph.nodes[~np.isin(graph.kinds, _DEVICE_LAUNCHABLE)].tolist()
    if barred and call.values.get("instantiate_flags", 0) & INSTANTIATE_FLAGS["DEVICE_LAUNCH"]:
        reason = "a graph for device launch cannot hold this kind of node"
        yield Diagnosis(reason, _cite_nodes(run, barred))
    if memory := graph.nodes[np.isin(graph.kinds, _MEMORY_KINDS)].tolist():
        executables = run.executables
        alive = (executables.graph == name) & executables.exist(
            np.arange(len(executables)), np.array(call.row)
        )
        evidence = [
            cite(run.trace, "made", row, "its executable") for row in executables.made[alive][:1]
        ]
        if evidence or not instantiates:
            limit = "have only one executable at a time" if instantiates else "not be copied"
            reason = f"{label} has allocation or free nodes, so it can {limit}"
            yield Diagnosis(reason, [*evidence, *_cite_nodes(run, memory[:1])], "graph-memory")
    if instantiates and (call["instantiate_result"] > 1 or run.nodes.graph[call["error_node"]]):
        reason = (
            f"the runtime says {INSTANTIATE_RESULT.name_of(max(call['instantiate_result'], 1))}"
        )
        yield Diagnosis(reason, _cite_nodes(run, [call["error_node"]]))


def diagnose(run: Run, row: int) -> Diagnosis | None:
    call = run.calls.call(row)
    rules = _handles, _edges, _parameters, _captures, _whole_graphs
    return next(chain.from_iterable(rule(run, call) for rule in rules), None)
