"""Which node and parameters each slot of each executable graph had, over which calls."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from graphreel.format.array_types import Array, CallRows, ExecIds, Indices, Mask, NodeIds
from graphreel.format.ragged import offsets_of, spans
from graphreel.model.arrays import (
    NEVER,
    NONE,
    Timeline,
    batch_slices,
    batches_by_size,
    check_node_limit,
    differs_from_previous,
    index_within,
    pack_pair,
    take_or,
)
from graphreel.model.exec_versions import ExecVersions
from graphreel.model.nodes import KIND_OF_OPERATION, successful_rows
from graphreel.spec import CODES
from graphreel.spec.effects import Effect


class _Events(NamedTuple):
    executable: ExecIds
    slot: Indices
    row: CallRows
    node: NodeIds
    """NONE where the slot keeps what it had, as in `param_row` and `enabled`."""
    param_row: CallRows
    enabled: Mask


def _narrow(*columns: ArrayLike) -> _Events:
    return _Events(*(each.astype(np.int32) for each in np.broadcast_arrays(*columns)))


def _node_events(versions: ExecVersions) -> Iterator[_Events]:
    calls, nodes = versions.tables.calls, versions.tables.nodes
    every = versions.executables.accepted
    every_slot = versions.node_update_slots[versions.executables.is_accepted]
    for batch in batch_slices(len(every)):
        rows, slots = every[batch], every_slot[batch]
        operations = calls["operation"][rows]
        switches = operations == CODES["enable_node"]
        fits = KIND_OF_OPERATION[operations] == nodes.kind[calls.at("node", rows)]
        kept = (slots >= 0) & (switches | fits)
        rows, slots, switches = rows[kept], slots[kept], switches[kept]
        enabled = np.where(switches, calls.at("enabled", rows) != 0, NONE)
        param_rows = np.where(switches, NONE, rows)
        yield _narrow(calls.at("executable", rows), slots, rows, NONE, param_rows, enabled)


def _repeated_updates(versions: ExecVersions) -> tuple[Indices, CallRows]:
    """The accepted updates from the graph version that the executable had, and since when."""
    accepted = np.flatnonzero(versions.accepted)
    accepted = accepted[np.argsort(versions.executable[accepted], kind="stable")]
    now, before = accepted[1:], accepted[:-1]
    again = ~versions.is_instantiation[now] & (
        versions.graph_version[now] == versions.graph_version[before]
    )
    again &= versions.is_whole_graph[now] & versions.is_whole_graph[before]
    return now[again], versions.row[before[again]]


def _filled_slots(
    versions: ExecVersions, updates: list[_Events]
) -> Iterator[tuple[Indices, Indices]]:
    """Accepted exec versions, each with a slot that it fills, in batches.

    An update from the same graph version touches only the nodes that were set since, in the graph
    or in the executable.
    """
    tables = versions.tables
    repeats, since = _repeated_updates(versions)
    is_repeat = np.zeros(len(versions), bool)
    is_repeat[repeats] = True
    full = np.flatnonzero(versions.accepted & ~is_repeat)
    sizes = versions.graph_versions.nodes.lengths[versions.instantiated_version[full]]
    check_node_limit(sizes)
    for batch in batches_by_size(sizes):
        yield np.repeat(full[batch], sizes[batch]), index_within(sizes[batch])
    if not len(repeats):
        return
    roots = tables.graphs.root
    rows = successful_rows(tables.calls, Effect.EDITS_ATTRIBUTES)
    rows = np.concatenate([tables.parameters.set_rows, rows])
    set_nodes = tables.calls.at("node", rows)
    edits = Timeline(roots[tables.nodes.graph[set_nodes]], rows)
    first, counts = edits.index_ranges(roots[versions.graph[repeats]], since, versions.row[repeats])
    check_node_limit(counts)
    for batch in batches_by_size(counts):
        editing = np.repeat(repeats[batch], counts[batch])
        slots = versions.slots(editing, set_nodes[edits.order[spans(first[batch], counts[batch])]])
        yield editing[slots >= 0], slots[slots >= 0]
    for each in updates:
        undoing = versions.next_accepted(each.executable, each.row)
        undone = (undoing >= 0) & is_repeat[undoing] & (each.param_row >= 0)
        yield undoing[undone], each.slot[undone]


def _version_events(versions: ExecVersions, which: Indices, slots: Indices) -> _Events:
    lists = versions.graph_versions.nodes
    positions = versions.positions(which, slots)
    if np.any(positions < 0):
        which, slots, positions = (each[positions >= 0] for each in (which, slots, positions))
    nodes, rows = (
        lists.items[lists.offsets[versions.graph_version[which]] + positions],
        versions.row[which],
    )
    param_rows, enabled = (
        versions.tables.parameters.param_rows(nodes, rows),
        np.where(versions.is_instantiation[which], 1, NONE),
    )
    return _narrow(versions.executable[which], slots, rows, nodes, param_rows, enabled)


def _events(versions: ExecVersions) -> dict[str, Array]:
    updates = list(_node_events(versions))
    parts = [
        *(_version_events(versions, *each) for each in _filled_slots(versions, updates)),
        *updates,
    ]
    columns = dict(zip(_Events._fields, zip(*parts, strict=True), strict=True))
    del parts, updates
    return {name: np.concatenate(columns.pop(name)) for name in _Events._fields}


def _fill_forward(values: Array) -> Array:
    """Each NONE replaced by the value before it."""
    if values.min(initial=0) >= 0:
        return values
    sources = np.arange(len(values), dtype=np.int32)
    sources[values < 0] = 0
    return values[np.maximum.accumulate(sources, out=sources)]


class ExecNodeHistory:
    """One entry for each range of calls in which a slot of an executable graph did not change.

    Entries are sorted by executable, slot and start. An accepted update counts as applied and a
    refused one as not, which is what the program asked for. HIP does not always do so.
    """

    def __init__(self, versions: ExecVersions) -> None:
        sizes = take_or(
            versions.graph_versions.nodes.lengths[versions.graph_version], versions.instantiation, 0
        )
        self._first_slot = offsets_of(sizes)
        # Each column is let go once it is sorted, as there can be one entry for every call.
        events = _events(versions)
        keys = self._first_slot[events["executable"]]
        keys += events["slot"]
        keys <<= 32
        keys += events["row"]
        order = np.argsort(keys, kind="stable")
        keys = keys[order]
        if not (once := differs_from_previous(keys)).all():
            order, keys = order[once], keys[once]
        self._keys = keys
        self.executable, self.slot = events.pop("executable")[order], events.pop("slot")[order]
        self.start = events.pop("row")[order]
        """The instantiation, update or enabling that began the range."""
        self.node = _fill_forward(events.pop("node")[order])
        """The slot's node in the latest graph that the executable accepted."""
        self.param_row = _fill_forward(events.pop("param_row")[order])
        """The call that holds the parameters."""
        self.enabled = _fill_forward(events.pop("enabled")[order]) != 0
        del order
        self.is_first = differs_from_previous(self.executable) | differs_from_previous(self.slot)
        """Whether the instantiation began it. If not, the entry before is what it replaced."""
        following = np.roll(np.where(self.is_first, NEVER, self.start), -1)
        self.stop = np.minimum(following, versions.executables.destroyed[self.executable])

    def __len__(self) -> int:
        return len(self.start)

    def at(self, executable: int, row: int) -> Indices:
        """The entry of each of the executable's slots at a row, from its instantiation on."""
        slots = np.arange(*self._first_slot[executable : executable + 2])
        return self.entries(np.asarray(executable), slots - self._first_slot[executable], row)

    def entries(self, executables: ExecIds, slots: Indices, rows: CallRows | int) -> Indices:
        """The entry of each executable's slot at each row, from its instantiation on."""
        keys = pack_pair(self._first_slot[executables] + slots, rows)
        return np.searchsorted(self._keys, keys, "right") - 1
