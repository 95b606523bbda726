"""A run's graphs, grouped by their shape and the line that made them."""

from dataclasses import dataclass

import numpy as np

from graphreel.analysis.updates.applied_changes import call_sites
from graphreel.format.array_types import Array
from graphreel.model.arrays import factorize, indices_by_key, pack_pair, take_or
from graphreel.model.graph_versions import GraphVersions
from graphreel.model.run import Run
from graphreel.tui.links import END


@dataclass(frozen=True)
class GraphGroup:
    ids: Array
    nodes: int
    """In each, with those of its inner graphs."""
    launches: int
    """Of executables while they held one of these."""


def graph_groups(run: Run) -> list[GraphGroup]:
    """In the order of their first graphs."""
    graphs, exec_versions, launches = run.graphs, run.exec_versions, run.launches
    if not len(graph_ids := np.flatnonzero((graphs.created >= 0) & (graphs.parent_node == 0))):
        return []
    versions = GraphVersions(run, graph_ids, np.full(len(graph_ids), END))
    sites = run.derived(call_sites)[graphs.created[graph_ids]]
    first, groups = factorize(pack_pair(versions.topology[versions.requested], sites))
    launched = take_or(
        exec_versions.graph, exec_versions.current(launches.executable, launches.row), 0
    )
    counts = np.bincount(groups, np.bincount(launched, minlength=len(graphs))[graph_ids])
    members, sizes = (
        indices_by_key(groups, len(first)),
        versions.nodes.lengths[versions.requested[first]],
    )
    return [
        GraphGroup(graph_ids[members[group]], int(sizes[group]), int(counts[group]))
        for group in np.argsort(first).tolist()
    ]


def main_graph(run: Run) -> int:
    """The one to open first: the largest of those that were instantiated, if any was, or 0."""
    graphs = run.graphs
    exist = (graphs.created >= 0) & (graphs.parent_node == 0)
    sizes = np.bincount(graphs.root, run.nodes.of_graph.lengths, len(graphs)) + 1
    sizes[run.executables.graph] *= 1 << 24
    return int((sizes * exist).argmax())
