"""What a process did with graphs, as hashes that are equal in ranks that did the same.

Addresses, arguments and work outside graphs are left out, since healthy ranks differ in those.
"""

from typing import NamedTuple

import numpy as np
import xxhash

from graphreel.format.ragged import Array
from graphreel.format.totals import is_update
from graphreel.model.arrays import distinct, mixed, ranks, sums
from graphreel.model.graph import Graph
from graphreel.model.run import Run
from graphreel.model.versions import Versions
from graphreel.spec import Operation
from graphreel.spec.fields import SIZE_FIELDS

_FINISHING = "end_capture", "instantiate", "update_graph"


class Steps(NamedTuple):
    rows: Array
    hashes: Array


def _kernels(run: Run, rows: Array) -> Array:
    names = (kernel.name.encode() for kernel in run.trace.definitions.kernels)
    hashes = np.fromiter(map(xxhash.xxh3_64_intdigest, names), np.uint64)
    return np.asarray(hashes[run.calls["kernel"][rows]])


def _sizes(run: Run, rows: Array) -> Array:
    columns = (run.calls.peek(name) for name in SIZE_FIELDS)
    return mixed(0 * rows, *(0 if each is None else each.take(rows) for each in columns))  # type: ignore[arg-type]


def _wiring(structure: Graph) -> int:
    edges = (
        mixed(each.first, each.dependencies.owners, each.dependencies.items, each.edge_data)
        for each in structure.walk()
    )
    return int(np.concatenate(list(edges)).sum())


def _is_use(operation: Operation) -> bool:
    edits = operation.verb == "set" or is_update(operation)
    return operation.name == "launch_graph" or (edits and operation.name != "update_graph")


class Outline(NamedTuple):
    """From the gravest kind of difference to the mildest."""

    graphs: Steps
    """Each graph that was captured, instantiated or offered: its nodes, kernels and edges."""
    sizes: Steps
    """The grids, blocks and copy sizes of the same."""
    uses: Steps
    """Launches, and changes to single nodes."""

    def digests(self) -> tuple[int, ...]:
        return tuple(xxhash.xxh3_128_intdigest(steps.hashes.tobytes()) for steps in self)


def outline_of(run: Run) -> Outline:
    calls = run.calls
    rows = calls.rows(*_FINISHING)
    versions = Versions(run, calls["graph"][rows], rows)
    nodes, places = versions.nodes, ranks(versions.nodes.lengths)
    holders = run.parameters.holders(nodes.items, versions.row[nodes.owners])
    work = sums(mixed(places, run.nodes.kind[nodes.items], _kernels(run, holders)), nodes.offsets)
    sizes = sums(mixed(places, _sizes(run, holders)), nodes.offsets)
    wiring = np.zeros(len(versions), np.uint64)
    for shape in distinct(versions.shape).tolist():
        wiring[shape] = _wiring(versions.structure(shape))
    graphs = (work + wiring[versions.shape])[versions.asked]
    answers = (calls[name][rows] for name in ("operation", "result", "update_result"))

    uses = np.flatnonzero(calls.where(_is_use))
    used = (calls[name][uses] for name in ("operation", "result", "executable", "enabled"))
    numbers = run.nodes.index[calls["node"][uses]]
    return Outline(
        Steps(rows, mixed(graphs, *answers)),
        Steps(rows, sizes[versions.asked]),
        Steps(uses, mixed(*used, numbers, _kernels(run, uses), _sizes(run, uses))),
    )
