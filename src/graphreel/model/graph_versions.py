"""The structure of many graphs at many calls, each distinct one worked out once."""

from bisect import bisect_right
from dataclasses import replace
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from graphreel.format.array_types import Array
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

if TYPE_CHECKING:
    from graphreel.model.run import Run


def _structural_edits(run: "Run", roots: Array) -> Timeline:
    """The calls that changed the nodes or edges of some outermost graphs, or of those inside."""
    nodes, edges, graphs = run.nodes, run.edges, run.graphs
    wanted = find_sorted(roots, graphs.root) >= 0
    wanted[0] = False
    later = edges.added > nodes.created[edges.target]
    edge_graphs, every_graph = nodes.graph[edges.target], np.arange(len(graphs))
    changed, rows = [], []
    for names, when in (
        (nodes.graph, nodes.created),
        (nodes.graph, nodes.removed),
        (edge_graphs[later], edges.added[later]),
        (edge_graphs, edges.removed),
        (every_graph, graphs.embedded),
    ):
        happened = wanted[names] & (when != NEVER)
        changed.append(names[happened])
        rows.append(when[happened])
    return Timeline(graphs.root[np.concatenate(changed)], np.concatenate(rows))


class _BatchEdges(NamedTuple):
    """The edges of one batch of versions."""

    first: int
    """How many nodes the versions before it list."""
    nodes: Ragged
    """For each part, its nodes' names."""
    dependencies: Ragged
    """For each of those nodes, positions in its part."""
    edges: Array
    """Beside `dependencies.items`, the entries of `run.edges`."""


