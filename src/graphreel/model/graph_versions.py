"""The structure of many graphs at many calls, each distinct one computed once."""

from bisect import bisect_right
from dataclasses import replace
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from graphreel.format.array_types import CallRows, GraphIds, Hashes, Indices, Mask, NodeIds
from graphreel.format.ragged import Ragged, offsets_of
from graphreel.model.arrays import (
    NEVER,
    NONE,
    Timeline,
    batches_by_size,
    differs_from_previous,
    distinct,
    factorize,
    find_sorted,
    hash_rows,
    index_within,
    list_sums,
    members_alive_at,
    pack_pair,
    take_or,
)
from graphreel.model.graph import Graph
from graphreel.model.graph_tables import GraphTables


def _structural_edits(tables: GraphTables, roots: GraphIds) -> Timeline:
    """The calls that changed the nodes or edges of some outermost graphs, or of those inside."""
    nodes, edges, graphs = tables.nodes, tables.edges, tables.graphs
    wanted = find_sorted(roots, graphs.root) >= 0
    wanted[0] = False
    later = edges.added > nodes.created[edges.target]
    edge_graphs, every_graph = nodes.graph[edges.target], np.arange(len(graphs))
    changed, rows = [], []
    for graph_ids, when in (
        (nodes.graph, nodes.created),
        (nodes.graph, nodes.removed),
        (edge_graphs[later], edges.added[later]),
        (edge_graphs, edges.removed),
        (every_graph, graphs.embedded),
    ):
        happened = wanted[graph_ids] & (when != NEVER)
        changed.append(graph_ids[happened])
        rows.append(when[happened])
    return Timeline(graphs.root[np.concatenate(changed)], np.concatenate(rows))


class _BatchEdges(NamedTuple):
    """The edges of one batch of versions."""

    first: int
    """How many nodes the versions before it list."""
    nodes: Ragged
    """For each part, its nodes' ids."""
    dependencies: Ragged
    """For each of those nodes, positions in its part."""
    edges: Indices
    """For each of `dependencies.items`, the entries of `run.edges`."""


