"""Which handle, node or argument made a graph call fail, where the trace can tell."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from math import prod

import numpy as np

from graphreel.analysis import evidence_text
from graphreel.analysis.findings import Evidence, cite
from graphreel.format.calls import Call
from graphreel.model.allocations import Allocations
from graphreel.model.labels import node_label
from graphreel.model.pointers import find_pointers
from graphreel.model.run import Run
from graphreel.spec.enums import INSTANTIATE_FLAGS, INSTANTIATE_RESULT, NODE_KIND, RESULT
from graphreel.spec.fields import DEFAULT_STREAM
from graphreel.text import size_text

_MOST_THREADS = 1024
_NODES_SHOWN = 4
_DEVICE_LAUNCHABLE = [NODE_KIND[kind] for kind in ("kernel", "memcpy", "memset", "child")]
_MEMORY_KINDS = [NODE_KIND["alloc"], NODE_KIND["free"]]


@dataclass(frozen=True)
class CallDiagnosis:
    reason: str
    evidence: Sequence[Evidence] = ()
    code: str = "call-failed"


def _cite_nodes(run: Run, nodes: Sequence[int]) -> list[Evidence]:
    return [
        evidence_text.cite_node(
            run, run.nodes.first_param_row[node], node, node_label(run, node, with_graph=True)
        )
        for node in nodes[:_NODES_SHOWN]
        if run.nodes.graph[node]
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
        kind, name = field.removeprefix("source_"), call[field]
        if not name:
            yield CallDiagnosis(f"its {kind} is null")
        elif (end := ends[field][name]) < call.row:
            evidence = [cite(run.trace, "destroyed", end)]
            yield CallDiagnosis(f"{run.label(kind, name)} had been destroyed", evidence)
        elif kind == "executable" and run.executables.instantiated[name] < 0:
            yield CallDiagnosis("no recorded call made its executable")


def _edges(run: Run, call: Call) -> Iterator[CallDiagnosis]:
    sources, targets = (call.values.get(name, []) for name in ("dependencies", "dependents"))
    for node in (*sources, *targets) if "graph" in call.values else ():
        if not node:
            yield CallDiagnosis("one of its dependencies is null")
        elif run.nodes.removed[node] < call.row:
            evidence = [cite(run.trace, "destroyed", run.nodes.removed[node])]
            yield CallDiagnosis(f"{node_label(run, node)} had been destroyed", evidence)
        elif run.nodes.graph[node] != call["graph"]:
            reason = f"a dependency is no node of {run.label('graph', call['graph'])}"
            yield CallDiagnosis(reason, _cite_nodes(run, [node]))
    if not targets and len(set(sources)) < len(sources):
        yield CallDiagnosis("it lists a dependency twice")
    for source, target in list(zip(sources, targets, strict=False))[:100]:
        edges, adds = run.edges, call.operation.name == "add_edges"
        alive = (edges.added < call.row) & (call.row < edges.removed)
        if adds == np.any(alive & (edges.source == source) & (edges.target == target)):
            state = "is there already" if adds else "does not exist"
            ends = f"{node_label(run, source)} to {node_label(run, target)}"
            yield CallDiagnosis(f"the edge from {ends} {state}", _cite_nodes(run, [source, target]))


def _parameters(run: Run, call: Call) -> Iterator[CallDiagnosis]:
    if call.operation.kind == "kernel":
        grid, block = ([call[f"{what}_{axis}"] for axis in "xyz"] for what in ("grid", "block"))
        if not call["kernel"]:
            yield CallDiagnosis("its function is no known kernel")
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
            side = evidence_text.pointer_text(run, found, index)
            if allocation < 0:
                yield CallDiagnosis(
                    f"its {side}, {found.address[index]:#x}, was not allocated then"
                )
            elif (excess := found.end[index] - allocations.end[allocation]) > 0:
                evidence = [evidence_text.cite_allocation(run, allocation)]
                yield CallDiagnosis(
                    f"it runs {size_text(excess)} past the end of its {side}", evidence
                )
            elif call.operation.kind == "free":
                why = (
                    "a free node has it already"
                    if allocations.is_from_alloc_node[allocation]
                    else "no node allocated it"
                )
                evidence = [evidence_text.cite_allocation(run, allocation)]
                yield CallDiagnosis(f"it cannot free this memory: {why}", evidence, "graph-memory")


def _captures(run: Run, call: Call) -> Iterator[CallDiagnosis]:
    name, captures = call.operation.name, run.captures
    if name.startswith("begin_"):
        is_open = (captures.begin < call.row) & (call.row < captures.end)
        for begin in captures.begin[is_open & (captures.stream == call["stream"])][-1:]:
            yield CallDiagnosis(
                "the stream was capturing already", [cite(run.trace, "began", begin)]
            )
        if run.trace.handles["stream"][call["stream"]] == DEFAULT_STREAM:
            yield CallDiagnosis("the default stream cannot be captured")
    if name == "end_capture":
        unmatched = call.result == RESULT["STREAM_CAPTURE_UNMATCHED"]
        yield CallDiagnosis(
            f"the stream {'did not begin the capture' if unmatched else 'was not capturing'}"
        )


def _whole_graphs(run: Run, call: Call) -> Iterator[CallDiagnosis]:
    instantiates = call.operation.name == "instantiate"
    if not (name := call["graph"] if instantiates else call.values.get("source_graph")):
        return
    graph, label = run.graph(name, call.row), run.label("graph", name)
    if graph.cycle:
        yield CallDiagnosis(
            f"{label} has a cycle", _cite_nodes(run, graph.node_ids[graph.cycle].tolist())
        )
    barred = graph.node_ids[~np.isin(graph.kinds, _DEVICE_LAUNCHABLE)].tolist()
    if barred and call.values.get("instantiate_flags", 0) & INSTANTIATE_FLAGS["DEVICE_LAUNCH"]:
        reason = "a graph for device launch cannot hold this kind of node"
        yield CallDiagnosis(reason, _cite_nodes(run, barred))
    if memory := graph.node_ids[np.isin(graph.kinds, _MEMORY_KINDS)].tolist():
        executables = run.executables
        alive = (executables.graph == name) & executables.exist(
            np.arange(len(executables)), np.array(call.row)
        )
        evidence = [
            cite(run.trace, "made", row, "its executable")
            for row in executables.instantiated[alive][:1]
        ]
        if evidence or not instantiates:
            limit = "have only one executable at a time" if instantiates else "not be copied"
            reason = f"{label} has allocation or free nodes, so it can {limit}"
            yield CallDiagnosis(reason, [*evidence, *_cite_nodes(run, memory[:1])], "graph-memory")
    if instantiates and (call["instantiate_result"] > 1 or run.nodes.graph[call["error_node"]]):
        reason = (
            f"the runtime says {INSTANTIATE_RESULT.name_of(max(call['instantiate_result'], 1))}"
        )
        yield CallDiagnosis(reason, _cite_nodes(run, [call["error_node"]]))


def diagnose(run: Run, row: int) -> CallDiagnosis | None:
    call = run.calls.call(row)
    rules = _handles, _edges, _parameters, _captures, _whole_graphs
    return next(chain.from_iterable(rule(run, call) for rule in rules), None)
