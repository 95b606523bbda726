"""Everything that some calls depend on: what they need, and the state in which they found it."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from graphreel.analysis.trimming.prerequisites import Prerequisites
from graphreel.format.array_types import Array
from graphreel.model.address_ranges import as_addresses
from graphreel.model.allocations import Allocations
from graphreel.model.arrays import NEVER, NONE, Timeline, factorize, hash_rows, take_or
from graphreel.model.nodes import successful_rows
from graphreel.model.nvtx_ranges import NvtxRanges
from graphreel.model.run import Run
from graphreel.model.stream_order import eager_mask, eager_work
from graphreel.spec.enums import MEMORY_TYPE, NODE_KIND, RESULT

_CAPTURE_ERRORS = [code for name, code in RESULT.codes.items() if "CAPTURE" in name]
_OF_THE_PROCESS = """initialize create_context destroy_context reset_device set_limit set_pool
    enable_peer disable_peer get_global""".split()
_VIRTUAL_MEMORY = """reserve_addresses free_addresses create_physical retain_physical
    release_physical import_physical map_memory unmap_memory set_access""".split()
_UPKEEP = {
    "stream": ["destroy_stream", "set_stream_attribute"],
    "event": ["destroy_event"],
    "graph": ["destroy_graph"],
    "executable": ["destroy_executable"],
    "pool": ["destroy_pool"],
    "user_object": ["retain_user_object", "release_user_object"],
}
_WAITS = "synchronize_stream synchronize_device synchronize_event query_stream query_event".split()


@dataclass(frozen=True)
class _State:
    """Calls that each set something, known by a key, which then holds until a later row."""

    rows: Array
    keys: Array
    until: Array

    @classmethod
    def until_next(cls, rows: Array, keys: Array, replacing: Array | None = None) -> "_State":
        """Each holds until the key's next call, or its next among those that are `replacing`."""
        later = np.arange(len(rows)) if replacing is None else np.flatnonzero(replacing)
        following = Timeline(keys[later], rows[later]).next(keys, rows)
        return cls(rows, keys, take_or(rows[later], following, NEVER))

    def seen_by(self, readers: Array, keys: Array) -> Array:
        if not len(self.rows):
            return self.rows
        stops = np.minimum(self.until.astype(np.int64) + 1, NEVER)
        _, counts = Timeline(keys, readers).index_ranges(self.keys, self.rows + 1, stops)
        return np.compress(counts > 0, self.rows)