class GraphVersions:
    """A *version* is a graph between two edits of its nodes or edges.

    It lists its own nodes and then those of the graphs inside it, as `Graph.walk` does. Each of
    those graphs is a *part*. Versions with the same kinds and edges in the same order have one
    *topology*, so work on structure can be done once for each topology.
    """

    def __init__(self, tables: GraphTables, graphs: GraphIds, rows: CallRows) -> None:
        self._tables = tables
        last_edits = np.zeros(len(graphs), np.int64)
        ordered = np.sort(graphs)
        if len(again := ordered[~differs_from_previous(ordered)]):
            edits = _structural_edits(tables, distinct(tables.graphs.root[again]))
            last_edits = edits.latest(tables.graphs.root[graphs], rows) + 1
        first, self.requested = factorize(pack_pair(graphs, last_edits))
        """The version of each graph and row that was asked for."""
        self.graph, self.row = graphs[first], rows[first]
        self._find_parts()
        nodes, part_rows = tables.nodes, self.row[self._part_version]
        self._parts = members_alive_at(
            nodes.of_graph, nodes.created, nodes.removed, self._part_graph, part_rows
        )
        self.nodes = Ragged(self._parts.offsets[self._first_part], self._parts.items)
        """The ids of each version's nodes."""
        self._batches = batches_by_size(self.nodes.lengths)
        self._edges_of_batch = lru_cache(maxsize=4)(self._find_edges)
        self._structures: dict[int, Graph] = {}

    def __len__(self) -> int:
        return len(self.graph)

    def _find_parts(self) -> None:
        table = self._tables.graphs
        versions, graphs = [np.arange(len(self))], [self.graph]
        while len(graphs[-1]):
            inner = members_alive_at(
                table.inner_graphs,
                table.embedded,
                table.released,
                graphs[-1],
                self.row[versions[-1]],
            )
            versions.append(versions[-1][inner.owners])
            graphs.append(inner.items)
        owners = np.concatenate(versions)
        order = np.argsort(owners, kind="stable")
        self._part_version, self._part_graph = owners[order], np.concatenate(graphs)[order]
        self._first_part = offsets_of(np.bincount(owners, minlength=len(self)))

    def positions(self, versions: Indices, nodes: NodeIds) -> Indices:
        """Where each version lists each node, or NONE."""
        if not len(versions) or not len(self.nodes.items):
            return np.full(len(versions), NONE)
        # Most nodes stand at their numbers, which saves sorting all that the versions list.
        found = self._tables.nodes.number[nodes].astype(np.int64)
        indices = self.nodes.offsets[versions] + found
        listed = (found >= 0) & (indices < self.nodes.offsets[versions + 1])
        listed &= self.nodes.items.take(indices, mode="clip") == nodes
        if len(rest := np.flatnonzero(~listed)):
            searched = distinct(versions[rest])
            lists = self.nodes.take(searched)
            keys = pack_pair(searched[lists.owners], lists.items)
            order = np.argsort(keys, kind="stable")
            indices = find_sorted(keys[order], pack_pair(versions[rest], nodes[rest]))
            found[rest] = take_or(index_within(lists.lengths)[order], indices)
        return found

    def _find_edges(self, batch: int) -> _BatchEdges:
        edges, number_of, versions = (
            self._tables.edges,
            self._tables.nodes.number,
            self._batches[batch],
        )
        own = slice(self._first_part[versions.start], self._first_part[versions.stop])
        offsets = self._parts.offsets[own.start : own.stop + 1]
        nodes = Ragged(offsets - offsets[0], self._parts.items[offsets[0] : offsets[-1]])
        rows = self.row[self._part_version[own]]
        found = members_alive_at(
            edges.of_graph, edges.added, edges.removed, self._part_graph[own], rows
        )
        parts, numbers = found.owners, number_of[nodes.items]
        firsts = nodes.offsets[parts]
        keys = (
            pack_pair(nodes.owners, numbers)
            if np.any(numbers != index_within(nodes.lengths))
            else None
        )

        def positions(node_ids: NodeIds) -> Indices:
            if keys is None:
                return number_of[node_ids].astype(np.int64)
            return np.asarray(np.searchsorted(keys, pack_pair(parts, number_of[node_ids])) - firsts)

        sources, targets = (positions(ends[found.items]) for ends in (edges.source, edges.target))
        counts = np.bincount(firsts + targets, minlength=len(numbers))
        dependencies = Ragged.from_lengths(counts, sources)
        return _BatchEdges(int(offsets[0]), nodes, dependencies, found.items)

    @cached_property
    def _part_parent(self) -> Indices:
        """The position in its version of the node that holds each part."""
        inner = np.ones(len(self._part_graph), bool)
        inner[self._first_part[:-1]] = False
        parents = np.full(len(inner), NONE)
        parent_nodes = self._tables.graphs.parent_node[self._part_graph[inner]]
        parents[inner] = self.positions(self._part_version[inner], parent_nodes)
        return parents

    @cached_property
    def topology(self) -> Indices:
        """For each version, the first version that has its topology."""
        parts = [
            self._part_hashes(self._edges_of_batch(batch)) for batch in range(len(self._batches))
        ]
        indices = pack_pair(index_within(np.diff(self._first_part)), self._part_parent)
        hashes = hash_rows(*map(np.concatenate, zip(*parts, strict=True)), indices)
        first, topologies = factorize(list_sums(hashes, self._first_part))
        return np.take(first, topologies)

    def _part_hashes(self, batch_edges: _BatchEdges) -> tuple[Hashes, Hashes]:
        """Of each part's nodes, and of its edges."""
        tables, (_, nodes, dependencies, edges) = self._tables, batch_edges
        edge_offsets = dependencies.offsets[nodes.offsets]
        indices, serials = index_within(np.diff(edge_offsets)), tables.edges.serial[edges]
        made = indices
        if np.any((serials[1:] < serials[:-1]) & (indices[1:] > 0)):
            made = np.empty_like(indices)
            made[np.argsort(pack_pair(np.cumsum(indices == 0), serials))] = indices
        edge_hashes = hash_rows(
            pack_pair(indices, dependencies.items), pack_pair(made, tables.edges.data[edges])
        )
        kinds = tables.nodes.kind[nodes.items]
        node_hashes = hash_rows(pack_pair(index_within(nodes.lengths), dependencies.lengths), kinds)
        return list_sums(node_hashes, nodes.offsets), list_sums(edge_hashes, edge_offsets)

    def structure(self, version: int) -> Graph:
        """The version's nodes and edges. Its parameters are those that the nodes were made with."""
        if version not in self._structures:
            self._structures[version] = self._assemble(version)
        return self._structures[version]

    def _assemble(self, version: int) -> Graph:
        batch_edges = self._edges_of_batch(
            bisect_right(self._batches, version, key=lambda each: each.stop)
        )
        tables, dependencies, edges = self._tables, batch_edges.dependencies, batch_edges.edges
        base = self.nodes.offsets[version] - batch_edges.first
        bodies_of: dict[int, dict[int, list[Graph]]] = {}
        for part in reversed(range(self._first_part[version], self._first_part[version + 1])):
            start, stop = self._parts.offsets[part : part + 2] - batch_edges.first
            offsets, node_ids = dependencies.offsets[start : stop + 1], self._parts[part]
            own, first = slice(offsets[0], offsets[-1]), int(start - base)
            graph_id = int(self._part_graph[part])
            inside = sorted(bodies_of.pop(graph_id, {}).items())
            graph = Graph(
                kinds=tables.nodes.kind[node_ids],
                dependencies=Ragged(offsets - offsets[0], dependencies.items[own]),
                edge_data=tables.edges.data[edges[own]],
                edge_serials=tables.edges.serial[edges[own]],
                calls=tables.calls,
                param_rows=tables.nodes.first_param_row[node_ids],
                numbers=tables.nodes.number[node_ids],
                node_ids=node_ids,
                enabled=np.ones(len(node_ids), bool),
                bodies={position - first: tuple(reversed(bodies)) for position, bodies in inside},
                id=graph_id,
                first_slot=first,
                run=tables,
            )
            if (parent := int(self._part_parent[part])) != NONE:
                outer = bodies_of.setdefault(
                    int(tables.nodes.graph[tables.graphs.parent_node[graph_id]]), {}
                )
                outer.setdefault(parent, []).append(graph)
        return graph

    def at(self, versions: Indices, rows: CallRows) -> list[Graph]:
        """Each version with its parameters and attributes at a row."""
        nodes = self.nodes.take(versions)
        rows = np.repeat(rows, nodes.lengths)
        param_rows, enabled = (
            self._tables.parameters.param_rows(nodes.items, rows),
            np.ones(len(rows), bool),
        )
        return self.with_parameters(versions, nodes.items, param_rows, enabled, rows)

    def with_parameters(
        self, versions: Indices, nodes: NodeIds, param_rows: CallRows, enabled: Mask, rows: CallRows
    ) -> list[Graph]:
        """Each version with other nodes, listed end to end, and with the attributes at `rows`."""
        tables, table = self._tables, self._tables.attributes
        values = {each: table.at(each, nodes, rows) for each in table.names}
        columns = _NodeColumns(
            tables, nodes, tables.nodes.number[nodes], param_rows, enabled, values
        )
        starts = offsets_of(self.nodes.offsets[versions + 1] - self.nodes.offsets[versions])
        return list(map(columns.fill, map(self.structure, versions.tolist()), starts.tolist()))


class _NodeColumns(NamedTuple):
    tables: GraphTables
    nodes: NodeIds
    numbers: Indices
    param_rows: CallRows
    enabled: Mask
    attributes: dict[str, Indices]

    def fill(self, structure: Graph, start: int) -> Graph:
        filled: dict[Graph, Graph] = {}
        for graph in reversed(list(structure.walk())):
            own = slice(start + graph.first_slot, start + graph.first_slot + len(graph))
            filled[graph] = replace(
                graph,
                id=int(self.tables.nodes.graph[self.nodes[own.start]]) if len(graph) else graph.id,
                node_ids=self.nodes[own],
                numbers=self.numbers[own],
                param_rows=self.param_rows[own],
                enabled=self.enabled[own],
                attributes={
                    attribute: self.tables.attributes.values[values[own]]
                    for attribute, values in self.attributes.items()
                    if np.count_nonzero(values[own])
                },
                bodies={
                    position: tuple(filled[body] for body in bodies)
                    for position, bodies in graph.bodies.items()
                },
            )
        return filled[structure]
