"""What each executable graph held, node by node, over which calls."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from graphreel.format.array_types import Array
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
from graphreel.model.nodes import KIND_OF_OPERATION, successful_rows
from graphreel.spec import CODES

if TYPE_CHECKING:
    from graphreel.model.run import Run


class _Events(NamedTuple):
    executable: Array
    slot: Array
    row: Array
    node: Array
    """NONE where the slot keeps what it had, as in `holder` and `enabled`."""
    holder: Array
    enabled: Array


def _narrow(*columns: ArrayLike) -> _Events:
    return _Events(*(each.astype(np.int32) for each in np.broadcast_arrays(*columns)))


def _node_events(run: "Run") -> Iterator[_Events]:
    calls, every = run.calls, run.executables.accepted
    every_slot = run.exec_versions.node_update_slots[run.executables.is_accepted]
    for batch in batch_slices(len(every)):
        rows, slots = every[batch], every_slot[batch]
        operations = calls["operation"][rows]
        switches = operations == CODES["enable_node"]
        fits = KIND_OF_OPERATION[operations] == run.nodes.kind[calls.at("node", rows)]
        kept = (slots >= 0) & (switches | fits)
        rows, slots, switches = rows[kept], slots[kept], switches[kept]
        enabled = np.where(switches, calls.at("enabled", rows) != 0, NONE)
        holders = np.where(switches, NONE, rows)
        yield _narrow(calls.at("executable", rows), slots, rows, NONE, holders, enabled)


def _repeats(run: "Run") -> tuple[Array, Array]:
    """The accepted loads of the very version that their executable held, and the rows before."""
    loads = run.exec_versions
    accepted = np.flatnonzero(loads.accepted)
    accepted = accepted[np.argsort(loads.executable[accepted], kind="stable")]
    now, before = accepted[1:], accepted[:-1]
    again = ~loads.is_instantiation[now] & (loads.graph_version[now] == loads.graph_version[before])
    again &= loads.is_whole_graph[now] & loads.is_whole_graph[before]
    return now[again], loads.row[before[again]]


def _loaded_slots(run: "Run", updates: list[_Events]) -> Iterator[tuple[Array, Array]]:
    """Accepted loads, each with a slot that it fills, in batches.

    A repeat touches only the nodes that were set since, in the graph or in the executable.
    """
    loads = run.exec_versions
    repeats, since = _repeats(run)
    is_repeat = np.zeros(len(loads), bool)
    is_repeat[repeats] = True
    full = np.flatnonzero(loads.accepted & ~is_repeat)
    sizes = loads.graph_versions.nodes.lengths[loads.instantiated_version[full]]
    check_node_limit(sizes)
    for batch in batches_by_size(sizes):
        yield np.repeat(full[batch], sizes[batch]), index_within(sizes[batch])
    if not len(repeats):
        return
    roots = run.graphs.root
    rows = successful_rows(run.calls, "set_node_attribute", "copy_node_attributes")
    rows = np.concatenate([run.parameters.set_rows, rows])
    set_nodes = run.calls.at("node", rows)
    edits = Timeline(roots[run.nodes.graph[set_nodes]], rows)
    first, counts = edits.index_ranges(roots[loads.graph[repeats]], since, loads.row[repeats])
    check_node_limit(counts)
    for batch in batches_by_size(counts):
        editing = np.repeat(repeats[batch], counts[batch])
        slots = loads.slots(editing, set_nodes[edits.order[spans(first[batch], counts[batch])]])
        yield editing[slots >= 0], slots[slots >= 0]
    for each in updates:
        undoing = loads.next_accepted(each.executable, each.row)
        undone = (undoing >= 0) & is_repeat[undoing] & (each.holder >= 0)
        yield undoing[undone], each.slot[undone]


def _load_events(run: "Run", which: Array, slots: Array) -> _Events:
    loads, lists = run.exec_versions, run.exec_versions.graph_versions.nodes
    positions = loads.positions(which, slots)
    if np.any(positions < 0):
        which, slots, positions = (each[positions >= 0] for each in (which, slots, positions))
    nodes, rows = (
        lists.items[lists.offsets[loads.graph_version[which]] + positions],
        loads.row[which],
    )
    holders, enabled = (
        run.parameters.param_rows(nodes, rows),
        np.where(loads.is_instantiation[which], 1, NONE),
    )
    return _narrow(loads.executable[which], slots, rows, nodes, holders, enabled)


def _events(run: "Run") -> dict[str, Array]:
    updates = list(_node_events(run))
    parts = [*(_load_events(run, *each) for each in _loaded_slots(run, updates)), *updates]
    columns = dict(zip(_Events._fields, zip(*parts, strict=True), strict=True))
    del parts, updates
    return {name: np.concatenate(columns.pop(name)) for name in _Events._fields}


def _carried(values: Array) -> Array:
    """Each NONE replaced by the value before it."""
    if values.min(initial=0) >= 0:
        return values
    places = np.arange(len(values), dtype=np.int32) * (values >= 0)
    return values[np.maximum.accumulate(places, out=places)]


class ExecNodeHistory:
    """One entry for each stretch of calls in which a slot of an executable held one thing.

    Entries are sorted by executable, slot and start. An accepted update counts as applied and a
    refused one as not, which is what the program asked for. HIP does not always do so.
    """

    def __init__(self, run: "Run") -> None:
        loads = run.exec_versions
        sizes = take_or(
            loads.graph_versions.nodes.lengths[loads.graph_version], loads.instantiation, 0
        )
        self._first_slot = offsets_of(sizes)
        # Each column is let go once it is sorted, as there can be one entry for every call.
        events = _events(run)
        stamps = self._first_slot[events["executable"]]
        stamps += events["slot"]
        stamps <<= 32
        stamps += events["row"]
        order = np.argsort(stamps, kind="stable")
        stamps = stamps[order]
        if not (once := differs_from_previous(stamps)).all():
            order, stamps = order[once], stamps[once]
        self._stamps = stamps
        self.executable, self.slot = events.pop("executable")[order], events.pop("slot")[order]
        self.start = events.pop("row")[order]
        """The instantiation, update or enabling that began the stretch."""
        self.node = _carried(events.pop("node")[order])
        """The slot's node in the latest graph that the executable accepted."""
        self.param_row = _carried(events.pop("holder")[order])
        """The call that holds the parameters."""
        self.enabled = _carried(events.pop("enabled")[order]) != 0
        del order
        self.is_first = differs_from_previous(self.executable) | differs_from_previous(self.slot)
        """Whether the instantiation began it. If not, the entry before is what it replaced."""
        following = np.roll(np.where(self.is_first, NEVER, self.start), -1)
        self.stop = np.minimum(following, run.executables.destroyed[self.executable])

    def __len__(self) -> int:
        return len(self.start)

    def at(self, executable: int, row: int) -> Array:
        """The entry of each of the executable's slots at a row, from its instantiation on."""
        slots = np.arange(*self._first_slot[executable : executable + 2])
        return self.entries(np.asarray(executable), slots - self._first_slot[executable], row)

    def entries(self, executables: Array, slots: Array, rows: Array | int) -> Array:
        """The entry of each executable's slot at each row, from its instantiation on."""
        stamps = pack_pair(self._first_slot[executables] + slots, rows)
        return np.searchsorted(self._stamps, stamps, "right") - 1
