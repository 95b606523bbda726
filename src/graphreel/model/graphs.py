"""Every graph: its lifetime, and the node that holds it."""

import numpy as np

from graphreel.format.calls import Calls
from graphreel.format.ragged import Ragged
from graphreel.format.trace import Trace
from graphreel.model.arrays import NEVER, NONE, Timeline, chain_ends, index_within, take_or
from graphreel.model.nodes import Nodes, first_rows, successful_rows

MAX_NESTING = 64


class Graphs:
    """Indexed by a graph's name. Child graphs and conditional bodies are graphs too."""

    def __init__(self, trace: Trace, nodes: Nodes) -> None:
        calls, count = trace.calls, len(trace.handles["graph"])
        rows = successful_rows(calls, "create_graph", "clone_graph", "begin_capture")
        self.created = first_rows(calls.at("graph", rows), rows, count, NONE)
        rows = successful_rows(calls, "destroy_graph")
        self.destroyed = first_rows(calls.at("graph", rows), rows, count, NEVER)
        self.cloned_from = np.zeros(count, np.int32)
        """The graph that it is a copy of, or 0."""
        copies = nodes.graph_clones
        self.cloned_from[copies.clone], self.created[copies.clone] = copies.original, copies.row

        self.parent_node = np.zeros(count, np.int32)
        """The child or conditional node that holds it, or 0."""
        self.body_index = np.zeros(count, np.int32)
        """Which of that node's bodies it is."""
        self.embedded = np.full(count, NEVER, np.int32)
        """The call from which that node holds it."""
        self._embed_bodies(calls)
        self._embed_children(calls)
        self._embed_copies(nodes)
        self.parent_node[0] = 0
        outer = nodes.graph[self.parent_node]
        _, depth = chain_ends(np.where(outer, outer, np.arange(count)))
        outer[(depth > MAX_NESTING) | (outer == np.arange(count))] = 0
        root, _ = chain_ends(np.where(outer, outer, np.arange(count)))
        outer[outer[root] != 0] = 0  # graphs that hold each other
        self.parent_node[outer == 0] = 0
        self.root = chain_ends(np.where(outer, outer, np.arange(count)))[0]
        """The outermost graph around it, or itself."""

        inner = np.flatnonzero(self.parent_node)
        holders = self.parent_node[inner]
        later = Timeline(holders, self.embedded[inner]).next(holders, self.embedded[inner])
        self.released = np.full(count, NEVER, np.int32)
        """The call that removed that node, or gave it another graph."""
        self.released[inner] = np.minimum(
            nodes.removed[holders], take_or(self.embedded[inner], later, NEVER)
        )
        order = np.lexsort((self.body_index[inner], nodes.number[holders], outer[inner]))
        self.inner_graphs = Ragged.from_lengths(
            np.bincount(outer[inner], minlength=count), inner[order]
        )
        """For each graph, those that its nodes ever held, by node and place."""

    def __len__(self) -> int:
        return len(self.created)

    def _embed_bodies(self, calls: Calls) -> None:
        if len(rows := successful_rows(calls, "add_conditional_node")):
            bodies = calls.lists_at("bodies", rows)
            self.created[bodies.items] = self.embedded[bodies.items] = rows[bodies.owners]
            self.parent_node[bodies.items] = calls.at("node", rows[bodies.owners])
            self.body_index[bodies.items] = index_within(bodies.lengths)

    def _embed_children(self, calls: Calls) -> None:
        if len(rows := successful_rows(calls, "add_child_node", "set_child_node")):
            copied = calls.lists_at("copied_graphs", rows)
            first = np.where(copied.lengths > 0, copied.offsets[:-1], NONE)
            graphs = np.where(
                first >= 0, take_or(copied.items, first), calls.at("source_graph", rows)
            )
            self.parent_node[graphs], self.embedded[graphs] = calls.at("node", rows), rows

    def _embed_copies(self, nodes: Nodes) -> None:
        """The copy of an inner graph belongs to the copy of its node."""
        copies = nodes.graph_clones
        inner = np.flatnonzero(copies.row[1:] == copies.row[:-1]) + 1
        links = np.arange(len(self))
        links[copies.clone[inner]] = copies.original[inner]
        steps = np.minimum(chain_ends(links)[1][copies.clone[inner]], len(inner))
        order = np.argsort(steps, kind="stable")
        for each in np.split(inner[order], np.flatnonzero(np.diff(steps[order])) + 1):
            rows, graphs, originals = copies.row[each], copies.clone[each], copies.original[each]
            self.parent_node[graphs] = nodes.node_clones.of(rows, self.parent_node[originals])
            self.body_index[graphs], self.embedded[graphs] = self.body_index[originals], rows
