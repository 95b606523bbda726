"""Which earlier calls a later one, or a later finding, can depend on.

Forgetting the rest keeps the cost of checking a test from growing with the tests before it, and
a recording with --keep from growing at all.
"""

from collections.abc import Iterable
from functools import partial

import numpy as np

from graphreel.analysis.findings import Finding
from graphreel.analysis.trimming.names import names_for_later_calls
from graphreel.format.array_types import (
    Array,
    Bytes,
    CallRows,
    Indices,
    Mask,
)
from graphreel.format.calls import IN_FLIGHT
from graphreel.format.totals import has_failed
from graphreel.model.address_ranges import as_addresses
from graphreel.model.allocations import Allocations
from graphreel.model.arrays import (
    NEVER,
    NONE,
    Timeline,
    factorize,
    find_sorted,
    hash_rows,
    next_rows,
    take_or,
)
from graphreel.model.nodes import successful_rows
from graphreel.model.nvtx_ranges import NvtxRanges
from graphreel.model.run import Run
from graphreel.model.stream_order import StreamOrder
from graphreel.spec import Effect, Operation
from graphreel.spec.enums import NODE_KIND

_STATE_FIELDS = """operation context module kernel kernel_attribute setting device pool stream
    address""".split()
_OBJECT_KINDS = "stream", "event", "user_object", "physical"


def _changes_lifetime(operation: Operation, kind: str) -> bool:
    retains = operation.has(Effect.RETAINS) and kind in operation.inputs.split()
    return kind in operation.created or retains or operation.destroys == kind


def _live(run: Run, reported: CallRows) -> tuple[Mask, Mask]:
    """Masks of the executables that can still be launched, and of the graphs that can be used."""
    calls, graphs, executables, captures = run.calls, run.graphs, run.executables, run.captures
    dead = np.zeros(len(graphs), bool)
    dead[captures.graph[(captures.end != NEVER) & (captures.result != 0)]] = True
    dead[graphs.root[calls["graph"][reported]]] = True
    usable = (executables.instantiated >= 0) & (executables.destroyed == NEVER)
    usable[calls["executable"][reported]] = False
    usable &= ~dead[graphs.root[executables.graph]]
    alive = (graphs.created >= 0) & (graphs.destroyed == NEVER) & (graphs.parent_node == 0)
    return usable, alive & ~dead


def _on_graphs(run: Run, alive: Mask, loaded: Mask) -> Mask:
    """A mask of the calls on the graphs that are alive, that `loaded` rows gave an executable, or
    that either were copied from."""
    calls, graphs, needed = run.calls, run.graphs, alive.copy()
    needed[run.exec_versions.graph[loaded[run.exec_versions.row]]] = True
    count = -1
    while count < (count := int(needed.sum())):
        needed[graphs.root[needed]] = True
        needed |= needed[graphs.root]
        needed[graphs.cloned_from[needed]] = True
    needed[0] = False
    on_graph = needed[calls["graph"]] | needed[run.nodes.graph[calls["node"]]]
    return np.asarray(on_graph & (calls["executable"] == 0))


def _launches(run: Run, usable: Mask) -> Mask:
    """A mask of each executable's last launch, and of the calls that tell when it was done."""
    calls, launches = run.calls, run.launches
    last = launches.timeline.latest(np.flatnonzero(usable), NEVER - 1)
    rows = launches.row[last[last >= 0]]
    kept = np.zeros(len(calls), bool)
    if len(rows):
        done = np.minimum(run.derived(StreamOrder).known_finished(rows), len(calls) - 1)
        edges = np.bincount(rows, minlength=len(calls)) - np.bincount(done, minlength=len(calls))
        kept = (np.cumsum(edges) > 0) & calls.where(lambda op: op.orders) & (calls["graph"] == 0)
        kept[rows] = kept[done[calls["graph"][done] == 0]] = True
        kept[launches.row[~usable[launches.executable]]] = False
    return kept


def _memory(run: Run, building: CallRows) -> CallRows:
    """The rows of the allocations that live, or that lived when a node was given its pointers."""
    memory, captures = run.derived(Allocations), run.captures
    seen = np.searchsorted(building, memory.allocated) < np.searchsorted(building, memory.freed)
    own = np.flatnonzero(((memory.freed == NEVER) | seen) & ~memory.is_from_alloc_node)
    # A block is known to be a graph pool's by the capture that made it.
    pooled = memory.capture[own][memory.capture[own] >= 0]
    destroyed = run.graphs.destroyed[captures.graph[pooled]]
    ends = memory.freed[own], captures.begin[pooled], captures.end[pooled], destroyed
    return np.concatenate([memory.allocated[own], *ends, _mapping(run, own)])


