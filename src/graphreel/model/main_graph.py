"""The graph to show when the user names none."""

import numpy as np

from graphreel.format.array_types import Counts, GraphIds
from graphreel.model.arrays import take_or
from graphreel.model.run import Run


def outermost_graphs(run: Run) -> GraphIds:
    """Without child graphs and conditional bodies."""
    return np.flatnonzero((run.graphs.created >= 0) & (run.graphs.parent_node == 0))


def launched_graphs(run: Run) -> GraphIds:
    """For each of `run.launches`, the graph that its executable then held, or 0."""
    versions, launches = run.exec_versions, run.launches
    return take_or(versions.graph, versions.current(launches.executable, launches.row), 0)


def launch_counts(run: Run) -> Counts:
    """By graph id."""
    return np.bincount(run.derived(launched_graphs), minlength=len(run.graphs))


def main_graph(run: Run) -> int:
    """The most launched. Among equals, the largest that was instantiated. 0 if there is none."""
    graphs, ids = run.graphs, outermost_graphs(run)
    sizes = np.bincount(graphs.root, run.nodes.of_graph.lengths, len(graphs))[ids]
    is_unused = ~np.isin(ids, run.executables.graph)
    return int(next(iter(ids[np.lexsort((-sizes, is_unused, -launch_counts(run)[ids]))]), 0))