class GraphVersions:
    """A *version* is a graph between two edits of its nodes or edges.

    It lists its own nodes and then those of the graphs inside it, as `Graph.walk` does. Each of
    those graphs is a *part*. Versions with the same kinds and edges in the same order have one
    *shape*, so work on structure can be done once for each shape.
    """

    def __init__(self, run: "Run", graphs: Array, rows: Array) -> None:
        self._run = run
        stamps = np.zeros(len(graphs), np.int64)
        ordered = np.sort(graphs)
        if len(again := ordered[~differs_from_previous(ordered)]):
            edits = _structural_edits(run, distinct(run.graphs.root[again]))
            stamps = edits.latest(run.graphs.root[graphs], rows) + 1
        first, self.requested = factorize(pack_pair(graphs, stamps))
        """The version of each graph and row that was asked for."""
        self.graph, self.row = graphs[first], rows[first]
        self._find_parts()
        nodes, part_rows = run.nodes, self.row[self._part_version]
        self._parts = members_alive_at(
            nodes.of_graph, nodes.created, nodes.removed, self._part_graph, part_rows
        )
        self.nodes = Ragged(self._parts.offsets[self._first_part], self._parts.items)
        """The names of each version's nodes."""
        self._batches = batches_by_size(self.nodes.lengths)
        self._wiring = lru_cache(maxsize=4)(self._wire)
        self._structures: dict[int, Graph] = {}

    def __len__(self) -> int:
        return len(self.graph)

    def _find_parts(self) -> None:
        table = self._run.graphs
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

    def positions(self, versions: Array, nodes: Array) -> Array:
        """Where each version lists each node, or NONE."""
        if not len(versions) or not len(self.nodes.items):
            return np.full(len(versions), NONE)
        # Most nodes stand at their numbers, which saves sorting all that the versions list.
        found = self._run.nodes.number[nodes].astype(np.int64)
        places = self.nodes.offsets[versions] + found
        listed = (found >= 0) & (places < self.nodes.offsets[versions + 1])
        listed &= self.nodes.items.take(places, mode="clip") == nodes
        if len(rest := np.flatnonzero(~listed)):
            searched = distinct(versions[rest])
            lists = self.nodes.take(searched)
            keys = pack_pair(searched[lists.owners], lists.items)
            order = np.argsort(keys, kind="stable")
            places = find_sorted(keys[order], pack_pair(versions[rest], nodes[rest]))
            found[rest] = take_or(index_within(lists.lengths)[order], places)
        return found

    def _wire(self, batch: int) -> _BatchEdges:
        edges, index, versions = self._run.edges, self._run.nodes.number, self._batches[batch]
        own = slice(self._first_part[versions.start], self._first_part[versions.stop])
        offsets = self._parts.offsets[own.start : own.stop + 1]
        nodes = Ragged(offsets - offsets[0], self._parts.items[offsets[0] : offsets[-1]])
        rows = self.row[self._part_version[own]]
        found = members_alive_at(
            edges.of_graph, edges.added, edges.removed, self._part_graph[own], rows
        )
        parts, numbers = found.owners, index[nodes.items]
        firsts = nodes.offsets[parts]
        keys = (
            pack_pair(nodes.owners, numbers)
            if np.any(numbers != index_within(nodes.lengths))
            else None
        )

        def positions(names: Array) -> Array:
            if keys is None:
                return index[names].astype(np.int64)
            return np.asarray(np.searchsorted(keys, pack_pair(parts, index[names])) - firsts)

        sources, targets = (positions(ends[found.items]) for ends in (edges.source, edges.target))
        counts = np.bincount(firsts + targets, minlength=len(numbers))
        dependencies = Ragged.from_lengths(counts, sources)
        return _BatchEdges(int(offsets[0]), nodes, dependencies, found.items)

    @cached_property
    def _part_parent(self) -> Array:
        """The position in its version of the node that holds each part."""
        inner = np.ones(len(self._part_graph), bool)
        inner[self._first_part[:-1]] = False
        parents = np.full(len(inner), NONE)
        holders = self._run.graphs.parent_node[self._part_graph[inner]]
        parents[inner] = self.positions(self._part_version[inner], holders)
        return parents

    @cached_property
    def topology(self) -> Array:
        """For each version, the first version that has its shape."""
        parts = [self._part_hashes(self._wiring(batch)) for batch in range(len(self._batches))]
        places = pack_pair(index_within(np.diff(self._first_part)), self._part_parent)
        hashes = hash_rows(*map(np.concatenate, zip(*parts, strict=True)), places)
        first, shapes = factorize(list_sums(hashes, self._first_part))
        return np.take(first, shapes)

    def _part_hashes(self, wiring: _BatchEdges) -> tuple[Array, Array]:
        """Of each part's nodes, and of its edges."""
        run, (_, nodes, dependencies, edges) = self._run, wiring
        edge_offsets = dependencies.offsets[nodes.offsets]
        places, serials = index_within(np.diff(edge_offsets)), run.edges.serial[edges]
        made = places
        if np.any((serials[1:] < serials[:-1]) & (places[1:] > 0)):
            made = np.empty_like(places)
            made[np.argsort(pack_pair(np.cumsum(places == 0), serials))] = places
        edge_hashes = hash_rows(
            pack_pair(places, dependencies.items), pack_pair(made, run.edges.data[edges])
        )
        kinds = run.nodes.kind[nodes.items]
        node_hashes = hash_rows(pack_pair(index_within(nodes.lengths), dependencies.lengths), kinds)
        return list_sums(node_hashes, nodes.offsets), list_sums(edge_hashes, edge_offsets)

    def structure(self, version: int) -> Graph:
        """The version's nodes and edges. Its parameters are those that the nodes were made with."""
        if version not in self._structures:
            self._structures[version] = self._assemble(version)
        return self._structures[version]

    def _assemble(self, version: int) -> Graph:
        wiring = self._wiring(bisect_right(self._batches, version, key=lambda each: each.stop))
        run, dependencies, edges = self._run, wiring.dependencies, wiring.edges
        base = self.nodes.offsets[version] - wiring.first
        held: dict[int, dict[int, list[Graph]]] = {}
        for part in reversed(range(self._first_part[version], self._first_part[version + 1])):
            start, stop = self._parts.offsets[part : part + 2] - wiring.first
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
                param_rows=run.nodes.first_param_row[names],
                numbers=run.nodes.number[names],
                node_ids=names,
                enabled=np.ones(len(names), bool),
                bodies={place - first: tuple(reversed(bodies)) for place, bodies in inside},
                id=name,
                first_slot=first,
                run=run,
            )
            if (holder := int(self._part_parent[part])) != NONE:
                outer = held.setdefault(int(run.nodes.graph[run.graphs.parent_node[name]]), {})
                outer.setdefault(holder, []).append(graph)
        return graph

    def at(self, versions: Array, rows: Array) -> list[Graph]:
        """Each version with its parameters and attributes at a row."""
        nodes = self.nodes.take(versions)
        rows = np.repeat(rows, nodes.lengths)
        holders, enabled = (
            self._run.parameters.param_rows(nodes.items, rows),
            np.ones(len(rows), bool),
        )
        return self.with_parameters(versions, nodes.items, holders, enabled, rows)

    def with_parameters(
        self, versions: Array, nodes: Array, holders: Array, enabled: Array, rows: Array
    ) -> list[Graph]:
        """Each version with other contents, listed end to end. Attributes are those at `rows`."""
        run, table = self._run, self._run.attributes
        values = {name: table.at(name, nodes, rows) for name in table.names}
        contents = _NodeColumns(run, nodes, run.nodes.number[nodes], holders, enabled, values)
        starts = offsets_of(self.nodes.offsets[versions + 1] - self.nodes.offsets[versions])
        return list(map(contents.fill, map(self.structure, versions.tolist()), starts.tolist()))


class _NodeColumns(NamedTuple):
    run: "Run"
    nodes: Array
    numbers: Array
    holders: Array
    enabled: Array
    attributes: dict[str, Array]

    def fill(self, graph: Graph, start: int) -> Graph:
        own = slice(start + graph.first_slot, start + graph.first_slot + len(graph))
        return replace(
            graph,
            id=int(self.run.nodes.graph[self.nodes[own.start]]) if len(graph) else graph.id,
            node_ids=self.nodes[own],
            numbers=self.numbers[own],
            param_rows=self.holders[own],
            enabled=self.enabled[own],
            attributes={
                name: self.run.attributes.values[values[own]]
                for name, values in self.attributes.items()
                if np.count_nonzero(values[own])
            },
            bodies={
                place: tuple(self.fill(body, start) for body in bodies)
                for place, bodies in graph.bodies.items()
            },
        )