def _mapping(run: Run, kept: Indices) -> CallRows:
    """The rows that reserve the addresses of the `kept` allocations, and give access to them."""
    calls, memory = run.calls, run.derived(Allocations)
    reserves = successful_rows(calls, "reserve_addresses")
    frees, grants = successful_rows(calls, "free_addresses"), successful_rows(calls, "set_access")
    mapped = kept[memory.is_kind("mapped")[kept]]
    _, address_ids = factorize(calls["address"][np.append(reserves, frees)])
    freed = next_rows(address_ids[len(reserves) :], frees, address_ids[: len(reserves)], reserves)
    made = memory.allocated[mapped]
    own = (freed == NEVER) | (np.searchsorted(made, reserves) < np.searchsorted(made, freed))
    granted = memory.segment_at(as_addresses(calls["address"][grants]), grants)
    return np.concatenate([reserves[own], freed[own], grants[np.isin(granted, mapped)]])


def _frees_of_graph_memory(run: Run) -> CallRows:
    memory = run.derived(Allocations)
    frees = np.flatnonzero(run.calls.where(lambda op: op.frees and op.replay == "call"))
    frees = frees[run.calls["node"][frees] == 0]
    return np.compress(
        np.isin(run.calls["address"][frees], memory.address[memory.is_from_alloc_node]), frees
    )


def _capture_modes(run: Run, kept: Mask) -> CallRows:
    """The changes of mode that let the kept captures allocate, which a replay needs."""
    rows, captures = run.calls.rows("set_capture_mode"), run.captures
    own = kept[captures.begin]
    begun = np.searchsorted(captures.begin[own], rows)
    return np.compress(begun > np.searchsorted(np.sort(captures.end[own]), rows), rows)


def _handles(run: Run, kept: Mask) -> CallRows:
    """The rows that make and destroy the other objects that live or are in use."""
    calls, rows = run.calls, []
    for kind in _OBJECT_KINDS:
        own = np.flatnonzero(calls.where(partial(_changes_lifetime, kind=kind)))
        ids, ends = calls[kind], own[calls.where(lambda op: op.destroys)[own]]
        wanted = np.ones(len(run.trace.handles[kind]), bool)
        wanted[ids[ends]] = False
        wanted[ids[kept]] = True
        rows.append(own[wanted[ids[own]]])
    return np.concatenate(rows)


def _last_of_each(rows: CallRows, *keys: Array) -> CallRows:
    return np.sort(rows[::-1][factorize(hash_rows(*keys)[::-1])[0]])


def _settings(run: Run, threads: Mask) -> CallRows:
    """Of the calls that set the process up, the first and the last of each sort.

    `threads` is a mask of those whose own settings matter.
    """
    calls = run.calls
    mask = calls.mask(Effect.CONFIGURES)
    rows = np.flatnonzero(mask & (calls["result"] == 0))
    is_gone = np.isin(calls["stream"][rows], calls["stream"][calls.rows("destroy_stream")])
    rows = rows[~is_gone]
    thread = np.where(threads[calls["thread"][rows]], calls["thread"][rows] + 1, 0)
    keys = hash_rows(thread, _attribute(run, rows), *(calls[name][rows] for name in _STATE_FIELDS))
    return np.append(rows[factorize(keys)[0]], _last_of_each(rows, keys))


def _attribute(run: Run, rows: CallRows) -> Bytes:
    """The low byte of the first attribute's code, which tells them apart."""
    lists = run.calls.lists("attributes")
    starts = lists.offsets[rows]
    return take_or(lists.items, np.where(starts < lists.offsets[rows + 1], starts, NONE), 0)


def _with_prerequisites(run: Run, kept: Mask, threads: Mask) -> CallRows:
    """The kept rows, with the memory, the objects and the settings that go with them."""
    calls, ranges = run.calls, run.derived(NvtxRanges)
    has_pointers = calls.where(lambda op: op.verb and op.name != "launch_graph")
    building = np.flatnonzero(kept & has_pointers & ((calls["graph"] | calls["node"]) != 0))
    rows = np.append(_memory(run, building), ranges.begin[ranges.end == NEVER])
    kept[rows[rows != NEVER]] = True
    kept[names_for_later_calls(run, kept)] = True
    kept |= calls["result"] == IN_FLIGHT
    threads = threads | (np.bincount(calls["thread"][kept], minlength=len(threads)) > 0)
    kept[_settings(run, threads)] = kept[_capture_modes(run, kept)] = True
    kept[_handles(run, kept)] = True
    return np.flatnonzero(kept)


def rows_to_keep(run: Run, reported: Iterable[Finding]) -> CallRows:
    """It drops the graphs of the `reported` findings: later faults would fold into theirs."""
    calls = run.calls
    numbers = np.array([number for finding in reported for number in finding.calls], np.int64)
    usable, alive = _live(run, find_sorted(calls["number"], numbers))
    kept = usable[calls["executable"]]
    kept |= _on_graphs(run, alive, kept)
    kept[run.launches.row] = False
    kept |= _launches(run, usable)
    kept[_frees_of_graph_memory(run)] = True
    return _with_prerequisites(run, kept, np.ones(len(run.trace.definitions.threads), bool))


