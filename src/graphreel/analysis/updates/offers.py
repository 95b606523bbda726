"""The graphs that updates offer to executables, beside what those held, as arrays."""

from functools import cached_property

import numpy as np

from graphreel.analysis.updates.sides import Side
from graphreel.format.ragged import Array, offsets_of
from graphreel.model.arrays import check_expansion, classify, mixed, ranks, sums
from graphreel.model.run import Run
from graphreel.spec import Operation

_LOOKS = "kernel stack source_type destination_type condition_type count"
_LOOKS_WITH_ROWS = (
    "source destination width height depth pitch element_size source_pitch destination_pitch"
)


class Offers:
    """Whole-graph updates and updates of a child node.

    Those that no rule can tell apart are one *situation*, and only its first is worked out.
    """

    def __init__(self, run: Run) -> None:
        self._run, loads = run, run.loads
        self.load = np.flatnonzero(~loads.is_first)
        self.row, executables = loads.row[self.load], loads.executable[self.load]
        self.update = np.searchsorted(run.executables.updates, self.row)
        """The index in `run.executables.updates`."""
        held = loads.held(executables, self.row - 1)
        has_children = bool(run.graphs.parent.any())

        def matters(operation: Operation) -> bool:
            changes_node = operation.verb in ("set", "update")
            return (
                changes_node and (has_children or operation.kind != "kernel")
            ) or operation.name in ("set_node_attribute", "copy_node_attributes")

        edits = np.flatnonzero(run.calls.where(matters))
        stamps = (np.searchsorted(edits, rows) for rows in (self.row, loads.row[held]))
        keys = mixed(executables, loads.version[self.load], loads.version[held], *stamps)
        first, self.situation = classify(keys)
        self.examples = self.load[first]
        """The load of each situation."""

    def __len__(self) -> int:
        return len(self.load)

    @cached_property
    def reshapes(self) -> Array:
        """Whether each situation's graph differs in structure or order from its executable's."""
        loads = self._run.loads
        old, new = loads.base[self.examples], loads.version[self.examples]
        if np.any(old != new):
            old, new = loads.versions.shape[old], loads.versions.shape[new]
        return np.asarray((old != new) | ~loads.is_whole[self.examples])

    def _side(self, holders: Array, nodes: Array, rows: Array) -> Side:
        table = self._run.attributes
        attributes = {name: table.at(name, nodes, rows) for name in table.names}
        return Side(self._run.calls, holders, attributes, self._run)

    def old(self, loads: Array, slots: Array) -> tuple[Array, Side]:
        """The nodes that executables held in some slots, just before each load."""
        run = self._run
        executables, rows = run.loads.executable[loads], run.loads.row[loads] - 1
        entries = run.contents.entries(executables, slots, rows)
        nodes = run.contents.node[entries]
        if run.attributes.names:
            rows = run.loads.attribute_rows(executables, nodes, rows)
        return nodes, self._side(run.contents.holder[entries], nodes, rows)

    def nodes(self, loads: Array, positions: Array) -> Array:
        """The names of the nodes that each load offers at a position, or 0 for NONE."""
        lists, names = self._run.loads.versions.nodes, np.zeros(len(loads), np.int32)
        given = positions >= 0
        names[given] = lists.items[
            lists.offsets[self._run.loads.version[loads[given]]] + positions[given]
        ]
        return names

    def new(self, loads: Array, positions: Array) -> tuple[Array, Side]:
        nodes, rows = self.nodes(loads, positions), self._run.loads.row[loads]
        return nodes, self._side(self._run.parameters.holders(nodes, rows), nodes, rows)

    def looks(self, loads: Array, with_addresses: Array) -> Array:
        """A hash of all that an explanation can say of each load's old and new nodes."""
        table, hashes = self._run.loads, []
        for versions, side_of in (table.base, self.old), (table.version, self.new):
            sizes = table.versions.nodes.lengths[versions[loads]]
            check_expansion(sizes)
            positions = ranks(sizes)
            nodes, side = side_of(np.repeat(loads, sizes), positions)
            words = [side[name] for name in _LOOKS.split()]
            each = mixed(positions, self._run.nodes.index[nodes], *words, *side.attributes.values())
            flat = np.flatnonzero(side.has_rows & np.repeat(with_addresses, sizes))
            each[flat] += mixed(
                positions[flat], *(side.take(flat)[name] for name in _LOOKS_WITH_ROWS.split())
            )
            hashes.append(sums(each, offsets_of(sizes)))
        return mixed(*hashes)
