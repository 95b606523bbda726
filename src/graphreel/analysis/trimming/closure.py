"""Everything that some calls depend on: what they need, and the state in which they found it."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from graphreel.analysis.trimming.names import names_for_trim
from graphreel.analysis.trimming.prerequisites import Prerequisites
from graphreel.format.array_types import (
    CallRows,
    GraphIds,
    Hashes,
    Indices,
    Mask,
)
from graphreel.model.address_ranges import as_addresses
from graphreel.model.allocations import Allocations
from graphreel.model.arrays import NEVER, NONE, Timeline, factorize, hash_rows, next_in, take_or
from graphreel.model.nodes import successful_rows
from graphreel.model.nvtx_ranges import NvtxRanges
from graphreel.model.run import Run
from graphreel.model.stream_order import eager_mask, eager_work
from graphreel.spec import OPERATIONS, Effect, Operation
from graphreel.spec.enums import CAPTURE_ERRORS, INSTANTIATE_FLAGS, MEMORY_TYPE, NODE_KIND
from graphreel.spec.frameworks import ASSIGNED

_THREAD_SETTINGS = [each.name for each in OPERATIONS if each.has(Effect.CONFIGURES_THREAD)]
# The life of a node or of physical memory is followed by the rules for graphs and for memory.
_OBJECT_KINDS = "stream", "event", "graph", "executable", "pool", "user_object"


def _manages(operation: Operation, kind: str) -> bool:
    """Whether it destroys, retains or configures an object of this kind, without using it."""
    changes = operation.has(Effect.RETAINS | Effect.CONFIGURES) and kind in operation.fields[:1]
    return operation.destroys == kind or changes


@dataclass(frozen=True)
class _Settings:
    """Calls that each set something, known by a key, which then holds until a later row."""

    rows: CallRows
    keys: Hashes
    until: CallRows

    @classmethod
    def until_next(cls, rows: CallRows, keys: Hashes, replacing: Mask | None = None) -> "_Settings":
        """Each holds until the key's next call, or its next among those that are `replacing`."""
        later = np.arange(len(rows)) if replacing is None else np.flatnonzero(replacing)
        following = Timeline(keys[later], rows[later]).next(keys, rows)
        return cls(rows, keys, take_or(rows[later], following, NEVER))

    def seen_by(self, readers: CallRows, keys: Hashes) -> CallRows:
        if not len(self.rows):
            return self.rows
        stops = np.minimum(self.until.astype(np.int64) + 1, NEVER)
        _, counts = Timeline(keys, readers).index_ranges(self.keys, self.rows + 1, stops)
        return np.compress(counts > 0, self.rows)


