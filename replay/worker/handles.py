"""The runtime's handle for each of a trace's ids."""

import ctypes
from collections import defaultdict
from contextlib import suppress
from functools import partial

import numpy as np

from graphreel.format.trace import Trace
from graphreel.replay.backends.base import Backend, RuntimeCallError, address_of
from graphreel.replay.protocol import UNKNOWN_NODE
from graphreel.replay.worker.caller import CallArguments, Caller, Skip
from graphreel.spec import FIELDS
from graphreel.spec.fields import DEFAULT_STREAM, PER_THREAD_STREAM

_REFERENCE_COUNTED = "user_object", "physical"


class HandleTables:
    """An id is looked up in its own kind's table. It holds None until made, and once destroyed."""

    def __init__(self, trace: Trace, backend: Backend) -> None:
        self.tables: dict[str, list[int | None]] = {
            kind: [0, *[None] * (len(raw) - 1)] for kind, raw in trace.handles.items()
        }
        self.node_ids: dict[int, int] = {}
        self._destroyed = {kind: bytearray(len(raw)) for kind, raw in trace.handles.items()}
        self._nodes_in: defaultdict[int, list[int]] = defaultdict(list)
        self._graphs_in: defaultdict[int, list[int]] = defaultdict(list)
        self._make_uncreated(trace, backend)

    def _make_uncreated(self, trace: Trace, backend: Backend) -> None:
        """Streams and events that no call of the trace creates."""
        calls = trace.calls
        for kind, make in ("stream", backend.new_stream), ("event", backend.new_event):
            is_uncreated = np.zeros(len(trace.handles[kind]), bool)
            is_uncreated[calls[kind][calls["result"] == 0]] = True
            is_uncreated[calls[kind][calls.rows(f"create_{kind}")]] = False
            if kind == "stream":
                for raw, own in (DEFAULT_STREAM, 0), (PER_THREAD_STREAM, PER_THREAD_STREAM):
                    for handle_id in np.flatnonzero(trace.handles[kind] == raw).tolist():
                        self.tables[kind][handle_id], is_uncreated[handle_id] = own, False
            for handle_id in (np.flatnonzero(is_uncreated[1:]) + 1).tolist():
                self.tables[kind][handle_id] = make()

    def missing(self, kind: str, handle_id: int) -> Skip:
        noun = kind.replace("_", " ")
        if self._destroyed[kind][handle_id]:
            return Skip("skipped", f"its {noun} had been destroyed")
        return Skip("dependent", f"its {noun} does not exist in the replay")

    def bind(self, kind: str, handle_id: int, handle: int) -> None:
        if handle_id:
            self.tables[kind][handle_id] = handle or None

    def bind_node(self, handle_id: int, handle: int, graph: int) -> None:
        if handle_id and handle:
            self.tables["node"][handle_id], self.node_ids[handle] = handle, handle_id
            self._nodes_in[graph].append(handle_id)

    def bind_inner(self, handle_id: int, handle: int, node: int) -> None:
        """A graph that lives as long as a node does."""
        self.bind("graph", handle_id, handle)
        self._graphs_in[node].append(handle_id)

    def id_of_node(self, handle: int) -> int:
        handle_id = self.node_ids.get(handle, 0)
        return handle_id if self.tables["node"][handle_id] == handle else UNKNOWN_NODE

    def forget(self, kind: str, handle_id: int, destroyed: bool = True) -> None:
        """A graph takes its nodes with it, and they the graphs inside them."""
        nodes, destroyed_nodes = self.tables["node"], self._destroyed["node"]
        to_forget = [(kind, handle_id)]
        for kind, handle_id in to_forget:
            self.bind(kind, handle_id, 0)
            self._destroyed[kind][handle_id] = destroyed
            members = self._nodes_in.pop(handle_id, []) if kind == "graph" else []
            if kind == "node":
                members = [handle_id]
            for node in members:
                nodes[node], destroyed_nodes[node] = None, destroyed
                if node in self._graphs_in:
                    to_forget.extend(("graph", graph) for graph in self._graphs_in.pop(node))
        nodes[0] = 0


def _look_up_values(caller: Caller, handles: HandleTables) -> None:
    names = {name for name in caller.operation.inputs.split() if not FIELDS[name].is_list}
    caller.handles += [
        (slot, handles.tables[kind], partial(handles.missing, kind))
        for slot in caller.slots(*names)
        if (kind := FIELDS[caller.terms[slot].name].handle)
    ]


def _look_up_list(caller: Caller, handles: HandleTables, name: str) -> None:
    lists, table = caller.calls.lists(name), handles.tables["node"]
    offsets, items = lists.offsets.data, lists.items.data
    lengths = lists.offsets[caller.rows + 1] - lists.offsets[caller.rows]
    buffer = np.zeros(lengths.max(), np.uint64)
    words = buffer.data
    caller.computed[name] = lambda rows: np.where(
        lists.offsets[rows + 1] > lists.offsets[rows], address_of(buffer), 0
    )

    def look_up(values: CallArguments, row: int) -> None:
        start = offsets[row]
        for index in range(start, offsets[row + 1]):
            handle = table[items[index]]
            if handle is None:
                raise handles.missing("node", items[index])
            words[index - start] = handle

    caller.before.append(look_up)


