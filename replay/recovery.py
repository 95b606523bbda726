"""Which calls a new worker makes again, to get back to where the last one died."""

import numpy as np

from graphreel.format.array_types import CallRows, Indices
from graphreel.model.run import Run
from graphreel.spec.effects import Effect

# Outside a capture, such work creates no object that a later call needs.
_WORK_KINDS = ("kernel", "memcpy", "memset", "host", "memory_ops", "child")


def _families(run: Run) -> Indices:
    """A number for each call that calls on related graphs and executables share, or 0."""
    calls, graph_count = run.calls, len(run.graphs)
    executables = np.where(calls["executable"] != 0, calls["executable"] + graph_count, 0)
    node_graphs = (run.nodes.graph[calls[field]] for field in ("node", "source_node"))
    related = [
        run.graphs.root[each] for each in (calls["graph"], calls["source_graph"], *node_graphs)
    ]
    subject = np.maximum.reduce([*related, executables])
    parents = list(range(graph_count + len(run.executables)))

    def root(member: int) -> int:
        while parents[member] != member:
            parents[member] = parents[parents[member]]
            member = parents[member]
        return member

    for other in related:
        linked = (other != 0) & (other != subject)
        for first, second in np.unique(np.stack([subject, other])[:, linked], axis=1).T.tolist():
            parents[root(first)] = root(second)
    families: Indices = np.array([root(member) for member in range(len(parents))])[subject]
    return families


def rows_after_crash(run: Run, results: Indices, resume: int) -> CallRows:
    """The earlier calls whose effect a later one can need, and then all from `resume` on."""
    calls, families = run.calls, run.derived(_families)
    is_needed = np.isin(families, np.append(families[resume:], 0))
    is_work = calls.where(lambda op: op.verb == "run" and op.kind in _WORK_KINDS)
    is_work |= calls.mask(Effect.SYNCHRONIZES)
    is_needed &= ~(is_work & (calls["capture"] == 0) & (results == 0))
    is_needed[resume:] = True
    return np.flatnonzero(is_needed)