class _Closure:
    def __init__(self, run: Run, chosen: Array) -> None:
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
        self._node_sets = _State.until_next(rows, calls["node"][rows], self._accepted[rows])
        self._builds = self._graph_of_call != 0
        self._builds[rows] = False
        self._builds &= ~calls.mask("instantiate", "update_graph", "destroy_graph")
        self._updates = self._executable_state()
        self._settings = {
            name: _State.until_next(rows, calls["thread"][rows])
            for name in ("set_context", "set_device", "set_capture_mode")
            for rows in [successful_rows(calls, name)]
        }
        rows = successful_rows(calls, "set_kernel_attribute")
        _, keys = factorize(hash_rows(calls["kernel"][rows], calls["kernel_attribute"][rows]))
        self._kernel_settings = _State(
            rows, calls["kernel"][rows], _State.until_next(rows, keys).until
        )

    def _open_captures(self) -> Array:
        """For each call, the open capture that lasts longest, or NONE."""
        captures, begun = self._run.captures, np.full(len(self._calls), NONE, np.int32)
        longest = np.flatnonzero(captures.end >= np.maximum.accumulate(captures.end))
        begun[captures.begin[longest]] = longest
        begun = np.maximum.accumulate(begun)
        return np.where(np.arange(len(begun)) <= take_or(captures.end, begun), begun, NONE)

    def _graphs_of_calls(self) -> Array:
        """The outermost graph that each call builds, reads, or spoils the capture of."""
        run, calls, captures = self._run, self._calls, self._run.captures
        of_nodes = run.nodes.graph[calls["node"]] * (calls["executable"] == 0)
        graphs = np.where(calls["graph"] != 0, calls["graph"], of_nodes)
        spoilt = np.isin(calls["result"], _CAPTURE_ERRORS) | (calls["capture"] != 0)
        rows = np.flatnonzero(spoilt & (graphs == 0))
        own = Timeline(captures.stream, captures.begin).latest(calls["stream"][rows], rows)
        own = np.where(rows <= take_or(captures.end, own), own, self._capture[rows])
        graphs[rows] = take_or(captures.graph, own, 0)
        subjects: Array = run.graphs.root[graphs]
        return subjects

    def _executable_state(self) -> _State:
        """An accepted whole graph replaces all before it, except which nodes are enabled."""
        run, calls, rows = self._run, self._calls, self._run.executables.updates
        names, enables = calls["executable"][rows], calls.mask("enable_node")[rows]
        _, keys = factorize(hash_rows(names, calls["node"][rows], enables))
        same = _State.until_next(rows, keys, self._accepted[rows]).until
        whole = take_or(run.exec_versions.row, run.exec_versions.next_accepted(names, rows), NEVER)
        return _State(rows, names, np.where(enables, same, np.minimum(same, whole)))

    def _graphs(self, keep: Array) -> Iterator[Array]:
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
        sets, looks = self._node_sets, ~calls.where(lambda op: op.verb == "set")[rows]
        looks[len(readers) :] = True
        state = _State(sets.rows, self._graph_of_call[sets.rows], sets.until)
        yield state.seen_by(rows[looks], graphs[looks])

    def _executables(self, keep: Array) -> Iterator[Array]:
        """An update that is kept only for its effect does not bring along those before it."""
        calls = self._calls
        looks = self._chosen | (keep & calls.mask("launch_graph"))
        rows = np.flatnonzero(looks & (calls["executable"] != 0))
        yield self._updates.seen_by(rows, calls["executable"][rows])

    def _memory(self, keep: Array) -> Iterator[Array]:
        run, calls, allocations = self._run, self._calls, self._allocations
        kept = keep[allocations.allocated]
        yield allocations.freed[kept & (allocations.freed != NEVER)]
        # Which blocks belong to a graph's pool shows only from all that its capture allocated.
        blocks = np.flatnonzero(allocations.is_block & (allocations.capture >= 0))
        yield allocations.allocated[blocks[keep[run.captures.begin[allocations.capture[blocks]]]]]
        if (virtual := calls.mask(*_VIRTUAL_MEMORY))[keep].any():
            yield np.flatnonzero(virtual)
        for snapshot in run.trace.definitions.snapshots:
            if (row := calls.row_of(snapshot.call)) is not None and keep[row]:
                addresses = np.array([region.address for region in snapshot.regions], np.int64)
                found = allocations.segment_at(addresses, np.full(len(addresses), row))
                yield allocations.allocated[found[found >= 0]]
        if (kept & allocations.is_from_alloc_node).any():
            yield from self._graph_memory(keep)

    def _graph_memory(self, keep: Array) -> Iterator[Array]:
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

    def _handles(self, keep: Array) -> Iterator[Array]:
        """What was done to a kept object, short of using it."""
        calls = self._calls
        for kind, operations in _UPKEEP.items():
            rows = successful_rows(calls, *operations)
            yield rows[
                take_or(keep, self._prerequisites.created_at[kind][calls[kind][rows]], False)
            ]

    def _settings_in_force(self, keep: Array) -> Iterator[Array]:
        calls, rows = self._calls, np.flatnonzero(keep)
        yield successful_rows(calls, *_OF_THE_PROCESS)
        if len(self._run.trace.handles["context"]) > 2:
            yield successful_rows(calls, "push_context", "pop_context")
        working = rows[calls.where(lambda op: op.replay != "setup")[rows]]
        for name, state in self._settings.items():
            readers = working
            if name == "set_capture_mode":
                readers = working[(self._capture[working] >= 0) & ~calls.mask(name)[working]]
            seen = state.seen_by(readers, calls["thread"][readers])
            if name != "set_capture_mode" or calls["capture_mode"][seen].any():
                yield seen
        yield self._kernel_settings.seen_by(rows, calls["kernel"][rows])

    def _order(self, keep: Array) -> Iterator[Array]:
        """Without the waits that followed it, the kept work would race."""
        run, calls = self._run, self._calls
        work = run.derived(eager_work)
        if len(kept := work[keep[work]]):
            to_host = calls.mask("memcpy") & (calls["destination_type"] != MEMORY_TYPE["DEVICE"])
            waits = calls.mask("record_event", "wait_event") | (calls["blocking"] != 0) | to_host
            waits &= run.derived(eager_mask)
            waits |= calls.mask(*_WAITS, "free", "free_pinned") & self._accepted
            yield kept[0] + np.flatnonzero(waits[kept[0] :])

    def grow(self) -> Array:
        keep, fresh = self._chosen.copy(), np.flatnonzero(self._chosen)
        rules = self._graphs, self._executables, self._memory, self._handles
        while len(fresh):
            while len(fresh):
                before = keep.copy()
                keep[self._prerequisites.of(fresh)[1]] = True
                fresh = np.flatnonzero(keep & ~before)
            before, last = keep.copy(), np.flatnonzero(keep)[-1]
            for rule in (*rules, self._settings_in_force, self._order):
                for rows in rule(keep):
                    keep[rows[rows <= last]] = True
            fresh = np.flatnonzero(keep & ~before)
        return keep


def _without_idle_waits(run: Run, keep: Array, chosen: Array) -> None:
    """A wait that only repeats the one before it has nothing to wait for."""
    calls, rows = run.calls, np.flatnonzero(keep)
    keys = hash_rows(*(calls[name][rows] for name in ("operation", "stream", "event", "result")))
    again = rows[1:][keys[1:] == keys[:-1]]
    keep[again[calls.mask(*_WAITS)[again] & (calls["result"][again] == 0) & ~chosen[again]]] = False


def _with_marks(run: Run, keep: Array) -> None:
    if len(ranges := run.derived(NvtxRanges)):
        rows = np.flatnonzero(keep)
        stops = np.minimum(ranges.end + 1, NEVER)
        _, own = Timeline(run.calls["thread"][rows], rows).index_ranges(
            ranges.thread, ranges.begin, stops
        )
        anywhere = np.searchsorted(rows, stops) - np.searchsorted(rows, ranges.begin)
        around = np.where(ranges.is_pushed, own, anywhere) > 0
        keep[ranges.begin[around]] = keep[ranges.end[around & (ranges.end != NEVER)]] = True


def closure(run: Run, rows: Array) -> Array:
    """The rows, and all that a trace of them needs to replay and to mean the same."""
    chosen = np.zeros(len(run.calls), bool)
    chosen[rows] = True
    keep = _Closure(run, chosen).grow()
    _without_idle_waits(run, keep, chosen)
    _with_marks(run, keep)
    return np.flatnonzero(keep)
