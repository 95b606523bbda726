"""The graphs that updates give to executable graphs, beside what those held, as arrays."""

from functools import cached_property

import numpy as np

from graphreel.analysis.updates.node_pairs import NodeParams
from graphreel.format.array_types import CallRows, Hashes, Indices, Mask, NodeIds
from graphreel.format.ragged import offsets_of
from graphreel.model.arrays import check_node_limit, factorize, hash_rows, index_within, list_sums
from graphreel.model.run import Run
from graphreel.spec import Operation
from graphreel.spec.effects import Effect

# The fields of a node that an explanation can mention.
_EXPLAINED = "kernel stack scope source_type destination_type condition_type count"
_EXPLAINED_IN_2D = (
    "source destination width height depth pitch element_size source_pitch destination_pitch"
)


class UpdateInputs:
    """Updates of a whole graph, and of a child node. Each is one entry of `run.exec_versions`.

    Of the updates that no rule can tell apart, only the first is judged. It is their *example*.
    """

    def __init__(self, run: Run) -> None:
        self._run, versions = run, run.exec_versions
        entries = np.flatnonzero(~versions.is_instantiation)
        rows, execs = versions.row[entries], versions.executable[entries]
        self.update = np.searchsorted(run.executables.updates, rows)
        """The index in `run.executables.updates`."""
        previous = versions.current(execs, rows - 1)
        has_children = bool(run.graphs.parent_node.any())

        def can_change_verdict(operation: Operation) -> bool:
            is_tested = has_children or operation.kind != "kernel"
            sets_params = is_tested and operation.verb in ("set", "update")
            return sets_params or operation.has(Effect.EDITS_ATTRIBUTES)

        edits = np.flatnonzero(run.calls.where(can_change_verdict))
        edits_before = (np.searchsorted(edits, each) for each in (rows, versions.row[previous]))
        graphs = versions.graph_version[entries], versions.graph_version[previous]
        firsts, self.example_of_update = factorize(hash_rows(execs, *graphs, *edits_before))
        self.examples = entries[firsts]
        """Entries of `run.exec_versions`."""

    def __len__(self) -> int:
        return len(self.update)

    @cached_property
    def reshapes(self) -> Mask:
        """Whether each example's graph differs from the instantiated one in topology or order."""
        versions, examples = self._run.exec_versions, self.examples
        old, new = versions.instantiated_version[examples], versions.graph_version[examples]
        if np.any(old != new):
            old, new = versions.graph_versions.topology[old], versions.graph_versions.topology[new]
        return np.asarray((old != new) | ~versions.is_whole_graph[examples])

    def _params(self, param_rows: CallRows, nodes: NodeIds, rows: CallRows) -> NodeParams:
        table = self._run.attributes
        attributes = {name: table.at(name, nodes, rows) for name in table.names}
        return NodeParams(self._run.calls, param_rows, attributes, self._run)

    def old(self, entries: Indices, slots: Indices) -> tuple[NodeIds, NodeParams]:
        """The node that the executable graph held in each slot, just before each update."""
        run, versions = self._run, self._run.exec_versions
        execs, rows = versions.executable[entries], versions.row[entries] - 1
        held = run.exec_nodes.entries(execs, slots, rows)
        nodes = run.exec_nodes.node[held]
        if run.attributes.names:
            rows = versions.attribute_rows(execs, nodes, rows)
        return nodes, self._params(run.exec_nodes.param_row[held], nodes, rows)

    def nodes(self, entries: Indices, positions: Indices) -> NodeIds:
        """The node at each position of each update's new graph, or 0 for NONE."""
        versions, nodes = self._run.exec_versions, np.zeros(len(entries), np.int32)
        lists, given = versions.graph_versions.nodes, positions >= 0
        starts = lists.offsets[versions.graph_version[entries[given]]]
        nodes[given] = lists.items[starts + positions[given]]
        return nodes

    def new(self, entries: Indices, positions: Indices) -> tuple[NodeIds, NodeParams]:
        nodes, rows = self.nodes(entries, positions), self._run.exec_versions.row[entries]
        return nodes, self._params(self._run.parameters.param_rows(nodes, rows), nodes, rows)

    def explanation_hashes(self, entries: Indices, with_addresses: Mask) -> Hashes:
        """A hash of all that an explanation can say about each update's old and new nodes."""
        versions, hashes = self._run.exec_versions, []
        for graphs, nodes_of in (
            (versions.instantiated_version, self.old),
            (versions.graph_version, self.new),
        ):
            sizes = versions.graph_versions.nodes.lengths[graphs[entries]]
            check_node_limit(sizes)
            positions = index_within(sizes)
            nodes, params = nodes_of(np.repeat(entries, sizes), positions)
            fields = [*(params[name] for name in _EXPLAINED.split()), *params.attributes.values()]
            of_node = hash_rows(positions, self._run.nodes.number[nodes], *fields)
            in_2d = np.flatnonzero(params.has_rows & np.repeat(with_addresses, sizes))
            fields = [params.take(in_2d)[name] for name in _EXPLAINED_IN_2D.split()]
            of_node[in_2d] += hash_rows(positions[in_2d], *fields)
            hashes.append(list_sums(of_node, offsets_of(sizes)))
        return hash_rows(*hashes)
