"""A run's graphs, grouped by their shape and the line that made them."""

from dataclasses import dataclass

import numpy as np

from graphreel.analysis.updates.applied import call_sites
from graphreel.format.ragged import Array
from graphreel.model.arrays import classify, grouped, paired, pick
from graphreel.model.run import Run
from graphreel.model.versions import Versions
from graphreel.tui.places import END


@dataclass(frozen=True)
class GraphGroup:
    names: Array
    nodes: int
    """In each, with those of its inner graphs."""
    launches: int
    """Of executables while they held one of these."""


def graph_groups(run: Run) -> list[GraphGroup]:
    """In the order of their first graphs."""
    graphs, loads, launches = run.graphs, run.loads, run.launches
    if not len(names := np.flatnonzero((graphs.made >= 0) & (graphs.parent == 0))):
        return []
    versions = Versions(run, names, np.full(len(names), END))
    sites = run.derived(call_sites)[graphs.made[names]]
    first, groups = classify(paired(versions.shape[versions.asked], sites))
    launched = pick(loads.graph, loads.held(launches.executable, launches.row), 0)
    counts = np.bincount(groups, np.bincount(launched, minlength=len(graphs))[names])
    members, sizes = grouped(groups, len(first)), versions.nodes.lengths[versions.asked[first]]
    return [
        GraphGroup(names[members[group]], int(sizes[group]), int(counts[group]))
        for group in np.argsort(first).tolist()
    ]


def main_graph(run: Run) -> int:
    """The one to open first: the largest of those that were instantiated, if any was, or 0."""
    graphs = run.graphs
    exist = (graphs.made >= 0) & (graphs.parent == 0)
    sizes = np.bincount(graphs.root, run.nodes.of_graph.lengths, len(graphs)) + 1
    sizes[run.executables.graph] *= 1 << 24
    return int((sizes * exist).argmax())
