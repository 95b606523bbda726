"""The graphs that updates offer to executables, beside what those held, as arrays."""

from functools import cached_property

import numpy as np

from graphreel.analysis.updates.node_pairs import NodeParams
from graphreel.format.array_types import Array
from graphreel.format.ragged import offsets_of
from graphreel.model.arrays import check_node_limit, factorize, hash_rows, index_within, list_sums
from graphreel.model.run import Run
from graphreel.spec import Operation

_LOOKS = "kernel stack source_type destination_type condition_type count"
_LOOKS_WITH_ROWS = (
    "source destination width height depth pitch element_size source_pitch destination_pitch"
)


class UpdateInputs:
    """Whole-graph updates and updates of a child node.

    Those that no rule can tell apart are one *situation*, and only its first is worked out.
    """

    def __init__(self, run: Run) -> None:
        self._run, loads = run, run.exec_versions
        self.load = np.flatnonzero(~loads.is_instantiation)
        self.row, executables = loads.row[self.load], loads.executable[self.load]
        self.update = np.searchsorted(run.executables.updates, self.row)
        """The index in `run.executables.updates`."""
        held = loads.current(executables, self.row - 1)
        has_children = bool(run.graphs.parent_node.any())

        def matters(operation: Operation) -> bool:
            changes_node = operation.verb in ("set", "update")
            return (
                changes_node and (has_children or operation.kind != "kernel")
            ) or operation.name in ("set_node_attribute", "copy_node_attributes")

        edits = np.flatnonzero(run.calls.where(matters))
        stamps = (np.searchsorted(edits, rows) for rows in (self.row, loads.row[held]))
        keys = hash_rows(
            executables, loads.graph_version[self.load], loads.graph_version[held], *stamps
        )
        first, self.situation = factorize(keys)
        self.examples = self.load[first]
        """The load of each situation."""

    def __len__(self) -> int:
        return len(self.load)

    @cached_property
    def reshapes(self) -> Array:
        """Whether each situation's graph differs in structure or order from its executable's."""
        loads = self._run.exec_versions
        old, new = loads.instantiated_version[self.examples], loads.graph_version[self.examples]
        if np.any(old != new):
            old, new = loads.graph_versions.topology[old], loads.graph_versions.topology[new]
        return np.asarray((old != new) | ~loads.is_whole_graph[self.examples])

    def _side(self, holders: Array, nodes: Array, rows: Array) -> NodeParams:
        table = self._run.attributes
        attributes = {name: table.at(name, nodes, rows) for name in table.names}
        return NodeParams(self._run.calls, holders, attributes, self._run)

    def old(self, loads: Array, slots: Array) -> tuple[Array, NodeParams]:
        """The nodes that executables held in some slots, just before each load."""
        run = self._run
        executables, rows = run.exec_versions.executable[loads], run.exec_versions.row[loads] - 1
        entries = run.exec_nodes.entries(executables, slots, rows)
        nodes = run.exec_nodes.node[entries]
        if run.attributes.names:
            rows = run.exec_versions.attribute_rows(executables, nodes, rows)
        return nodes, self._side(run.exec_nodes.param_row[entries], nodes, rows)

    def nodes(self, loads: Array, positions: Array) -> Array:
        """The names of the nodes that each load offers at a position, or 0 for NONE."""
        lists, names = self._run.exec_versions.graph_versions.nodes, np.zeros(len(loads), np.int32)
        given = positions >= 0
        names[given] = lists.items[
            lists.offsets[self._run.exec_versions.graph_version[loads[given]]] + positions[given]
        ]
        return names

    def new(self, loads: Array, positions: Array) -> tuple[Array, NodeParams]:
        nodes, rows = self.nodes(loads, positions), self._run.exec_versions.row[loads]
        return nodes, self._side(self._run.parameters.param_rows(nodes, rows), nodes, rows)

    def looks(self, loads: Array, with_addresses: Array) -> Array:
        """A hash of all that an explanation can say of each load's old and new nodes."""
        table, hashes = self._run.exec_versions, []
        for versions, side_of in (
            (table.instantiated_version, self.old),
            (table.graph_version, self.new),
        ):
            sizes = table.graph_versions.nodes.lengths[versions[loads]]
            check_node_limit(sizes)
            positions = index_within(sizes)
            nodes, side = side_of(np.repeat(loads, sizes), positions)
            words = [side[name] for name in _LOOKS.split()]
            each = hash_rows(
                positions, self._run.nodes.number[nodes], *words, *side.attributes.values()
            )
            flat = np.flatnonzero(side.has_rows & np.repeat(with_addresses, sizes))
            each[flat] += hash_rows(
                positions[flat], *(side.take(flat)[name] for name in _LOOKS_WITH_ROWS.split())
            )
            hashes.append(list_sums(each, offsets_of(sizes)))
        return hash_rows(*hashes)
