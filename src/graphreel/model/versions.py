"""The structure of many graphs at many calls, each distinct one worked out once."""

from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from graphreel.format.ragged import Array, Ragged, offsets_of
from graphreel.model.arrays import (
    NEVER,
    NONE,
    Timeline,
    alive,
    classify,
    distinct,
    find,
    mixed,
    paired,
    ranks,
    sums,
)
from graphreel.model.graph import Graph

if TYPE_CHECKING:
    from graphreel.model.run import Run


def structural_edits(run: "Run") -> Timeline:
    """The calls that changed nodes or edges, by the outermost graph."""
    nodes, edges, graphs = run.nodes, run.edges, run.graphs
    later = edges.added > nodes.made[edges.target]
    edge_graphs, every_graph = nodes.graph[edges.target], np.arange(len(graphs))
    changed, rows = [], []
    for names, when in (
        (nodes.graph, nodes.made),
        (nodes.graph, nodes.removed),
        (edge_graphs[later], edges.added[later]),
        (edge_graphs, edges.removed),
        (every_graph, graphs.embedded),
    ):
        happened = (when != NEVER) & (names != 0)
        changed.append(names[happened])
        rows.append(when[happened])
    return Timeline(graphs.root[np.concatenate(changed)], np.concatenate(rows))


class Versions:
    """A *version* is a graph between two edits of its nodes or edges.

    It lists its own nodes and then those of the graphs inside it, as `Graph.walk` does. Each of
    those graphs is a *part*. Versions with the same kinds and edges in the same order have one
    *shape*, so work on structure can be done once for each shape.
    """

    def __init__(self, run: "Run", graphs: Array, rows: Array) -> None:
        self._run = run
        stamps = np.zeros(len(graphs), np.int64)
        if len(distinct(graphs)) < len(graphs):
            stamps = run.derived(structural_edits).latest(run.graphs.root[graphs], rows) + 1
        first, self.asked = classify(paired(graphs, stamps))
        """The version of each graph and row that was asked for."""
        self.graph, self.row = graphs[first], rows[first]
        self._find_parts()
        nodes, part_rows = run.nodes, self.row[self._part_version]
        self._parts = alive(nodes.of_graph, nodes.made, nodes.removed, self._part_graph, part_rows)
        self.nodes = Ragged(self._parts.offsets[self._first_part], self._parts.items)
        """The names of each version's nodes."""
        self._structures: dict[int, Graph] = {}

    def __len__(self) -> int:
        return len(self.graph)

    def _find_parts(self) -> None:
        table = self._run.graphs
        versions, graphs = [np.arange(len(self))], [self.graph]
        while len(graphs[-1]):
            inner = alive(
                table.inner, table.embedded, table.released, graphs[-1], self.row[versions[-1]]
            )
            versions.append(versions[-1][inner.owners])
            graphs.append(inner.items)
        owners = np.concatenate(versions)
        order = np.argsort(owners, kind="stable")
        self._part_version, self._part_graph = owners[order], np.concatenate(graphs)[order]
        self._first_part = offsets_of(np.bincount(owners, minlength=len(self)))

    @cached_property
    def _lookup(self) -> tuple[Array, Array]:
        keys = paired(self.nodes.owners, self.nodes.items)
        order = np.argsort(keys, kind="stable")
        return keys[order], order

    def positions(self, versions: Array, nodes: Array) -> Array:
        """Where each version lists each node, or NONE."""
        if not len(versions) or not len(self.nodes.items):
            return np.full(len(versions), NONE)
        keys, order = self._lookup
        places = find(keys, paired(versions, nodes))
        return np.where(places >= 0, order[places] - self.nodes.offsets[versions], NONE)

    @cached_property
    def _edges(self) -> tuple[Ragged, Array]:
        """For each listed node the positions of its dependencies in its part, and those edges."""
        edges, index = self._run.edges, self._run.nodes.index
        rows = self.row[self._part_version]
        found = alive(edges.of_graph, edges.added, edges.removed, self._part_graph, rows)
        parts = found.owners
        keys = paired(self._parts.owners, index[self._parts.items])
        sources, targets = (
            np.searchsorted(keys, paired(parts, index[ends[found.items]]))
            for ends in (edges.source, edges.target)
        )
        counts = np.bincount(targets, minlength=len(keys))
        return Ragged.from_lengths(counts, sources - self._parts.offsets[parts]), found.items

    @cached_property
    def _part_parent(self) -> Array:
        """The position in its version of the node that holds each part."""
        inner = np.ones(len(self._part_graph), bool)
        inner[self._first_part[:-1]] = False
        parents = np.full(len(inner), NONE)
        holders = self._run.graphs.parent[self._part_graph[inner]]
        parents[inner] = self.positions(self._part_version[inner], holders)
        return parents

    @cached_property
    def shape(self) -> Array:
        """For each version, the first version that has its shape."""
        run, (dependencies, edges) = self._run, self._edges
        edge_offsets = dependencies.offsets[self._parts.offsets]
        places, serials = ranks(np.diff(edge_offsets)), run.edges.serial[edges]
        made = places
        if np.any((serials[1:] < serials[:-1]) & (places[1:] > 0)):
            made = np.empty_like(places)
            made[np.argsort(paired(np.cumsum(places == 0), serials))] = places
        edge_hashes = mixed(paired(places, dependencies.items), paired(made, run.edges.data[edges]))
        kinds = run.nodes.kind[self._parts.items]
        node_hashes = mixed(paired(ranks(self._parts.lengths), dependencies.lengths), kinds)
        part_hashes = mixed(
            sums(node_hashes, self._parts.offsets),
            sums(edge_hashes, edge_offsets),
            paired(ranks(np.diff(self._first_part)), self._part_parent),
        )
        hashes = sums(part_hashes, self._first_part)
        first, shapes = classify(hashes)
        return np.take(first, shapes)

    def structure(self, version: int) -> Graph:
        """The version's nodes and edges. Its parameters are those that the nodes were made with."""
        if version not in self._structures:
            self._structures[version] = self._assemble(version)
        return self._structures[version]

    def _assemble(self, version: int) -> Graph:
        run, (dependencies, edges) = self._run, self._edges
        base = self.nodes.offsets[version]
        held: dict[int, dict[int, list[Graph]]] = {}
        for part in reversed(range(self._first_part[version], self._first_part[version + 1])):
            start, stop = self._parts.offsets[part : part + 2]
            offsets, names = dependencies.offsets[start : stop + 1], self._parts[part]
            own, first = slice(offsets[0], offsets[-1]), int(start - base)
            name = int(self._part_graph[part])
            inside = sorted(held.pop(name, {}).items())
            graph = Graph(
                kinds=run.nodes.kind[names],
                dependencies=Ragged(offsets - offsets[0], dependencies.items[own]),
                edge_data=run.edges.data[edges[own]],
                edge_serials=run.edges.serial[edges[own]],
                calls=run.calls,
                holders=run.nodes.written[names],
                numbers=run.nodes.index[names],
                nodes=names,
                enabled=np.ones(len(names), bool),
                bodies={place - first: tuple(reversed(bodies)) for place, bodies in inside},
                name=name,
                first=first,
                run=run,
            )
            if (holder := int(self._part_parent[part])) != NONE:
                outer = held.setdefault(int(run.nodes.graph[run.graphs.parent[name]]), {})
                outer.setdefault(holder, []).append(graph)
        return graph

    def at(self, version: int, row: int) -> Graph:
        """The version with its parameters and attributes at a row."""
        names = self.nodes[version]
        holders = self._run.parameters.holders(names, row)
        return filled(
            self._run, self.structure(version), names, holders, np.ones(len(names), bool), row
        )


def filled(
    run: "Run", structure: Graph, nodes: Array, holders: Array, enabled: Array, rows: Array | int
) -> Graph:
    """The structure with other contents, listed as in `walk`. Attributes are those at `rows`."""
    table = run.attributes
    attributes = {name: table.values[table.at(name, nodes, rows)] for name in table.names}

    def fill(graph: Graph) -> Graph:
        own = slice(graph.first, graph.first + len(graph))
        return replace(
            graph,
            name=int(run.nodes.graph[nodes[own.start]]) if len(graph) else graph.name,
            nodes=nodes[own],
            numbers=run.nodes.index[nodes[own]],
            holders=holders[own],
            enabled=enabled[own],
            attributes={name: words[own] for name, words in attributes.items() if words[own].any()},
            bodies={place: tuple(map(fill, bodies)) for place, bodies in graph.bodies.items()},
        )

    return fill(structure)
