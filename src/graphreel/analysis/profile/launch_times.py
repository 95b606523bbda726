"""How one launch used the GPU: its critical path, its idle gaps and the overlap of its nodes."""

import numpy as np

from graphreel.analysis.profile.results import LaunchTimes
from graphreel.analysis.profile.totals import call_number
from graphreel.format.array_types import Indices, Nanoseconds
from graphreel.model.gpu_times import GpuTimes
from graphreel.model.graph import Graph
from graphreel.model.run import Run

_GAPS_LISTED = 5


def critical_path(graph: Graph, times: Nanoseconds) -> tuple[int, list[int]]:
    """The time and the slots of the slowest chain of dependencies. `times` goes by slot."""
    own = times[graph.first_slot : graph.first_slot + len(graph)].tolist()
    inner: dict[int, list[int]] = {}
    for position, bodies in graph.bodies.items():
        paths = (critical_path(body, times) for body in bodies)
        own[position], inner[position] = max(paths, default=(0, []))
    finish, before = [0] * len(graph), dict[int, int]()
    for position in graph.topological_order:
        if dependencies := graph.dependency_lists[position]:
            before[position] = max(dependencies, key=finish.__getitem__)
            finish[position] = finish[before[position]]
        finish[position] += own[position]
    path = [max(range(len(graph)), key=finish.__getitem__)] if len(graph) else []
    while path and path[-1] in before:
        path.append(before[path[-1]])
    slots = (inner.get(position, [graph.first_slot + position]) for position in reversed(path))
    return max(finish, default=0), [slot for some in slots for slot in some]


def launch_times(run: Run, entries: Indices) -> LaunchTimes:
    """`entries` are those of one launch in GpuTimes."""
    times = run.derived(GpuTimes)
    launch, starts, durations = (
        times.launch[entries[0]],
        times.start[entries],
        times.duration[entries],
    )
    row = int(run.launches.row[launch])
    graph = run.executable(int(run.launches.executable[launch]), row)
    node_ids = np.concatenate([part.node_ids for part in graph.walk()])
    by_slot = np.bincount(times.slot[entries], durations, len(node_ids)).astype(np.int64)
    path_time, slots = critical_path(graph, by_slot)

    busy_until = np.maximum.accumulate(starts + durations)
    gaps = np.maximum(starts[1:] - busy_until[:-1], 0)
    longest = np.argsort(-gaps, kind="stable")[: min(_GAPS_LISTED, np.count_nonzero(gaps))]
    span, idle, total = int(busy_until[-1] - starts[0]), int(gaps.sum()), int(durations.sum())
    return LaunchTimes(
        graph=graph.id,
        call=call_number(run, row),
        gpu_time_ns=span,
        node_time_ns=total,
        idle_ns=idle,
        overlap=total / max(span - idle, 1),
        critical_path_ns=path_time,
        critical_path=node_ids[slots].tolist(),
        longest_gaps=[(int(times.node[entries[gap + 1]]), int(gaps[gap])) for gap in longest],
    )
