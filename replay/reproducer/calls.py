"""A trace's calls as the body of a program, with those that it cannot make named."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache
from itertools import groupby

import numpy as np

from graphreel.format.calls import IN_FLIGHT, NOT_REPLAYED, Call
from graphreel.format.trace import Trace
from graphreel.model.labels import location_label
from graphreel.model.run import Run
from graphreel.replay.protocol import SkipReason
from graphreel.replay.reproducer.kernels import KernelDeclarations
from graphreel.replay.reproducer.spelling import comment
from graphreel.replay.reproducer.statement import ProgramScope, Statement
from graphreel.replay.reproducer.variables import HandleVariables, LeftOutError, MemoryVariables
from graphreel.replay.worker.exclusions import calls_never_made
from graphreel.replay.worker.function_choice import choose_bindings, unsupported_texts
from graphreel.replay.worker.lowering import Lowering
from graphreel.spec import OPERATIONS, Vendor
from graphreel.spec.effects import Effect
from graphreel.spec.notation import Binding
from graphreel.spec.releases import ReleaseRules, newest_rules

# CUDA 12.4's or HIP 6's header lacks these, and CUDA 13's has retired what came before a `_v2`.
_TOO_NEW = {"cuGraphAddNode_v3", "cuGraphNodeSetParams_v2", "cuCtxSynchronize_v2"}
_TOO_NEW |= {"hipDrvLaunchKernelEx"}
_RETIRED = {"cuGraphInstantiate_v2"}
# HIP 6.3's header lacks these, and has nothing in their place.
_OF_NEWER_HIP = re.compile(
    r"hip(\w*BatchMemOp\w*|DrvGraph(AddMemFreeNode|\w*NodeSetParams)|EventRecordWithFlags"
    r"|Graph(Exec)?NodeSetParams|MemsetD2D\w+|StreamSetAttribute)(_spt)?"
)
_SHARED_LIMITS: dict[Vendor, int] = {"cuda": 227 << 10, "hip": 64 << 10}


@dataclass(frozen=True)
class _Device:
    rules: ReleaseRules
    shared_limit: int
    ordinal: int = 0


@cache
def declared_symbols(vendor: Vendor) -> frozenset[str]:
    """Where one function does for old and new headers alike, only that one."""
    bindings = [each for op in OPERATIONS for each in op.bindings[vendor] if each.replays]
    symbols = {each.symbol for each in bindings} - _TOO_NEW
    twins = {each.symbol for each in bindings if each.per_thread}
    return frozenset(each for each in symbols - twins - _RETIRED if f"{each}_v2" not in symbols)


@dataclass
class Block:
    """The lines of one call."""

    thread: int
    lines: list[str]


@dataclass
class Body:
    scope: ProgramScope
    blocks: list[Block] = field(default_factory=list)
    made: int = 0
    left_out: Counter[str] = field(default_factory=Counter)
    changed: Counter[str] = field(default_factory=Counter)
    """By reason, how many calls are made, but not as recorded."""
    labels: list[str] = field(default_factory=list)


def _plan(trace: Trace, vendor: Vendor) -> dict[int, Binding | str]:
    """For each row that is no set-up, its function, or why it has none."""
    calls, plan, rules = trace.calls, dict[int, Binding | str](), newest_rules(vendor)
    for code in np.unique(calls["operation"]).tolist():
        if (operation := OPERATIONS[code]).replay == "call":
            rows = np.flatnonzero(calls["operation"] == code)
            declared = declared_symbols(vendor).__contains__
            chosen, blocked = choose_bindings(trace, operation, rows, rules, declared)
            for binding, own in chosen.items():
                plan |= dict.fromkeys(own.tolist(), binding)
            for name, own in blocked.items():
                for text, some in unsupported_texts(calls, operation, name, own):
                    plan |= dict.fromkeys(some.tolist(), f"{rules.name} has no {text}")
    unmade = "the replay that this trace holds did not make it", calls["result"] == NOT_REPLAYED
    for why, mask in [*calls_never_made(trace), unmade]:
        rows = np.flatnonzero(mask & calls.where(lambda op: op.replay != "setup"))
        plan |= dict.fromkeys(rows.tolist(), why)
    return plan


def _copies(scope: ProgramScope, call: Call) -> Iterator[str]:
    """Variables for those of the copied graphs and nodes that are used."""
    run, handles = scope.run, scope.handles

    def declare_graph(graph: int) -> Iterator[str]:
        if not handles.has("graph", graph) and (parent := int(run.graphs.parent_node[graph])):
            yield from declare_node(parent)
            if handles.has("node", parent):
                parent_node = handles.use("node", parent)
                yield f"{handles.make('graph', graph)} = child_graph({parent_node});"

    def declare_node(node: int) -> Iterator[str]:
        origin, graph = int(run.nodes.cloned_from[node]), int(run.nodes.graph[node])
        if handles.has("node", node) or not handles.has("node", origin):
            return
        yield from declare_graph(graph)
        if handles.has("graph", graph) and handles.has("graph", int(run.nodes.graph[origin])):
            found = f"{handles.use('node', origin)}, graph{run.nodes.graph[origin]}, graph{graph}"
            yield f"{handles.make('node', node)} = copy_of({found});"

    for graph in call["copied_graphs"]:
        if handles.wanted_graphs[graph]:
            yield from declare_graph(graph)
    for node in call["copied_nodes"]:
        if handles.wanted_nodes[node]:
            yield from declare_node(node)


def _observed(scope: ProgramScope, call: Call) -> Iterator[str]:
    """Variables for what the call made and did not return."""
    run, handles, observers = scope.run, scope.handles, call.operation.observers.split()
    if "copies" in observers:
        yield from _copies(scope, call)
    if (
        call.operation.has(Effect.BEGINS_CAPTURE)
        and "graph" in call.operation.created
        and call["graph"]
    ):
        graph, capture = (
            handles.make("graph", call["graph"]),
            run.captures.of_rows(np.array([call.row])),
        )
        during = slice(call.row + 1, run.captures.end[capture[0]])
        if np.any((run.calls["graph"][during] == call["graph"]) & handles.reads_graph[during]):
            yield f"{graph} = capture_of({handles.use('stream', call['stream'])}).graph;"
    if "captured_node" in observers and handles.wanted_nodes[call["node"]]:
        stream = handles.use("stream", call["stream"])
        yield f"{handles.make('node', call['node'])} = capture_of({stream}).last;"


def _lines(scope: ProgramScope, call: Call, binding: Binding) -> list[str]:
    if "capture" in call.operation.observed and call["graph"]:
        # Work that was captured must not run instead.
        scope.handles.use("graph", call["graph"])
    if call.operation.has(Effect.ENDS_CAPTURE) and not call.result and not call["graph"]:
        # The end of a capture into an existing graph does not name it.
        captures = scope.run.captures
        for graph in captures.graph[captures.end == call.row].tolist():
            scope.handles.use("graph", graph)
    statement = Statement(scope, call, binding)
    text = "\n".join([*statement.lines, *(() if call.result else _observed(scope, call))])
    lines = text.split("\n")
    return ["{", *(f"  {line}" for line in lines), "}"] if statement.has_variables else lines


def _only_on_newer_hip(lines: list[str], call: Call, symbol: str) -> list[str]:
    instead = f'puts("call {call.number} is left out: {symbol} needs HIP 7"), differences++;'
    return ["#if HIP_VERSION_MAJOR >= 7", *lines, "#else", instead, "#endif"]


def write_body(trace: Trace, vendor: Vendor) -> Body:
    is_ported = vendor != trace.header.vendor
    device = _Device(newest_rules(vendor), _SHARED_LIMITS[vendor] if is_ported else 1 << 31)
    # A port to HIP is most often run on the soft GPU.
    lowering = Lowering(trace, device, has_real_code=False, is_soft=is_ported and vendor == "hip")
    trace, run = lowering.trace, Run(lowering.trace)
    body = Body(
        ProgramScope(
            run,
            vendor,
            HandleVariables(run, vendor),
            MemoryVariables(),
            KernelDeclarations(trace, vendor),
        )
    )
    changes: dict[int, list[str]] = {}
    for note in lowering.notes:
        if isinstance(note, SkipReason):
            for row in note.rows.tolist():
                changes.setdefault(row, []).append(note.text)
        else:
            body.labels.append(note.text)
    plan, last_location = _plan(trace, vendor), ""
    for row in sorted(plan):
        call, binding = trace.calls.call(row), plan[row]
        remarks = [f"changed: {text}" for text in changes.get(row, [])]
        if call.result == IN_FLIGHT:
            remarks.append("in the recording, this call never returned")
        try:
            if isinstance(binding, str):
                raise LeftOutError(binding)
            lines = _lines(body.scope, call, binding)
            if is_ported and _OF_NEWER_HIP.fullmatch(binding.symbol):
                lines = _only_on_newer_hip(lines, call, binding.symbol)
                body.left_out[f"{binding.symbol}, unless it is built with HIP 7"] += 1
        except LeftOutError as error:
            why = changes.get(row, [str(error)])[0]
            symbol = trace.definitions.symbols[call.symbol]
            lines, remarks = [], [f"call {call.number}, {symbol}, is left out: {why}"]
            body.left_out[why] += 1
        else:
            body.made += 1
            body.changed.update(changes.get(row, []))
        frame = trace.source(row)
        location = frame and f"{location_label(trace, row)}  {frame.text.strip()[:100]}"
        if location and location != last_location:
            remarks, last_location = [location, *remarks], location
        body.blocks.append(Block(call.thread, [*map(comment, remarks), *lines]))
    return body


def by_thread(blocks: list[Block], most: int) -> Iterator[tuple[int, list[str]]]:
    """Stretches of one thread's calls, each of at most `most`."""
    for thread, group in groupby(blocks, lambda block: block.thread):
        own = list(group)
        for start in range(0, len(own), most):
            yield thread, [line for block in own[start : start + most] for line in block.lines]