class _Closure:
    def __init__(self, run: Run, chosen: Mask) -> None:
        self._run, self._calls, self._chosen = run, run.calls, chosen
        self._allocations, self._prerequisites = (
            run.derived(Allocations),
            run.derived(Prerequisites),
        )
        self._accepted = run.calls["result"] == 0
        self._capture = self._open_captures()
        self._graph_of_call = self._graphs_of_calls()
        calls = run.calls
        rows = np.flatnonzero(calls.where(lambda op: op.verb == "set"))
        self._node_sets = _Settings.until_next(rows, calls["node"][rows], self._accepted[rows])
        self._builds = self._graph_of_call != 0
        self._builds[rows] = False
        self._builds &= ~calls.mask(Effect.LOADS_GRAPH, "destroy_graph")
        self._updates = self._executable_state()
        self._settings = {
            name: _Settings.until_next(rows, calls["thread"][rows])
            for name in _THREAD_SETTINGS
            for rows in [successful_rows(calls, name)]
        }
        rows = successful_rows(calls, "set_kernel_attribute")
        _, keys = factorize(hash_rows(calls["kernel"][rows], calls["kernel_attribute"][rows]))
        self._kernel_settings = _Settings(
            rows, calls["kernel"][rows], _Settings.until_next(rows, keys).until
        )

    def _open_captures(self) -> Indices:
        """For each call, the open capture that lasts longest, or NONE."""
        captures, begun = self._run.captures, np.full(len(self._calls), NONE, np.int32)
        longest = np.flatnonzero(captures.end >= np.maximum.accumulate(captures.end))
        begun[captures.begin[longest]] = longest
        begun = np.maximum.accumulate(begun)
        return np.where(np.arange(len(begun)) <= take_or(captures.end, begun), begun, NONE)

    def _graphs_of_calls(self) -> GraphIds:
        """The outermost graph that each call builds, reads, or invalidates the capture of."""
        run, calls, captures = self._run, self._calls, self._run.captures
        of_nodes = run.nodes.graph[calls["node"]] * (calls["executable"] == 0)
        graphs = np.where(calls["graph"] != 0, calls["graph"], of_nodes)
        affects_capture = np.isin(calls["result"], CAPTURE_ERRORS) | (calls["capture"] != 0)
        rows = np.flatnonzero(affects_capture & (graphs == 0))
        own = Timeline(captures.stream, captures.begin).latest(calls["stream"][rows], rows)
        own = np.where(rows <= take_or(captures.end, own), own, self._capture[rows])
        graphs[rows] = take_or(captures.graph, own, 0)
        roots: GraphIds = run.graphs.root[graphs]
        return roots

    def _executable_state(self) -> _Settings:
        """An accepted whole graph replaces all before it, except which nodes are enabled."""
        run, calls, rows = self._run, self._calls, self._run.executables.updates
        exec_ids, enables = calls["executable"][rows], calls.mask("enable_node")[rows]
        _, keys = factorize(hash_rows(exec_ids, calls["node"][rows], enables))
        same = _Settings.until_next(rows, keys, self._accepted[rows]).until
        whole = take_or(
            run.exec_versions.row, run.exec_versions.next_accepted(exec_ids, rows), NEVER
        )
        return _Settings(rows, exec_ids, np.where(enables, same, np.minimum(same, whole)))

    def _graphs(self, keep: Mask) -> Iterator[CallRows]:
        run, calls = self._run, self._calls
        readers = np.flatnonzero(keep & (self._graph_of_call != 0) & ~calls.mask("destroy_graph"))
        sources = np.flatnonzero(keep & ((calls["source_graph"] | calls["source_node"]) != 0))
        copied = calls["source_graph"][sources] | run.nodes.graph[calls["source_node"][sources]]
        rows = np.append(readers, sources)
        graphs = np.append(self._graph_of_call[readers], run.graphs.root[copied])
        last = np.full(len(run.graphs), NONE)
        np.maximum.at(last, graphs, rows)
        builders = np.flatnonzero(self._builds)
        yield builders[builders <= last[self._graph_of_call[builders]]]
        sets, reads = self._node_sets, ~calls.where(lambda op: op.verb == "set")[rows]
        reads[len(readers) :] = True
        state = _Settings(sets.rows, self._graph_of_call[sets.rows], sets.until)
        yield state.seen_by(rows[reads], graphs[reads])

    def _executables(self, keep: Mask) -> Iterator[CallRows]:
        """An update that is kept only for its effect does not bring along those before it."""
        calls = self._calls
        reads = self._chosen | (keep & calls.mask("launch_graph"))
        rows = np.flatnonzero(reads & (calls["executable"] != 0))
        yield self._updates.seen_by(rows, calls["executable"][rows])

    def _device_launches(self, keep: Mask) -> Iterator[CallRows]:
        """Any kernel can launch a graph that was instantiated for device launch, with no call."""
        calls, executables = self._calls, self._run.executables
        rows = successful_rows(calls, "instantiate")
        rows = rows[calls["instantiate_flags"][rows] & INSTANTIATE_FLAGS["DEVICE_LAUNCH"] != 0]
        if len(rows):
            work = self._run.derived(eager_work)
            work, exec_ids = work[keep[work]], calls["executable"][rows]
            is_live = np.searchsorted(work, rows) < np.searchsorted(
                work, executables.destroyed[exec_ids]
            )
            yield np.flatnonzero(
                np.isin(calls["executable"], exec_ids[is_live]) & ~calls.mask("launch_graph")
            )

    def _memory(self, keep: Mask) -> Iterator[CallRows]:
        run, calls, allocations = self._run, self._calls, self._allocations
        kept = keep[allocations.allocated]
        yield allocations.freed[kept & (allocations.freed != NEVER)]
        yield names_for_trim(run, keep)
        # Which blocks belong to a graph's pool shows only from all that its capture allocated.
        blocks = np.flatnonzero(allocations.is_block & (allocations.capture >= 0))
        yield allocations.allocated[blocks[keep[run.captures.begin[allocations.capture[blocks]]]]]
        if (virtual := calls.mask(Effect.VIRTUAL_MEMORY))[keep].any():
            yield np.flatnonzero(virtual)
        for snapshot in run.trace.definitions.snapshots:
            if (row := calls.row_of(snapshot.call)) is not None and keep[row]:
                addresses = np.array([region.address for region in snapshot.regions], np.int64)
                found = allocations.segment_at(addresses, np.full(len(addresses), row))
                yield allocations.allocated[found[found >= 0]]
        if (kept & allocations.is_from_alloc_node).any():
            yield from self._graph_memory(keep)

    def _graph_memory(self, keep: Mask) -> Iterator[CallRows]:
        """Memory that outlives its launch is made and freed by launches of other graphs."""
        run, calls, allocations = self._run, self._calls, self._allocations
        frees = np.flatnonzero(calls.where(lambda op: op.frees) & self._accepted)
        freed = allocations.at(as_addresses(calls["address"][frees]), frees)
        yield frees[
            take_or(keep[allocations.allocated] & allocations.is_from_alloc_node, freed, False)
        ]
        nodes = run.nodes
        signs = (nodes.kind == NODE_KIND["alloc"]) * 1 - (nodes.kind == NODE_KIND["free"])
        balance = np.bincount(run.graphs.root[nodes.graph], signs, len(run.graphs))
        lasting = (balance != 0) & take_or(keep, run.graphs.created, False)
        yield run.launches.row[lasting[run.executables.graph[run.launches.executable]]]

    def _handles(self, keep: Mask) -> Iterator[CallRows]:
        """What was done to a kept object, short of using it."""
        calls = self._calls
        for kind in _OBJECT_KINDS:
            rows = np.flatnonzero(calls.where(partial(_manages, kind=kind)) & self._accepted)
            yield rows[
                take_or(keep, self._prerequisites.created_at[kind][calls[kind][rows]], False)
            ]

    def _settings_in_force(self, keep: Mask) -> Iterator[CallRows]:
        calls, rows = self._calls, np.flatnonzero(keep)
        yield successful_rows(calls, Effect.CONFIGURES_PROCESS)
        if len(self._run.trace.handles["context"]) > 2:
            yield successful_rows(calls, Effect.CONTEXT_STACK)
        working = rows[calls.where(lambda op: op.replay != "setup")[rows]]
        for name, state in self._settings.items():
            readers = working
            if name == "set_capture_mode":
                readers = working[(self._capture[working] >= 0) & ~calls.mask(name)[working]]
            seen = state.seen_by(readers, calls["thread"][readers])
            if name != "set_capture_mode" or calls["capture_mode"][seen].any():
                yield seen
        yield self._kernel_settings.seen_by(rows, calls["kernel"][rows])

    def _order(self, keep: Mask) -> Iterator[CallRows]:
        """Without the waits that followed it, the kept work would race."""
        run, calls = self._run, self._calls
        work = run.derived(eager_work)
        if len(kept := work[keep[work]]):
            to_host = calls.mask("memcpy") & (calls["destination_type"] != MEMORY_TYPE["DEVICE"])
            waits = calls.mask(Effect.STREAM_EVENTS) | (calls["blocking"] != 0) | to_host
            waits &= run.derived(eager_mask)
            waits |= calls.mask(Effect.HOST_WAITS) & self._accepted
            yield kept[0] + np.flatnonzero(waits[kept[0] :])

    def grow(self) -> Mask:
        keep, added = self._chosen.copy(), np.flatnonzero(self._chosen)
        rules = self._graphs, self._executables, self._device_launches, self._memory, self._handles
        while len(added):
            while len(added):
                before = keep.copy()
                keep[self._prerequisites.of(added)[1]] = True
                added = np.flatnonzero(keep & ~before)
            before, last = keep.copy(), np.flatnonzero(keep)[-1]
            for rule in (*rules, self._settings_in_force, self._order):
                for rows in rule(keep):
                    keep[rows[rows <= last]] = True
            added = np.flatnonzero(keep & ~before)
        return keep


