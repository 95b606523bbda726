"""What a process did with graphs, as hashes that are equal in ranks that did the same.

Addresses, arguments and work outside graphs are left out, since healthy ranks differ in those.
"""

from typing import NamedTuple

import numpy as np
import xxhash

from graphreel.format.array_types import Array
from graphreel.format.totals import is_update
from graphreel.model.arrays import distinct, hash_rows, index_within, list_sums
from graphreel.model.graph import Graph
from graphreel.model.graph_versions import GraphVersions
from graphreel.model.run import Run
from graphreel.spec import Operation
from graphreel.spec.fields import SIZE_FIELDS

_FINISHING = "end_capture", "instantiate", "update_graph"


class HashedCalls(NamedTuple):
    rows: Array
    hashes: Array


def _kernels(run: Run, rows: Array) -> Array:
    names = (kernel.name.encode() for kernel in run.trace.definitions.kernels)
    hashes = np.fromiter(map(xxhash.xxh3_64_intdigest, names), np.uint64)
    return np.asarray(hashes[run.calls["kernel"][rows]])


def _sizes(run: Run, rows: Array) -> Array:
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
    edits = operation.verb == "set" or is_update(operation)
    return operation.name == "launch_graph" or (edits and operation.name != "update_graph")


class GraphHashes(NamedTuple):
    """From the gravest kind of difference to the mildest."""

    graphs: HashedCalls
    """Each graph that was captured, instantiated or offered: its nodes, kernels and edges."""
    sizes: HashedCalls
    """The grids, blocks and copy sizes of the same."""
    uses: HashedCalls
    """Launches, and changes to single nodes."""

    def digests(self) -> tuple[int, ...]:
        return tuple(xxhash.xxh3_128_intdigest(steps.hashes.tobytes()) for steps in self)


def graph_hashes(run: Run) -> GraphHashes:
    calls = run.calls
    rows = calls.rows(*_FINISHING)
    versions = GraphVersions(run, calls["graph"][rows], rows)
    nodes, places = versions.nodes, index_within(versions.nodes.lengths)
    holders = run.parameters.param_rows(nodes.items, versions.row[nodes.owners])
    work = list_sums(
        hash_rows(places, run.nodes.kind[nodes.items], _kernels(run, holders)), nodes.offsets
    )
    sizes = list_sums(hash_rows(places, _sizes(run, holders)), nodes.offsets)
    wiring = np.zeros(len(versions), np.uint64)
    for shape in distinct(versions.topology).tolist():
        wiring[shape] = _edge_hash(versions.structure(shape))
    graphs = (work + wiring[versions.topology])[versions.requested]
    answers = (calls[name][rows] for name in ("operation", "result", "update_result"))

    uses = np.flatnonzero(calls.where(_is_use))
    used = (calls[name][uses] for name in ("operation", "result", "executable", "enabled"))
    numbers = run.nodes.number[calls["node"][uses]]
    return GraphHashes(
        HashedCalls(rows, hash_rows(graphs, *answers)),
        HashedCalls(rows, sizes[versions.requested]),
        HashedCalls(uses, hash_rows(*used, numbers, _kernels(run, uses), _sizes(run, uses))),
    )
