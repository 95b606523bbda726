"""What each executable graph held, node by node, over which calls."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from graphreel.format.ragged import Array, offsets_of
from graphreel.model.arrays import (
    NEVER,
    NONE,
    Timeline,
    check_expansion,
    paired,
    pick,
    ranks,
    run_starts,
)
from graphreel.model.nodes import KIND_OF_OPERATION, succeeded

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


def _node_events(run: "Run") -> _Events:
    calls, rows = run.calls, run.executables.accepted
    slots = run.loads.named_slots[run.executables.is_accepted]
    names, nodes = calls["executable"][rows], calls["node"][rows]
    switches = calls.mask("enable_node")[rows]
    fits = KIND_OF_OPERATION[calls["operation"][rows]] == run.nodes.kind[nodes]
    enabled = np.where(switches, calls["enabled"][rows] != 0, NONE) if switches.any() else NONE
    columns = np.broadcast_arrays(names, slots, rows, NONE, np.where(switches, NONE, rows), enabled)
    return _Events(*(column[(slots >= 0) & (switches | fits)] for column in columns))


def _repeats(run: "Run") -> tuple[Array, Array]:
    """The accepted loads of the very version that their executable held, and the rows before."""
    loads = run.loads
    accepted = np.flatnonzero(loads.accepted)
    accepted = accepted[np.argsort(loads.executable[accepted], kind="stable")]
    now, before = accepted[1:], accepted[:-1]
    again = ~loads.is_first[now] & (loads.version[now] == loads.version[before])
    again &= loads.is_whole[now] & loads.is_whole[before]
    return now[again], loads.row[before[again]]


def _load_events(run: "Run", updates: _Events) -> _Events:
    """A repeat touches only the nodes that were set since, in the graph or in the executable."""
    loads, versions, parameters = run.loads, run.loads.versions, run.parameters
    repeats, since = _repeats(run)
    is_repeat = np.zeros(len(loads), bool)
    is_repeat[repeats] = True
    full = np.flatnonzero(loads.accepted & ~is_repeat)
    sizes = versions.nodes.lengths[loads.base[full]]
    check_expansion(sizes)
    which, slots = np.repeat(full, sizes), ranks(sizes)
    if len(repeats):
        roots = run.graphs.root
        rows = succeeded(run.calls, "set_node_attribute", "copy_node_attributes")
        rows = np.concatenate([parameters.set_rows, rows])
        set_nodes = run.calls["node"][rows]
        edits = Timeline(roots[run.nodes.graph[set_nodes]], rows)
        edited = edits.between(roots[loads.graph[repeats]], since, loads.row[repeats])
        editing = repeats[edited.owners]
        edited_slots = loads.slots(editing, set_nodes[edited.items])
        undoing = loads.following(updates.executable, updates.row)
        undone = (undoing >= 0) & is_repeat[undoing] & (updates.holder >= 0)
        which = np.concatenate([which, editing[edited_slots >= 0], undoing[undone]])
        slots = np.concatenate([slots, edited_slots[edited_slots >= 0], updates.slot[undone]])
    positions = loads.positions(which, slots)
    if np.any(positions < 0):
        which, slots, positions = (each[positions >= 0] for each in (which, slots, positions))
    nodes = versions.nodes.items[versions.nodes.offsets[loads.version][which] + positions]
    rows = loads.row[which]
    enabled = np.where(loads.is_first, 1, NONE)[which]
    return _Events(
        loads.executable[which], slots, rows, nodes, parameters.holders(nodes, rows), enabled
    )


def _carried(values: Array) -> Array:
    """Each NONE replaced by the value before it."""
    if values.min(initial=0) >= 0:
        return values
    return values[np.maximum.accumulate(np.where(values >= 0, np.arange(len(values)), 0))]


class Contents:
    """One entry for each stretch of calls in which a slot of an executable held one thing.

    Entries are sorted by executable, slot and start. An accepted update counts as applied and a
    refused one as not, which is what the program asked for. HIP does not always do so.
    """

    def __init__(self, run: "Run") -> None:
        loads = run.loads
        sizes = pick(loads.versions.nodes.lengths[loads.version], loads.first, 0)
        self._first_slot = offsets_of(sizes)
        updates = _node_events(run)
        events = _Events(
            *(
                np.concatenate(pair, dtype=np.int32)
                for pair in zip(_load_events(run, updates), updates, strict=True)
            )
        )
        stamps = paired(self._first_slot[events.executable] + events.slot, events.row)
        order = np.argsort(stamps, kind="stable")
        stamps = stamps[order]
        once = run_starts(stamps)
        order, self._stamps = order[once], stamps[once]
        self.executable, self.slot = events.executable[order], events.slot[order]
        self.start = events.row[order]
        """The instantiation, update or enabling that began the stretch."""
        self.node = _carried(events.node[order])
        """The slot's node in the latest graph that the executable accepted."""
        self.holder = _carried(events.holder[order])
        """The call that holds the parameters."""
        self.enabled = _carried(events.enabled[order]) != 0
        self.is_first = run_starts(self._stamps >> 32)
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
        stamps = paired(self._first_slot[executables] + slots, rows)
        return np.searchsorted(self._stamps, stamps, "right") - 1