def _drop_repeated_waits(run: Run, keep: Mask, chosen: Mask) -> None:
    """A wait that only repeats the one before it has nothing to wait for."""
    calls, rows = run.calls, np.flatnonzero(keep)
    keys = hash_rows(*(calls[name][rows] for name in ("operation", "stream", "event", "result")))
    again = rows[1:][keys[1:] == keys[:-1]]
    keep[
        again[
            calls.mask(Effect.SYNCHRONIZES_OR_QUERIES)[again]
            & (calls["result"][again] == 0)
            & ~chosen[again]
        ]
    ] = False


def _keep_last_names(run: Run, keep: Mask) -> None:
    """Tensors get their names after a capture, and so maybe after the last kept call."""
    rows, last = names_for_trim(run, keep), np.flatnonzero(keep).max(initial=0)
    rows = rows[(last < rows) & (rows < next_in(run.launches.row, np.array([last]))[0])]
    is_found = run.calls.at("flags", rows) & ASSIGNED == 0
    keep[rows[is_found & run.calls.mask("name_tensor", "describe_capture")[rows]]] = True


def _keep_enclosing_ranges(run: Run, keep: Mask) -> None:
    if len(ranges := run.derived(NvtxRanges)):
        rows = np.flatnonzero(keep)
        stops = np.minimum(ranges.end + 1, NEVER)
        _, own = Timeline(run.calls["thread"][rows], rows).index_ranges(
            ranges.thread, ranges.begin, stops
        )
        anywhere = np.searchsorted(rows, stops) - np.searchsorted(rows, ranges.begin)
        around = np.where(ranges.is_pushed, own, anywhere) > 0
        keep[ranges.begin[around]] = keep[ranges.end[around & (ranges.end != NEVER)]] = True


def closure(run: Run, rows: CallRows) -> CallRows:
    """The rows, and all that a trace of them needs to replay and to mean the same."""
    chosen = np.zeros(len(run.calls), bool)
    chosen[rows] = True
    keep = _Closure(run, chosen).grow()
    _drop_repeated_waits(run, keep, chosen)
    _keep_last_names(run, keep)
    _keep_enclosing_ranges(run, keep)
    return np.flatnonzero(keep)
