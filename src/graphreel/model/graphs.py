"""Every graph: its lifetime, and the node that holds it."""

import numpy as np

from graphreel.format.calls import Calls
from graphreel.format.ragged import Ragged
from graphreel.format.trace import Trace
from graphreel.model.arrays import NEVER, NONE, Timeline, chain_ends, index_within, take_or
from graphreel.model.nodes import Nodes, first_rows, successful_rows
from graphreel.spec.effects import Effect

MAX_NESTING = 200
"""Child graphs deeper than this are not followed, since code that walks graphs is recursive."""


class Graphs:
    """Indexed by a graph's id. Child graphs and conditional bodies are graphs too."""

    def __init__(self, trace: Trace, nodes: Nodes) -> None:
        calls, count = trace.calls, len(trace.handles["graph"])
        rows = successful_rows(calls, Effect.CREATES_GRAPH)
        self.created = first_rows(calls.at("graph", rows), rows, count, NONE)
        rows = successful_rows(calls, "destroy_graph")
        self.destroyed = first_rows(calls.at("graph", rows), rows, count, NEVER)
        self.cloned_from = np.zeros(count, np.int32)
        """The graph that it is a copy of, or 0."""
        clones = nodes.graph_clones
        self.cloned_from[clones.clone], self.created[clones.clone] = clones.original, clones.row

        self.parent_node = np.zeros(count, np.int32)
        """The child or conditional node that holds it, or 0."""
        self.body_index = np.zeros(count, np.int32)
        """Which of that node's bodies it is."""
        self.embedded = np.full(count, NEVER, np.int32)
        """The call from which that node holds it."""
        self._embed_bodies(calls)
        self._embed_children(calls)
        self._embed_clones(nodes)
        self.parent_node[0] = 0
        outer = nodes.graph[self.parent_node]
        ends, depth = chain_ends(np.where(outer, outer, np.arange(count)))
        self.is_too_deep = bool(np.any((depth > MAX_NESTING) & (outer[ends] == 0)))
        outer[(depth > MAX_NESTING) | (outer == np.arange(count))] = 0
        root, _ = chain_ends(np.where(outer, outer, np.arange(count)))
        outer[outer[root] != 0] = 0  # graphs that hold each other
        self.parent_node[outer == 0] = 0
        self.root = chain_ends(np.where(outer, outer, np.arange(count)))[0]
        """The outermost graph around it, or itself."""

        inner = np.flatnonzero(self.parent_node)
        parents = self.parent_node[inner]
        later = Timeline(parents, self.embedded[inner]).next(parents, self.embedded[inner])
        self.released = np.full(count, NEVER, np.int32)
        """The call that removed that node, or gave it another graph."""
        self.released[inner] = np.minimum(
            nodes.removed[parents], take_or(self.embedded[inner], later, NEVER)
        )
        order = np.lexsort((self.body_index[inner], nodes.number[parents], outer[inner]))
        self.inner_graphs = Ragged.from_lengths(
            np.bincount(outer[inner], minlength=count), inner[order]
        )
        """For each graph, those that its nodes ever held, by node and body index."""

    def __len__(self) -> int:
        return len(self.created)

    def _embed_bodies(self, calls: Calls) -> None:
        if len(rows := successful_rows(calls, "add_conditional_node")):
            bodies = calls.lists_at("bodies", rows)
            self.created[bodies.items] = self.embedded[bodies.items] = rows[bodies.owners]
            self.parent_node[bodies.items] = calls.at("node", rows[bodies.owners])
            self.body_index[bodies.items] = index_within(bodies.lengths)

    def _embed_children(self, calls: Calls) -> None:
        if len(rows := successful_rows(calls, Effect.COPIES_GRAPH)):
            rows = rows[calls.where(lambda op: op.edits_graph)[rows]]
            copied = calls.lists_at("copied_graphs", rows)
            first = np.where(copied.lengths > 0, copied.offsets[:-1], NONE)
            graphs = np.where(
                first >= 0, take_or(copied.items, first), calls.at("source_graph", rows)
            )
            self.parent_node[graphs], self.embedded[graphs] = calls.at("node", rows), rows

    def _embed_clones(self, nodes: Nodes) -> None:
        """The copy of an inner graph belongs to the copy of its node."""
        clones = nodes.graph_clones
        inner = np.flatnonzero(clones.row[1:] == clones.row[:-1]) + 1
        links = np.arange(len(self))
        links[clones.clone[inner]] = clones.original[inner]
        steps = np.minimum(chain_ends(links)[1][clones.clone[inner]], len(inner))
        order = np.argsort(steps, kind="stable")
        for each in np.split(inner[order], np.flatnonzero(np.diff(steps[order])) + 1):
            rows, graphs, originals = clones.row[each], clones.clone[each], clones.original[each]
            self.parent_node[graphs] = nodes.node_clones.of(rows, self.parent_node[originals])
            self.body_index[graphs], self.embedded[graphs] = self.body_index[originals], rows
