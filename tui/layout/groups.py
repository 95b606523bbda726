"""A run's graphs, grouped by their topology and the line that made them."""

from dataclasses import dataclass

import numpy as np

from graphreel.analysis.updates.applied_changes import call_sites
from graphreel.format.array_types import GraphIds
from graphreel.model.arrays import factorize, indices_by_key, pack_pair
from graphreel.model.graph_versions import GraphVersions
from graphreel.model.main_graph import launch_counts, outermost_graphs
from graphreel.model.run import Run
from graphreel.tui.links import END


@dataclass(frozen=True)
class GraphGroup:
    ids: GraphIds
    nodes: int
    """In each, with those of its inner graphs."""
    launches: int
    """Of executables while they held one of these."""


def graph_groups(run: Run) -> list[GraphGroup]:
    """In the order of their first graphs."""
    graphs = run.graphs
    if not len(graph_ids := outermost_graphs(run)):
        return []
    versions = GraphVersions(run, graph_ids, np.full(len(graph_ids), END))
    sites = run.derived(call_sites)[graphs.created[graph_ids]]
    first, groups = factorize(pack_pair(versions.topology[versions.requested], sites))
    counts = np.bincount(groups, launch_counts(run)[graph_ids])
    members, sizes = (
        indices_by_key(groups, len(first)),
        versions.nodes.lengths[versions.requested[first]],
    )
    return [
        GraphGroup(graph_ids[members[group]], int(sizes[group]), int(counts[group]))
        for group in np.argsort(first).tolist()
    ]