def _bind_output(caller: Caller, handles: HandleTables, name: str, word: int) -> None:
    kind, ids, words = FIELDS[name].handle, caller.calls[name].data, caller.words
    graphs, bind_node = caller.calls["graph"].data, handles.bind_node
    assert kind
    if name == "node":
        caller.after.append(lambda _, row: bind_node(ids[row], words[word], graphs[row]))
    else:
        caller.after.append(lambda _, row: handles.bind(kind, ids[row], words[word]))


def _pair_copies(backend: Backend, original: int, copy: int) -> tuple[dict[int, int], ...]:
    """Each node's and graph's copy, and the node that holds each inner copy."""
    nodes, graphs, parents = {}, {original: copy}, {}
    pairs = [(original, copy)]
    for old_graph, new_graph in pairs:
        for old, new in zip(backend.nodes(old_graph), backend.nodes(new_graph), strict=False):
            nodes[old], parents[new] = new, new_graph
            if inner := backend.child_graph(old):
                graphs[inner] = backend.child_graph(new)
                parents[graphs[inner]] = new
                pairs.append((inner, graphs[inner]))
    return nodes, graphs, parents


def _bind_copies(caller: Caller, handles: HandleTables, backend: Backend) -> None:
    calls, tables = caller.calls, handles.tables

    def ids_of(row: int, kind: str, copies: dict[int, int]) -> dict[int, int]:
        """The id that the recording gave each of the runtime's copies."""
        listed = (calls.value(f"{side}_{kind}s", row) for side in ("original", "copied"))
        pairs = ((tables[kind][old], new) for old, new in zip(*listed, strict=False))
        return {copies[old]: new for old, new in pairs if old in copies}

    def bind_copies(values: CallArguments, row: int) -> None:
        node, source = calls.value("node", row), calls.value("source_graph", row)
        original, outer = tables["graph"][source], tables["graph"][calls.value("graph", row)]
        if calls.value("ownership", row):
            handles.bind_inner(source, original or 0, node)
            return
        with suppress(RuntimeCallError):
            copy = backend.child_graph(tables["node"][node] or 0) if node else outer
            nodes, graphs, parents = _pair_copies(backend, original or 0, copy or 0)
            node_ids, graph_ids = ids_of(row, "node", nodes), ids_of(row, "graph", graphs)
            for handle, own_id in graph_ids.items():
                handles.bind_inner(own_id, handle, node_ids.get(parents.get(handle, 0), node))
            for handle, own_id in node_ids.items():
                handles.bind_node(own_id, handle, graph_ids.get(parents[handle], 0))

    caller.after.append(bind_copies)


def _bind_bodies(caller: Caller, handles: HandleTables, word: int) -> None:
    def bind_bodies(values: CallArguments, row: int) -> None:
        node, count = caller.calls.value("node", row), caller.calls.value("count", row)
        if address := caller.words[word]:
            bodies = (ctypes.c_uint64 * count).from_address(address)
            for graph_id, body in zip(caller.calls.value("bodies", row), bodies, strict=False):
                handles.bind_inner(graph_id, body, node)

    caller.after.append(bind_bodies)


def _add_placeholders(caller: Caller, handles: HandleTables, backend: Backend) -> None:
    """An empty node stands where the runtime refuses one, so that its dependents can be made."""
    calls, tables = caller.calls, handles.tables

    def add_empty(row: int, result: int) -> None:
        if calls["result"][row]:
            return
        graph = calls.value("graph", row)
        before = [tables["node"][each] or 0 for each in calls.value("dependencies", row)]
        listed = (ctypes.c_uint64 * len(before))(*before) if before else 0
        with suppress(RuntimeCallError):
            node = backend.new("GraphAddEmptyNode", tables["graph"][graph], listed, len(before))
            handles.bind_node(calls.value("node", row), node, graph)

    caller.after_failure.append(add_empty)


def add_handle_hooks(caller: Caller, handles: HandleTables, backend: Backend) -> None:
    operation = caller.operation
    _look_up_values(caller, handles)
    for name in "dependencies", "dependents":
        if caller.slots(name):
            _look_up_list(caller, handles, name)
    for name in f"{operation.creates} {operation.finds}".split():
        if (word := caller.word(name)) is not None:
            _bind_output(caller, handles, name, word)
    if (word := caller.word("body_list")) is not None:
        _bind_bodies(caller, handles, word)
    if "copies" in operation.observers.split():
        _bind_copies(caller, handles, backend)
    if operation.verb == "add":
        _add_placeholders(caller, handles, backend)
    # Other objects have references, and are gone only with the last one.
    if (kind := operation.destroys) and kind not in _REFERENCE_COUNTED:
        ids = caller.calls[kind].data
        caller.after.append(lambda _, row: handles.forget(kind, ids[row]))
