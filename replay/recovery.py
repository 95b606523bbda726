"""Which calls a new worker makes again, to get back to where the last one died."""

import numpy as np

from graphreel.format.array_types import Array
from graphreel.model.run import Run

_LEAVE_NOTHING = ("kernel", "memcpy", "memset", "host", "memory_ops")


def _families(run: Run) -> Array:
    """A number for each call that calls on related graphs and executables share, or 0."""
    calls, graph_count = run.calls, len(run.graphs)
    executables = np.where(calls["executable"] != 0, calls["executable"] + graph_count, 0)
    node_graphs = (run.nodes.graph[calls[name]] for name in ("node", "source_node"))
    names = [
        run.graphs.root[each] for each in (calls["graph"], calls["source_graph"], *node_graphs)
    ]
    subject = np.maximum.reduce([*names, executables])
    parents = list(range(graph_count + len(run.executables)))

    def root(name: int) -> int:
        while parents[name] != name:
            parents[name] = parents[parents[name]]
            name = parents[name]
        return name

    for other in names:
        linked = (other != 0) & (other != subject)
        for first, second in np.unique(np.stack([subject, other])[:, linked], axis=1).T.tolist():
            parents[root(first)] = root(second)
    families: Array = np.array([root(name) for name in range(len(parents))])[subject]
    return families


def rows_after_crash(run: Run, results: Array, resume: int) -> Array:
    """The earlier calls whose effect a later one can need, and then all from `resume` on."""
    calls, families = run.calls, run.derived(_families)
    needed = np.isin(families, np.append(families[resume:], 0))
    eager = calls.where(lambda op: op.verb == "run" and op.kind in _LEAVE_NOTHING)
    eager |= calls.mask("launch_graph", "synchronize_stream", "synchronize_device")
    needed &= ~(eager & (calls["capture"] == 0) & (results == 0))
    needed[resume:] = True
    return np.flatnonzero(needed)
