"""What a process did with graphs, as hashes that are equal in ranks that did the same.

Addresses, arguments and work outside graphs are left out, since healthy ranks differ in those.
"""

from typing import NamedTuple

import numpy as np
import xxhash

from graphreel.format.array_types import (
    CallRows,
    Hashes,
)
from graphreel.model.arrays import distinct, hash_rows, index_within, list_sums
from graphreel.model.graph import Graph
from graphreel.model.graph_versions import GraphVersions
from graphreel.model.run import Run
from graphreel.spec import Effect, Operation
from graphreel.spec.fields import SIZE_FIELDS


class HashedCalls(NamedTuple):
    rows: CallRows
    hashes: Hashes


def _kernels(run: Run, rows: CallRows) -> Hashes:
    names = (kernel.name.encode() for kernel in run.trace.definitions.kernels)
    hashes = np.fromiter(map(xxhash.xxh3_64_intdigest, names), np.uint64)
    return np.asarray(hashes[run.calls["kernel"][rows]])


def _sizes(run: Run, rows: CallRows) -> Hashes:
    columns = (run.calls.peek(name) for name in SIZE_FIELDS)
    return hash_rows(0 * rows, *(0 if each is None else each.take(rows) for each in columns))  # type: ignore[arg-type]


def _edge_hash(structure: Graph) -> int:
    edges = (
        hash_rows(
            each.first_slot, each.dependencies.owners, each.dependencies.items, each.edge_data
        )
        for each in structure.walk()
    )
    return int(np.concatenate(list(edges)).sum())


def _is_use(operation: Operation) -> bool:
    edits = operation.verb == "set" or operation.has(Effect.UPDATES_EXECUTABLE)
    return operation.name == "launch_graph" or (edits and not operation.has(Effect.LOADS_GRAPH))


class GraphHashes(NamedTuple):
    """From the most serious kind of difference to the mildest."""

    graphs: HashedCalls
    """The nodes, kernels and edges of each graph at its capture, instantiation or update."""
    sizes: HashedCalls
    """The grids, blocks and copy sizes of the same."""
    uses: HashedCalls
    """Launches, and changes to single nodes."""

    def digests(self) -> tuple[int, ...]:
        return tuple(xxhash.xxh3_128_intdigest(steps.hashes.tobytes()) for steps in self)


def graph_hashes(run: Run) -> GraphHashes:
    calls = run.calls
    rows = calls.rows(Effect.ENDS_CAPTURE | Effect.LOADS_GRAPH)
    versions = GraphVersions(run, calls["graph"][rows], rows)
    nodes, positions = versions.nodes, index_within(versions.nodes.lengths)
    param_rows = run.parameters.param_rows(nodes.items, versions.row[nodes.owners])
    work = list_sums(
        hash_rows(positions, run.nodes.kind[nodes.items], _kernels(run, param_rows)), nodes.offsets
    )
    sizes = list_sums(hash_rows(positions, _sizes(run, param_rows)), nodes.offsets)
    edge_hashes = np.zeros(len(versions), np.uint64)
    for topology in distinct(versions.topology).tolist():
        edge_hashes[topology] = _edge_hash(versions.structure(topology))
    graphs = (work + edge_hashes[versions.topology])[versions.requested]
    results = (calls[name][rows] for name in ("operation", "result", "update_result"))

    uses = np.flatnonzero(calls.where(_is_use))
    used = (calls[name][uses] for name in ("operation", "result", "executable", "enabled"))
    numbers = run.nodes.number[calls["node"][uses]]
    return GraphHashes(
        HashedCalls(rows, hash_rows(graphs, *results)),
        HashedCalls(rows, sizes[versions.requested]),
        HashedCalls(uses, hash_rows(*used, numbers, _kernels(run, uses), _sizes(run, uses))),
    )