def _starting_snapshots(run: Run) -> CallRows:
    """Each executable's last launch whose memory was recorded."""
    numbers = np.array([each.call for each in run.trace.definitions.snapshots], np.int64)
    rows = find_sorted(run.calls["number"], numbers)
    return _last_of_each(rows, run.calls["executable"][rows])


def _allocating_launches(run: Run) -> CallRows:
    """The last launches of graphs that left memory allocated, if nothing has freed it since."""
    calls, launches = run.calls, run.launches
    if not run.derived(Allocations).is_from_alloc_node.any():
        return np.zeros(0, np.int64)
    exec_nodes = run.exec_nodes
    last = take_or(launches.row, launches.timeline.latest(exec_nodes.executable, NEVER - 1))
    addresses, kinds = calls["address"][exec_nodes.param_row], run.nodes.kind[exec_nodes.node]
    allocs, frees = (kinds == NODE_KIND[kind] for kind in ("alloc", "free"))
    eager = _frees_of_graph_memory(run)
    _, address_ids = factorize(np.append(addresses, calls["address"][eager]))
    freed = np.full(len(address_ids), NONE)
    np.maximum.at(freed, address_ids, np.append(np.where(frees, last, NONE), eager))
    return np.compress(allocs & (last > freed[address_ids[: len(last)]]), last)


def _updates_in_force(run: Run, launches: CallRows) -> CallRows:
    """The updates that shape each executable as it is now, or as it was at one of `launches`."""
    calls = run.calls
    rows = np.sort(np.append(run.executables.updates, calls.rows("upload_graph")))
    ids, accepted = calls["executable"][rows], calls["result"][rows] == 0
    interval = hash_rows(ids, Timeline(calls["executable"][launches], launches).next(ids, rows))
    _, interval = factorize(interval)
    whole = np.flatnonzero(calls.mask("update_graph")[rows] & accepted)
    is_replaced = Timeline(interval[whole], rows[whole]).next(interval, rows) >= 0
    own = ~is_replaced | calls.mask("enable_node")[rows]
    keys = interval, accepted, calls["operation"][rows], calls["node"][rows]
    return _last_of_each(rows[own], *(key[own] for key in keys))


def _drop_replaced_settings(run: Run, kept: Mask) -> None:
    """A node's parameters matter as they are now, and as they were when its graph was read."""
    calls = run.calls
    reads = calls.mask(Effect.LOADS_GRAPH, "copy_node_attributes")
    readers = np.flatnonzero(kept & (reads | (calls["source_graph"] != 0)))
    sets = calls.where(lambda op: op.verb == "set" or op.name == "set_node_attribute")
    rows = np.flatnonzero(kept & sets & (calls["source_graph"] == 0))
    kept[rows] = False
    rows = rows[calls["result"][rows] == 0]
    keys = calls["node"][rows], calls["operation"][rows], _attribute(run, rows)
    kept[_last_of_each(rows, np.searchsorted(readers, rows), *keys)] = True


def _thread_and_event_state(run: Run, threads: Mask) -> CallRows:
    """Each thread's capture mode, and the last record of each event that a capture has used."""
    calls = run.calls
    modes, records = (
        successful_rows(calls, "set_capture_mode"),
        successful_rows(calls, "record_event"),
    )
    modes = modes[threads[calls["thread"][modes]]]
    is_captured = calls["graph"][records] != 0
    records = records[np.isin(calls["event"][records], calls["event"][records[is_captured]])]
    records = _last_of_each(records, calls["event"][records])
    is_gone = np.isin(calls["event"][records], calls["event"][calls.rows("destroy_event")])
    records = records[~is_gone & (calls["graph"][records] == 0)]
    return np.append(_last_of_each(modes, calls["thread"][modes]), records)


def _failures_in_open_captures(run: Run) -> CallRows:
    """One of them may be why the capture will fail."""
    calls, captures = run.calls, run.captures
    rows = np.flatnonzero(has_failed(calls["result"]))
    rows = rows[rows > captures.begin[captures.end == NEVER].min(initial=NEVER)]
    first, _ = factorize(hash_rows(calls["operation"][rows], calls["result"][rows]))
    return np.asarray(rows[first])


def rows_of_live_objects(run: Run, threads: Mask) -> CallRows:
    """The calls that made what is alive after the last one, as it is then. They do not grow in
    number with the run's length. `threads` is a mask of those that have not ended."""
    calls = run.calls
    usable, alive = _live(run, np.zeros(0, np.int64))
    launches = np.union1d(_starting_snapshots(run), _allocating_launches(run))
    kept = calls.mask("instantiate")
    kept[launches] = kept[_updates_in_force(run, launches)] = True
    kept &= usable[calls["executable"]]
    kept |= _on_graphs(run, alive, kept)
    _drop_replaced_settings(run, kept)
    kept[_thread_and_event_state(run, threads)] = kept[_failures_in_open_captures(run)] = True
    return _with_prerequisites(run, kept, threads)
